//! A Matrix room's events, and which of them are messages for the agent.

use mail_parser::decoders::html::html_to_text;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::context::{self, Context, Incoming, Quoted, Reference};
use crate::message::{FileSource, Inbound, InboundFile, Route, conversation_key, entries};

/// The types of event by which a person says something. Most apps still use the unstable name for polls.
pub const MESSAGE_TYPES: [&str; 5] =
    ["m.room.message", "m.room.encrypted", "m.sticker", "m.poll.start", "org.matrix.msc3381.poll.start"];
/// The specification's limit, in bytes.
const LONGEST_ID: usize = 255;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Events {
    #[serde(deserialize_with = "readable")]
    pub events: Vec<Event>,
    pub limited: bool,
    pub prev_batch: Option<String>,
}

/// Its content is whatever its sender wrote, so no shape is assumed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "type")]
    kind: String,
    event_id: String,
    pub sender: String,
    state_key: Option<String>,
    content: Value,
    unsigned: Value,
}

/// Parses each event by itself: anyone in a room can send one that is nested deeper than the parser goes.
pub fn readable<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Event>, D::Error> {
    let parse = |event: &RawValue| {
        let event = serde_json::from_str(event.get());
        event.inspect_err(|error| tracing::warn!("cannot read a Matrix event: {error}")).ok()
    };
    Ok(Vec::<Box<RawValue>>::deserialize(list)?.iter().filter_map(|event| parse(event)).collect())
}

/// The events since `me` was invited or walked in. A newly joined room's timeline also holds older ones.
pub fn since_arrival<'a>(events: &'a [Event], me: &str) -> &'a [Event] {
    let is_inside = |membership: &Value| membership == "join" || membership == "invite";
    let is_arrival = |event: &Event| {
        event.is_about(me)
            && is_inside(&event.content["membership"])
            && !is_inside(&event.unsigned["prev_content"]["membership"])
    };
    &events[events.iter().rposition(is_arrival).unwrap_or(0)..]
}

impl Event {
    pub fn is_membership(&self) -> bool {
        self.kind == "m.room.member"
    }

    pub fn is_about(&self, user: &str) -> bool {
        self.is_membership() && self.state_key.as_deref() == Some(user)
    }

    pub fn is_encrypted(&self) -> bool {
        self.kind == "m.room.encrypted"
    }

    /// An edit, a reaction or a vote is not a new message, and a notice is a bot's, which is never to be answered.
    pub fn message(&self, room: &str, me: &str) -> Option<Incoming> {
        let relation = &self.content["m.relates_to"];
        let is_deleted = self.content.as_object().is_none_or(|content| content.is_empty());
        if !MESSAGE_TYPES.contains(&&*self.kind)
            || is_deleted
            || self.content["msgtype"] == "m.notice"
            || matches!(relation["rel_type"].as_str(), Some("m.replace" | "m.annotation" | "m.reference"))
        {
            return None;
        }
        let is_id = |id: &&str| (1..=LONGEST_ID).contains(&id.len());
        let thread = relation["event_id"].as_str().filter(is_id).filter(|_| relation["rel_type"] == "m.thread");
        // In a thread, a message that replies to nothing still names the latest one, for apps without threads.
        let replies_to = match relation["m.in_reply_to"]["event_id"].as_str().filter(is_id) {
            Some(id) if thread.is_none() || relation["is_falling_back"] != true => {
                Some(Reference { id: id.to_owned(), starts_thread: false, excerpt: self.body().0 })
            }
            _ => thread.map(Reference::thread_start),
        };
        let Quoted { text, notes, files, .. } = self.read(me);
        let message = Inbound {
            service_id: Some(&*self.event_id).filter(is_id).map(str::to_owned),
            conversation: conversation_key("matrix:room", &[room], thread),
            sender: self.sender.clone(),
            sender_name: None,
            text,
            files,
            metadata: entries(
                json!({"matrix_room_id": room, "matrix_event_id": self.event_id, "matrix_sender": self.sender}),
            ),
            route: Route { thread: thread.map(str::to_owned), ..Route::to(room) },
        };
        Some(Incoming { message, context: Context { in_group: true, replies_to, notes, album: None } })
    }

    /// All that the event says, whatever its kind.
    pub fn read(&self, me: &str) -> Quoted {
        let (content, (_, body)) = (&self.content, self.body());
        let (mut text, mut notes, mut files) = ("", Vec::new(), Vec::new());
        let describe = |what: &str| {
            let mut details = entries(content.clone());
            details.retain(|field, _| !["m.relates_to", "m.mentions", "info", "url", "file"].contains(&&**field));
            context::description(what, &details.into())
        };
        match (&*self.kind, content["msgtype"].as_str().unwrap_or_default()) {
            ("m.room.encrypted", _) => {
                let what = "encrypted content, which you cannot read: you can only be used in rooms without encryption";
                notes.push(context::description(what, &Value::Null));
            }
            ("m.sticker", _) => notes.push(describe("a sticker")),
            ("m.poll.start" | "org.matrix.msc3381.poll.start", _) => notes.push(describe("a poll")),
            (_, "m.location") => notes.push(describe("a location")),
            (_, "m.text" | "m.notice") if content["body"].is_string() => text = body,
            (_, "m.emote") => (text, notes) = (body, vec![context::EMOTE.into()]),
            (_, "m.image" | "m.audio" | "m.video" | "m.file") => {
                // The body is a caption only where the file has a name of its own.
                let name = content["filename"].as_str().unwrap_or(body);
                text = if name == body { "" } else { body };
                match content["url"].as_str() {
                    Some(url) => {
                        let source = FileSource::Remote(url.to_owned());
                        files.push(InboundFile::new(Some(name), content["info"]["mimetype"].as_str(), source));
                    }
                    None => {
                        notes.push(context::description("a file that is encrypted or has no address", &name.into()))
                    }
                }
            }
            _ => notes.push(describe("something of a kind that you cannot open")),
        }
        notes.extend(links(content["formatted_body"].as_str().unwrap_or_default(), body, me));
        let author = if self.sender == me { context::YOU.into() } else { context::name(&self.sender) };
        Quoted { author, text: text.trim().to_owned(), notes, files }
    }

    /// The lines that older apps copy from the message replied to, and the sender's own words after them.
    fn body(&self) -> (Option<String>, &str) {
        let body = self.content["body"].as_str().unwrap_or_default();
        let is_reply = self.content["m.relates_to"]["m.in_reply_to"].is_object();
        if !is_reply || !(body.starts_with("> <") || body.starts_with("> * <")) {
            return (None, body);
        }
        let copied: Vec<_> = body.split_inclusive('\n').take_while(|line| line.starts_with('>')).collect();
        let own = &body[copied.iter().map(|line| line.len()).sum::<usize>()..];
        (Some(copied.iter().map(|line| line[1..].strip_prefix(' ').unwrap_or(&line[1..])).collect()), own.trim())
    }
}

/// A note for each link whose address the plain body leaves out, but for the one that mentions the bot.
fn links(html: &str, body: &str, me: &str) -> Vec<String> {
    let own = html.rsplit("</mx-reply>").next().unwrap_or_default();
    let link = |anchor: &str| {
        let (attributes, rest) = anchor.split_once('>')?;
        let value = attributes.split_once("href=")?.1;
        let address = match value.strip_prefix(['"', '\'']) {
            Some(inside) => inside.split(&value[..1]).next(),
            None => value.split_whitespace().next(),
        };
        let (address, label) = (html_to_text(address?), html_to_text(rest.split("</a>").next()?));
        let address = address.trim();
        let is_mention = address.strip_prefix("https://matrix.to/#/") == Some(me);
        (!is_mention && !body.contains(address)).then(|| context::link(label.trim(), address))
    };
    own.split("<a ").skip(1).filter_map(link).collect()
}
