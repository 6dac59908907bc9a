//! A Messages reply, put together from its content blocks' events.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    Failure, Finish, Progress, Reply, ToolCall, Usage, Watch,
    events::Event,
    protocol::{Draft, Stage},
    reasoning::Layout,
    refusal::reported_failure,
};

#[derive(Default)]
pub(crate) struct Blocks {
    /// By index.
    blocks: BTreeMap<u64, Block>,
    /// Fresh input, cache reads, cache writes and output. Later events give totals, not increments.
    tokens: [Option<u64>; 4],
    finish: Option<Finish>,
}

enum Block {
    Text(String),
    Call { call: ToolCall, streamed: String },
    Thinking { thinking: String, signature: String },
    Redacted(Value),
}

impl Draft for Blocks {
    fn add(&mut self, event: Event, watch: &Watch<'_>) -> Result<Stage, Failure> {
        let (event, whole) = match event {
            Event::Done => return Ok(Stage::Ended),
            Event::Piece(event) => (event, false),
            Event::Whole(message) => (message, true),
        };
        if let Some(failure) = reported_failure(&event) {
            return Err(failure);
        }
        if whole {
            let content = event["content"].as_array().ok_or_else(|| Failure::Malformed(event.to_string()))?;
            (0..).zip(content).for_each(|(index, block)| self.start(index, block, watch));
            self.conclude(&event, &event["usage"]);
            return Ok(Stage::Ended);
        }
        let index = event["index"].as_u64().unwrap_or(0);
        match event["type"].as_str() {
            Some("message_start") => self.conclude(&Value::Null, &event["message"]["usage"]),
            Some("content_block_start") => self.start(index, &event["content_block"], watch),
            Some("content_block_delta") => self.extend(index, &event["delta"], watch),
            Some("message_delta") => self.conclude(&event["delta"], &event["usage"]),
            Some("message_stop") => return Ok(Stage::Ended),
            // Pings, and the kinds of event that the protocol says it may add.
            _ => {}
        }
        Ok(if self.finish.is_some() { Stage::Stopped } else { Stage::Writing })
    }

    fn into_reply(self) -> Reply {
        let mut layout = Layout::default();
        // A reply that ends in a refusal is partial, and Anthropic says to discard it.
        for block in self.blocks.into_values().filter(|_| self.finish != Some(Finish::Filtered)) {
            match block {
                Block::Text(text) => layout.text(&text, Value::Null),
                Block::Call { call, streamed } if streamed.is_empty() => layout.call(call, Value::Null),
                Block::Call { call, streamed } => layout.call(ToolCall { arguments: streamed, ..call }, Value::Null),
                Block::Thinking { thinking, signature } => {
                    layout.thought(json!({"type": "thinking", "thinking": thinking, "signature": signature}));
                }
                Block::Redacted(block) => layout.thought(block),
            }
        }
        let [fresh, cache_read_tokens, cache_write_tokens, output_tokens] = self.tokens.map(Option::unwrap_or_default);
        let input_tokens = fresh.saturating_add(cache_read_tokens).saturating_add(cache_write_tokens);
        let usage = Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens };
        Reply {
            usage: self.tokens.iter().any(Option::is_some).then_some(usage),
            finish: self.finish.unwrap_or_default(),
            ..layout.into_reply()
        }
    }
}

impl Blocks {
    fn start(&mut self, index: u64, block: &Value, watch: &Watch<'_>) {
        let field = |name: &str| block[name].as_str().unwrap_or_default().to_owned();
        let block = match block["type"].as_str() {
            Some("text") => return self.write(index, &field("text"), watch),
            Some("tool_use") => {
                let call = ToolCall { id: field("id"), name: field("name"), arguments: block["input"].to_string() };
                Block::Call { call, streamed: String::new() }
            }
            Some("thinking") => Block::Thinking { thinking: field("thinking"), signature: field("signature") },
            Some("redacted_thinking") => Block::Redacted(block.clone()),
            _ => return,
        };
        // A server that gives two blocks one index must not lose the first.
        let after_last = self.blocks.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
        if let Some(earlier) = self.blocks.insert(index, block) {
            self.blocks.insert(after_last, earlier);
        }
    }

    fn extend(&mut self, index: u64, delta: &Value, watch: &Watch<'_>) {
        let field = |name: &str| delta[name].as_str().unwrap_or_default();
        match self.blocks.get_mut(&index) {
            Some(Block::Call { streamed, .. }) => streamed.push_str(field("partial_json")),
            Some(Block::Thinking { thinking, signature }) => {
                thinking.push_str(field("thinking"));
                signature.push_str(field("signature"));
            }
            Some(Block::Text(_) | Block::Redacted(_)) | None => {}
        }
        self.write(index, field("text"), watch);
    }

    fn write(&mut self, index: u64, text: &str, watch: &Watch<'_>) {
        if text.is_empty() {
            return;
        }
        // Text that comes under the index of another kind of block goes in the next text block.
        let is_taken = |index: &u64| self.blocks.get(index).is_some_and(|block| !matches!(block, Block::Text(_)));
        let Some(index) = (index..=u64::MAX).find(|index| !is_taken(index)) else { return };
        if let Block::Text(written) = self.blocks.entry(index).or_insert(Block::Text(String::new())) {
            written.push_str(text);
        }
        watch(Progress::Text(text));
    }

    fn conclude(&mut self, message: &Value, usage: &Value) {
        let names = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
        for (count, name) in self.tokens.iter_mut().zip(names) {
            *count = usage[name].as_u64().max(*count);
        }
        self.finish = match message["stop_reason"].as_str() {
            None => self.finish,
            Some("max_tokens" | "model_context_window_exceeded") => Some(Finish::Length),
            Some("refusal") => Some(Finish::Filtered),
            Some(_) => Some(Finish::Complete),
        };
    }
}
