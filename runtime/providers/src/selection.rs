//! Which provider and model answer for a core: the command line's, else the core's, else the host's.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use demiurge_egress::{Egress, Secrets};
use demiurge_surface::{config, manifest::ModelSettings};
use parking_lot::Mutex;

use crate::{ContextWindow, Error, FAKE, Fake, Preset, Profile, Provider, WindowSource, normalize_id};

const FAKE_MODEL: &str = "fake/demo";

/// `--provider`, `--model` and `--fake-script`.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub provider: Option<String>,
    pub model: Option<String>,
    /// Without `provider`, a script chooses the fake one.
    pub fake_script: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Model {
    pub provider: Arc<dyn Provider>,
    pub provider_id: String,
    pub name: String,
    /// `model.context_window`.
    set_window: Option<usize>,
}

impl Model {
    /// The setting, or else what [`Provider::context_window`] finds. A setting larger than a window that the server
    /// truncates at keeps that server's warning.
    pub async fn context_window(&self, look_up: bool) -> ContextWindow {
        let found = self.provider.context_window(&self.name, look_up && self.set_window.is_none()).await;
        let Some(set) = self.set_window else { return found };
        let is_too_large = found.known.is_some_and(|(tokens, _)| tokens < set);
        ContextWindow { known: Some((set, WindowSource::Setting)), warning: found.warning.filter(|_| is_too_large) }
    }
}

/// The providers of one process. Each is made once, so that all cores share its connections, or its script.
pub struct Providers {
    config: config::Providers,
    secrets: Secrets,
    egress: Egress,
    overrides: Overrides,
    made: Mutex<HashMap<String, Arc<dyn Provider>>>,
}

impl Providers {
    pub fn new(config: config::Providers, secrets: Secrets, egress: Egress, overrides: Overrides) -> Self {
        Self { config, secrets, egress, overrides, made: Mutex::default() }
    }

    /// The provider's id and the model's name for a core's settings, which already lie over the fallback's.
    pub fn choice(&self, settings: &ModelSettings) -> (String, Option<String>) {
        let Overrides { provider, model, fake_script } = &self.overrides;
        let scripted = fake_script.as_ref().map(|_| FAKE);
        let ids = [provider.as_deref(), scripted, settings.provider.as_deref(), self.config.default.as_deref()];
        let id = ids.into_iter().flatten().map(normalize_id).find(|id| !matches!(id.as_str(), "" | "auto"));
        let id = id.unwrap_or_else(|| FAKE.into());
        let preset = Preset::find(&id).filter(|_| !self.config.custom.contains_key(&id));
        let usual = if id == FAKE { Some(FAKE_MODEL) } else { preset.and_then(|preset| preset.model) };
        let names = [model.as_deref(), settings.model_name.as_deref(), usual];
        (id, names.into_iter().flatten().map(str::trim).find(|name| !name.is_empty()).map(str::to_owned))
    }

    pub fn model(&self, settings: &ModelSettings) -> Result<Model, Error> {
        let (provider_id, name) = self.choice(settings);
        let provider = self.provider(&provider_id)?;
        let name = name.ok_or_else(|| Error::MissingModel { provider: provider_id.clone() })?;
        Ok(Model { provider, provider_id, name, set_window: settings.context_window.map(usize::from) })
    }

    pub fn provider(&self, id: &str) -> Result<Arc<dyn Provider>, Error> {
        let mut made = self.made.lock();
        if let Some(provider) = made.get(id) {
            return Ok(provider.clone());
        }
        let provider: Arc<dyn Provider> = match (id, &self.overrides.fake_script) {
            (FAKE, Some(script)) => Arc::new(Fake::from_file(script)?),
            (FAKE, None) => Arc::new(Fake::default()),
            _ => Profile::find(id, &self.config, &self.secrets)?.connect(&self.config, &self.egress)?,
        };
        made.insert(id.to_owned(), provider.clone());
        Ok(provider)
    }
}
