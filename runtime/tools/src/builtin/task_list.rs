//! `task_list`: the session's background tasks.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Needs, Prepared, Schema, TaskKind, TaskStatus, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, text,
};

const MAX_LISTED: usize = 50;

pub(super) struct TaskList(ToolSpec);

#[derive(Deserialize)]
struct Args {
    kind: Option<TaskKind>,
    include_completed: Option<bool>,
}

pub(super) fn tool() -> TaskList {
    let parameters = json!({
        "kind": {"type": "string", "enum": [TaskKind::Terminal, TaskKind::Evolver, TaskKind::Agent]},
        "include_completed": {"type": "boolean", "default": true},
    });
    let spec =
        ToolSpec::new("task_list", "Show this session's latest background tasks.", Schema::object(parameters, &[]))
            .labelled(Labels::trusted(Effect::Read));
    TaskList(spec.needing(Capability::bare(Name::TaskControl)))
}

#[async_trait]
impl Tool for TaskList {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { kind, include_completed } = arguments(args)?;
        Ok(Prepared::new(Needs::new("List the tasks"), async move {
            let mut tasks = cx.host.tasks().await?;
            tasks.retain(|task| kind.is_none_or(|kind| kind == task.kind));
            tasks.retain(|task| include_completed.unwrap_or(true) || task.status == TaskStatus::Running);
            let older = tasks.drain(..tasks.len().saturating_sub(MAX_LISTED)).count();
            for task in &mut tasks {
                task.summary = text::excerpt(&task.summary, 200).into_owned();
            }
            Ok(ToolResult::json(json!({"tasks": tasks, "older": older})))
        }))
    }
}
