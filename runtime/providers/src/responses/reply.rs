//! A Responses reply, put together from its finished output items. Deltas only feed the draft.

use serde_json::{Map, Value, json};

use crate::{
    Failure, Finish, Progress, Reply, ToolCall, Usage, Watch,
    events::Event,
    protocol::{Draft, Stage, items},
    reasoning::Layout,
    refusal::reported_failure,
};

/// Between the messages of one reply, such as a remark and the answer.
const SEPARATOR: &str = "\n\n";

#[derive(Default)]
pub(crate) struct Output {
    items: Vec<Value>,
    /// The text that came as deltas, and the message that the latest belonged to.
    streamed: String,
    streaming: Value,
    usage: Option<Usage>,
    finish: Finish,
}

impl Draft for Output {
    fn add(&mut self, event: Event, watch: &Watch<'_>) -> Result<Stage, Failure> {
        let mut event = match event {
            Event::Done => return Ok(Stage::Ended),
            Event::Piece(event) => event,
            Event::Whole(body) if body["output"].is_array() => return self.conclude(body, watch),
            Event::Whole(body) => {
                return Err(reported_failure(&body).unwrap_or_else(|| Failure::Malformed(body.to_string())));
            }
        };
        if let Some(failure) = reported_failure(&event) {
            return Err(failure);
        }
        match event["type"].as_str() {
            Some("response.output_text.delta" | "response.refusal.delta") => {
                let is_new = std::mem::replace(&mut self.streaming, event["item_id"].take()) != self.streaming;
                let separator = if is_new && !self.streamed.is_empty() { SEPARATOR } else { "" };
                let piece = format!("{separator}{}", event["delta"].as_str().unwrap_or_default());
                self.streamed.push_str(&piece);
                watch(Progress::Text(&piece));
            }
            Some("response.output_item.done") => self.items.push(event["item"].take()),
            Some("response.completed" | "response.incomplete" | "response.failed") => {
                return self.conclude(event["response"].take(), watch);
            }
            _ => {}
        }
        Ok(Stage::Writing)
    }

    fn into_reply(self) -> Reply {
        // An id tells the server which reasoning an item follows from. Without that reasoning it would be refused.
        let has_reasoning = self.items.iter().any(is_replayable_reasoning);
        let ids = if has_reasoning { &["id"][..] } else { &[] };
        let mut layout = Layout::default();
        for item in &self.items {
            let text = |name: &str| item[name].as_str().unwrap_or_default().to_owned();
            match item["type"].as_str() {
                Some("reasoning") if is_replayable_reasoning(item) => {
                    let mut kept = fields(item, &["type", "id", "summary", "content", "encrypted_content"]);
                    kept.entry("summary").or_insert(json!([]));
                    layout.thought(kept.into());
                }
                Some("message") => {
                    let mut kept = fields(item, &[ids, &["phase"]].concat());
                    if kept.contains_key("id") {
                        kept.insert("status".into(), "completed".into());
                    }
                    let separator = if layout.has_text() { SEPARATOR } else { "" };
                    let kept = if kept.is_empty() { Value::Null } else { kept.into() };
                    layout.text(&format!("{separator}{}", message_text(item)), kept);
                }
                Some("function_call") => {
                    let arguments = match &item["arguments"] {
                        Value::String(arguments) => arguments.clone(),
                        other => other.to_string(),
                    };
                    let call = ToolCall { id: text("call_id"), name: text("name"), arguments };
                    layout.call(call, fields(item, ids).into());
                }
                _ => {}
            }
        }
        // A message that was cut short may never be reported as finished.
        if !layout.has_text() && !self.streamed.is_empty() {
            layout.text(&self.streamed, Value::Null);
        }
        Reply { usage: self.usage, finish: self.finish, ..layout.into_reply() }
    }
}

impl Output {
    fn conclude(&mut self, mut response: Value, watch: &Watch<'_>) -> Result<Stage, Failure> {
        if let Some(failure) = reported_failure(&response) {
            return Err(failure);
        }
        self.finish = match (response["status"].as_str(), response["incomplete_details"]["reason"].as_str()) {
            (Some(status @ ("failed" | "cancelled")), _) => {
                return Err(Failure::Interrupted(format!("its status is `{status}`")));
            }
            (_, Some("content_filter")) => Finish::Filtered,
            (Some("incomplete"), _) => Finish::Length,
            _ => Finish::Complete,
        };
        let (usage, details) = (&response["usage"], &response["usage"]["input_tokens_details"]);
        self.usage = usage["input_tokens"].as_u64().map(|input_tokens| Usage {
            input_tokens,
            output_tokens: usage["output_tokens"].as_u64().unwrap_or(0),
            cache_read_tokens: details["cached_tokens"].as_u64().unwrap_or(0),
            cache_write_tokens: details["cache_write_tokens"].as_u64().unwrap_or(0),
        });
        // Some servers give the items only here, and some only as they finish.
        if let Some(Value::Array(output)) = response.get_mut("output").map(Value::take)
            && output.len() > self.items.len()
        {
            self.items = output;
        }
        if self.streamed.is_empty() {
            let messages = self.items.iter().filter(|item| item["type"] == "message");
            let text = messages.map(message_text).collect::<Vec<_>>().join(SEPARATOR);
            if !text.is_empty() {
                watch(Progress::Text(&text));
            }
        }
        Ok(Stage::Ended)
    }
}

/// With nothing stored, reasoning that has only an id cannot be sent back.
fn is_replayable_reasoning(item: &Value) -> bool {
    let is_sealed = item["encrypted_content"].as_str().is_some_and(|sealed| !sealed.is_empty());
    item["type"] == "reasoning" && (is_sealed || !items(&item["content"]).is_empty())
}

fn message_text(item: &Value) -> String {
    items(&item["content"]).iter().filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect()
}

/// Those of these fields that the item has.
fn fields(item: &Value, names: &[&str]) -> Map<String, Value> {
    names.iter().filter(|name| !item[name].is_null()).map(|name| ((*name).to_owned(), item[name].clone())).collect()
}
