//! Which models a server offers, and how many tokens each can read.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Failure, Preset, connection::Connection, protocol::items};

/// A turn waits no longer than this for a server that does not answer the question.
const LOOK_UP_WAIT: Duration = Duration::from_secs(3);
const LISTING_WAIT: Duration = Duration::from_secs(30);
/// A local server may be started again with another window.
const KEPT_FOR: Duration = Duration::from_secs(300);
const OLLAMA_PORT: u16 = 11434;
/// Ollama's default is less than this on all but the largest graphics cards.
const ROOMY_TOKENS: usize = 16_384;

/// By the start of a model's name, without its maker's prefix; the first that matches counts. Where the models of a
/// family differ, it has the smallest window among them.
const TABLE: [(&str, usize); 24] = [
    ("gpt-4o", 128_000),
    ("gpt-4.1", 1_047_576),
    ("gpt-5.5", 1_050_000),
    ("gpt-5", 272_000),
    ("gpt-6", 922_000),
    ("gpt-oss", 131_072),
    ("claude-haiku-4", 200_000),
    ("claude-opus-4", 200_000),
    ("claude-sonnet-4", 200_000),
    ("claude-3", 200_000),
    ("claude-", 1_000_000),
    ("gemini-", 1_048_576),
    ("deepseek-v4", 1_000_000),
    ("deepseek-flash", 1_000_000),
    ("grok-4", 256_000),
    ("mistral-large", 262_144),
    ("mistral-medium", 262_144),
    ("codestral", 128_000),
    ("kimi-k", 229_376),
    ("minimax-m", 200_000),
    ("glm-5", 200_000),
    ("glm-4.", 128_000),
    ("qwen3.7", 991_808),
    ("qwen-max", 30_720),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContextWindow {
    /// The tokens of a request and its reply together, and how that is known.
    pub known: Option<(usize, WindowSource)>,
    /// Set if the server would cut a request short without saying so.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowSource {
    Setting,
    Server,
    Table,
}

/// What one server has said of its models.
#[derive(Default)]
pub(crate) struct Windows {
    answers: parking_lot::Mutex<HashMap<String, (Instant, ContextWindow)>>,
    /// Held while the server is asked, so that turns which start together ask once.
    asking: tokio::sync::Mutex<()>,
}

impl Windows {
    pub async fn of(&self, connection: &Connection, model: &str, look_up: bool) -> ContextWindow {
        let answer = || {
            let answers = self.answers.lock();
            answers.get(model).filter(|(asked, _)| asked.elapsed() < KEPT_FOR).map(|(_, window)| window.clone())
        };
        if let Some(window) = answer() {
            return window;
        }
        let is_ollama = connection.provider == "ollama" || connection.base_url.port() == Some(OLLAMA_PORT);
        let listed =
            ContextWindow { known: in_table(model).map(|tokens| (tokens, WindowSource::Table)), warning: None };
        // A provider's own service runs its models as their makers describe them.
        let is_hosted = Preset::find(&connection.provider)
            .is_some_and(|preset| connection.base_url.as_str().starts_with(preset.base_url));
        if !is_ollama && (!look_up || is_hosted && listed.known.is_some()) {
            return listed;
        }
        let _asking = self.asking.lock().await;
        if let Some(window) = answer() {
            return window;
        }
        let window = Box::pin(from_server(connection, model, is_ollama)).await.unwrap_or(listed);
        self.answers.lock().insert(model.into(), (Instant::now(), window.clone()));
        window
    }
}

fn in_table(model: &str) -> Option<usize> {
    let name = model.rsplit('/').next()?.to_lowercase();
    TABLE.iter().find(|(start, _)| name.starts_with(start)).map(|(_, tokens)| *tokens)
}

pub(crate) async fn model_names(connection: &Connection) -> Result<Vec<String>, Failure> {
    let mut names: Vec<_> =
        listing(connection, LISTING_WAIT).await?.iter().filter_map(name).map(str::to_owned).collect();
    names.sort();
    Ok(names)
}

async fn listing(connection: &Connection, patience: Duration) -> Result<Vec<Value>, Failure> {
    let mut url = connection.url("/models");
    // Anthropic gives twenty unless it is asked for more.
    if connection.headers.contains_key("anthropic-version") {
        url.query_pairs_mut().append_pair("limit", "1000");
    }
    let mut body = connection.json(url, None, patience).await?;
    match body.get_mut("data").map(Value::take).unwrap_or(body) {
        Value::Array(models) => Ok(models),
        // Ollama, before any model has been pulled.
        Value::Null => Ok(Vec::new()),
        other => Err(Failure::Malformed(other.to_string())),
    }
}

/// Gemini lists `models/NAME`.
fn name(listed: &Value) -> Option<&str> {
    listed["id"].as_str().map(|id| id.strip_prefix("models/").unwrap_or(id))
}

fn is_same_model(listed: &str, model: &str) -> bool {
    listed.trim_end_matches(":latest").eq_ignore_ascii_case(model.trim_end_matches(":latest"))
}

fn tokens(value: &Value) -> Option<usize> {
    value.as_u64().filter(|tokens| *tokens > 0).and_then(|tokens| usize::try_from(tokens).ok())
}

async fn from_server(connection: &Connection, model: &str, is_ollama: bool) -> Option<ContextWindow> {
    let models = listing(connection, LOOK_UP_WAIT).await.unwrap_or_default();
    // A server that runs one model answers to any name.
    let only = models.first().filter(|_| models.len() == 1);
    let named = models.iter().find(|listed| name(listed).is_some_and(|listed| is_same_model(listed, model)));
    let listed = named.or(only).unwrap_or(&Value::Null);
    let fields = ["context_length", "context_window", "max_context_length", "max_model_len", "max_input_tokens"];
    let mut found = fields.iter().map(|field| &listed[field]).chain([&listed["meta"]["n_ctx"]]).find_map(tokens);
    if is_ollama || listed["owned_by"] == "library" {
        // The request itself will say that this model has not been pulled.
        if named.is_none() && !models.is_empty() {
            return None;
        }
        found = from_ollama(connection, model).await.or(found);
        let known = found.map(|tokens| (tokens, WindowSource::Server));
        return Some(ContextWindow { known, warning: ollama_warning(model, found) });
    }
    if found.is_none() && listed["owned_by"] == "llamacpp" {
        let properties = connection.json(connection.native_url("/props"), None, LOOK_UP_WAIT).await.ok()?;
        found = tokens(&properties["default_generation_settings"]["n_ctx"]);
    }
    Some(ContextWindow { known: Some((found?, WindowSource::Server)), warning: None })
}

/// Ollama picks the window as it loads a model, and reports it only for those that are loaded. A request with no
/// prompt loads one, as the turn itself is about to.
async fn from_ollama(connection: &Connection, model: &str) -> Option<usize> {
    let loaded = async || connection.json(connection.native_url("/api/ps"), None, LOOK_UP_WAIT).await.ok();
    let window = |loaded: &Value| {
        let is_it = |listed: &&Value| listed["name"].as_str().is_some_and(|listed| is_same_model(listed, model));
        tokens(&items(&loaded["models"]).iter().find(is_it)?["context_length"])
    };
    if let Some(tokens) = window(&loaded().await.filter(|loaded| loaded["models"].is_array())?) {
        return Some(tokens);
    }
    let load = json!({"model": model, "stream": false});
    connection.json(connection.native_url("/api/generate"), Some(load), connection.timeout).await.ok()?;
    window(&loaded().await?)
}

fn ollama_warning(model: &str, tokens: Option<usize>) -> Option<String> {
    let finding = match tokens {
        Some(ROOMY_TOKENS..) => return None,
        Some(tokens) => format!("Ollama runs {model} with a context window of only {tokens} tokens"),
        // The models that Ollama runs in its cloud always have their whole window.
        None if model.ends_with("cloud") => return None,
        None => format!("Ollama did not say which context window {model} has; its default is as low as 4096 tokens"),
    };
    Some(format!(
        "{finding}, and it truncates longer requests in silence; start it with OLLAMA_CONTEXT_LENGTH=64000, or give \
         the model a larger num_ctx"
    ))
}
