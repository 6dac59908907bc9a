//! `evolve_core`: the model's way to propose a change to its own core. It can never promote one that bears on authority.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_revisions::Proposal;
use demiurge_surface::Risk;
use demiurge_tools::text::excerpt;
use demiurge_tools::{
    Needs, NewTask, Prepared, Preview, Schema, TaskKind, TaskOutcome, TaskStatus, ToolError, ToolResult, ToolSpec,
    arguments,
};
use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Evolved, Goal, wording};
use crate::callable::{Callable, Site};
use crate::error::Error;
use crate::front_end::Unattended;
use crate::runtime::{Runtime, WeakRuntime};

pub(super) struct EvolveCore(ToolSpec, WeakRuntime);

#[derive(Deserialize)]
struct Args {
    #[serde(default)]
    action: Action,
    #[serde(default)]
    goal: String,
    #[serde(default)]
    run_id: String,
    #[serde(default)]
    background: bool,
    notify_on_complete: Option<bool>,
    reason: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Start,
    Review,
    Promote,
    Discard,
}

pub(super) fn tool(runtime: WeakRuntime) -> EvolveCore {
    let parameters = json!({
        "action": {"type": "string", "enum": ["start", "review", "promote", "discard"], "default": "start"},
        "goal": {"type": "string", "description": "start: the behaviour that is wanted, in full. The evolver knows nothing else."},
        "run_id": {"type": "string", "maxLength": 64, "description": "For the other actions: what start returned."},
        "background": {"type": "boolean", "default": false},
        "notify_on_complete": {"type": "boolean", "default": true},
        "reason": {"type": "string", "maxLength": 2000},
    });
    let description = "Change your own lasting behaviour, when the user asks for that. start has the evolver edit a copy of \
        your files, review tests the copy and shows the diff, and promote makes it live. Only the user can promote a \
        change to what you are allowed to do.";
    let spec = ToolSpec::new("evolve_core", description, Schema::object(parameters, &[]))
        .labelled(Labels::private(Effect::Change));
    EvolveCore(spec.needing(Capability::named(Name::ToolCall, "evolve_core")).prompting(Risk::High), runtime)
}

#[async_trait]
impl Callable for EvolveCore {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, site: &'a dyn Site, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let (runtime, id) = (self.1.upgrade().map_err(ToolError::failed)?, args.run_id.trim().to_owned());
        let needs = |verb: &str| Needs {
            remember: Some(verb.to_owned()),
            ..Needs::new(format!("{verb} the evolve run {id}")).on(&id)
        };
        match args.action {
            Action::Start if args.goal.trim().is_empty() => Err(ToolError::invalid("start needs a goal.")),
            Action::Start => {
                let needs = Needs::new("Have the evolver draft a change to this core")
                    .showing(Preview::Text(args.goal.clone()));
                Ok(Prepared::new(Needs { remember: Some("Start".into()), ..needs }, start(runtime, site, args)))
            }
            _ if id.is_empty() => Err(ToolError::invalid("This action needs the run_id that start returned.")),
            Action::Review => Ok(Prepared::new(needs("Review"), async move {
                let proposal = off_the_clock(site, runtime.review_run(&id)).await?;
                let review = &proposal.review;
                let next = match (review.passed(), review.needs_token) {
                    (false, _) => {
                        "It cannot be promoted. Discard it, and start again with a goal that avoids these faults."
                            .to_owned()
                    }
                    (true, true) => only_the_user(&format!("/evolve review {id}")),
                    (true, false) => "It can be promoted.".to_owned(),
                };
                Ok(ToolResult::text(format!("{}\n{next}\n\n{}", wording::findings(review), review.diff))
                    .with_data(json!(review)))
            })),
            Action::Promote => {
                let proposal = off_the_clock(site, runtime.review_run(&id)).await?;
                switch(runtime, site, proposal, needs("Promote"), args.reason, &format!("/evolve review {id}"))
            }
            Action::Discard => Ok(Prepared::new(needs("Discard").once(), async move {
                off_the_clock(site, runtime.discard_run(&id)).await?;
                Ok(ToolResult::text(format!("The run {id} is discarded.")))
            })),
        }
    }
}

async fn start(runtime: Runtime, site: &dyn Site, args: Args) -> Result<ToolResult, ToolError> {
    let title = excerpt(&args.goal, 200).into_owned();
    let goal = Goal {
        core: site.core().clone(),
        text: args.goal,
        sender: site.sender().clone(),
        front: Arc::new(Unattended),
        cancel: site.context().cancel.child_token(),
    };
    if !args.background {
        // As a task of its own, the evolver's turn is closed properly even if the caller gives up.
        let (_stop, _paused) = (goal.cancel.clone().drop_guard(), site.pause_clock());
        let tasks = runtime.0.tasks.clone();
        let evolved = tasks.spawn(async move { runtime.evolve(goal).await }.boxed()).await;
        let evolved = evolved.map_err(ToolError::failed)?.map_err(ToolError::failed)?;
        return Ok(ToolResult::json(report(&evolved)));
    }
    let work = move |cancel| {
        async move {
            let (status, summary) = match runtime.evolve(Goal { cancel, ..goal }).await {
                Ok(evolved) => (TaskStatus::Succeeded, report(&evolved).to_string()),
                Err(Error::Cancelled) => (TaskStatus::Cancelled, String::new()),
                Err(error) => (TaskStatus::Failed, error.to_string()),
            };
            TaskOutcome { status, summary }
        }
        .boxed()
    };
    let task = NewTask {
        kind: TaskKind::Evolver,
        title,
        notify: args.notify_on_complete.unwrap_or(true),
        work: Box::new(work),
    };
    Ok(ToolResult::json(json!(site.context().host.start_task(task).await?)))
}

fn report(evolved: &Evolved) -> Value {
    json!({"run_id": evolved.run.run_id, "summary": excerpt(&evolved.summary, 4000), "next": "Nothing is live yet. Review the run."})
}

/// Work that a calling slot's time limit does not count, and that a cancelled turn does not wait for.
pub(super) async fn off_the_clock<T>(
    site: &dyn Site,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, ToolError> {
    let _paused = site.pause_clock();
    site.context().cancel.run_until_cancelled(work).await.ok_or(ToolError::Cancelled)?.map_err(ToolError::failed)
}

/// The call that makes `proposal` live, unless that takes a token. `command` is how the user would get one.
pub(super) fn switch<'a>(
    runtime: Runtime,
    site: &'a dyn Site,
    proposal: Proposal,
    needs: Needs,
    reason: Option<String>,
    command: &str,
) -> Result<Prepared<'a>, ToolError> {
    if proposal.review.passed() && proposal.review.needs_token {
        return Err(ToolError::Blocked(format!("{}\n{}", wording::findings(&proposal.review), only_the_user(command))));
    }
    proposal.admit(None).map_err(ToolError::failed)?;
    let needs = needs
        .showing(Preview::Diff(proposal.review.diff.clone()))
        .always_ask("This changes the agent for all its sessions.")
        .once();
    Ok(Prepared::new(needs, async move {
        let made = runtime.make_live(proposal, None, reason.as_deref(), site.sender()).await;
        let revision = made.map_err(ToolError::failed)?;
        Ok(ToolResult::text(wording::now_live(&revision)).with_data(json!({"revision": revision.id})))
    }))
}

fn only_the_user(command: &str) -> String {
    format!(
        "This changes what you may do, so you cannot make it live. Tell the user what it changes, and that they can type: {command}"
    )
}
