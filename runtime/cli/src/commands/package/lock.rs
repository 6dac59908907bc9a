//! `package lock`, `sync` and `sbom`, which are about every core of a home.

use std::path::{Path, PathBuf};

use demiurge_ctx::Runner;
use demiurge_packages::lock::LockFile;
use demiurge_packages::{Preview, bill_of_materials};
use demiurge_store::{AuditEntry, Store};
use demiurge_surface::{Fault, Home, real_path};
use serde_json::{Value, json};

use super::change::{audit, progress_if_any, show};
use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Text, Ui};

/// Write the repositories, packages and libraries of all cores to a lock file, without any secret
#[derive(clap::Args)]
pub struct LockArgs {
    /// The file to write, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// Make this home match a lock file, or change nothing and say why it cannot
///
/// Repositories, packages and libraries that the lock does not have are removed.
#[derive(clap::Args)]
pub struct SyncArgs {
    /// The lock file
    file: PathBuf,
    /// Only say how the home differs, and fail if it does
    #[arg(long, conflicts_with = "preview")]
    check: bool,
    /// Fetch everything and show what would happen, and change nothing
    #[arg(long)]
    preview: bool,
    /// Consent without being asked
    #[arg(long, short)]
    yes: bool,
    /// Go on even though your edits to packages' files are lost
    #[arg(long)]
    force_drift: bool,
}

/// List the packages and libraries of all cores as a CycloneDX bill of materials
#[derive(clap::Args)]
pub struct SbomArgs {
    /// The file to write, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn lock(app: &App, args: LockArgs) -> CommandResult {
    let lock = LockFile::of(&app.existing_home()?)?;
    publish(&app.ui, &json!(lock), args.output.as_deref())
}

pub fn sbom(app: &App, args: SbomArgs) -> CommandResult {
    publish(&app.ui, &bill_of_materials(&app.existing_home()?)?, args.output.as_deref())
}

fn publish(ui: &Ui, document: &Value, output: Option<&Path>) -> CommandResult {
    let text = format!("{document:#}\n");
    let Some(path) = output else { return ui.report(document, |ui| ui.document(&text)) };
    std::fs::write(path, text).map_err(|error| Fault::io(path, "write", &error))?;
    ui.report(&json!({"ok": true, "file": path.to_string_lossy()}), |ui| {
        ui.line(Text::new().good("Wrote").plain(format!(" {}.", path.display())));
    })
}

pub async fn sync(app: &App, args: SyncArgs) -> CommandResult {
    let (ui, lock) = (&app.ui, LockFile::read(&args.file)?);
    let home = if args.check { app.existing_home()? } else { app.ready_home()? };
    if args.check {
        return check(ui, &home, &lock);
    }
    // Drift is listed in a preview, and stops only the change itself.
    let planned = lock.clone().plan(&home, args.force_drift || args.preview, &progress_if_any(ui)).await;
    let entry = AuditEntry::by_operator("package.sync", real_path(&args.file).to_string_lossy());
    if let Some(error) = planned.as_ref().err().filter(|error| error.is_barred() && !args.preview) {
        entry.clone().denied(error).record(&home)?;
    }
    let mut plan = planned?;
    let differences = plan.differences().to_vec();
    let report = |previews: &[Preview], applied: bool, words: Text| -> CommandResult {
        let missing = lock.missing_secrets(&home)?;
        let value = json!({
            "ok": true, "applied": applied, "differences": differences, "packages": previews, "missing_secrets": missing,
        });
        ui.report(&value, |ui| {
            ui.line(words);
            for name in &missing {
                ui.warn(format!("a lock holds no secret; set this one with `demiurge secret set {name}`"));
            }
        })
    };
    if differences.is_empty() {
        return report(&[], false, Text::from("This home matches the lock."));
    }
    for preview in &plan.previews {
        show(ui, preview);
        ui.line("");
    }
    list(ui, &differences);
    ui.line("");
    if args.preview {
        return report(&plan.previews, false, Text::new().dim("This was a preview: nothing was changed."));
    }
    if !args.yes {
        ui.confirm("Make this home match the lock?", "--yes")?;
    }
    if plan.has_libraries() {
        let runner = app.runner(&home)?;
        app.warm(&runner).await?;
        let notes = plan.prepare_libraries(&home, &runner, &progress_if_any(ui)).await?;
        notes.into_iter().for_each(|note| ui.warn(note));
    }
    let store = Store::open(home.store_path())?;
    let mut synced = plan.apply(&home)?;
    synced.audit_entries.insert(0, entry);
    audit(&store, synced.audit_entries)?;
    app.runner(&home).iter().for_each(Runner::prune_snapshots);
    report(&synced.previews, true, Text::new().good("Synced.").plain(" This home now matches the lock."))
}

fn check(ui: &Ui, home: &Home, lock: &LockFile) -> CommandResult {
    let differences = lock.differences(home)?;
    let error = (!differences.is_empty()).then_some("this home does not match the lock");
    ui.report(&json!({"ok": error.is_none(), "error": error, "differences": differences}), |ui| match error {
        None => ui.line("This home matches the lock."),
        Some(_) => list(ui, &differences),
    })?;
    error.map_or(Ok(()), |error| Err(if ui.is_json() { CommandError::reported() } else { error.into() }))
}

fn list(ui: &Ui, differences: &[String]) {
    ui.line(Text::new().bold("How this home differs from the lock"));
    differences.iter().for_each(|line| ui.paragraph(2, line));
}
