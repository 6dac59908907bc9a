//! What an event or a slash command from Slack means for the agent.

use demiurge_surface::channels::SlackSettings;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{content, mrkdwn};
use crate::channel::admitted;
use crate::context::{self, Context, Incoming, Reference};
use crate::message::{Inbound, Route, conversation_key, entries};

/// How the subtypes start that report a change or come from a program. Any other is taken for something that a person said.
const NOT_SAID: [&str; 14] = [
    "message_",
    "bot_",
    "channel_",
    "group_",
    "app_conversation_",
    "assistant_app_thread",
    "pinned_item",
    "unpinned_item",
    "ekm_access_denied",
    "tombstone",
    "reminder_add",
    "huddle_thread",
    "sh_room_",
    "slackbot_response",
];

/// The body of an event callback, a URL verification or a slash command.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Payload {
    pub challenge: Option<String>,
    team_id: String,
    event_id: Option<String>,
    /// Its fields differ by type, so it is read only if it is a message.
    event: Value,
    authorizations: Value,
    command: Option<String>,
    channel_id: String,
    user_id: String,
    user_name: Option<String>,
    trigger_id: String,
    response_url: Option<String>,
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    #[serde(rename = "type")]
    kind: String,
    subtype: Option<String>,
    bot_id: Option<String>,
    /// Set when Slack sends a mention again because it was edited.
    edited: Option<Value>,
    user: String,
    /// The sender's own workspace, which differs from the app's in a shared channel.
    user_team: Option<String>,
    team: Option<String>,
    channel: String,
    channel_type: String,
    text: Option<String>,
    ts: String,
    thread_ts: Option<String>,
}

impl Payload {
    pub fn bot<'a>(&'a self, settings: &'a SlackSettings) -> Option<&'a str> {
        settings.bot_user_id.as_deref().or(self.authorizations[0]["user_id"].as_str())
    }

    /// Slack takes a slash command's name off its text. This puts it back if `is_cores` knows the name.
    pub fn restore_command(&mut self, is_cores: impl Fn(&str) -> bool) {
        if let Some(name) = self.command.as_deref().filter(|name| is_cores(name)) {
            self.text = format!("{name} {}", self.text);
        }
    }

    /// A message for the agent, or who the stranger is, or nothing.
    pub fn hear(self, settings: &SlackSettings) -> Option<Result<Incoming, String>> {
        let bot = self.bot(settings);
        let mention = bot.map(|bot| format!("<@{bot}>"));
        let (message, thread) = if self.command.is_some() {
            let channel_type = if self.channel_id.starts_with('D') { "im" } else { "channel" }.into();
            let text = Some(if self.text.trim().is_empty() { "/help".into() } else { self.text });
            let (user, channel, ts) = (self.user_id, self.channel_id, self.trigger_id);
            (Message { user, channel, channel_type, text, ts, ..Message::default() }, None)
        } else {
            if !matches!(self.event["type"].as_str(), Some("message" | "app_mention")) {
                return None;
            }
            let message = match Message::deserialize(&self.event) {
                Ok(message) => message,
                Err(error) => return Some(Err(format!("a message that is not what Slack documents: {error}"))),
            };
            let is_direct = message.channel_type == "im";
            let is_mention =
                mention.as_ref().zip(message.text.as_ref()).is_some_and(|(mention, text)| text.contains(mention));
            let is_for_agent = message.kind == "app_mention" || is_direct || is_mention || !settings.app_mentions_only;
            let is_new =
                message.subtype.as_ref().is_none_or(|subtype| !NOT_SAID.iter().any(|start| subtype.starts_with(start)));
            if !is_for_agent
                || !is_new
                || message.edited.is_some()
                || message.bot_id.is_some()
                || bot == Some(&message.user)
            {
                return None;
            }
            // In a channel the answer starts a thread, which is then the conversation.
            let thread = message.thread_ts.clone().or_else(|| (!is_direct).then(|| message.ts.clone()));
            (message, thread)
        };

        let (user, channel) = (&message.user, &message.channel);
        let team = message.user_team.as_ref().or(message.team.as_ref()).unwrap_or(&self.team_id);
        if user.is_empty() || !admits(settings, team, (channel, message.channel_type == "im"), user) {
            return Some(Err(format!("user {user} of team {team} in channel {channel}")));
        }
        let text = message.text.unwrap_or_default();
        let text = mention.map_or(text.clone(), |mention| text.replace(&mention, ""));
        let (mut notes, files) = content::extras(&self.event);
        notes.extend(match message.subtype.as_deref() {
            None | Some("file_share" | "thread_broadcast") => None,
            Some("me_message") => Some(context::EMOTE.into()),
            Some(other) => Some(format!("[Slack gives this message the kind {}]", context::name(other))),
        });
        let command = self.command.map(|_| (user.clone(), jiff::Timestamp::now()));
        let inbound = Inbound {
            // A mention comes both as `app_mention` and as `message`, with two event ids and one `ts`.
            service_id: (!message.ts.is_empty()).then(|| format!("{channel}:{}", message.ts)),
            conversation: conversation_key("slack:channel", &[&self.team_id, channel], thread.as_deref()),
            sender: user.clone(),
            sender_name: self.user_name.or_else(|| content::name(&self.event["user_profile"])),
            text: mrkdwn::read(text.trim()),
            files,
            metadata: entries(json!({
                "slack_team_id": self.team_id, "slack_channel_id": channel, "slack_user_id": user,
                "slack_thread_ts": thread, "slack_event_id": self.event_id,
            })),
            route: Route {
                thread,
                callback: self.response_url,
                command,
                team: Some(team.clone()),
                ..Route::to(channel)
            },
        };
        let start = message.thread_ts.as_deref().filter(|start| *start != message.ts);
        let (in_group, replies_to) = (message.channel_type != "im", start.map(Reference::thread_start));
        Some(Ok(Incoming { message: inbound, context: Context { in_group, replies_to, notes, album: None } }))
    }
}

/// Someone who is allowed by name may also write in a direct conversation, whatever channels are listed.
pub fn admits(settings: &SlackSettings, team: &str, (channel, is_direct): (&str, bool), user: &str) -> bool {
    let channels = if is_direct && !settings.allowed_users.is_empty() { &[][..] } else { &settings.allowed_channels };
    admitted(&[(&settings.allowed_teams, team), (channels, channel), (&settings.allowed_users, user)])
}
