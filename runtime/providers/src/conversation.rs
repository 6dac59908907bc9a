//! What is sent to a model and what comes back, in no provider's dialect.

use std::{collections::HashSet, ops::AddAssign, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

/// One call to a model. It borrows everything, so that a step of a turn copies no history.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub model: &'a str,
    /// The part of the system message that stays the same from turn to turn, and so is worth caching.
    pub system: &'a str,
    /// The rest of the system message. It follows `system` after a blank line.
    pub turn_system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolDefinition],
    /// The core's `model_options`, which become top-level fields of the request.
    pub options: &'a Map<String, Value>,
    /// Names the conversation, for providers that route requests to a cache by such a key. May be empty.
    pub cache_key: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User { text: String, images: Vec<Image> },
    Assistant { text: String, tool_calls: Vec<ToolCall>, reasoning: Option<Reasoning> },
    Tool { call_id: String, name: String, text: String, is_error: bool, images: Vec<Image> },
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), images: Vec::new() }
    }

    pub fn assistant(text: impl Into<String>) -> Self {
        Self::Assistant { text: text.into(), tool_calls: Vec::new(), reasoning: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub media_type: String,
    pub bytes: Arc<[u8]>,
}

impl Image {
    /// Whether both protocols take pictures of this type.
    pub fn is_supported(media_type: &str) -> bool {
        matches!(media_type, "image/png" | "image/jpeg" | "image/gif" | "image/webp")
    }

    pub(crate) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    /// Never empty, and unique within its reply.
    pub id: String,
    pub name: String,
    /// The text that the model wrote, which need not be JSON. No arguments are `{}`.
    pub arguments: String,
}

impl ToolCall {
    /// Fills in what servers leave out: a distinct id for each call, and `{}` for no arguments.
    pub(crate) fn settled(mut calls: Vec<Self>) -> Vec<Self> {
        let mut ids = HashSet::new();
        for call in &mut calls {
            if call.id.is_empty() || !ids.insert(call.id.clone()) {
                call.id = format!("call_{:016x}", rand::random::<u64>());
            }
            if matches!(call.arguments.trim(), "" | "null") {
                call.arguments = "{}".into();
            }
        }
        calls
    }

    /// The arguments to send back in the history: servers reject a history whose arguments are not an object.
    pub(crate) fn replayed_arguments(&self) -> &RawValue {
        let object = serde_json::from_str::<&RawValue>(&self.arguments).ok().filter(|raw| raw.get().starts_with('{'));
        object.unwrap_or_else(|| serde_json::from_str("{}").expect("an empty object is JSON"))
    }
}

/// A thinking model's notes on the tool calls that it made. Providers refuse the next request unless these come back
/// unchanged, so keep them with the assistant message. Notes from another provider are left out when sending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reasoning {
    pub(crate) provider: String,
    pub(crate) notes: Value,
}

impl Reasoning {
    pub(crate) fn notes_for<'a>(reasoning: &'a Option<Self>, provider: &str) -> Option<&'a Value> {
        reasoning.as_ref().filter(|reasoning| reasoning.provider == provider).map(|reasoning| &reasoning.notes)
    }
}

/// A tool as the model sees it. It is serialised once and cheap to clone.
#[derive(Clone, Debug)]
pub struct ToolDefinition {
    name: Arc<str>,
    pub(crate) description: Arc<RawValue>,
    pub(crate) schema: Arc<RawValue>,
}

impl ToolDefinition {
    pub fn new(name: &str, description: &str, input_schema: &Value) -> Self {
        // Both protocols want an object schema, and OpenAI's wants its `properties` even when there are none.
        let mut schema = input_schema.as_object().cloned().unwrap_or_default();
        schema.entry("type").or_insert_with(|| json!("object"));
        schema.entry("properties").or_insert_with(|| json!({}));
        let raw = |value: Value| Arc::from(serde_json::value::to_raw_value(&value).expect("a JSON value serialises"));
        Self { name: name.into(), description: raw(description.into()), schema: raw(schema.into()) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes that it adds to a request, for fitting the history to a budget.
    pub fn size(&self) -> usize {
        self.name.len() + self.description.get().len() + self.schema.get().len()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// Present only beside tool calls.
    pub reasoning: Option<Reasoning>,
    /// `None` when the server reported none.
    pub usage: Option<Usage>,
    pub finish: Finish,
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    /// It ended its answer or its tool calls.
    #[default]
    Complete,
    /// It reached `max_tokens`, so the text or the last call's arguments are cut short.
    Length,
    /// The provider's content filter, or the model, declined to go on.
    Filtered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The whole prompt, cached parts included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The part of `input_tokens` that was read from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of `input_tokens` that was written to it.
    pub cache_write_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}
