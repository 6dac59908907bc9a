//! What a turn sends to the user: kept in order, written to the history, and durable before it is shown.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_ctx::{ArtifactKind, Correction, Delivery, DeliveryKind, DeliveryOptions};
use demiurge_grants::HistoryPolicy;
use demiurge_store::{Activity, Artifact, Message, Role, Tx, new_id};
use demiurge_surface::policy::cite_limit;
use demiurge_tools::ToolError;
use parking_lot::Mutex;

use super::Turn;
use super::attachments::in_home;
use crate::error::Error;
use crate::request::Mailbox;

/// How long a message waits for the turn's last commit, which usually follows at once, before it gets its own.
const COMMIT_WAIT: Duration = Duration::from_millis(100);

pub(super) struct Deliveries {
    pub mailbox: Option<Arc<dyn Mailbox>>,
    queue: Mutex<Queue>,
    /// Held from a commit until its deliveries are shown, so that later ones cannot overtake them.
    showing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    sent: Vec<(Delivery, DeliveryOptions)>,
    /// How many of `sent` a commit has taken up, and how many have been shown. A caller that is dropped between
    /// the two leaves the rest to the next.
    taken: usize,
    shown: usize,
    /// How many were lost with a commit that failed. A message's id is its place in `sent` plus this, so that none is
    /// used twice.
    dropped: usize,
    flush_is_due: bool,
    /// Until the input phase has succeeded, what it sends stays out of the history.
    history_is_open: bool,
    held: Vec<Message>,
    /// The reasoning behind the model's final text, until an output slot puts a reply in the history.
    reasoning: Option<String>,
}

/// The messages that one commit hands to the gateway's outbox.
pub(super) struct Enqueue {
    mailbox: Option<Arc<dyn Mailbox>>,
    messages: Vec<(usize, Delivery)>,
}

impl Enqueue {
    pub fn run(self, tx: &mut Tx<'_>) -> demiurge_store::Result<()> {
        let Some(mailbox) = self.mailbox else { return Ok(()) };
        self.messages.iter().try_for_each(|(id, message)| mailbox.enqueue(tx, *id, message))
    }
}

impl Deliveries {
    pub fn new(mailbox: Option<Arc<dyn Mailbox>>) -> Self {
        Self { mailbox, queue: Mutex::default(), showing: Default::default() }
    }

    pub fn visible(&self) -> Vec<Delivery> {
        let queue = self.queue.lock();
        queue.sent.iter().filter(|(_, options)| options.visible).map(|(delivery, _)| delivery.clone()).collect()
    }

    /// The model's final text reaches the history only as an output slot sends it, and its reasoning goes with that.
    pub fn keep_with_next(&self, reasoning: Option<String>) {
        self.queue.lock().reasoning = reasoning;
    }

    pub fn take(&self) -> Vec<(Delivery, DeliveryOptions)> {
        let mut queue = self.queue.lock();
        (queue.taken, queue.shown) = (0, 0);
        std::mem::take(&mut queue.sent)
    }
}

/// For a delivery that is shown, and stays out of the history.
fn transient() -> DeliveryOptions {
    DeliveryOptions {
        policy: HistoryPolicy::Transient,
        visible: true,
        history_text: String::new(),
        failure_history_text: None,
    }
}

impl Turn {
    /// Accepts a delivery from `component`. It is shown soon, without the sender waiting for that.
    pub(super) fn send(self: &Arc<Self>, component: &str, mut delivery: Delivery, options: DeliveryOptions) {
        self.disarm_links(&mut delivery.text);
        let kind = match delivery.kind {
            DeliveryKind::Message => "message",
            DeliveryKind::Progress => "progress",
            DeliveryKind::Notice => "notice",
        };
        let event = Activity::Delivery { component: component.into(), kind: kind.into(), text: delivery.text.clone() };
        self.record.event(Instant::now(), event);
        let attachments: Vec<Artifact> = delivery.artifacts.iter().map(|file| self.record_artifact(file)).collect();

        let mut queue = self.deliveries.queue.lock();
        if options.policy != HistoryPolicy::Transient {
            let model_visible = options.policy == HistoryPolicy::Persist;
            let message = Message {
                attachments,
                provider_data: queue.reasoning.take_if(|_| model_visible && !options.history_text.trim().is_empty()),
                visible: options.visible,
                model_visible,
                ..Message::new(Role::Assistant, &options.history_text)
            };
            delivery.if_undelivered = options.failure_history_text.clone().map(|text| {
                Box::new(Correction { session_id: self.info.session_id.clone(), message_id: message.id.clone(), text })
            });
            if queue.history_is_open { drop(self.record.push(message)) } else { queue.held.push(message) }
        }
        let wait = if delivery.kind == DeliveryKind::Message { COMMIT_WAIT } else { Duration::ZERO };
        queue.sent.push((delivery, options));
        if !std::mem::replace(&mut queue.flush_is_due, true) {
            let turn = Arc::downgrade(self);
            tokio::spawn(async move {
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                // The record remembers a failed commit, and fails the turn at its next one.
                if let Some(turn) = turn.upgrade() {
                    _ = turn.flush().await;
                }
            });
        }
    }

    /// A message that is in the history by other means, or not at all.
    pub(super) fn say(self: &Arc<Self>, kind: DeliveryKind, text: String) {
        self.say_as("model", kind, text);
    }

    /// The same, from the part of the core at the path `component`.
    pub(super) fn say_as(self: &Arc<Self>, component: &str, kind: DeliveryKind, text: String) {
        self.send(component, Delivery::text(kind, text), transient());
    }

    /// Sends a copy of a file for a tool, whose result is what the history keeps of that.
    pub(super) async fn send_file(self: &Arc<Self>, component: &str, name: &str, file: File) -> Result<(), ToolError> {
        if self.origin.is_child() {
            return Err(ToolError::failed("A child agent sends nothing to the user. Give the path in your answer."));
        }
        let failed = |cause: &dyn Display| ToolError::Failed(format!("{name} was not sent: {cause}."));
        let (size, limit) =
            (file.metadata().map_err(|error| failed(&error))?.len(), self.runtime.config().limits.artifact);
        if size > limit.bytes() as u64 {
            return Err(failed(&format!("it is larger than {limit} ({})", cite_limit("artifact"))));
        }
        let copy = demiurge_ctx::Artifact::of_file(file.take(size), name, &self.info.artifact_dir).await;
        let artifacts = vec![copy.map_err(|error| failed(&error))?];
        self.send(
            component,
            Delivery { artifacts, ..Delivery::text(DeliveryKind::Message, String::new()) },
            transient(),
        );
        Ok(())
    }

    pub(super) fn open_history(&self) {
        let mut queue = self.deliveries.queue.lock();
        queue.history_is_open = true;
        queue.held.drain(..).for_each(|message| drop(self.record.push(message)));
    }

    /// Shows what is waiting, after a commit if a message is among it.
    pub(super) async fn flush(&self) -> Result<(), Error> {
        self.show(|enqueue, has_message| async move {
            if has_message { self.record.save_with(|tx| enqueue.run(tx)).await } else { Ok(()) }
        })
        .await
    }

    /// Makes the turn durable as far as it has come, and shows what is waiting.
    pub(super) async fn save(&self) -> Result<(), Error> {
        self.deliver_after(|enqueue| self.record.save_with(|tx| enqueue.run(tx))).await
    }

    pub(super) async fn deliver_after<F>(&self, commit: impl FnOnce(Enqueue) -> F) -> Result<(), Error>
    where
        F: Future<Output = demiurge_store::Result<()>>,
    {
        self.show(|enqueue, _| commit(enqueue)).await
    }

    async fn show<F>(&self, commit: impl FnOnce(Enqueue, bool) -> F) -> Result<(), Error>
    where
        F: Future<Output = demiurge_store::Result<()>>,
    {
        let _showing = self.deliveries.showing.lock().await;
        let (enqueue, has_message) = {
            let mut queue = self.deliveries.queue.lock();
            let is_message = |delivery: &Delivery| delivery.kind == DeliveryKind::Message;
            let has_message = queue.sent[queue.shown..].iter().any(|(delivery, _)| is_message(delivery));
            let fresh = (queue.taken + queue.dropped..).zip(&queue.sent[queue.taken..]);
            let messages = fresh.filter(|(_, (delivery, options))| options.visible && is_message(delivery));
            let messages = messages.map(|(id, (delivery, _))| (id, delivery.clone()));
            let mailbox = self.deliveries.mailbox.clone();
            let enqueue =
                Enqueue { messages: if mailbox.is_some() { messages.collect() } else { Vec::new() }, mailbox };
            (queue.taken, queue.flush_is_due) = (queue.sent.len(), false);
            (enqueue, has_message)
        };
        let committed = commit(enqueue, has_message).await;
        loop {
            let (id, delivery, is_visible) = {
                let queue = &mut *self.deliveries.queue.lock();
                if committed.is_err() {
                    queue.dropped += queue.sent.drain(queue.shown..).count();
                    queue.taken = queue.shown;
                }
                let Some((delivery, options)) = queue.sent[..queue.taken].get(queue.shown) else { break };
                queue.shown += 1;
                (queue.shown - 1 + queue.dropped, delivery.clone(), options.visible)
            };
            match &self.deliveries.mailbox {
                _ if !is_visible => {}
                Some(mailbox) if delivery.kind == DeliveryKind::Message => mailbox.committed(id),
                _ => self.user.front.deliver(&delivery).await,
            }
        }
        Ok(committed?)
    }

    fn record_artifact(&self, file: &demiurge_ctx::Artifact) -> Artifact {
        let kind = match file.kind {
            ArtifactKind::Image => "image",
            ArtifactKind::Audio => "audio",
            ArtifactKind::Video => "video",
            ArtifactKind::File => "file",
        };
        let artifact = Artifact {
            id: new_id("artifact"),
            kind: kind.into(),
            name: Some(file.filename.clone()),
            media_type: Some(file.media_type.clone()),
            path: file.path.as_ref().map(|path| in_home(path, self.runtime.home())),
            url: file.url.clone(),
            summary: file.summary.clone(),
            metadata: file.metadata.clone(),
            ..Artifact::default()
        };
        self.record.artifact(artifact.clone());
        artifact
    }
}
