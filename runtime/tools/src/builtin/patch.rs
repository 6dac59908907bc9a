//! `patch`: replaces exact text in a file of the workspace.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::{ApprovalPolicy, Risk};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Edit, Reach, blocking, replace};
use crate::text::counted;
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
        // A near miss is answered before anyone is asked, so it shows only what could have been read anyway.
        let may_quote = !closed && cx.host.may_read(place.footprint(Name::FsRead));
        let planned = blocking(move || {
            let mut found = 0;
            let count_up_to = |matches: usize| {
                found = matches;
                Ok(count)
            };
            let edit = Edit::rewrite(place, |text| replace(text, &old, &new, may_quote, count_up_to))?;
            Ok(Planned { edit, found, changed: found.min(count) })
        });
        // Whether the old text is found would tell the model what a closed file holds, so that waits for the gate.
        if closed {
            return Ok(Prepared::new(needs, async move { planned.await?.apply(cx).await }));
        }
        let planned = planned.await?;
        Ok(Prepared::new(Needs { footprint: needs.footprint, ..planned.edit.needs() }, planned.apply(cx)))
    }
}

struct Planned {
    edit: Edit,
    /// How often the old text is in the file.
    found: usize,
    changed: usize,
}

impl Planned {
    async fn apply(self, cx: &ToolContext<'_>) -> Result<ToolResult, ToolError> {
        let Self { edit, found, changed } = self;
        let Edit { place, diff, .. } = edit.apply_in(cx, false).await?;
        let left = if found > changed { format!(", of {found} that match") } else { String::new() };
        let done = format!("Changed {} in {}{left}.", counted(changed as u64, "place", "places"), place.name);
        let mut data = json!({"path": place.name, "replacements": changed});
        if place.sensitive {
            return Ok(ToolResult::text(done).with_data(data));
        }
        data["diff"] = json!(diff);
        // A slot that calls the tool takes the content for a diff, so the count is not a part of that.
        let told = format!("{done}\n{diff}");
        let result = ToolResult { display_output: Some(told.clone()), ..ToolResult::text(diff) };
        Ok(result.with_model_output(told).with_data(data))
    }
}
