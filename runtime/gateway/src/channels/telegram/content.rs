//! What a Telegram message holds. The Bot API gains kinds every few months, so no shape is assumed.

use serde_json::Value;

use crate::context::{self, Quoted};
use crate::message::{FileSource, InboundFile, items};

/// The fields that hold a file, each with the name and the media type of one that has none of its own.
const FILES: [(&str, &str, Option<&str>); 6] = [
    ("photo", "photo.jpg", Some("image/jpeg")),
    ("voice", "voice.ogg", None),
    ("audio", "audio.mp3", None),
    ("video", "video.mp4", None),
    ("video_note", "video.mp4", None),
    ("document", "document", None),
];

/// Kinds that are described to the model, even beside a text.
const DESCRIBED: [&str; 13] = [
    "location",
    "venue",
    "contact",
    "sticker",
    "poll",
    "dice",
    "game",
    "story",
    "checklist",
    "invoice",
    "paid_media",
    "live_photo",
    "rich_message",
];

/// How the fields start that say where a message is and how it is shown, and not what it holds.
const ENVELOPE: [&str; 22] = [
    "message_",
    "from",
    "sender_",
    "chat",
    "date",
    "edit_date",
    "is_",
    "has_",
    "reply_",
    "external_reply",
    "quote",
    "forward_",
    "origin",
    "via_bot",
    "author_signature",
    "media_group_id",
    "text",
    "caption",
    "entities",
    "link_preview_options",
    "effect_id",
    "business_connection_id",
];

pub fn text(message: &Value) -> &str {
    message["text"].as_str().or(message["caption"].as_str()).unwrap_or_default()
}

/// A user or a chat, by name and id.
pub fn person(who: &Value) -> String {
    let names = ["title", "first_name", "last_name"].into_iter().filter_map(|field| who[field].as_str());
    let handle = who["username"].as_str().map(|handle| format!("@{handle}"));
    context::person(Some(&names.chain(handle.as_deref()).collect::<Vec<_>>().join(" ")), &who["id"].to_string())
}

/// Who first wrote a message, if it is forwarded. Servers before Bot API 7.0 say so in fields of their own.
pub fn forwarded_from(message: &Value) -> Option<String> {
    let fields = ["forward_origin", "forward_from", "forward_from_chat", "forward_sender_name", "forward_date"];
    fields.into_iter().find_map(|field| message.get(field).filter(|value| !value.is_null())).map(origin)
}

fn origin(origin: &Value) -> String {
    let known = [&origin["sender_user"], &origin["sender_chat"], &origin["chat"], origin];
    match known.into_iter().find(|who| who["id"].is_number()) {
        Some(who) => person(who),
        None => origin["sender_user_name"].as_str().or(origin.as_str()).map_or("someone".into(), context::name),
    }
}

/// A message's files, and notes on the rest of what it holds besides its text.
pub fn extras(message: &Value) -> (Vec<String>, Vec<InboundFile>) {
    let file = |(field, name, media_type): (&str, &str, Option<&str>)| {
        let held = &message[field];
        let file = items(held).iter().max_by_key(|size| size["width"].as_u64()).unwrap_or(held);
        let source = FileSource::Remote(file["file_id"].as_str()?.to_owned());
        let (name, media_type) =
            (file["file_name"].as_str().unwrap_or(name), file["mime_type"].as_str().or(media_type));
        let mut described = InboundFile::new(Some(name), media_type, source);
        described.details.extend(file["duration"].as_u64().map(|seconds| ("duration_seconds".into(), seconds.into())));
        Some(described)
    };
    let files: Vec<_> = FILES.into_iter().filter_map(file).collect();
    // A field that we do not know is most likely a new kind if there is nothing else, and a new detail otherwise.
    let is_empty = files.is_empty() && text(message).is_empty();
    let is_unknown = |field: &str| is_empty && !ENVELOPE.iter().any(|start| field.starts_with(start));
    let mut notes = links(message);
    for (field, details) in message.as_object().into_iter().flatten() {
        if DESCRIBED.contains(&&**field) {
            notes.push(context::description(&format!("a {}", field.replace('_', " ")), &without_ids(details)));
        } else if is_unknown(field) {
            let what = format!("something of the kind {}", context::name(field));
            notes.push(context::description(&what, &without_ids(details)));
        }
    }
    (notes, files)
}

/// The message that this one replies to, which may be in another chat.
pub fn replied_to(message: &Value, bot: i64) -> Option<Quoted> {
    // In a forum, a message that replies to nothing names the one that opened its topic.
    let here = message.get("reply_to_message").filter(|earlier| earlier["forum_topic_created"].is_null());
    let (earlier, author) = match (here.filter(|earlier| earlier.is_object()), &message["external_reply"]) {
        (Some(earlier), _) if earlier["from"]["id"] == bot => (earlier, context::YOU.into()),
        (Some(earlier), _) => (earlier, origin(earlier.get("sender_chat").unwrap_or(&earlier["from"]))),
        (None, earlier) if earlier.is_object() => (earlier, format!("{} in another chat", origin(&earlier["origin"]))),
        _ => return None,
    };
    let (mut notes, files) = extras(earlier);
    notes.extend(forwarded_from(earlier).map(|origin| format!("[Forwarded from {origin}]")));
    Some(Quoted { author, text: text(earlier).to_owned(), notes, files })
}

/// A note for each address that the text does not show. An entity's place is counted in UTF-16 units.
pub fn links(message: &Value) -> Vec<String> {
    let units: Vec<_> = text(message).encode_utf16().collect();
    let link = |entity: &Value| {
        let [offset, length] = ["offset", "length"].map(|field| entity[field].as_u64().unwrap_or(0) as usize);
        let label = String::from_utf16_lossy(units.get(offset..offset.saturating_add(length)).unwrap_or_default());
        match entity["type"].as_str()? {
            "text_link" => Some(context::link(&label, entity["url"].as_str()?)),
            "text_mention" => {
                Some(format!("[The words {} mention {}]", context::name(&label), person(&entity["user"])))
            }
            _ => None,
        }
    };
    let entities = items(&message["entities"]).iter().chain(items(&message["caption_entities"]));
    let buttons = items(&message["reply_markup"]["inline_keyboard"]).iter().flat_map(items);
    let buttons = buttons.filter_map(|button| Some(context::link(button["text"].as_str()?, button["url"].as_str()?)));
    let preview = message["link_preview_options"]["url"].as_str().filter(|url| !text(message).contains(url));
    let preview = preview.map(|url| context::description("the preview of a link", &url.into()));
    entities.filter_map(link).chain(buttons).chain(preview).collect()
}

/// Details without the ids and thumbnails of files, which are long and tell the model nothing.
fn without_ids(details: &Value) -> Value {
    match details {
        Value::Object(fields) => {
            let is_useful = |field: &str| !["file_id", "file_unique_id", "thumbnail", "thumb"].contains(&field);
            let useful = fields.iter().filter(|(field, _)| is_useful(field));
            useful.map(|(field, value)| (field.clone(), without_ids(value))).collect()
        }
        Value::Array(list) => list.iter().map(without_ids).collect(),
        plain => plain.clone(),
    }
}
