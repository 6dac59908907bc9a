//! The agent changing itself: running the evolver on a candidate, reviewing it, promoting it and rolling back.
//!
//! The command line, the slash commands and the model's tools all come through here.

mod evolve_core;
mod rollback_core;
mod trial;
pub(crate) mod wording;

use std::sync::Arc;

use demiurge_revisions::{Proposal, Revision, Revisions, Run};
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::Core;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::callable::Callable;
use crate::error::Error;
use crate::front_end::{FrontEnd, ToolActivity};
use crate::request::{Marks, Sender, TurnRequest};
use crate::runtime::{Runtime, WeakRuntime};

const EVOLVER: &str = "evolver";

/// The built-in tool of this name, if it is one of those that change the core.
pub(crate) fn tool(name: &str, runtime: &WeakRuntime) -> Option<Arc<dyn Callable>> {
    match name {
        "evolve_core" => Some(Arc::new(evolve_core::tool(runtime.clone()))),
        "rollback_core" => Some(Arc::new(rollback_core::tool(runtime.clone()))),
        _ => None,
    }
}

/// A wish for a core to behave otherwise.
pub struct Goal {
    pub core: Arc<Core>,
    pub text: String,
    pub sender: Sender,
    /// Sees the evolver's tool calls. It is asked nothing.
    pub front: Arc<dyn FrontEnd>,
    pub cancel: CancellationToken,
}

/// A run whose evolver has finished.
#[derive(Debug, Clone, Serialize)]
pub struct Evolved {
    #[serde(flatten)]
    pub run: Run,
    /// What the evolver says that it did.
    pub summary: String,
}

impl Runtime {
    /// Copies the live tree into a candidate, and has the evolver edit that. The live tree does not change.
    pub async fn evolve(&self, goal: Goal) -> Result<Evolved, Error> {
        if goal.text.trim().is_empty() {
            return Err(Error::Refused("the goal is empty; say what should change".into()));
        }
        let evolver = self.core(Some(EVOLVER))?;
        let own = evolver.manifest.model.over(&Default::default());
        let has_model = own.provider.is_some() || own.model_name.is_some();
        let providers = &self.0.providers;
        let model = match providers.model(&goal.core.model) {
            Ok(cores) if has_model => providers.child_model(&evolver, &cores),
            Err(_) if has_model => providers.model(&evolver.model),
            cores => cores,
        }?;

        let (core, text) = (goal.core.id.clone(), goal.text);
        let run = self.revise(move |revisions| revisions.start_run(&core, &text)).await?;
        let mut request = TurnRequest::new(
            evolver,
            format!("Change the core in the folder `{}`. The goal:\n\n{}", run.core, run.goal),
        );
        // The goal may be the model's words.
        request.is_typed = false;
        request.marks = Marks::both("the goal of an evolve run");
        request.workspace = Some(Revisions::of(self.home()).candidate_dir(&run));
        // These two write in the workspace alone, and the gates judge what they wrote.
        request.approved_tools = vec!["write_file".into(), "patch".into()];
        (request.sender, request.cancel, request.model) = (goal.sender, goal.cancel, Some(model));
        let report = self.turn(request, Arc::new(EvolverFront(goal.front))).await;
        match report.error {
            None => Ok(Evolved { run, summary: report.response }),
            Some(_) if report.cancelled => self.discard_run(&run.run_id).await.and(Err(Error::Cancelled)),
            Some(cause) => {
                let cause =
                    format!("{cause}\nWhat it had done is kept in the run {}, to review or discard.", run.run_id);
                Err(Error::Child { core: EVOLVER.into(), cause })
            }
        }
    }

    /// Takes a run's candidate, as it is now, through every gate.
    pub async fn review_run(&self, id: &str) -> Result<Proposal, Error> {
        let id = id.to_owned();
        let mut proposal = self.revise(move |revisions| revisions.propose_run(&revisions.run(&id)?)).await?;
        if proposal.review.passed() {
            proposal.review.gates.extend(trial::gates(&proposal.trial).await?);
        }
        Ok(proposal)
    }

    /// What going back to `target` would change. An earlier revision only has to load.
    pub async fn review_rollback(&self, target: &str) -> Result<Proposal, Error> {
        let target = target.to_owned();
        self.revise(move |revisions| revisions.propose_rollback(&target)).await
    }

    /// Makes a proposal live from the next turn on. `token` must have come from a person.
    pub async fn make_live(
        &self,
        proposal: Proposal,
        token: Option<&str>,
        reason: Option<&str>,
        sender: &Sender,
    ) -> Result<Revision, Error> {
        let subject = proposal.subject().to_owned();
        let kind = if proposal.is_rollback() { "a rollback" } else { "a promotion" };
        let by_token = proposal.review.needs_token;
        let (token, reason) = (token.map(str::to_owned), reason.map(str::to_owned));
        let outcome = self.revise(move |_| proposal.apply(token.as_deref(), reason.as_deref())).await;
        let (verdict, detail) = match &outcome {
            Ok(revision) => (
                if by_token { Verdict::Approved } else { Verdict::Allowed },
                format!("{kind} to revision {}: {}", revision.id, revision.summary),
            ),
            Err(error) => (Verdict::Denied, error.to_string()),
        };
        let entry = AuditEntry {
            sender: sender.key(),
            detail: Some(detail),
            ..AuditEntry::new("sender", "core.switch", subject, verdict)
        };
        self.store().defer(|tx| tx.audit(entry));
        outcome
    }

    pub async fn discard_run(&self, id: &str) -> Result<(), Error> {
        let id = id.to_owned();
        self.revise(move |revisions| revisions.discard_run(&revisions.run(&id)?)).await
    }

    /// Does work on the revisions off the async threads.
    pub(crate) async fn revise<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Revisions) -> demiurge_revisions::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let revisions = Revisions::of(self.home());
        Ok(tokio::task::spawn_blocking(move || work(&revisions))
            .await
            .map_err(|stopped| Error::Refused(stopped.to_string()))??)
    }
}

/// Shows the evolver at work, and neither delivers its reply nor approves anything for it.
struct EvolverFront(Arc<dyn FrontEnd>);

impl FrontEnd for EvolverFront {
    fn tool_started(&self, call: &ToolActivity<'_>) {
        self.0.tool_started(call);
    }

    fn tool_output(&self, lines: &str) {
        self.0.tool_output(lines);
    }

    fn tool_finished(&self, call: &ToolActivity<'_>, output: &str, is_error: bool) {
        self.0.tool_finished(call, output, is_error);
    }

    fn warn(&self, warning: &str) {
        self.0.warn(warning);
    }
}
