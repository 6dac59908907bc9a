//! `write_file`: creates or replaces a file in the workspace.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::Risk;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Edit, Reach, blocking};
use crate::{Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct WriteFile(ToolSpec);

#[derive(Deserialize)]
struct Args {
    path: String,
    content: String,
    create_parent_dirs: Option<bool>,
}

pub(super) fn tool() -> WriteFile {
    let parameters = json!({
        "path": {"type": "string", "minLength": 1},
        "content": {"type": "string", "description": "All that the file is to hold."},
        "create_parent_dirs": {"type": "boolean", "default": true},
    });
    let description = "Create a file in the workspace, or overwrite one. To change a part of a file, prefer patch.";
    let spec = ToolSpec::new("write_file", description, Schema::object(parameters, &["path", "content"]))
        .labelled(Labels::trusted(Effect::Change));
    WriteFile(spec.needing(Capability::bare(Name::FsWrite)).prompting(Risk::Medium))
}

#[async_trait]
impl Tool for WriteFile {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { path, content, create_parent_dirs } = arguments(args)?;
        let place = Reach::of(cx)?.resolve_inside(&path)?;
        let chars = content.chars().count();
        let edit = blocking(move || Edit::whole(place, content)).await?;
        Ok(Prepared::new(edit.needs(), async move {
            let path = edit.apply_in(cx, create_parent_dirs.unwrap_or(true)).await?.place.name;
            Ok(ToolResult::text(format!("Wrote {chars} characters to {path}."))
                .with_data(json!({"path": path, "chars": chars})))
        }))
    }
}
