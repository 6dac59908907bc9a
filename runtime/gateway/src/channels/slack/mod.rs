//! The Slack channel: events come by signed posts or by Socket Mode, and replies go through the Web API.

mod command;
pub(super) mod content;
mod event;
pub(crate) mod mrkdwn;
mod socket;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use demiurge_agent::Artifact;
use demiurge_surface::channels::{Credential, SlackSettings};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use url::Url;

use self::command::Responses;
use self::event::Payload;
use super::setup::{Setup, SetupError, base_url};
use crate::api;
use crate::channel::{Channel, ChannelError, Features, artifact_bytes};
use crate::context::{self, Quoted};
use crate::http::{Caller, Post, Refusal, header};
use crate::inbox::{AcceptError, Inbox};
use crate::listener::{self, Endpoint};
use crate::message::{Inbound, Outbound, Route};

/// How old a signed request may be, which bounds replays.
const FRESH_SECONDS: u64 = 300;

/// Errors of the Web API that are worth a retry: they are temporary, or a new token mends them.
const TEMPORARY_ERRORS: [&str; 12] = [
    "ratelimited",
    "rate_limited",
    "team_added_to_org",
    "org_login_required",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "invalid_auth",
    "not_authed",
    "token_expired",
    "token_revoked",
];

pub struct Slack {
    settings: SlackSettings,
    client: Client,
    api: Url,
    bot_token: Credential,
    transport: Transport,
    /// Learnt from the first event, unless the settings give it.
    own_id: OnceLock<String>,
    /// By user id. There is none where the app may not read profiles.
    names: Mutex<HashMap<String, Option<String>>>,
    responses: Responses,
}

enum Transport {
    Events { signing_secret: Credential },
    Socket { app_token: Credential, client: Client },
}

impl Slack {
    pub(super) fn new(settings: &SlackSettings, setup: &Setup) -> Result<Self, SetupError> {
        let transport = if settings.socket_mode {
            let app_token = setup.for_receiving("app_token", &settings.app_token_env, &settings.app_token)?;
            Transport::Socket { app_token, client: setup.egress.http1_client()? }
        } else {
            let signing_secret =
                setup.for_receiving("signing_secret", &settings.signing_secret_env, &settings.signing_secret)?;
            Transport::Events { signing_secret }
        };
        Ok(Self {
            settings: settings.clone(),
            client: setup.egress.client()?,
            api: base_url("api_url", &settings.api_url)?,
            bot_token: setup.required("bot_token", &settings.bot_token_env, &settings.bot_token)?,
            transport,
            own_id: OnceLock::new(),
            names: Mutex::default(),
            responses: Responses::default(),
        })
    }

    fn method(&self, name: &str, token: &Credential) -> RequestBuilder {
        self.client.post(api::join(&self.api, [name])).bearer_auth(token.expose())
    }

    async fn call(&self, name: &str, parameters: &Value) -> Result<Value, ChannelError> {
        let request = self.method(name, &self.bot_token).header("content-type", "application/json; charset=utf-8");
        checked(request.body(parameters.to_string())).await
    }

    /// Methods that read take a form only.
    async fn look_up(&self, name: &str, form: &[(&str, &str)]) -> Result<Value, ChannelError> {
        checked(self.method(name, &self.bot_token).form(form).timeout(api::LOOK_UP_TIMEOUT)).await
    }

    async fn name_of(&self, user: &str) -> Option<String> {
        let known = self.names.lock().get(user).cloned();
        if let Some(name) = known {
            return name;
        }
        let name = match self.look_up("users.info", &[("user", user)]).await {
            Ok(answer) => content::name(&answer["user"]["profile"]).or(content::name(&answer["user"])),
            Err(ChannelError::Refused(cause)) => {
                tracing::info!("the model gets the Slack id {user} without a name, which needs `users:read`: {cause}");
                None
            }
            Err(_) => return None,
        };
        self.names.lock().insert(user.to_owned(), name.clone());
        name
    }

    async fn post(&self, route: &Route, markdown: &str) -> Result<(), ChannelError> {
        let mut parameters = text_message(markdown);
        parameters["channel"] = route.to.as_str().into();
        self.call("chat.postMessage", &in_thread(parameters, route)).await.map(drop)
    }

    /// Whether an address is Slack's, or that of the server which the settings put in its place.
    fn is_slacks(&self, url: &Url) -> bool {
        let is_under = |domain| url.domain().is_some_and(|host| host.ends_with(domain));
        (url.scheme() == "https" && [".slack.com", ".slack-gov.com"].into_iter().any(is_under))
            || url.origin() == self.api.origin()
    }

    async fn upload(&self, route: &Route, artifact: &Artifact) -> Result<(), ChannelError> {
        let bytes = artifact_bytes(artifact).await?;
        // This method takes a form only.
        let form = [("filename", artifact.filename.clone()), ("length", bytes.len().to_string())];
        let ticket = checked(self.method("files.getUploadURLExternal", &self.bot_token).form(&form)).await?;
        api::bytes(self.client.post(ticket["upload_url"].as_str().unwrap_or_default()).body(bytes)).await?;
        let parameters = json!({"files": [{"id": ticket["file_id"]}], "channel_id": route.to});
        self.call("files.completeUploadExternal", &in_thread(parameters, route)).await.map(drop)
    }

    /// Stores what a payload holds for the agent. Slack may be told that it arrived once this returns.
    async fn take(&self, mut payload: Payload, inbox: &Inbox) -> Result<(), AcceptError> {
        if let Some(id) = payload.bot(&self.settings) {
            self.own_id.get_or_init(|| id.to_owned());
        }
        payload.restore_command(|name| inbox.is_cores_command(name));
        match payload.hear(&self.settings) {
            Some(Ok(message)) => _ = inbox.accept(vec![message], None).await?,
            Some(Err(stranger)) => inbox.log_ignored(&stranger),
            None => {}
        }
        Ok(())
    }
}

/// The Web API reports most failures with status 200.
async fn checked(request: RequestBuilder) -> Result<Value, ChannelError> {
    let answer: Value = api::json(request).await?;
    let error = answer["error"].as_str().unwrap_or_default();
    match answer["ok"].as_bool() {
        Some(true) => Ok(answer),
        _ if TEMPORARY_ERRORS.contains(&error) => Err(ChannelError::Failed(format!("Slack answered {error}"))),
        _ => Err(ChannelError::Refused(format!("Slack answered {error}"))),
    }
}

fn text_message(markdown: &str) -> Value {
    json!({
        "text": mrkdwn::render(markdown),
        "parse": "none", "link_names": false, "unfurl_links": false, "unfurl_media": false,
    })
}

fn in_thread(mut parameters: Value, route: &Route) -> Value {
    if let Some(thread) = &route.thread {
        parameters["thread_ts"] = thread.as_str().into();
    }
    parameters
}

/// The timestamp and signature of a request, if it has both and is recent.
fn signature(headers: &HeaderMap) -> Result<(&str, Vec<u8>), Refusal> {
    let is_fresh =
        |at: &&str| at.parse().is_ok_and(|at| jiff::Timestamp::now().as_second().abs_diff(at) <= FRESH_SECONDS);
    let timestamp = header(headers, "x-slack-request-timestamp").filter(is_fresh);
    let signature = header(headers, "x-slack-signature").and_then(|text| hex::decode(text.strip_prefix("v0=")?).ok());
    timestamp.zip(signature).ok_or_else(|| Refusal::unauthorized("the request has no recent Slack signature"))
}

fn is_signed(secret: &Credential, timestamp: &str, body: &[u8], signature: &[u8]) -> bool {
    !secret.expose().is_empty()
        && Hmac::<sha2::Sha256>::new_from_slice(secret.expose().as_bytes()).is_ok_and(|mac| {
            mac.chain_update(format!("v0:{timestamp}:")).chain_update(body).verify_slice(signature).is_ok()
        })
}

#[async_trait]
impl Endpoint for Slack {
    fn address(&self) -> (&str, u16, &str) {
        (&self.settings.host, self.settings.port, &self.settings.path)
    }

    fn screen(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        signature(headers).map(|_| Caller::Unknown)
    }

    async fn answer(&self, post: Post, inbox: &Inbox) -> Result<Response, Refusal> {
        let (timestamp, signature) = signature(&post.headers)?;
        match &self.transport {
            Transport::Events { signing_secret } if is_signed(signing_secret, timestamp, &post.body, &signature) => {}
            _ => return Err(Refusal::unauthorized("the Slack signature does not match")),
        }
        let payload: Payload = post.fields()?;
        if let Some(challenge) = &payload.challenge {
            return Ok(axum::Json(json!({"challenge": challenge})).into_response());
        }
        self.take(payload, inbox).await?;
        // Whatever answers a slash command is shown to its sender, so the body is empty.
        Ok(StatusCode::OK.into_response())
    }
}

#[async_trait]
impl Channel for Slack {
    fn features(&self) -> Features {
        Features::CHAT
    }

    fn direct_route(&self, sender: &str) -> Option<Route> {
        Some(Route::to(sender))
    }

    fn reaches(&self, message: &Inbound) -> bool {
        let team = message.route.team.as_deref().unwrap_or_default();
        let is_direct = message.route.to.starts_with('D');
        event::admits(&self.settings, team, (&message.route.to, is_direct), &message.sender)
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        match &self.transport {
            Transport::Events { .. } => listener::serve(self, inbox).await,
            Transport::Socket { app_token, client } => loop {
                socket::listen(&self, app_token, client, &inbox).await?;
            },
        }
    }

    async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        if let Some(artifact) = message.artifacts.first() {
            return self.upload(&message.route, artifact).await;
        }
        match &message.route.command {
            Some((user, given)) => command::answer(self, message, user, *given).await,
            None => self.post(&message.route, &message.text).await,
        }
    }

    async fn quoted(&self, route: &Route, ts: &str) -> Result<Quoted, ChannelError> {
        let form = [("channel", &*route.to), ("ts", ts), ("limit", "1")];
        let thread = self.look_up("conversations.replies", &form).await?;
        let first = thread["messages"].get(0).ok_or_else(|| ChannelError::Refused("Slack gave no message".into()))?;
        let author = match first["user"].as_str() {
            Some(user) if self.own_id.get().is_some_and(|own| own == user) => context::YOU.into(),
            Some(user) => context::person(self.name_of(user).await.as_deref(), user),
            None => context::person(first["username"].as_str(), first["bot_id"].as_str().unwrap_or("an app")),
        };
        let (notes, files) = content::extras(first);
        Ok(Quoted { author, text: mrkdwn::read(first["text"].as_str().unwrap_or_default()), notes, files })
    }

    async fn speaker(&self, message: &Inbound) -> Option<String> {
        // A slash command says itself what its sender is called.
        let name = match &message.sender_name {
            None if message.route.command.is_none() => self.name_of(&message.sender).await,
            given => given.clone(),
        };
        Some(context::person(name.as_deref(), &message.sender))
    }

    async fn download(&self, address: &str) -> Result<Vec<u8>, ChannelError> {
        // A file that is shared from elsewhere has its owner's address, which must not be sent the token.
        let url = Url::parse(address).ok().filter(|url| self.is_slacks(url));
        let url = url.ok_or_else(|| ChannelError::Refused("the file is not held by Slack".into()))?;
        api::bytes(self.client.get(url).bearer_auth(self.bot_token.expose())).await
    }
}
