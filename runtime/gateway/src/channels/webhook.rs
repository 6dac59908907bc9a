//! The webhook channel: a post is a message, and replies go to a callback or into the post's own response.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use demiurge_agent::DeliveryKind;
use demiurge_surface::channels::{Credential, WebhookSettings};
use serde::Deserialize;
use serde_json::{Value, json};

use super::callback::Callbacks;
use super::setup::{Setup, SetupError};
use crate::channel::{Channel, ChannelError, Features, described};
use crate::http::{Caller, Post, Refusal, header, header_tokens, same_token};
use crate::inbox::{HeldRequest, Inbox};
use crate::listener::{self, Endpoint};
use crate::message::{FileSource, Inbound, InboundFile, Outbound, Route, conversation_key, entries};

const LONGEST_ID: usize = 512;

pub struct Webhook {
    settings: WebhookSettings,
    /// Absent only where the operator allows unauthenticated requests.
    token: Option<Credential>,
    callback: Option<Credential>,
    callbacks: Callbacks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    token: Option<String>,
    text: Option<String>,
    prompt: Option<String>,
    source: Value,
    user: Value,
    conversation_key: Value,
    request_id: Value,
    reply_to: Value,
    callback_url: Option<String>,
    response_url: Option<String>,
    metadata: Value,
    wait: Value,
    attachments: Vec<Upload>,
}

#[derive(Deserialize)]
struct Upload {
    filename: Option<String>,
    media_type: Option<String>,
    data: String,
}

/// An id that may be written as text or as a number.
fn id(field: &str, value: &Value) -> Result<Option<String>, Refusal> {
    match value {
        Value::Null => Ok(None),
        Value::Number(number) => Ok(Some(number.to_string())),
        Value::String(text) if text.len() <= LONGEST_ID && !text.contains(char::is_control) => {
            Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
        }
        _ => Err(Refusal::malformed(format!("`{field}` must be one line of text, of at most {LONGEST_ID} bytes"))),
    }
}

impl Webhook {
    pub(super) fn new(settings: &WebhookSettings, setup: &Setup) -> Result<Self, SetupError> {
        let token = match settings.allow_unauthenticated {
            true => None,
            false => Some(setup.for_receiving("token", &settings.token_env, &settings.token)?),
        };
        let callbacks = Callbacks::new(setup, settings.allow_private_callback_urls);
        let callback = setup.credential(&settings.callback_url_env, &settings.callback_url)?;
        if let Some(url) = &callback {
            callbacks.check(url.expose()).map_err(|why| SetupError::Invalid(format!("`callback_url`: {why}")))?;
        }
        Ok(Self { settings: settings.clone(), token, callback, callbacks })
    }

    fn authenticate<'a>(&self, mut offered: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
        match &self.token {
            Some(token) if !offered.any(|offered| same_token(offered, token.expose())) => {
                Err(Refusal::unauthorized("send the channel's token as `Authorization: Bearer TOKEN`"))
            }
            _ => Ok(()),
        }
    }

    fn inbound(&self, fields: Fields, post: &Post) -> Result<Inbound, Refusal> {
        let client = post.client.ip().to_string();
        let source = id("source", &fields.source)?.or(id("user", &fields.user)?).unwrap_or_else(|| client.clone());
        if !self.settings.allowed_sources.is_empty() && !self.settings.allowed_sources.contains(&source) {
            return Err(Refusal(StatusCode::FORBIDDEN, "this `source` is not in `allowed_sources`".into()));
        }
        let text = [fields.text, fields.prompt].into_iter().flatten().find(|text| !text.trim().is_empty());
        if text.is_none() && fields.attachments.is_empty() {
            return Err(Refusal::malformed("`text` is missing; send it in JSON or a form, or as a `text/plain` body"));
        }
        let callback = fields.callback_url.or(fields.response_url).filter(|url| !url.is_empty());
        if let Some(url) = &callback {
            self.callbacks.check(url).map_err(|why| Refusal::malformed(format!("`callback_url`: {why}")))?;
        }
        let mut files = Vec::new();
        for Upload { filename, media_type, data } in fields.attachments {
            let bytes = STANDARD.decode(data.split_ascii_whitespace().collect::<String>());
            let bytes =
                bytes.map_err(|error| Refusal::malformed(format!("an attachment's `data` is not base64: {error}")))?;
            files.push(InboundFile::new(filename.as_deref(), media_type.as_deref(), FileSource::of(&bytes)));
        }
        let request_id = id("request_id", &fields.request_id)?;
        let repeat_key =
            id("Idempotency-Key", &header(&post.headers, "idempotency-key").into())?.or(request_id.clone());
        let mut metadata = entries(fields.metadata);
        metadata.extend(entries(json!({"webhook_source": source, "webhook_client": client})));
        // Without a token anyone can claim any source, so it is theirs only together with their address.
        let sender = if self.token.is_some() { source.clone() } else { format!("{source}@{client}") };
        Ok(Inbound {
            service_id: repeat_key.map(|key| format!("{sender}\n{key}")),
            conversation: id("conversation_key", &fields.conversation_key)?
                .unwrap_or_else(|| conversation_key("webhook:source", &[&source], None)),
            sender,
            sender_name: None,
            text: text.unwrap_or_default().trim().to_owned(),
            files,
            metadata,
            route: Route { reply_to: id("reply_to", &fields.reply_to)?.or(request_id), callback, ..Route::to(source) },
        })
    }

    fn callback_for<'a>(&'a self, route: &'a Route) -> Option<&'a str> {
        let target = self.settings.delivery_targets.get(&route.to).map(Credential::expose);
        if route.run.is_some() {
            return target;
        }
        route.callback.as_deref().or(self.callback.as_ref().map(Credential::expose)).or(target)
    }
}

/// A reply as the callback and the response show it.
async fn payload(message: &Outbound) -> Result<Value, ChannelError> {
    let mut artifacts = Vec::new();
    for artifact in &message.artifacts {
        artifacts.push(described(artifact).await?);
    }
    let mut payload = json!({
        "channel": message.channel, "source": message.route.to, "reply_to": message.route.reply_to,
        "text": message.text, "id": message.id, "kind": message.kind, "artifacts": artifacts,
    });
    if !message.notices.is_empty() {
        payload["notices"] = json!(message.notices);
    }
    Ok(payload)
}

/// Adds the replies that a request has waited for to its `answer`.
async fn add_replies(answer: &mut Value, held: &HeldRequest) {
    let mut deliveries = Vec::new();
    for reply in held.replies() {
        deliveries.push(match payload(reply).await {
            Ok(payload) => payload,
            Err(error) => payload(&reply.without_files(&error.to_string())).await.unwrap_or_default(),
        });
    }
    let messages = deliveries.iter().filter(|reply| reply["kind"] == "message");
    answer["text"] = messages.filter_map(|reply| reply["text"].as_str()).collect::<Vec<_>>().join("\n\n").into();
    answer["deliveries"] = deliveries.into();
}

#[async_trait]
impl Endpoint for Webhook {
    fn address(&self) -> (&str, u16, &str) {
        (&self.settings.host, self.settings.port, &self.settings.path)
    }

    fn largest_request(&self) -> (usize, Option<&str>) {
        (self.settings.max_request_bytes, Some("max_request_bytes"))
    }

    fn screen(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        // A browser sends `Origin`, and any page that the operator opens could otherwise post to a local port.
        if self.token.is_none() && headers.contains_key("origin") {
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "a web page may post only to a channel that has a token".into(),
            ));
        }
        let mut offered = header_tokens(headers).peekable();
        if offered.peek().is_none() || self.token.is_none() {
            return Ok(Caller::Unknown);
        }
        self.authenticate(offered).map(|()| Caller::Authenticated)
    }

    async fn answer(&self, post: Post, inbox: &Inbox) -> Result<Response, Refusal> {
        let fields = post.fields::<Fields>();
        let in_body = fields.as_ref().ok().and_then(|fields| fields.token.as_deref());
        self.authenticate(header_tokens(&post.headers).chain(in_body))?;
        let fields = fields?;
        let waits = fields.wait == true || fields.wait == "true";
        let mut inbound = self.inbound(fields, &post)?;
        let mut answer = json!({"ok": true, "conversation_key": inbound.conversation});
        inbox.check_conversation(&inbound)?;
        let held = waits.then(|| inbox.hold(&mut inbound.route));
        let is_repeat = inbox.accept(vec![inbound.into()], None).await? == 0;
        // The body's memory is free for others during the wait.
        drop(post);
        if is_repeat {
            answer["duplicate"] = true.into();
        }
        let Some(mut held) = held.filter(|_| !is_repeat) else {
            return Ok((StatusCode::ACCEPTED, axum::Json(answer)).into_response());
        };
        let is_settled = held.wait(Duration::from_secs(self.settings.wait_timeout.into())).await;
        add_replies(&mut answer, &held).await;
        let status = if is_settled { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok((status, listener::json_then(&answer, || held.delivered())).into_response())
    }
}

#[async_trait]
impl Channel for Webhook {
    fn features(&self) -> Features {
        Features { longest_text: None, command_prefix: '/', takes_urls: true, attaches_notices: true, ..Features::CHAT }
    }

    fn direct_route(&self, sender: &str) -> Option<Route> {
        Some(Route::to(sender))
    }

    fn reaches(&self, message: &Inbound) -> bool {
        let sources = &self.settings.allowed_sources;
        (sources.is_empty() || sources.contains(&message.route.to)) && self.callback_for(&message.route).is_some()
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        listener::serve(self, inbox).await
    }

    async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        match self.callback_for(&message.route) {
            Some(url) => self.callbacks.post(url, &message.id, &payload(message).await?).await,
            None if message.kind != DeliveryKind::Message => Ok(()),
            None => Err(ChannelError::Refused("there is no `callback_url`, and no request is waiting for it".into())),
        }
    }
}
