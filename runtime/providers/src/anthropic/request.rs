//! The body of a Messages request.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Image, Message, Reasoning, Request,
    remote::{Protocol, with_options},
};

/// The protocol demands a limit. This one leaves room to write a file, and every current model allows it.
const DEFAULT_MAX_TOKENS: u32 = 8192;

pub(crate) struct Anthropic {
    pub provider: String,
}

impl Protocol for Anthropic {
    type Draft = super::reply::Blocks;
    const OPTIONAL_FIELD: &'static str = "cache_control";

    fn body(&self, request: Request<'_>, plain: bool) -> serde_json::Result<Vec<u8>> {
        let mut fields = Map::new();
        fields.insert("stream".into(), true.into());
        fields.insert("max_tokens".into(), DEFAULT_MAX_TOKENS.into());
        let mut fields = with_options(fields, request.options);
        if request.tools.is_empty() {
            fields.shift_remove("tool_choice");
        }
        // The option becomes the marker of our breakpoints, so that all of them have one lifetime. Null turns them off.
        fields.shift_remove("cache_control");
        let marker = request.options.get("cache_control").cloned().unwrap_or_else(|| json!({"type": "ephemeral"}));
        let marker = Some(&marker).filter(|marker| !plain && !marker.is_null());

        let mut system: Vec<_> = text(request.system).into_iter().collect();
        let mut messages = self.messages(request.messages);
        // The cache holds prefixes: the tools with the lasting system text, and the whole conversation so far.
        let last = messages.last_mut().and_then(|entry| entry.content.last_mut());
        for block in [system.first_mut(), last].into_iter().flatten() {
            if let Block::Text { cache_control, .. }
            | Block::Image { cache_control, .. }
            | Block::ToolResult { cache_control, .. } = block
            {
                *cache_control = marker;
            }
        }
        system.extend(text(request.turn_system));
        let tools = request.tools.iter();
        let tools =
            tools.map(|tool| Tool { name: tool.name(), description: &tool.description, input_schema: &tool.schema });
        serde_json::to_vec(&Body { model: request.model, system, messages, tools: tools.collect(), fields })
    }
}

impl Anthropic {
    fn messages<'a>(&self, messages: &'a [Message]) -> Vec<Entry<'a>> {
        let (mut entries, mut ids) = (Vec::<Entry>::new(), CallIds::default());
        for message in messages {
            let (role, content): (_, Vec<_>) = match message {
                Message::User { text: words, images } => {
                    let words = text(words).or_else(|| images.is_empty().then(|| text("(empty message)")).flatten());
                    ("user", images.iter().map(image).chain(words).collect())
                }
                Message::Tool { call_id, text: words, is_error, images, .. } => {
                    let content = text(words).into_iter().chain(images.iter().map(image)).collect();
                    let (tool_use_id, is_error) = (ids.of_result(call_id), *is_error);
                    ("user", vec![Block::ToolResult { tool_use_id, content, is_error, cache_control: None }])
                }
                Message::Assistant { text: words, tool_calls, reasoning } => {
                    let thoughts = Reasoning::notes_for(reasoning, &self.provider).and_then(Value::as_array);
                    let calls = tool_calls.iter().map(|call| Block::ToolUse {
                        id: ids.of_call(&call.id),
                        name: &call.name,
                        input: call.replayed_arguments(),
                    });
                    let thoughts = thoughts.into_iter().flatten().map(Block::Thought);
                    ("assistant", thoughts.chain(text(words)).chain(calls).collect())
                }
            };
            // The results of one reply's calls must share a message, and a message cannot be empty.
            match entries.last_mut() {
                Some(last) if last.role == role => last.content.extend(content),
                _ if content.is_empty() => {}
                _ => entries.push(Entry { role, content }),
            }
        }
        entries
    }
}

/// The protocol wants ids that are unique in the whole conversation and made of `[A-Za-z0-9_-]`. A history that began
/// with another provider has others.
#[derive(Default)]
struct CallIds<'a> {
    used: HashSet<String>,
    latest: HashMap<&'a str, String>,
}

impl<'a> CallIds<'a> {
    fn of_call(&mut self, id: &'a str) -> String {
        let mut sent = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        while !self.used.insert(sent.clone()) {
            sent = format!("{sent}_{}", self.used.len());
        }
        self.latest.insert(id, sent.clone());
        sent
    }

    fn of_result(&self, id: &str) -> String {
        self.latest.get(id).map_or(id, String::as_str).to_owned()
    }
}

/// A text block, unless the text is blank: the protocol refuses those.
fn text(text: &str) -> Option<Block<'_>> {
    (!text.trim().is_empty()).then_some(Block::Text { text, cache_control: None })
}

fn image<'a>(image: &Image) -> Block<'a> {
    let source = json!({"type": "base64", "media_type": image.media_type, "data": image.base64()});
    Block::Image { source, cache_control: None }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<Block<'a>>,
    messages: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Serialize)]
struct Entry<'a> {
    role: &'a str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    Image {
        source: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    ToolUse {
        id: String,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        content: Vec<Block<'a>>,
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    #[serde(untagged)]
    Thought(&'a Value),
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a RawValue,
    input_schema: &'a RawValue,
}
