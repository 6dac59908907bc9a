//! A Chat Completions reply, put together from chunks in the many shapes that compatible servers give them.

use serde_json::{Map, Value};

use crate::{
    Failure, Finish, Progress, Reasoning, Refusal, Reply, ToolCall, Usage, Watch,
    events::Event,
    protocol::{Draft, Stage, items},
    refusal::reported_failure,
};

/// Far more than a model makes, and few enough to search for the one that a chunk continues.
const MOST_CALLS: usize = 1024;

#[derive(Default)]
pub(crate) struct Completion {
    text: String,
    calls: Vec<OpenCall>,
    /// DeepSeek and Kimi want this back.
    reasoning_content: Option<String>,
    /// OpenRouter's equivalent.
    reasoning_details: Vec<Value>,
    usage: Option<Usage>,
    finish: Option<Finish>,
}

#[derive(Default)]
struct OpenCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Where Gemini keeps the signature of its thoughts.
    extra_content: Value,
}

impl Draft for Completion {
    fn add(&mut self, event: Event, watch: &Watch<'_>) -> Result<Stage, Failure> {
        let (chunk, whole) = match event {
            Event::Done => return Ok(Stage::Ended),
            Event::Piece(chunk) => (chunk, false),
            Event::Whole(body) => (body, true),
        };
        let choice = &chunk["choices"][0];
        if let Some(failure) = reported_failure(&chunk).or_else(|| reported_failure(choice)) {
            return Err(failure);
        }
        // A server that repeats the whole message beside its deltas must not be heard twice.
        let unheard = self.text.is_empty() && self.calls.is_empty();
        match (&choice["delta"], &choice["message"]) {
            (delta @ Value::Object(_), _) if !whole => self.add_delta(delta, false, watch)?,
            (_, message @ Value::Object(_)) if unheard => self.add_delta(message, true, watch)?,
            _ if whole => return Err(Failure::Malformed(chunk.to_string())),
            _ => {}
        }
        // Kimi puts the usage in the choice.
        if let Some(usage) = [&chunk["usage"], &choice["usage"]].into_iter().find_map(usage) {
            self.usage = Some(usage);
        }
        match choice["finish_reason"].as_str() {
            None | Some("" | "null") => {}
            // Z.ai reports a prompt that is too long in this way.
            Some(reason @ "model_context_window_exceeded") if self.text.is_empty() && self.calls.is_empty() => {
                return Err(Failure::Refused(Refusal::new(400, reason.into())));
            }
            Some("length" | "model_length" | "model_context_window_exceeded") => self.finish = Some(Finish::Length),
            // Gemini adds its own reason, as in `content_filter: SAFETY`.
            Some(reason) if reason.starts_with("content_filter") || matches!(reason, "sensitive" | "refusal") => {
                self.finish = Some(Finish::Filtered);
            }
            Some(reason @ ("error" | "network_error" | "insufficient_system_resource")) => {
                return Err(Failure::Interrupted(format!("it gave the reason `{reason}`")));
            }
            Some(_) => self.finish = Some(Finish::Complete),
        }
        Ok(match self.finish {
            _ if whole => Stage::Ended,
            Some(_) => Stage::Stopped,
            None => Stage::Writing,
        })
    }

    fn into_reply(mut self) -> Reply {
        self.calls.retain(|call| !call.name.is_empty() || !call.arguments.is_empty());
        let mut notes = Map::new();
        notes.extend(self.reasoning_content.map(|text| ("reasoning_content".into(), text.into())));
        if !self.reasoning_details.is_empty() {
            notes.insert("reasoning_details".into(), self.reasoning_details.into());
        }
        if self.calls.iter().any(|call| !call.extra_content.is_null()) {
            notes.insert("extra_content".into(), self.calls.iter_mut().map(|call| call.extra_content.take()).collect());
        }
        let reasoning = (!notes.is_empty()).then(|| Reasoning::new(notes.into()));
        let calls = self.calls.into_iter().map(|OpenCall { id, name, arguments, .. }| ToolCall { id, name, arguments });
        let (text, finish) = (self.text, self.finish.unwrap_or_default());
        Reply { text, tool_calls: ToolCall::settled(calls.collect()), reasoning, usage: self.usage, finish }
    }
}

impl Completion {
    fn add_delta(&mut self, delta: &Value, whole: bool, watch: &Watch<'_>) -> Result<(), Failure> {
        let parts = items(&delta["content"]).iter().map(|part| &part["text"]);
        let texts = [&delta["content"], &delta["refusal"]].into_iter().chain(parts).filter_map(Value::as_str);
        for text in texts.filter(|text| !text.is_empty()) {
            self.text.push_str(text);
            watch(Progress::Text(text));
        }
        if let Some(thought) = delta["reasoning_content"].as_str() {
            self.reasoning_content.get_or_insert_default().push_str(thought);
        }
        items(&delta["reasoning_details"]).iter().for_each(|detail| self.add_detail(detail));
        for piece in items(&delta["tool_calls"]) {
            self.add_call(piece, whole);
            if self.calls.len() > MOST_CALLS {
                return Err(Failure::Malformed(format!("more than the limit of {MOST_CALLS} tool calls")));
            }
        }
        Ok(())
    }

    /// A signature covers a whole thought, so the pieces of one are joined again.
    fn add_detail(&mut self, detail: &Value) {
        let continues = |last: &&mut Value| {
            detail["type"] == "reasoning.text" && last["type"] == detail["type"] && last["index"] == detail["index"]
        };
        let Some(Value::Object(last)) = self.reasoning_details.last_mut().filter(continues) else {
            return self.reasoning_details.push(detail.clone());
        };
        for field in ["text", "signature"] {
            let Some(more) = detail[field].as_str() else { continue };
            match last.entry(field).or_insert(Value::Null) {
                Value::String(text) => text.push_str(more),
                empty => *empty = more.into(),
            }
        }
    }

    /// Servers leave out the index, give every call the same one, and repeat or leave out the id and the name.
    fn add_call(&mut self, piece: &Value, whole: bool) {
        let function = &piece["function"];
        let (index, id) = (piece["index"].as_u64(), piece["id"].as_str().unwrap_or_default());
        let name = function["name"].as_str().unwrap_or_default();
        let arguments = match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            value => value.to_string(),
        };
        let same_place = |call: &OpenCall| index.is_none() || call.index == index;
        let same_id = self.calls.iter().rposition(|call| same_place(call) && !id.is_empty() && call.id == id);
        let continued = same_id.or_else(|| self.calls.iter().rposition(same_place)).filter(|&at| {
            let call = &self.calls[at];
            let other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
            let reopens = || arguments.starts_with('{') && serde_json::from_str::<Map<_, _>>(&call.arguments).is_ok();
            !whole && (name.is_empty() || call.name.is_empty() || !(other_id || reopens()))
        });
        let at = continued.unwrap_or_else(|| {
            self.calls.push(OpenCall { index, ..OpenCall::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        if call.id.is_empty() {
            call.id = id.into();
        }
        if call.name != name {
            call.name.push_str(name);
        }
        // Some open a call with `{}` and then stream its real arguments.
        if call.arguments == "{}" && arguments.starts_with('{') {
            call.arguments.clear();
        }
        call.arguments.push_str(&arguments);
        if let Some(extra) = piece.get("extra_content") {
            call.extra_content = extra.clone();
        }
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let details = &usage["prompt_tokens_details"];
    let cached = [&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
    Some(Usage {
        input_tokens: usage["prompt_tokens"].as_u64()?,
        output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0),
        cache_read_tokens: cached.into_iter().find_map(Value::as_u64).unwrap_or(0),
        cache_write_tokens: details["cache_write_tokens"].as_u64().unwrap_or(0),
    })
}
