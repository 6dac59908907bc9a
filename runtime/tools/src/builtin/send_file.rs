//! `send_file`: sends a file of the workspace to the conversation that the turn answers.
//!
//! It takes no recipient, so the file goes only where a reply that quoted it would. It takes no caption, since the
//! model's words reach the user through the output slots alone.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::Reach;
use crate::{Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct SendFile(ToolSpec);

#[derive(Deserialize)]
struct Args {
    path: String,
}

pub(super) fn tool() -> SendFile {
    let schema = Schema::object(json!({"path": {"type": "string", "minLength": 1}}), &["path"]);
    // The result holds nothing that a stranger wrote, but the conversation now has a file of the workspace.
    let labels = Labels { private: Some(true), ..Labels::trusted(Effect::Read) };
    let spec = ToolSpec::new("send_file", "Send a file of the workspace to the user.", schema);
    SendFile(spec.labelled(labels).needing(Capability::bare(Name::FsRead)))
}

#[async_trait]
impl Tool for SendFile {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let place = Reach::with_attachments(cx)?.resolve_inside(&args.path)?;
        Ok(Prepared::new(place.needs("Send", Name::FsRead), async move {
            let file = place.open().map_err(|error| place.fault(error))?;
            let name = place.path.file_name().unwrap_or_default().to_string_lossy();
            cx.host.send_file(&name, file.into_std()).await?;
            Ok(ToolResult::text(format!("Sent to the user: {}", args.path)))
        }))
    }
}
