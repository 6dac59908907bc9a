//! `demiurge migrate`.

use demiurge_packages::inert;
use demiurge_packages::migrate::{Migration, migrate};
use demiurge_store::Store;
use demiurge_surface::FaultKind;
use serde::Serialize;

use crate::app::App;
use crate::error::CommandResult;
use crate::ui::{Text, Ui};

/// Take over a runtime home that the Python Demiurge made
///
/// It brings core and session state across, moves secrets out of YAML files into the host's store, and says what it
/// leaves. It deletes nothing, and can be run again. Stop the Python program first.
#[derive(clap::Args)]
pub struct Args {
    /// Show what would happen, and change nothing
    #[arg(long)]
    preview: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    applied: bool,
    #[serde(flatten)]
    migration: Migration,
    /// What `init --check` finds now.
    faults: Vec<String>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    if !args.preview {
        home.create()?;
    }
    let file = home.store_path();
    let store = (!args.preview || file.exists()).then(|| Store::open(file)).transpose()?;
    let migration = migrate(&home, store.as_ref(), args.preview)?;
    // Each package that awaits approval is listed once, rather than at each of its manifests.
    let faults = home.check(None).faults.into_iter().filter(|fault| fault.kind != FaultKind::NeedsConsent);
    let report =
        Report { ok: true, applied: !args.preview, migration, faults: faults.map(|fault| fault.to_string()).collect() };
    app.ui.report(&report, |ui| show(ui, &report))
}

fn show(ui: &Ui, report: &Report) {
    let Migration { state, secrets, packages, left } = &report.migration;
    let section = |heading: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            ui.line(Text::new().bold(heading));
            lines.iter().for_each(|line| ui.paragraph(2, inert(line)));
            ui.line("");
        }
    };
    let (sessions, cores): (Vec<_>, Vec<_>) = state.iter().partition(|moved| moved.scope == "session");
    let cores = cores.iter().map(|moved| format!("keys of the core {}: {}", moved.id, moved.keys));
    let sessions = (!sessions.is_empty()).then(|| format!("sessions with state: {}", sessions.len()));
    section("State brought across", cores.chain(sessions).collect());
    let moved = secrets.iter().map(|secret| format!("{} of {}, as {}", secret.field, secret.file, secret.name));
    section("Secrets moved into the host's store", moved.collect());
    section("Left where it is", left.iter().map(|left| format!("{}: {}", left.path, left.reason)).collect());
    let approvals =
        packages.iter().map(|package| format!("demiurge package approve {} --core {}", package.id, package.core));
    section("Packages that hold no grants until you review them", approvals.collect());
    section("Faults to mend", report.faults.clone());
    ui.line(match (report.applied, state.is_empty() && secrets.is_empty()) {
        (false, _) => "This was a preview: nothing was changed.",
        (true, true) => "There was no state or secret to move.",
        (true, false) => "The home is migrated.",
    });
}
