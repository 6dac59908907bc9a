//! `delegate_task`: hands a goal to a child agent, which works in the background.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_surface::Risk;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Delegation, Needs, Prepared, Preview, Schema, Selection, Tool, ToolContext, ToolError, ToolResult, ToolSpec,
    arguments,
};

pub(super) struct DelegateTask(ToolSpec);

#[derive(Deserialize)]
struct Args {
    goal: String,
    core_id: Option<String>,
    context_mode: Option<String>,
    notify_policy: Option<String>,
    max_depth: Option<u32>,
    tools: Option<Choice>,
    input_slots: Option<Choice>,
    output_slots: Option<Choice>,
    #[serde(default)]
    use_bootstrap: bool,
    quarantine: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Choice {
    Keyword(String),
    Names(Vec<String>),
}

pub(super) fn tool() -> DelegateTask {
    let choice = |keywords: &[&str], default: Value| json!({"anyOf": [{"type": "string", "enum": keywords}, {"type": "array", "items": {"type": "string"}}], "default": default});
    let parameters = json!({
        "goal": {"type": "string", "minLength": 1, "description": "The whole task, with all that the child has to know."},
        "core_id": {"type": "string", "description": "The core that does it; your own by default."},
        "context_mode": {"type": "string", "enum": ["isolated", "fork"], "default": "isolated", "description": "fork shows it this conversation."},
        "notify_policy": {"type": "string", "enum": ["return_to_parent", "silent"], "default": "return_to_parent"},
        "max_depth": {"type": "integer", "minimum": 0},
        "tools": choice(&["all", "none"], json!("all")),
        "input_slots": choice(&["all"], json!(["base_input"])),
        "output_slots": choice(&["all"], json!(["base_output"])),
        "use_bootstrap": {"type": "boolean", "default": false},
        "quarantine": {"type": "object", "description": "A JSON Schema for its answer; it can then only read. To learn from text that you do not trust, ask for booleans, numbers and enums."},
    });
    let description = "Start a child agent on a goal, and get a task_id at once. Its answer comes to you, not to the \
        user: wait for it with yield_until.";
    let spec = ToolSpec::new("delegate_task", description, Schema::object(parameters, &["goal"]))
        .labelled(Labels::trusted(Effect::Change));
    DelegateTask(ToolSpec { risk: Risk::Medium, ..spec })
}

#[async_trait]
impl Tool for DelegateTask {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let slots = |choice, default: &str| match choice {
            Some(Choice::Keyword(_)) => Selection::All,
            Some(Choice::Names(names)) if !names.is_empty() => Selection::Only(names),
            _ => Selection::Only(vec![default.to_owned()]),
        };
        let child = Delegation {
            core_id: args.core_id.filter(|id| !id.is_empty()),
            fork: args.context_mode.as_deref() == Some("fork"),
            notify: args.notify_policy.as_deref() != Some("silent"),
            max_depth: args.max_depth,
            tools: match args.tools {
                Some(Choice::Names(names)) => Selection::Only(names),
                Some(Choice::Keyword(keyword)) if keyword == "none" => Selection::Only(Vec::new()),
                _ => Selection::All,
            },
            input_slots: slots(args.input_slots, "base_input"),
            output_slots: slots(args.output_slots, "base_output"),
            use_bootstrap: args.use_bootstrap,
            quarantine: args.quarantine,
            goal: args.goal,
        };
        let needs = Needs::new(format!("Delegate: {}", child.goal)).showing(Preview::Text(child.goal.clone()));
        let core = child.core_id.as_deref().unwrap_or(&cx.core.id);
        let mut needs = needs.on(core);
        needs.footprint.also_uses = Some(demiurge_grants::Capability::named(demiurge_grants::Name::AgentsSpawn, core));
        Ok(Prepared::new(needs, async move { Ok(ToolResult::json(json!(cx.host.delegate(child).await?))) }))
    }
}
