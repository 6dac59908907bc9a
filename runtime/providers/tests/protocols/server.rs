//! A loopback server that plays prepared answers, and a provider pointed at it.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Instant};

use axum::{
    body::{Body, Bytes},
    extract::ConnectInfo,
    http::{HeaderMap, Uri},
    response::Response,
};
use demiurge_egress::{Egress, Secrets};
use demiurge_providers::{Error, Message, Overrides, PRESETS, Progress, Provider, Providers, Reply, Request, ToolCall};
use demiurge_surface::{Config, Env, manifest::ModelSettings};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

pub const KEY: &str = "sk-test-0123456789";

pub struct Seen {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    pub peer: SocketAddr,
    pub at: Instant,
}

pub struct Server {
    pub url: String,
    pub seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    pub async fn playing(answers: impl IntoIterator<Item = Response>) -> Self {
        let answers = Mutex::new(answers.into_iter().collect::<VecDeque<_>>());
        Self::answering(move |_, _| answers.lock().pop_front().unwrap_or_else(|| answer(400, "no answer was prepared")))
            .await
    }

    /// `respond` is given each request's path and body.
    pub async fn answering(respond: impl Fn(&str, &Value) -> Response + Send + Sync + 'static) -> Self {
        let respond = Arc::new(respond);
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let record = seen.clone();
        let app = axum::Router::new().fallback(async move |ConnectInfo(peer), uri: Uri, headers, body: Bytes| {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let response = respond(uri.path(), &body);
            record.lock().push(Seen { path: uri.to_string(), headers, body, peer, at: Instant::now() });
            response
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
        Self { url, seen }
    }

    pub fn openai(&self) -> Arc<dyn Provider> {
        self.custom("openai-chat", json!({}))
    }

    pub fn anthropic(&self) -> Arc<dyn Provider> {
        self.custom("anthropic-messages", json!({}))
    }

    pub fn responses(&self) -> Arc<dyn Provider> {
        self.custom("openai-responses", json!({}))
    }

    pub fn preset(&self, id: &str) -> Arc<dyn Provider> {
        provider(id, json!({"builtin": {id: {"base_url": format!("{}/v1", self.url)}}}))
    }

    pub fn custom(&self, api_mode: &str, mut settings: Value) -> Arc<dyn Provider> {
        let profile = json!({"api_mode": api_mode, "base_url": format!("{}/v1", self.url), "api_key_env": "KEY"});
        settings["custom"] = json!({"local": profile});
        provider("local", settings)
    }

    pub fn body(&self, index: usize) -> Value {
        self.seen.lock()[index].body.clone()
    }

    pub fn count(&self) -> usize {
        self.seen.lock().len()
    }
}

pub fn providers(settings: Value, overrides: Overrides) -> Providers {
    let config = Config::parse("config.yaml".as_ref(), &json!({"providers": settings}).to_string()).unwrap();
    let variables = PRESETS.iter().filter(|preset| preset.id != "xai").flat_map(|preset| preset.key_variables);
    let env: Env = variables.chain(&["KEY"]).map(|name| (*name, KEY)).collect();
    Providers::new(
        config.providers,
        Secrets::new(tempfile::tempdir().unwrap().path(), env),
        Egress::default(),
        overrides,
    )
}

pub fn provider(id: &str, settings: Value) -> Arc<dyn Provider> {
    let overrides = Overrides { provider: Some(id.into()), model: Some("m".into()), fake_script: None };
    providers(settings, overrides).model(&ModelSettings::default()).unwrap().provider
}

pub fn answer(status: u16, body: impl ToString) -> Response {
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

pub fn refusal(status: u16, message: &str) -> Response {
    answer(status, json!({"error": {"message": message}}))
}

/// Events as OpenAI frames them.
pub fn data(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

pub fn delta(delta: Value) -> Value {
    json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

pub fn completion(events: &[Value]) -> Response {
    answer(200, data(events) + "data: [DONE]\n\n")
}

pub fn saying(text: &str) -> Response {
    completion(&[delta(json!({"content": text})), finish("stop")])
}

/// Sends `start`, and then nothing, for ever. `alive` is dropped when the client goes away.
pub fn stalling(start: String, alive: impl Send + 'static) -> Response {
    let silence = stream::once(async move {
        let _alive = alive;
        std::future::pending().await
    });
    Response::new(Body::from_stream(stream::iter([Ok::<_, Infallible>(start)]).chain(silence)))
}

pub fn request<'a>(messages: &'a [Message], options: &'a Map<String, Value>) -> Request<'a> {
    Request::new("m", messages, options)
}

pub async fn send(provider: &dyn Provider, messages: &[Message]) {
    provider.complete(request(messages, &Map::new()), &|_| ()).await.unwrap();
}

/// The reply to a greeting, and the draft that a chat would be showing at its end.
pub async fn greet(provider: &dyn Provider) -> Result<(Reply, String), Error> {
    let draft = Mutex::new(String::new());
    let watch = |progress: Progress| match progress {
        Progress::Text(text) => draft.lock().push_str(text),
        Progress::Retrying { .. } | Progress::Adapting(_) => draft.lock().clear(),
        Progress::Warning(_) => {}
    };
    let reply = provider.complete(request(&[Message::user("hi")], &Map::new()), &watch).await?;
    Ok((reply, draft.into_inner()))
}

pub fn call(id: &str, name: &str, arguments: &str) -> ToolCall {
    ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
}

pub fn calling(call: ToolCall) -> Message {
    Message::Assistant { text: String::new(), tool_calls: vec![call], reasoning: None }
}

pub fn result(id: &str, text: &str) -> Message {
    Message::Tool { call_id: id.into(), name: "tool".into(), text: text.into(), is_error: false, images: Vec::new() }
}

pub fn replayed(reply: Reply) -> Message {
    Message::Assistant { text: reply.text, tool_calls: reply.tool_calls, reasoning: reply.reasoning }
}

pub fn picture() -> demiurge_providers::Image {
    demiurge_providers::Image { media_type: "image/png".into(), bytes: Arc::from(*b"PNG") }
}
