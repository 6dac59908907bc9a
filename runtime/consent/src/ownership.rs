//! Decides whose each path of a core is: the operator's, or a package's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use demiurge_files::{Fault, files, yaml};

use crate::{
    ComponentRecord, Kind, Ledger, MARKER, PROVENANCE_FILE, PackageRecord, PackageRef, Provenance, is_within,
    server_hash,
};

/// The record as it applies to one core. Paths given to it are relative to the core, with forward slashes.
#[derive(Debug)]
pub struct CoreConsent<'a> {
    ledger: &'a Ledger,
    pub(crate) core: String,
    pub(crate) dir: PathBuf,
    /// Paths under `agents/` that `packages.yaml` lists.
    listed: Vec<(String, PackageRef)>,
    unreadable: Option<String>,
    /// Recorded components that are no longer in their place, and so may be here under another name.
    displaced: Vec<(&'a PackageRecord, &'a ComponentRecord)>,
    /// Set when the whole core is a package's.
    whole: Option<Claim<'a>>,
}

/// What the loader found out about one MCP server.
#[derive(Debug)]
pub struct ServerRequest<'a> {
    /// The host's secrets and variables that it is handed.
    pub variables: BTreeSet<&'a str>,
    /// The values of its `env` or `headers`, as they are written.
    pub settings: Vec<&'a String>,
}

/// A lack of consent, which fails a check of the core. It does not stop a turn: the code runs without what it lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Relative to the core.
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Claim<'a> {
    Recorded(&'a PackageRecord),
    /// A package's content in a place that the record does not give it.
    Stray(PackageRef),
}

impl Claim<'_> {
    pub(crate) fn package(&self) -> &PackageRef {
        match self {
            Self::Recorded(record) => &record.package,
            Self::Stray(package) => package,
        }
    }
}

impl Ledger {
    /// Applies the record to the core `core`, whose folder is `dir`: the live one, or one in a copy of `agents/`.
    pub fn for_core(&self, core: &str, dir: &Path) -> CoreConsent<'_> {
        let agents = dir.parent().unwrap_or(dir);
        let (entries, unreadable) = match Provenance::read(dir) {
            Ok(provenance) => (provenance.installed, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        let listed = entries.iter().flat_map(|entry| {
            entry.components.iter().filter_map(move |component| Some((component.path(core)?, entry.package(core))))
        });
        let components = self.packages.iter().flat_map(|record| record.components.iter().map(move |one| (record, one)));
        let mut consent = CoreConsent {
            ledger: self,
            core: core.to_owned(),
            dir: dir.to_owned(),
            listed: listed.collect(),
            unreadable,
            displaced: components.filter(|(_, component)| !agents.join(&component.path).exists()).collect(),
            whole: None,
        };
        consent.whole = match self.holders(core).next() {
            Some((record, _)) => Some(Claim::Recorded(record)),
            None => consent.recognise(dir, true).map(Claim::Stray),
        };
        consent
    }
}

impl<'a> CoreConsent<'a> {
    /// The package that this whole core belongs to, if it is a packaged child core.
    pub fn packaged_core(&self) -> Option<&PackageRef> {
        self.whole.as_ref().map(Claim::package)
    }

    /// The package that owns the slot, tool, library, skill, MCP server or schedule at `path`.
    pub fn owner(&self, path: &str) -> Option<PackageRef> {
        self.claim(path).map(|claim| claim.package().clone())
    }

    /// The record of that package, unless `path` is a place that the record does not give it.
    pub fn record(&self, path: &str) -> Option<&'a PackageRecord> {
        match self.claim(path)? {
            Claim::Recorded(record) => Some(record),
            Claim::Stray(_) => None,
        }
    }

    /// Whether the MCP server declared in the file `path` may be started or reached. If not, the loader leaves it out.
    pub fn admit_server(&self, path: &str, server: &ServerRequest<'_>) -> Result<(), Problem> {
        let record = match self.claim(path) {
            None => return Ok(()),
            Some(Claim::Stray(package)) => return Err(self.stray(path, &package)),
            Some(Claim::Recorded(record)) => record,
        };
        let file = self.dir.join(path);
        let declared = yaml::read(&file).ok();
        let hash = declared.map(|declaration| server_hash(&declaration));
        let refusal = |what: &str| Err(unapproved(path, &record.package, &format!("{what}, and it is left out")));
        let consent = record.consents.get(&self.under_agents(path));
        let Some(consent) = consent.filter(|consent| hash.is_some() && consent.server == hash) else {
            return refusal("an MCP server that was not consented to");
        };
        let is_consented = |name: &str| match &consent.variables {
            Some(names) => names.contains(name),
            // When such a consent was given, only a plain `${NAME}` in `env` or `headers` was filled in.
            None => server.settings.iter().any(|value| value.contains(&format!("${{{name}}}"))),
        };
        match server.variables.iter().find(|name| !is_consented(name)) {
            Some(name) => refusal(&format!("an MCP server that is handed ${{{name}}}, which was not consented to")),
            None => Ok(()),
        }
    }

    /// What is wrong with the core's `packages.yaml`, if anything.
    pub fn provenance_fault(&self) -> Option<Fault> {
        self.unreadable.as_ref().map(|message| Fault::new(self.dir.join(PROVENANCE_FILE), message))
    }

    pub(crate) fn under_agents(&self, path: &str) -> String {
        format!("{}/{path}", self.core)
    }

    /// The recorded packages that hold `path` or a folder above it. Several do when they share it.
    pub(crate) fn recorded(&self, path: &str) -> Vec<&'a PackageRecord> {
        // Some file systems ignore case, so a change of case must not shake off the record.
        let path = self.under_agents(path).to_lowercase();
        let holds = |record: &&PackageRecord| {
            record.components.iter().any(|one| one.kind != Kind::Core && is_within(&path, &one.path.to_lowercase()))
        };
        self.ledger.packages.iter().filter(holds).collect()
    }

    pub(crate) fn claim(&self, path: &str) -> Option<Claim<'a>> {
        if let Some(record) = self.recorded(path).first() {
            return Some(Claim::Recorded(record));
        }
        if self.whole.is_some() {
            return self.whole.clone();
        }
        let full = self.under_agents(path);
        if let Some((_, package)) = self.listed.iter().find(|(listed, _)| is_within(&full, listed)) {
            return Some(Claim::Stray(package.clone()));
        }
        let mut folders = Path::new(path).ancestors().filter(|folder| folder.components().count() > 1);
        let marked = folders.find_map(|folder| self.marked(&self.dir.join(folder)));
        marked.or_else(|| self.recognise(&self.dir.join(path), false)).map(Claim::Stray)
    }

    pub(crate) fn stray(&self, path: &str, package: &PackageRef) -> Problem {
        let (id, core) = (&package.id, &self.core);
        let message = format!(
            "this is part of the package `{id}`, but the host has no consent for it here, so it holds no grants. If it was \
             moved, move it back; otherwise run `demiurge package approve {id} --core {core}`, or make it your own code \
             with `demiurge package adopt {id} --core {core}`"
        );
        Problem { path: path.to_owned(), message }
    }

    fn marked(&self, folder: &Path) -> Option<PackageRef> {
        let marker = folder.join(MARKER);
        marker.symlink_metadata().ok()?;
        let text = files::read_text(&marker).unwrap_or_default();
        let (repository, id) = text.lines().next().and_then(|line| line.split_once('/')).unwrap_or(("", "unknown"));
        Some(PackageRef { core: self.core.clone(), repository: repository.to_owned(), id: id.trim().to_owned() })
    }

    /// Finds a package's content away from its place: by its marker, or by the hashes of a component that went missing.
    fn recognise(&self, place: &Path, whole_core: bool) -> Option<PackageRef> {
        if let Some(package) = self.marked(place) {
            return Some(package);
        }
        let mut candidates = self.displaced.iter().filter(|(_, one)| (one.kind == Kind::Core) == whole_core).peekable();
        let found = candidates.peek()?.1.kind.hash_files(place).ok()?;
        let (record, _) = candidates.find(|(_, component)| is_same(component, &found))?;
        Some(PackageRef { core: self.core.clone(), ..record.package.clone() })
    }
}

/// Whether `found` holds a component's code, whatever has been done to its manifests. One with no code must match whole.
fn is_same(component: &ComponentRecord, found: &BTreeMap<String, String>) -> bool {
    let code = || component.files.iter().filter(|(name, _)| name.ends_with(".py") && !name.ends_with("__init__.py"));
    match component.kind {
        // Cores share their seed slots, so a file in common proves nothing.
        Kind::Core => component.files.iter().all(|(name, hash)| name == "agent.yaml" || found.get(name) == Some(hash)),
        _ if code().next().is_none() => !found.is_empty() && component.files == *found,
        _ => code().any(|(_, hash)| found.values().any(|other| other == hash)),
    }
}

pub(crate) fn unapproved(path: &str, package: &PackageRef, what: &str) -> Problem {
    let PackageRef { id, core, .. } = package;
    let message =
        format!("the package `{id}` asks for {what}. Review it with `demiurge package approve {id} --core {core}`");
    Problem { path: path.to_owned(), message }
}
