//! One message and its answer: the command or turn that it starts, and what that turn needs of its channel.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use demiurge_agent::{
    Approval, ApprovalRequest, Cause, Conversation, Delivery, DeliveryKind, FrontEnd, Mailbox, Marks, Sender,
    TurnReport, TurnRequest, new_session_id,
};
use demiurge_store::Tx;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::approvals::{self, Approvals};
use crate::capacity::Reservation;
use crate::commands::{self, Input};
use crate::contents::{self, Contents};
use crate::hub::Hub;
use crate::markup::code_block;
use crate::message::entries;
use crate::outbox::{Outbox, Replies};
use crate::records::{BINDINGS, INBOX, Received, Ticket};

/// Telegram shows "typing" for five seconds.
const TYPING_INTERVAL: Duration = Duration::from_millis(4500);

pub struct Exchange {
    /// The message without its content, which stays in the store until the turn starts.
    envelope: Received,
    size: usize,
    pub replies: Replies,
    pub cancel: CancellationToken,
    approvals: Arc<Approvals>,
    /// Tells [`Self::run`] that the turn has ended, though its parallel slots may go on.
    on_ended: Mutex<Option<oneshot::Sender<Ending>>>,
    /// Whether the turn's last commit took the message out of the inbox.
    closed: AtomicBool,
    /// Whether the last thing that the turn did was to send a message.
    replied: AtomicBool,
    /// True until the message has been read, and whatever it replies to has been fetched.
    may_have_files: AtomicBool,
    model_has_spoken: AtomicBool,
    postponed: AtomicBool,
}

/// What is left to do once a message has been worked on.
struct Ending {
    /// A last message to send, or the failure to apologize for.
    reply: Result<Option<String>, Failure>,
    /// The session that the conversation goes on in.
    session: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Agent(#[from] demiurge_agent::Error),
    #[error(transparent)]
    Store(#[from] demiurge_store::Error),
    #[error("{cause} (turn {id})")]
    Turn { cause: String, id: String },
    #[error("the message is no longer in the store, which may have been restored from a backup")]
    Gone,
    #[error("a fault in Demiurge itself stopped it")]
    Panicked,
}

impl Ending {
    fn of(report: &TurnReport) -> Self {
        let cause = report.error.clone().filter(|_| !report.ok && !report.cancelled);
        let reply = cause.map_or(Ok(None), |cause| Err(Failure::Turn { cause, id: report.turn_id.clone() }));
        Self { reply, session: Some(report.session_id.clone()).filter(|id| !id.is_empty()) }
    }
}

impl Exchange {
    pub fn new(outbox: &Arc<Outbox>, approvals: &Arc<Approvals>, Ticket { envelope, size }: Ticket) -> Arc<Self> {
        let (on_ended, closed, replied, model_has_spoken, postponed) = Default::default();
        Arc::new(Self {
            replies: Replies::new(outbox, &envelope.channel, envelope.message.route.clone()),
            envelope,
            size,
            may_have_files: true.into(),
            cancel: outbox.hub.abandon.child_token(),
            approvals: approvals.clone(),
            on_ended,
            closed,
            replied,
            model_has_spoken,
            postponed,
        })
    }

    pub fn has_replied(&self) -> bool {
        self.replied.load(Ordering::Relaxed)
    }

    /// Interrupting a turn before the model has seen its files would lose them, and so would interrupting a reminder.
    pub fn is_interruptible(&self) -> bool {
        self.envelope.reminder.is_none()
            && (!self.may_have_files.load(Ordering::Relaxed) || self.model_has_spoken.load(Ordering::Relaxed))
    }

    /// Whether the gateway is stopping, and a cancelled turn's message stays in the inbox for the next start.
    pub fn is_postponed(&self) -> bool {
        self.postponed.load(Ordering::Relaxed) || self.hub().abandon.is_cancelled()
    }

    /// Waits until the gateway has room for this message's turn, and runs it.
    pub async fn run_when_admitted(self: Arc<Self>) {
        match self.cancel.run_until_cancelled(self.hub().capacity.admit(self.size)).await {
            Some((memory, _place)) => Box::pin(self.clone().run(Some(memory))).await,
            None => Box::pin(self.conclude(Ending { reply: Ok(None), session: None })).await,
        }
    }

    /// Returns once the message is answered. The turn's parallel slots may still run then, and keep `memory`.
    pub async fn run(self: Arc<Self>, memory: Option<Reservation>) {
        let hub = self.hub();
        let (on_ended, ended) = oneshot::channel();
        *self.on_ended.lock() = Some(on_ended);
        let task = hub.work.spawn(self.clone().respond(memory));
        let ending = tokio::select! {
            biased;
            Ok(ending) = ended => ending,
            outcome = task => outcome
                .unwrap_or(Err(Failure::Panicked))
                .unwrap_or_else(|failure| Ending { reply: Err(failure), session: None }),
            never = self.show_typing() => match never {},
        };
        self.conclude(ending).await;
    }

    async fn conclude(self: &Arc<Self>, Ending { reply, session }: Ending) {
        let hub = self.hub();
        let reply = reply.unwrap_or_else(|failure| Some(self.apology(&failure)));
        if self.is_postponed() && self.cancel.is_cancelled() && !self.closed.load(Ordering::Relaxed) {
            return;
        }
        self.replied.store(true, Ordering::Relaxed);
        let exchange = self.clone();
        let close = move |tx: &mut Tx<'_>| exchange.close(tx, session.as_deref());
        match reply {
            Some(text) => {
                let message = self.replies.outbound(&Delivery::text(DeliveryKind::Message, text));
                self.replies.outbox.store_and_post(message, close).await;
            }
            None if self.closed.load(Ordering::Relaxed) => {}
            None => _ = hub.store().write(close).await.inspect_err(|error| tracing::error!("{error}")),
        }
        self.replies.send_kept_notices();
        self.replies.settle();
        hub.health.update(|report| report.inbox -= 1);
    }

    async fn respond(self: Arc<Self>, _memory: Option<Reservation>) -> Result<Ending, Failure> {
        let hub = self.hub();
        let (row, binding) = hub.store().read(|view| {
            Ok((
                view.get(INBOX, (&hub.core, &self.envelope.id))?,
                view.get(BINDINGS, self.envelope.party().key(&hub.core))?,
            ))
        })?;
        let mut received = row.ok_or(Failure::Gone)?;
        let may_have_files = !received.message.files.is_empty() || received.context.replies_to.is_some();
        self.may_have_files.store(may_have_files, Ordering::Relaxed);
        if let Input::Queued(text) | Input::Aside(text) = commands::parse(&received.message) {
            received.message.text = text;
        }
        let text = &received.message.text;
        if let Err(refusal) = hub.runtime.admit_message(text) {
            return Ok(Ending { reply: Ok(Some(format!("I did not read that: {refusal}."))), session: None });
        }
        let core = hub.runtime.core(Some(&hub.core))?;
        let bound = binding.and_then(|binding| binding.session);
        let (is_first, session) = (bound.is_none(), bound.unwrap_or_else(new_session_id));
        let (sender, front) = (self.sender(), self.clone() as Arc<dyn FrontEnd>);
        let mut again = None;
        if text.starts_with('/') {
            let conversation = Conversation {
                workspace: None,
                mcp_servers: Default::default(),
                core: core.clone(),
                session: session.clone(),
                sender: sender.clone(),
                front: front.clone(),
                cancel: self.cancel.clone(),
            };
            if let Some(mut reply) = hub.runtime.command(&conversation, text).await {
                let lists_all = |args| demiurge_agent::help_topic(&core, args, sender.operator).is_none();
                if text.split_whitespace().next() == Some("/help") && text.strip_prefix("/help").is_some_and(lists_all)
                {
                    reply.text +=
                        &commands::more_help(self.replies.outbox.channels.features(&sender.channel).command_prefix);
                }
                reply.text.extend(commands::unread_files(&received.message).map(|note| format!("\n\n{note}")));
                if reply.again.is_none() {
                    return Ok(Ending { reply: Ok(Some(reply.text)), session: reply.switch_to });
                }
                if !reply.text.is_empty() {
                    self.replies.notify(reply.text);
                }
                again = reply.again;
            }
        }
        let Contents { text, is_typed, speaker, context, attachments } =
            contents::gather(&received, &self.replies, &self.cancel, is_first).await;
        self.may_have_files.store(!attachments.is_empty(), Ordering::Relaxed);
        let Received { message, is_task_report, .. } = received;
        // The request has its own copy of these.
        drop((message.text, message.files));
        let mut request = TurnRequest::new(core, text);
        request.cause = if is_task_report { Cause::TaskReport } else { Cause::Person };
        (request.is_typed, request.speaker, request.context) = (is_typed, speaker, context);
        request.is_command = is_typed && !is_task_report && hub.is_cores_command(&request.text);
        if !is_typed {
            request.marks = Marks::untrusted("quoted or forwarded text");
        }
        request.attachments = attachments;
        if let Some(retry) = again {
            retry.apply(&mut request);
        }
        request.metadata = message.metadata;
        request.metadata.extend(entries(json!({
            "source": message.route.to, "reply_to": message.route.reply_to, "conversation_key": message.conversation,
        })));
        request.session = Some(session);
        request.sender = sender;
        request.cancel = self.cancel.clone();
        request.mailbox = Some(self.clone());
        if let Some(reminder) = &self.envelope.reminder
            && let Some(late) = reminder.shape(&mut request, hub.runtime.timezone(), hub.started)
        {
            self.replies.notify(late);
        }
        Ok(Ending::of(&hub.runtime.turn(request, front).await))
    }

    fn hub(&self) -> &Hub {
        &self.replies.outbox.hub
    }

    fn sender(&self) -> Sender {
        let Received { channel, message, .. } = &self.envelope;
        let operator = self.replies.outbox.channels.is_operator(channel, &message.sender);
        Sender { channel: channel.clone(), id: message.sender.clone(), name: message.sender_name.clone(), operator }
    }

    /// A cause can show the core's code and paths, so only an operator is told it.
    fn apology(&self, failure: &Failure) -> String {
        tracing::error!("{}: cannot answer {}: {failure}", self.envelope.channel, self.envelope.message.sender);
        let sorry = self.envelope.reminder.as_ref().map_or("Sorry, I could not answer that.".into(), |it| it.apology());
        if self.sender().operator {
            format!("{sorry}\n\n{}", code_block("", &failure.to_string()))
        } else {
            format!("{sorry} The cause is in the gateway's log.")
        }
    }

    async fn show_typing(&self) -> std::convert::Infallible {
        let ready = self.replies.outbox.channels.get(&self.envelope.channel);
        if let Some(ready) = ready.filter(|ready| ready.channel.features().shows_typing) {
            loop {
                if !self.has_replied() {
                    ready.channel.typing(&self.envelope.message.route).await;
                }
                tokio::time::sleep(TYPING_INTERVAL).await;
            }
        }
        std::future::pending().await
    }

    /// Takes the message out of the inbox, and records which session the conversation goes on in.
    fn close(&self, tx: &mut Tx<'_>, session: Option<&str>) -> demiurge_store::Result<()> {
        let core = &self.hub().core;
        tx.delete(INBOX, (core, &self.envelope.id))?;
        session.map_or(Ok(()), |session| self.envelope.bind(tx, core, session))
    }
}

impl Mailbox for Exchange {
    fn enqueue(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> demiurge_store::Result<()> {
        self.replies.enqueue(tx, id, delivery)
    }

    fn committed(&self, id: usize) {
        self.replied.store(true, Ordering::Relaxed);
        self.replies.committed(id);
    }

    /// A failed turn's message stays in the inbox until the commit that stores the apology.
    fn finish(&self, tx: &mut Tx<'_>, report: &TurnReport) -> demiurge_store::Result<()> {
        if report.ok || (report.cancelled && !self.is_postponed()) {
            self.close(tx, Some(&report.session_id))?;
            self.closed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn return_address(&self) -> Option<serde_json::Value> {
        let origin = self.envelope.origin();
        self.replies.outbox.channels.get(&origin.channel)?.channel.reaches(&origin.message).then(|| json!(origin))
    }
}

/// It has no `clarify`: the question then ends the turn, so that the answer may come days and restarts later.
#[async_trait]
impl FrontEnd for Exchange {
    async fn deliver(&self, delivery: &Delivery) {
        self.replies.deliver(delivery).await;
    }

    fn attach_notice(&self, notice: &str) -> bool {
        self.replies.attach_notice(notice)
    }

    fn ended(&self, report: &TurnReport) {
        if let Some(on_ended) = self.on_ended.lock().take() {
            _ = on_ended.send(Ending::of(report));
        }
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
        approvals::ask(&self.approvals, &self.replies, &self.envelope.party(), request).await.unwrap_or_else(|| {
            // The gateway is stopping. The turn starts again after the restart, and asks again.
            self.postponed.store(true, Ordering::Relaxed);
            self.cancel.cancel();
            Approval::Unavailable
        })
    }
}
