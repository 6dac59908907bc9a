//! The Mattermost channel: an outgoing webhook or a slash command brings messages, and a bot account or an
//! incoming webhook posts the replies.

use std::sync::Arc;

use async_trait::async_trait;
use axum::response::{IntoResponse, Response};
use demiurge_agent::DeliveryKind;
use demiurge_surface::channels::{Credential, MattermostSettings};
use pulldown_cmark::{Event, Parser, Tag};
use reqwest::multipart::Form;
use reqwest::{Client, Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::setup::{Setup, SetupError, base_url};
use super::slack::content::attachment;
use crate::api;
use crate::channel::{Channel, ChannelError, Features, admitted};
use crate::context::{self, Context, Incoming, Quoted, Reference};
use crate::http::{Post, Refusal, header_tokens, same_token};
use crate::inbox::Inbox;
use crate::listener::{self, Endpoint};
use crate::markup::without_mentions;
use crate::message::{FileSource, Inbound, InboundFile, Outbound, Route, conversation_key, entries, items};

/// Marks our own posts, which set off the outgoing webhook like anyone's.
const OWN_POST: &str = "from_demiurge";

pub struct Mattermost {
    settings: MattermostSettings,
    client: Client,
    /// Separated by commas: each webhook and each slash command has its own.
    webhook_tokens: Credential,
    poster: Poster,
}

enum Poster {
    Bot { api: Url, token: Credential },
    IncomingWebhook(Url),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    token: String,
    team_id: String,
    channel_id: String,
    channel_name: Option<String>,
    user_id: String,
    user_name: Option<String>,
    post_id: String,
    root_id: String,
    trigger_id: String,
    text: String,
    trigger_word: String,
    command: String,
    file_ids: String,
    response_url: Option<String>,
}

impl Mattermost {
    pub(super) fn new(settings: &MattermostSettings, setup: &Setup) -> Result<Self, SetupError> {
        let hook = setup.credential(&settings.incoming_webhook_url_env, &settings.incoming_webhook_url)?;
        let poster = match (&settings.base_url, setup.required("token", &settings.token_env, &settings.token), hook) {
            (Some(base), Ok(token), _) => {
                Poster::Bot { api: api::join(&base_url("base_url", base)?, ["api", "v4"]), token }
            }
            (_, _, Some(hook)) => Poster::IncomingWebhook(base_url("incoming_webhook_url", hook.expose())?),
            (Some(_), Err(missing), None) => return Err(missing),
            (None, _, None) => {
                return Err("replies need `base_url` with a token, or an incoming webhook's address".into());
            }
        };
        let webhook_tokens =
            setup.for_receiving("webhook_token", &settings.webhook_token_env, &settings.webhook_token)?;
        Ok(Self { settings: settings.clone(), client: setup.egress.client()?, webhook_tokens, poster })
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, ChannelError> {
        let Poster::Bot { api, token } = &self.poster else {
            return Err(ChannelError::Refused("this needs a bot account: set `base_url` and its token".into()));
        };
        Ok(self.client.request(method, api::join(api, path.iter().copied())).bearer_auth(token.expose()))
    }

    async fn fetch(&self, post_id: &str) -> Result<Value, ChannelError> {
        api::json(self.request(Method::GET, &["posts", post_id])?.timeout(api::LOOK_UP_TIMEOUT)).await
    }

    /// The whole post, for what an outgoing webhook leaves out: its thread, its files' names, and who made it.
    async fn look_up(&self, post_id: &str) -> Value {
        if post_id.is_empty() || matches!(self.poster, Poster::IncomingWebhook(_)) {
            return Value::Null;
        }
        let post = self.fetch(post_id).await;
        post.inspect_err(|error| tracing::warn!("cannot read a Mattermost post: {error}")).unwrap_or_default()
    }

    /// Where a slash command can be answered without the bot, if that is on the server that the settings name.
    fn response_url(&self, route: &Route) -> Option<Url> {
        let (Poster::Bot { api: server, .. } | Poster::IncomingWebhook(server)) = &self.poster;
        Url::parse(route.callback.as_deref()?).ok().filter(|url| url.origin() == server.origin())
    }
}

fn file(post: &Value, id: &str) -> InboundFile {
    let info = items(&post["metadata"]["files"]).iter().find(|info| info["id"] == id).unwrap_or(&Value::Null);
    InboundFile::new(info["name"].as_str(), info["mime_type"].as_str(), FileSource::Remote(id.to_owned()))
}

/// What a post shows besides its text. A post is forwarded as a link, which the server fills in.
fn notes(post: &Value) -> Vec<String> {
    let forwarded = |embed: &Value| {
        let (preview, linked) = (&embed["data"], &embed["data"]["post"]);
        // The server fills in what the bot may read, which can be more than the sender may.
        let is_closed = matches!(preview["channel_type"].as_str(), Some("P" | "D" | "G"));
        if !linked.is_object() || (is_closed && linked["channel_id"] != post["channel_id"]) {
            return context::description("a link to a post that cannot be shown here", &Value::Null);
        }
        let [author, place] = [&linked["user_id"], &preview["channel_display_name"]]
            .map(|text| context::name(text.as_str().unwrap_or_default()));
        let text = linked["message"].as_str().unwrap_or_default().to_owned();
        let cards = items(&linked["props"]["attachments"]).iter().map(attachment);
        let files =
            items(&linked["metadata"]["files"]).iter().map(|info| context::description("a file", &info["name"]));
        let lines: Vec<_> = [text].into_iter().chain(cards).chain(files).collect();
        context::quotation(&format!("Forwarded from {author} in {place}"), &lines.join("\n"))
    };
    let links = items(&post["metadata"]["embeds"]).iter().filter(|embed| embed["type"] == "permalink");
    let kind = post["type"].as_str().filter(|kind| !["", "slack_attachment"].contains(kind)).map(|kind| match kind {
        "me" => context::EMOTE.into(),
        _ => context::description(&format!("something of the kind {}", context::name(kind)), &post["props"]),
    });
    links.map(forwarded).chain(items(&post["props"]["attachments"]).iter().map(attachment)).chain(kind).collect()
}

fn incoming(fields: Fields, post: &Value) -> Incoming {
    let root = post["root_id"].as_str().unwrap_or(&fields.root_id);
    let thread = (!root.is_empty()).then(|| root.to_owned());
    let text = fields.text.trim();
    // Mattermost may set off a webhook on a first word that only starts with the trigger, as `!help` does with `!`.
    let rest = text.strip_prefix(&fields.trigger_word).filter(|_| fields.trigger_word != "!").unwrap_or(text);
    let context = Context {
        // A direct channel is named after its two members.
        in_group: !fields.channel_name.as_ref().is_some_and(|name| name.split("__").any(|id| id == fields.user_id)),
        replies_to: thread.as_deref().map(Reference::thread_start),
        notes: notes(post),
        album: None,
    };
    let message = Inbound {
        service_id: [&fields.post_id, &fields.trigger_id].into_iter().find(|id| !id.is_empty()).cloned(),
        conversation: conversation_key("mattermost:channel", &[&fields.channel_id], thread.as_deref()),
        text: rest.trim().to_owned(),
        files: fields.file_ids.split(',').filter(|id| !id.is_empty()).map(|id| file(post, id)).collect(),
        metadata: entries(json!({
            "mattermost_channel_id": fields.channel_id, "mattermost_user_id": fields.user_id,
            "mattermost_root_id": thread, "mattermost_team_id": fields.team_id,
        })),
        sender: fields.user_id,
        sender_name: fields.user_name,
        route: Route {
            thread,
            title: fields.channel_name,
            callback: fields.response_url,
            ..Route::to(fields.channel_id)
        },
    };
    Incoming { message, context }
}

/// Markdown in which the server finds no mention. Code keeps its `@`s but for those that would reach a whole
/// channel, in case the server does not take it for code.
fn render(markdown: &str) -> String {
    // The server decodes entities before it looks for mentions.
    let prose = |text: &str| without_mentions(text).replace("&#", "&amp;#").replace("&commat", "&amp;commat");
    let (mut out, mut done) = (String::new(), 0);
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) && range.start >= done {
            out += &prose(&markdown[done..range.start]);
            let mut stretches = markdown[range.clone()].split('@');
            out += stretches.next().unwrap_or_default();
            for stretch in stretches {
                let word = stretch.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default().to_lowercase();
                out.extend([if ["all", "channel", "here"].contains(&&*word) { "@\u{200b}" } else { "@" }, stretch]);
            }
            done = range.end;
        }
    }
    out + &prose(&markdown[done..])
}

#[async_trait]
impl Endpoint for Mattermost {
    fn address(&self) -> (&str, u16, &str) {
        (&self.settings.host, self.settings.port, &self.settings.path)
    }

    async fn answer(&self, post: Post, inbox: &Inbox) -> Result<Response, Refusal> {
        let mut fields: Fields = post.fields()?;
        let is_ours =
            |offered: &str| self.webhook_tokens.expose().split(',').any(|token| same_token(offered, token.trim()));
        if !header_tokens(&post.headers).chain([&*fields.token]).any(is_ours) {
            return Err(Refusal::unauthorized("the webhook's token does not match"));
        }
        // Mattermost takes a slash command's name off its text.
        if inbox.is_cores_command(&fields.command) {
            fields.text = format!("{} {}", fields.command, fields.text);
        }
        let (user, channel) = (&fields.user_id, &fields.channel_id);
        if user.is_empty() || channel.is_empty() {
            return Err(Refusal::malformed("`user_id` or `channel_id` is missing"));
        }
        if admitted(&[(&self.settings.allowed_channels, channel), (&self.settings.allowed_users, user)]) {
            let whole = self.look_up(&fields.post_id).await;
            let is_automatic = [OWN_POST, "from_bot", "from_webhook"].iter().any(|mark| whole["props"][mark] == "true");
            if !is_automatic && !whole["type"].as_str().is_some_and(|kind| kind.starts_with("system_")) {
                inbox.accept(vec![incoming(fields, &whole)], None).await?;
            }
        } else {
            inbox.log_ignored(&format!("user {user} in channel {channel}"));
        }
        Ok(axum::Json(json!({})).into_response())
    }
}

#[async_trait]
impl Channel for Mattermost {
    fn features(&self) -> Features {
        Features::CHAT
    }

    fn reaches(&self, message: &Inbound) -> bool {
        admitted(&[
            (&self.settings.allowed_channels, &message.route.to),
            (&self.settings.allowed_users, &message.sender),
        ])
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        listener::serve(self, inbox).await
    }

    async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        let (route, text) = (&message.route, render(&message.text));
        // `unsafe_links` turns off previews and remote images, and shows an outside link as text.
        let props = json!({"unsafe_links": "true", OWN_POST: "true"});
        let mut file_ids = Vec::new();
        for artifact in &message.artifacts {
            let form = Form::new().text("channel_id", route.to.clone()).part("files", api::file_part(artifact).await?);
            let uploaded: Value = api::json(self.request(Method::POST, &["files"])?.multipart(form)).await?;
            file_ids.push(uploaded["file_infos"][0]["id"].clone());
        }
        // An incoming webhook and a command's response also read Slack's mentions, even in code.
        let hook_text = text.replace("<!", "<\u{200b}!").replace("<@", "<\u{200b}@");
        let request = match &self.poster {
            Poster::Bot { .. } => self.request(Method::POST, &["posts"])?.json(&json!({
                "channel_id": route.to, "root_id": route.thread.as_deref().unwrap_or_default(), "message": text,
                "file_ids": file_ids, "props": props, "pending_post_id": message.id,
            })),
            Poster::IncomingWebhook(url) => {
                let channel = route.title.as_deref().unwrap_or_default();
                self.client.post(url.clone()).json(&json!({"text": hook_text, "channel": channel, "props": props}))
            }
        };
        match (api::bytes(request).await, self.response_url(route)) {
            // A slash command works also where the bot is no member. Its address takes five posts, so none is progress.
            (Err(ChannelError::Refused(_)), Some(url))
                if file_ids.is_empty() && message.kind != DeliveryKind::Progress =>
            {
                let response = json!({"response_type": "in_channel", "text": hook_text, "props": props});
                api::bytes(self.client.post(url).json(&response)).await.map(drop)
            }
            (sent, _) => sent.map(drop),
        }
    }

    async fn quoted(&self, _: &Route, id: &str) -> Result<Quoted, ChannelError> {
        let post = self.fetch(id).await?;
        let author = context::name(post["user_id"].as_str().unwrap_or_default());
        Ok(Quoted {
            author: if post["props"][OWN_POST] == "true" { context::YOU.into() } else { author },
            text: post["message"].as_str().unwrap_or_default().to_owned(),
            notes: notes(&post),
            files: items(&post["file_ids"]).iter().filter_map(Value::as_str).map(|id| file(&post, id)).collect(),
        })
    }

    async fn download(&self, file_id: &str) -> Result<Vec<u8>, ChannelError> {
        api::bytes(self.request(Method::GET, &["files", file_id])?).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn mentions_are_broken_and_other_code_is_kept() {
        let rendered = super::render("@ann &#64;all `@cache @HERE`\n\n```\n@property\n```");
        assert_eq!(rendered, "@\u{200b}ann &amp;#64;all `@cache @\u{200b}HERE`\n\n```\n@property\n```");
    }
}
