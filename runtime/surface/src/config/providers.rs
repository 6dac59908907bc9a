//! `providers` in `config.yaml`: where models are reached.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::trimmed;
use crate::yaml::Document;
use crate::{Fault, Seconds, Secret};

/// The ids of the provider presets.
pub const BUILTIN_PROVIDERS: [&str; 15] = [
    "openai",
    "anthropic",
    "deepseek",
    "moonshot",
    "minimax",
    "minimax-cn",
    "dashscope",
    "zai",
    "siliconflow",
    "openrouter",
    "gemini",
    "mistral",
    "groq",
    "xai",
    "ollama",
];

/// Whether a custom provider cannot have this id. Homes had custom providers before the last five presets existed, so
/// those ids stay free, and a custom provider with one of them takes the preset's place.
pub fn is_reserved_provider(id: &str) -> bool {
    ["auto", "fake"].contains(&id) || BUILTIN_PROVIDERS[..10].contains(&id)
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Providers {
    /// The provider of a core that names none.
    #[serde(deserialize_with = "trimmed")]
    pub default: Option<String>,
    /// Changes to the presets, by id.
    pub builtin: IndexMap<String, BuiltinProvider>,
    /// Other endpoints, by an id of your choice.
    pub custom: IndexMap<String, CustomProvider>,
    /// Where `ctx.model.embed` goes.
    pub embeddings: Embeddings,
    /// What models cost, by name, beside or in place of the prices that are built in.
    pub prices: IndexMap<String, Price>,
    /// How long a provider may stay silent before the request fails.
    pub timeout_seconds: Seconds,
    /// How many times a request that failed for a passing reason is tried again.
    pub max_retries: u32,
}

impl Default for Providers {
    fn default() -> Self {
        let (builtin, custom, embeddings, prices) = Default::default();
        Self { default: None, builtin, custom, embeddings, prices, timeout_seconds: Seconds::of(300), max_retries: 4 }
    }
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Input that is read from the provider's cache. Without it, as `input`.
    pub cache_read: Option<f64>,
    /// Input that is written to that cache. Without it, as `input`.
    pub cache_write: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Embeddings {
    /// Without it, the turn's provider.
    #[serde(deserialize_with = "trimmed")]
    pub provider: Option<String>,
    /// The model for a call that names none.
    #[serde(deserialize_with = "trimmed")]
    pub model: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuiltinProvider {
    /// Replaces the preset's address.
    #[serde(deserialize_with = "trimmed")]
    pub base_url: Option<String>,
    /// Replaces the preset's protocol.
    pub api_mode: Option<ApiMode>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomProvider {
    #[serde(default)]
    pub api_mode: ApiMode,
    /// The address that the API's paths are added to, such as `http://127.0.0.1:8080/v1`.
    pub base_url: String,
    /// The variable that holds the key.
    #[serde(default, deserialize_with = "trimmed")]
    pub api_key_env: Option<String>,
    /// The key itself. Prefer `api_key_env`.
    #[serde(default, deserialize_with = "trimmed")]
    pub api_key: Option<Secret>,
}

/// The protocol that an endpoint speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ApiMode {
    #[default]
    OpenaiChat,
    AnthropicMessages,
    OpenaiResponses,
}

impl ApiMode {
    /// As they are written in `config.yaml`, in the order of the variants.
    pub const NAMES: [&str; 3] = ["openai-chat", "anthropic-messages", "openai-responses"];
}

impl std::fmt::Display for ApiMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Self::NAMES[*self as usize])
    }
}

impl Providers {
    /// Checks what the types cannot, and leaves each address without a trailing `/`.
    pub(super) fn settle(&mut self, document: &Document, faults: &mut Vec<Fault>) {
        for id in self.builtin.keys().filter(|id| !BUILTIN_PROVIDERS.contains(&id.as_str())) {
            let fault = document.fault(&["providers", "builtin", id], format!("unknown provider preset `{id}`"));
            faults.push(fault.suggest(id, BUILTIN_PROVIDERS));
        }
        for id in self.custom.keys() {
            let at = ["providers", "custom", id];
            let well_formed = id.starts_with(|c: char| c.is_ascii_lowercase())
                && id.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
            if is_reserved_provider(id) {
                let fault = document.fault(&at, format!("the provider id `{id}` is taken by a built-in one"));
                faults.push(fault.hint("choose another id; `providers.builtin` changes a preset's address"));
            } else if self.builtin.contains_key(id) {
                let fault = document.fault(&at, format!("`{id}` is both a custom provider and a changed preset"));
                faults.push(fault.hint("keep one of the two entries"));
            } else if !well_formed {
                let fault = document.fault(&at, format!("`{id}` cannot be a provider's id"));
                faults.push(fault.hint("use small letters, digits and `-`, starting with a letter"));
            }
        }
        for (model, price) in &self.prices {
            let mut rates = [price.input, price.output].into_iter().chain(price.cache_read).chain(price.cache_write);
            if rates.any(|rate| rate < 0.0) {
                faults.push(document.fault(&["providers", "prices", model], "a price cannot be negative"));
            }
        }
        let builtin =
            self.builtin.iter_mut().filter_map(|(id, preset)| Some(("builtin", id, preset.base_url.as_mut()?)));
        let custom = self.custom.iter_mut().map(|(id, provider)| ("custom", id, &mut provider.base_url));
        for (section, id, address) in builtin.chain(custom) {
            *address = address.trim().trim_end_matches('/').to_owned();
            if demiurge_grants::web_url(address).is_none() {
                let message = format!("the `base_url` of `{id}` is not an http:// or https:// address");
                faults.push(document.fault(&["providers", section, id, "base_url"], message));
            }
        }
    }
}
