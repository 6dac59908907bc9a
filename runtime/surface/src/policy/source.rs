//! Where the policy's files are, and the one reading of them that a process shares.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use super::{Layer, Policy};
use crate::watch::Watch;
use crate::{Fault, Faults, expand_tilde};

const MACHINE_FILE: &str = "/etc/demiurge/policy.yaml";
/// It is read from the process alone, since a home's `.env` is under the policy.
const VARIABLE: &str = "DEMIURGE_POLICY";

static LATEST: RwLock<Option<Reading>> = RwLock::new(None);

struct Reading {
    policy: Arc<Policy>,
    /// None if the files could not be read. They are then tried again each time.
    watch: Option<Watch>,
}

impl Policy {
    /// The policy as its files now are. They are read again only if one has changed, and the result is otherwise the
    /// same `Arc` as before. Call this where a piece of work starts, and stop if it fails.
    pub fn load() -> Result<Arc<Self>, Faults> {
        let unchanged = |latest: &Option<Reading>| {
            let latest = latest.as_ref().filter(|latest| latest.watch.as_ref().is_some_and(Watch::is_current))?;
            Some(latest.policy.clone())
        };
        if let Some(policy) = unchanged(&LATEST.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(policy);
        }
        let mut latest = LATEST.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(policy) = unchanged(&latest) {
            return Ok(policy);
        }
        let mut watch = Watch::new("/".into());
        let read = read(&mut watch).map(Arc::new);
        *latest = Some(match &read {
            Ok(policy) => Reading { policy: policy.clone(), watch: Some(watch) },
            Err((file, _)) => {
                Reading { policy: Arc::new(Self { layers: vec![Layer::closed(file)], ..Self::default() }), watch: None }
            }
        });
        read.map_err(|(_, faults)| faults)
    }

    /// What [`Self::load`] last found, without a look at the files, for work that is under way. While they cannot be
    /// read, this is a policy that denies everything.
    pub fn current() -> Arc<Self> {
        loop {
            if let Some(latest) = &*LATEST.read().unwrap_or_else(PoisonError::into_inner) {
                return latest.policy.clone();
            }
            _ = Self::load();
        }
    }
}

/// It fails with the first file that cannot be used.
fn read(watch: &mut Watch) -> Result<Policy, (PathBuf, Faults)> {
    let machine = PathBuf::from(MACHINE_FILE);
    watch.file(machine.clone());
    // A folder that is closed to this user, or a link that leads nowhere, is a policy that cannot be read.
    let is_absent = machine.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let named = std::env::var_os(VARIABLE).filter(|value| !value.is_empty()).map(|value| expand_tilde(value.as_ref()));
    let named = named.map(|file| std::path::absolute(&file).unwrap_or(file));
    named.iter().for_each(|file| watch.file(file.clone()));

    let mut layers = Vec::new();
    for file in (!is_absent).then_some(machine).into_iter().chain(named) {
        layers.push(Layer::read(&file, watch).map_err(|faults| (file.clone(), stopping(&file, faults)))?);
    }
    Ok(Policy { layers, ..Policy::default() })
}

fn stopping(file: &Path, Faults(causes): Faults) -> Faults {
    Faults(
        [Fault::new(file, "this policy cannot be used, so nothing runs until it is mended")]
            .into_iter()
            .chain(causes)
            .collect(),
    )
}
