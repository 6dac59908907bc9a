//! A server's refusal of a request: its reason, taken out of any wrapping, and what that reason is about.

use std::{fmt, time::Duration};

use serde_json::Value;

use crate::Failure;

/// How providers and local servers say that a prompt is too long, in small letters.
const OVERFLOW: [&str; 32] = [
    "context length",
    "context_length",
    "context size",
    "context_size",
    "context window",
    "context_window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input too long",
    "maximum prompt length",
    "prompt exceeds max length",
    "prompt token count",
    "input token count",
    "input tokens exceed",
    "input length",
    "maximum model length",
    "more than max tokens",
    "model token limit",
    "token limit exceeded",
    "too many tokens",
    "too many input tokens",
    "reduce the length of the messages",
    "request too large",
    "request_too_large",
    "too large to process",
    "while limit is",
    "`inputs` tokens + `max_new_tokens`",
    "exceed max message tokens",
    "超长",
    "上下文长度",
];

#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    /// The server's words, cut to a length that can be shown.
    pub reason: String,
    pub retry_after: Option<Duration>,
    /// All of its words, in small letters. They may quote the key, so they are never shown.
    words: Words,
}

struct Words(String);

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Refusal {
    pub(crate) fn new(status: u16, reason: String) -> Self {
        Self { status, words: Words(reason.to_lowercase()), reason, retry_after: None }
    }

    pub(crate) fn words(&self) -> &str {
        &self.words.0
    }

    pub(crate) fn mentions(&self, signs: &[&str]) -> bool {
        signs.iter().any(|sign| self.words.0.contains(sign))
    }

    /// Whether the request was too long. A rate limit speaks of tokens too, but passes by waiting, unless this one
    /// request is larger than a minute's allowance.
    pub fn is_overflow(&self) -> bool {
        let is_rate_limit = self.status == 429 || self.mentions(&["rate limit", "throttl", "too many requests"]);
        match self.status {
            413 => true,
            _ if is_rate_limit => self.mentions(&["request too large"]),
            _ => self.mentions(&OVERFLOW),
        }
    }

    /// Whether the server objected to what the request holds, and not to its key, its address or its timing.
    pub fn is_about_content(&self) -> bool {
        matches!(self.status, 400 | 415 | 422 | 451) || self.status == 403 && self.mentions(&["flagged", "moderation"])
    }

    /// Whether the same request in another form might pass. Local servers answer 500 for what their model's template or
    /// projector refuses, and OpenRouter 404.
    pub(crate) fn may_be_form(&self) -> bool {
        matches!(self.status, 400 | 404 | 415 | 422 | 500)
    }

    pub(crate) fn is_about_tool_count(&self) -> bool {
        self.mentions(&["tool", "function"])
            && self.mentions(&["array too long", "maximum number of", "too many tools", "at most", "tools limit"])
            && !self.mentions(&["character", "tokens"])
    }

    /// Whether the account's money or allowance is used up. Providers say so with 400, 402, 403 or 429.
    pub(crate) fn is_about_quota(&self) -> bool {
        let signs = [
            "quota",
            "credit balance",
            "insufficient balance",
            "billing",
            "usage limit",
            "spending limit",
            "key limit",
        ];
        self.status == 402 || matches!(self.status, 400 | 403 | 429) && self.mentions(&signs) && !self.is_overflow()
    }

    pub(crate) fn is_transient(&self) -> bool {
        // An empty account also answers 429, and waiting does not fill it.
        matches!(self.status, 408 | 409 | 429 | 500 | 502..)
            && !self.mentions(&["insufficient_quota"])
            && !self.is_overflow()
    }

    fn advice(&self) -> Option<String> {
        let advice = match self.status {
            _ if self.is_about_tool_count() => {
                "offer fewer tools: name those that you need under `tools.include` in an MCP server's declaration, or \
                 shorten `tools.toolsets` in agent.yaml"
            }
            _ if self.mentions(&["/v1/responses"]) && self.is_about_content() => {
                "set this provider's `api_mode` to openai-responses in config.yaml"
            }
            _ if self.mentions(&["does not support tools", "support tool use"]) => {
                "choose a model that can call tools, or offer none with `tools.toolsets: []` in agent.yaml"
            }
            401 => "`demiurge setup status` shows where the key comes from",
            300..=399 | 404 => "check its base_url and the model's name",
            _ => {
                return self
                    .retry_after
                    .map(|wait| wait.as_secs())
                    .filter(|wait| *wait > 0)
                    .map(|wait| format!("it asks to wait {wait} s"));
            }
        };
        Some(advice.into())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "refused the request (HTTP {}): {}", self.status, self.reason)?;
        self.advice().map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

/// The message and code of an error body, in the shapes that servers give it. A router such as OpenRouter wraps the
/// error of the provider behind it, and that one says what is wrong.
pub(crate) fn reason(body: &Value) -> String {
    const DEEPEST_WRAPPING: usize = 4;
    unwrapped(body, DEEPEST_WRAPPING)
}

fn unwrapped(body: &Value, depth: usize) -> String {
    if let Some(text) = body.as_str() {
        let inner = serde_json::from_str::<Value>(text).ok().filter(|inner| inner.is_object() || inner.is_array());
        return inner.filter(|_| depth > 0).map_or_else(|| text.to_owned(), |inner| unwrapped(&inner, depth - 1));
    }
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
    let is_text = |value: &&Value| value.as_str().is_some_and(|text| !text.is_empty());
    let text = |names: &[&str]| names.iter().map(|name| &error[name]).find(is_text).map(|text| unwrapped(text, depth));
    let wrapped = [&error["metadata"]["raw"], &error["upstream_error"], &error["innererror"]];
    let wrapped = wrapped.into_iter().find(|inner| depth > 0 && (inner.is_object() || is_text(inner)));
    let message = match (text(&["message", "error", "detail", "msg"]), wrapped.map(|inner| unwrapped(inner, depth - 1)))
    {
        (Some(outer), Some(inner)) => match error["metadata"]["provider_name"].as_str() {
            Some(provider) => format!("{outer} ({provider}): {inner}"),
            None => format!("{outer}: {inner}"),
        },
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => return error.to_string(),
    };
    match text(&["code", "type"]) {
        Some(code) => format!("{message} [{code}]"),
        None => message,
    }
}

/// The failure that an event reports although the response began with 200.
pub(crate) fn reported_failure(event: &Value) -> Option<Failure> {
    let is_error = |error: &&Value| error.is_object() || error.as_str().is_some_and(|text| !text.is_empty());
    // The Responses API puts the fields of an error in the event itself.
    let error = event.get("error").filter(is_error).or((event["type"] == "error").then_some(event))?;
    let status =
        error["code"].as_u64().and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code));
    let status = status.or_else(|| {
        [&error["code"], &error["type"]].into_iter().find_map(|name| match name.as_str()? {
            "authentication_error" | "invalid_api_key" => Some(401),
            "permission_error" => Some(403),
            "rate_limit_exceeded" | "insufficient_quota" => Some(429),
            name if name.starts_with("invalid_") || name.contains("image") || name.contains("policy") => Some(400),
            _ => None,
        })
    });
    let refusal = Refusal::new(status.unwrap_or(400), reason(event));
    Some(if status.is_some() || refusal.is_overflow() {
        Failure::Refused(refusal)
    } else {
        Failure::Interrupted(refusal.reason)
    })
}
