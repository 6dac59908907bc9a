//! The Matrix channel, by long polling of the client-server API. It reads no encrypted rooms.

pub(crate) mod html;
mod invitations;
mod timeline;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use demiurge_agent::{Artifact, ArtifactKind, DeliveryKind};
use demiurge_egress::{Access, Egress, Request};
use demiurge_surface::channels::{Credential, MatrixSettings};
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use self::invitations::Invitations;
use self::timeline::{Event, Events, MESSAGE_TYPES};
use super::setup::{Setup, SetupError, base_url};
use crate::api;
use crate::backoff::retrying;
use crate::channel::{Channel, ChannelError, Features, admitted, artifact_bytes};
use crate::context::{self, Incoming, Quoted};
use crate::http::header;
use crate::inbox::Inbox;
use crate::message::{Inbound, Outbound, Route};
use crate::records::Cursor;

const PAGE: usize = 50;
/// How long fetching one page of a room's history may take, retries included. Other rooms wait meanwhile.
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Matrix {
    settings: MatrixSettings,
    client: Client,
    egress: Egress,
    api: Url,
    token: Credential,
    me: OnceLock<String>,
    /// What `speaker` gave, by room and sender, until the room's members change.
    speakers: Mutex<HashMap<String, HashMap<String, Option<String>>>>,
}

#[derive(Deserialize)]
struct Sync {
    next_batch: String,
    #[serde(default)]
    rooms: Rooms,
}

/// Each room is parsed by itself, so that one which is malformed stops no other.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rooms {
    join: BTreeMap<String, Box<RawValue>>,
    invite: BTreeMap<String, Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Room {
    timeline: Events,
    invite_state: Events,
}

#[derive(Deserialize)]
struct Page {
    #[serde(deserialize_with = "timeline::readable")]
    chunk: Vec<Event>,
    end: Option<String>,
}

fn readable(rooms: BTreeMap<String, Box<RawValue>>) -> Vec<(String, Room)> {
    let parse = |(id, room): (String, Box<RawValue>)| {
        let room = serde_json::from_str(room.get());
        let room = room.inspect_err(|error| tracing::warn!("cannot read the Matrix room {id}: {error}")).ok()?;
        Some((id, room))
    };
    rooms.into_iter().filter_map(parse).collect()
}

fn event_types() -> Vec<&'static str> {
    [&MESSAGE_TYPES[..], &["m.room.member"]].concat()
}

impl Matrix {
    pub(super) fn new(settings: &MatrixSettings, setup: &Setup) -> Result<Self, SetupError> {
        let homeserver = base_url("homeserver_url", settings.homeserver_url.as_deref().unwrap_or_default())?;
        let token = setup.required("access_token", &settings.access_token_env, &settings.access_token)?;
        Ok(Self {
            settings: settings.clone(),
            client: setup.egress.client()?,
            egress: setup.egress.clone(),
            api: api::join(&homeserver, ["_matrix"]),
            token,
            me: OnceLock::new(),
            speakers: Mutex::default(),
        })
    }

    fn request(&self, method: Method, version: &str, path: &[&str]) -> RequestBuilder {
        let url = api::join(&self.api, version.split('/').chain(path.iter().copied()));
        self.client.request(method, url).bearer_auth(self.token.expose())
    }

    fn admits(&self, room: &str, user: &str) -> bool {
        admitted(&[(&self.settings.allowed_rooms, room), (&self.settings.allowed_users, user)])
    }

    async fn own_id(&self) -> Result<String, ChannelError> {
        if let Some(id) = &self.settings.user_id {
            return Ok(id.trim().to_owned());
        }
        let account: Value = api::json(self.request(Method::GET, "client/v3", &["account", "whoami"])).await?;
        account["user_id"].as_str().map(str::to_owned).ok_or_else(|| ChannelError::Failed("whoami named nobody".into()))
    }

    async fn sync(&self, since: Option<&str>, seconds: u64) -> Result<Sync, ChannelError> {
        let nothing = json!({"not_types": ["*"]});
        let timeline = json!({"types": event_types(), "limit": if since.is_some() { PAGE } else { 1 }});
        let room = json!({"timeline": timeline, "state": nothing, "ephemeral": nothing, "account_data": nothing});
        let filter = json!({"presence": nothing, "account_data": nothing, "room": room});
        let request = self
            .request(Method::GET, "client/v3", &["sync"])
            .query(&[
                ("filter", Some(&*filter.to_string())),
                ("timeout", Some(&(seconds * 1000).to_string())),
                ("since", since),
            ])
            .timeout(Duration::from_secs(seconds + 60));
        api::json(request).await
    }

    /// Adds the events that a limited timeline leaves out, oldest first, as far as they can be had.
    async fn gap(&self, room: &str, since: &str, until: &str, events: &mut Vec<Event>) -> Result<(), ChannelError> {
        let (filter, limit) = (json!({"types": event_types()}).to_string(), PAGE.to_string());
        let mut from = since.to_owned();
        loop {
            let query = [("dir", "f"), ("from", &from), ("to", until), ("limit", &limit), ("filter", &filter)];
            let request = || self.request(Method::GET, "client/v3", &["rooms", room, "messages"]).query(&query);
            let page = tokio::time::timeout(PAGE_TIMEOUT, retrying(|| api::json::<Page>(request()))).await;
            let page = page.map_err(|_| ChannelError::Failed("the homeserver took too long".into()))??;
            events.extend(page.chunk);
            match page.end {
                Some(end) if end != from => from = end,
                _ => return Ok(()),
            }
        }
    }

    /// What admitted people have said in a room since the last sync.
    async fn hear(&self, room: &str, timeline: Events, since: &str, me: &str, inbox: &Inbox) -> Vec<Incoming> {
        let mut events = Vec::new();
        if let Some(until) = timeline.prev_batch.as_deref().filter(|_| timeline.limited)
            && let Err(error) = self.gap(room, since, until, &mut events).await
        {
            tracing::warn!("cannot fetch earlier messages of the Matrix room {room}: {error}");
            if timeline.events.iter().any(|event| event.sender != me && self.admits(room, &event.sender)) {
                inbox.notify(
                    &Route::to(room),
                    "I could not fetch some earlier messages. Please repeat any that I missed.",
                );
            }
        }
        events.extend(timeline.events);
        if events.iter().any(Event::is_membership) {
            self.speakers.lock().remove(room);
        }
        let mut messages = Vec::new();
        for event in timeline::since_arrival(&events, me).iter().filter(|event| event.sender != me) {
            match event.message(room, me) {
                Some(message) if self.admits(room, &event.sender) => messages.push(message),
                Some(_) => inbox.log_ignored(&format!("{} in {room}", event.sender)),
                None => {}
            }
        }
        messages
    }

    async fn look_up<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ChannelError> {
        api::json(self.request(Method::GET, "client/v3", path).timeout(api::LOOK_UP_TIMEOUT)).await
    }

    async fn upload(&self, artifact: &Artifact) -> Result<Value, ChannelError> {
        let (bytes, media_type) = (artifact_bytes(artifact).await?, api::media_type(artifact));
        let info = json!({"mimetype": media_type, "size": bytes.len()});
        let request = self.request(Method::POST, "media/v3", &["upload"]).query(&[("filename", &artifact.filename)]);
        let uploaded: Value = api::json(request.header("content-type", media_type).body(bytes)).await?;
        let kind = match artifact.kind {
            ArtifactKind::Image => "m.image",
            ArtifactKind::Audio => "m.audio",
            ArtifactKind::Video => "m.video",
            ArtifactKind::File => "m.file",
        };
        Ok(
            json!({"msgtype": kind, "body": html::plain(&artifact.filename), "url": uploaded["content_uri"], "info": info}),
        )
    }
}

#[async_trait]
impl Channel for Matrix {
    fn features(&self) -> Features {
        Features::CHAT
    }

    fn reaches(&self, message: &Inbound) -> bool {
        self.admits(&message.route.to, &message.sender)
    }

    async fn receive(self: Arc<Self>, inbox: Inbox) -> Result<(), ChannelError> {
        let me = self.own_id().await?;
        self.me.get_or_init(|| me.clone());
        let (mut since, mut seconds, mut warned) = (inbox.cursor(&me)?, 0, HashSet::new());
        let mut invitations = Invitations::resume(&self, &inbox)?;
        loop {
            let Sync { next_batch, rooms } = self.sync(since.as_deref(), seconds).await?;
            for (id, room) in readable(rooms.invite) {
                let invitation = room.invite_state.events.into_iter().find(|event| event.is_about(&me));
                invitations.consider(id, invitation.map(|event| event.sender).unwrap_or_default(), Timestamp::now());
            }
            invitations.save().await?;
            let mut messages = Vec::new();
            // What was said before the very first sync is history, and is not answered.
            if let Some(since) = &since {
                for (id, Room { timeline, .. }) in readable(rooms.join) {
                    let is_unread = |event: &Event| event.is_encrypted() && self.admits(&id, &event.sender);
                    if timeline::since_arrival(&timeline.events, &me).iter().any(is_unread) && warned.insert(id.clone())
                    {
                        let advice = "I cannot read encrypted messages. Invite me to a room without encryption.";
                        inbox.notify(&Route::to(&id), advice);
                    }
                    messages.extend(self.hear(&id, timeline, since, &me, &inbox).await);
                }
            }
            let moved = since.as_ref() != Some(&next_batch);
            let cursor = moved.then(|| Cursor { scope: me.clone(), position: next_batch.clone() });
            inbox.accept(messages, cursor).await?;
            inbox.connected(&format!("syncing as {me}"));
            (since, seconds) = (Some(next_batch), u64::from(self.settings.poll_timeout.max(1)));
        }
    }

    async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        let mut content = match message.artifacts.first() {
            Some(artifact) => self.upload(artifact).await?,
            None => json!({
                "msgtype": if message.kind == DeliveryKind::Message { "m.text" } else { "m.notice" },
                "body": html::plain(&message.text),
                "format": "org.matrix.custom.html",
                "formatted_body": html::render(&message.text),
            }),
        };
        // With this field present, servers and clients do not look for mentions in the text.
        content["m.mentions"] = json!({});
        if let Some(root) = &message.route.thread {
            content["m.relates_to"] = json!({"rel_type": "m.thread", "event_id": root});
        }
        let path = ["rooms", &message.route.to, "send", "m.room.message", &message.id];
        api::bytes(self.request(Method::PUT, "client/v3", &path).json(&content)).await.map(drop)
    }

    async fn quoted(&self, route: &Route, id: &str) -> Result<Quoted, ChannelError> {
        let event: Event = self.look_up(&["rooms", &route.to, "event", id]).await?;
        if event.sender.is_empty() {
            return Err(ChannelError::Refused("the homeserver gave no event".into()));
        }
        Ok(event.read(self.me.get().map_or("", String::as_str)))
    }

    /// Matrix marks no room as a group, so its members are counted.
    async fn speaker(&self, message: &Inbound) -> Option<String> {
        let (room, sender) = (&message.route.to, &message.sender);
        let known = self.speakers.lock().get(room).and_then(|speakers| speakers.get(sender).cloned());
        if let Some(speaker) = known {
            return speaker;
        }
        let members: Value = self.look_up(&["rooms", room, "joined_members"]).await.unwrap_or_default();
        let Some(joined) = members["joined"].as_object() else { return Some(context::person(None, sender)) };
        let name = members["joined"][sender]["display_name"].as_str();
        let speaker = (joined.len() > 2).then(|| context::person(name, sender));
        self.speakers.lock().entry(room.clone()).or_default().insert(sender.clone(), speaker.clone());
        speaker
    }

    async fn download(&self, address: &str) -> Result<Vec<u8>, ChannelError> {
        let media = address.strip_prefix("mxc://").and_then(|rest| rest.split_once('/'));
        let (server, id) = media.ok_or_else(|| ChannelError::Refused("the file is not held by Matrix".into()))?;
        let response = api::send(self.request(Method::GET, "client/v1", &["media", "download", server, id])).await?;
        // A homeserver may send the client on to a CDN, which is not given the token.
        match header(response.headers(), "location").filter(|_| response.status().is_redirection()) {
            Some(elsewhere) => {
                api::content(self.egress.open(Request::new("GET", elsewhere), Access::Public).await?).await
            }
            None => api::content(response).await,
        }
    }
}
