//! The Telegram channel, by long polling of the Bot API.

mod albums;
mod content;
pub(crate) mod entities;
mod menu;
mod rich;
mod update;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use demiurge_agent::{Artifact, ArtifactKind};
use demiurge_surface::channels::{MessageFormat, ReplyToMode, TelegramSettings, UnauthorizedResponse};
use reqwest::multipart::Form;
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use self::albums::Albums;
use self::update::{Bot, Heard};
use super::setup::{Setup, SetupError, base_url};
use crate::api;
use crate::channel::{Channel, ChannelError, Features};
use crate::inbox::Inbox;
use crate::message::{Inbound, Outbound, Route};

/// Strangers who are told, once each, that the bot is private.
const MOST_STRANGERS: usize = 1000;

pub struct Telegram {
    settings: TelegramSettings,
    client: Client,
    /// Both hold the token.
    methods: Url,
    files: Url,
}

#[derive(Deserialize)]
struct Answer<T> {
    result: T,
}

impl Telegram {
    pub(super) fn new(settings: &TelegramSettings, setup: &Setup) -> Result<Self, SetupError> {
        let bot = format!("bot{}", setup.required("bot_token", &settings.bot_token_env, &settings.bot_token)?.expose());
        let base = base_url("api_url", &settings.api_url)?;
        let (methods, files) = (api::join(&base, [&*bot]), api::join(&base, ["file", &bot]));
        Ok(Self { settings: settings.clone(), client: setup.egress.client()?, methods, files })
    }

    fn method(&self, name: &str) -> RequestBuilder {
        self.client.post(api::join(&self.methods, [name]))
    }

    async fn call<T: DeserializeOwned>(&self, name: &str, parameters: &Value) -> Result<T, ChannelError> {
        Ok(api::json::<Answer<T>>(self.method(name).json(parameters)).await?.result)
    }

    /// For calls that a conversation can do without.
    async fn try_call(&self, name: &str, parameters: Value) {
        if let Err(error) = self.call::<Value>(name, &parameters).await {
            tracing::debug!("Telegram's {name} failed: {error}");
        }
    }

    /// The parameters that say where a message goes.
    fn destination(&self, message: &Outbound) -> Value {
        let number = |id: &Option<String>| id.as_deref().and_then(|id| id.parse::<i64>().ok());
        let mut parameters = place(&message.route);
        let quotes = match self.settings.reply_to_mode {
            ReplyToMode::Off => false,
            ReplyToMode::First => message.part == 0,
            ReplyToMode::All => true,
        };
        if let Some(id) = number(&message.route.reply_to).filter(|_| quotes) {
            parameters["reply_parameters"] = json!({"message_id": id, "allow_sending_without_reply": true});
        }
        parameters
    }

    async fn send_text(&self, message: &Outbound, format: MessageFormat) -> Result<(), ChannelError> {
        let is_group = message.route.to.starts_with('-');
        let (text, entities) = entities::render(&message.text, format, is_group);
        let mut parameters = self.destination(message);
        parameters["text"] = text.into();
        parameters["entities"] = entities.into();
        parameters["link_preview_options"] = json!({"is_disabled": true});
        if !message.buttons.is_empty() {
            let row: Vec<_> =
                message.buttons.iter().map(|b| json!({"text": b.label, "callback_data": b.says})).collect();
            parameters["reply_markup"] = json!({"inline_keyboard": [row]});
        }
        self.call::<Value>("sendMessage", &parameters).await.map(drop)
    }

    /// Says whether the message was sent. Servers before Bot API 10.1 refuse the method.
    async fn send_rich(&self, message: &Outbound) -> Result<bool, ChannelError> {
        let is_wanted = self.settings.rich_messages && self.settings.message_format != MessageFormat::Plain;
        if !is_wanted || !message.buttons.is_empty() || !rich::suits(&message.text) {
            return Ok(false);
        }
        let mut parameters = self.destination(message);
        parameters["rich_message"] = json!({"markdown": message.text, "skip_entity_detection": true});
        match self.call::<Value>("sendRichMessage", &parameters).await {
            Err(ChannelError::Refused(cause)) => {
                tracing::debug!("Telegram refused a rich message: {cause}");
                Ok(false)
            }
            sent => sent.map(|_| true),
        }
    }

    async fn send_file(&self, message: &Outbound, artifact: &Artifact, kind: ArtifactKind) -> Result<(), ChannelError> {
        let (method, field) = match kind {
            ArtifactKind::Image => ("sendPhoto", "photo"),
            ArtifactKind::Audio if artifact.media_type.starts_with("audio/ogg") => ("sendVoice", "voice"),
            ArtifactKind::Audio => ("sendAudio", "audio"),
            ArtifactKind::Video => ("sendVideo", "video"),
            ArtifactKind::File => ("sendDocument", "document"),
        };
        let destination = crate::message::entries(self.destination(message));
        let form = destination.into_iter().fold(Form::new(), |form, (name, value)| form.text(name, value.to_string()));
        let form = match &artifact.url {
            Some(url) => form.text(field, url.clone()),
            None => form.part(field, api::file_part(artifact).await?),
        };
        api::bytes(self.method(method).multipart(form)).await.map(drop)
    }
}

/// The chat, and in a forum the topic.
fn place(route: &Route) -> Value {
    let mut parameters = json!({"chat_id": chat_id(route)});
    if let Some(topic) = route.thread.as_deref().and_then(|id| id.parse::<i64>().ok()) {
        parameters["message_thread_id"] = topic.into();
    }
    parameters
}

fn chat_id(route: &Route) -> i64 {
    route.to.parse().unwrap_or_default()
}

#[async_trait]
impl Channel for Telegram {
    fn features(&self) -> Features {
        Features { command_prefix: '/', shows_typing: self.settings.send_typing, takes_urls: true, ..Features::CHAT }
    }

    fn direct_route(&self, sender: &str) -> Option<Route> {
        Some(Route::to(sender))
    }

    fn reaches(&self, message: &Inbound) -> bool {
        let is_in = |list: &[i64], id: &str| id.parse().is_ok_and(|id| list.contains(&id));
        let (user, chat) = (&message.sender, &message.route.to);
        is_in(&self.settings.allowed_users, user) && (chat == user || is_in(&self.settings.allowed_chats, chat))
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        let mut bot: Bot = self.call("getMe", &json!({})).await?;
        if let Some(name) = &self.settings.bot_username {
            bot.username = name.trim().trim_start_matches('@').to_owned();
        }
        // Telegram refuses polls for as long as a webhook is set.
        self.try_call("deleteWebhook", json!({})).await;
        let mut registered = None;
        let (mut offset, mut timeout, mut told) = (None::<i64>, 0, HashSet::new());
        let (mut albums, mut newest) = (Albums::default(), None);
        loop {
            // The core's commands can change while the gateway runs.
            let commands = self.settings.register_commands.then(|| menu::parameters(inbox.menu()));
            if let Some(commands) = commands.filter(|commands| registered.as_ref() != Some(commands)) {
                self.try_call("setMyCommands", commands.clone()).await;
                registered = Some(commands);
            }
            let mut parameters = json!({"timeout": timeout, "allowed_updates": ["message", "callback_query"]});
            if let Some(offset) = offset {
                parameters["offset"] = offset.into();
            }
            let poll = self.method("getUpdates").json(&parameters).timeout(Duration::from_secs(timeout + 30));
            let updates = api::json::<Answer<Vec<Value>>>(poll).await?.result;
            inbox.connected(&format!("polling as @{}", bot.username));
            let mut messages = Vec::new();
            for update in updates {
                let Some(id) = update["update_id"].as_i64().filter(|id| Some(*id) > newest) else { continue };
                newest = Some(id);
                if let Some(press) = update["callback_query"]["id"].as_str() {
                    self.try_call("answerCallbackQuery", json!({"callback_query_id": press})).await;
                }
                match update::hear(&update, &self.settings, &bot) {
                    Heard::Message { incoming, is_for_bot } => messages.extend(albums.pass(id, *incoming, is_for_bot)),
                    Heard::Stranger { user, chat } => {
                        inbox.log_ignored(&format!("user {user} in chat {chat}"));
                        let tells = self.settings.unauthorized_response == UnauthorizedResponse::Brief && user == chat;
                        if tells && told.len() < MOST_STRANGERS && told.insert(user) {
                            inbox.notify(
                                &Route::to(chat.to_string()),
                                format!("This bot is private. Your user id is {user}."),
                            );
                        }
                    }
                    Heard::Unreadable => inbox.log_ignored(&format!("update {id}, which names no sender or chat")),
                    Heard::Nothing => {}
                }
            }
            messages.extend(albums.complete());
            inbox.accept(messages, None).await?;
            // An offset confirms all before it, so it stays at an album that is not stored yet. It is not kept
            // otherwise: after a quiet week the ids start again at random.
            (offset, timeout) = match albums.first_update() {
                Some(held) => {
                    tokio::time::sleep(albums::POLL_INTERVAL).await;
                    (Some(held), 0)
                }
                None => (newest.take().and_then(|id| id.checked_add(1)), u64::from(self.settings.poll_timeout.max(1))),
            };
        }
    }

    async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        // What Telegram refuses in a richer form, such as a photo that is too large, it may take in the plainest.
        match message.artifacts.first() {
            Some(artifact) => match self.send_file(message, artifact, artifact.kind).await {
                Err(ChannelError::Refused(_)) if artifact.kind != ArtifactKind::File => {
                    self.send_file(message, artifact, ArtifactKind::File).await
                }
                sent => sent,
            },
            None if self.send_rich(message).await? => Ok(()),
            None => match self.send_text(message, self.settings.message_format).await {
                Err(ChannelError::Refused(_)) if self.settings.message_format != MessageFormat::Plain => {
                    self.send_text(message, MessageFormat::Plain).await
                }
                sent => sent,
            },
        }
    }

    async fn download(&self, file_id: &str) -> Result<Vec<u8>, ChannelError> {
        let file: Value = self.call("getFile", &json!({"file_id": file_id})).await?;
        let path = file["file_path"].as_str().ok_or_else(|| ChannelError::Refused("Telegram gave no path".into()))?;
        api::bytes(self.client.get(api::join(&self.files, path.split('/')))).await
    }

    async fn typing(&self, route: &Route) {
        let mut parameters = place(route);
        parameters["action"] = "typing".into();
        self.try_call("sendChatAction", parameters).await;
    }
}
