//! How a review is shown at the terminal, and the token with which a person answers it.

use demiurge_revisions::{ChangeKind, FileChange, Gate, Proposal, Revision, short};
use serde_json::json;

use crate::app::App;
use crate::error::CommandResult;
use crate::ui::{Text, Ui};

#[derive(clap::Args)]
pub(super) struct Consent {
    /// The token that the review printed, for a change to what the agent may do
    #[arg(long, visible_alias = "manual-review-token", value_name = "TOKEN")]
    pub token: Option<String>,
}

/// The diff comes first, so that a long one cannot push what matters off the screen. `command` makes the proposal live.
pub(super) fn show(app: &App, proposal: &Proposal, command: &str, ok: bool) -> CommandResult {
    let (review, token) = (&proposal.review, proposal.token()?);
    let mut report = json!(review);
    (report["ok"], report["passed"], report["token"]) = (json!(ok), json!(review.passed()), json!(token));
    app.ui.report(&report, |ui| {
        ui.line(Text::diff(&review.diff));
        show_changes(ui, &review.changes);
        ui.line("");
        show_gates(ui, &review.gates);
        if !review.passed() {
            return;
        }
        ui.line("");
        ui.line(match review.authority.len() {
            0 => Text::new().plain("It changes nothing about what the agent may do."),
            _ => Text::new().warn("It changes what the agent may do:"),
        });
        for change in &review.authority {
            ui.paragraph(2, Text::new().bold(change.topic).plain(": ").plain(&change.text));
        }
        ui.line("");
        ui.line(if token.is_some() { "To agree to all of that, and make it live:" } else { "To make it live:" });
        ui.line(
            Text::new()
                .plain("  ")
                .accent(command)
                .accent(token.iter().map(|token| format!(" --token {token}")).collect::<String>()),
        );
    })
}

pub(super) fn show_gates(ui: &Ui, gates: &[Gate]) {
    for gate in gates {
        ui.line(if gate.passed { Text::new().good("✓ ") } else { Text::new().bad("✗ ") }.plain(gate.name));
        ui.lines(
            gate.details.iter().flat_map(|detail| detail.lines()).map(|line| Text::new().plain("    ").plain(line)),
        );
    }
}

pub(super) fn show_changes(ui: &Ui, changes: &[FileChange]) {
    ui.lines(changes.iter().map(|change| {
        let kind = format!("  {:8}", change.kind.as_str());
        match change.kind {
            ChangeKind::Added => Text::new().good(kind),
            ChangeKind::Changed => Text::new().warn(kind),
            ChangeKind::Removed => Text::new().bad(kind),
        }
        .plain(&change.path)
    }));
}

pub(super) fn show_live(app: &App, revision: &Revision) -> CommandResult {
    app.ui.report(&json!({"ok": true, "live": revision.id, "summary": revision.summary}), |ui| {
        ui.line(Text::new().good("Live ").accent(short(&revision.id)).plain(": ").plain(&revision.summary));
        ui.line(Text::new().dim("It applies from the next turn. `demiurge core rollback` undoes it."));
    })
}
