//! What is sent to a model and what comes back, in no provider's dialect.

use std::{borrow::Cow, collections::HashSet, ops::AddAssign, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, value::RawValue};

use crate::{Reasoning, ToolDefinition};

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

impl<'a> Request<'a> {
    /// A request with no system message, tools or cache key.
    pub fn new(model: &'a str, messages: &'a [Message], options: &'a Map<String, Value>) -> Self {
        Self { model, system: "", turn_system: "", messages, tools: &[], options, cache_key: "" }
    }

    /// The whole system message, for the protocols that take it in one piece.
    pub(crate) fn whole_system(&self) -> Cow<'a, str> {
        match (self.system, self.turn_system) {
            (only, "") | ("", only) => only.into(),
            (lasting, turn) => format!("{lasting}\n\n{turn}").into(),
        }
    }
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), images: Vec::new() }
    }

    pub fn assistant(text: impl Into<String>) -> Self {
        Self::Assistant { text: text.into(), tool_calls: Vec::new(), reasoning: None }
    }

    pub fn images(&self) -> &[Image] {
        match self {
            Self::User { images, .. } | Self::Tool { images, .. } => images,
            Self::Assistant { .. } => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub media_type: String,
    pub bytes: Arc<[u8]>,
}

impl Image {
    /// The picture that these bytes are, if they are one that a model can be shown. Names and declared types are
    /// often wrong, and providers refuse a picture that is not of the type that it is sent as.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let media_type = Self::type_of(&bytes).filter(|found| Self::is_supported(found))?;
        Some(Self { media_type: media_type.into(), bytes: bytes.into() })
    }

    /// The media type of the picture whose file starts with these bytes, whether or not a model can be shown it.
    pub fn type_of(start: &[u8]) -> Option<&'static str> {
        infer::get(start).filter(|kind| kind.matcher_type() == infer::MatcherType::Image).map(|kind| kind.mime_type())
    }

    /// Whether every protocol takes pictures of this type.
    pub fn is_supported(media_type: &str) -> bool {
        matches!(media_type, "image/png" | "image/jpeg" | "image/gif" | "image/webp")
    }

    pub(crate) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    pub(crate) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64())
    }

    pub(crate) fn hash(&self) -> blake3::Hash {
        blake3::hash(&self.bytes)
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// What the provider wants back with this message.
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
