//! One turn: bootstrap, input, the model and its tools, output.

mod attachments;
mod deliveries;
mod guest_host;
mod model;
mod opening;
mod pipelines;
mod prompt;
mod steps;

use std::sync::Arc;

use demiurge_ctx::{Delivery, Keeping, Scene, ToolResult};
use demiurge_providers::Model;
use demiurge_store::{Activity, Artifact, OpenTurn, TurnStatus};
use demiurge_surface::{Core, Pipeline};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::deliveries::Deliveries;
pub(crate) use self::guest_host::GuestHost;
use self::pipelines::Background;
use self::prompt::Prompt;
use crate::children::Lineage;
use crate::cores::Derived;
use crate::gate::Catalog;
use crate::{Error, FrontEnd, Mailbox, Runtime, Sender, SlotReport, TurnReport, TurnRequest};

pub(crate) struct Turn {
    pub runtime: Runtime,
    pub core: Arc<Core>,
    pub derived: Arc<Derived>,
    pub record: OpenTurn,
    pub scene: Arc<Scene>,
    pub sender: Sender,
    pub front: Arc<dyn FrontEnd>,
    pub cancel: CancellationToken,
    /// Fires when nobody is watching this turn any more.
    pub over: CancellationToken,
    /// Held while a person is asked something, since they answer one question at a time.
    pub asking: Arc<tokio::sync::Mutex<()>>,
    pub approved_tools: Vec<String>,
    pub lineage: Option<Lineage>,
    pub catalog: OnceCell<Arc<Catalog>>,
    pub model: Model,
    /// Whether the request named the model, so that children use it too.
    pub model_is_fixed: bool,
    pub progress: Mutex<Progress>,
    input: Pipeline,
    output: Pipeline,
    attachments: Vec<Artifact>,
    deliveries: Deliveries,
    mailbox: Option<Arc<dyn Mailbox>>,
}

/// What the turn has gathered so far.
#[derive(Default)]
pub(crate) struct Progress {
    pub prompt: Prompt,
    pub children: usize,
    pub needs_user: bool,
    response: Arc<str>,
    result: Option<Value>,
    slots: Vec<SlotReport>,
    /// Kept only in a child's turn, for its caller.
    tools: Vec<(String, ToolResult)>,
}

/// A finished turn, with the detail that a child agent's caller is given.
#[derive(Default)]
pub(crate) struct Ended {
    pub report: TurnReport,
    pub deliveries: Vec<(Delivery, Keeping)>,
    pub tools: Vec<(String, ToolResult)>,
}

pub(crate) async fn run(
    runtime: Runtime,
    request: TurnRequest,
    front: Arc<dyn FrontEnd>,
    lineage: Option<Lineage>,
) -> Ended {
    let turn = match Turn::open(runtime, request, front, lineage).await {
        Ok(turn) => turn,
        Err(report) => return Ended { report: *report, ..Ended::default() },
    };
    let _over = turn.over.drop_guard_ref();
    let mut background = Background::new();
    let outcome = turn.phases(&mut background).await;
    let outcome = turn.finish(outcome).await;
    background.join_all().await;
    let outcome = outcome.and(turn.flush().await);
    let tools = std::mem::take(&mut turn.progress.lock().tools);
    Ended { report: turn.report(&outcome), deliveries: turn.deliveries.take(), tools }
}

impl Turn {
    async fn phases(self: &Arc<Self>, background: &mut Background) -> Result<(), Error> {
        self.bootstrap().await?;
        let message = self.input(background).await?;
        let response = self.model_and_tools(message).await?;
        self.output(response, background).await
    }

    /// Commits the turn's end with its reply, and only then delivers that.
    async fn finish(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        let status = match &outcome {
            Ok(()) => TurnStatus::Completed,
            Err(Error::Cancelled) => TurnStatus::Cancelled,
            Err(_) => TurnStatus::Failed,
        };
        let ending = self.mailbox.clone().map(|mailbox| (mailbox, self.report(&outcome)));
        let error = outcome.as_ref().err().map(Error::to_string);
        let commit = |enqueue: deliveries::Enqueue| {
            self.record.finish(status, error, move |tx| {
                enqueue.run(tx)?;
                ending.map_or(Ok(()), |(mailbox, report)| mailbox.finish(tx, &report))
            })
        };
        outcome.and(self.deliver_after(commit).await)
    }

    fn report(&self, outcome: &Result<(), Error>) -> TurnReport {
        let progress = self.progress.lock();
        TurnReport {
            ok: outcome.is_ok(),
            session_id: self.scene.session_id.clone(),
            turn_id: self.scene.turn_id.clone(),
            response: progress.response.to_string(),
            result: progress.result.clone(),
            error: outcome.as_ref().err().map(Error::to_string),
            deliveries: self.deliveries.visible(),
            slots: progress.slots.clone(),
            cancelled: matches!(outcome, Err(Error::Cancelled)),
            needs_user: progress.needs_user,
        }
    }

    /// The outcome of `work`, which is dropped if the turn is cancelled first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.cancel.run_until_cancelled(work).await.ok_or(Error::Cancelled)
    }

    /// Adds a line to the trace.
    pub fn note(&self, text: impl Into<String>) {
        self.record.event(std::time::Instant::now(), Activity::Note { text: text.into() });
    }

    /// Tells the operator, now and in the trace.
    pub fn warn(&self, warning: String) {
        self.front.warn(&warning);
        self.note(warning);
    }
}
