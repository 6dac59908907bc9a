//! Sending: one queue for each destination, so that order holds within it and a stuck one holds up no other.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use demiurge_agent::{Delivery, DeliveryKind};
use demiurge_store::{Tx, schedule_log};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::backoff::Backoff;
use crate::channel::{ChannelError, Features, Registry};
use crate::hub::Hub;
use crate::markup::split;
use crate::message::{Outbound, Outgoing, Route};
use crate::records::OUTBOX;

const STORED_FOR: SignedDuration = SignedDuration::from_hours(72);
/// Progress, notices and questions are of no use when they come late.
const UNSTORED_FOR: SignedDuration = SignedDuration::from_mins(10);
const LONGEST_KEPT_TEXT: usize = 4096;

/// How long a failing message is tried.
#[derive(Clone, Copy)]
pub enum Retry {
    UntilStale,
    /// For a command, since someone is waiting at a terminal.
    ThreeTimes,
}

pub struct Outbox {
    pub hub: Arc<Hub>,
    pub channels: Registry,
    retry: Retry,
    lanes: Mutex<HashMap<Lane, VecDeque<Item>>>,
    senders: TaskTracker,
    closing: CancellationToken,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Lane {
    channel: String,
    to: String,
    callback: Option<String>,
}

struct Item {
    outgoing: Outgoing,
    /// A long text is not kept in memory while it waits, but read from its row for each attempt.
    text_is_in_store: bool,
}

/// How far the sending of one message has come.
#[derive(Default)]
struct Progress {
    parts_done: usize,
    /// For the next part.
    backoff: Backoff,
    /// Why the next part's files were given up on, if they were.
    files_failure: Option<String>,
    /// Why any part was given up on.
    failure: Option<String>,
}

/// The gateway is exiting, and what is stored will be sent after its next start.
struct Postponed;

impl Outbox {
    pub fn new(hub: &Arc<Hub>, retry: Retry) -> Arc<Self> {
        let (channels, lanes, senders, closing) = Default::default();
        Arc::new(Self { hub: hub.clone(), channels, retry, lanes, senders, closing })
    }

    /// Commits a message together with `change`, and sends it. If the store is failing it is sent all the same.
    pub async fn store_and_post(
        self: &Arc<Self>,
        message: Outbound,
        change: impl FnOnce(&mut Tx<'_>) -> demiurge_store::Result<()> + Send + 'static,
    ) {
        let (core, row) = (self.hub.core.clone(), message.clone());
        match self.hub.store().write(move |tx| change(tx).and_then(|()| tx.put(OUTBOX, (&core, &row.id), &row))).await {
            Ok(()) => self.post_stored(message),
            Err(error) => {
                tracing::error!("cannot store a reply: {error}");
                self.post(message);
            }
        }
    }

    /// Sends a message that is not worth keeping through a crash.
    pub fn post(self: &Arc<Self>, message: Outbound) {
        self.hand_over(Outgoing { message, is_stored: false });
    }

    /// Sends a message whose row is committed, and removes the row afterwards.
    pub fn post_stored(self: &Arc<Self>, message: Outbound) {
        self.hand_over(Outgoing { message, is_stored: true });
    }

    /// Completes the response to the request that waits on `route`, if one does.
    pub fn settle(&self, route: &Route) {
        if let Some(id) = &route.waiter
            && let Some(waiter) = self.hub.waiters.lock().get(id)
        {
            waiter.settled.cancel();
        }
    }

    /// Waits until every queue is empty.
    pub async fn flush(&self) {
        self.senders.close();
        self.senders.wait().await;
    }

    /// Ends the pauses between attempts, and with them the queues that are failing.
    pub fn stop_retrying(&self) {
        self.closing.cancel();
    }

    fn hand_over(self: &Arc<Self>, outgoing: Outgoing) {
        if let Some(id) = &outgoing.message.route.waiter
            && let Some(waiter) = self.hub.waiters.lock().get_mut(id).filter(|waiter| !waiter.settled.is_cancelled())
        {
            return waiter.replies.push(outgoing);
        }
        self.queue(outgoing);
    }

    /// Puts a message in the queue of its destination.
    pub fn queue(self: &Arc<Self>, mut outgoing: Outgoing) {
        let Outbound { channel, route, text, .. } = &mut outgoing.message;
        let lane = Lane { channel: channel.clone(), to: route.to.clone(), callback: route.callback.clone() };
        let text_is_in_store = outgoing.is_stored && text.len() > LONGEST_KEPT_TEXT;
        if text_is_in_store {
            *text = String::new();
        }
        let item = Item { outgoing, text_is_in_store };
        self.hub.health.update(|report| report.outbox += 1);
        match self.lanes.lock().entry(lane) {
            Entry::Occupied(mut queue) => queue.get_mut().push_back(item),
            Entry::Vacant(place) => {
                self.senders.spawn(self.clone().empty(place.key().clone()));
                place.insert([item].into());
            }
        }
    }

    fn pop(&self, lane: &Lane) -> Option<Item> {
        let mut lanes = self.lanes.lock();
        let item = lanes.get_mut(lane)?.pop_front();
        if item.is_none() {
            lanes.remove(lane);
        }
        item
    }

    async fn empty(self: Arc<Self>, lane: Lane) {
        while let Some(item) = self.pop(&lane) {
            let Ok(failure) = self.deliver(&item).await else { return };
            if item.outgoing.is_stored {
                self.retire(item.outgoing.message, failure);
            }
            self.hub.health.update(|report| report.outbox -= 1);
        }
    }

    /// Sends each part of a message, and gives the cause if one was given up on.
    async fn deliver(&self, item: &Item) -> Result<Option<String>, Postponed> {
        let (message, mut progress) = (&item.outgoing.message, Progress::default());
        loop {
            let place = self.hub.capacity.sends.acquire().await;
            let attempt = Box::pin(self.attempt(item, &mut progress)).await;
            drop(place);
            let error = match attempt {
                Ok(()) => return Ok(progress.failure),
                Err(error) if self.is_last_try(item, &progress) => return Ok(Some(give_up(message, &error))),
                Err(error) => error,
            };
            let pause = progress.backoff.after(&error);
            if progress.backoff.failures().is_power_of_two() {
                tracing::warn!("{}: cannot send to {} yet: {error}", message.channel, message.route.to);
            }
            self.closing.run_until_cancelled(tokio::time::sleep(pause)).await.ok_or(Postponed)?;
        }
    }

    /// Sends the parts that are left, until one fails in a way that is worth another try.
    async fn attempt(&self, item: &Item, progress: &mut Progress) -> Result<(), ChannelError> {
        let mut message = item.outgoing.message.clone();
        if item.text_is_in_store {
            let row = self.hub.store().read(|view| view.get(OUTBOX, (&self.hub.core, &message.id)))?;
            // Only restoring a backup takes the row away.
            let Some(row) = row else { return Ok(()) };
            message = row;
        }
        let ready = self.channels.get(&message.channel).ok_or(ChannelError::NotSetUp)?;
        let parts = parts(message, ready.channel.features());
        while let Some(part) = parts.get(progress.parts_done) {
            let substitute = progress.files_failure.as_ref().map(|cause| part.without_files(cause));
            let part = substitute.as_ref().unwrap_or(part);
            let failure = match ready.channel.send(part).await {
                Ok(()) => None,
                Err(error) if matches!(error, ChannelError::Refused(_)) || self.is_last_try(item, progress) => {
                    Some(give_up(part, &error))
                }
                Err(error) => return Err(error),
            };
            progress.files_failure = failure.clone().filter(|_| !part.artifacts.is_empty());
            progress.failure = failure.or(progress.failure.take());
            progress.parts_done += usize::from(progress.files_failure.is_none());
            progress.backoff = Backoff::default();
        }
        Ok(())
    }

    fn is_last_try(&self, Item { outgoing, .. }: &Item, progress: &Progress) -> bool {
        let lifetime = if outgoing.is_stored { STORED_FOR } else { UNSTORED_FOR };
        match self.retry {
            Retry::UntilStale => Timestamp::now() > outgoing.message.created + lifetime,
            Retry::ThreeTimes => progress.backoff.failures() >= 2,
        }
    }

    /// Removes a row with the next commit. After a crash before that, the message is sent again with the same id.
    fn retire(&self, message: Outbound, failure: Option<String>) {
        let core = self.hub.core.clone();
        self.hub.store().defer(move |tx| {
            tx.delete(OUTBOX, (&core, &message.id))?;
            if let Some(correction) = message.if_undelivered.filter(|_| failure.is_some()) {
                tx.correct_message(&correction.session_id, &correction.message_id, correction.text)?;
            }
            match (message.route.run, failure) {
                (Some((schedule, number)), Some(cause)) => {
                    schedule_log::mark_undelivered(tx, &core, &schedule, number, cause)
                }
                _ => Ok(()),
            }
        });
    }
}

fn give_up(message: &Outbound, error: &ChannelError) -> String {
    tracing::error!("{}: gave up on a message to {}: {error}", message.channel, message.route.to);
    error.to_string()
}

/// A message in the form that its channel takes. Parts after the first have its id and their number.
fn parts(mut whole: Outbound, features: Features) -> Vec<Outbound> {
    if !features.takes_urls {
        for linked in whole.artifacts.extract_if(.., |artifact| artifact.url.is_some()) {
            whole.text = format!("{}\n\n{}", whole.text, linked.url.unwrap_or_default()).trim().to_owned();
        }
    }
    let Some(limit) = features.longest_text else { return vec![whole] };
    let (text, artifacts, buttons) =
        (std::mem::take(&mut whole.text), std::mem::take(&mut whole.artifacts), std::mem::take(&mut whole.buttons));
    let texts = split(&text, limit).into_iter().map(|text| Outbound { text, ..whole.clone() });
    let files = artifacts.into_iter().map(|artifact| Outbound { artifacts: vec![artifact], ..whole.clone() });
    let mut parts: Vec<_> = texts.chain(files).collect();
    for (number, part) in parts.iter_mut().enumerate().skip(1) {
        (part.id, part.part) = (format!("{}-{number}", part.id), number);
    }
    if let Some(last) = parts.last_mut() {
        last.buttons = buttons;
    }
    parts
}

/// One turn's way to the outbox. Its messages are stored in the turn's own commits, and sent after them.
pub struct Replies {
    pub outbox: Arc<Outbox>,
    pub channel: String,
    route: Mutex<Route>,
    /// The messages in a commit that is not on disk yet, by the turn's id for each.
    uncommitted: Mutex<HashMap<usize, Outbound>>,
    /// What the next message will carry.
    notices: Mutex<Vec<String>>,
}

impl Replies {
    pub fn new(outbox: &Arc<Outbox>, channel: &str, route: Route) -> Self {
        let (uncommitted, notices) = Default::default();
        Self { outbox: outbox.clone(), channel: channel.to_owned(), route: route.into(), uncommitted, notices }
    }

    pub fn route(&self) -> Route {
        self.route.lock().clone()
    }

    /// Sends the rest of the turn's deliveries in answer to a later message.
    pub fn redirect(&self, route: Route) {
        *self.route.lock() = route;
    }

    /// Keeps a notice for the next message, if the channel is one that takes it there.
    pub fn attach_notice(&self, notice: &str) -> bool {
        let attaches = self.outbox.channels.features(&self.channel).attaches_notices;
        if attaches {
            self.notices.lock().push(notice.to_owned());
        }
        attaches
    }

    /// Sends the notices that no message took along, once the turn has ended.
    pub fn send_kept_notices(&self) {
        let kept = std::mem::take(&mut *self.notices.lock());
        kept.into_iter().for_each(|notice| self.notify(notice));
    }

    /// Addresses a delivery. A message takes along the notices that were kept for it.
    pub fn outbound(&self, delivery: &Delivery) -> Outbound {
        let is_message = delivery.kind == DeliveryKind::Message;
        Outbound {
            artifacts: delivery.artifacts.clone(),
            if_undelivered: delivery.if_undelivered.clone(),
            notices: if is_message { std::mem::take(&mut self.notices.lock()) } else { Vec::new() },
            ..Outbound::new(&self.channel, &self.route(), delivery.kind, &delivery.text)
        }
    }

    pub fn enqueue(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> demiurge_store::Result<()> {
        let message = self.outbound(delivery);
        tx.put(OUTBOX, (&self.outbox.hub.core, &message.id), &message)?;
        self.uncommitted.lock().insert(id, message);
        Ok(())
    }

    pub fn committed(&self, id: usize) {
        if let Some(message) = self.uncommitted.lock().remove(&id) {
            self.outbox.post_stored(message);
        }
    }

    /// Sends a delivery that is in none of the turn's commits: progress, a notice, or a message from a command.
    pub async fn deliver(&self, delivery: &Delivery) {
        let message = self.outbound(delivery);
        match delivery.kind {
            DeliveryKind::Progress if !self.outbox.channels.features(&self.channel).is_live => {}
            DeliveryKind::Progress | DeliveryKind::Notice => self.outbox.post(message),
            DeliveryKind::Message => self.outbox.store_and_post(message, |_| Ok(())).await,
        }
    }

    pub fn notify(&self, text: impl Into<String>) {
        self.outbox.post(Outbound::new(&self.channel, &self.route(), DeliveryKind::Notice, text));
    }

    pub fn settle(&self) {
        self.outbox.settle(&self.route());
    }
}
