//! `yield_until`: waits for a background task.

use std::time::Duration;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::Deserialize;
use serde_json::{Value, json};

use super::task_status::known;
use crate::{Needs, Prepared, Schema, TaskStatus, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

const DEFAULT_SECONDS: u64 = 30;

pub(super) struct YieldUntil(ToolSpec);

#[derive(Deserialize)]
struct Args {
    task_id: String,
    timeout_seconds: Option<u64>,
}

pub(super) fn tool() -> YieldUntil {
    let parameters = json!({
        "task_id": {"type": "string"},
        "timeout_seconds": {"type": "integer", "minimum": 0, "maximum": 600, "default": DEFAULT_SECONDS},
    });
    let description =
        "Wait until a background task ends, and get what it came to. With timed_out=true it is still running.";
    let spec = ToolSpec::new("yield_until", description, Schema::object(parameters, &["task_id"]))
        .labelled(Labels::trusted(Effect::Read));
    YieldUntil(spec.needing(Capability::bare(Name::TaskControl)))
}

#[async_trait]
impl Tool for YieldUntil {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { task_id, timeout_seconds } = arguments(args)?;
        let timeout = Duration::from_secs(timeout_seconds.unwrap_or(DEFAULT_SECONDS));
        Ok(Prepared::new(Needs::new(format!("Wait for task {task_id}")).on(&task_id), async move {
            let waited = cx.cancel.run_until_cancelled(cx.host.wait_task(&task_id, timeout)).await;
            let task = known(waited.ok_or(ToolError::Cancelled)??)?;
            let mut report = json!(task);
            report["timed_out"] = json!(task.status == TaskStatus::Running);
            Ok(ToolResult::json(report))
        }))
    }
}
