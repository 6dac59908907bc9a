//! `channels.telegram`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, Credential};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TelegramSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// User ids who may approve tools and run administrative commands.
    pub operators: Vec<i64>,
    /// The address of the Bot API.
    pub api_url: String,
    pub bot_token_env: Option<String>,
    pub bot_token: Option<Credential>,
    /// Asked of Telegram when absent.
    pub bot_username: Option<String>,
    pub allowed_users: Vec<i64>,
    /// Groups in which the allowed users are heard.
    pub allowed_chats: Vec<i64>,
    pub unauthorized_response: UnauthorizedResponse,
    /// Seconds that one long poll lasts.
    pub poll_timeout: u32,
    pub message_format: MessageFormat,
    pub register_commands: bool,
    pub send_typing: bool,
    /// Accepted and unused: replies are ordinary messages, whose mentions and previews can be turned off.
    pub rich_messages: bool,
    pub reply_to_mode: ReplyToMode,
}

/// What a stranger is told.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnauthorizedResponse {
    Silent,
    Brief,
}

/// Whether a reply's Markdown is shown as formatting.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageFormat {
    MarkdownV2,
    Plain,
}

/// Which parts of a reply quote the message that it answers.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplyToMode {
    Off,
    First,
    All,
}

impl Default for TelegramSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            api_url: "https://api.telegram.org".into(),
            bot_token_env: Some("DEMIURGE_TELEGRAM_BOT_TOKEN".into()),
            bot_token: None,
            bot_username: None,
            allowed_users: Vec::new(),
            allowed_chats: Vec::new(),
            unauthorized_response: UnauthorizedResponse::Brief,
            poll_timeout: 30,
            message_format: MessageFormat::MarkdownV2,
            register_commands: true,
            send_typing: true,
            rich_messages: true,
            reply_to_mode: ReplyToMode::Off,
        }
    }
}

impl ChannelRules for TelegramSettings {
    fn enabled(&self) -> bool {
        self.enabled
    }

    fn named_senders(&self) -> Vec<String> {
        self.allowed_users.iter().map(i64::to_string).collect()
    }

    fn named_operators(&self) -> Vec<String> {
        self.operators.iter().map(i64::to_string).collect()
    }

    fn empty_allow_lists(&self) -> Option<&'static str> {
        self.allowed_users.is_empty().then_some("`allowed_users`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        match target.parse() {
            Ok(chat) if self.allowed_users.contains(&chat) || self.allowed_chats.contains(&chat) => Ok(()),
            _ => Err(format!("the chat_id `{target}` is not in `allowed_users` or `allowed_chats`")),
        }
    }
}
