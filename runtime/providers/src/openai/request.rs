//! The body of a Chat Completions request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Image, Message, Reasoning, Request,
    remote::{Protocol, with_options},
};

pub(crate) struct OpenAi {
    pub provider: String,
    pub max_tokens: Option<u32>,
}

impl Protocol for OpenAi {
    type Draft = super::reply::Completion;
    const OPTIONAL_FIELD: &'static str = "stream_options";

    fn body(&self, request: Request<'_>, plain: bool) -> serde_json::Result<Vec<u8>> {
        let tools = request.tools.iter().map(|tool| Tool {
            r#type: "function",
            function: Function { name: tool.name(), description: &tool.description, parameters: &tool.schema },
        });
        let (messages, fields) = (self.messages(request), self.fields(request, plain));
        serde_json::to_vec(&Body { model: request.model, messages, tools: tools.collect(), fields })
    }
}

impl OpenAi {
    fn fields(&self, request: Request<'_>, plain: bool) -> Map<String, Value> {
        let mut fields = Map::new();
        fields.insert("stream".into(), true.into());
        fields.insert("stream_options".into(), json!({"include_usage": true}));
        if let Some(most) = self.max_tokens {
            fields.insert("max_tokens".into(), most.into());
        }
        match self.provider.as_str() {
            "openai" if (1..=64).contains(&request.cache_key.len()) => {
                fields.insert("prompt_cache_key".into(), request.cache_key.into());
            }
            // Claude caches only when asked, through OpenRouter too.
            "openrouter" if request.model.starts_with("anthropic/") => {
                fields.insert("cache_control".into(), json!({"type": "ephemeral"}));
            }
            _ => {}
        }
        let mut fields = with_options(fields, request.options);
        if plain || fields.get("stream") != Some(&Value::Bool(true)) {
            fields.shift_remove("stream_options");
        }
        if request.tools.is_empty() {
            fields.retain(|name, _| !matches!(name.as_str(), "tool_choice" | "parallel_tool_calls"));
        }
        // OpenAI's reasoning models refuse the older name, which is the only one that many other servers know.
        if self.provider == "openai"
            && let Some(most) = fields.shift_remove("max_tokens")
        {
            fields.entry("max_completion_tokens").or_insert(most);
        }
        fields
    }

    fn messages<'a>(&self, request: Request<'a>) -> Vec<Entry<'a>> {
        let mut entries = Vec::with_capacity(request.messages.len() + 1);
        let system: Cow<str> = match (request.system, request.turn_system) {
            (only, "") | ("", only) => only.into(),
            (lasting, turn) => format!("{lasting}\n\n{turn}").into(),
        };
        if !system.is_empty() {
            entries.push(Entry::new("system", Some(Content::Text(system))));
        }
        let mut tool_images: Vec<&Image> = Vec::new();
        for (index, message) in request.messages.iter().enumerate() {
            entries.push(self.entry(message));
            if let Message::Tool { images, .. } = message {
                tool_images.extend(images);
            }
            // A tool message holds only text, and nothing may come between the results of one reply.
            if !tool_images.is_empty() && !matches!(request.messages.get(index + 1), Some(Message::Tool { .. })) {
                let content = pictured("Images from the tool results above.", tool_images.drain(..));
                entries.push(Entry::new("user", Some(content)));
            }
        }
        entries
    }

    fn entry<'a>(&self, message: &'a Message) -> Entry<'a> {
        let plain = |text: &'a String| Content::Text(text.into());
        match message {
            Message::User { text, images } if images.is_empty() => Entry::new("user", Some(plain(text))),
            Message::User { text, images } => Entry::new("user", Some(pictured(text, images.iter()))),
            Message::Tool { call_id, text, .. } => {
                Entry { tool_call_id: Some(call_id), ..Entry::new("tool", Some(plain(text))) }
            }
            Message::Assistant { text, tool_calls, reasoning } => {
                let notes = Reasoning::notes_for(reasoning, &self.provider).unwrap_or(&Value::Null);
                let calls = tool_calls.iter().enumerate().map(|(index, call)| Call {
                    id: &call.id,
                    r#type: "function",
                    function: Invocation { name: &call.name, arguments: call.replayed_arguments().get() },
                    extra_content: notes["extra_content"].get(index).filter(|extra| !extra.is_null()),
                });
                Entry {
                    tool_calls: calls.collect(),
                    reasoning_content: notes.get("reasoning_content"),
                    reasoning_details: notes.get("reasoning_details"),
                    ..Entry::new("assistant", (!text.is_empty() || tool_calls.is_empty()).then(|| plain(text)))
                }
            }
        }
    }
}

fn pictured<'a>(text: &str, images: impl Iterator<Item = &'a Image>) -> Content<'static> {
    let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    let images = images.map(|image| {
        json!({"type": "image_url", "image_url": {"url": format!("data:{};base64,{}", image.media_type, image.base64())}})
    });
    Content::Parts(text.into_iter().chain(images).collect())
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    role: &'a str,
    content: Option<Content<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
}

impl<'a> Entry<'a> {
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
    extra_content: Option<&'a Value>,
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
