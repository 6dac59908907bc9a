//! Messages between a channel and the conversations. They are stored as they are, so a field may only be added.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use demiurge_agent::{Artifact, DeliveryKind};
use demiurge_store::new_id;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Where on a channel a message goes. Slots never see it, since a callback address may hold a credential.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    /// A chat, room, channel, address or source; for a schedule, its target.
    pub to: String,
    pub thread: Option<String>,
    /// The service's id for the message that is being answered.
    pub reply_to: Option<String>,
    /// A mail's subject, or the name of a Mattermost channel.
    pub title: Option<String>,
    /// The address at which a webhook request or a slash command asked to be answered.
    pub callback: Option<String>,
    /// Who gave a slash command, and when.
    pub command: Option<(String, Timestamp)>,
    /// The sender's Slack team.
    pub team: Option<String>,
    /// The webhook request that is held open for the answer.
    pub waiter: Option<String>,
    /// The schedule and the number of its run, when nobody asked for this message.
    pub run: Option<(String, u64)>,
}

impl Route {
    pub fn to(place: impl Into<String>) -> Self {
        Self { to: place.into(), ..Self::default() }
    }
}

/// A message from an admitted sender.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inbound {
    /// What the service calls this message each time that it sends it, by which repeats are dropped.
    pub service_id: Option<String>,
    /// The place in which it was said, such as `telegram:dm:7`.
    pub conversation: String,
    pub sender: String,
    pub sender_name: Option<String>,
    /// The sender's own words, which may be a command. What they quote or forward is in the message's `Context`.
    pub text: String,
    pub files: Vec<InboundFile>,
    /// For `ctx.turn.metadata`.
    pub metadata: Map<String, Value>,
    pub route: Route,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct InboundFile {
    pub name: String,
    pub media_type: Option<String>,
    pub source: FileSource,
    /// Further facts for `ctx.input.attachments`.
    #[serde(default)]
    pub details: Map<String, Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileSource {
    /// Fetched with `Channel::download` when the turn starts, so that the message is acknowledged at once.
    Remote(String),
    Base64(String),
}

impl InboundFile {
    pub fn new(name: Option<&str>, media_type: Option<&str>, source: FileSource) -> Self {
        let name = name.unwrap_or("attachment").to_owned();
        Self { name, media_type: media_type.map(str::to_owned), source, details: Map::new() }
    }
}

impl FileSource {
    pub fn of(bytes: &[u8]) -> Self {
        Self::Base64(STANDARD.encode(bytes))
    }
}

/// A message on its way out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outbound {
    /// The same in every attempt, so that a service that can drop repeats does.
    pub id: String,
    pub channel: String,
    pub route: Route,
    /// What becomes of its message in the history if it is given up on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_undelivered: Option<Box<demiurge_agent::Correction>>,
    pub kind: DeliveryKind,
    /// Markdown, from a model or a guest.
    pub text: String,
    pub artifacts: Vec<Artifact>,
    /// For a channel that has buttons. The text says how to answer without them.
    #[serde(default)]
    pub buttons: Vec<Button>,
    /// For a channel that attaches notices to the next message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    pub created: Timestamp,
    /// Counted from zero, where a message is sent in several parts.
    #[serde(skip)]
    pub part: usize,
}

/// A message that is ready to be sent, and whether it has a row in the outbox to remove afterwards.
pub struct Outgoing {
    pub message: Outbound,
    pub is_stored: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Button {
    pub label: String,
    /// The message that pressing it stands for.
    pub says: String,
}

impl Outbound {
    pub fn new(channel: &str, route: &Route, kind: DeliveryKind, text: impl Into<String>) -> Self {
        Self {
            id: new_id("out"),
            channel: channel.to_owned(),
            route: route.clone(),
            if_undelivered: None,
            kind,
            text: text.into(),
            artifacts: Vec::new(),
            buttons: Vec::new(),
            notices: Vec::new(),
            created: Timestamp::now(),
            part: 0,
        }
    }

    /// What is sent in place of a message whose files cannot be.
    pub fn without_files(&self, cause: &str) -> Self {
        let name = self.artifacts.first().map_or("", |artifact| &artifact.filename);
        let text = format!("{}\n\nThe file \"{name}\" could not be sent: {cause}", self.text);
        Self { id: format!("{}-note", self.id), text: text.trim().to_owned(), artifacts: Vec::new(), ..self.clone() }
    }
}

/// A key such as `slack:channel:T1:C2:thread:1.5`, with each id escaped so that none can pass for another key.
pub fn conversation_key(kind: &str, ids: &[&str], thread: Option<&str>) -> String {
    const ESCAPED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let parts = ids.iter().copied().chain(thread.into_iter().flat_map(|thread| ["thread", thread]));
    parts.fold(kind.to_owned(), |key, part| format!("{key}:{}", percent_encoding::utf8_percent_encode(part, ESCAPED)))
}

/// A JSON array's items. Anything else has none.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON object's entries, for metadata written with `json!`.
pub fn entries(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(entries) => entries,
        _ => Map::new(),
    }
}
