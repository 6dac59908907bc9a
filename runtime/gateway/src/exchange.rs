//! One message and its answer: the command or turn that it starts, and what that turn needs of its channel.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use demiurge_agent::{
    Approval, ApprovalRequest, Conversation, Delivery, DeliveryKind, FrontEnd, Mailbox, Sender, TurnReport,
    TurnRequest, new_session_id,
};
use demiurge_store::Tx;
use futures::FutureExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::contents::{self, Contents};
use crate::courier::{Courier, store_and_send};
use crate::hub::Hub;
use crate::message::{Outbound, entries};
use crate::records::{BINDINGS, INBOX, Received};
use crate::{approvals, commands};

/// Telegram shows "typing" for five seconds.
const TYPING_INTERVAL: Duration = Duration::from_millis(4500);

pub struct Exchange {
    pub received: Received,
    pub courier: Courier,
    pub cancel: CancellationToken,
    /// Fires inside the commit that ends the turn and takes the message out of the inbox.
    closed: CancellationToken,
    /// Whether the last thing that the turn did was to send a message.
    replied: AtomicBool,
    /// Its own, or those of the message that it replies to, which are not known until that is fetched.
    has_files: AtomicBool,
    model_has_spoken: AtomicBool,
    postponed: AtomicBool,
}

/// What is left to do once a message has been worked on.
#[derive(Default)]
struct Ending {
    text: Option<String>,
    session: Option<String>,
}

impl Exchange {
    pub fn new(hub: &Arc<Hub>, received: Received) -> Arc<Self> {
        let courier = Courier::new(hub, &received.channel, received.message.route.clone());
        let (closed, replied, model_has_spoken, postponed) = Default::default();
        let has_files = (!received.message.files.is_empty() || received.context.replies_to.is_some()).into();
        Arc::new(Self {
            received,
            has_files,
            courier,
            cancel: hub.abandon.child_token(),
            closed,
            replied,
            model_has_spoken,
            postponed,
        })
    }

    pub fn has_replied(&self) -> bool {
        self.replied.load(Ordering::Relaxed)
    }

    /// A photo or a voice message that has not reached the model would be lost to the words that follow it.
    pub fn is_interruptible(&self) -> bool {
        !self.has_files.load(Ordering::Relaxed) || self.model_has_spoken.load(Ordering::Relaxed)
    }

    /// Ends the turn and leaves its message in the inbox, to be answered after the next start.
    pub fn postpone(&self) {
        self.postponed.store(true, Ordering::Relaxed);
        self.cancel.cancel();
    }

    pub fn is_postponed(&self) -> bool {
        self.postponed.load(Ordering::Relaxed) || self.courier.hub.abandon.is_cancelled()
    }

    /// Resolves if the turn has ended on disk and still goes on, which means that parallel slots are at work.
    pub async fn lingering(&self) {
        self.closed.cancelled().await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        _ = self.courier.hub.store().flush().await;
    }

    pub async fn run(self: Arc<Self>) {
        let hub = &self.courier.hub;
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(self.respond()).catch_unwind() => outcome,
            never = self.show_typing() => match never {},
        };
        let outcome = outcome.unwrap_or_else(|_| Err("a fault in Demiurge itself stopped it".into()));
        let Ending { text, session } =
            outcome.unwrap_or_else(|cause| Ending { text: Some(self.excuse(&cause)), session: None });
        if self.is_postponed() && self.cancel.is_cancelled() {
            return;
        }
        self.replied.store(true, Ordering::Relaxed);
        let exchange = self.clone();
        let close = move |tx: &mut Tx<'_>| exchange.close(tx, session.as_deref());
        match text {
            Some(text) => {
                let message = Outbound::new(&self.courier.channel, &self.courier.route(), DeliveryKind::Message, text);
                store_and_send(hub, message, close).await;
            }
            None if self.closed.is_cancelled() => {}
            None => _ = hub.store().write(close).await.inspect_err(|error| tracing::error!("{error}")),
        }
        self.courier.settle();
        hub.health.update(|report| report.inbox -= 1);
    }

    async fn respond(self: &Arc<Self>) -> Result<Ending, String> {
        let (hub, message) = (&self.courier.hub, &self.received.message);
        if let Err(refusal) = hub.runtime.admit_message(&message.text) {
            return Ok(Ending { text: Some(format!("I did not read that: {refusal}.")), session: None });
        }
        let core = hub.runtime.core(Some(&hub.core)).map_err(|error| error.to_string())?;
        let binding = hub.store().read(|view| view.get(BINDINGS, self.received.party().key(&hub.core)));
        let bound = binding.map_err(|error| error.to_string())?.and_then(|binding| binding.session);
        let (is_first, session) = (bound.is_none(), bound.unwrap_or_else(new_session_id));
        let (sender, front) = (self.sender(), self.clone() as Arc<dyn FrontEnd>);
        if message.text.starts_with('/') {
            let conversation = Conversation {
                core: core.clone(),
                session: session.clone(),
                sender: sender.clone(),
                front: front.clone(),
                cancel: self.cancel.clone(),
            };
            if let Some(reply) = hub.runtime.command(&conversation, &message.text).await {
                let more = commands::more_help(&message.text, hub.channels.manner(&sender.channel));
                return Ok(Ending { text: Some(reply.text + &more), session: reply.switch_to });
            }
        }
        let Contents { text, context, attachments } = contents::gather(self, is_first).await;
        self.has_files.store(!attachments.is_empty(), Ordering::Relaxed);
        let mut request = TurnRequest::new(core, text);
        request.context = context;
        request.attachments = attachments;
        request.metadata = message.metadata.clone();
        request.metadata.extend(entries(json!({
            "source": message.route.to, "reply_to": message.route.reply_to, "conversation_key": message.conversation,
        })));
        request.session = Some(session.clone());
        request.sender = sender;
        request.cancel = self.cancel.clone();
        request.mailbox = Some(self.clone());
        let report = hub.runtime.turn(request, front).await;
        let failure = report.error.filter(|_| !report.ok && !report.cancelled);
        Ok(Ending {
            text: failure.map(|cause| self.excuse(&format!("{cause} (turn {})", report.turn_id))),
            session: Some(session),
        })
    }

    fn sender(&self) -> Sender {
        let Received { channel, message, .. } = &self.received;
        let operator = self.courier.hub.channels.is_operator(channel, &message.sender);
        Sender { channel: channel.clone(), id: message.sender.clone(), name: message.sender_name.clone(), operator }
    }

    /// A cause can show the core's code and paths, so only an operator is told it.
    fn excuse(&self, cause: &str) -> String {
        tracing::error!("{}: cannot answer {}: {cause}", self.received.channel, self.received.message.sender);
        if self.sender().operator {
            format!("Sorry, I could not answer that.\n\n{}", crate::markup::code_block("", cause))
        } else {
            "Sorry, I could not answer that. The cause is in the gateway's log.".into()
        }
    }

    async fn show_typing(&self) -> std::convert::Infallible {
        let hub = &self.courier.hub;
        if let Some(ready) =
            hub.channels.get(&self.received.channel).filter(|ready| ready.channel.manner().shows_typing)
        {
            loop {
                if !self.has_replied() {
                    ready.channel.typing(&self.received.message.route).await;
                }
                tokio::time::sleep(TYPING_INTERVAL).await;
            }
        }
        std::future::pending().await
    }

    fn close(&self, tx: &mut Tx<'_>, session: Option<&str>) -> demiurge_store::Result<()> {
        let core = &self.courier.hub.core;
        tx.delete(INBOX, (core, &self.received.id))?;
        session.map_or(Ok(()), |session| self.received.bind(tx, core, session))
    }
}

impl Mailbox for Exchange {
    fn enqueue(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> demiurge_store::Result<()> {
        self.courier.stage(tx, id, delivery)
    }

    fn committed(&self, id: usize) {
        self.replied.store(true, Ordering::Relaxed);
        self.courier.committed(id);
    }

    /// A failed turn's message stays in the inbox until the commit that stores the excuse.
    fn finish(&self, tx: &mut Tx<'_>, report: &TurnReport) -> demiurge_store::Result<()> {
        if report.ok || (report.cancelled && !self.is_postponed()) {
            self.close(tx, Some(&report.session_id))?;
            self.closed.cancel();
        }
        Ok(())
    }
}

/// `clarify` is left to end the turn with its question, so that the answer may come days and restarts later.
#[async_trait]
impl FrontEnd for Exchange {
    async fn deliver(&self, delivery: &Delivery) {
        if delivery.kind == DeliveryKind::Message {
            self.replied.store(true, Ordering::Relaxed);
        }
        self.courier.deliver(delivery).await;
    }

    fn draft(&self, _: &str) {
        self.model_has_spoken.store(true, Ordering::Relaxed);
    }

    fn tool_started(&self, _: &demiurge_agent::ToolActivity<'_>) {
        self.model_has_spoken.store(true, Ordering::Relaxed);
        self.replied.store(false, Ordering::Relaxed);
    }

    fn warn(&self, warning: &str) {
        tracing::warn!("{warning}");
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.replied.store(false, Ordering::Relaxed);
        approvals::ask(self, request).await
    }
}
