//! `channels.webhook`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, Credential};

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
    fn enabled(&self) -> bool {
        self.enabled
    }

    fn named_senders(&self) -> Vec<String> {
        self.allowed_sources.clone()
    }

    fn named_operators(&self) -> Vec<String> {
        self.operators.clone()
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        if self.delivery_targets.contains_key(target) {
            Ok(())
        } else {
            Err(format!("the target `{target}` is not in `delivery_targets`"))
        }
    }
}
