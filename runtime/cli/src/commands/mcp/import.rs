//! `demiurge mcp import`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use demiurge_egress::Secrets;
use demiurge_revisions::Revisions;
use demiurge_store::AuditEntry;
use demiurge_tools::mcp::import::{self, Outcome, Report};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::scaffold;
use crate::ui::{Text, Ui};

/// Declare and grant the servers of another client's mcp.json
///
/// Reads the files of Claude Desktop, Claude Code, Cursor, VS Code and the like. Secrets that are written out move to
/// the secret store. Nothing is started or overwritten, and each server asks before it connects.
#[derive(clap::Args)]
pub struct Args {
    /// Such as .mcp.json or claude_desktop_config.json
    file: PathBuf,
}

pub fn run(app: &App, args: Args) -> CommandResult {
    let file = import::read(&args.file)?;
    let home = app.ready_home()?;
    let lock = home.lock()?;
    let core = app.load_core(&home)?;
    if let Some(package) = &core.packaged {
        let error = CommandError::failed(format!("the core `{}` belongs to the package `{}`", core.id, package.id));
        return Err(error.hint("choose a core of your own with --core"));
    }
    let store = Secrets::new(home.root(), home.env()?);
    let reports = import::servers(&core, &store, &file);
    drop(lock);
    Revisions::of(&home).autosave(Some("Import MCP servers"));
    for report in reports.iter().filter(|report| report.outcome == Outcome::Imported) {
        AuditEntry::by_operator("mcp.import", &report.name).of_core(&core.id).record(&home)?;
    }

    let missing: BTreeSet<&str> =
        reports.iter().flat_map(|report| &report.missing_variables).map(String::as_str).collect();
    let mut next: Vec<_> = missing.into_iter().map(|name| scaffold::command(app, &["secret", "set", name])).collect();
    let ok = reports.iter().any(|report| report.outcome != Outcome::Skipped);
    next.extend(ok.then(|| scaffold::command(app, &["mcp", "list"])));
    app.ui.report(
        &json!({"ok": ok, "core": core.id, "servers": reports, "notes": file.notes, "next": next}),
        |ui| {
            reports.iter().for_each(|report| show(ui, report));
            file.notes.iter().for_each(|note| ui.paragraph(0, note));
            if ok {
                ui.line("\nNext:");
                ui.lines(next.iter().map(|command| Text::new().plain("  ").accent(command)));
            }
        },
    )?;
    if ok { Ok(()) } else { Err(CommandError::reported()) }
}

fn show(ui: &Ui, report: &Report) {
    let heading = match report.outcome {
        Outcome::Imported => Text::new().good("Imported and granted "),
        Outcome::Unchanged => Text::new().dim("Already imported "),
        Outcome::Skipped => Text::new().bad("Skipped "),
    };
    let detail = report.path.as_ref().or(report.error.as_ref()).map_or("", String::as_str);
    ui.paragraph(0, heading.bold(&report.name).plain(": ").plain(detail));
    let stored =
        report.stored_secrets.iter().map(|name| format!("a secret of it is now in the secret store, as {name}"));
    let missing = report.missing_variables.iter().map(|name| format!("it needs ${{{name}}}, which is not set"));
    let notes = report.notes.iter().filter(|_| report.outcome != Outcome::Skipped).cloned();
    stored.chain(missing).chain(notes).for_each(|note| ui.paragraph(2, format!("- {note}")));
}
