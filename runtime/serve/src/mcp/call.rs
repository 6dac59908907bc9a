//! A call in progress. It runs as a task of its own, so that it can outlast a request while a person is asked, and
//! can still be recorded after it was cancelled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use demiurge_agent::{Approval, ApprovalRequest, Delivery, DeliveryKind, DirectCall, FrontEnd, TurnRequest};
use demiurge_grants::flow::Marks;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ElicitRequest, InputRequest, InputRequiredResult,
    ProgressNotificationParam,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;

use super::approval::{ANSWER_TIME, Asking, approval};
use super::session::{Session, internal, unknown};
use super::{TURN_TOOL, offer, result};

/// The key of the one question in a result that asks for input.
const QUESTION: &str = "approval";

/// Dropping it cancels the call.
pub(super) struct Call {
    tool: String,
    arguments: Value,
    events: mpsc::UnboundedReceiver<Event>,
    _cancel: DropGuard,
}

enum Event {
    Progress(String),
    Question(Box<ApprovalRequest>, oneshot::Sender<Approval>),
    Ended(Result<CallToolResult, ErrorData>),
}

impl Call {
    pub fn start(session: &Session, wanted: CallToolRequestParams, can_ask: bool) -> Result<Self, ErrorData> {
        let server = &session.server;
        if server.calls.len() >= server.runtime.config().limits.waiting_messages.get() {
            return Err(internal("too many calls are open (limits.waiting_messages); send it again later"));
        }
        let mut request = TurnRequest::new(server.core().map_err(internal)?, "");
        (request.session, request.sender) = (Some(session.id.clone()), server.sender.clone());
        (request.cancel, request.is_typed) = (server.stopping.child_token(), false);
        request.marks = Marks::both("what an MCP client's model has read");
        request.approved_tools.clone_from(&server.options.approved);

        let (tool, arguments) = (wanted.name.into_owned(), Value::Object(wanted.arguments.unwrap_or_default()));
        let (sender, events) = mpsc::unbounded_channel();
        let call = Self {
            tool: tool.clone(),
            arguments: arguments.clone(),
            events,
            _cancel: request.cancel.clone().drop_guard(),
        };
        let (session, front) = (session.clone(), Arc::new(Front { events: sender.clone(), can_ask }));
        server.calls.spawn(async move {
            _ = sender.send(Event::Ended(run(&session, request, tool, arguments, front).await));
        });
        Ok(call)
    }

    /// Passes on what the call says and asks, until it ends or has to wait for another request.
    pub async fn follow(
        mut self,
        context: &RequestContext<RoleServer>,
        asking: Asking,
        waiting: &Waiting,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut steps = 0.0;
        loop {
            match self.events.recv().await.ok_or_else(|| internal("the call stopped without a result"))? {
                Event::Ended(result) => return result.map(Into::into),
                Event::Progress(text) => {
                    let Some(token) = context.meta.get_progress_token() else { continue };
                    steps += 1.0;
                    _ = context
                        .peer
                        .notify_progress(ProgressNotificationParam::new(token, steps).with_message(text))
                        .await;
                }
                Event::Question(request, reply) => {
                    let form = asking.form(&request).map_err(internal)?;
                    if asking.is_by_result {
                        let questions = [(QUESTION.to_owned(), InputRequest::Elicitation(ElicitRequest::new(form)))];
                        return Ok(
                            InputRequiredResult::new(Some(questions.into()), Some(waiting.keep(self, reply))).into()
                        );
                    }
                    let answer = context.peer.create_elicitation_with_timeout(form, Some(ANSWER_TIME)).await;
                    _ = reply.send(approval(answer.ok()));
                }
            }
        }
    }
}

async fn run(
    session: &Session,
    mut request: TurnRequest,
    tool: String,
    arguments: Value,
    front: Arc<Front>,
) -> Result<CallToolResult, ErrorData> {
    let (server, cancel) = (&session.server, request.cancel.clone());
    let cancelled = || internal("the call was cancelled");
    if tool == TURN_TOOL && server.offers_turn(&request.core) {
        match offer::turn_schema().check(arguments) {
            Ok(arguments) => request.text = arguments["message"].as_str().unwrap_or_default().into(),
            Err(error) => return Ok(result::failure(error.to_string())),
        }
        // A turn continues the conversation, so it has to wait for the session.
        let _busy = cancel.run_until_cancelled(session.busy.lock()).await.ok_or_else(cancelled)?;
        let _place = cancel.run_until_cancelled(server.places.acquire()).await.ok_or_else(cancelled)?;
        return Ok(result::of_turn(server.runtime.turn(request, front).await).await);
    }
    let _place = cancel.run_until_cancelled(server.places.acquire()).await.ok_or_else(cancelled)?;
    let busy = session.busy.try_lock();
    let builtins = server.options.named.clone();
    let call = DirectCall { tool: tool.clone(), arguments, builtins, is_aside: busy.is_err() };
    let called = server.runtime.call_tool(request, call, front).await;
    match (called.result, called.report.error) {
        (Some(answer), _) => Ok(result::of_call(answer, called.report.deliveries).await),
        (None, Some(error)) => Err(internal(error)),
        (None, None) => Err(unknown("tool", &tool)),
    }
}

/// The calls whose question went out as a result, each under a ticket that only its client was given.
#[derive(Default)]
pub(super) struct Waiting(Mutex<HashMap<String, Asked>>);

struct Asked {
    call: Call,
    reply: oneshot::Sender<Approval>,
    since: Instant,
}

impl Waiting {
    fn keep(&self, call: Call, reply: oneshot::Sender<Approval>) -> String {
        let (ticket, mut all) = (uuid::Uuid::new_v4().simple().to_string(), self.0.lock());
        all.retain(|_, asked| asked.since.elapsed() < ANSWER_TIME);
        all.insert(ticket.clone(), Asked { call, reply, since: Instant::now() });
        ticket
    }

    /// Hands the answer in `request` to the call that it repeats. A ticket is good once, and only for that very call.
    pub fn resume(&self, ticket: &str, request: &CallToolRequestParams) -> Result<Call, ErrorData> {
        let arguments = Value::Object(request.arguments.clone().unwrap_or_default());
        let is_same = |asked: &Asked| asked.call.tool == request.name && asked.call.arguments == arguments;
        let Some(Asked { call, reply, .. }) = self.0.lock().remove(ticket).filter(is_same) else {
            return Err(ErrorData::invalid_params(
                "no such call waits for an answer; send it without `requestState`",
                None,
            ));
        };
        let answer = request.input_responses.as_ref().and_then(|answers| answers.get(QUESTION));
        _ = reply.send(approval(answer.and_then(|answer| serde_json::from_value(answer.clone()).ok())));
        Ok(call)
    }
}

struct Front {
    events: mpsc::UnboundedSender<Event>,
    can_ask: bool,
}

#[async_trait]
impl FrontEnd for Front {
    async fn deliver(&self, delivery: &Delivery) {
        if delivery.kind == DeliveryKind::Progress {
            _ = self.events.send(Event::Progress(delivery.text.clone()));
        }
    }

    fn warn(&self, warning: &str) {
        tracing::warn!("{warning}");
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        if !self.can_ask {
            tracing::warn!("{}", request.refusal());
            return Approval::Unavailable;
        }
        let (reply, answer) = oneshot::channel();
        _ = self.events.send(Event::Question(request.clone().into(), reply));
        let answer = tokio::time::timeout(ANSWER_TIME, answer).await.ok().and_then(Result::ok);
        answer.filter(|answer| request.offers(answer)).unwrap_or(Approval::Unavailable)
    }
}
