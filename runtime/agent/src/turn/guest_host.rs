//! The turn, as one call of a slot, an authored tool or a command reaches it.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_ctx::clients::agents::{AgentsHost, ChildHandle, ChildRequest, ChildResult};
use demiurge_ctx::clients::delivery::{Delivery, DeliveryHost, DeliveryOptions};
use demiurge_ctx::clients::effects::EffectsHost;
use demiurge_ctx::clients::history::{HistoryHost, HistoryMessage, MessageRole};
use demiurge_ctx::clients::http::HttpHost;
use demiurge_ctx::clients::marks::{Marked, MarksHost};
use demiurge_ctx::clients::output::{OutputHost, merge_result};
use demiurge_ctx::clients::prompt::{PromptHost, Section};
use demiurge_ctx::clients::state::StateHost;
use demiurge_ctx::clients::tools::ToolsHost;
use demiurge_ctx::clients::turn::TurnHost;
use demiurge_ctx::{AuditEvent, Auditor, Clock, Effects, HostError, TokenUsage, ToolCall, ToolResult};
use demiurge_grants::flow::Marks;
use demiurge_grants::{HistoryPolicy, Lane, Name, Root, StateScope, Target};
use demiurge_store::{AuditEntry, Fragment, Message, Role, Scope, StateOp, StatePath, Verdict};
use demiurge_surface::{Component, Core};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::Turn;
use super::gate::Arguments;
use super::marks::words_of;
use super::origin::Caller;
use crate::error::{Error, suggestion};

pub(super) struct GuestHost {
    pub turn: Arc<Turn>,
    /// The turn's, or for a hook in a child's turn, that of the caller whose hook it is.
    pub core: Arc<Core>,
    pub component: Arc<Component>,
    /// For a tool, the lane of the slot that called it.
    pub lane: Lane,
    /// What the call has put in the prompt.
    fragments: Mutex<Vec<Fragment>>,
    effects: Mutex<Effects>,
    /// The tool call that a `before_tool` or `after_tool` slot runs around.
    hooked: Option<ToolCall>,
    within: Option<Arc<Caller>>,
    /// The marks of what the call has read by its own grants. The session takes them if the call adds any text.
    read: Mutex<Marks>,
}

impl GuestHost {
    pub fn new(turn: Arc<Turn>, component: Arc<Component>, lane: Lane) -> Self {
        let (fragments, effects, hooked, within, read) = Default::default();
        Self { core: turn.core.clone(), turn, component, lane, fragments, effects, hooked, within, read }
    }

    pub fn of(self, core: Arc<Core>) -> Self {
        Self { core, ..self }
    }

    /// For a tool or a hook, names who made the call that it runs in.
    pub fn within(self, caller: &Caller) -> Self {
        Self { within: Some(Arc::new(caller.clone())), ..self }
    }

    pub fn nesting(&self) -> usize {
        self.within.iter().flat_map(|caller| caller.components()).count()
    }

    pub fn has_read_workspace(&self) -> bool {
        self.read.lock().is_private()
    }

    /// Call this before any text of the guest's can reach the model or the history.
    pub fn mark_words(&self) {
        let marks = words_of(&self.component.trust).with(&self.read.lock());
        self.turn.record.mark(&marks);
    }

    /// Call this with text of the session's in hand, before giving it to the guest.
    async fn check_private(&self) -> Result<(), HostError> {
        let refusal =
            self.turn.private_refusal(&self.component.trust, &self.component.path).await.map_err(host_error)?;
        refusal.map_or(Ok(()), |refusal| Err(HostError::Denied(refusal)))
    }

    pub fn around(self, call: ToolCall) -> Self {
        Self { hooked: Some(call), ..self }
    }

    /// What the call asked for. It is to be acted on only if the call ended well.
    pub fn take_effects(&self) -> Effects {
        let effects = std::mem::take(&mut *self.effects.lock());
        let texts = [&effects.reply, &effects.output, &effects.denied, &effects.asked, &effects.replacement];
        if effects.arguments.is_some() || texts.iter().any(|text| text.is_some()) {
            self.mark_words();
        }
        effects
    }

    pub(super) fn take_fragments(&self) -> Vec<Fragment> {
        std::mem::take(&mut self.fragments.lock())
    }

    fn added(&self, role: &str, text: String) {
        self.mark_words();
        self.fragments.lock().push(Fragment { role: role.into(), text });
    }

    fn caller(&self, clock: Option<Clock>) -> Caller {
        let (within, read) = (self.within.clone(), self.read.lock().clone());
        Caller::Guest { component: self.component.clone(), lane: self.lane, clock, within, read }
    }

    fn scope(&self, scope: StateScope) -> Scope {
        match scope {
            StateScope::Core => Scope::Core(self.core.id.clone()),
            StateScope::Sender => Scope::sender(&self.core.id, &self.turn.info.sender.key()),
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
        // The model's words reach the user through the output slots alone, and so its code sends only files.
        if self.component.runs_model_code() && !delivery.text.is_empty() {
            return Err(HostError::Denied("run_python sends no text; print it, and put it in your reply".into()));
        }
        // A parallel slot cannot write the history through a tool either.
        if self.lane == Lane::Parallel || self.component.runs_model_code() {
            options.policy = HistoryPolicy::Transient;
        }
        // All that a child sends goes to its caller.
        if options.policy != HistoryPolicy::Transient || self.turn.origin.is_child() {
            self.mark_words();
        }
        self.turn.send(&self.component.path, delivery, options);
        Ok(())
    }
}

#[async_trait]
impl HistoryHost for GuestHost {
    async fn history(&self, limit: usize, roles: &[MessageRole]) -> Result<Vec<HistoryMessage>, HostError> {
        let found = self.turn.record.recent(limit, |message| roles.contains(&role(message)))?;
        self.check_private().await?;
        Ok(found.into_iter().map(summary).collect())
    }
}

#[async_trait]
impl StateHost for GuestHost {
    async fn state_get(&self, scope: StateScope, key: StatePath) -> Result<Option<Value>, HostError> {
        self.turn.runtime.store().read(|view| view.state(&self.scope(scope), key)).map_err(HostError::from)
    }

    async fn state_snapshot(&self, scope: StateScope) -> Result<Map<String, Value>, HostError> {
        self.turn.runtime.store().read(|view| view.state_snapshot(&self.scope(scope))).map_err(HostError::from)
    }

    async fn state_write(
        &self,
        scope: StateScope,
        key: StatePath,
        op: StateOp,
        operand: Value,
    ) -> Result<Value, HostError> {
        let scope = self.scope(scope);
        let (store, limits) = (self.turn.runtime.store(), (&self.turn.runtime.config().limits).into());
        store.write(move |tx| tx.change_state(&scope, op, key, operand, limits)).await.map_err(HostError::from)
    }
}

impl OutputHost for GuestHost {
    fn result(&self) -> Option<Value> {
        self.turn.slots.state.lock().result.clone()
    }

    fn set_result(&self, value: Value) {
        if self.turn.origin.is_child() {
            self.mark_words();
        }
        merge_result(&mut self.turn.slots.state.lock().result, value);
    }
}

#[async_trait]
impl ToolsHost for GuestHost {
    async fn call_tool(&self, name: String, arguments: Map<String, Value>, clock: Clock) -> ToolResult {
        let caller = self.caller(Some(clock));
        let result = self.turn.call_tool(&caller, &name, Arguments::Parsed(arguments.into())).await.result;
        let _paused = caller.pause_clock();
        match self.turn.private_refusal(&self.component.trust, &self.component.path).await {
            Ok(None) => result,
            Ok(Some(refusal)) => {
                self.turn
                    .user
                    .front
                    .warn(&format!("{} was not given the result of `{name}`: {refusal}", self.component.path));
                ToolResult::error(format!("The result is withheld, since {refusal}."))
            }
            Err(error) => ToolResult::error(error.to_string()),
        }
    }
}

#[async_trait]
impl AgentsHost for GuestHost {
    async fn run_agent(&self, request: ChildRequest) -> Result<ChildResult, HostError> {
        // A failure can quote the child too.
        let outcome = self.turn.run_child(&self.caller(None), request).await;
        self.check_private().await?;
        outcome.map_err(host_error)
    }

    async fn spawn_agent(&self, request: ChildRequest) -> Result<ChildHandle, HostError> {
        let core_id = request.core.clone();
        let task = self.turn.spawn_child(&self.caller(None), request, true).await.map_err(host_error)?;
        Ok(ChildHandle { task_id: task.id, core_id, session_id: task.child_session.unwrap_or_default() })
    }
}

impl HttpHost for GuestHost {}

impl TurnHost for GuestHost {
    fn model_name(&self) -> String {
        self.turn.model().name.clone()
    }

    fn usage(&self) -> TokenUsage {
        let tokens = self.turn.record.tokens();
        TokenUsage { input_tokens: tokens.input, output_tokens: tokens.output }
    }
}

impl MarksHost for GuestHost {
    fn marks(&self) -> Marked {
        let marks = self.turn.record.marks().with(&self.read.lock());
        Marked { untrusted: marks.is_untrusted(), private: marks.is_private() }
    }

    fn mark(&self, Marked { untrusted, private }: Marked) {
        self.turn.record.mark(&Marks::new(&format!("text from {}", self.component.path), untrusted, private));
    }
}

impl EffectsHost for GuestHost {
    fn effects(&self) -> &Mutex<Effects> {
        &self.effects
    }

    fn hooked(&self) -> Option<&ToolCall> {
        self.hooked.as_ref()
    }
}

impl Auditor for GuestHost {
    fn audit(&self, event: AuditEvent) {
        let verdict = if event.denial.is_some() { Verdict::Denied } else { Verdict::Allowed };
        if let Some(used) = event.capability.as_ref().filter(|_| verdict == Verdict::Allowed) {
            let is_workspace = !matches!(used.target(), Target::Folder(folder) if folder.root() != Root::Workspace);
            // A file that is opened for writing can be read as well. The private `/tmp` has no target.
            let is_file = used.name().implies(Name::FsRead) && is_workspace && !event.target.is_empty();
            let target = std::path::Path::new(&event.target).strip_prefix(&self.turn.info.workspace);
            let what = target.map_or(event.target.as_str().into(), std::path::Path::to_string_lossy);
            let what = format!("{what} through {}", self.component.path);
            self.read.lock().add(&Marks::new(&what, is_file || used.name() == Name::NetworkFetch, is_file));
            // The model's own code can act on what it has read before the call ends.
            if self.component.runs_model_code() {
                self.mark_words();
            }
        }
        // The gate audits a call that reaches it, with its target and who approved it.
        if verdict == Verdict::Allowed && event.capability.as_ref().is_some_and(|used| used.name() == Name::ToolCall) {
            return;
        }
        let action = event.capability.map_or_else(|| "access".into(), |capability| capability.to_string());
        let entry = AuditEntry::new(&self.component.path, action, event.target, verdict);
        let in_body =
            event.sent.filter(|sent| sent.body > 0).map(|sent| format!("{} bytes were in the body", sent.body));
        let (detail, bytes_sent) = (event.denial.or(in_body), event.sent.map(|sent| sent.whole));
        self.turn.record.audit(AuditEntry { detail, bytes_sent, ..entry });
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

fn host_error(error: Error) -> HostError {
    match error {
        Error::Refused(_) | Error::Faults(_) => HostError::Invalid(error.to_string()),
        error => HostError::Failed(error.to_string()),
    }
}
