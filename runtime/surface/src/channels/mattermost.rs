//! `channels.mattermost`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, Credential, listed_if_set};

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
    fn enabled(&self) -> bool {
        self.enabled
    }

    fn named_senders(&self) -> Vec<String> {
        self.allowed_users.clone()
    }

    fn named_operators(&self) -> Vec<String> {
        self.operators.clone()
    }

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
