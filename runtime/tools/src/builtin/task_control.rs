//! `task_control`: cancels a background task.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::Risk;
use serde::Deserialize;
use serde_json::{Value, json};

use super::task_status::known;
use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct TaskControl(ToolSpec);

#[derive(Deserialize)]
struct Args {
    task_id: String,
}

pub(super) fn tool() -> TaskControl {
    let parameters = json!({
        "task_id": {"type": "string"},
        "command": {"type": "string", "enum": ["cancel"], "default": "cancel"},
    });
    let description = "Stop a background task, and all the processes that it started.";
    let spec = ToolSpec::new("task_control", description, Schema::object(parameters, &["task_id"]))
        .labelled(Labels::trusted(Effect::Change));
    TaskControl(ToolSpec { risk: Risk::Medium, ..spec.needing(Capability::bare(Name::TaskControl)) })
}

#[async_trait]
impl Tool for TaskControl {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { task_id } = arguments(args)?;
        Ok(Prepared::new(Needs::new(format!("Cancel task {task_id}")).on(&task_id), async move {
            Ok(ToolResult::json(json!(known(cx.host.cancel_task(&task_id).await?)?)))
        }))
    }
}
