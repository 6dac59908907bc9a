//! What an update from Telegram means: a message for the agent, a stranger, or nothing.

use demiurge_surface::channels::TelegramSettings;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::message::{FileSource, Inbound, InboundFile, Route, conversation_key, entries};

#[derive(Deserialize)]
pub struct Bot {
    id: i64,
    pub username: String,
}

#[derive(Deserialize)]
pub struct Update {
    update_id: i64,
    message: Option<Message>,
    pub callback_query: Option<Press>,
}

#[derive(Deserialize)]
pub struct Press {
    pub id: String,
    from: User,
    message: Option<Message>,
    data: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    message_id: i64,
    message_thread_id: Option<i64>,
    #[serde(default)]
    is_topic_message: bool,
    from: Option<User>,
    chat: Chat,
    #[serde(alias = "caption")]
    text: Option<String>,
    #[serde(default)]
    reply_to_message: Value,
    #[serde(default)]
    photo: Vec<File>,
    voice: Option<File>,
    audio: Option<File>,
    video: Option<File>,
    video_note: Option<File>,
    document: Option<File>,
}

#[derive(Deserialize)]
struct User {
    id: i64,
    first_name: Option<String>,
}

#[derive(Deserialize)]
struct Chat {
    id: i64,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct File {
    file_id: String,
    file_name: Option<String>,
    mime_type: Option<String>,
    duration: Option<u64>,
    width: Option<u64>,
}

pub enum Heard {
    Message(Box<Inbound>),
    Stranger { user: i64, chat: i64 },
    Nothing,
}

impl Update {
    pub fn hear(self, settings: &TelegramSettings, bot: &Bot) -> Heard {
        let (message, user, id, pressed) = match (self.message, self.callback_query) {
            (Some(mut message), _) => {
                let Some(user) = message.from.take() else { return Heard::Nothing };
                let id = format!("{}:{}:{}", bot.id, message.chat.id, message.message_id);
                (message, user, id, None)
            }
            (None, Some(Press { id, from, message: Some(message), data: Some(data) })) => {
                (message, from, id, Some(data))
            }
            _ => return Heard::Nothing,
        };
        let (chat, is_private) = (message.chat.id, message.chat.kind == "private");
        let files = if pressed.is_some() { Vec::new() } else { message.files() };
        let Some(text) = pressed.or_else(|| message.words_for(bot, is_private)) else { return Heard::Nothing };
        if !settings.allowed_users.contains(&user.id) || !(is_private || settings.allowed_chats.contains(&chat)) {
            return Heard::Stranger { user: user.id, chat };
        }
        if text.is_empty() && files.is_empty() {
            return Heard::Nothing;
        }
        let topic = message.message_thread_id.filter(|_| message.is_topic_message).map(|topic| topic.to_string());
        let kind = if is_private { "telegram:dm" } else { "telegram:group" };
        Heard::Message(Box::new(Inbound {
            service_id: Some(id),
            conversation: conversation_key(kind, &[&chat.to_string()], topic.as_deref()),
            sender: user.id.to_string(),
            sender_name: user.first_name,
            text,
            files,
            metadata: entries(json!({
                "telegram_chat_id": chat, "telegram_chat_type": message.chat.kind, "telegram_user_id": user.id,
                "telegram_update_id": self.update_id, "telegram_message_id": message.message_id,
            })),
            route: Route {
                thread: topic,
                reply_to: Some(message.message_id.to_string()),
                ..Route::to(chat.to_string())
            },
        }))
    }
}

impl Message {
    /// The text without the bot's name, if it is for the bot: in a group, a mention, a reply to it, or a command.
    fn words_for(&self, bot: &Bot, is_private: bool) -> Option<String> {
        let mut text = self.text.clone().unwrap_or_default();
        let name = format!("@{}", bot.username.to_ascii_lowercase());
        let lower = text.to_ascii_lowercase();
        let ends_there =
            |at: &usize| !lower[at + name.len()..].starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let mention = lower.match_indices(&name).map(|(at, _)| at).find(ends_there);
        if let Some(at) = mention {
            text.replace_range(at..at + name.len(), "");
        }
        let text = text.trim();
        let is_command = text.starts_with('/') && !text.split_whitespace().next().unwrap_or_default().contains('@');
        let is_reply = self.reply_to_message["from"]["id"] == bot.id;
        let text = if text == "/start" { "/help" } else { text.strip_prefix("/ask ").unwrap_or(text) };
        (is_private || mention.is_some() || is_command || is_reply).then(|| text.to_owned())
    }

    fn files(&self) -> Vec<InboundFile> {
        let kinds = [
            (self.photo.iter().max_by_key(|size| size.width), "photo.jpg"),
            (self.voice.as_ref(), "voice.ogg"),
            (self.audio.as_ref(), "audio.mp3"),
            (self.video.as_ref().or(self.video_note.as_ref()), "video.mp4"),
            (self.document.as_ref(), "document"),
        ];
        let described = |(file, fallback): (Option<&File>, &str)| {
            let file = file?;
            let name = file.file_name.as_deref().unwrap_or(fallback);
            let source = FileSource::Remote(file.file_id.clone());
            let mut described = InboundFile::new(Some(name), file.mime_type.as_deref(), source);
            described.details.extend(file.duration.map(|seconds| ("duration_seconds".to_owned(), seconds.into())));
            Some(described)
        };
        kinds.into_iter().filter_map(described).collect()
    }
}
