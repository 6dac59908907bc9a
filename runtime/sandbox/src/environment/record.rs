//! What the cache knows of each environment, and the removal of what no environment uses any more.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::contents::{Contents, Stamp};
use crate::cache::Cache;

/// The kinds of entry.
const RECORD: &str = "libraries";
pub(super) const SNAPSHOT: &str = "snapshot";
pub(super) const NATIVE: &str = "native";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// After this, a snapshot is taken to be for a binary or for settings that are gone.
const UNUSED_DAYS: u64 = 14;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Each by the folder that it is in, since it is renamed once it is ready.
    installations: Vec<(PathBuf, Stamp)>,
    /// The modules that calls have had to import. It only grows.
    pub seen: BTreeSet<String>,
    /// By the binary and the settings that made it.
    pub made: BTreeMap<String, Made>,
}

/// One snapshot.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Made {
    /// Its entry, and those of its native modules.
    pub memory: String,
    pub native: Vec<String>,
    /// How many modules had been seen.
    pub seen: usize,
    /// Each module with why.
    pub left_out: BTreeMap<String, String>,
    /// The variables that the libraries looked for.
    pub variables: BTreeSet<String>,
    /// The last day on which a process took it up.
    pub used: u64,
}

impl Record {
    pub fn note_use(&mut self, variant: &str) {
        if let Some(made) = self.made.get_mut(variant) {
            made.used = today();
        }
    }
}

pub(super) fn today() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / DAY.as_secs()
}

/// Changes the record of an environment, notes where it is installed, and gives the result.
pub(super) fn update(cache: &Cache, contents: &Contents, change: impl FnOnce(&mut Record)) -> Record {
    let _only_one = cache.lock_for(RECORD);
    rewrite(cache, &format!("{}.{RECORD}", contents.id), |record| {
        let installation = (contents.folder.parent().unwrap_or(&contents.folder).to_owned(), contents.stamp);
        if !record.installations.contains(&installation) {
            record.installations.push(installation);
        }
        change(record);
    })
}

fn rewrite(cache: &Cache, key: &str, change: impl FnOnce(&mut Record)) -> Record {
    let before: Record = cache.read(key).and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    let mut record = before.clone();
    change(&mut record);
    if record != before
        && let Ok(bytes) = serde_json::to_vec(&record)
    {
        cache.write(key, &bytes);
    }
    record
}

/// Removes the snapshots of environments that are installed nowhere, and those that have been replaced. Machine code is
/// dear to make, so it stays until it is a day old. A process that has one of these open keeps it.
pub(crate) fn prune(cache: &Cache) {
    if cache.entries(RECORD).is_empty() && cache.entries(NATIVE).is_empty() {
        return;
    }
    let _only_one = cache.lock_for(RECORD);
    let mut used = BTreeSet::new();
    for (key, _) in cache.entries(RECORD) {
        let record = rewrite(cache, &key, |record| {
            record.installations.retain(|(parent, stamp)| is_installed(parent, *stamp));
            record.made.retain(|_, made| today().saturating_sub(made.used) < UNUSED_DAYS);
        });
        if record.installations.is_empty() {
            cache.remove(&key);
        } else {
            used.extend(record.made.into_values().flat_map(|made| made.native.into_iter().chain([made.memory])));
        }
    }
    let old_code = cache.entries(NATIVE).into_iter().filter(|(_, age)| *age > DAY);
    for (key, _) in cache.entries(SNAPSHOT).into_iter().chain(old_code).filter(|(key, _)| !used.contains(key)) {
        cache.remove(&key);
    }
}

fn is_installed(parent: &Path, stamp: Stamp) -> bool {
    fs::read_dir(parent).into_iter().flatten().flatten().any(|entry| Stamp::of(&entry.path()) == Some(stamp))
}
