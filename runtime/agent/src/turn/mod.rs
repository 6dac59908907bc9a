//! One turn: bootstrap, input, the model and its tools, output. Tools and slots can start further turns, as children.

mod approval;
mod attachments;
mod children;
mod client_history;
mod command;
mod deliveries;
pub(crate) mod direct;
mod gate;
mod guarded;
mod guest_host;
mod guests;
mod hooks;
pub(crate) mod links;
mod marks;
mod model;
mod model_calls;
mod opening;
mod origin;
mod pipelines;
mod private;
mod project;
mod prompt;
mod quarantine;
mod repeats;
mod steps;
mod tool_host;
mod tools;
mod user;

use std::sync::{Arc, OnceLock};

use demiurge_ctx::{Delivery, DeliveryOptions, ToolResult, TurnInfo};
use demiurge_grants::flow::Marks;
use demiurge_providers::Model;
use demiurge_store::{Activity, OpenTurn, TurnStatus};
use demiurge_surface::Core;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::children::Children;
use self::deliveries::Deliveries;
use self::guarded::Vouchers;
use self::origin::{Lineage, Origin};
use self::pipelines::{Background, Slots};
use self::private::Admissions;
use self::tools::Tools;
use self::user::User;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::projects::OfferedProject;
use crate::report::TurnReport;
use crate::request::TurnRequest;
use crate::runtime::Runtime;

/// The first six fields are set when the turn opens. Each of the others is a part that owns its state, in the module
/// that defines it.
struct Turn {
    runtime: Runtime,
    core: Arc<Core>,
    /// An input slot may choose another.
    model: Mutex<Arc<Model>>,
    info: Arc<TurnInfo>,
    record: OpenTurn,
    cancel: CancellationToken,
    origin: Origin,
    user: User,
    slots: Slots,
    tools: Tools,
    children: Children,
    deliveries: Deliveries,
    vouchers: Vouchers,
    admissions: Admissions,
    project: OnceLock<OfferedProject>,
}

/// A finished turn, with the detail that a child agent's caller is given.
#[derive(Default)]
struct Ended {
    report: TurnReport,
    deliveries: Vec<(Delivery, DeliveryOptions)>,
    tools: Vec<(String, ToolResult)>,
    marks: Marks,
}

impl Runtime {
    /// Runs one turn to its end, parallel slots included. A failure is in the report.
    pub fn turn(&self, request: TurnRequest, front: Arc<dyn FrontEnd>) -> BoxFuture<'_, TurnReport> {
        Box::pin(async move { run(self.clone(), request, front, None).await.report })
    }
}

async fn run(runtime: Runtime, request: TurnRequest, front: Arc<dyn FrontEnd>, lineage: Option<Lineage>) -> Ended {
    let turn = match Turn::open(runtime, request, front.clone(), lineage).await {
        Ok(turn) => turn,
        Err(report) => {
            front.ended(&report);
            return Ended { report: *report, ..Ended::default() };
        }
    };
    let span = tracing::debug_span!("turn", id = %turn.info.turn_id, core = %turn.core.id);
    turn.run().instrument(span).await
}

impl Turn {
    async fn run(self: &Arc<Self>) -> Ended {
        let _watching = self.user.watch();
        let mut background = Background::new();
        let outcome = self.phases(&mut background).await;
        let outcome = self.finish(outcome).await;
        self.user.front.ended(&self.report(&outcome));
        tracing::debug!(ok = outcome.is_ok(), "the turn ended");
        background.join_all().await;
        let outcome = outcome.and(self.flush().await);
        let tools = std::mem::take(&mut *self.tools.results.lock());
        Ended { report: self.report(&outcome), deliveries: self.deliveries.take(), tools, marks: self.record.marks() }
    }

    async fn phases(self: &Arc<Self>, background: &mut Background) -> Result<(), Error> {
        self.read_project()?;
        if self.command().await? == command::Next::End {
            return Ok(());
        }
        self.mark_preamble()?;
        self.bootstrap().await?;
        let message = self.input(background).await?;
        let reply = self.slots.state.lock().reply.take();
        let response = match reply {
            Some(reply) => reply,
            None => self.model_and_tools(message).await?,
        };
        self.output(response, background).await
    }

    /// Commits the turn's end with its reply, and only then delivers that.
    async fn finish(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        let status = match &outcome {
            Ok(()) => TurnStatus::Completed,
            Err(Error::Cancelled) => TurnStatus::Cancelled,
            Err(_) => TurnStatus::Failed,
        };
        let ending = self.deliveries.mailbox.clone().map(|mailbox| (mailbox, self.report(&outcome)));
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
        let state = self.slots.state.lock();
        TurnReport {
            ok: outcome.is_ok(),
            session_id: self.info.session_id.clone(),
            turn_id: self.info.turn_id.clone(),
            response: state.response.to_string(),
            result: state.result.clone(),
            error: outcome.as_ref().err().map(Error::to_string),
            deliveries: self.deliveries.visible(),
            slots: state.reports.clone(),
            tool_calls: self.tools.calls.lock().clone(),
            usage: self.record.tokens(),
            cancelled: matches!(outcome, Err(Error::Cancelled)),
            needs_user: self.user.is_needed(),
            cut_short: state.cut_short,
        }
    }

    /// The outcome of `work`, which is dropped if the turn is cancelled first.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.cancel.run_until_cancelled(work).await.ok_or(Error::Cancelled)
    }

    fn model(&self) -> Arc<Model> {
        self.model.lock().clone()
    }

    /// The cores of the turn's callers and its own, each once, outermost first.
    fn cores(&self) -> impl Iterator<Item = &Arc<Core>> {
        let callers = self.origin.lineage.iter().flat_map(|lineage| &lineage.callers);
        callers.filter(|core| core.id != self.core.id).chain([&self.core])
    }

    fn root_session(&self) -> &str {
        self.origin.root_session(&self.info.session_id)
    }

    /// Tells the operator of something that holds for as long as the process runs, the first time only.
    fn warn_once(&self, warning: String) {
        self.runtime.warn_once(&*self.user.front, warning);
    }

    /// Adds a line to the trace.
    fn note(&self, text: impl Into<String>) {
        self.record.event(std::time::Instant::now(), Activity::Note { text: text.into() });
    }

    /// Tells the operator, now and in the trace.
    fn warn(&self, warning: String) {
        self.user.front.warn(&warning);
        self.note(warning);
    }
}
