//! The `openai` channel: a chat completion is a turn, and its reply is the response.
//!
//! Nothing is stored in the inbox or the outbox, since only the client that asked can be answered, and one that has
//! hung up wants no answer.

mod error;
mod questions;
pub(crate) mod request;
mod response;
mod sessions;
mod turn;

use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use demiurge_agent::Sender;
use demiurge_surface::channels::{ChannelRules, Credential, OpenAiSettings};
use serde_json::{Value, json};

use self::error::ApiError;
use self::questions::Questions;
use self::response::Responder;
use self::sessions::Thread;
use super::setup::{Setup, SetupError};
use crate::channel::{Channel, ChannelError, Features};
use crate::http::{Caller, Connection, Refusal, Site, header_tokens, same_token};
use crate::hub::Hub;
use crate::inbox::Inbox;
use crate::listener;
use crate::message::Outbound;

pub struct OpenAi {
    settings: OpenAiSettings,
    /// Tokens are read from it for each request, so that a replaced one stops working at once.
    setup: Setup,
    questions: Arc<Questions>,
    started: i64,
}

impl OpenAi {
    pub(super) fn new(settings: &OpenAiSettings, setup: &Setup) -> Result<Self, SetupError> {
        if settings.tokens.is_empty() {
            setup.required("token", &settings.token_env, &settings.token)?;
        }
        for name in settings.tokens.values() {
            setup.required("tokens", &Some(name.clone()), &None)?;
        }
        let mut settings = settings.clone();
        settings.allowed_hosts.push(settings.host.clone());
        let started = jiff::Timestamp::now().as_second();
        let channel = Self { settings, setup: setup.clone(), questions: Arc::default(), started };
        channel.tokens()?;
        Ok(channel)
    }

    /// Each sender whose token is set, with that token.
    fn tokens(&self) -> Result<Vec<(&str, Credential)>, SetupError> {
        let OpenAiSettings { token_env, token, tokens, .. } = &self.settings;
        let default = self.setup.credential(token_env, token)?;
        let mut known = Vec::from_iter(default.map(|token| (OpenAiSettings::DEFAULT_SENDER, token)));
        for (sender, name) in tokens {
            let Some(token) = self.setup.credential(&Some(name.clone()), &None)? else { continue };
            if let Some((other, _)) = known.iter().find(|(other, theirs)| *other != sender && *theirs == token) {
                return Err(SetupError::Invalid(format!(
                    "`{other}` and `{sender}` have one token; give each their own"
                )));
            }
            known.push((sender.as_str(), token));
        }
        Ok(known)
    }

    fn authenticate(&self, headers: &HeaderMap, channel: &str) -> Result<Sender, ApiError> {
        let tokens = self.tokens().map_err(|error| {
            tracing::error!("{channel}: {error}");
            Refusal::unavailable("the tokens cannot be read, and the gateway's log says why")
        })?;
        let is_offered = |token: &Credential| header_tokens(headers).any(|offered| same_token(offered, token.expose()));
        let Some((id, _)) = tokens.iter().find(|(_, token)| is_offered(token)) else {
            let refusal = Refusal::unauthorized("send a token of this channel as `Authorization: Bearer TOKEN`");
            return Err(ApiError::from(refusal).with_code("invalid_api_key"));
        };
        let operator = self.settings.operators().iter().any(|operator| operator == id);
        Ok(Sender { channel: channel.into(), id: (*id).into(), name: None, operator })
    }

    async fn answer(&self, request: Request, connection: &Arc<Connection>, inbox: &Inbox) -> Response {
        let site = Site {
            hosts: (&self.settings.allowed_hosts, "the channel's `allowed_hosts`"),
            origins: (&self.settings.allowed_origins, "the channel's `allowed_origins`"),
        };
        let route = |request| async { self.route(request, connection, inbox).await.into_response() };
        site.answer(request, route).await.unwrap_or_else(|refusal| ApiError::from(refusal).into_response())
    }

    async fn route(&self, request: Request, connection: &Arc<Connection>, inbox: &Inbox) -> Result<Response, ApiError> {
        if let Some(report) = listener::health(&request, &inbox.hub().health) {
            return Ok(report);
        }
        let (sender, hub) = (self.authenticate(request.headers(), inbox.channel())?, inbox.hub());
        let path = request.uri().path().trim_end_matches('/').to_owned();
        let wrong_method = |allowed: &'static str| {
            let refusal = Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
            Ok(([("allow", allowed)], ApiError::from(refusal)).into_response())
        };
        let listing = match (path.as_str(), path.strip_prefix("/v1/models/")) {
            ("/v1/chat/completions", _) if request.method() == Method::POST => {
                return Box::pin(self.complete(request, connection, hub, sender)).await;
            }
            ("/v1/chat/completions", _) => return wrong_method("POST"),
            ("/v1/models", _) => json!({"object": "list", "data": [self.model(hub)]}),
            (_, Some(model)) if model == hub.core => self.model(hub),
            (_, Some(model)) => return Err(ApiError::unknown_model(model, &hub.core)),
            _ => {
                let why = "only /v1/models and /v1/chat/completions are served here";
                return Err(Refusal(StatusCode::NOT_FOUND, why.into()).into());
            }
        };
        if request.method() == Method::GET { Ok(axum::Json(listing).into_response()) } else { wrong_method("GET") }
    }

    fn model(&self, hub: &Hub) -> Value {
        json!({"id": hub.core, "object": "model", "created": self.started, "owned_by": "demiurge"})
    }

    async fn complete(
        &self,
        request: Request,
        connection: &Arc<Connection>,
        hub: &Arc<Hub>,
        sender: Sender,
    ) -> Result<Response, ApiError> {
        let largest = (self.settings.max_request_bytes, Some("max_request_bytes"));
        let (post, busy) = connection.read(request, Caller::Authenticated, largest).await?;
        let mut completion = request::parse(&post.body, &hub.core)?;
        let thread = Thread::open(hub, sender, &post.headers).await?;
        let responder = Responder::new(&hub.core, &mut completion);
        let answer = match self.questions.take_answer(&thread, &completion) {
            Some(answer) => {
                drop(post);
                answer
            }
            None => turn::start(hub, &self.questions, thread, completion, post)?,
        };
        Ok(busy.until_sent(responder.respond(answer).await?))
    }
}

#[async_trait]
impl Channel for OpenAi {
    fn features(&self) -> Features {
        Features { longest_text: None, command_prefix: '/', ..Features::CHAT }
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        let listener = listener::open((&self.settings.host, self.settings.port, "/v1"), &inbox).await?;
        let answer = move |request: Request, connection: Arc<Connection>| {
            let (channel, inbox) = (self.clone(), inbox.clone());
            async move { channel.answer(request, &connection, &inbox).await }
        };
        listener.serve(answer).await;
        Ok(())
    }

    async fn send(&self, _: &Outbound) -> Result<(), ChannelError> {
        Err(ChannelError::Refused("a client of the API can only be answered in its own request".into()))
    }
}
