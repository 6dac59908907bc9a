//! The body of a Messages request.

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Image,
    history::Entry,
    protocol::{Prepared, Protocol, with_options},
    reasoning::{Part, in_order},
};

/// The protocol demands a limit, and thinking counts towards it. Every current Claude model allows this one.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
/// Room for an answer: what is asked of a server that refuses the default, and added to a thinking budget.
const ANSWER_TOKENS: u64 = 8192;

pub(crate) struct Anthropic;

impl Protocol for Anthropic {
    type Draft = super::reply::Blocks;

    fn body(&self, call: &Prepared<'_>) -> serde_json::Result<Vec<u8>> {
        let request = call.request;
        let budget = request.options.get("thinking").and_then(|thinking| thinking["budget_tokens"].as_u64());
        let least = budget.unwrap_or(0).saturating_add(ANSWER_TOKENS);
        let max_tokens = if call.quirks.low_max_tokens { least } else { least.max(DEFAULT_MAX_TOKENS) };
        let mut fields = Map::new();
        fields.insert("stream".into(), true.into());
        fields.insert("max_tokens".into(), max_tokens.into());
        fields.insert("cache_control".into(), json!({"type": "ephemeral"}));
        let mut fields = with_options(fields, request.options, call);
        // The option becomes the marker of our breakpoints, so that all of them have one lifetime. Null turns them off.
        let marker = fields.shift_remove("cache_control");

        let mut system: Vec<_> = text(request.system).into_iter().collect();
        let mut messages = messages(&call.history);
        // The cache holds prefixes: the tools with the lasting system text, and the whole conversation so far.
        let last = messages.last_mut().and_then(|message| message.content.last_mut());
        for block in [system.first_mut(), last].into_iter().flatten() {
            if let Block::Text { cache_control, .. }
            | Block::Image { cache_control, .. }
            | Block::ToolResult { cache_control, .. } = block
            {
                *cache_control = marker.as_ref();
            }
        }
        system.extend(text(request.turn_system));
        let tools = call.tools.iter();
        let tools =
            tools.map(|tool| Tool { name: tool.name, description: tool.description, input_schema: tool.schema });
        call.to_body(fields, tools, Conversation { system, messages })
    }
}

fn messages<'a>(history: &'a [Entry<'a>]) -> Vec<Message<'a>> {
    let mut messages = Vec::<Message>::new();
    for entry in history {
        let (role, content): (_, Vec<_>) = match entry {
            Entry::User { text: words, images } => {
                ("user", images.iter().copied().map(image).chain(text(words)).collect())
            }
            Entry::Tool { call_id, text: words, is_error, images } => {
                let content = text(words).into_iter().chain(images.iter().copied().map(image)).collect();
                let (tool_use_id, is_error) = (&**call_id, *is_error);
                ("user", vec![Block::ToolResult { tool_use_id, content, is_error, cache_control: None }])
            }
            Entry::Assistant { text: words, calls, reasoning } => {
                let blocks = in_order(*reasoning, words, calls).into_iter().filter_map(|part| match part {
                    Part::Thought(block) => Some(Block::Thought(block)),
                    Part::Text(words, _) => text(words),
                    Part::Call(call, _) => {
                        Some(Block::ToolUse { id: &call.id, name: &call.name, input: call.arguments })
                    }
                });
                ("assistant", blocks.collect())
            }
        };
        // The results of one reply's calls must share a message, and roles must alternate.
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ => messages.push(Message { role, content }),
        }
    }
    messages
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
struct Conversation<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<Block<'a>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
struct Message<'a> {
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
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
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
