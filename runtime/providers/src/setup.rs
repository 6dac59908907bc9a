//! The providers of a home as `demiurge setup` reads, checks and changes them, in `config.yaml` and `.env`.

use demiurge_egress::{Egress, Secrets};
use demiurge_surface::config::{BUILTIN_PROVIDERS, is_reserved_provider};
use demiurge_surface::manifest::JsonObject;
use demiurge_surface::{Config, Env, Fault, Faults, Home, HomeLock, edit};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::{
    Error, FAKE, Message, Model, Overrides, PRESETS, Preset, Profile, Providers, Reply, Request, ToolDefinition, Watch,
    normalize_id,
};

const DEFAULT: &[&str] = &["providers", "default"];

/// A place in `config.yaml`, and its new value or `None` to remove it.
type Change<'a> = (&'a [&'a str], Option<Value>);

/// A home's settings as they were last read. Each change reads them again, under the home's lock.
pub struct Settings {
    pub home: Home,
    pub config: Config,
    pub env: Env,
}

/// What to write of one provider. A field that is `None` stays as it is, and one that is empty is removed.
pub struct ProfileEdit {
    pub id: String,
    pub preset: Option<String>,
    pub api_mode: Option<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key: Option<String>,
    /// Whether the key goes to `.env` instead of `config.yaml`.
    pub write_env: bool,
    pub set_default: bool,
}

pub struct Saved {
    pub profile: Profile,
    /// Whether it is a new custom provider with the id of a preset.
    pub hides_preset: bool,
    /// The variable that was written to `.env`, if the environment or the secret store overrides it.
    pub shadowed_variable: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// What was asked for is wrong, and nothing was written.
    #[error("{message}")]
    Invalid { message: String, hint: Option<String> },
    #[error("`{0}` is a preset, and config.yaml has no changes to it")]
    NothingToRemove(String),
    #[error(transparent)]
    Provider(#[from] Error),
    #[error(transparent)]
    Files(#[from] Faults),
}

impl From<Fault> for SetupError {
    fn from(fault: Fault) -> Self {
        Self::Files(fault.into())
    }
}

fn invalid<T>(message: &str, hint: &str) -> Result<T, SetupError> {
    Err(SetupError::Invalid { message: message.into(), hint: Some(hint.into()) })
}

impl Settings {
    pub fn read(home: Home) -> Result<Self, Faults> {
        Ok(Self { config: home.config()?, env: home.env()?, home })
    }

    pub fn profile(&self, id: &str) -> Result<Profile, Error> {
        Profile::find(id, &self.config.providers, &self.secrets())
    }

    /// The presets, and then the custom providers.
    pub fn profiles(&self) -> Result<Vec<Profile>, Error> {
        let custom = &self.config.providers.custom;
        let presets = PRESETS.iter().map(|preset| preset.id).filter(|id| !custom.contains_key(*id));
        presets.chain(custom.keys().map(String::as_str)).map(|id| self.profile(id)).collect()
    }

    /// The id of a provider that exists, the fake one included.
    pub fn known_id(&self, id: &str) -> Result<String, Error> {
        if normalize_id(id) == FAKE { Ok(FAKE.into()) } else { Ok(self.profile(id)?.id) }
    }

    pub fn providers(&self, overrides: Overrides) -> Providers {
        let egress = Egress::new(&self.config.network, &self.env);
        Providers::new(self.config.providers.clone(), self.secrets(), egress, overrides)
    }

    fn secrets(&self) -> Secrets {
        Secrets::new(self.home.root(), self.env.clone())
    }

    pub fn save(&mut self, edit: ProfileEdit) -> Result<Saved, SetupError> {
        let lock = self.lock()?;
        let id = normalize_id(&edit.id);
        let providers = &self.config.providers;
        let existing = providers.custom.get(&id);
        // Where the id is free for one, an address without `--preset` means a custom provider.
        let is_new_custom = !is_reserved_provider(&id)
            && edit.base_url.is_some()
            && edit.preset.is_none()
            && !providers.builtin.contains_key(&id);
        let preset = Preset::find(&id).filter(|_| existing.is_none() && !is_new_custom);
        let hides_preset = is_new_custom && existing.is_none() && Preset::find(&id).is_some();
        if preset.is_some_and(|preset| preset.key_variables.is_empty()) && edit.api_key.is_some() {
            return invalid(&format!("the preset `{id}` sends no key"), "add a custom provider with --base-url");
        }
        check(&id, &edit, preset.is_some(), existing.is_some())?;
        let (key_for_env, key) =
            if edit.write_env { (edit.api_key, Some(String::new())) } else { (None, edit.api_key) };
        let unnamed = key_for_env.is_some() && preset.is_none() && existing.is_none_or(|old| old.api_key_env.is_none());
        let variable = edit.api_key_env.or_else(|| unnamed.then(|| usual_variable(&id)));
        let fields =
            [("base_url", edit.base_url), ("api_mode", edit.api_mode), ("api_key_env", variable), ("api_key", key)];

        let section = if preset.is_some() { "builtin" } else { "custom" };
        let places: Vec<_> =
            fields.into_iter().filter_map(|(name, value)| Some((["providers", section, &id, name], value?))).collect();
        // An empty value takes the field out.
        let value = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(Value::from);
        let mut changes: Vec<Change> = places.iter().map(|(keys, text)| (&keys[..], value(text))).collect();
        changes.extend(edit.set_default.then(|| (DEFAULT, Some(json!(id)))));
        self.write(&lock, &changes)?;

        let mut shadowed_variable = None;
        if let (Some(key), Some(variable)) = (key_for_env, self.profile(&id)?.key_variable) {
            Env::store(&self.home.env_path(), &variable, key.trim())?;
            self.env = self.home.env()?;
            let used = self.secrets().get(&variable).map_err(Error::from)?;
            shadowed_variable = used.filter(|used| used.expose_secret() != key.trim()).map(|_| variable);
        }
        Ok(Saved { profile: self.profile(&id)?, hides_preset, shadowed_variable })
    }

    /// Removes a custom provider, or the changes to a preset, and gives its id.
    pub fn remove(&mut self, id: &str) -> Result<String, SetupError> {
        let lock = self.lock()?;
        let Profile { id, preset, .. } = self.profile(id)?;
        let providers = &self.config.providers;
        let is_default = providers.default.as_deref().map(normalize_id).as_ref() == Some(&id);
        if preset.is_some() && !providers.builtin.contains_key(&id) && !is_default {
            return Err(SetupError::NothingToRemove(id));
        }
        let place = ["providers", if preset.is_some() { "builtin" } else { "custom" }, &id];
        let mut changes: Vec<Change> = vec![(&place, None)];
        changes.extend(is_default.then_some((DEFAULT, Some(Value::Null))));
        self.write(&lock, &changes)?;
        Ok(id)
    }

    /// Gives the id as it is stored.
    pub fn set_default(&mut self, id: &str) -> Result<String, SetupError> {
        let lock = self.lock()?;
        let id = self.known_id(id)?;
        self.write(&lock, &[(DEFAULT, Some(json!(id)))])?;
        Ok(id)
    }

    /// Another command may have changed the files while this one waited, so they are read again.
    fn lock(&mut self) -> Result<HomeLock, Faults> {
        let lock = self.home.lock()?;
        *self = Self::read(self.home.clone())?;
        Ok(lock)
    }

    /// Makes all of the changes, or none if the file would no longer load.
    fn write(&mut self, lock: &HomeLock, changes: &[Change]) -> Result<(), SetupError> {
        let path = self.home.config_path();
        lock.edit(&path, |text| {
            let text = changes.iter().try_fold(text.to_owned(), |text, (keys, value)| match value {
                Some(value) => edit::set(&path, &text, keys, value),
                None => edit::remove(&path, &text, keys),
            })?;
            self.config = Config::parse(&path, &text).map_err(|faults| {
                // A line number would point into a text that was never written.
                let causes = faults.into_iter().flat_map(|fault| [Some(fault.message), fault.hint]).flatten();
                SetupError::Invalid { message: causes.collect::<Vec<_>>().join("; "), hint: None }
            })?;
            Ok(text)
        })
    }
}

fn check(id: &str, edit: &ProfileEdit, is_preset: bool, exists: bool) -> Result<(), SetupError> {
    let is_name = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if edit.preset.as_ref().is_some_and(|preset| preset != id) {
        invalid("--preset must be the same as the provider's id", "for another id, give --base-url instead")
    } else if is_preset && edit.api_key_env.is_some() {
        invalid("a preset's key variable is fixed", "add a custom provider with an id of your own")
    } else if is_preset && edit.api_key.is_some() && !edit.write_env {
        invalid("a preset's key is not kept in config.yaml", "add --write-env")
    } else if !is_preset && !exists && edit.base_url.is_none() {
        let hint = demiurge_grants::nearest(id, BUILTIN_PROVIDERS).map(|nearest| format!("did you mean `{nearest}`?"));
        let message = format!("`{id}` is not a preset, so it needs --base-url");
        invalid(&message, hint.as_deref().unwrap_or("`demiurge setup providers list` shows the presets"))
    } else if edit.api_key_env.as_deref().is_some_and(|name| !is_name(name.trim())) {
        invalid(
            "--api-key-env takes the name of a variable, such as LOCAL_API_KEY",
            "give the key itself with --api-key",
        )
    } else {
        Ok(())
    }
}

fn usual_variable(id: &str) -> String {
    format!("{}_API_KEY", id.to_uppercase().replace('-', "_"))
}

impl Model {
    /// Asks for a tool call and then an answer, and gives the last reply and whether the tool was called.
    /// Every turn offers tools, and some models refuse those or the results that follow, so the test has both.
    pub async fn try_a_tool_call(&self, options: &JsonObject, watch: &Watch<'_>) -> Result<(Reply, bool), Error> {
        let schema = json!({"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]});
        let tools = [ToolDefinition::new("echo", "Returns the word that it is given.", &schema)];
        let ask = async |messages: &[Message]| {
            let request = Request { tools: &tools, ..Request::new(&self.name, messages, options) };
            self.provider.complete(request, watch).await
        };
        let mut messages =
            vec![Message::user("Call the tool `echo` with the word ok. Then answer with what it returned.")];
        let mut reply = ask(&messages).await?;
        let called = !reply.tool_calls.is_empty();
        if called {
            let Reply { text, tool_calls, reasoning, .. } = reply;
            let results = tool_calls.clone().into_iter().map(|call| Message::Tool {
                call_id: call.id,
                name: call.name,
                text: "ok".into(),
                is_error: false,
                images: Vec::new(),
            });
            messages.push(Message::Assistant { text, tool_calls, reasoning });
            messages.extend(results);
            reply = ask(&messages).await?;
        }
        Ok((reply, called))
    }
}
