//! How a running process keeps up with the policy.

use std::sync::{Arc, OnceLock};

use demiurge_ctx::Runner;
use demiurge_surface::{Config, Policy};

/// The home's settings under one version of the policy.
///
/// A turn borrows them for as long as it runs, so a new version is added after the last and none is dropped.
pub(crate) struct Settings {
    pub policy: Arc<Policy>,
    pub config: Config,
    pub runner: Runner,
    next: OnceLock<Box<Settings>>,
}

impl Settings {
    pub fn new(policy: Arc<Policy>, config: Config, runner: Runner) -> Self {
        Self { policy, config, runner, next: OnceLock::new() }
    }

    pub fn latest(&self) -> &Self {
        std::iter::successors(Some(self), |settings| settings.next.get().map(|next| &**next)).last().unwrap_or(self)
    }

    /// Adds the version for `policy`, from the home's `own` settings. It returns false if another thread added one first.
    pub fn succeed(&self, policy: Arc<Policy>, own: &Config) -> bool {
        let config = own.clone().under(&policy);
        let runner = self.runner.with_limits(config.limits.clone());
        self.next.set(Box::new(Self::new(policy, config, runner))).is_ok()
    }
}
