//! Building and testing, round after round, only the slots and tools that have changed or were failing.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use demiurge_ctx::Runner;
use demiurge_surface::{Component, Core, Fault, Home, files};

use crate::{CASES_FILE, Error, Stage, SuiteReport};

pub fn has_cases(component: &Component) -> bool {
    component.folder.join(CASES_FILE).exists()
}

pub struct IncrementalBuild {
    runner: Runner,
    home: Home,
    /// By path, the fingerprint of each component in the last round.
    seen: HashMap<String, u64>,
    /// By path, the fingerprint at which each component last built and passed.
    passed: HashMap<String, u64>,
    /// The scratch copy of the core in this round, once a test has needed one.
    stage: Option<Stage>,
}

impl IncrementalBuild {
    pub fn new(runner: Runner, home: Home) -> Self {
        Self { runner, home, seen: HashMap::new(), passed: HashMap::new(), stage: None }
    }

    /// Begins a round, and gives what it has to build. Unless `force` is set, there is no round when no code has
    /// changed, so that an edit elsewhere does not repeat the failures.
    pub fn due(&mut self, core: &Core, force: bool) -> Option<Vec<Arc<Component>>> {
        let libraries = fingerprint(&core.root.join(&core.roots.lib));
        let fingerprint_of = |component: &Component| {
            let mut hasher = DefaultHasher::new();
            let entrypoint = fingerprint(&core.root.join(&component.entrypoint.file));
            (libraries, fingerprint(&component.folder), entrypoint, component.grants(), core.lane(component))
                .hash(&mut hasher);
            hasher.finish()
        };
        let all = core.components().map(|component| (component.path.clone(), fingerprint_of(component))).collect();
        let is_same = std::mem::replace(&mut self.seen, all) == self.seen;
        let due: Vec<_> =
            core.components().filter(|one| self.passed.get(&one.path) != self.seen.get(&one.path)).cloned().collect();
        self.stage = None;
        (force || !(is_same || due.is_empty())).then_some(due)
    }

    /// Makes the next round happen even if nothing changes, after one that was cut short.
    pub fn forget_last_round(&mut self) {
        self.seen.clear();
    }

    /// Gives the faults. Without any, the components that have no cases have passed.
    pub async fn build(&mut self, core: &Arc<Core>, due: &[Arc<Component>]) -> Result<Vec<Fault>, demiurge_ctx::Error> {
        let faults = self.runner.build_only(core, due).await?.faults;
        due.iter().for_each(|component| self.record(component, faults.is_empty() && !has_cases(component)));
        Ok(faults)
    }

    pub async fn test(&mut self, core: &Core, component: &Component) -> Result<SuiteReport, Error> {
        let stage = self.stage.take().map_or_else(|| Stage::new(&self.runner, &self.home, core), Ok)?;
        let suite = self.stage.insert(stage).test(component, None, false).await?;
        self.record(component, suite.ok);
        Ok(suite)
    }

    fn record(&mut self, component: &Component, has_passed: bool) {
        match self.seen.get(&component.path).filter(|_| has_passed) {
            Some(&fingerprint) => self.passed.insert(component.path.clone(), fingerprint),
            None => self.passed.remove(&component.path),
        };
    }
}

/// Of the names and contents of the files at or under `path`.
fn fingerprint(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().flatten() {
        // An editor's swap file changes with every key.
        if entry.file_type().is_file() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            (entry.path(), files::read_start(entry.path(), files::SOURCE_LIMIT).ok()).hash(&mut hasher);
        }
    }
    hasher.finish()
}
