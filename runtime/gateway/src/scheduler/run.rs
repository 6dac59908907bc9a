//! One run of a schedule: a turn in a new session, with the schedule's own slots and target.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_agent::{
    Approval, ApprovalRequest, Cause, Delivery, FrontEnd, Mailbox, Runtime, Sender, TurnReport, TurnRequest,
    new_session_id,
};
use demiurge_store::Tx;
use demiurge_store::schedule_log::{self as log, RUNS, Run, RunStatus};
use demiurge_surface::{Core, Schedule};
use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::hub::Hub;
use crate::message::{Route, entries};
use crate::outbox::{Outbox, Replies, Retry};
use crate::{Error, channels};

struct RunRecorder {
    core: String,
    schedule: String,
    number: u64,
    /// A local schedule has none: its reply stays in its session.
    replies: Option<Replies>,
}

/// Runs a schedule now, beside any gateway, and waits until its reply is sent. Its due times are not affected.
pub async fn run_now(
    runtime: &Runtime,
    core: &Arc<Core>,
    schedule: &Schedule,
    cancel: CancellationToken,
) -> Result<(Run, TurnReport), Error> {
    let hub = Hub::new(runtime.clone(), &core.id, usize::MAX);
    let outbox = Outbox::new(&hub, Retry::ThreeTimes);
    if let Some((name, settings)) =
        schedule.target.as_ref().and_then(|to| Some((&to.channel, core.manifest.channels.get(&to.channel)?)))
    {
        let ready = channels::open(name, settings, runtime, runtime.secrets(), channels::Purpose::SendOnly)
            .map_err(|error| Error::Channel(error.to_string()))?;
        outbox.channels.insert(name, ready);
    }
    let lock = hub.store().try_lock(&log::lock_name(&core.id, &schedule.id))?;
    let _lock = lock.ok_or_else(|| Error::Overlap(schedule.id.clone()))?;
    let (run, report) = execute(&outbox, core, schedule, None, cancel.clone()).await?;
    cancel.run_until_cancelled(outbox.flush()).await;
    hub.store().flush().await?;
    let ended = hub.store().read(|view| view.get(RUNS, (&core.id, &schedule.id, run.number)))?;
    Ok((ended.unwrap_or(run), report))
}

/// The caller holds the schedule's lock. The end of the run is committed together with its reply.
pub async fn execute(
    outbox: &Arc<Outbox>,
    core: &Arc<Core>,
    schedule: &Schedule,
    due: Option<Timestamp>,
    cancel: CancellationToken,
) -> Result<(Run, TurnReport), Error> {
    let hub = &outbox.hub;
    let writer = hub.runtime.schedule_writer(core, schedule)?;
    let (core_id, id) = (core.id.clone(), schedule.id.clone());
    let run = hub.store().write(move |tx| log::begin(tx, &core_id, &id, due, new_session_id())).await?;
    let replies = schedule.target.as_ref().map(|to| {
        let route = Route { run: Some((schedule.id.clone(), run.number)), ..Route::to(to.target.trim()) };
        Replies::new(outbox, &to.channel, route)
    });
    let recorder =
        Arc::new(RunRecorder { core: core.id.clone(), schedule: schedule.id.clone(), number: run.number, replies });

    let mut request = TurnRequest::new(core.clone(), &schedule.manifest.prompt);
    request.session = Some(run.session_id.clone());
    request.sender = Sender::schedule(&schedule.id);
    request.metadata = entries(json!({
        "trigger": "schedule", "schedule_id": schedule.id, "run": run.number, "due_at": due.unwrap_or(run.started),
        "delivery_channel": schedule.target.as_ref().map(|to| &to.channel),
    }));
    request.input_slots = Some(schedule.manifest.modules.input.clone());
    request.output_slots = Some(schedule.manifest.modules.output.clone());
    request.approved_tools = schedule.approved_tools.clone();
    request.cause = Cause::Schedule;
    request.is_typed = writer.is_none();
    request.marks = writer.unwrap_or_default();
    request.cancel = cancel;
    request.mailbox = Some(recorder.clone());
    let report = hub.runtime.turn(request, recorder.clone()).await;

    // A turn that could not begin has not recorded the run's end. For any other, the write below changes nothing.
    let (status, error) = ending(&report, &schedule.id);
    match &error {
        Some(cause) if due.is_some() => tracing::error!("schedule {}: {cause}", schedule.id),
        _ => tracing::info!("schedule {}: run {} {}", schedule.id, run.number, status.as_str()),
    }
    hub.store()
        .write(move |tx| log::end(tx, &recorder.core, &recorder.schedule, recorder.number, status, error))
        .await?;
    Ok((run, report))
}

fn ending(report: &TurnReport, schedule: &str) -> (RunStatus, Option<String>) {
    if report.cancelled {
        (RunStatus::Interrupted, None)
    } else if !report.ok {
        (RunStatus::Failed, report.error.clone())
    } else if report.needs_user {
        let remedy = format!(
            "list the tools that it may use under `approval.schedules.{schedule}` in agent.yaml, or add the rule that `demiurge audit --denied` names"
        );
        (RunStatus::NeedsUser, Some(format!("it asked a question or needed an approval; {remedy}")))
    } else {
        (RunStatus::Succeeded, None)
    }
}

impl Mailbox for RunRecorder {
    fn enqueue(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> demiurge_store::Result<()> {
        self.replies.as_ref().map_or(Ok(()), |replies| replies.enqueue(tx, id, delivery))
    }

    fn committed(&self, id: usize) {
        if let Some(replies) = &self.replies {
            replies.committed(id);
        }
    }

    fn finish(&self, tx: &mut Tx<'_>, report: &TurnReport) -> demiurge_store::Result<()> {
        let (status, error) = ending(report, &self.schedule);
        log::end(tx, &self.core, &self.schedule, self.number, status, error)
    }
}

#[async_trait]
impl FrontEnd for RunRecorder {
    async fn deliver(&self, delivery: &Delivery) {
        if let Some(replies) = &self.replies {
            replies.deliver(delivery).await;
        }
    }

    fn warn(&self, warning: &str) {
        tracing::warn!("schedule {}: {warning}", self.schedule);
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.warn(&request.refusal());
        Approval::Unavailable
    }
}
