//! Reads and writes the record, and enters into it the packages that were installed without it.

use std::path::{Path, PathBuf};

use demiurge_files::{Fault, HomeLock};
use demiurge_grants::{Capability, Grants};
use serde::{Deserialize, Serialize};

use crate::{
    ComponentRecord, ConsentError, Kind, Ledger, PackageRecord, PackageRef, Provenance, Signer, TrustLevel, file_hashes,
};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Anything {}

/// Readies a home's packages for use: undoes a change that was killed, and enters into the record the packages that
/// were installed without it. It writes only if there is one or the other.
pub fn settle(home: &Path) -> Result<(), ConsentError> {
    settle_with(home, |home| HomeLock::acquire(home).map(Some)).map(drop)
}

/// As [`settle`], but gives `false` at once where that would wait for another process.
pub fn try_settle(home: &Path) -> Result<bool, ConsentError> {
    settle_with(home, HomeLock::try_acquire)
}

fn settle_with(home: &Path, lock: fn(&Path) -> Result<Option<HomeLock>, Fault>) -> Result<bool, ConsentError> {
    let agents = home.join("agents");
    if !HomeLock::has_unfinished_change(home) && Ledger::load(home)?.enrol(&agents).is_empty() {
        return Ok(true);
    }
    let Some(lock) = lock(home)? else { return Ok(false) };
    let mut ledger = Ledger::load(home)?;
    if ledger.enrol(&agents).is_empty() {
        return Ok(true);
    }
    ledger.save(home, &lock)?;
    Ok(true)
}

/// Adds a grant for all of an installed package, as `--grant` does, and accepts nothing else that has changed in it.
pub fn add_grant(home: &Path, package: &PackageRef, grant: Capability) -> Result<(), ConsentError> {
    let lock = HomeLock::acquire(home)?;
    let mut ledger = Ledger::load(home)?;
    let record = ledger.packages.iter_mut().find(|record| record.package == *package);
    let record = record.ok_or_else(|| ConsentError::NotInstalled(package.clone()))?;
    record.denied.retain(|denied| *denied != grant);
    record.added.insert(grant);
    Ok(ledger.save(home, &lock)?)
}

impl Ledger {
    fn save(&self, home: &Path, lock: &HomeLock) -> Result<(), Fault> {
        let mut change = lock.change()?;
        change.write(&Self::path(home), &self.to_json())?;
        change.commit()
    }

    /// Where the record of a runtime home is. A loaded core is stale once this file changes.
    pub fn path(home: &Path) -> PathBuf {
        home.join("runtime").join("consent.json")
    }

    /// Reads the record of a runtime home. A home without one has no packages.
    pub fn load(home: &Path) -> Result<Self, ConsentError> {
        let path = Self::path(home);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(|error| Fault::io(&path, "read", &error))?,
        };
        let damaged = |error: serde_json::Error| ConsentError::Damaged { path: path.clone(), cause: error.to_string() };
        let found = serde_json::from_slice::<Versioned<Anything>>(&bytes).map_err(damaged)?.format;
        if found > FORMAT {
            return Err(ConsentError::Newer { path, found, known: FORMAT });
        }
        Ok(serde_json::from_slice::<Versioned<Self>>(&bytes).map_err(damaged)?.content)
    }

    /// The content of the record's file.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&Versioned { format: FORMAT, content: self }).expect("the record has only text keys")
    }

    pub fn find(&self, package: &PackageRef) -> Option<&PackageRecord> {
        self.packages.iter().find(|record| record.package == *package)
    }

    /// The packages that hold the component at `path` under `agents/`; more than one if it is shared.
    pub fn holders<'a>(&'a self, path: &str) -> impl Iterator<Item = (&'a PackageRecord, &'a ComponentRecord)> {
        self.packages.iter().flat_map(move |record| {
            record.components.iter().filter(move |component| component.path == path).map(move |found| (record, found))
        })
    }

    /// Enters, with no grants, each package that a `packages.yaml` under `agents` lists and the record lacks.
    /// Returns those that it entered.
    pub fn enrol(&mut self, agents: &Path) -> Vec<PackageRef> {
        let mut entered = Vec::new();
        for (core, provenance) in provenances(agents) {
            for entry in provenance.installed {
                let package = entry.package(&core);
                if self.packages.iter().any(|record| record.package.core == core && record.package.id == package.id) {
                    continue;
                }
                let components = entry.components.iter().filter_map(|component| {
                    let path = component.path(&core)?;
                    let files = component.kind.hash_files(&agents.join(&path)).ok()?;
                    Some(ComponentRecord { id: component.component_id.clone(), kind: component.kind, path, files })
                });
                let components: Vec<_> = components.collect();
                if components.is_empty() {
                    continue;
                }
                let mut record = PackageRecord::unapproved(package.clone(), components);
                record.options = entry.options.into_iter().filter(|(_, value)| value != "<redacted>").collect();
                self.packages.push(record);
                entered.push(package);
            }
        }
        entered
    }
}

impl PackageRecord {
    /// A package that holds nothing yet.
    pub fn unapproved(package: PackageRef, components: Vec<ComponentRecord>) -> Self {
        Self {
            package,
            components,
            consents: Default::default(),
            added: Grants::default(),
            denied: Grants::default(),
            options: Default::default(),
            secrets: Vec::new(),
            daily_tokens: None,
            wheels: Vec::new(),
            approved: false,
            trust: TrustLevel::Untrusted,
            source: None,
            edited: false,
        }
    }

    /// Whether it came out of this program, or an earlier version of it.
    pub fn is_built_in(&self) -> bool {
        self.source.as_ref().map_or(self.package.repository == "builtin", |source| source.location.is_none())
    }

    /// Who signed its files, unless others were approved in their place.
    pub fn signer(&self) -> Option<&Signer> {
        self.source.as_ref().filter(|_| !self.edited)?.signer.as_ref()
    }

    /// The name of the environment of its own libraries, if it has any.
    pub fn environment(&self) -> Option<String> {
        crate::environment_of(&self.wheels)
    }

    /// All that any of its slots, tools and commands was granted.
    pub fn grants(&self) -> Grants {
        self.consents.values().flat_map(|consent| &consent.granted).chain(&self.added).cloned().collect()
    }
}

impl Kind {
    /// Hashes the files of a component of this kind. A core's data folders are not part of it.
    pub fn hash_files(self, path: &Path) -> std::io::Result<std::collections::BTreeMap<String, String>> {
        file_hashes(path, if self == Self::Core { &demiurge_grants::DATA_FOLDERS } else { &[] })
    }
}

/// The readable `packages.yaml` of each core under `agents`. The check of a core reports one that is not.
fn provenances(agents: &Path) -> Vec<(String, Provenance)> {
    let cores = std::fs::read_dir(agents).into_iter().flatten().flatten();
    let mut found: Vec<_> = cores
        .filter_map(|core| Some((core.file_name().into_string().ok()?, Provenance::read(&core.path()).ok()?)))
        .filter(|(_, provenance)| !provenance.installed.is_empty())
        .collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
}
