//! The trait that every channel implements, and the channels that are open.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use demiurge_agent::Artifact;
use parking_lot::RwLock;
use serde_json::{Value, json};

use crate::context::{self, Quoted};
use crate::inbox::{AcceptError, Inbox};
use crate::message::{Inbound, Outbound, Route};

/// One service. It decides who is admitted and how text is shown; queues, retries and sessions are not its concern.
#[async_trait]
pub trait Channel: Send + Sync {
    fn features(&self) -> Features;

    /// Hands admitted messages to `inbox`, and acknowledges each to the service only once that has returned.
    /// The gateway stops it by dropping the future. If it returns, it is called again after a pause.
    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError>;

    /// Where [`Features::longest_text`] is set, `message` holds text within it or one artifact, never both.
    async fn send(&self, message: &Outbound) -> Result<(), ChannelError>;

    /// Fetches a file that `receive` gave as remote.
    async fn download(&self, _locator: &str) -> Result<Vec<u8>, ChannelError> {
        Err(ChannelError::Refused("this channel has no files to fetch".into()))
    }

    /// Fetches a message that `receive` gave as a reference. It is in the place that `route` leads to.
    async fn quoted(&self, _route: &Route, _id: &str) -> Result<Quoted, ChannelError> {
        Err(ChannelError::Refused("this channel has no messages to fetch".into()))
    }

    /// Who sent a message that came in a group, or nothing if they turn out to be alone with the bot.
    async fn speaker(&self, message: &Inbound) -> Option<String> {
        Some(context::person(message.sender_name.as_deref(), &message.sender))
    }

    /// How to write to a person who has not written first, where the service has a way.
    fn direct_route(&self, _sender: &str) -> Option<Route> {
        None
    }

    /// Whether the settings, as they now are, admit the sender of this earlier message in its place, and give a way to
    /// write there unasked. Reminders depend on it.
    fn reaches(&self, _message: &Inbound) -> bool {
        false
    }

    /// Shows for some seconds that an answer is being written.
    async fn typing(&self, _route: &Route) {}
}

/// What a service can do, which decides how the gateway writes to it.
#[derive(Clone, Copy)]
pub struct Features {
    /// In UTF-16 units of Markdown, with room for what rendering adds. Without one, a delivery is sent whole.
    pub longest_text: Option<usize>,
    /// What to tell people to type before a command: some clients keep `/` for themselves.
    pub command_prefix: char,
    /// Whether someone is watching, so that progress is worth sending and a new message may interrupt.
    pub is_live: bool,
    pub shows_typing: bool,
    /// Whether an artifact may be sent by URL. Otherwise it becomes a link.
    pub takes_urls: bool,
    /// Whether the notice of a summary goes inside the reply, for a program that takes the next delivery as its answer.
    pub attaches_notices: bool,
}

impl Features {
    pub const CHAT: Self = Self {
        longest_text: Some(3500),
        command_prefix: '!',
        is_live: true,
        shows_typing: false,
        takes_urls: false,
        attaches_notices: false,
    };
}

pub struct Ready {
    pub channel: Arc<dyn Channel>,
    pub operators: Vec<String>,
    /// False for a channel that is not enabled, and that only schedules deliver to.
    pub receives: bool,
}

/// The channels that can be sent to, by name. A reload may replace one at any time, so it is looked up for each use.
#[derive(Default)]
pub struct Registry(RwLock<HashMap<String, Arc<Ready>>>);

impl Registry {
    pub fn insert(&self, name: &str, ready: Ready) {
        self.0.write().insert(name.to_owned(), Arc::new(ready));
    }

    pub fn remove(&self, name: &str) {
        self.0.write().remove(name);
    }

    pub fn get(&self, name: &str) -> Option<Arc<Ready>> {
        self.0.read().get(name).cloned()
    }

    pub fn features(&self, name: &str) -> Features {
        self.get(name).map_or(Features::CHAT, |ready| ready.channel.features())
    }

    pub fn is_operator(&self, name: &str, sender: &str) -> bool {
        self.get(name).is_some_and(|ready| ready.operators.iter().any(|operator| operator == sender))
    }
}

/// These are logged, so they never hold a credential, or an address that contains one.
#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    /// Worth another try.
    #[error("{0}")]
    Failed(String),
    #[error("the service asks for a pause of {} s", .0.as_secs())]
    Throttled(Duration),
    /// Its settings are being changed, or have a fault.
    #[error("the channel is not set up")]
    NotSetUp,
    /// The same request would be refused again.
    #[error("{0}")]
    Refused(String),
}

impl From<reqwest::Error> for ChannelError {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(format!("the request failed: {}", demiurge_egress::cause(&error)))
    }
}

impl From<demiurge_egress::Error> for ChannelError {
    fn from(error: demiurge_egress::Error) -> Self {
        use demiurge_egress::Error::{Denied, Invalid, TooLarge};
        match error {
            Denied(_) | Invalid(_) | TooLarge { .. } => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<demiurge_store::Error> for ChannelError {
    fn from(error: demiurge_store::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The service still has the messages, and offers them again when the channel reconnects.
impl From<AcceptError> for ChannelError {
    fn from(error: AcceptError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The content of an artifact that the host holds.
pub async fn artifact_bytes(artifact: &Artifact) -> Result<Vec<u8>, ChannelError> {
    let path = artifact.path.as_deref().ok_or_else(|| ChannelError::Refused("the file has no stored copy".into()))?;
    tokio::fs::read(path).await.map_err(|error| ChannelError::Refused(format!("cannot read the stored file: {error}")))
}

/// An artifact as JSON, with its address or its content in base64.
pub async fn described(artifact: &Artifact) -> Result<Value, ChannelError> {
    let mut described =
        json!({"kind": artifact.kind, "filename": artifact.filename, "media_type": artifact.media_type});
    match &artifact.url {
        Some(url) => described["url"] = url.as_str().into(),
        None => described["data"] = STANDARD.encode(artifact_bytes(artifact).await?).into(),
    }
    Ok(described)
}

/// Whether allow lists, each given with the id that it is about, admit someone: one at least must be set, and
/// every one that is set must hold its id.
pub fn admitted(lists: &[(&[String], &str)]) -> bool {
    let mut set = lists.iter().filter(|(list, _)| !list.is_empty()).peekable();
    set.peek().is_some() && set.all(|(list, id)| list.iter().any(|entry| entry == id))
}
