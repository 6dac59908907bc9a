//! What the sandbox asks of whoever starts a call. The sandbox decides which of it a guest can reach.

use std::path::Path;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::wit::types::{ChildRequest, Message, MessageRole, Refusal, RefusalKind, StateChange};
use crate::wit::{agents_spawn, delivery, http, prompt, session, turn};
use crate::{Clock, Interface};

pub type Answer<T> = Result<T, Refusal>;

/// Work that has passed its checks, and goes on while the guest does.
pub type Started<T> = Answer<BoxFuture<'static, Answer<T>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateScope {
    Core,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileUse {
    pub writing: bool,
    /// Whether the guest treats the path as a folder.
    pub is_folder: bool,
}

/// What stood in the way of a file operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// The path is in a mount that is closed, or not writable.
    Ungranted,
    /// The path is in no mount.
    Outside,
    Sensitive,
    Link,
    Quota,
}

/// The host's side of the interfaces in `wit/`, for one call. JSON passes as text, which the guest may have malformed.
#[async_trait]
pub trait Ctx: Send + Sync {
    fn can(&self, capability: &str) -> bool;
    fn require(&self, capability: &str) -> Answer<()>;
    fn require_target(&self, name: &str, target: Option<&str>) -> Answer<()>;
    fn missed_variable(&self, name: &str, required: bool) -> String;
    /// An import found nothing. It is refused if a library of that name is hidden from the guest.
    fn missed_library(&self, name: &str) -> Answer<()>;
    /// The guest called an interface that its component lacks, and was ended. Gives the cause to report.
    fn called_absent(&self, interface: Interface) -> String;
    fn used_file(&self, path: &Path, how: FileUse);
    fn refused_file(&self, path: &Path, how: FileUse, barrier: Barrier) -> Refusal;

    fn session(&self) -> session::Facts;
    fn turn(&self) -> turn::Facts;
    fn text(&self) -> String;
    fn attachments(&self) -> Vec<String>;
    fn response_text(&self) -> String;
    fn turn_result(&self) -> Option<String>;

    fn add_bootstrap(&self, text: String) -> Answer<()>;
    fn add_context(&self, section: prompt::Section, text: String, keep: Option<bool>) -> Answer<()>;
    fn rewrite_input(&self, text: String) -> Answer<()>;
    fn activate_skill(&self, name: String) -> Answer<()>;
    fn set_result(&self, value: String) -> Answer<()>;
    async fn deliver(&self, request: delivery::Request) -> Answer<String>;
    async fn history(&self, limit: u32, roles: Vec<MessageRole>, with_tools: bool) -> Answer<Vec<Message>>;

    async fn state_get(&self, scope: StateScope, key: String) -> Answer<Option<String>>;
    async fn state_snapshot(&self, scope: StateScope) -> Answer<String>;
    async fn state_write(&self, scope: StateScope, key: String, change: StateChange) -> Answer<Option<String>>;

    fn call_tool(&self, name: String, arguments: String, clock: Clock) -> Started<String>;
    fn run_agent(&self, request: ChildRequest, clock: Clock) -> Started<String>;
    async fn spawn_agent(&self, request: ChildRequest) -> Answer<agents_spawn::Handle>;
    fn fetch(&self, request: http::Request) -> Started<http::Response>;
}

impl RefusalKind {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { kind: self, message: message.to_string() }
    }
}
