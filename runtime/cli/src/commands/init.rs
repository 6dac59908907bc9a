//! `demiurge init`: creates the runtime home, checks it, or puts the default files back.

use std::collections::BTreeSet;
use std::path::PathBuf;

use demiurge_grants::Phase;
use demiurge_revisions::Revisions;
use demiurge_store::AuditEntry;
use demiurge_surface::{Fault, Home, Templates};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Text, Ui};

/// Create the runtime home, or check it
///
/// Creates only what is missing, so it is safe to run again. With --core, also creates that core, as a copy of the
/// default assistant.
#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and list every fault of the settings and the cores
    #[arg(long)]
    check: bool,
    /// Put back the default files of a core, of the fallback agent.yaml (global) or of all, keeping a copy of yours
    #[arg(long, value_name = "WHAT", conflicts_with = "check", value_parser = ["assistant", "evolver", "global", "all"])]
    refresh: Option<String>,
    /// Take the cores from this folder instead of the built-in ones
    #[arg(long, value_name = "DIR")]
    agents_root: Option<PathBuf>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.home()?;
    if args.check {
        return check(app, &home);
    }
    let mut templates = Templates::locate(args.agents_root.as_deref().or(app.agents_root()))?;
    if let Some(id) = app.core_flag().filter(|&id| !home.core_ids().iter().any(|there| there == id)) {
        templates = templates.with_core(id).map_err(CommandError::usage)?;
    }
    let is_new = !home.exists();
    let created = home.create_from(&templates)?;
    Revisions::of(&home).autosave((!created.is_empty()).then_some("Create the runtime home"));
    if let Some(what) = &args.refresh {
        return refresh(app, &home, &templates, what);
    }

    let report = json!({"ok": true, "home": home.root().to_string_lossy(), "cores": home.core_ids(), "created": names(&created)});
    app.ui.report(&report, |ui| {
        if is_new {
            ui.line(Text::new().good("Created").plain(" the runtime home at ").bold(home.root().display()));
            ui.line(Text::new().plain("Try it with ").accent("demiurge --provider fake").plain("."));
            ui.line(Text::new().plain("Connect a model with ").accent("demiurge setup").plain("."));
        } else if created.is_empty() {
            ui.line(format!("The runtime home at {} lacks nothing.", home.root().display()));
        } else {
            ui.lines(created.iter().map(|path| Text::new().good("Created ").plain(path.display())));
        }
    })?;
    if !home.check(None).faults.is_empty() {
        app.ui.warn("the home has faults; `demiurge init --check` lists them");
    }
    Ok(())
}

fn refresh(app: &App, home: &Home, templates: &Templates, what: &str) -> CommandResult {
    let cores = templates.core_ids();
    let parts: Vec<Option<&str>> = match what {
        "global" => vec![None],
        "all" => cores.into_iter().map(Some).chain([None]).collect(),
        id if cores.contains(&id) => vec![Some(id)],
        id => return Err(format!("the templates have no core `{id}`").into()),
    };
    let backup =
        home.runtime_dir().join("replaced").join(jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string());
    let ran = listed_slots(home);
    let changed = {
        let _lock = home.lock()?;
        let changed = parts.into_iter().map(|id| home.refresh(templates, id, &backup));
        changed.collect::<Result<Vec<_>, _>>()?.concat()
    };
    Revisions::of(home).autosave(Some(&format!("Refresh {what} from the templates")));
    if !changed.is_empty() {
        AuditEntry::by_operator("home.refresh", what).with_detail(names(&changed).join(", ")).record(home)?;
    }

    let unlisted = Vec::from_iter(&ran - &listed_slots(home));
    if !unlisted.is_empty() {
        app.ui
            .warn(format!("these slots no longer run, until pipelines.yaml lists them again: {}", unlisted.join(", ")));
    }

    let backup = backup.exists().then(|| backup.to_string_lossy());
    let report = json!({"ok": true, "home": home.root().to_string_lossy(), "refreshed": names(&changed), "backup": backup, "unlisted": unlisted});
    app.ui.report(&report, |ui| {
        ui.lines(changed.iter().map(|path| Text::new().good("Refreshed ").plain(path.display())));
        if let Some(backup) = &backup {
            ui.line(format!("The files that were replaced are in {backup}."));
        } else if changed.is_empty() {
            ui.line("Every file is already as the templates have it.");
        }
    })
}

/// The slots in the pipelines of every core that loads, by their paths under `agents/`.
fn listed_slots(home: &Home) -> BTreeSet<String> {
    let mut listed = BTreeSet::new();
    for core in home.core_ids().iter().filter_map(|id| home.load_core(id).ok()) {
        let pipelines = Phase::ALL.iter().map(|phase| core.pipeline(*phase));
        let slots = pipelines.flat_map(|pipeline| pipeline.serial.iter().chain(&pipeline.parallel));
        listed.extend(slots.map(|slot| format!("{}/{}", core.id, slot.path)));
    }
    listed
}

fn check(app: &App, home: &Home) -> CommandResult {
    let found = home.check(app.core_flag());
    let ok = found.faults.is_empty();
    let report = json!({
        "ok": ok,
        "home": home.root().to_string_lossy(),
        "cores": found.cores,
        "faults": found.faults,
        "warnings": found.warnings,
    });
    app.ui.report(&report, |ui| {
        found.faults.iter().for_each(|fault| show(ui, Text::new().bad("error"), fault));
        found.warnings.iter().for_each(|warning| show(ui, Text::new().warn("warning"), warning));
        ui.line(match found.faults.len() {
            0 => Text::new().good("No faults").plain(format!(" in the settings or in {}.", found.cores.join(", "))),
            1 => Text::new().bad("1 fault").plain("."),
            count => Text::new().bad(format!("{count} faults")).plain("."),
        });
    })?;
    if ok { Ok(()) } else { Err(CommandError::reported()) }
}

fn show(ui: &Ui, severity: Text, fault: &Fault) {
    ui.line(severity.plain(": ").plain(Fault { hint: None, ..fault.clone() }));
    if let Some(hint) = &fault.hint {
        ui.line(Text::new().dim("  hint: ").plain(hint.replace(char::is_control, " ")));
    }
}

fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.display().to_string()).collect()
}
