//! `channels.openai`: the settings of the channel that speaks the OpenAI API.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, CommonSettings, Credential};
use crate::names::{ID_RULE, is_valid_id};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OpenAiSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Senders who may approve tools and run administrative commands.
    pub operators: Vec<String>,
    pub host: String,
    pub port: u16,
    /// The secret or variable with the token of the sender `api`.
    pub token_env: Option<String>,
    pub token: Option<Credential>,
    /// Further senders, each with the secret or variable that holds their token.
    pub tokens: BTreeMap<String, String>,
    /// The names by which clients reach the port, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    /// The web pages that may call, such as `https://chat.example.com`.
    pub allowed_origins: Vec<String>,
    /// The largest request body, pictures included.
    pub max_request_bytes: usize,
}

impl Default for OpenAiSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            host: "127.0.0.1".into(),
            port: 8768,
            token_env: Some("DEMIURGE_API_TOKEN".into()),
            token: None,
            tokens: BTreeMap::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            max_request_bytes: 32 << 20,
        }
    }
}

impl OpenAiSettings {
    /// Whom `token` and `token_env` stand for.
    pub const DEFAULT_SENDER: &str = "api";

    pub(super) fn senders(&self) -> Vec<&str> {
        self.tokens.keys().map(String::as_str).chain([Self::DEFAULT_SENDER]).collect()
    }
}

impl ChannelRules for OpenAiSettings {
    fn check_target(&self, _: &str) -> Result<(), String> {
        Err("nothing can be sent unasked to a client".into())
    }

    fn missing(&self) -> Vec<String> {
        let ids = self.tokens.keys().filter(|id| !is_valid_id(id));
        let ids = ids.map(|id| format!("`{id}` in `tokens` cannot be a sender's id; {ID_RULE}"));
        let origins = self.allowed_origins.iter().filter(|origin| !origin.contains("://") || origin.contains('*'));
        let origins = origins
            .map(|origin| format!("`{origin}` in `allowed_origins` must name one site, as in `https://example.com`"));
        ids.chain(origins).collect()
    }

    /// One token often stands for a program with many users, so nobody is an operator who is not named.
    fn operators(&self) -> Vec<String> {
        self.named_operators()
    }
}
