//! `channels.matrix`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, Credential, listed_if_set};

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
        (self.allowed_users.is_empty() && self.allowed_rooms.is_empty()).then_some("`allowed_users` or `allowed_rooms`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        listed_if_set(target, &self.allowed_rooms, "allowed_rooms")
    }

    fn missing(&self) -> Vec<String> {
        self.homeserver_url.is_none().then(|| "`homeserver_url` is missing".into()).into_iter().collect()
    }
}
