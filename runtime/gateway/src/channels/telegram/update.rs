//! What an update from Telegram means: a message for the agent, a stranger, or nothing.

use demiurge_surface::channels::TelegramSettings;
use serde::Deserialize;
use serde_json::{Value, json};

use super::content;
use crate::context::{self, Context, Incoming};
use crate::message::{Inbound, Route, conversation_key, entries};

/// How the fields start by which Telegram itself reports an event in a chat, in the name of the user who caused it.
const SERVICE: [&str; 15] = [
    "new_chat_",
    "left_chat_",
    "delete_chat_",
    "group_chat_",
    "supergroup_chat_",
    "chat_background_",
    "chat_owner_",
    "migrate_",
    "pinned_message",
    "message_auto_delete_",
    "forum_topic_",
    "general_forum_",
    "video_chat_",
    "write_access_",
    "boost_added",
];

#[derive(Deserialize)]
pub struct Bot {
    id: i64,
    pub username: String,
}

pub enum Heard {
    /// It is from an admitted sender. One that is not for the bot is part of an album, which as a whole may be.
    Message {
        incoming: Box<Incoming>,
        is_for_bot: bool,
    },
    Stranger {
        user: i64,
        chat: i64,
    },
    Unreadable,
    Nothing,
}

pub fn hear(update: &Value, settings: &TelegramSettings, bot: &Bot) -> Heard {
    let press = &update["callback_query"];
    let (message, from) = match (&update["message"], press["data"].is_string()) {
        (message, _) if message.is_object() => (message, &message["from"]),
        (_, true) => (&press["message"], &press["from"]),
        _ => return Heard::Nothing,
    };
    let ids = [&from["id"], &message["chat"]["id"], &message["message_id"]].map(Value::as_i64);
    let [Some(user), Some(chat), Some(message_id)] = ids else { return Heard::Unreadable };
    let mut fields = message.as_object().into_iter().flatten();
    if fields.any(|(field, _)| SERVICE.iter().any(|start| field.starts_with(start))) {
        return Heard::Nothing;
    }
    let is_private = message["chat"]["type"] == "private";
    let (text, is_called) = match press["data"].as_str() {
        Some(data) => (data.to_owned(), true),
        None => words_for(message, bot),
    };
    let is_for_bot = is_private || is_called;
    let is_admitted = settings.allowed_users.contains(&user) && (is_private || settings.allowed_chats.contains(&chat));
    let album = message["media_group_id"].as_str().map(|album| format!("{chat}:{user}:{album}"));
    match (is_admitted, is_for_bot) {
        (false, true) => return Heard::Stranger { user, chat },
        (false, false) => return Heard::Nothing,
        (true, false) if album.is_none() => return Heard::Nothing,
        (true, _) => {}
    }
    let topic = message["message_thread_id"].as_i64().filter(|_| message["is_topic_message"] == true);
    let topic = topic.map(|topic| topic.to_string());
    let kind = if is_private { "telegram:dm" } else { "telegram:group" };
    let inbound = Inbound {
        service_id: Some(press["id"].as_str().map_or_else(|| format!("{}:{chat}:{message_id}", bot.id), str::to_owned)),
        conversation: conversation_key(kind, &[&chat.to_string()], topic.as_deref()),
        sender: user.to_string(),
        sender_name: from["first_name"].as_str().map(str::to_owned),
        text,
        files: Vec::new(),
        metadata: entries(json!({
            "telegram_chat_id": chat, "telegram_chat_type": message["chat"]["type"], "telegram_user_id": user,
            "telegram_update_id": update["update_id"], "telegram_message_id": message_id,
        })),
        route: Route { thread: topic, reply_to: Some(message_id.to_string()), ..Route::to(chat.to_string()) },
    };
    let context = Context { in_group: !is_private, album, ..Context::default() };
    let mut incoming = Box::new(Incoming { message: inbound, context });
    if press.is_null() {
        add_content(&mut incoming, message, bot);
    }
    Heard::Message { incoming, is_for_bot }
}

/// The sender's own words without the bot's name, and whether they call on it: by a mention, a reply or a command.
fn words_for(message: &Value, bot: &Bot) -> (String, bool) {
    let mut text = content::text(message).to_owned();
    let name = format!("@{}", bot.username.to_ascii_lowercase());
    let lower = text.to_ascii_lowercase();
    let ends_there =
        |at: &usize| !lower[at + name.len()..].starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let mention = lower.match_indices(&name).map(|(at, _)| at).find(ends_there);
    if let Some(at) = mention {
        text.replace_range(at..at + name.len(), "");
    }
    let text = if content::forwarded_from(message).is_some() { "" } else { text.trim() };
    let is_command = text.starts_with('/') && !text.split_whitespace().next().unwrap_or_default().contains('@');
    let is_reply = message["reply_to_message"]["from"]["id"] == bot.id;
    let text = if text == "/start" { "/help" } else { text.strip_prefix("/ask ").unwrap_or(text) };
    (text.to_owned(), mention.is_some() || is_command || is_reply)
}

fn add_content(Incoming { message: inbound, context }: &mut Incoming, message: &Value, bot: &Bot) {
    let (notes, files) = content::extras(message);
    inbound.files = files;
    if let Some(earlier) = content::replied_to(message, bot.id) {
        let (note, pictures) = earlier.replied_to();
        context.notes.push(note);
        inbound.files.extend(pictures);
    }
    if let Some(part) = message["quote"]["text"].as_str() {
        context.notes.push(context::quotation("The reply is to this part of that message", part));
        context.notes.extend(content::links(&message["quote"]));
    }
    if let Some(origin) = content::forwarded_from(message) {
        context.notes.push(context::quotation(&format!("Forwarded from {origin}"), content::text(message)));
    }
    context.notes.extend(notes);
}
