//! A turn that is only a script: what a case gives it, what it notes for the case to check, and its double of each client.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_ctx::clients::agents::{AgentsHost, ChildHandle, ChildRequest, ChildResult};
use demiurge_ctx::clients::delivery::{Delivery, DeliveryHost, DeliveryOptions};
use demiurge_ctx::clients::history::{HistoryHost, HistoryMessage, MessageRole};
use demiurge_ctx::clients::http::{HttpHost, HttpRequest, HttpResponse};
use demiurge_ctx::clients::output::OutputHost;
use demiurge_ctx::clients::prompt::{PromptHost, Section};
use demiurge_ctx::clients::state::{StateChange, StateHost};
use demiurge_ctx::clients::tools::ToolsHost;
use demiurge_ctx::{ArtifactKind, AuditEvent, Auditor, Clock, DeliveryKind, HostError, ToolResult};
use demiurge_grants::{Grants, HistoryPolicy, StateScope};
use demiurge_store::StateOp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

/// Every given message bears this time, so that a case reads the same on each run.
const GIVEN_TIME: &str = "2000-01-01T00:00:00Z";

/// The turn that the slot or tool finds itself in.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Given {
    /// The user's message; `hello` unless it is given.
    pub text: Option<String>,
    /// The model's reply, for an output slot; `ok` unless it is given.
    pub response: Option<String>,
    /// A tool's arguments.
    pub arguments: Map<String, Value>,
    /// `ctx.turn.metadata`.
    pub metadata: Map<String, Value>,
    /// The session's earlier messages, oldest first.
    pub history: Vec<Message>,
    pub state: State,
    /// Text by path. A path starts with `workspace/`, `session/`, `own/`, or a data folder such as `core/memory/`.
    pub files: BTreeMap<String, String>,
    /// The names of the files in `session/` that came with the message.
    pub attachments: Vec<String>,
    /// Settings that replace those of the same name in the folder's `config.yaml`.
    pub config: Map<String, Value>,
    /// The values of variables and of a package's secret options.
    pub secrets: BTreeMap<String, String>,
    /// What each tool answers: text, or `content`, `is_error` and `data`.
    pub tools: BTreeMap<String, Answer>,
    /// What each child core answers: text, or `content` and `result`.
    pub agents: BTreeMap<String, Answer>,
    /// Answers to HTTP requests. Several for one address are given in turn, and the last one again.
    pub http: Vec<Exchange>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub role: Speaker,
    pub content: String,
    /// For the role `tool`.
    #[serde(default)]
    pub tool_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    pub session: Map<String, Value>,
    pub core: Map<String, Value>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "text, or a mapping of `content`, `is_error`, `data` and `result`")]
pub enum Answer {
    Text(String),
    Full {
        #[serde(default)]
        content: String,
        #[serde(default)]
        is_error: bool,
        #[serde(default)]
        data: Option<Value>,
        #[serde(default)]
        result: Option<Value>,
    },
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// How the request's URL starts.
    pub url: String,
    /// Any, unless it is given.
    #[serde(default)]
    pub method: Option<String>,
    /// 200 unless it is given.
    #[serde(default)]
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub body: String,
    /// A body to send as JSON.
    #[serde(default)]
    pub json: Option<Value>,
}

/// A field of a run's record that a case can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Status,
    Error,
    Bootstrap,
    System,
    User,
    Rewrite,
    Skills,
    Sent,
    Deliveries,
    State,
    Result,
    Files,
    ToolCalls,
    AgentCalls,
    Requests,
    Content,
    IsError,
    Data,
    Denials,
    Printed,
}

/// What the call asked of its host.
#[derive(Debug, Default, Serialize)]
pub struct Effects {
    pub bootstrap: Vec<String>,
    pub system: Vec<String>,
    pub user: Vec<String>,
    pub rewrite: Option<String>,
    pub skills: Vec<String>,
    /// The text of each delivery that the user would see.
    pub sent: Vec<String>,
    pub deliveries: Vec<Sent>,
    pub result: Option<Value>,
    pub tool_calls: Vec<ToolCall>,
    pub agent_calls: Vec<AgentCall>,
    pub requests: Vec<Request>,
    pub denials: Vec<String>,
    /// Each tool, child or address that was asked for and has no scripted answer.
    pub unscripted: Vec<String>,
    /// The narrowest capabilities that allow what was done.
    pub used: Grants,
    /// What it asked `ctx.capability` about, and held.
    pub checked: Grants,
}

#[derive(Debug, Serialize)]
pub struct Sent {
    pub kind: DeliveryKind,
    pub text: String,
    pub artifacts: Vec<SentFile>,
    pub history_policy: HistoryPolicy,
    pub history_text: String,
    pub visible: bool,
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct SentFile {
    pub kind: ArtifactKind,
    pub filename: String,
    pub media_type: String,
    pub url: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct AgentCall {
    pub core: String,
    pub text: String,
    pub context: Vec<String>,
    pub spawned: bool,
}

#[derive(Debug, Serialize)]
pub struct Request {
    pub method: String,
    pub url: String,
    /// By names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The body's value, if it is JSON.
    pub json: Option<Value>,
}

pub(crate) struct Script {
    given: Given,
    pub state: Mutex<State>,
    /// Whether a request without a scripted answer goes to the network.
    is_online: bool,
    pub effects: Mutex<Effects>,
    /// Which of the HTTP answers have been given.
    answered: Mutex<Vec<bool>>,
}

impl Script {
    pub fn new(given: &Given, is_online: bool) -> Arc<Self> {
        let (state, answered) = (Mutex::new(given.state.clone()), Mutex::new(vec![false; given.http.len()]));
        Arc::new(Self { given: given.clone(), state, is_online, effects: Mutex::default(), answered })
    }

    fn scope(&self, scope: StateScope) -> MappedMutexGuard<'_, Map<String, Value>> {
        MutexGuard::map(self.state.lock(), |state| match scope {
            StateScope::Core => &mut state.core,
            StateScope::Session => &mut state.session,
        })
    }

    fn unscripted(&self, what: String, key: &str) -> String {
        let message = format!("{what} has no scripted answer; add one under `{key}` in the case's `given`");
        self.effects.lock().unscripted.push(message.clone());
        message
    }

    fn note_child(&self, request: &ChildRequest, spawned: bool) {
        let (core, text, context) = (request.core.clone(), request.text.clone(), request.context.clone());
        self.effects.lock().agent_calls.push(AgentCall { core, text, context, spawned });
    }

    fn exchange(&self, request: &HttpRequest) -> Option<&Exchange> {
        let fitting = self.given.http.iter().enumerate().filter(|(_, exchange)| {
            normal(&request.url).starts_with(&normal(&exchange.url))
                && exchange.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&request.method))
        });
        let mut answered = self.answered.lock();
        let (index, exchange) = fitting.clone().find(|&(index, _)| !answered[index]).or(fitting.clone().next_back())?;
        answered[index] = true;
        Some(exchange)
    }
}

/// One spelling for each address, since some clients write out the default port.
fn normal(address: &str) -> String {
    Url::parse(address).map_or_else(|_| address.to_owned(), String::from)
}

impl PromptHost for Script {
    fn add_bootstrap(&self, text: String) {
        self.effects.lock().bootstrap.push(text);
    }

    fn add_context(&self, section: Section, text: String, _keep: bool) {
        match section {
            Section::System => self.effects.lock().system.push(text),
            Section::User => self.effects.lock().user.push(text),
        }
    }

    fn rewrite_input(&self, text: String) {
        self.effects.lock().rewrite = Some(text);
    }

    fn activate_skill(&self, name: String) {
        self.effects.lock().skills.push(name);
    }
}

#[async_trait]
impl DeliveryHost for Script {
    async fn deliver(&self, delivery: Delivery, options: DeliveryOptions) -> Result<(), HostError> {
        let Delivery { kind, text, artifacts, metadata, .. } = delivery;
        let artifacts = artifacts.into_iter().map(|file| SentFile {
            kind: file.kind,
            filename: file.filename,
            media_type: file.media_type,
            url: file.url,
        });
        let DeliveryOptions { policy: history_policy, visible, history_text, .. } = options;
        let mut effects = self.effects.lock();
        effects.sent.extend(visible.then(|| text.clone()));
        let artifacts = artifacts.collect();
        effects.deliveries.push(Sent { kind, text, artifacts, history_policy, history_text, visible, metadata });
        Ok(())
    }
}

#[async_trait]
impl HistoryHost for Script {
    async fn history(&self, limit: usize, roles: &[MessageRole]) -> Result<Vec<HistoryMessage>, HostError> {
        let messages = self.given.history.iter().zip(1..).map(|(message, number)| HistoryMessage {
            id: format!("message_{number}"),
            role: match message.role {
                Speaker::User => MessageRole::User,
                Speaker::Assistant => MessageRole::Assistant,
                Speaker::Tool => MessageRole::Tool,
            },
            content: message.content.clone(),
            turn_id: None,
            created_at: GIVEN_TIME.into(),
            step_id: None,
            tool_call_id: None,
            tool_calls: Vec::new(),
            visible: true,
            model_visible: true,
            tool_name: message.tool_name.clone(),
            is_error: None,
        });
        let mut messages: Vec<_> = messages.filter(|message| roles.contains(&message.role)).collect();
        Ok(messages.split_off(messages.len().saturating_sub(limit)))
    }
}

#[async_trait]
impl StateHost for Script {
    async fn state_get(&self, scope: StateScope, key: &str) -> Result<Option<Value>, HostError> {
        Ok(demiurge_store::find_in(&self.scope(scope), key))
    }

    async fn state_snapshot(&self, scope: StateScope) -> Result<Map<String, Value>, HostError> {
        Ok(self.scope(scope).clone())
    }

    async fn state_write(&self, scope: StateScope, key: &str, change: StateChange) -> Result<Value, HostError> {
        let (op, operand) = match change {
            StateChange::Set(value) => (StateOp::Set, value),
            StateChange::Merge(members) => (StateOp::Merge, members.into()),
            StateChange::Append(item) => (StateOp::Append, item),
        };
        demiurge_store::change_in(&mut self.scope(scope), op, key, operand).map_err(|error| match error {
            demiurge_store::Error::Invalid(cause) => HostError::Invalid(cause),
            other => HostError::Failed(other.to_string()),
        })
    }
}

impl OutputHost for Script {
    fn result(&self) -> Option<Value> {
        self.effects.lock().result.clone()
    }

    fn set_result(&self, value: Value) {
        match (&mut self.effects.lock().result, value) {
            (Some(Value::Object(members)), Value::Object(more)) => members.extend(more),
            (result, value) => *result = Some(value),
        }
    }
}

#[async_trait]
impl ToolsHost for Script {
    async fn call_tool(&self, name: String, arguments: Map<String, Value>, _clock: Clock) -> ToolResult {
        self.effects.lock().tool_calls.push(ToolCall { name: name.clone(), arguments });
        let (content, is_error, data) = match self.given.tools.get(&name).cloned() {
            Some(Answer::Text(content)) => (content, false, None),
            Some(Answer::Full { content, is_error, data, .. }) => (content, is_error, data),
            None => (self.unscripted(format!("the tool `{name}`"), "tools"), true, None),
        };
        ToolResult { content, is_error, data, ..ToolResult::default() }
    }
}

#[async_trait]
impl AgentsHost for Script {
    async fn run_agent(&self, request: ChildRequest) -> Result<ChildResult, HostError> {
        self.note_child(&request, false);
        let (content, result) = match self.given.agents.get(&request.core).cloned() {
            Some(Answer::Text(content)) => (content, None),
            Some(Answer::Full { content, is_error: true, .. }) => return Err(HostError::Failed(content)),
            Some(Answer::Full { content, result, .. }) => (content, result),
            None => return Err(HostError::Failed(self.unscripted(format!("the core `{}`", request.core), "agents"))),
        };
        let (session_id, turn_id) = ("child_session".into(), "child_turn".into());
        Ok(ChildResult { content, result, core_id: request.core, session_id, turn_id, ..ChildResult::default() })
    }

    async fn spawn_agent(&self, request: ChildRequest) -> Result<ChildHandle, HostError> {
        self.note_child(&request, true);
        Ok(ChildHandle { task_id: "child_task".into(), core_id: request.core, session_id: "child_session".into() })
    }
}

impl HttpHost for Script {
    fn answer_http(&self, request: &HttpRequest) -> Option<Result<HttpResponse, HostError>> {
        self.effects.lock().requests.push(Request {
            method: request.method.clone(),
            url: normal(&request.url),
            headers: request.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect(),
            body: String::from_utf8_lossy(&request.body).into_owned(),
            json: serde_json::from_slice(&request.body).ok(),
        });
        let Some(exchange) = self.exchange(request) else {
            let what = format!("{} {}", request.method, normal(&request.url));
            return (!self.is_online).then(|| Err(HostError::Failed(self.unscripted(what, "http"))));
        };
        let mut headers: Vec<_> = exchange.headers.clone().into_iter().collect();
        if exchange.json.is_some() && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            headers.push(("content-type".into(), "application/json".into()));
        }
        let body = exchange.json.as_ref().map_or_else(|| exchange.body.clone(), Value::to_string).into_bytes();
        Some(Ok(HttpResponse { status: exchange.status.unwrap_or(200), headers, body }))
    }
}

impl Auditor for Script {
    fn audit(&self, event: AuditEvent) {
        let mut effects = self.effects.lock();
        match event.denial {
            Some(denial) => effects.denials.push(denial),
            None if event.target.is_empty() => effects.checked.extend(event.capability),
            None => effects.used.extend(event.capability),
        }
    }
}
