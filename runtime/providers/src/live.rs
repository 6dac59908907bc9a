//! A provider that keeps up with its key and with the policy, in the middle of a turn too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_egress::{Egress, Secrets};
use demiurge_surface::{Policy, config};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{ContextWindow, Embeddings, Error, Profile, Provider, Reply, Request, Watch};

/// A key is taken on trust for this long, so that a busy gateway does not read the secret store for every request.
const RECHECK_AFTER: Duration = Duration::from_millis(500);

/// Passes each call to a provider that is made again whenever either has changed.
pub(crate) struct Live {
    id: String,
    config: config::Providers,
    secrets: Secrets,
    egress: Egress,
    made: Mutex<Option<Made>>,
}

struct Made {
    provider: Arc<dyn Provider>,
    secrets: Secrets,
    policy: Arc<Policy>,
    checked: Instant,
}

impl Live {
    pub fn new(id: &str, config: &config::Providers, secrets: &Secrets, egress: &Egress) -> Self {
        let (config, secrets, egress) = (config.clone(), secrets.clone(), egress.clone());
        Self { id: id.into(), config, secrets, egress, made: Mutex::default() }
    }

    pub fn current(&self) -> Result<Arc<dyn Provider>, Error> {
        let (mut known, policy) = (self.made.lock(), Policy::current());
        if let Some(made) = known.as_mut().filter(|made| Arc::ptr_eq(&made.policy, &policy)) {
            if made.checked.elapsed() < RECHECK_AFTER {
                return Ok(made.provider.clone());
            }
            if !made.secrets.have_changed() {
                made.checked = Instant::now();
                return Ok(made.provider.clone());
            }
        }
        let secrets = self.secrets.watching();
        let provider = Profile::find(&self.id, &self.config, &secrets)?.connect(&self.config, &self.egress)?;
        Ok(known.insert(Made { provider, secrets, policy, checked: Instant::now() }).provider.clone())
    }
}

#[async_trait::async_trait]
impl Provider for Live {
    async fn complete(&self, request: Request<'_>, watch: &Watch<'_>) -> Result<Reply, Error> {
        let provider = self.current()?;
        provider.complete(request, watch).await
    }

    async fn complete_json(&self, request: Request<'_>, schema: &Value, watch: &Watch<'_>) -> Result<Reply, Error> {
        let provider = self.current()?;
        provider.complete_json(request, schema, watch).await
    }

    async fn embed(&self, model: &str, texts: &[String], watch: &Watch<'_>) -> Result<Embeddings, Error> {
        let provider = self.current()?;
        provider.embed(model, texts, watch).await
    }

    async fn models(&self) -> Result<Vec<String>, Error> {
        let provider = self.current()?;
        provider.models().await
    }

    async fn context_window(&self, model: &str, look_up: bool) -> ContextWindow {
        // The request that follows says why there is no provider.
        let Ok(provider) = self.current() else { return ContextWindow::default() };
        provider.context_window(model, look_up).await
    }
}
