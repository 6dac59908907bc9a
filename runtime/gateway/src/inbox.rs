//! A channel's way in: a message is stored, once, before anything is done about it.

use std::sync::Arc;
use std::time::Duration;

use demiurge_agent::{DeliveryKind, TaskReport};
use demiurge_store::{Result, Tx, new_id};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::capacity::MOST_WAITING;
use crate::commands::{self, Input};
use crate::context::Incoming;
use crate::health::ChannelState;
use crate::hub::{Hub, Waiter};
use crate::message::{Inbound, Outbound, Outgoing, Route};
use crate::records::{CURSORS, Cursor, INBOX, OUTBOX, PENDING, Party, Received, SEEN};

#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// Its sender has just written it, and may be interrupting.
    Fresh,
    /// It is left from before a restart, came in a batch, or reports a task. It waits without a notice.
    Backlog,
}

/// The rest of the gateway, as the inbox sees it.
pub trait Dispatch: Send + Sync {
    /// Starts on a message that has been stored.
    fn start(self: Arc<Self>, received: Received, arrival: Arrival);

    /// How many messages wait behind the party's turn.
    fn waiting(&self, party: &Party) -> usize;

    /// Sends a message by its channel, whether or not a request waits for it.
    fn send(&self, outgoing: Outgoing);
}

/// Why messages were not accepted. None of them is stored.
#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    #[error("{0} messages are waiting for an answer (limits.waiting_messages)")]
    Full(usize),
    #[error("{MOST_WAITING} messages are waiting for an answer in this conversation, which is the limit")]
    ConversationFull,
    #[error(transparent)]
    Store(#[from] demiurge_store::Error),
}

#[derive(Clone)]
pub struct Inbox {
    hub: Arc<Hub>,
    dispatch: Arc<dyn Dispatch>,
    channel: Arc<str>,
}

impl Inbox {
    pub fn new(hub: &Arc<Hub>, dispatch: Arc<dyn Dispatch>, channel: &str) -> Self {
        Self { hub: hub.clone(), dispatch, channel: channel.into() }
    }

    /// The name and summary of every command, as the core now has them.
    pub fn menu(&self) -> Vec<(String, String)> {
        commands::menu(self.hub.runtime.core(Some(&self.hub.core)).ok().as_deref()).collect()
    }

    /// Whether a slash command that the service knows by this name, such as `/weather`, is one of the core's.
    pub fn is_cores_command(&self, name: &str) -> bool {
        self.hub.is_cores_command(name)
    }

    /// Stores the messages and the cursor in one commit, starts on them, and counts those that were not repeats.
    pub async fn accept(&self, messages: Vec<Incoming>, cursor: Option<Cursor>) -> Result<usize, AcceptError> {
        if messages.is_empty() && cursor.is_none() {
            return Ok(0);
        }
        let limit = self.hub.runtime.config().limits.waiting_messages.get();
        if self.hub.health.update(|report| report.inbox) >= limit && messages.iter().any(|one| must_wait(&one.message))
        {
            return Err(AcceptError::Full(limit));
        }
        let (core, channel) = (self.hub.core.clone(), self.channel.clone());
        let advance =
            move |tx: &mut Tx<'_>| cursor.map_or(Ok(()), |cursor| tx.put(CURSORS, (&core, &*channel), &cursor));
        Ok(self.store(messages, false, advance).await?)
    }

    /// For a channel whose senders see a refusal. On others, a full conversation is told so in a reply.
    pub fn check_conversation(&self, message: &Inbound) -> Result<(), AcceptError> {
        let (conversation, sender) = (message.conversation.clone(), message.sender.clone());
        let waiting = self.dispatch.waiting(&Party { channel: self.channel.to_string(), conversation, sender });
        if waiting >= MOST_WAITING && must_wait(message) { Err(AcceptError::ConversationFull) } else { Ok(()) }
    }

    /// Has the replies to `route` collected for the response to a request, instead of sent.
    pub fn hold(&self, route: &mut Route) -> HeldRequest {
        let (id, waiter) = (new_id("wait"), Waiter::default());
        let settled = waiter.settled.clone();
        route.waiter = Some(id.clone());
        self.hub.waiters.lock().insert(id.clone(), waiter);
        HeldRequest { inbox: self.clone(), id, settled, replies: Vec::new(), _in_flight: self.hub.requests.token() }
    }

    /// Queues a report on background tasks as a message from `origin`. The same commit marks the tasks as reported,
    /// so a crash neither loses the report nor repeats it.
    pub async fn accept_report(&self, TaskReport { text, tasks }: TaskReport, origin: Inbound) -> Result<usize> {
        let report = Inbound { text, ..origin }.into();
        self.store(vec![report], true, |tx| tasks.mark_reported(tx)).await
    }

    async fn store(
        &self,
        messages: Vec<Incoming>,
        is_task_report: bool,
        also: impl FnOnce(&mut Tx<'_>) -> Result<()> + Send + 'static,
    ) -> Result<usize> {
        let (hub, core, channel) = (self.hub.clone(), self.hub.core.clone(), self.channel.clone());
        let stored = hub.store().write(move |tx| {
            let mut whole = Vec::<Incoming>::new();
            for part in messages {
                if let Some(id) = &part.message.service_id {
                    if tx.get(SEEN, (&core, &*channel, id))?.is_some() {
                        continue;
                    }
                    tx.put(SEEN, (&core, &*channel, id), &Timestamp::now())?;
                }
                // Repeats are dropped before parts are joined, so an album that is sent again with a new part keeps it.
                match whole
                    .last_mut()
                    .filter(|last| part.context.album.is_some() && last.context.album == part.context.album)
                {
                    Some(album) => album.absorb(part),
                    None => whole.push(part),
                }
            }
            let mut fresh = Vec::new();
            for incoming in whole {
                let received = Received { is_task_report, ..Received::new(channel.to_string(), incoming) };
                tx.put(INBOX, (&core, &received.id), &received)?;
                fresh.push(received);
            }
            also(tx).map(|()| fresh)
        });
        // In a task of its own, because what is stored must be started on even if the caller hangs up.
        let dispatch = self.dispatch.clone();
        let started = self.hub.work.spawn(async move {
            let stored = stored.await.inspect_err(|error| tracing::error!("cannot store a message: {error}"));
            hub.health.update(|report| report.store_failing = stored.as_ref().is_err_and(|error| error.is_storage()));
            let (fresh, mut parties) = (stored?, Vec::new());
            for received in fresh {
                // Messages that come together do not interrupt each other.
                let party = received.party();
                let is_fresh = !is_task_report && !parties.contains(&party);
                dispatch.clone().start(received, if is_fresh { Arrival::Fresh } else { Arrival::Backlog });
                parties.push(party);
            }
            Ok(parties.len())
        });
        started.await.unwrap_or_else(|panic| Err(demiurge_store::Error::Invalid(panic.to_string())))
    }

    /// The stored position, if it is one in `scope`.
    pub fn cursor(&self, scope: &str) -> Result<Option<String>> {
        let cursor = self.hub.store().read(|view| view.get(CURSORS, (&self.hub.core, &*self.channel)))?;
        Ok(cursor.filter(|cursor| cursor.scope == scope).map(|cursor| cursor.position))
    }

    /// What [`Self::keep_pending`] last stored.
    pub fn pending<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let stored = self.hub.store().read(|view| view.get(PENDING, (&self.hub.core, &*self.channel)))?;
        Ok(stored.and_then(|stored| serde_json::from_value(stored).ok()).unwrap_or_default())
    }

    /// Stores work that the service will not offer again once the cursor has moved on.
    pub async fn keep_pending(&self, work: &impl Serialize) -> Result<()> {
        let (core, channel, work) = (self.hub.core.clone(), self.channel.clone(), serde_json::json!(work));
        self.hub.store().write(move |tx| tx.put(PENDING, (&core, &*channel), &work)).await
    }

    /// Says something about a message that was not accepted.
    pub fn notify(&self, route: &Route, text: impl Into<String>) {
        let message = Outbound::new(&self.channel, route, DeliveryKind::Notice, text);
        self.dispatch.send(Outgoing { message, is_stored: false });
    }

    /// Logs who was ignored, which is how an operator learns the ids to allow.
    pub fn log_ignored(&self, who: &str) {
        let who: String = who.chars().take(300).collect();
        tracing::info!("{}: ignored {who}", self.channel);
    }

    pub fn connected(&self, how: &str) {
        if self.hub.health.set(&self.channel, ChannelState::Up) != Some(ChannelState::Up) {
            tracing::info!("{}: {how}", self.channel);
        }
    }

    pub fn channel(&self) -> &str {
        &self.channel
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }
}

/// Commands such as `/stop` and `/approve` are accepted however full the gateway is, since they make room.
fn must_wait(message: &Inbound) -> bool {
    matches!(commands::parse(message), Input::Message | Input::QualifiedYesOrNo | Input::Queued(_))
}

/// A request that waits for its replies. They keep their rows in the outbox until [`Self::delivered`]. If this is
/// dropped before that, they are sent by the channel, as they are after a crash.
pub struct HeldRequest {
    inbox: Inbox,
    id: String,
    settled: CancellationToken,
    replies: Vec<Outgoing>,
    _in_flight: TaskTrackerToken,
}

impl HeldRequest {
    /// Waits for the turn to end or ask for an approval, and says whether it did so within `limit`.
    pub async fn wait(&mut self, limit: Duration) -> bool {
        let hub = &self.inbox.hub;
        _ = tokio::time::timeout(limit, hub.abandon.run_until_cancelled(self.settled.cancelled())).await;
        self.replies = hub.waiters.lock().remove(&self.id).unwrap_or_default().replies;
        self.settled.is_cancelled()
    }

    pub fn replies(&self) -> impl Iterator<Item = &Outbound> {
        self.replies.iter().map(|reply| &reply.message)
    }

    pub fn delivered(mut self) {
        let hub = &self.inbox.hub;
        for reply in self.replies.drain(..).filter(|reply| reply.is_stored) {
            let key = (hub.core.clone(), reply.message.id);
            hub.store().defer(move |tx| tx.delete(OUTBOX, key).map(drop));
        }
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        // The lock is kept while they are queued, so that no later reply overtakes them.
        let mut waiters = self.inbox.hub.waiters.lock();
        let collected = waiters.remove(&self.id).unwrap_or_default().replies;
        self.replies.drain(..).chain(collected).for_each(|reply| self.inbox.dispatch.send(reply));
    }
}
