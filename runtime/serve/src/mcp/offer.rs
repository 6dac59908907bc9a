//! What a client is offered: the tools, and the skills as prompts.

use std::sync::Arc;

use demiurge_grants::flow::Effect;
use demiurge_surface::{Core, Skill};
use demiurge_tools::Schema;
use rmcp::model::{GetPromptResult, Prompt, PromptArgument, PromptMessage, Role, Tool, ToolAnnotations};
use serde_json::json;

use super::{Error, Server};

/// The tool that holds a whole turn with the core.
pub const TURN_TOOL: &str = "ask_core";
/// The one argument of every prompt, which is what follows `/SKILL` in a chat.
pub(super) const TASK: &str = "task";

pub(super) fn turn_schema() -> Schema {
    Schema::object(
        json!({"message": {"type": "string", "minLength": 1, "description": "What to say to it."}}),
        &["message"],
    )
}

impl Server {
    pub(super) fn tools(&self, core: &Arc<Core>) -> Result<Vec<Tool>, demiurge_agent::Error> {
        let direct = self.runtime.direct_tools(core, self.sender.clone(), &self.options.named)?;
        let direct = direct.into_iter().map(|one| {
            let hints = ToolAnnotations::new().read_only(one.labels.effect == Effect::Read);
            tool(one.spec.name, one.spec.description, &one.spec.schema).with_annotations(hints)
        });
        let turn = self.offers_turn(core).then(|| {
            let about =
                format!("Send a message to the agent `{}`, which answers with its own model and tools.", core.id);
            tool(TURN_TOOL.into(), about, &turn_schema())
        });
        Ok(direct.chain(turn).collect())
    }

    /// A tool of the core's own keeps the name.
    pub(super) fn offers_turn(&self, core: &Core) -> bool {
        self.options.named.iter().any(|name| name == TURN_TOOL) && core.tool(TURN_TOOL).is_none()
    }

    /// A misspelt name would otherwise show only as a tool that is missing in the client.
    pub(super) fn check_named(&self, core: &Arc<Core>) -> Result<(), Error> {
        let tools = self.tools(core)?;
        let is_offered = |name: &str| tools.iter().any(|tool| tool.name == name);
        let Some(name) = self.options.named.iter().find(|name| !is_offered(name)) else { return Ok(()) };
        let known: Vec<&str> = core.builtin_tools().chain([TURN_TOOL]).collect();
        let hint = match demiurge_grants::nearest(name, known.iter().copied()) {
            _ if known.contains(&name.as_str()) || core.tool(name).is_some() => {
                "its agent.yaml disables or denies it".into()
            }
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("it has {}", known.join(", ")),
        };
        Err(Error::NoSuchTool { core: core.id.clone(), name: name.clone(), hint })
    }
}

fn tool(name: String, description: String, schema: &Schema) -> Tool {
    let mut schema = schema.json().as_object().cloned().unwrap_or_default();
    // Clients turn down the whole list for one schema that does not say this.
    schema.insert("type".into(), "object".into());
    Tool::new(name, description, schema)
}

pub(super) fn prompt(skill: &Skill) -> Prompt {
    let task = PromptArgument::new(TASK).with_description("What to do with the skill").with_required(false);
    Prompt::new(&skill.name, Some(&skill.description), Some(vec![task]))
}

pub(super) fn filled(skill: &Skill, task: &str) -> GetPromptResult {
    let texts = [skill.body().trim(), task.trim()].into_iter().filter(|text| !text.is_empty());
    let messages = texts.map(|text| PromptMessage::new_text(Role::User, text));
    GetPromptResult::new(messages.collect()).with_description(&skill.description)
}
