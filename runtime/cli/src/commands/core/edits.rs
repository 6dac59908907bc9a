//! `core status`, `diff`, `save` and `discard`: the live tree against its last revision.

use demiurge_revisions::{Revisions, short};
use demiurge_store::AuditEntry;
use demiurge_surface::{Faults, Home, Loader};
use serde_json::json;

use super::review::show_changes;
use crate::app::App;
use crate::error::{CommandResult, Explain};
use crate::ui::Text;

const NO_EDITS: &str = "There are no unsaved edits.";

pub(super) fn status(app: &App, home: &Home, revisions: &Revisions) -> CommandResult {
    let (edits, runs, live) = (revisions.edits()?, revisions.runs(), revisions.versions(1)?.pop());
    let report = json!({
        "ok": true,
        "agents_root": home.agents_dir().to_string_lossy(),
        "git_dir": revisions.git_dir().to_string_lossy(),
        "live": revisions.current(),
        "previous": revisions.previous(),
        "dirty": !edits.changes.is_empty(),
        "changes": edits.changes,
        "left_out": edits.left_out,
        "runs": runs,
    });
    app.ui.report(&report, |ui| {
        ui.line(match &live {
            Some(live) => Text::new().plain("Live revision ").accent(short(&live.id)).plain(": ").plain(&live.summary),
            None => "There is no revision yet.".into(),
        });
        ui.line(if edits.changes.is_empty() { NO_EDITS } else { "Unsaved edits:" });
        show_changes(ui, &edits.changes);
        if !edits.left_out.is_empty() {
            ui.paragraph(0, Text::new().dim("Not kept in revisions: ").dim(edits.left_out.join(", ")));
        }
        for run in &runs {
            let goal = run.goal.lines().next().unwrap_or_default();
            ui.paragraph(
                0,
                Text::new().plain("Open run ").accent(&run.run_id).plain(format_args!(" for {}: {goal}", run.core)),
            );
        }
    })
}

pub(super) fn diff(app: &App, revisions: &Revisions) -> CommandResult {
    let edits = revisions.edits()?;
    app.ui.report(&json!({"ok": true, "changes": edits.changes, "diff": edits.diff}), |ui| {
        ui.line(if edits.changes.is_empty() { NO_EDITS.into() } else { Text::diff(edits.diff.trim_end()) });
    })
}

pub(super) fn save(app: &App, home: &Home, revisions: &Revisions, message: Option<&str>) -> CommandResult {
    let loader = Loader::new(home);
    let faults: Vec<_> = loader.core_ids().iter().filter_map(|id| loader.load(id).err()).flatten().collect();
    if !faults.is_empty() {
        return Err(Faults(faults))
            .hint("nothing was saved; mend these, or drop the edits with `demiurge core discard`");
    }
    let saved = revisions.save(message.filter(|message| !message.trim().is_empty()))?;
    if let Some(revision) = &saved {
        AuditEntry::by_operator("core.save", &revision.id).with_detail(&revision.summary).record(home)?;
    }
    app.ui.report(&json!({"ok": true, "saved": saved.is_some(), "live": revisions.current()}), |ui| {
        ui.line(match &saved {
            Some(revision) => {
                Text::new().good("Saved ").accent(short(&revision.id)).plain(": ").plain(&revision.summary)
            }
            None => NO_EDITS.into(),
        });
    })
}

pub(super) fn discard(app: &App, home: &Home, revisions: &Revisions, yes: bool) -> CommandResult {
    let pending = revisions.edits()?.changes;
    if !yes && !pending.is_empty() {
        if !app.ui.is_json() {
            show_changes(&app.ui, &pending);
        }
        app.ui.confirm("Drop these edits for good?", "--yes")?;
    }
    let dropped = if pending.is_empty() { pending } else { revisions.discard_edits()? };
    if !dropped.is_empty() {
        AuditEntry::by_operator("core.discard", revisions.current().unwrap_or_default()).record(home)?;
    }
    app.ui.report(&json!({"ok": true, "discarded": dropped}), |ui| {
        ui.line(if dropped.is_empty() { NO_EDITS } else { "These edits were dropped:" });
        show_changes(ui, &dropped);
    })
}
