//! The host's side of `ctx` for one call. A file here checks the targets and sizes of one kind of request.
//!
//! Whether the guest can make a request at all was settled when its component was chosen.

mod agents;
mod artifact;
mod audit;
mod capability;
mod delivery;
mod files;
mod history;
mod http;
mod prompt;
mod state;
mod tools;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use demiurge_egress::LentSecret;
use demiurge_sandbox::wit::types::{ChildRequest, Message, MessageRole, Refusal, RefusalKind, StateChange};
use demiurge_sandbox::{Answer, Barrier, Clock, Ctx, FileUse, Interface, Started, StateScope, wit};
use demiurge_surface::{Component, Core, Size};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::code::Prepared;
use crate::runner::Shared;
use crate::{Call, Host, HostError, Role, Scene};

/// How many of one call's tools, children and requests run at once. The others wait their turn.
const MOST_AT_ONCE: usize = 16;

pub(crate) struct Guest {
    this: Weak<Guest>,
    runner: Arc<Shared>,
    core: Arc<Core>,
    component: Arc<Component>,
    prepared: Arc<Prepared>,
    role: Role,
    scene: Arc<Scene>,
    text: Mutex<String>,
    response: String,
    lent: Vec<LentSecret>,
    /// None while an entrypoint is checked, in an instance with none of the interfaces that need it.
    host: Option<Arc<dyn Host>>,
    trail: Mutex<audit::Trail>,
    at_once: Semaphore,
    context: Allowance,
    delivered: Allowance,
    deliveries: AtomicUsize,
    artifacts: Allowance,
}

/// Bytes that one call may use up.
struct Allowance {
    limit: Size,
    used: AtomicUsize,
    what: &'static str,
    setting: &'static str,
}

impl Allowance {
    fn new(limit: Size, what: &'static str, setting: &'static str) -> Allowance {
        Allowance { limit, used: AtomicUsize::new(0), what, setting }
    }

    fn spend(&self, bytes: usize) -> Answer<()> {
        let within = |used: usize| used.checked_add(bytes).filter(|total| *total <= self.limit.bytes());
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map(drop).map_err(|_| {
            RefusalKind::Failed
                .because(format!("one call may have at most {} of {} ({})", self.limit, self.what, self.setting))
        })
    }
}

impl From<HostError> for Refusal {
    fn from(error: HostError) -> Refusal {
        match error {
            HostError::Invalid(message) => RefusalKind::Invalid.because(message),
            HostError::Failed(message) => RefusalKind::Failed.because(message),
        }
    }
}

fn parse<T: DeserializeOwned>(json: &str, what: &str) -> Answer<T> {
    serde_json::from_str(json).map_err(|error| RefusalKind::Invalid.because(format!("{what} cannot be used: {error}")))
}

/// A guest's text, cut to a length that is fit for a message or the audit.
fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

impl Guest {
    pub fn new(
        runner: Arc<Shared>,
        call: &Call<'_>,
        prepared: Arc<Prepared>,
        lent: Vec<LentSecret>,
        host: Option<Arc<dyn Host>>,
    ) -> Arc<Guest> {
        let loaded = call.core.slots.iter().chain(&call.core.tools).find(|one| std::ptr::eq(&***one, call.component));
        Arc::new_cyclic(|this| Guest {
            this: this.clone(),
            core: call.core.clone(),
            component: loaded.cloned().unwrap_or_else(|| Arc::new(call.component.clone())),
            prepared,
            role: call.role,
            scene: call.scene.clone(),
            text: Mutex::new(call.text.to_owned()),
            response: call.response.to_owned(),
            lent,
            host,
            trail: Mutex::default(),
            at_once: Semaphore::new(MOST_AT_ONCE),
            context: Allowance::new(runner.limits.call_context, "context", "limits.call_context"),
            delivered: Allowance::new(runner.limits.call_context, "text to send", "limits.call_context"),
            deliveries: AtomicUsize::new(0),
            artifacts: Allowance::new(runner.limits.call_writes, "files to send", "limits.call_writes"),
            runner,
        })
    }

    fn host(&self) -> Answer<&Arc<dyn Host>> {
        self.host.as_ref().ok_or_else(|| RefusalKind::Failed.because("this call is part of no turn"))
    }

    /// Work that goes on while the guest does.
    fn start<T, F>(&self, work: impl FnOnce(Arc<Guest>) -> F + Send + 'static) -> Started<T>
    where
        F: Future<Output = Answer<T>> + Send,
    {
        let this = self.this.upgrade().ok_or_else(|| RefusalKind::Failed.because("the call has ended"))?;
        Ok(Box::pin(async move {
            let _turn = this.at_once.acquire().await;
            work(this.clone()).await
        }))
    }
}

#[async_trait]
impl Ctx for Guest {
    fn can(&self, capability: &str) -> bool {
        capability::can(self, capability)
    }

    fn require(&self, capability: &str) -> Answer<()> {
        capability::require(self, capability)
    }

    fn require_target(&self, name: &str, target: Option<&str>) -> Answer<()> {
        capability::require_target(self, name, target)
    }

    fn missed_variable(&self, name: &str, required: bool) -> String {
        capability::missed_variable(self, name, required)
    }

    fn missed_library(&self, name: &str) -> Answer<()> {
        capability::missed_library(self, name)
    }

    fn called_absent(&self, interface: Interface) -> String {
        capability::called_absent(self, interface)
    }

    fn used_file(&self, path: &Path, how: FileUse) {
        files::used(self, path, how);
    }

    fn refused_file(&self, path: &Path, how: FileUse, barrier: Barrier) -> Refusal {
        files::refused(self, path, how, barrier)
    }

    fn session(&self) -> wit::session::Facts {
        wit::session::Facts {
            session_id: self.scene.session_id.clone(),
            core_id: self.core.id.clone(),
            core_revision: self.scene.core_revision.clone(),
            workspace: self.scene.workspace.to_string_lossy().into(),
            session_root: self.scene.session_dir.to_string_lossy().into(),
        }
    }

    fn turn(&self) -> wit::turn::Facts {
        let Scene { turn_id, metadata, sender, .. } = &*self.scene;
        wit::turn::Facts {
            turn_id: turn_id.clone(),
            metadata: serde_json::Value::from(metadata.clone()).to_string(),
            channel: sender.channel.clone(),
            sender_id: sender.id.clone(),
            sender_name: sender.name.clone(),
            sender_is_operator: sender.operator,
        }
    }

    fn text(&self) -> String {
        self.text.lock().clone()
    }

    fn attachments(&self) -> Vec<String> {
        self.scene.attachments.iter().map(ToString::to_string).collect()
    }

    fn response_text(&self) -> String {
        self.response.clone()
    }

    fn turn_result(&self) -> Option<String> {
        Some(self.host.as_ref()?.result()?.to_string())
    }

    fn add_bootstrap(&self, text: String) -> Answer<()> {
        prompt::add_bootstrap(self, &text)
    }

    fn add_context(&self, section: wit::prompt::Section, text: String, keep: Option<bool>) -> Answer<()> {
        prompt::add_context(self, section, &text, keep)
    }

    fn rewrite_input(&self, text: String) -> Answer<()> {
        prompt::rewrite(self, text)
    }

    fn activate_skill(&self, name: String) -> Answer<()> {
        prompt::activate_skill(self, name)
    }

    fn set_result(&self, value: String) -> Answer<()> {
        self.context.spend(value.len())?;
        self.host()?.set_result(parse(&value, "the result")?);
        Ok(())
    }

    async fn deliver(&self, request: wit::delivery::Request) -> Answer<String> {
        delivery::send(self, request).await
    }

    async fn history(&self, limit: u32, roles: Vec<MessageRole>, with_tools: bool) -> Answer<Vec<Message>> {
        history::recent(self, limit, &roles, with_tools).await
    }

    async fn state_get(&self, scope: StateScope, key: String) -> Answer<Option<String>> {
        state::get(self, scope, &key).await
    }

    async fn state_snapshot(&self, scope: StateScope) -> Answer<String> {
        state::snapshot(self, scope).await
    }

    async fn state_write(&self, scope: StateScope, key: String, change: StateChange) -> Answer<Option<String>> {
        state::write(self, scope, &key, change).await
    }

    fn call_tool(&self, name: String, arguments: String, clock: Clock) -> Started<String> {
        tools::call(self, name, &arguments, clock)
    }

    fn run_agent(&self, request: ChildRequest, clock: Clock) -> Started<String> {
        agents::run(self, request, clock)
    }

    async fn spawn_agent(&self, request: ChildRequest) -> Answer<wit::agents_spawn::Handle> {
        agents::spawn(self, request).await
    }

    fn fetch(&self, request: wit::http::Request) -> Started<wit::http::Response> {
        http::fetch(self, request)
    }
}
