//! The life of a gateway: taking up what the last one left, following edits to the core, and draining.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use demiurge_agent::{Runtime, Sender};
use demiurge_store::schedule_log::gateway_lock;
use demiurge_store::{Lock, Order, Table, View};
use demiurge_surface::Core;
use demiurge_tools::text::counted;
use serde::de::DeserializeOwned;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{sleep, timeout};

use crate::capacity::Capacity;
use crate::conversation::Conversations;
use crate::hub::Hub;
use crate::inbox::{Arrival, Dispatch, Inbox};
use crate::outbox::{Outbox, Retry};
use crate::receivers::Receivers;
use crate::records::{self, INBOX, ORIGINS, OUTBOX};
use crate::scheduler::{Scheduler, fire_reminders};
use crate::{Error, listener};

/// How soon an edit, a changed secret or a changed policy reaches channels and schedules. Each turn also checks for
/// edits when it starts.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const RECOVERY_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_TIDY: Duration = Duration::from_secs(60);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
/// For each of the steps of a drain after the wait for turns.
const GRACE: Duration = Duration::from_secs(5);

/// One core's channels and scheduler, running.
pub struct Gateway {
    hub: Arc<Hub>,
    conversations: Arc<Conversations>,
    core: Arc<Core>,
    receivers: Receivers,
    scheduler: Scheduler,
    _only_one: Lock,
}

impl Gateway {
    /// Starts everything. With `health`, the health route is also served there. `descriptors` is how many files the
    /// process may have open.
    pub async fn start(
        runtime: Runtime,
        core: Arc<Core>,
        health: Option<SocketAddr>,
        descriptors: usize,
    ) -> Result<Self, Error> {
        let hub = Hub::new(runtime, &core.id, descriptors);
        let conversations = Conversations::new(Outbox::new(&hub, Retry::UntilStale));
        let only_one = hub.store().try_lock(&gateway_lock(&core.id))?;
        let only_one = only_one.ok_or_else(|| Error::AlreadyRunning(core.id.clone()))?;
        let scheduled = core.schedules.iter().filter(|schedule| schedule.manifest.enabled).count();
        if let Some(address) = health {
            let bound =
                tokio::net::TcpListener::bind(address).await.map_err(|source| Error::Health { address, source })?;
            tokio::spawn(listener::serve_health(bound, hub.clone()));
        }
        let (inbox, outbox) = hub
            .store()
            .read(|view| Ok((ids(view, INBOX, &core.id, |row| row.id)?, ids(view, OUTBOX, &core.id, |row| row.id)?)))?;

        let mut receivers = Receivers::new(&conversations);
        let causes = receivers.reconcile(&core.manifest.channels, |name| delivers_to(&core, name)).await;
        let terminal_reminders = || hub.store().read(|view| view.reminders(&core.id, Some(&Sender::local().key())));
        if !receivers.any_is_open() && scheduled == 0 && terminal_reminders()?.is_empty() {
            return Err(if causes.is_empty() {
                Error::NothingToRun(core.id.clone())
            } else {
                Error::Channel(causes.join("\n"))
            });
        }
        let schedules = counted(scheduled as u64, "schedule", "schedules");
        tracing::info!("core {}: {schedules}, in the time zone {}", core.id, hub.runtime.timezone());
        let (limits, capacity) = (&hub.runtime.config().limits, &*hub.capacity);
        if capacity.most_turns < limits.live_turns.get() {
            let Capacity { most_turns, most_connections, .. } = capacity;
            tracing::warn!(
                "a limit of {descriptors} open files allows {most_turns} turns at once (limits.live_turns) and \
                 {most_connections} connections (limits.connections); raise the hard limit for more"
            );
        }
        report(&core, causes);
        if !inbox.is_empty() || !outbox.is_empty() {
            tracing::info!("taking up {} unanswered and {} unsent messages", inbox.len(), outbox.len());
        }
        // One row at a time, since together they may be larger than memory.
        for id in outbox {
            if let Some(message) = hub.store().read(|view| view.get(OUTBOX, (&core.id, &id)))? {
                conversations.outbox.post_stored(message);
            }
        }
        for id in inbox {
            if let Some(received) = hub.store().read(|view| view.get(INBOX, (&core.id, &id)))? {
                conversations.clone().start(received, Arrival::Backlog);
            }
        }
        receivers.release();
        let scheduler = Scheduler::start(&conversations.outbox, &core)?;
        Ok(Self { hub, conversations, core, receivers, scheduler, _only_one: only_one })
    }

    /// Serves until `stop` resolves.
    pub async fn serve_until(&mut self, stop: impl Future<Output = ()>) {
        let (hub, conversations) = (self.hub.clone(), self.conversations.clone());
        // Side by side, so that one which is slow holds up neither the others nor the signal to stop.
        tokio::select! {
            () = stop => {}
            never = self.follow_edits() => match never {},
            never = report_tasks(&conversations) => match never {},
            never = fire_reminders(&conversations) => match never {},
            never = recover(&hub) => match never {},
            never = tidy(&hub) => match never {},
        }
    }

    /// Takes nothing new, and answers what it has until `out_of_time` resolves. The rest waits in the store.
    pub async fn drain(self, out_of_time: impl Future<Output = ()>) {
        let hub = self.hub;
        tracing::info!("stopping: {} messages to answer first", hub.health.report().inbox);
        hub.health.update(|report| report.stopping = true);
        hub.stopping.cancel();
        hub.requests.close();
        self.receivers.stop().await;
        hub.work.close();
        tokio::select! {
            () = hub.work.wait() => {}
            () = out_of_time => {
                hub.abandon.cancel();
                _ = timeout(GRACE, hub.work.wait()).await;
            }
        }
        self.conversations.outbox.stop_retrying();
        _ = timeout(GRACE, self.conversations.outbox.flush()).await;
        hub.abandon.cancel();
        _ = timeout(GRACE, hub.requests.wait()).await;
        hub.runtime.shutdown().await;
        let left = hub.health.report();
        tracing::info!("stopped, leaving {} unanswered and {} unsent for the next start", left.inbox, left.outbox);
    }

    async fn follow_edits(&mut self) -> Infallible {
        loop {
            self.reload().await;
            sleep(RELOAD_INTERVAL).await;
        }
    }

    async fn reload(&mut self) {
        // The runtime logs a policy that cannot be read, and refuses turns until it can.
        _ = self.hub.runtime.follow_policy().await;
        let (runtime, id) = (self.hub.runtime.clone(), self.core.id.clone());
        // The runtime keeps the last good core, and logs what is wrong with a broken edit.
        let loaded = tokio::task::spawn_blocking(move || runtime.core(Some(&id))).await;
        let core = loaded.ok().and_then(Result::ok).unwrap_or_else(|| self.core.clone());
        let is_new = !Arc::ptr_eq(&core, &self.core);
        if !is_new && self.receivers.all_are_current() {
            return;
        }
        let causes = self.receivers.reconcile(&core.manifest.channels, |name| delivers_to(&core, name)).await;
        if is_new {
            report(&core, causes);
            self.scheduler.reload(&core);
            self.core = core;
        } else {
            causes.iter().for_each(|cause| tracing::error!("{cause}"));
        }
    }
}

fn ids<T: DeserializeOwned>(
    view: &View<'_>,
    table: Table<T>,
    core: &str,
    id: fn(T) -> String,
) -> demiurge_store::Result<Vec<String>> {
    let mut ids = Vec::new();
    view.scan(table, core, Order::Ascending, |row| {
        ids.push(id(row));
        Ok(true)
    })?;
    Ok(ids)
}

/// Gives back the memory of a burst, and notices when a failing store works again.
async fn recover(hub: &Hub) -> Infallible {
    loop {
        sleep(RECOVERY_INTERVAL).await;
        hub.capacity.return_memory();
        let core = hub.core.clone();
        if hub.health.update(|report| report.store_failing)
            && hub.store().write(move |tx| records::probe(tx, &core)).await.is_ok()
        {
            tracing::info!("messages can be stored again");
            hub.health.update(|report| report.store_failing = false);
        }
    }
}

async fn tidy(hub: &Hub) -> Infallible {
    sleep(FIRST_TIDY).await;
    loop {
        let (core, runtime) = (hub.core.clone(), hub.runtime.clone());
        hub.store().defer(move |tx| records::prune(tx, &core));
        // Not one of tokio's blocking threads, which an exit would wait for.
        std::thread::spawn(move || {
            if let Err(error) = runtime.store().upkeep(runtime.home(), &runtime.config().retention) {
                tracing::error!("{error}");
            }
        });
        sleep(TIDY_INTERVAL).await;
    }
}

fn delivers_to(core: &Core, channel: &str) -> bool {
    let targets = core.schedules.iter().filter(|schedule| schedule.manifest.enabled).filter_map(|s| s.target.as_ref());
    targets.into_iter().any(|target| target.channel == channel)
}

/// Logs what does not work, or is not going to do what the operator expects.
fn report(core: &Core, causes: Vec<String>) {
    causes.iter().for_each(|cause| tracing::error!("{cause}"));
    core.problems.iter().for_each(|fault| tracing::error!("{fault}"));
    for (name, settings) in core.manifest.channels.iter() {
        if let Some(lists) = settings.rules().empty_allow_lists().filter(|_| settings.rules().enabled()) {
            tracing::warn!("{name}: nobody is admitted until {lists} names them");
        }
    }
}

async fn report_tasks(conversations: &Arc<Conversations>) -> Infallible {
    let hub = &conversations.outbox.hub;
    let mut finished = hub.runtime.finished_tasks();
    loop {
        match finished.recv().await {
            Ok(session) => drop(hub.work.spawn(report_task(conversations.clone(), session))),
            Err(RecvError::Lagged(count)) => {
                tracing::warn!("{count} tasks will be reported in their session's next turn")
            }
            Err(RecvError::Closed) => return std::future::pending().await,
        }
    }
}

/// Tells the conversation that started a background task how it ended.
async fn report_task(conversations: Arc<Conversations>, session: String) {
    let hub = &conversations.outbox.hub;
    let Ok(Some(origin)) = hub.store().read(|view| view.get(ORIGINS, (&hub.core, &session))) else { return };
    if let Some((report, _idle)) = hub.runtime.task_report(&session).await {
        _ = Inbox::new(hub, conversations.clone(), &origin.channel).accept_report(report, origin.message).await;
    }
}
