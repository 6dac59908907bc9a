//! `channels.slack`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, Credential, listed_if_set};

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
        (self.allowed_users.is_empty() && self.allowed_channels.is_empty() && self.allowed_teams.is_empty())
            .then_some("`allowed_users`, `allowed_channels` or `allowed_teams`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        listed_if_set(target, &self.allowed_channels, "allowed_channels")
    }
}
