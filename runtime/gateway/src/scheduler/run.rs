//! One run of a schedule: a turn in a new session, with the schedule's own slots and target.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_agent::{Delivery, FrontEnd, Mailbox, Runtime, Sender, TurnReport, TurnRequest, new_session_id};
use demiurge_store::Tx;
use demiurge_store::schedule_log::{self as log, RUNS, Run, RunStatus};
use demiurge_surface::{Core, Schedule};
use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::courier::Courier;
use crate::hub::Hub;
use crate::message::{Route, entries};
use crate::outbox::Patience;

struct Watcher {
    core: String,
    schedule: String,
    number: u64,
    /// A local schedule has none: its reply stays in its session.
    courier: Option<Courier>,
}

/// Runs a schedule now, beside any gateway, and waits until its reply is sent. Its due times are not affected.
pub async fn run_now(
    runtime: &Runtime,
    core: &Arc<Core>,
    schedule: &Schedule,
    cancel: CancellationToken,
) -> Result<(Run, TurnReport), Error> {
    let hub = Hub::new(runtime.clone(), &core.id, Patience::Command);
    if let Some((name, settings)) =
        schedule.target.as_ref().and_then(|to| Some((&to.channel, core.manifest.channels.get(&to.channel)?)))
    {
        hub.channels.open(name, settings, runtime).map_err(Error::Channel)?;
    }
    let lock = hub.store().try_lock(&log::lock_name(&core.id, &schedule.id))?;
    let _lock = lock.ok_or_else(|| Error::Overlap(schedule.id.clone()))?;
    let (run, report) = execute(&hub, core, schedule, None, cancel.clone()).await?;
    cancel.run_until_cancelled(hub.outbox.flush()).await;
    hub.store().flush().await?;
    let ended = hub.store().read(|view| view.get(RUNS, (&core.id, &schedule.id, run.number)))?;
    Ok((ended.unwrap_or(run), report))
}

/// The caller holds the schedule's lock. The end of the run is committed together with its reply.
pub async fn execute(
    hub: &Arc<Hub>,
    core: &Arc<Core>,
    schedule: &Schedule,
    due: Option<Timestamp>,
    cancel: CancellationToken,
) -> Result<(Run, TurnReport), Error> {
    let (core_id, id) = (core.id.clone(), schedule.id.clone());
    let run = hub.store().write(move |tx| log::begin(tx, &core_id, &id, due, new_session_id())).await?;
    let courier = schedule.target.as_ref().map(|to| {
        let route = Route { run: Some((schedule.id.clone(), run.number)), ..Route::to(to.target.trim()) };
        Courier::new(hub, &to.channel, route)
    });
    let watcher =
        Arc::new(Watcher { core: core.id.clone(), schedule: schedule.id.clone(), number: run.number, courier });

    let mut request = TurnRequest::new(core.clone(), &schedule.manifest.prompt);
    (request.session, request.cause) = (Some(run.session_id.clone()), demiurge_agent::Cause::Schedule);
    request.sender = Sender { channel: "schedule".into(), id: schedule.id.clone(), name: None, operator: false };
    request.metadata = entries(json!({
        "trigger": "schedule", "schedule_id": schedule.id, "run": run.number, "due_at": due.unwrap_or(run.started),
        "delivery_channel": schedule.target.as_ref().map(|to| &to.channel),
    }));
    request.input_slots = Some(schedule.manifest.modules.input.clone());
    request.output_slots = Some(schedule.manifest.modules.output.clone());
    request.approved_tools = schedule.approved_tools.clone();
    request.cancel = cancel;
    request.mailbox = Some(watcher.clone());
    let report = hub.runtime.turn(request, watcher.clone()).await;

    // A turn that could not begin has made no commit. After one that has, this changes nothing.
    let (status, error) = ending(&report, &schedule.id);
    match &error {
        Some(cause) if due.is_some() => tracing::error!("schedule {}: {cause}", schedule.id),
        _ => tracing::info!("schedule {}: run {} {}", schedule.id, run.number, status.as_str()),
    }
    hub.store().write(move |tx| log::end(tx, &watcher.core, &watcher.schedule, watcher.number, status, error)).await?;
    Ok((run, report))
}

fn ending(report: &TurnReport, schedule: &str) -> (RunStatus, Option<String>) {
    if report.cancelled {
        (RunStatus::Interrupted, None)
    } else if !report.ok {
        (RunStatus::Failed, report.error.clone())
    } else if report.needs_user {
        let remedy = format!("list the tools that it may use under `approval.schedules.{schedule}` in agent.yaml");
        (RunStatus::NeedsUser, Some(format!("it asked a question or needed an approval; {remedy}")))
    } else {
        (RunStatus::Succeeded, None)
    }
}

impl Mailbox for Watcher {
    fn enqueue(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> demiurge_store::Result<()> {
        self.courier.as_ref().map_or(Ok(()), |courier| courier.stage(tx, id, delivery))
    }

    fn committed(&self, id: usize) {
        self.courier.iter().for_each(|courier| courier.committed(id));
    }

    fn finish(&self, tx: &mut Tx<'_>, report: &TurnReport) -> demiurge_store::Result<()> {
        let (status, error) = ending(report, &self.schedule);
        log::end(tx, &self.core, &self.schedule, self.number, status, error)
    }
}

#[async_trait]
impl FrontEnd for Watcher {
    async fn deliver(&self, delivery: &Delivery) {
        if let Some(courier) = &self.courier {
            courier.deliver(delivery).await;
        }
    }

    fn warn(&self, warning: &str) {
        tracing::warn!("schedule {}: {warning}", self.schedule);
    }
}
