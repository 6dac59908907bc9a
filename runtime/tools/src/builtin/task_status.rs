//! `task_status`: one background task as it stands.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Needs, Prepared, Schema, TaskInfo, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct TaskStatusTool(ToolSpec);

#[derive(Deserialize)]
struct Args {
    task_id: String,
}

pub(super) fn tool() -> TaskStatusTool {
    let description = "See whether a background task still runs and, once it has ended, what it came to.";
    let spec =
        ToolSpec::new("task_status", description, Schema::object(json!({"task_id": {"type": "string"}}), &["task_id"]))
            .labelled(Labels::trusted(Effect::Read));
    TaskStatusTool(spec.needing(Capability::bare(Name::TaskControl)))
}

#[async_trait]
impl Tool for TaskStatusTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { task_id } = arguments(args)?;
        Ok(Prepared::new(Needs::new(format!("Look at task {task_id}")).on(&task_id), async move {
            let task = cx.host.task(&task_id).await?;
            Ok(ToolResult::json(json!(known(task)?)))
        }))
    }
}

/// Another session's task gets the same answer as one that never was.
pub(super) fn known(task: Option<TaskInfo>) -> Result<TaskInfo, ToolError> {
    task.ok_or_else(|| ToolError::invalid("This session has no task with that id. task_list shows those that it has."))
}
