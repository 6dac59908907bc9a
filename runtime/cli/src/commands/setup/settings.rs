//! The files that `setup` reads and edits: `config.yaml`, `.env` and a core's `agent.yaml`.

use std::path::PathBuf;

use demiurge_egress::{Egress, Secrets};
use demiurge_providers::{FAKE, Overrides, PRESETS, Profile, Providers, normalize_id};
use demiurge_revisions::Revisions;
use demiurge_surface::{Config, Env, Home, Zone, edit, files};
use serde_json::Value;

use crate::app::App;
use crate::error::{CommandError, CommandResult};

/// A place in `config.yaml`, and its new value or `None` to remove it.
pub type Change<'a> = (&'a [&'a str], Option<Value>);

pub struct Settings {
    pub home: Home,
    pub config: Config,
    pub env: Env,
}

impl Settings {
    pub fn read(home: Home) -> CommandResult<Self> {
        Ok(Self { config: home.config()?, env: home.env()?, home })
    }

    pub fn core_id(&self, app: &App) -> String {
        app.core_flag().unwrap_or(&self.config.runtime.default_core).to_owned()
    }

    pub fn zone(&self, flag: Option<&str>) -> CommandResult<Zone> {
        Zone::resolve(flag, &self.env, &self.config).map_err(CommandError::usage)
    }

    pub fn profile(&self, id: &str) -> CommandResult<Profile> {
        Ok(Profile::find(id, &self.config.providers, &self.secrets())?)
    }

    /// The presets, and then the custom providers.
    pub fn profiles(&self) -> CommandResult<Vec<Profile>> {
        let custom = &self.config.providers.custom;
        let presets = PRESETS.iter().map(|preset| preset.id).filter(|id| !custom.contains_key(*id));
        presets.chain(custom.keys().map(String::as_str)).map(|id| self.profile(id)).collect()
    }

    /// The id of a provider that exists, the fake one included.
    pub fn known_id(&self, id: &str) -> CommandResult<String> {
        if normalize_id(id) == FAKE { Ok(FAKE.into()) } else { Ok(self.profile(id)?.id) }
    }

    pub fn providers(&self, overrides: Overrides) -> Providers {
        let egress = Egress::new(&self.config.network, &self.env);
        Providers::new(self.config.providers.clone(), self.secrets(), egress, overrides)
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::new(self.home.root(), self.env.clone())
    }

    /// Makes all of the changes, or none if the file would no longer load.
    pub fn change(&mut self, changes: &[Change]) -> CommandResult {
        let path = self.home.config_path();
        let mut text = files::read_exact(&path)?;
        for (keys, value) in changes {
            text = match value {
                Some(value) => edit::set(&path, &text, keys, value)?,
                None => edit::remove(&path, &text, keys)?,
            };
        }
        self.config = Config::parse(&path, &text).map_err(|faults| {
            // A line number would point into a text that was never written.
            let causes = faults.into_iter().map(|fault| [Some(fault.message), fault.hint]);
            CommandError::usage(causes.flatten().flatten().collect::<Vec<_>>().join("; "))
        })?;
        Ok(files::replace(&path, text)?)
    }

    pub fn write_key(&mut self, variable: &str, key: &str) -> CommandResult {
        Env::store(&self.home.env_path(), variable, key.trim())?;
        self.env = self.home.env()?;
        Ok(())
    }

    /// Gives the file that was changed.
    pub fn set_model(&self, core: &str, provider: &str, model: &str) -> CommandResult<PathBuf> {
        let path = self.home.load_core(core)?.root.join("agent.yaml");
        let text = edit::set(&path, &files::read_exact(&path)?, &["model", "provider"], &provider)?;
        let text = edit::set(&path, &text, &["model", "model_name"], &model)?;
        let revisions = Revisions::of(&self.home);
        revisions.autosave(None);
        files::replace(&path, text)?;
        revisions.autosave(Some(&format!("Set the model of {core}")));
        Ok(path)
    }
}
