//! `demiurge core evolve`: a run from its goal to its promotion.

use demiurge_agent::{Goal, Runtime, Sender};
use demiurge_revisions::{Proposal, Revisions};
use serde_json::json;

use super::review::{self, Consent};
use crate::app::App;
use crate::args::TurnFlags;
use crate::error::{CommandError, CommandResult};
use crate::transcript::{Printer, cancel_on_interrupt};
use crate::ui::Text;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Copy the agents tree, and have the evolver edit the copy
    Start {
        /// What should change, in your own words
        #[arg(required = true)]
        goal: Vec<String>,
        #[command(flatten)]
        flags: TurnFlags,
    },
    /// Take a run through the gates, and show what it changes
    Review {
        /// What `start` printed
        run_id: String,
    },
    /// Take a run through the gates again, and make it live
    Promote {
        /// What `start` printed
        run_id: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a run
    Discard {
        /// What `start` printed
        run_id: String,
    },
}

pub(super) async fn run(app: &App, action: Action) -> CommandResult {
    let flags = if let Action::Start { flags, .. } = &action { flags.clone() } else { TurnFlags::default() };
    let runtime = app.runtime(flags)?;
    let outcome = perform(app, &runtime, action).await;
    runtime.shutdown().await;
    outcome
}

async fn perform(app: &App, runtime: &Runtime, action: Action) -> CommandResult {
    match action {
        Action::Start { goal, .. } => start(app, runtime, goal.join(" ")).await,
        Action::Review { run_id } => {
            let proposal = gated(app, runtime, &run_id).await?;
            let passed = proposal.review.passed();
            review::show(app, &proposal, &format!("demiurge core evolve promote {}", proposal.subject()), passed)?;
            if passed { Ok(()) } else { Err(CommandError::reported()) }
        }
        Action::Promote { run_id, consent } => {
            let proposal = gated(app, runtime, &run_id).await?;
            let hint = format!("see it with `demiurge core evolve review {}`", proposal.subject());
            let made = runtime.make_live(proposal, consent.token.as_deref(), None, &Sender::local()).await;
            review::show_live(app, &made.map_err(|error| CommandError::failed(error).hint(hint))?)
        }
        Action::Discard { run_id } => {
            runtime.discard_run(&run_id).await?;
            app.ui
                .report(&json!({"ok": true, "run_id": run_id}), |ui| ui.line(format!("The run {run_id} is discarded.")))
        }
    }
}

async fn start(app: &App, runtime: &Runtime, text: String) -> CommandResult {
    let core = runtime.core(app.core_flag())?;
    app.warm(runtime.runner()).await?;
    let goal = Goal { core, text, sender: Sender::local(), front: Printer::new(&app.ui), cancel: Default::default() };
    let evolved = cancel_on_interrupt(&goal.cancel.clone(), runtime.evolve(goal)).await?;
    let candidate = Revisions::of(runtime.home()).candidate_dir(&evolved.run);
    let mut report = json!(evolved);
    (report["ok"], report["candidate"]) = (json!(true), json!(candidate.to_string_lossy()));
    app.ui.report(&report, |ui| {
        ui.paragraph(0, evolved.summary.trim());
        ui.line("");
        ui.line(Text::new().dim("The candidate is in ").dim(candidate.display()));
        ui.line("Nothing is live yet. To see the change:");
        ui.line(Text::new().plain("  ").accent(format_args!("demiurge core evolve review {}", evolved.run.run_id)));
    })
}

async fn gated(app: &App, runtime: &Runtime, id: &str) -> CommandResult<Proposal> {
    let _progress = app.ui.progress("Running the gates");
    Ok(runtime.review_run(id).await?)
}
