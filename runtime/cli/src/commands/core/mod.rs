//! `demiurge core`: the revisions of the agents tree.

mod edits;
mod evolve;
mod review;

use demiurge_agent::Sender;
use demiurge_revisions::{Revisions, short};
use serde_json::json;

use crate::app::App;
use crate::args::TurnFlags;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text};

/// See, save, evolve and roll back the revisions of your cores
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the live revision, unsaved edits and open evolve runs
    Status,
    /// List the revisions, the live one first
    Versions {
        /// The most to list
        #[arg(long, default_value_t = 30, value_name = "N")]
        limit: usize,
    },
    /// Show the unsaved edits
    Diff,
    /// Take the live cores through the gates: the check, the build and a trial turn
    Check,
    /// Check the unsaved edits, and save them as a revision
    Save {
        /// What the revision is listed as
        #[arg(long, short, value_name = "TEXT")]
        message: Option<String>,
    },
    /// Drop the unsaved edits
    Discard {
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
    /// Go back to an earlier revision, as a new one
    Rollback {
        /// A revision's id, or `previous`
        #[arg(default_value = "previous")]
        target: String,
        /// Why, for the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        consent: review::Consent,
    },
    /// Have the evolver change a copy of a core, then review and promote it
    #[command(subcommand)]
    Evolve(evolve::Action),
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let revisions = Revisions::of(&home);
    match args.action.unwrap_or(Action::Status) {
        Action::Status => edits::status(app, &home, &revisions),
        Action::Versions { limit } => versions(app, &home, &revisions, limit),
        Action::Diff => edits::diff(app, &revisions),
        Action::Check => check(app).await,
        Action::Save { message } => edits::save(app, &home, &revisions, message.as_deref()),
        Action::Discard { yes } => edits::discard(app, &home, &revisions, yes),
        Action::Rollback { target, reason, consent } => rollback(app, &target, reason.as_deref(), consent).await,
        Action::Evolve(action) => evolve::run(app, action).await,
    }
}

fn versions(app: &App, home: &demiurge_surface::Home, revisions: &Revisions, limit: usize) -> CommandResult {
    let versions = revisions.versions(limit)?;
    let zone = demiurge_surface::Zone::resolve(None, &home.env()?, &home.config()?)?.zone;
    let report =
        json!({"ok": true, "live": revisions.current(), "previous": revisions.previous(), "revisions": versions});
    app.ui.report(&report, |ui| {
        let mut table = Table::new(["REVISION", "SAVED", "SUMMARY"]);
        for (index, revision) in versions.iter().enumerate() {
            let id = Text::new().accent(short(&revision.id));
            let time = revision.created.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M").to_string();
            table.row([if index == 0 { id.good(" live") } else { id }, time.into(), revision.summary.as_str().into()]);
        }
        ui.table(&table);
    })
}

async fn check(app: &App) -> CommandResult {
    let runtime = app.runtime(TurnFlags::default())?;
    let ids = app.core_flag().map_or_else(|| runtime.home().core_ids(), |id| vec![id.to_owned()]);
    app.warm(runtime.runner()).await?;
    let progress = app.ui.progress("Checking");
    let gates = runtime.check_live(ids.clone()).await?;
    drop(progress);
    let ok = gates.iter().all(|gate| gate.passed);
    app.ui.report(&json!({"ok": ok, "cores": ids, "gates": gates}), |ui| review::show_gates(ui, &gates))?;
    if ok { Ok(()) } else { Err(CommandError::reported()) }
}

async fn rollback(app: &App, target: &str, reason: Option<&str>, consent: review::Consent) -> CommandResult {
    let runtime = app.runtime(TurnFlags::default())?;
    let proposal = runtime.review_rollback(target).await?;
    if consent.token.is_none() && proposal.token()?.is_some() {
        review::show(app, &proposal, &format!("demiurge core rollback {}", proposal.subject()), false)?;
        return Err(CommandError::reported());
    }
    let outcome = runtime.make_live(proposal, consent.token.as_deref(), reason, &Sender::local()).await;
    runtime.shutdown().await;
    review::show_live(app, &outcome?)
}
