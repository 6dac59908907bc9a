//! `patch`: replaces exact text in a file of the workspace.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::{ApprovalPolicy, Risk};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Edit, Reach, blocking, replace};
use crate::{Needs, Prepared, Preview, Schema, Screen, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct Patch(ToolSpec);

#[derive(Deserialize)]
struct Args {
    path: String,
    old: String,
    new: String,
    count: Option<i64>,
}

pub(super) fn tool() -> Patch {
    let parameters = json!({
        "path": {"type": "string", "minLength": 1},
        "old": {"type": "string", "minLength": 1, "description": "Text copied exactly from the file."},
        "new": {"type": "string"},
        "count": {"type": "integer", "default": -1, "description": "How many matches to replace, from the top; -1 is all."},
    });
    let description = "Replace text in a file of the workspace, and get the diff. Every match is replaced unless you \
        give a count, so include enough of the surrounding lines to single one out.";
    let spec = ToolSpec::new("patch", description, Schema::object(parameters, &["path", "old", "new"]))
        .labelled(Labels::private(Effect::Change));
    Patch(spec.needing(Capability::bare(Name::FsWrite)).prompting(Risk::Medium))
}

#[async_trait]
impl Tool for Patch {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { path, old, new, count } = arguments(args)?;
        if old == new || count == Some(0) {
            return Err(ToolError::invalid("This would change nothing: old and new are the same, or count is 0."));
        }
        let place = Reach::of(cx)?.resolve_inside(&path)?;
        let mut needs =
            place.needs("Change", Name::FsWrite).showing(Preview::Text(format!("Replace:\n{old}\nWith:\n{new}")));
        needs.footprint.also_reads = true;
        let is_held_back = |screen: Screen| screen(needs.footprint.clone()) >= ApprovalPolicy::Prompt;
        let closed = place.sensitive
            || cx.host.screen(&self.0.name).is_some_and(is_held_back)
            || !needs.capabilities.iter().all(|needed| cx.grants.allows(needed));
        let count = count.and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX);
        let edit = blocking(move || Edit::rewrite(place, |text| replace(text, &old, &new, |_| Ok(count))));
        // Whether the old text is found would tell the model what a closed file holds, so that waits for the gate.
        if closed {
            return Ok(Prepared::new(needs, async { apply(edit.await?).await }));
        }
        let edit = edit.await?;
        Ok(Prepared::new(Needs { footprint: needs.footprint, ..edit.needs() }, apply(edit)))
    }
}

async fn apply(edit: Edit) -> Result<ToolResult, ToolError> {
    blocking(move || {
        edit.apply(false)?;
        let path = edit.place.name;
        if edit.place.sensitive {
            return Ok(ToolResult::text(format!("Changed {path}.")).with_data(json!({"path": path})));
        }
        Ok(ToolResult::text(&edit.diff).with_data(json!({"path": path, "diff": edit.diff})))
    })
    .await
}
