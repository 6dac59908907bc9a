//! The kinds of channel, and the settings of each.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde::de::MapAccess;

use super::credential::Credential;
use super::openai::OpenAiSettings;

macro_rules! kinds {
    ($($name:literal => $variant:ident($settings:ty, $($senders:tt)+),)*) => {
        pub(crate) const KINDS: &[&str] = &[$($name),*];

        /// The settings of one channel.
        #[derive(Clone, Debug, PartialEq)]
        pub enum ChannelSettings {
            $($variant(Box<$settings>),)*
        }

        impl ChannelSettings {
            pub fn rules(&self) -> &dyn ChannelRules {
                match self {
                    $(Self::$variant(settings) => &**settings,)*
                }
            }

            /// Reads the next value of `map` as the settings of `kind`, if there is such a kind.
            pub(super) fn read<'de, A: MapAccess<'de>>(kind: &str, map: &mut A) -> Result<Option<Self>, A::Error> {
                Ok(match kind {
                    $($name => Some(Self::$variant(map.next_value::<Option<_>>()?.unwrap_or_default())),)*
                    _ => None,
                })
            }

            pub(super) fn schemas(generator: &mut SchemaGenerator) -> serde_json::Value {
                serde_json::json!({$($name: generator.subschema_for::<$settings>()),*})
            }
        }

        $(impl CommonSettings for $settings {
            fn enabled(&self) -> bool {
                self.enabled
            }

            fn named_senders(&self) -> Vec<String> {
                self.$($senders)+.iter().map(|written| self.sender_id(written.to_string())).collect()
            }

            fn named_operators(&self) -> Vec<String> {
                self.operators.iter().map(|written| self.sender_id(written.to_string())).collect()
            }
        })*
    };
}

// Each kind with its settings, and the field or method of those that lists its senders.
kinds! {
    "telegram" => Telegram(TelegramSettings, allowed_users),
    "webhook" => Webhook(WebhookSettings, allowed_sources),
    "slack" => Slack(SlackSettings, allowed_users),
    "mattermost" => Mattermost(MattermostSettings, allowed_users),
    "matrix" => Matrix(MatrixSettings, allowed_users),
    "email" => Email(EmailSettings, allowed_senders),
    "openai" => OpenAi(OpenAiSettings, senders()),
}

/// The settings that every kind of channel has.
pub trait CommonSettings {
    fn enabled(&self) -> bool;

    /// The senders that the allow list names one by one.
    fn named_senders(&self) -> Vec<String>;

    /// The `operators` list, as written.
    fn named_operators(&self) -> Vec<String>;
}

/// What differs between the kinds of channel.
pub trait ChannelRules: CommonSettings {
    /// An entry of an allow list, in the form in which the channel names its senders.
    fn sender_id(&self, written: String) -> String {
        written
    }

    /// Why a schedule may not deliver to `target`.
    fn check_target(&self, target: &str) -> Result<(), String>;

    /// The allow lists, in words, if they admit nobody.
    fn empty_allow_lists(&self) -> Option<&'static str> {
        None
    }

    /// Settings that an enabled channel lacks. Credentials are not among them: they may be set only for the gateway.
    fn missing(&self) -> Vec<String> {
        Vec::new()
    }

    /// Who may approve and run administrative commands. Without a list, a channel that admits one person is theirs.
    fn operators(&self) -> Vec<String> {
        let (operators, senders) = (self.named_operators(), self.named_senders());
        if operators.is_empty() && senders.len() == 1 { senders } else { operators }
    }
}

/// The rule for targets that most channels share: any, unless the list has entries.
fn listed_if_set(target: &str, list: &[String], field: &str) -> Result<(), String> {
    if list.is_empty() || list.iter().any(|entry| entry == target) {
        Ok(())
    } else {
        Err(format!("the target `{target}` is not in `{field}`"))
    }
}

// `channels.telegram`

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
    /// Whether a reply with a table, a task list, `<details>` or a formula is sent as a rich message.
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

// `channels.webhook`

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Sources who may approve tools and run administrative commands.
    pub operators: Vec<String>,
    pub host: String,
    pub port: u16,
    pub path: String,
    pub token_env: Option<String>,
    pub token: Option<Credential>,
    pub allow_unauthenticated: bool,
    pub callback_url_env: Option<String>,
    /// Where replies go when a request names no address of its own.
    pub callback_url: Option<Credential>,
    pub allow_private_callback_urls: bool,
    pub allowed_sources: Vec<String>,
    /// The addresses that schedules may deliver to, by name.
    pub delivery_targets: BTreeMap<String, Credential>,
    /// The largest request body, attachments included.
    pub max_request_bytes: usize,
    /// Seconds that a request with `wait: true` is held open.
    pub wait_timeout: u32,
}

impl Default for WebhookSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            host: "127.0.0.1".into(),
            port: 8765,
            path: "/demiurge".into(),
            token_env: Some("DEMIURGE_WEBHOOK_TOKEN".into()),
            token: None,
            allow_unauthenticated: false,
            callback_url_env: None,
            callback_url: None,
            allow_private_callback_urls: false,
            allowed_sources: Vec::new(),
            delivery_targets: BTreeMap::new(),
            max_request_bytes: 1 << 20,
            wait_timeout: 120,
        }
    }
}

impl ChannelRules for WebhookSettings {
    fn check_target(&self, target: &str) -> Result<(), String> {
        if self.delivery_targets.contains_key(target) {
            Ok(())
        } else {
            Err(format!("the target `{target}` is not in `delivery_targets`"))
        }
    }
}

// `channels.slack`

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlackSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// User ids who may approve tools and run administrative commands.
    pub operators: Vec<String>,
    /// The address of the Web API.
    pub api_url: String,
    pub bot_token_env: Option<String>,
    pub bot_token: Option<Credential>,
    pub signing_secret_env: Option<String>,
    pub signing_secret: Option<Credential>,
    /// Receive events over a WebSocket, with no public address.
    pub socket_mode: bool,
    pub app_token_env: Option<String>,
    /// The app-level token that Socket Mode needs.
    pub app_token: Option<Credential>,
    pub host: String,
    pub port: u16,
    pub path: String,
    /// Taken from each event when absent.
    pub bot_user_id: Option<String>,
    /// In a channel, answer only when mentioned. Direct messages need no mention.
    pub app_mentions_only: bool,
    pub allowed_teams: Vec<String>,
    pub allowed_channels: Vec<String>,
    pub allowed_users: Vec<String>,
}

impl Default for SlackSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            api_url: "https://slack.com/api".into(),
            bot_token_env: Some("SLACK_BOT_TOKEN".into()),
            bot_token: None,
            signing_secret_env: Some("SLACK_SIGNING_SECRET".into()),
            signing_secret: None,
            socket_mode: false,
            app_token_env: Some("SLACK_APP_TOKEN".into()),
            app_token: None,
            host: "127.0.0.1".into(),
            port: 8766,
            path: "/slack/events".into(),
            bot_user_id: None,
            app_mentions_only: true,
            allowed_teams: Vec::new(),
            allowed_channels: Vec::new(),
            allowed_users: Vec::new(),
        }
    }
}

impl ChannelRules for SlackSettings {
    fn empty_allow_lists(&self) -> Option<&'static str> {
        (self.allowed_users.is_empty() && self.allowed_channels.is_empty() && self.allowed_teams.is_empty())
            .then_some("`allowed_users`, `allowed_channels` or `allowed_teams`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        listed_if_set(target, &self.allowed_channels, "allowed_channels")
    }
}

// `channels.mattermost`

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MattermostSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// User ids who may approve tools and run administrative commands.
    pub operators: Vec<String>,
    /// The server's address. With the bot's token, it gives threads and files.
    pub base_url: Option<String>,
    pub token_env: Option<String>,
    pub token: Option<Credential>,
    pub incoming_webhook_url_env: Option<String>,
    /// Where replies go when there is no bot account.
    pub incoming_webhook_url: Option<Credential>,
    pub webhook_token_env: Option<String>,
    /// The token of the outgoing webhook or slash command.
    pub webhook_token: Option<Credential>,
    pub host: String,
    pub port: u16,
    pub path: String,
    pub allowed_channels: Vec<String>,
    pub allowed_users: Vec<String>,
}

impl Default for MattermostSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            base_url: None,
            token_env: Some("MATTERMOST_BOT_TOKEN".into()),
            token: None,
            incoming_webhook_url_env: None,
            incoming_webhook_url: None,
            webhook_token_env: Some("MATTERMOST_WEBHOOK_TOKEN".into()),
            webhook_token: None,
            host: "127.0.0.1".into(),
            port: 8767,
            path: "/mattermost".into(),
            allowed_channels: Vec::new(),
            allowed_users: Vec::new(),
        }
    }
}

impl ChannelRules for MattermostSettings {
    fn empty_allow_lists(&self) -> Option<&'static str> {
        (self.allowed_users.is_empty() && self.allowed_channels.is_empty())
            .then_some("`allowed_users` or `allowed_channels`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        listed_if_set(target, &self.allowed_channels, "allowed_channels")
    }

    fn missing(&self) -> Vec<String> {
        if self.base_url.is_some() || self.incoming_webhook_url.is_some() || self.incoming_webhook_url_env.is_some() {
            return Vec::new();
        }
        vec!["replies need `base_url` or `incoming_webhook_url_env`".into()]
    }
}

// `channels.matrix`

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MatrixSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// User ids who may approve tools and run administrative commands.
    pub operators: Vec<String>,
    pub homeserver_url: Option<String>,
    pub access_token_env: Option<String>,
    pub access_token: Option<Credential>,
    /// The bot's own id; asked of the homeserver when absent.
    pub user_id: Option<String>,
    pub allowed_rooms: Vec<String>,
    pub allowed_users: Vec<String>,
    /// Seconds that one long poll lasts.
    pub poll_timeout: u32,
}

impl Default for MatrixSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            homeserver_url: None,
            access_token_env: Some("MATRIX_ACCESS_TOKEN".into()),
            access_token: None,
            user_id: None,
            allowed_rooms: Vec::new(),
            allowed_users: Vec::new(),
            poll_timeout: 30,
        }
    }
}

impl ChannelRules for MatrixSettings {
    fn empty_allow_lists(&self) -> Option<&'static str> {
        (self.allowed_users.is_empty() && self.allowed_rooms.is_empty()).then_some("`allowed_users` or `allowed_rooms`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        listed_if_set(target, &self.allowed_rooms, "allowed_rooms")
    }

    fn missing(&self) -> Vec<String> {
        self.homeserver_url.is_none().then(|| "`homeserver_url` is missing".into()).into_iter().collect()
    }
}

// `channels.email`

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EmailSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Addresses that may approve tools and run administrative commands.
    pub operators: Vec<String>,
    pub smtp_host: Option<String>,
    /// Port 465 speaks TLS from the start.
    pub smtp_port: u16,
    /// May be turned off only for a server on this machine, or on port 465.
    pub smtp_starttls: bool,
    pub smtp_username_env: Option<String>,
    pub smtp_password_env: Option<String>,
    pub smtp_username: Option<Credential>,
    pub smtp_password: Option<Credential>,
    pub imap_host: Option<String>,
    pub imap_port: u16,
    /// May be turned off only for a server on this machine.
    pub imap_tls: bool,
    pub imap_username_env: Option<String>,
    pub imap_password_env: Option<String>,
    pub imap_username: Option<Credential>,
    pub imap_password: Option<Credential>,
    pub mailbox: String,
    /// The SMTP user name when absent.
    pub from_address: Option<String>,
    pub allowed_senders: Vec<String>,
    pub allowed_recipients: Vec<String>,
    /// The name with which your mail server opens its `Authentication-Results` header, or `*.DOMAIN`.
    pub authserv_id: Option<String>,
    /// Believe `From` with no proof. Anyone can forge it.
    pub trust_from_headers: bool,
    /// Seconds between looks at the mailbox.
    pub poll_interval: u32,
}

impl Default for EmailSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            smtp_host: None,
            smtp_port: 587,
            smtp_starttls: true,
            smtp_username_env: Some("DEMIURGE_SMTP_USERNAME".into()),
            smtp_password_env: Some("DEMIURGE_SMTP_PASSWORD".into()),
            smtp_username: None,
            smtp_password: None,
            imap_host: None,
            imap_port: 993,
            imap_tls: true,
            imap_username_env: Some("DEMIURGE_IMAP_USERNAME".into()),
            imap_password_env: Some("DEMIURGE_IMAP_PASSWORD".into()),
            imap_username: None,
            imap_password: None,
            mailbox: "INBOX".into(),
            from_address: None,
            allowed_senders: Vec::new(),
            allowed_recipients: Vec::new(),
            authserv_id: None,
            trust_from_headers: false,
            poll_interval: 30,
        }
    }
}

impl EmailSettings {
    /// The SMTP port that speaks TLS from the start.
    pub const IMPLICIT_TLS_PORT: u16 = 465;
}

fn is_remote(host: &str) -> bool {
    let host = host.trim();
    !host.eq_ignore_ascii_case("localhost") && !host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn is_server_name(authserv_id: &str) -> bool {
    let name = authserv_id.trim();
    let name = name.strip_prefix("*.").unwrap_or(name);
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "=;*()\"".contains(c))
}

/// The address in `Name <a@b>` or `a@b`, in the form in which addresses are compared.
pub fn mail_address(written: &str) -> String {
    let bare = written.rsplit_once('<').and_then(|(_, rest)| rest.split_once('>')).map_or(written, |(inner, _)| inner);
    bare.trim().to_lowercase()
}

fn addresses(list: &[String]) -> Vec<String> {
    list.iter().map(|entry| mail_address(entry)).collect()
}

impl ChannelRules for EmailSettings {
    fn sender_id(&self, written: String) -> String {
        mail_address(&written)
    }

    fn empty_allow_lists(&self) -> Option<&'static str> {
        self.allowed_senders.is_empty().then_some("`allowed_senders`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        let address = mail_address(target);
        if !address.contains('@') {
            return Err(format!("the target `{target}` is not an email address, so it cannot be a recipient"));
        }
        listed_if_set(&address, &addresses(&self.allowed_recipients), "allowed_recipients")
    }

    fn missing(&self) -> Vec<String> {
        let unproven = !self.allowed_senders.is_empty() && self.authserv_id.is_none() && !self.trust_from_headers;
        let smtp_tls = self.smtp_starttls || self.smtp_port == Self::IMPLICIT_TLS_PORT;
        [
            (self.smtp_host.is_none(), "`smtp_host` is missing"),
            (self.imap_host.is_none(), "`imap_host` is missing"),
            (
                !self.imap_tls && self.imap_host.as_deref().is_some_and(is_remote),
                "`imap_tls: false` would send the password in the clear, so it is only for this machine",
            ),
            (
                !smtp_tls && self.smtp_host.as_deref().is_some_and(is_remote),
                "`smtp_starttls: false` would send the password in the clear, so it is only for this machine; \
                 for TLS from the start, set `smtp_port: 465`",
            ),
            (
                !self.authserv_id.as_deref().is_none_or(is_server_name),
                "`authserv_id` must be a server's name alone, such as `mx.example.org`; a header that opens with a \
                 verdict such as `spf=pass`, as Exchange's does, names no server, so give the agent a mailbox elsewhere",
            ),
            (
                unproven,
                "anyone can forge `From`, so `allowed_senders` needs `authserv_id` or `trust_from_headers: true`",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, cause)| applies.then_some(cause.to_owned()))
        .collect()
    }
}
