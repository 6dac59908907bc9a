//! `demiurge migrate`.

use demiurge_packages::migrate::{Migration, WaitingPackage, migrate};
use demiurge_packages::{Action, Operation, inert};
use demiurge_store::{AuditEntry, Store};
use demiurge_surface::consent::PackageRef;
use demiurge_surface::{FaultKind, Home};
use serde::Serialize;

use super::package::change::{self, Ask};
use crate::app::App;
use crate::error::CommandResult;
use crate::records::counted;
use crate::ui::{Text, Ui};

/// Take over a runtime home that the Python Demiurge made
///
/// It brings conversations and state across, moves secrets out of YAML files into the host's store, has you review
/// each package, and says what it leaves. It deletes nothing, and can be run again. Stop the Python program first.
#[derive(clap::Args)]
pub struct Args {
    /// Show what would happen, and change nothing
    #[arg(long)]
    preview: bool,
    /// Approve each package, with the grants that it needs, without being asked
    #[arg(long, short, conflicts_with = "preview")]
    yes: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    applied: bool,
    #[serde(flatten)]
    migration: Migration,
    /// The packages that were approved now.
    approved: Vec<PackageRef>,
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
    let mut migration = migrate(&home, store.as_ref(), args.preview, demiurge_gateway::bind_imported)?;
    if !args.preview {
        let entry = |name| AuditEntry::by_operator("secret.set", name).with_detail("moved out of a file by `migrate`");
        migration.secrets.iter().try_for_each(|secret| entry(secret.name.clone()).record(&home))?;
    }
    let mut approved = Vec::new();
    if !args.preview && (args.yes || app.ui.is_interactive()) {
        approved = review(app, &home, &migration.packages, if args.yes { Ask::Never } else { Ask::Always }).await;
        migration.packages.retain(|waiting| !approved.contains(&waiting.package));
    }
    // Each package that awaits approval is listed once, rather than at each of its manifests.
    let faults = home.check(None).faults.into_iter().filter(|fault| fault.kind != FaultKind::NeedsConsent);
    let report = Report {
        ok: true,
        applied: !args.preview,
        migration,
        approved,
        faults: faults.map(|fault| fault.to_string()).collect(),
    };
    app.ui.report(&report, |ui| show(ui, &report))
}

/// Gives the packages that were approved. One that is declined, or cannot be approved, stops no other.
async fn review(app: &App, home: &Home, packages: &[WaitingPackage], ask: Ask) -> Vec<PackageRef> {
    let mut approved = Vec::new();
    for WaitingPackage { package, grants } in packages {
        let operation =
            Operation { grant: grants.clone(), ..Operation::new(Action::Approve, &package.core, &package.id) };
        match change::apply(app, home, operation, ask).await {
            Ok(_) => approved.push(package.clone()),
            Err(error) => {
                app.ui.warn(inert(&format!("{package} was not approved: {}", error.message().unwrap_or_default())))
            }
        }
    }
    approved
}

fn approval(WaitingPackage { package, grants }: &WaitingPackage) -> String {
    let flags: String = grants.iter().map(|grant| format!(" --grant {grant}")).collect();
    format!("demiurge package approve {} --core {}{flags}", package.id, package.core)
}

fn show(ui: &Ui, report: &Report) {
    let Migration { state, secrets, conversations, packages, left } = &report.migration;
    let section = |heading: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            ui.line(Text::new().bold(heading));
            lines.iter().for_each(|line| ui.paragraph(2, inert(line)));
            ui.line("");
        }
    };
    let messages = counted(conversations.iter().map(|moved| moved.messages as u64).sum(), "message", "messages");
    let brought = format!("{}, with {messages}", counted(conversations.len() as u64, "session", "sessions"));
    section("Conversations brought across", Vec::from_iter((!conversations.is_empty()).then_some(brought)));
    let (sessions, cores): (Vec<_>, Vec<_>) = state.iter().partition(|moved| moved.scope == "session");
    let cores = cores.iter().map(|moved| format!("keys of the core {}: {}", moved.id, moved.keys));
    let sessions = (!sessions.is_empty()).then(|| format!("sessions with state: {}", sessions.len()));
    section("State brought across", cores.chain(sessions).collect());
    let moved = secrets.iter().map(|secret| format!("{} of {}, as {}", secret.field, secret.file, secret.name));
    section("Secrets moved into the host's store", moved.collect());
    section("Left where it is", left.iter().map(|left| format!("{}: {}", left.path, left.reason)).collect());
    section(
        "Packages approved",
        report.approved.iter().map(|package| format!("{package} in {}", package.core)).collect(),
    );
    if !packages.is_empty() {
        ui.line(Text::new().bold("Packages that do not work until you review them"));
        // A command is not wrapped, so that it can be copied whole.
        packages.iter().for_each(|waiting| ui.line(format!("  {}", inert(&approval(waiting)))));
        ui.line("");
    }
    section("Faults to mend", report.faults.clone());
    ui.line(
        match (
            report.applied,
            state.is_empty() && secrets.is_empty() && conversations.is_empty() && report.approved.is_empty(),
        ) {
            (false, _) => "This was a preview: nothing was changed.",
            (true, true) => "There was no conversation, state or secret to move.",
            (true, false) => "The home is migrated.",
        },
    );
}
