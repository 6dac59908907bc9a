//! The fake provider: it plays a script, then echoes. It needs no key and no network.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde::Deserialize;
use serde_json::Value;

use crate::{EMBEDDING_BATCH, Embeddings, Error, Message, Progress, Provider, Reply, Request, ToolCall, Watch};

#[derive(Debug, Default)]
pub struct Fake {
    script: Vec<Reply>,
    played: AtomicUsize,
}

impl Fake {
    /// Gives these replies in order, whatever is asked.
    pub fn scripted(script: Vec<Reply>) -> Self {
        Self { script, played: AtomicUsize::new(0) }
    }

    /// Reads a script: a JSON list of responses, or an object that has one under `responses`.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let fault = |cause: String| Error::Script { path: path.to_owned(), cause };
        let text = std::fs::read_to_string(path).map_err(|error| fault(error.to_string()))?;
        let text = text.trim_start_matches('\u{feff}');
        let steps = if text.trim_start().starts_with('[') {
            serde_json::from_str::<Vec<Step>>(text)
        } else {
            serde_json::from_str::<Script>(text).map(|script| script.responses)
        };
        Ok(Self::scripted(steps.map_err(|error| fault(error.to_string()))?.into_iter().map(Reply::from).collect()))
    }
}

#[async_trait::async_trait]
impl Provider for Fake {
    async fn complete(&self, request: Request<'_>, watch: &Watch<'_>) -> Result<Reply, Error> {
        let scripted = self.script.get(self.played.fetch_add(1, Ordering::Relaxed)).cloned();
        let reply = scripted.unwrap_or_else(|| echo(request));
        if !reply.text.is_empty() {
            watch(Progress::Text(&reply.text));
        }
        Ok(reply)
    }

    async fn embed(&self, _model: &str, texts: &[String], _watch: &Watch<'_>) -> Result<Embeddings, Error> {
        let vectors = texts.iter().take(EMBEDDING_BATCH).map(|text| word_counts(text)).collect();
        Ok(Embeddings { vectors, input_tokens: None })
    }
}

/// A vector of length 1 that is near those of texts with the same words.
fn word_counts(text: &str) -> Vec<f64> {
    let mut counts = vec![0.0_f64; 256];
    for word in text.to_lowercase().split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        counts[usize::from(blake3::hash(word.as_bytes()).as_bytes()[0])] += 1.0;
    }
    let length = counts.iter().map(|count| count * count).sum::<f64>().sqrt().max(1.0);
    counts.into_iter().map(|count| count / length).collect()
}

fn echo(request: Request<'_>) -> Reply {
    const LISTING_TOOL: &str = "tools_list";
    let say = |text| Reply { text, ..Reply::default() };
    match request.messages.iter().rfind(|message| !matches!(message, Message::Assistant { .. })) {
        Some(Message::Tool { text, .. }) => say(format!("[fake] tool result received: {text}")),
        Some(Message::User { text, .. })
            if text.contains(LISTING_TOOL) && request.tools.iter().any(|tool| tool.name() == LISTING_TOOL) =>
        {
            let call = ToolCall { id: call_id(0), name: LISTING_TOOL.into(), arguments: "{}".into() };
            Reply { tool_calls: vec![call], ..Reply::default() }
        }
        Some(Message::User { text, .. }) => say(format!("[fake] {text}")),
        _ => say("[fake] ".into()),
    }
}

fn call_id(index: usize) -> String {
    format!("fake_tool_call_{}", index + 1)
}

#[derive(Deserialize)]
#[serde(expecting = "a list of responses, or an object with `responses`")]
struct Script {
    responses: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a response: an object with `content` or `tool_calls`")]
struct Step {
    content: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a tool call: an object with `name` and `arguments`")]
struct Call {
    name: String,
    arguments: Option<Value>,
    id: Option<String>,
}

impl From<Step> for Reply {
    fn from(step: Step) -> Self {
        let calls = step.tool_calls.into_iter().flatten().enumerate().map(|(index, call)| ToolCall {
            id: call.id.unwrap_or_else(|| call_id(index)),
            name: call.name,
            // A string stands for the model's own text, so that a script can write malformed arguments.
            arguments: match call.arguments {
                Some(Value::String(text)) => text,
                Some(value) => value.to_string(),
                None => String::new(),
            },
        });
        let tool_calls = ToolCall::settled(calls.collect());
        Self { text: step.content.unwrap_or_default(), tool_calls, ..Self::default() }
    }
}
