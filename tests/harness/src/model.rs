//! An OpenAI-compatible model on loopback that plays a script, and then answers `ok`.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Reply, Request, Server};

/// One response of the model.
pub enum Step {
    Text(String),
    /// Tool names with their arguments, as the model would write them.
    Calls(Vec<(String, String)>),
    Custom(Box<dyn FnOnce(&Request) -> Reply + Send>),
}

impl Step {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::Calls(vec![(tool.to_owned(), arguments.to_string())])
    }

    /// Any HTTP reply. The function may block, and may end with another step's [`Step::reply`].
    pub fn custom(answer: impl FnOnce(&Request) -> Reply + Send + 'static) -> Self {
        Self::Custom(Box::new(answer))
    }

    /// Streams text piece by piece. The iterator may block.
    pub fn trickle(pieces: impl Iterator<Item = String> + Send + 'static) -> Self {
        Self::custom(|_| {
            let events = pieces.map(|piece| chunk(json!({"content": piece}), None)).chain([ending("stop")]);
            Reply::stream(events.map(String::into_bytes)).header("content-type", "text/event-stream")
        })
    }

    /// The step on the wire, streamed if `request` asks for that. Each costs 10 tokens in and 5 out.
    pub fn reply(self, request: &Request) -> Reply {
        static CALLS: AtomicUsize = AtomicUsize::new(1);
        let (message, finish) = match self {
            Self::Custom(answer) => return answer(request),
            Self::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
            Self::Calls(calls) => {
                let calls = calls.into_iter().enumerate().map(|(index, (name, arguments))| {
                    let id = format!("call_{}", CALLS.fetch_add(1, Ordering::Relaxed));
                    json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
                });
                (json!({"role": "assistant", "content": null, "tool_calls": Value::from_iter(calls)}), "tool_calls")
            }
        };
        if request.json()["stream"] == true {
            Reply::ok(chunk(message, None) + &ending(finish)).header("content-type", "text/event-stream")
        } else {
            let choice = json!({"index": 0, "message": message, "finish_reason": finish});
            Reply::json(
                json!({"id": "c", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage()}),
            )
        }
    }
}

fn usage() -> Value {
    json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15})
}

fn event(choices: Value, usage: Value) -> String {
    let event = json!({"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": choices, "usage": usage});
    format!("data: {event}\n\n")
}

fn chunk(delta: Value, finish: Option<&str>) -> String {
    event(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null)
}

fn ending(finish: &str) -> String {
    chunk(json!({}), Some(finish)) + &event(json!([]), usage()) + "data: [DONE]\n\n"
}

impl Server {
    /// A model that takes the step that `choose` gives for each completion, and keeps only those requests.
    pub fn model(choose: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        let is_completion = |request: &Request| request.method == "POST";
        Self::recording(is_completion, move |request| {
            if !is_completion(request) {
                return Reply::new(404, "it lists no models");
            }
            choose(request).reply(request)
        })
    }
}

/// Also a [`Server`], for its address and its raw requests. An index of `-1` is the latest request.
pub struct Model {
    server: Server,
    script: Arc<Mutex<VecDeque<Step>>>,
}

impl Default for Model {
    fn default() -> Self {
        let script = Arc::new(Mutex::new(VecDeque::new()));
        let steps = script.clone();
        let server = Server::model(move |_| steps.lock().pop_front().unwrap_or_else(|| Step::text("ok")));
        Self { server, script }
    }
}

impl Model {
    pub fn then(&self, step: Step) -> &Self {
        self.script.lock().push_back(step);
        self
    }

    pub fn say(&self, text: &str) -> &Self {
        self.then(Step::text(text))
    }

    pub fn call(&self, tool: &str, arguments: Value) -> &Self {
        self.then(Step::call(tool, arguments))
    }

    #[track_caller]
    pub fn messages(&self, index: isize) -> Vec<Value> {
        self.request(index).json()["messages"].as_array().expect("a request has messages").clone()
    }

    #[track_caller]
    pub fn system(&self, index: isize) -> String {
        let system = self.messages(index).into_iter().filter(|message| message["role"] == "system");
        system.map(|message| content(&message)).collect::<Vec<_>>().join("\n")
    }

    /// Every message but the system's, as `role: content`.
    #[track_caller]
    pub fn dialogue(&self, index: isize) -> Vec<String> {
        let spoken = self.messages(index).into_iter().filter(|message| message["role"] != "system");
        spoken.map(|message| format!("{}: {}", message["role"].as_str().unwrap(), content(&message))).collect()
    }

    /// The names of the tools that were offered.
    #[track_caller]
    pub fn tools(&self, index: isize) -> Vec<String> {
        let body = self.request(index).json();
        let tools = body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap().to_owned()).collect()
    }

    /// The share of a request's bytes that repeat the start of the one before, on average.
    pub fn repeated_start(&self) -> f64 {
        let requests = self.requests();
        let share = |pair: &[Request]| {
            let same = pair[0].body.iter().zip(&pair[1].body).take_while(|(before, now)| before == now);
            same.count() as f64 / pair[1].body.len() as f64
        };
        requests.windows(2).map(share).sum::<f64>() / (requests.len() - 1) as f64
    }

    /// The last tool result in the latest request.
    #[track_caller]
    pub fn tool_result(&self) -> String {
        let result = self.messages(-1).into_iter().rfind(|message| message["role"] == "tool");
        content(&result.expect("the model was sent no tool result"))
    }
}

fn content(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

impl Deref for Model {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
