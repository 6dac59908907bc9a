//! Writing an answer as a chat completion: whole, or as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderValue;
use axum::response::{IntoResponse, Response};
use demiurge_store::Tokens;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::error::ApiError;
use super::request::Completion;
use super::sessions::SESSION_HEADER;
use super::turn::{Answer, Ending, Piece};

/// A stream's head waits this long for the first text, so that a turn which fails at once gets an error's status.
const HEAD_WAIT: Duration = Duration::from_secs(2);
/// Proxies close a connection that is silent for long, as one is while tools run.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const DONE: &str = "data: [DONE]\n\n";

pub struct Responder {
    id: String,
    created: i64,
    model: String,
    streams: bool,
    includes_usage: bool,
    ignored: Vec<&'static str>,
}

impl Responder {
    pub fn new(model: &str, completion: &mut Completion) -> Self {
        Self {
            id: format!("chatcmpl-{:032x}", rand::random::<u128>()),
            created: jiff::Timestamp::now().as_second(),
            model: model.to_owned(),
            streams: completion.streams,
            includes_usage: completion.includes_usage,
            ignored: std::mem::take(&mut completion.ignored),
        }
    }

    pub async fn respond(self, answer: Answer) -> Result<Response, ApiError> {
        let session = HeaderValue::from_str(&answer.thread.session).ok().map(|id| [(SESSION_HEADER, id)]);
        let response = if self.streams { self.stream(answer).await? } else { self.whole(answer).await? };
        Ok((session, response).into_response())
    }

    async fn whole(self, mut answer: Answer) -> Result<Response, ApiError> {
        let mut content = String::new();
        let ending = loop {
            match answer.next().await {
                Piece::Text(text) => content += &text,
                Piece::End(outcome) => break outcome?,
            }
        };
        let message = json!({"role": "assistant", "content": content, "refusal": null});
        let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(ending)});
        let mut completion = self.object("chat.completion", vec![choice]);
        completion["usage"] = usage(ending.tokens);
        completion["demiurge"] = self.extras(&mut answer);
        Ok(axum::Json(completion).into_response())
    }

    async fn stream(self, mut answer: Answer) -> Result<Response, ApiError> {
        let first = match timeout(HEAD_WAIT, answer.next()).await {
            Ok(Piece::End(Err(error))) => return Err(error),
            first => first.ok(),
        };
        let opening = event(&self.chunk(json!({"role": "assistant", "content": ""}), None));
        let rest = stream::unfold(Some((self, answer, first)), |state| async move {
            let (responder, mut answer, first) = state?;
            let piece = match first {
                Some(first) => Ok(first),
                None => timeout(KEEP_ALIVE, answer.next()).await,
            };
            let events = match piece {
                Ok(Piece::Text(text)) => event(&responder.chunk(json!({"content": text}), None)),
                Ok(Piece::End(Ok(ending))) => return Some((responder.closing(&mut answer, ending), None)),
                Ok(Piece::End(Err(error))) => return Some((event(&error.body()) + DONE, None)),
                Err(_) => ": working\n\n".to_owned(),
            };
            Some((events, Some((responder, answer, None))))
        });
        let body = Body::from_stream(stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>));
        let headers =
            [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
        Ok((headers, body).into_response())
    }

    fn closing(&self, answer: &mut Answer, ending: Ending) -> String {
        let mut last = self.chunk(json!({}), Some(finish_reason(ending)));
        last["demiurge"] = self.extras(answer);
        let mut events = event(&last);
        if self.includes_usage {
            let mut totals = self.object("chat.completion.chunk", Vec::new());
            totals["usage"] = usage(ending.tokens);
            events += &event(&totals);
        }
        events + DONE
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        self.object("chat.completion.chunk", vec![json!({"index": 0, "delta": delta, "finish_reason": finish_reason})])
    }

    fn object(&self, kind: &str, choices: Vec<Value>) -> Value {
        json!({"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices})
    }

    /// What the API has no field for.
    fn extras(&self, answer: &mut Answer) -> Value {
        let mut extras =
            json!({"session_id": answer.thread.session, "notices": answer.notices, "ignored": self.ignored});
        extras["files"] = std::mem::take(&mut answer.files).into();
        extras
    }
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}

fn finish_reason(ending: Ending) -> &'static str {
    if ending.is_cut_short { "length" } else { "stop" }
}

fn usage(tokens: Tokens) -> Value {
    json!({
        "prompt_tokens": tokens.input, "completion_tokens": tokens.output, "total_tokens": tokens.total(),
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
    })
}
