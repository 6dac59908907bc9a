//! What a wire protocol must provide: a request's body, and a reply put together from events.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Failure, Reply, Request, Watch,
    events::Event,
    history::{self, Entry},
    quirks::Quirks,
    reasoning::{self, Origin},
    tool::SentTool,
};

pub(crate) trait Protocol: Send + Sync {
    type Draft: Draft;

    fn body(&self, call: &Prepared<'_>) -> serde_json::Result<Vec<u8>>;

    /// A warning about those `model_options` that this protocol cannot carry.
    fn unsent_options(&self, _options: &Map<String, Value>) -> Option<String> {
        None
    }
}

/// A reply as it is put together from events.
pub(crate) trait Draft: Default + Send {
    fn add(&mut self, event: Event, watch: &Watch<'_>) -> Result<Stage, Failure>;
    fn into_reply(self) -> Reply;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Writing,
    /// The model has stopped, though its usage may still follow.
    Stopped,
    Ended,
}

/// A request whose history and tools have been made fit for one server. Its protocol only has to spell it.
pub(crate) struct Prepared<'a> {
    pub request: Request<'a>,
    pub quirks: &'a Quirks,
    pub history: Vec<Entry<'a>>,
    pub tools: Vec<SentTool<'a>>,
    /// What the reasoning in the reply will have been made from.
    pub origin: Origin,
}

impl<'a> Prepared<'a> {
    pub fn new(provider: &str, request: Request<'a>, quirks: &'a Quirks) -> Self {
        let tools: Vec<_> = request.tools.iter().map(|tool| tool.sent(quirks.schema_form(tool.name()))).collect();
        let mut history = history::valid(request.messages, quirks);
        let origin = reasoning::keep_valid(&mut history, provider, &request, &tools, quirks);
        Self { request, quirks, history, tools, origin }
    }

    /// The JSON of the request. `conversation` is a struct, whose fields join the others.
    pub fn to_body(
        &self,
        fields: Map<String, Value>,
        tools: impl Iterator<Item: Serialize>,
        conversation: impl Serialize,
    ) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Body { model: self.request.model, fields, tools: tools.collect(), conversation })
    }

    /// The key under which OpenAI caches this conversation, if it is of a length that OpenAI takes.
    pub fn prompt_cache_key(&self) -> Option<Value> {
        (1..=64).contains(&self.request.cache_key.len()).then(|| self.request.cache_key.into())
    }
}

/// What grows comes last, so that each request starts with the bytes of the one before.
#[derive(Serialize)]
struct Body<'a, T, C> {
    model: &'a str,
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<T>,
    #[serde(flatten)]
    conversation: C,
}

/// Lays the core's `model_options` over a protocol's own fields. A null removes a field, and the fields that carry the
/// conversation or ask for several answers cannot be set.
pub(crate) fn with_options(
    mut fields: Map<String, Value>,
    options: &Map<String, Value>,
    call: &Prepared<'_>,
) -> Map<String, Value> {
    for (name, value) in options {
        if value.is_null() {
            fields.shift_remove(name);
        } else if !demiurge_surface::manifest::FIXED_OPTIONS.contains(&name.as_str()) {
            fields.insert(name.clone(), value.clone());
        }
    }
    let needs_tools = |name: &str| matches!(name, "tool_choice" | "parallel_tool_calls") && call.tools.is_empty();
    fields.retain(|name, _| !needs_tools(name) && !call.quirks.refused_fields.contains(&name.as_str()));
    fields
}

/// The items of an array, and none of anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
