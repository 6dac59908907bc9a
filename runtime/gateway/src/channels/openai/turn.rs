//! Running a request's turn, and handing on what it sends for as long as the client listens.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use axum::http::StatusCode;
use demiurge_agent::{
    Addition, Approval, ApprovalRequest, CommandReply, Delivery, DeliveryKind, FrontEnd, ReplyStream, ToolActivity,
    TurnReport, TurnRequest,
};
use demiurge_store::Tokens;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::error::ApiError;
use super::questions::{Question, Questions};
use super::request::Completion;
use super::sessions::Thread;
use crate::channel::described;
use crate::http::{Post, Refusal};
use crate::hub::Hub;
use crate::inbox::AcceptError;
use crate::message::entries;
use crate::{context, question};

const CLIENT_KEEPS_HISTORY: &str = "Your client keeps this conversation, so start or resume one there. \
                                    A request with the header `X-Demiurge-Session` is in a stored session.";

/// What a turn has yet to say to its client. Dropping this cancels the turn, unless that has ended.
pub struct Answer {
    pub thread: Thread,
    events: mpsc::UnboundedReceiver<Event>,
    /// Where the rest goes when the turn asks for an approval.
    questions: Weak<Questions>,
    has_text: bool,
    pub notices: Vec<String>,
    pub files: Vec<Value>,
}

/// The next part of a response.
pub enum Piece {
    Text(String),
    End(Result<Ending, ApiError>),
}

#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub tokens: Tokens,
    pub is_cut_short: bool,
}

enum Event {
    Piece(Piece),
    Notice(String),
    File(Value),
    Question(Question),
}

impl Answer {
    fn new(thread: Thread, events: mpsc::UnboundedReceiver<Event>, questions: Weak<Questions>) -> Self {
        Self { thread, events, questions, has_text: false, notices: Vec::new(), files: Vec::new() }
    }

    /// An answer that needs no turn.
    pub fn saying(thread: Thread, text: &str) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        for piece in [Piece::Text(text.into()), Piece::End(Ok(Ending::default()))] {
            _ = sender.send(Event::Piece(piece));
        }
        Self::new(thread, events, Weak::new())
    }

    /// Nothing is lost if this is dropped while it waits.
    pub async fn next(&mut self) -> Piece {
        loop {
            match self.events.recv().await {
                // A response that goes on from a question does not start with the break between two messages.
                Some(Event::Piece(Piece::Text(text))) if !std::mem::replace(&mut self.has_text, true) => {
                    return Piece::Text(text.strip_prefix("\n\n").unwrap_or(&text).to_owned());
                }
                Some(Event::Piece(piece)) => return piece,
                Some(Event::Notice(text)) => self.notices.push(text),
                Some(Event::File(file)) => self.files.push(file),
                Some(Event::Question(question)) => {
                    let events = std::mem::replace(&mut self.events, mpsc::unbounded_channel().1);
                    if let Some(questions) = self.questions.upgrade() {
                        questions.keep(question, Self::new(self.thread.clone(), events, self.questions.clone()));
                    }
                    return Piece::End(Ok(Ending::default()));
                }
                None => {
                    return Piece::End(Err(ApiError::failed("a fault in Demiurge stopped it", &self.thread.sender)));
                }
            }
        }
    }
}

/// Starts the turn, which waits if the gateway has no room for it. Until then it keeps the memory that `post` has.
pub fn start(
    hub: &Arc<Hub>,
    questions: &Arc<Questions>,
    thread: Thread,
    completion: Completion,
    post: Post,
) -> Result<Answer, ApiError> {
    let streams = completion.streams;
    let request = turn_request(hub, &thread, completion)?;
    let limit = hub.runtime.config().limits.waiting_messages.get();
    if hub.health.update(|report| report.inbox) >= limit {
        return Err(Refusal::from(AcceptError::Full(limit)).into());
    }
    hub.health.update(|report| report.inbox += 1);
    let (sender, events) = mpsc::unbounded_channel();
    let relay = Arc::new(Relay {
        hub: hub.clone(),
        thread: thread.clone(),
        cancel: request.cancel.clone(),
        events: sender,
        streams,
        reply: Mutex::default(),
        has_ended: false.into(),
    });
    hub.work.spawn(async move {
        tokio::select! {
            () = relay.clone().run(request, post) => {}
            never = relay.cancel_at_hang_up() => match never {},
        }
    });
    Ok(Answer::new(thread, events, Arc::downgrade(questions)))
}

fn turn_request(hub: &Hub, thread: &Thread, completion: Completion) -> Result<TurnRequest, ApiError> {
    let Completion { text, attachments, mut history, user, .. } = completion;
    if thread.name.is_some() {
        history.messages.clear();
    }
    let earlier = history.messages.iter().map(|message| (&message.text, &message.attachments[..]));
    for (text, files) in earlier.chain([(&text, &attachments[..]), (&history.instructions, &[][..])]) {
        let admitted = hub.runtime.admit_message(text).and_then(|()| hub.runtime.admit_files(files));
        admitted.map_err(|error| Refusal::too_large(error.to_string()))?;
    }
    let core = hub.runtime.core(Some(&hub.core));
    let mut request =
        TurnRequest::new(core.map_err(|error| ApiError::failed(&error.to_string(), &thread.sender))?, text);
    request.history = (thread.name.is_none() || !history.instructions.is_empty()).then_some(history);
    request.is_append_only = true;
    request.attachments = attachments;
    request.metadata = entries(json!({"source": thread.sender.id, "conversation_key": thread.name, "user": user}));
    request.session = Some(thread.session.clone());
    request.sender = thread.sender.clone();
    request.cancel = hub.abandon.child_token();
    Ok(request)
}

/// The turn's front end.
struct Relay {
    hub: Arc<Hub>,
    thread: Thread,
    cancel: CancellationToken,
    events: mpsc::UnboundedSender<Event>,
    streams: bool,
    reply: Mutex<ReplyStream>,
    has_ended: AtomicBool,
}

impl Relay {
    async fn run(self: Arc<Self>, request: TurnRequest, post: Post) {
        let Some(_room) = self.cancel.run_until_cancelled(self.hub.capacity.admit(post.body.len())).await else {
            return self.end(Err(stopped()));
        };
        drop(post);
        if let Some(reply) = self.hub.runtime.command_or_turn(request, self.clone()).await {
            self.end(self.answer_command(reply).await);
        }
    }

    async fn answer_command(&self, CommandReply { text, switch_to, .. }: CommandReply) -> Result<Ending, ApiError> {
        let mut text = text.as_str();
        if let Some(session) = switch_to {
            let is_stored = self.thread.switch_to(&self.hub, session).await;
            if !is_stored.map_err(|error| ApiError::failed(&error.to_string(), &self.thread.sender))? {
                text = CLIENT_KEEPS_HISTORY;
            }
        }
        self.write(|reply| reply.message(text));
        Ok(Ending::default())
    }

    /// The parallel slots of a turn that has ended go on without the client.
    async fn cancel_at_hang_up(&self) -> std::convert::Infallible {
        self.events.closed().await;
        if !self.has_ended.load(Ordering::SeqCst) {
            self.cancel.cancel();
        }
        std::future::pending().await
    }

    fn send(&self, event: Event) {
        _ = self.events.send(event);
    }

    fn write(&self, add: impl FnOnce(&mut ReplyStream) -> Addition) {
        let mut reply = self.reply.lock();
        let Addition { voids, text } = add(&mut reply);
        if voids {
            self.cancel.cancel();
            let why = "the text so far is void, because the model's reply broke off; send the request again";
            let refusal = Refusal(StatusCode::BAD_GATEWAY, why.into());
            self.end(Err(ApiError::from(refusal).with_code("reply_interrupted")));
        } else if !text.is_empty() {
            self.send(Event::Piece(Piece::Text(text)));
        }
    }

    fn end(&self, outcome: Result<Ending, ApiError>) {
        if !self.has_ended.swap(true, Ordering::SeqCst) {
            self.hub.health.update(|report| report.inbox -= 1);
            self.send(Event::Piece(Piece::End(outcome)));
        }
    }
}

/// If anyone is there to read this, it was not their hanging up that cancelled the turn.
fn stopped() -> ApiError {
    Refusal::unavailable("the gateway is stopping").into()
}

#[async_trait]
impl FrontEnd for Relay {
    fn draft(&self, text: &str) {
        if self.streams {
            self.write(|reply| reply.draft(text));
        }
    }

    fn draft_reset(&self) {
        self.reply.lock().end_draft();
    }

    fn tool_started(&self, _: &ToolActivity<'_>) {
        self.reply.lock().end_draft();
    }

    async fn deliver(&self, delivery: &Delivery) {
        match delivery.kind {
            DeliveryKind::Progress => {}
            DeliveryKind::Notice => self.send(Event::Notice(delivery.text.clone())),
            DeliveryKind::Message => self.write(|reply| reply.message(&delivery.text)),
        }
        for file in &delivery.artifacts {
            let name = context::name(&file.filename);
            let line = match described(file).await {
                Ok(described) => {
                    self.send(Event::File(described));
                    file.url.clone().unwrap_or(format!("[The file {name} is in `demiurge.files` of this response.]"))
                }
                Err(error) => format!("[The file {name} could not be sent: {error}]"),
            };
            self.write(|reply| reply.message(&line));
        }
    }

    fn ended(&self, report: &TurnReport) {
        self.end(match &report.error {
            Some(_) if report.cancelled => Err(stopped()),
            Some(cause) => Err(ApiError::failed(&format!("{cause} (turn {})", report.turn_id), &self.thread.sender)),
            None => {
                self.write(ReplyStream::finish);
                Ok(Ending { tokens: report.usage, is_cut_short: report.cut_short.is_some() })
            }
        });
    }

    fn warn(&self, warning: &str) {
        tracing::warn!("{warning}");
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        let sender = &self.thread.sender;
        if !sender.operator || self.has_ended.load(Ordering::SeqCst) {
            tracing::warn!("{}: {}", sender.channel, request.refusal());
            self.send(Event::Notice(format!("`{}` needs an approval, which only an operator can give.", request.tool)));
            return Approval::Unavailable;
        }
        let (code, (decision, decided)) = (question::new_code(), oneshot::channel());
        let text = question::wording(request, &sender.id, true, &code, '/');
        self.send(Event::Piece(Piece::Text(format!("\n\n{text}"))));
        self.send(Event::Question(Question { code, decision }));
        match self.hub.stopping.run_until_cancelled(tokio::time::timeout(question::LIVE_WAIT, decided)).await {
            Some(Ok(Ok(approval))) if request.offers(&approval) => approval,
            Some(Ok(Ok(_))) => Approval::Once,
            // No request is open in which the rest of the turn could be heard.
            _ => {
                self.cancel.cancel();
                Approval::Unavailable
            }
        }
    }
}
