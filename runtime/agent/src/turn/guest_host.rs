//! The turn, as one call of a slot or an authored tool reaches it.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_ctx::clients::agents::{AgentsHost, ChildHandle, ChildRequest, ChildResult};
use demiurge_ctx::clients::delivery::{Delivery, DeliveryHost, DeliveryOptions};
use demiurge_ctx::clients::history::{HistoryHost, HistoryMessage, MessageRole};
use demiurge_ctx::clients::http::HttpHost;
use demiurge_ctx::clients::output::OutputHost;
use demiurge_ctx::clients::prompt::{PromptHost, Section};
use demiurge_ctx::clients::state::{StateChange, StateHost};
use demiurge_ctx::clients::tools::ToolsHost;
use demiurge_ctx::{AuditEvent, Auditor, Clock, HostError, ToolResult};
use demiurge_grants::{HistoryPolicy, Lane, Name, StateScope};
use demiurge_store::{AuditEntry, Fragment, Message, Role, Scope, StateOp, Verdict};
use demiurge_surface::Component;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::Turn;
use super::gate::Arguments;
use super::origin::Caller;
use crate::error::{Error, suggestion};

pub(super) struct GuestHost {
    turn: Arc<Turn>,
    component: Arc<Component>,
    /// For a tool, the lane of the slot that called it.
    lane: Lane,
    /// What the call has put in the prompt.
    fragments: Mutex<Vec<Fragment>>,
}

impl GuestHost {
    pub fn new(turn: Arc<Turn>, component: Arc<Component>, lane: Lane) -> Self {
        Self { turn, component, lane, fragments: Mutex::default() }
    }

    pub(super) fn component(&self) -> &Component {
        &self.component
    }

    pub(super) fn take_fragments(&self) -> Vec<Fragment> {
        std::mem::take(&mut self.fragments.lock())
    }

    fn added(&self, role: &str, text: String) {
        self.fragments.lock().push(Fragment { role: role.into(), text });
    }

    fn caller(&self, clock: Option<Clock>) -> Caller {
        Caller::Guest { component: self.component.clone(), lane: self.lane, clock }
    }

    fn scope(&self, scope: StateScope) -> Scope {
        match scope {
            StateScope::Core => Scope::Core(self.turn.core.id.clone()),
            StateScope::Session => Scope::Session(self.turn.info.session_id.clone()),
        }
    }
}

impl PromptHost for GuestHost {
    fn add_bootstrap(&self, text: String) {
        self.added("bootstrap", text);
    }

    fn add_context(&self, section: Section, text: String, keep: bool) {
        self.added(if section == Section::System { "system" } else { "user" }, text.clone());
        self.turn.slots.state.lock().prompt.add(section, text, keep);
    }

    fn rewrite_input(&self, text: String) {
        self.added("rewrite", text.clone());
        self.turn.slots.state.lock().prompt.rewrite(text);
    }

    fn activate_skill(&self, name: String) {
        let core = &self.turn.core;
        match core.skill(&name) {
            Some(skill) => {
                self.added("skill", skill.name.clone());
                self.turn.slots.state.lock().prompt.activate(skill);
            }
            None => {
                let hint = suggestion(&name, core.skills.iter().map(|skill| skill.name.as_str()));
                self.turn
                    .note(format!("{} activated the skill `{name}`, which does not exist{hint}", self.component.path));
            }
        }
    }
}

#[async_trait]
impl DeliveryHost for GuestHost {
    async fn deliver(&self, delivery: Delivery, mut options: DeliveryOptions) -> Result<(), HostError> {
        // A parallel slot cannot write the history through a tool either.
        if self.lane == Lane::Parallel {
            options.policy = HistoryPolicy::Transient;
        }
        self.turn.send(&self.component.path, delivery, options);
        Ok(())
    }
}

#[async_trait]
impl HistoryHost for GuestHost {
    async fn history(&self, limit: usize, roles: &[MessageRole]) -> Result<Vec<HistoryMessage>, HostError> {
        let found = self.turn.record.recent(limit, |message| roles.contains(&role(message))).map_err(store_error)?;
        Ok(found.into_iter().map(summary).collect())
    }
}

#[async_trait]
impl StateHost for GuestHost {
    async fn state_get(&self, scope: StateScope, key: &str) -> Result<Option<Value>, HostError> {
        self.turn.runtime.store().read(|view| view.state(&self.scope(scope), key)).map_err(store_error)
    }

    async fn state_snapshot(&self, scope: StateScope) -> Result<Map<String, Value>, HostError> {
        self.turn.runtime.store().read(|view| view.state_snapshot(&self.scope(scope))).map_err(store_error)
    }

    async fn state_write(&self, scope: StateScope, key: &str, change: StateChange) -> Result<Value, HostError> {
        let (op, operand) = match change {
            StateChange::Set(value) => (StateOp::Set, value),
            StateChange::Merge(members) => (StateOp::Merge, members.into()),
            StateChange::Append(item) => (StateOp::Append, item),
        };
        let (scope, key) = (self.scope(scope), key.to_owned());
        let (store, limits) = (self.turn.runtime.store(), (&self.turn.runtime.config().limits).into());
        store.write(move |tx| tx.change_state(&scope, op, &key, operand, limits)).await.map_err(store_error)
    }
}

impl OutputHost for GuestHost {
    fn result(&self) -> Option<Value> {
        self.turn.slots.state.lock().result.clone()
    }

    fn set_result(&self, value: Value) {
        match (&mut self.turn.slots.state.lock().result, value) {
            (Some(Value::Object(members)), Value::Object(more)) => members.extend(more),
            (result, value) => *result = Some(value),
        }
    }
}

#[async_trait]
impl ToolsHost for GuestHost {
    async fn call_tool(&self, name: String, arguments: Map<String, Value>, clock: Clock) -> ToolResult {
        let caller = self.caller(Some(clock));
        self.turn.call_tool(&caller, &name, Arguments::Parsed(arguments.into())).await.result
    }
}

#[async_trait]
impl AgentsHost for GuestHost {
    async fn run_agent(&self, request: ChildRequest) -> Result<ChildResult, HostError> {
        self.turn.run_child(&self.caller(None), request).await.map_err(host_error)
    }

    async fn spawn_agent(&self, request: ChildRequest) -> Result<ChildHandle, HostError> {
        let core_id = request.core.clone();
        let task = self.turn.spawn_child(&self.caller(None), request, true).await.map_err(host_error)?;
        Ok(ChildHandle { task_id: task.id, core_id, session_id: task.child_session.unwrap_or_default() })
    }
}

impl HttpHost for GuestHost {}

impl Auditor for GuestHost {
    fn audit(&self, event: AuditEvent) {
        let verdict = if event.denial.is_some() { Verdict::Denied } else { Verdict::Allowed };
        // The gate audits a call that reaches it, with its target and who approved it.
        if verdict == Verdict::Allowed && event.capability.as_ref().is_some_and(|used| used.name() == Name::ToolCall) {
            return;
        }
        let action = event.capability.map_or_else(|| "access".into(), |capability| capability.to_string());
        let entry = AuditEntry::new(&self.component.path, action, event.target, verdict);
        self.turn.record.audit(AuditEntry { detail: event.denial, ..entry });
    }
}

fn role(message: &Message) -> MessageRole {
    match message.role {
        Role::User => MessageRole::User,
        Role::Assistant => MessageRole::Assistant,
        Role::Tool => MessageRole::Tool,
    }
}

fn summary(message: Message) -> HistoryMessage {
    let call = |call: &demiurge_store::ToolCall| {
        let arguments: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
        json!({"id": call.id, "name": call.name, "arguments": arguments}).to_string()
    };
    HistoryMessage {
        role: role(&message),
        created_at: message.at.to_string(),
        step_id: message.step.map(|step| format!("{}_step_{step}", message.turn)),
        tool_calls: message.tool_calls.iter().map(call).collect(),
        is_error: (message.role == Role::Tool).then_some(message.is_error),
        id: message.id,
        content: message.text,
        turn_id: Some(message.turn),
        tool_call_id: message.tool_call_id,
        visible: message.visible,
        model_visible: message.model_visible,
        tool_name: message.tool_name,
    }
}

fn store_error(error: demiurge_store::Error) -> HostError {
    match error {
        demiurge_store::Error::Invalid(why) => HostError::Invalid(why),
        error => HostError::Failed(error.to_string()),
    }
}

fn host_error(error: Error) -> HostError {
    match error {
        Error::Refused(_) | Error::Faults(_) => HostError::Invalid(error.to_string()),
        error => HostError::Failed(error.to_string()),
    }
}
