//! A lock file: a home's repositories, packages and libraries, exactly enough to set another home up the same way.

mod compare;
mod order;
mod rehearsal;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use demiurge_grants::Grants;
use demiurge_surface::config::{Repository as Settings, RepositoryKind};
use demiurge_surface::consent::{Consent, PackageRecord, PackageRef, Provenance, WheelRecord};
use demiurge_surface::manifest::SchemaVersion;
use demiurge_surface::{Fault, Home, ID_RULE, files, is_folder_name, is_valid_id};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::order::Order;
pub use self::sync::{SyncPlan, Synced};
use crate::error::{Error, Result};
use crate::operation::current_ledger;
use crate::render::secret_record;
use crate::repository::location;
use crate::statement::current_version;
use crate::wheels::{Environment, dependency_fault};

const BUILTIN: &str = "builtin";
const LARGEST: usize = 64 << 20;

/// It has no time in it, so the same home always gives the same text.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct LockFile {
    #[serde(serialize_with = "current_version")]
    schema_version: SchemaVersion,
    /// By alias, without passwords.
    repositories: BTreeMap<String, Settings>,
    /// In the order in which they were installed, since a recipe can place its slot beside another package's.
    pub packages: Vec<LockedPackage>,
    pipelines: Order,
    libraries: LockedLibraries,
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct LockedPackage {
    core: String,
    repository: String,
    id: String,
    commit: Option<String>,
    /// The SHA-256 of its recipe, unless it was installed before the host kept that.
    recipe: Option<String>,
    /// The fingerprint of the key that signed it.
    signer: Option<String>,
    options: BTreeMap<String, Value>,
    /// The names of the secret options that are set.
    secrets: BTreeSet<String>,
    added: Grants,
    denied: Grants,
    /// What each of its slots, tools, commands and MCP servers was allowed.
    consents: BTreeMap<String, Consent>,
    wheels: Vec<WheelRecord>,
    /// The BLAKE3 hash of each file as it is installed, by its path under `agents/`.
    files: BTreeMap<String, String>,
}

/// The operator's own libraries.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct LockedLibraries {
    requested: Vec<String>,
    wheels: Vec<WheelRecord>,
}

impl LockFile {
    /// The lock of a home. There is none if some package of it could not be installed again as it is.
    pub fn of(home: &Home) -> Result<Self> {
        let (records, repositories) = (current_ledger(home)?.packages, repositories_of(home)?);
        let mut obstacles = Vec::new();
        for record in &records {
            let has_password = |value: &Value| {
                value.as_str().and_then(|text| url::Url::parse(text).ok()).is_some_and(|url| url.password().is_some())
            };
            let exposed = record.options.iter().filter(|(_, value)| has_password(value));
            let exposed =
                exposed.map(|(id, _)| format!("the option `{id}` has a password in it, and a lock holds none"));
            let found = compare::flaws(home, record, &repositories).into_iter().chain(exposed);
            obstacles.extend(found.map(|flaw| format!("{}: {flaw}", title(&record.package))));
        }
        if !obstacles.is_empty() {
            let advice = "this home cannot be locked until these packages are upgraded, adopted or uninstalled";
            return Err(Error::Several(advice, obstacles));
        }
        let (packages, own) = (records.iter().map(|one| LockedPackage::of(home, one)), Environment::of(home).lock()?);
        let libraries = LockedLibraries { wheels: own.records(), requested: own.requested };
        let pipelines = Order::of(home, &Vec::from_iter(&records))?;
        Ok(Self { schema_version: SchemaVersion, repositories, packages: packages.collect(), pipelines, libraries })
    }

    pub fn read(path: &Path) -> Result<Self, Fault> {
        let bytes = files::read_start(path, LARGEST).map_err(|error| Fault::io(path, "read", &error))?;
        if bytes.len() > LARGEST {
            return Err(Fault::new(path, "the file is larger than the limit of 64 MiB"));
        }
        let not_text = |_| Fault::new(path, "the file is not UTF-8 text").hint("save it with the UTF-8 encoding");
        Self::parse(path, &String::from_utf8(bytes).map_err(not_text)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, Fault> {
        let fault = |cause: String| {
            Fault::new(path, format!("this is not a valid lock: {}", crate::inert(&cause)))
                .hint("write it again with `demiurge package lock`")
        };
        let lock: Self = serde_json::from_str(&files::plain(text)).map_err(|error| fault(error.to_string()))?;
        lock.check().map_err(fault)?;
        Ok(lock)
    }

    /// Its names become paths and settings, so they are held to the same rules as those.
    fn check(&self) -> Result<(), String> {
        let mut aliases = BTreeSet::new();
        for (alias, settings) in &self.repositories {
            if !is_valid_id(alias) || !aliases.insert(alias.to_lowercase()) {
                return Err(format!("`{alias}` cannot be a repository's alias, or is there twice; {ID_RULE}"));
            }
            settings.fault().map_or(Ok(()), |rule| Err(format!("the repository `{alias}` {rule}")))?;
        }
        if !self.repositories.contains_key(BUILTIN) {
            return Err(format!("it lacks the repository `{BUILTIN}`"));
        }
        let mut seen = BTreeSet::new();
        for one in &self.packages {
            let is_commit = |commit: &String| matches!(commit.len(), 40 | 64) && hex::decode(commit).is_ok();
            let cause = match self.repositories.get(&one.repository) {
                _ if !is_folder_name(&one.core) || !is_valid_id(&one.id) => {
                    "has a name that no core or package can have"
                }
                _ if !seen.insert((&one.core, &one.id)) => "is there twice",
                None => "is from a repository that the lock does not have",
                Some(from) if from.kind == RepositoryKind::Git && !one.commit.as_ref().is_some_and(is_commit) => {
                    "needs the whole hash of a commit"
                }
                Some(_) => continue,
            };
            return Err(format!("{} {cause}", title(&one.package())));
        }
        let wheels = self.packages.iter().flat_map(|one| &one.wheels).chain(&self.libraries.wheels);
        for wheel in wheels {
            if !hex::decode(&wheel.sha256).is_ok_and(|hash| hash.len() == 32) {
                return Err(format!("the wheel {} needs a SHA-256 hash", wheel.file));
            }
        }
        let faulty = |text: &String| Some(format!("the library `{text}` cannot be used: {}", dependency_fault(text)?));
        self.libraries.requested.iter().find_map(faulty).map_or(Ok(()), Err)
    }
}

impl LockedPackage {
    fn of(home: &Home, record: &PackageRecord) -> Self {
        let (PackageRef { core, repository, id }, source) = (record.package.clone(), record.source.as_ref());
        let files = record.components.iter().flat_map(|component| {
            let path = move |name: &str| format!("{}/{name}", component.path).trim_end_matches('/').to_owned();
            component.files.iter().map(move |(name, hash)| (path(name), hash.clone()))
        });
        Self {
            core,
            repository,
            id,
            commit: commit_of(home, record),
            recipe: source.map(|source| source.recipe.clone()),
            signer: record.signer().map(|signer| signer.key.clone()),
            options: record.options.clone(),
            secrets: record.secrets.iter().map(|secret| secret.option.clone()).collect(),
            added: record.added.clone(),
            denied: record.denied.clone(),
            consents: record.consents.clone(),
            wheels: record.wheels.clone(),
            files: files.collect(),
        }
    }

    fn package(&self) -> PackageRef {
        PackageRef { core: self.core.clone(), repository: self.repository.clone(), id: self.id.clone() }
    }

    /// Gives `record` what the operator chose at the install that was locked.
    pub(crate) fn copy_choices_to(&self, record: &mut PackageRecord) {
        (record.options, record.added, record.denied) = (self.options.clone(), self.added.clone(), self.denied.clone());
        record.secrets = self.secrets.iter().map(|option| secret_record(&record.package, option)).collect();
    }
}

fn title(package: &PackageRef) -> String {
    format!("{package} in {}", package.core)
}

/// An earlier version noted a package's commit only in `packages.yaml`.
fn commit_of(home: &Home, record: &PackageRecord) -> Option<String> {
    if let Some(source) = &record.source {
        return source.commit.clone();
    }
    let entries = Provenance::read(&home.core_dir(&record.package.core)).ok()?.installed;
    let entry = entries.into_iter().find(|entry| entry.package_id == record.package.id)?;
    Some(entry.notes.get("repository_commit")?.as_str()?.to_owned())
}

fn repositories_of(home: &Home) -> Result<BTreeMap<String, Settings>> {
    let configured = home.config()?.packages.repositories.into_iter();
    Ok(configured.map(|(alias, settings)| (alias, portable(home, &settings))).collect())
}

/// A repository's settings as a lock has them: with a folder's real path, and an address without its password.
fn portable(home: &Home, settings: &Settings) -> Settings {
    let place = location(home, settings);
    Settings {
        path: settings.path.as_ref().and(place.clone()),
        url: settings.url.as_ref().and(place),
        ..settings.clone()
    }
}
