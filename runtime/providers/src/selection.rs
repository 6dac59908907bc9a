//! Which provider and model answer for a core: the command line's, else the core's, else the host's.

use std::{collections::HashMap, num::NonZeroUsize, path::PathBuf, sync::Arc};

use demiurge_egress::{Egress, Secrets};
use demiurge_surface::{
    Core, Policy, config,
    manifest::{FallbackModel, ModelSettings},
};
use parking_lot::Mutex;

use crate::live::Live;
use crate::unusable::Unusable;
use crate::{ContextWindow, Error, FAKE, Fake, Preset, Provider, WindowSource, normalize_id};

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
    /// The same provider's model of this name. A window that was set for this model is not that of another.
    pub fn named(&self, name: &str) -> Self {
        let name = name.trim();
        Self { name: name.into(), set_window: self.set_window.filter(|_| name == self.name), ..self.clone() }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.provider_id, &self.name) == (&other.provider_id, &other.name)
    }

    /// The setting, or else what [`Provider::context_window`] finds. A setting larger than a window that the server
    /// truncates at keeps that server's warning.
    pub async fn context_window(&self, look_up: bool) -> ContextWindow {
        let found = self.provider.context_window(&self.name, look_up && self.set_window.is_none()).await;
        let Some(set) = self.set_window else { return found };
        let is_too_large = found.known.is_some_and(|(tokens, _)| tokens < set);
        ContextWindow { known: Some((set, WindowSource::Setting)), warning: found.warning.filter(|_| is_too_large) }
    }
}

impl std::fmt::Display for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} from {}", self.name, self.provider_id)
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
        let id = first_id([self.forced_provider(), settings.provider.as_deref(), self.config.default.as_deref()]);
        let id = id.unwrap_or_else(|| FAKE.into());
        let name = first_name([self.overrides.model.as_deref(), settings.model_name.as_deref(), self.usual_model(&id)]);
        (id, name)
    }

    pub fn model(&self, settings: &ModelSettings) -> Result<Model, Error> {
        let (provider_id, name) = self.choice(settings);
        self.connected(provider_id, name, settings.context_window)
    }

    /// If [`Self::model`] fails, a model that gives that error only once it is asked something.
    pub fn stand_in(&self, settings: &ModelSettings) -> Option<Model> {
        let provider = Arc::new(Unusable(self.model(settings).err()?.into()));
        let (provider_id, name) = self.choice(settings);
        Some(Model { provider, provider_id, name: name.unwrap_or_default(), set_window: None })
    }

    /// Whether the command line chose a provider or a model.
    pub fn is_overridden(&self) -> bool {
        self.forced_provider().is_some() || self.overrides.model.is_some()
    }

    /// The model that a person picked in place of the one that `settings` give. The window that is set is that one's.
    pub fn picked(&self, settings: &ModelSettings, provider: &str, name: &str) -> Result<Model, Error> {
        let picked = (normalize_id(provider), Some(name.to_owned()));
        let window = settings.context_window.filter(|_| picked == self.choice(settings));
        self.connected(picked.0, picked.1, window)
    }

    /// A model that stands in for `chosen`. The command line's choice does not change it.
    pub fn fallback(&self, fallback: &FallbackModel, chosen: &Model) -> Result<Model, Error> {
        let id = first_id([fallback.provider.as_deref()]).unwrap_or_else(|| chosen.provider_id.clone());
        let name = first_name([fallback.model_name.as_deref(), self.usual_model(&id)]);
        self.connected(id, name, fallback.context_window)
    }

    /// The model of another core that a turn on `caller` starts. What the core names for itself holds even under
    /// `--model`. What it leaves open is its caller's if it is a package's, or if the home has no setting either.
    pub fn child_model(&self, core: &Core, caller: &Model) -> Result<Model, Error> {
        let own = &core.manifest.model;
        let (settings, default) =
            if core.packaged.is_some() { (own, None) } else { (&core.model, self.config.default.as_deref()) };
        let id = first_id([self.forced_provider(), settings.provider.as_deref(), default]);
        let id = id.unwrap_or_else(|| caller.provider_id.clone());
        // A model of the provider that the command line displaced would mean nothing to this one.
        let is_displaced = first_id([own.provider.as_deref()]).is_some_and(|named| named != id);
        let is_callers = id == caller.provider_id;
        let name = first_name([
            own.model_name.as_deref().filter(|_| !is_displaced),
            self.overrides.model.as_deref().filter(|_| is_callers && core.packaged.is_none()),
            settings.model_name.as_deref().filter(|_| !is_displaced),
            is_callers.then_some(caller.name.as_str()),
            self.usual_model(&id),
        ]);
        let mut model = self.connected(id, name, settings.context_window)?;
        if is_callers && model.name == caller.name {
            model.set_window = model.set_window.or(caller.set_window);
        }
        Ok(model)
    }

    /// The model that embeds for a turn on `turn`: the one `named`, else that of `providers.embeddings`, else the
    /// preset's. A custom provider may serve one model and ignore the name, as llama.cpp does, so it needs none.
    pub fn embedding_model(&self, turn: &Model, named: Option<&str>) -> Result<Model, Error> {
        let config::Embeddings { provider, model } = &self.config.embeddings;
        let id = first_id([provider.as_deref()]).unwrap_or_else(|| turn.provider_id.clone());
        let preset = self.preset(&id);
        let unnamed = if id == turn.provider_id { turn.name.as_str() } else { "default" };
        let usual = preset.map_or(Some(unnamed), |preset| preset.embedding_model());
        match first_name([named, model.as_deref(), usual]) {
            None => Err(Error::NoEmbeddings { provider: id }),
            Some(name) if id == turn.provider_id => Ok(turn.named(&name)),
            name => self.connected(id, name, None),
        }
    }

    fn forced_provider(&self) -> Option<&str> {
        let scripted = self.overrides.fake_script.as_ref().map(|_| FAKE);
        self.overrides.provider.as_deref().filter(|id| first_id([Some(*id)]).is_some()).or(scripted)
    }

    fn preset(&self, id: &str) -> Option<&'static Preset> {
        Preset::find(id).filter(|_| !self.config.custom.contains_key(id))
    }

    fn usual_model(&self, id: &str) -> Option<&'static str> {
        if id == FAKE { Some(FAKE_MODEL) } else { self.preset(id)?.model }
    }

    fn connected(
        &self,
        provider_id: String,
        name: Option<String>,
        window: Option<NonZeroUsize>,
    ) -> Result<Model, Error> {
        let provider = self.provider(&provider_id)?;
        let name = name.ok_or_else(|| Error::MissingModel { provider: provider_id.clone() })?;
        Ok(Model { provider, provider_id, name, set_window: window.map(usize::from) })
    }

    pub fn provider(&self, id: &str) -> Result<Arc<dyn Provider>, Error> {
        if id == FAKE {
            Policy::current().check_provider(Some(FAKE), "")?;
        }
        let mut made = self.made.lock();
        if let Some(provider) = made.get(id) {
            return Ok(provider.clone());
        }
        let provider: Arc<dyn Provider> = match (id, &self.overrides.fake_script) {
            (FAKE, Some(script)) => Arc::new(Fake::from_file(script)?),
            (FAKE, None) => Arc::new(Fake::default()),
            _ => {
                let live = Live::new(id, &self.config, &self.secrets, &self.egress);
                live.current()?;
                Arc::new(live)
            }
        };
        made.insert(id.to_owned(), provider.clone());
        Ok(provider)
    }
}

fn first_id<const N: usize>(ids: [Option<&str>; N]) -> Option<String> {
    ids.into_iter().flatten().map(normalize_id).find(|id| !matches!(id.as_str(), "" | "auto"))
}

fn first_name<const N: usize>(names: [Option<&str>; N]) -> Option<String> {
    names.into_iter().flatten().map(str::trim).find(|name| !name.is_empty()).map(str::to_owned)
}
