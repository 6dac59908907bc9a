//! The body of a Chat Completions request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Image,
    history::Entry,
    protocol::{Prepared, Protocol, with_options},
    quirks::Replay,
};

/// What Google says to send for a tool call that Gemini did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(crate) struct OpenAi {
    pub provider: String,
    pub max_tokens: Option<u32>,
}

impl Protocol for OpenAi {
    type Draft = super::reply::Completion;

    fn body(&self, call: &Prepared<'_>) -> serde_json::Result<Vec<u8>> {
        let tools = call.tools.iter().map(|tool| Tool {
            r#type: "function",
            function: Function { name: tool.name, description: tool.description, parameters: tool.schema },
        });
        let system = Some(call.request.whole_system()).filter(|system| !system.is_empty());
        let system = system.map(|system| Message::new("system", Some(Content::Text(system))));
        let messages = system.into_iter().chain(call.history.iter().map(|entry| message(entry, call))).collect();
        call.to_body(self.fields(call), tools, Conversation { messages })
    }
}

impl OpenAi {
    fn fields(&self, call: &Prepared<'_>) -> Map<String, Value> {
        let request = call.request;
        let mut fields = Map::new();
        fields.insert("stream".into(), true.into());
        fields.insert("stream_options".into(), json!({"include_usage": true}));
        if let Some(most) = self.max_tokens {
            fields.insert("max_tokens".into(), most.into());
        }
        match self.provider.as_str() {
            "openai" => fields.extend(call.prompt_cache_key().map(|key| ("prompt_cache_key".into(), key))),
            // Claude caches only when asked, through OpenRouter too.
            "openrouter" if request.model.starts_with("anthropic/") => {
                fields.insert("cache_control".into(), json!({"type": "ephemeral"}));
            }
            _ => {}
        }
        let mut fields = with_options(fields, request.options, call);
        if fields.get("stream") != Some(&Value::Bool(true)) {
            fields.shift_remove("stream_options");
        }
        // OpenAI's reasoning models refuse the older name, which is the only one that many other servers know.
        if self.provider == "openai"
            && let Some(most) = fields.shift_remove("max_tokens")
        {
            fields.entry("max_completion_tokens").or_insert(most);
        }
        fields
    }
}

fn message<'a>(entry: &'a Entry<'a>, call: &Prepared<'_>) -> Message<'a> {
    let plain = |text: &'a str| Content::Text(text.into());
    match entry {
        Entry::User { text, images } if images.is_empty() => Message::new("user", Some(plain(text))),
        Entry::User { text, images } => Message::new("user", Some(pictured(text, images))),
        Entry::Tool { call_id, text, .. } => {
            Message { tool_call_id: Some(call_id), ..Message::new("tool", Some(plain(text))) }
        }
        Entry::Assistant { text, calls, reasoning } => {
            let notes = reasoning.map_or(&Value::Null, |reasoning| &reasoning.notes);
            let sent = calls.iter().enumerate().map(|(index, made)| {
                let signature = notes["extra_content"].get(index).filter(|extra| !extra.is_null()).cloned();
                let is_wanted = index == 0 && call.quirks.thought_signatures;
                Call {
                    id: &made.id,
                    r#type: "function",
                    function: Invocation { name: &made.name, arguments: made.arguments.get() },
                    extra_content: signature
                        .or_else(|| is_wanted.then(|| json!({"google": {"thought_signature": NO_SIGNATURE}}))),
                }
            });
            // A message that another model or a slot wrote has none, and DeepSeek still demands the field.
            let padding = (call.quirks.reasoning == Replay::Required).then_some(" ");
            Message {
                tool_calls: sent.collect(),
                reasoning_content: notes["reasoning_content"].as_str().or(padding),
                reasoning_details: notes.get("reasoning_details"),
                ..Message::new("assistant", (!text.is_empty()).then(|| plain(text)))
            }
        }
    }
}

fn pictured(text: &str, images: &[&Image]) -> Content<'static> {
    let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    let images = images.iter().map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    Content::Parts(text.into_iter().chain(images).collect())
}

#[derive(Serialize)]
struct Conversation<'a> {
    messages: Vec<Message<'a>>,
}

#[derive(Default, Serialize)]
struct Message<'a> {
    role: &'a str,
    content: Option<Content<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
}

impl<'a> Message<'a> {
    fn new(role: &'a str, content: Option<Content<'a>>) -> Self {
        Self { role, content, ..Self::default() }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
struct Call<'a> {
    id: &'a str,
    r#type: &'a str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
struct Tool<'a> {
    r#type: &'a str,
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a RawValue,
    parameters: &'a RawValue,
}
