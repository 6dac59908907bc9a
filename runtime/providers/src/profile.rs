//! Where one provider is reached and with which key: a preset, or a custom entry of `config.yaml`.

use std::sync::Arc;

use demiurge_egress::{Egress, SecretOrigin, Secrets};
use demiurge_surface::Policy;
use demiurge_surface::config::{self, ApiMode};
use demiurge_surface::manifest::ModelSettings;
use demiurge_surface::policy::{Forbidden, Loss};
use reqwest::header::{HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::{
    Error, PRESETS, Preset, Provider, anthropic::Anthropic, connection::Connection, openai::OpenAi, remote::Remote,
    responses::Responses,
};

/// The id of the fake provider.
pub const FAKE: &str = "fake";

/// A provider's id as people type it, in the form that it is stored.
pub fn normalize_id(id: &str) -> String {
    id.trim().to_lowercase().replace('_', "-")
}

#[derive(Debug)]
pub struct Profile {
    pub id: String,
    pub preset: Option<&'static Preset>,
    pub api_mode: ApiMode,
    pub base_url: String,
    /// Where the key is looked for. A custom provider without one is sent no key.
    pub key_variable: Option<String>,
    pub key: Option<Key>,
}

#[derive(Debug)]
pub struct Key {
    value: SecretString,
    /// `env:NAME`, `secret:NAME` or `config.yaml`.
    pub origin: String,
}

fn check_policy(id: &str, address: &str) -> Result<(), Forbidden> {
    // A preset's id would otherwise allow whatever address a home put behind it.
    let is_moved = Preset::find(id).is_some_and(|preset| preset.base_url != address);
    Policy::current().check_provider((!is_moved).then_some(id), address)
}

/// The providers that `settings` name and the policy does not allow. No key is looked up.
pub fn taken_by_policy(settings: &ModelSettings, config: &config::Providers) -> Vec<Loss> {
    let loss = |from: &str, id: &str| {
        let id = normalize_id(id);
        let custom = config.custom.get(&id).map(|custom| custom.base_url.as_str());
        let changed = config.builtin.get(&id).and_then(|changes| changes.base_url.as_deref());
        let address = custom.or(changed).or(Preset::find(&id).map(|preset| preset.base_url))?;
        Some(check_policy(&id, address).err()?.loss(from.into()))
    };
    let own = settings.provider.as_deref().filter(|id| *id != "auto").or(config.default.as_deref());
    let fallbacks = settings.fallbacks().iter().filter_map(|one| loss("model.fallbacks", one.provider.as_deref()?));
    own.and_then(|id| loss("the model", id)).into_iter().chain(fallbacks).collect()
}

impl Profile {
    pub fn find(id: &str, config: &config::Providers, secrets: &Secrets) -> Result<Self, Error> {
        let id = normalize_id(id);
        if let Some(preset) = Preset::find(&id).filter(|_| !config.custom.contains_key(&id)) {
            let changes = config.builtin.get(&id);
            let changed_url = changes.and_then(|changes| changes.base_url.as_deref());
            // A proxy that stands in for OpenAI need not have its newer API.
            let usual_mode = match preset.api_mode {
                ApiMode::OpenaiResponses if changed_url.is_some_and(|url| url != preset.base_url) => {
                    ApiMode::OpenaiChat
                }
                mode => mode,
            };
            return Ok(Self {
                preset: Some(preset),
                api_mode: changes.and_then(|changes| changes.api_mode).unwrap_or(usual_mode),
                base_url: changed_url.unwrap_or(preset.base_url).to_owned(),
                key_variable: preset.key_variables.first().map(|&name| name.to_owned()),
                key: first_key(preset.key_variables.iter().copied(), secrets)?,
                id,
            });
        }
        let Some(custom) = config.custom.get(&id) else { return Err(unknown(id, config)) };
        let written =
            custom.api_key.as_ref().map(|key| Key { value: key.expose().into(), origin: "config.yaml".into() });
        Ok(Self {
            preset: None,
            api_mode: custom.api_mode,
            base_url: custom.base_url.clone(),
            key_variable: custom.api_key_env.clone(),
            key: first_key(custom.api_key_env.as_deref(), secrets)?.or(written),
            id,
        })
    }

    /// Makes the provider. Nothing is sent until it is called.
    pub fn connect(self, config: &config::Providers, egress: &Egress) -> Result<Arc<dyn Provider>, Error> {
        check_policy(&self.id, &self.base_url)?;
        if let (None, Some(variable)) = (&self.key, &self.key_variable) {
            return Err(Error::MissingKey { provider: self.id, variable: variable.clone() });
        }
        let connection = Connection {
            provider: self.id.clone(),
            client: egress.client()?,
            base_url: self.base().ok_or_else(|| Error::BaseUrl { provider: self.id.clone() })?,
            route: route(self.api_mode),
            headers: self.headers()?,
            key: self.key.map(|key| key.value),
            timeout: config.timeout_seconds.duration(),
            max_retries: config.max_retries,
        };
        let (provider, mode, max_tokens) = (self.id, self.api_mode, self.preset.and_then(|preset| preset.max_tokens));
        Ok(match mode {
            ApiMode::OpenaiChat => Arc::new(Remote::new(connection, mode, OpenAi { provider, max_tokens })),
            ApiMode::OpenaiResponses => Arc::new(Remote::new(connection, mode, Responses { provider })),
            ApiMode::AnthropicMessages => Arc::new(Remote::new(connection, mode, Anthropic)),
        })
    }

    /// People also paste the whole endpoint, or the base that Anthropic's SDKs take, which lacks the `/v1`.
    fn base(&self) -> Option<Url> {
        let mut url = Url::parse(&self.base_url).ok()?;
        let path = url.path().trim_end_matches('/');
        let lacks_version = match self.api_mode {
            ApiMode::AnthropicMessages => path.is_empty() || path.ends_with("/anthropic"),
            // Ollama's own documents give its address without the `/v1`.
            _ => path.is_empty() && self.preset.is_some_and(|preset| preset.id == "ollama"),
        };
        let version = if lacks_version { "/v1" } else { "" };
        url.set_path(&format!("{}{version}", path.strip_suffix(route(self.api_mode)).unwrap_or(path)));
        Some(url)
    }

    fn headers(&self) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        let (name, scheme) = match self.api_mode {
            ApiMode::OpenaiChat | ApiMode::OpenaiResponses => ("authorization", "Bearer "),
            ApiMode::AnthropicMessages => {
                headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
                ("x-api-key", "")
            }
        };
        if let Some(Key { value, origin }) = &self.key {
            let text = format!("{scheme}{}", value.expose_secret());
            let header = HeaderValue::try_from(&text).ok().filter(|_| text.is_ascii());
            let mut header =
                header.ok_or_else(|| Error::UnusableKey { provider: self.id.clone(), origin: origin.clone() })?;
            header.set_sensitive(true);
            headers.insert(name, header);
        }
        Ok(headers)
    }
}

fn route(api_mode: ApiMode) -> &'static str {
    match api_mode {
        ApiMode::OpenaiChat => "/chat/completions",
        ApiMode::OpenaiResponses => "/responses",
        ApiMode::AnthropicMessages => "/messages",
    }
}

fn first_key<'a>(variables: impl IntoIterator<Item = &'a str>, secrets: &Secrets) -> Result<Option<Key>, Error> {
    for name in variables {
        let Some((value, origin)) = secrets.find(name)? else { continue };
        let origin = format!("{}:{name}", if origin == SecretOrigin::Store { "secret" } else { "env" });
        let value = value.expose_secret().trim();
        if !value.is_empty() {
            return Ok(Some(Key { value: value.into(), origin }));
        }
    }
    Ok(None)
}

fn unknown(id: String, config: &config::Providers) -> Error {
    let known = PRESETS.iter().map(|preset| preset.id).chain([FAKE]).chain(config.custom.keys().map(String::as_str));
    let hint = match demiurge_grants::nearest(&id, known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "`demiurge setup providers list` shows those that exist, and `demiurge setup` adds one".into(),
    };
    Error::UnknownProvider { id, hint }
}
