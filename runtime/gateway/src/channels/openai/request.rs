//! Reading the body of a chat completion, and refusing by name what a turn cannot honour.

use demiurge_agent::{Attachment, ClientHistory, EarlierMessage};
use demiurge_tools::media::from_base64;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use crate::http::Refusal;

/// A parsed value is far larger than its shortest text, so the size of a body does not bound its memory.
const MOST_VALUES: usize = 100_000;
const MOST_FILES: usize = 100;

/// These tune a model or label a request. The core's `model_options` do the first, and no client depends on either.
const IGNORED: &[&str] = &[
    "chat_id",
    "frequency_penalty",
    "include_reasoning",
    "max_completion_tokens",
    "max_tokens",
    "metadata",
    "min_p",
    "parallel_tool_calls",
    "prediction",
    "presence_penalty",
    "prompt_cache_key",
    "prompt_cache_retention",
    "reasoning",
    "reasoning_effort",
    "repeat_penalty",
    "repetition_penalty",
    "safety_identifier",
    "seed",
    "service_tier",
    "store",
    "temperature",
    "top_a",
    "top_k",
    "top_p",
    "verbosity",
];

/// What a client asks for.
pub struct Completion {
    /// The last message.
    pub text: String,
    pub attachments: Vec<Attachment>,
    pub history: ClientHistory,
    pub streams: bool,
    /// Whether a stream is to end with the tokens that were used.
    pub includes_usage: bool,
    /// The client's name for its user, which proves nothing.
    pub user: Option<String>,
    /// The fields that were accepted and have no effect.
    pub ignored: Vec<&'static str>,
}

/// `model` is the only name that is served.
pub fn parse(body: &[u8], model: &str) -> Result<Completion, ApiError> {
    if body.len() > MOST_VALUES && count_values(body) > MOST_VALUES {
        return Err(Refusal::too_large(format!("a request is limited to {MOST_VALUES} JSON values")).into());
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut fields: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|error| Refusal::malformed(format!("the body must be a JSON object: {error}")))?;
    let mut take = |name: &str| fields.remove(name).unwrap_or_default();
    let (asked, messages, user) = (take("model"), take("messages"), take("user"));
    let (streams, mut options) = (flag("stream", take("stream"))?, object("stream_options", take("stream_options"))?);
    let includes_usage = flag("stream_options.include_usage", options["include_usage"].take())?;
    let asked = text("model", asked)?;
    if asked != model {
        return Err(ApiError::unknown_model(&asked, model));
    }
    let mut ignored = Vec::new();
    for (name, value) in fields.iter().filter(|(_, value)| !is_empty(value)) {
        match IGNORED.iter().find(|known| **known == name) {
            Some(known) => ignored.push(*known),
            None => check_harmless(name, value)?,
        }
    }
    let mut history = history(messages)?;
    let last = history.messages.pop().filter(|last| !last.is_reply);
    let Some(EarlierMessage { text, attachments, .. }) = last else {
        return Err(ApiError::in_field("messages", "must end with a message from the user"));
    };
    if text.trim().is_empty() && attachments.is_empty() {
        return Err(ApiError::in_field("messages", "ends with a message that is empty"));
    }
    if attachments.len() > MOST_FILES {
        return Err(Refusal::too_large(format!("a message is limited to {MOST_FILES} files")).into());
    }
    history.messages.retain(|message| !message.text.trim().is_empty() || !message.attachments.is_empty());
    let user = user.as_str().map(|user| user.chars().take(200).collect());
    Ok(Completion { text, attachments, history, streams, includes_usage, user, ignored })
}

/// About how many values a JSON text holds, by its punctuation outside strings.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Clients send these for a field that they do not use.
fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == json!([]) || *value == json!({})
}

/// Passes a field that asks for what a turn does anyway.
fn check_harmless(name: &str, value: &Value) -> Result<(), ApiError> {
    const OWN_TOOLS: &str = "the core calls its own tools, and never the client's";
    let (is_harmless, why) = match name {
        "n" | "best_of" => (*value == 1, "a turn has one reply"),
        "tools" | "functions" | "web_search_options" => (false, OWN_TOOLS),
        "tool_choice" | "function_call" => (*value == "none" || *value == "auto", OWN_TOOLS),
        "response_format" => (value["type"] == "text", "a reply is whatever text the core sends"),
        "modalities" | "audio" => (*value == json!(["text"]), "a reply is text"),
        "logprobs" | "top_logprobs" | "logit_bias" => (*value == false || *value == 0, "a turn deals in no tokens"),
        "stop" => (false, "a reply is never cut short"),
        _ => {
            return Err(
                ApiError::in_field(name, "is not a field that this server knows").with_code("unknown_parameter")
            );
        }
    };
    let refusal = || ApiError::in_field(name, &format!("is not supported: {why}")).with_code("unsupported_parameter");
    if is_harmless { Ok(()) } else { Err(refusal()) }
}

/// All the messages, the last one included.
fn history(messages: Value) -> Result<ClientHistory, ApiError> {
    const NO_TOOLS: &str = "is not supported: the history cannot hold calls of the client's tools";
    let Value::Array(messages) = messages else { return Err(ApiError::in_field("messages", "must be a list")) };
    let (mut instructions, mut history) = (Vec::new(), ClientHistory::default());
    for (index, message) in messages.into_iter().enumerate() {
        let field = |name: &str| format!("messages[{index}]{name}");
        let mut message = object(&field(""), message)?;
        if let Some(name) = ["tool_calls", "function_call"].into_iter().find(|name| !is_empty(&message[*name])) {
            return Err(ApiError::in_field(&field(&format!(".{name}")), NO_TOOLS));
        }
        let (text, attachments) = content(&field(".content"), message["content"].take())?;
        let role = message["role"].as_str().unwrap_or_default();
        match role {
            "user" => history.messages.push(EarlierMessage { is_reply: false, text, attachments }),
            "system" | "developer" | "assistant" if !attachments.is_empty() => {
                return Err(ApiError::in_field(&field(".content"), "may hold files only in a user's message"));
            }
            "assistant" => history.messages.push(EarlierMessage { is_reply: true, text, attachments }),
            "system" | "developer" => instructions.push(text),
            "tool" | "function" => return Err(ApiError::in_field(&field(".role"), &format!("`{role}` {NO_TOOLS}"))),
            _ => return Err(ApiError::in_field(&field(".role"), "must be system, developer, user or assistant")),
        }
    }
    Ok(ClientHistory { instructions: instructions.join("\n\n"), ..history })
}

fn content(field: &str, content: Value) -> Result<(String, Vec<Attachment>), ApiError> {
    let parts = match content {
        Value::Null => Vec::new(),
        Value::String(text) => return Ok((text, Vec::new())),
        Value::Array(parts) => parts,
        _ => return Err(ApiError::in_field(field, "must be text or a list of parts")),
    };
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for (index, part) in parts.into_iter().enumerate() {
        let field = |name: &str| format!("{field}[{index}]{name}");
        let mut part = object(&field(""), part)?;
        let kind = text(&field(".type"), part["type"].take())?;
        // A part has its substance under the name of its type.
        let (field, substance) = (field(&format!(".{kind}")), part[&kind].take());
        match kind.as_str() {
            "text" | "refusal" => texts.push(text(&field, substance)?),
            "image_url" => {
                let url = substance.as_str().or(substance["url"].as_str()).filter(|url| url.starts_with("data:"));
                let url =
                    url.ok_or_else(|| ApiError::in_field(&field, "must be a `data:` URL; no address is fetched"))?;
                files.push(file(&field, None, Some(url))?);
            }
            "file" => files.push(file(&field, substance["filename"].as_str(), substance["file_data"].as_str())?),
            "input_audio" => {
                let name = format!("audio.{}", substance["format"].as_str().unwrap_or("wav"));
                files.push(file(&field, Some(&name), substance["data"].as_str())?);
            }
            _ => return Err(ApiError::in_field(&field, "is not supported; send text, image_url, input_audio or file")),
        }
    }
    Ok((texts.join("\n\n"), files))
}

/// `data` is base64, by itself or in a `data:` URL.
fn file(field: &str, name: Option<&str>, data: Option<&str>) -> Result<Attachment, ApiError> {
    let data = data.unwrap_or_default();
    let (head, data) = data.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).unwrap_or(("", data));
    let media_type = head.split(';').next().filter(|media_type| !media_type.is_empty());
    let bytes = from_base64(data).ok().filter(|bytes| !bytes.is_empty());
    let bytes = bytes.ok_or_else(|| ApiError::in_field(field, "must hold the file's content, in base64"))?;
    let unnamed = || media_type.map_or("attachment".into(), |media_type| media_type.replace('/', "."));
    Ok(Attachment::from_bytes(name.map_or_else(unnamed, str::to_owned), media_type.map(str::to_owned), bytes))
}

fn text(field: &str, value: Value) -> Result<String, ApiError> {
    match value {
        Value::String(text) => Ok(text),
        Value::Null => Err(ApiError::in_field(field, "is missing")),
        _ => Err(ApiError::in_field(field, "must be text")),
    }
}

fn flag(field: &str, value: Value) -> Result<bool, ApiError> {
    value
        .as_bool()
        .or(value.is_null().then_some(false))
        .ok_or_else(|| ApiError::in_field(field, "must be true or false"))
}

/// A value that can be indexed by name.
fn object(field: &str, value: Value) -> Result<Value, ApiError> {
    if value.is_object() || value.is_null() { Ok(value) } else { Err(ApiError::in_field(field, "must be an object")) }
}
