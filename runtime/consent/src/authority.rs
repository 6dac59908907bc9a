//! What one slot or tool may do, given its manifest, the operator's additions and the record.

use std::collections::BTreeSet;

use demiurge_grants::flow::Labels;
use demiurge_grants::{Capability, Grants, HostPattern, Name, Remedy, Target};

use crate::ownership::{Claim, unapproved};
use crate::{Consent, CoreConsent, PackageRecord, PackageRef, Problem, SecretRecord, is_within};

/// What the loader found out about one slot or tool. Paths are relative to the core, with forward slashes.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Its folder, such as `agent/input/x`.
    pub path: &'a str,
    /// The core's library folder, such as `agent/lib`.
    pub lib_root: &'a str,
    /// The `capabilities` of its manifest.
    pub declared: &'a [Capability],
    /// Its entry in `capabilities.slots` of `agent.yaml`.
    pub configured: &'a [Capability],
    /// Whether it is a tool whose manifest says `approval_policy: auto`.
    pub asks_auto_approval: bool,
    /// Whether it is a tool whose manifest says `approval_policy: guarded`.
    pub asks_guarded: bool,
    /// The labels of a tool whose manifest sets any.
    pub labels: Option<&'a Labels>,
}

/// Who wrote a slot or tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    #[default]
    Operator,
    Package(PackageRef),
}

/// Which entries of the library folder a slot or tool can import and read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Libraries {
    /// The operator's code sees everything but the packages' libraries for which it lacks `lib.use`.
    AllBut(BTreeSet<String>),
    /// A package sees the libraries that its recipe names.
    Only(BTreeSet<String>),
}

/// A package's `secret` option, as one of its slots or tools may use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretOption {
    pub option: String,
    /// Its name in the host's secret store.
    pub key: String,
    /// What the package's `config.yaml` holds.
    pub placeholder: String,
    /// Where the host swaps the value in.
    pub hosts: Vec<HostPattern>,
    /// Whether `secret.bind:OPTION` is held, so that the guest reads the value in place of the placeholder.
    pub bound: bool,
}

/// Everything that the host allows one slot or tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub origin: Origin,
    pub grants: Grants,
    pub libraries: Libraries,
    /// The environment of its package's own wheels. Without one, it sees the operator's.
    pub environment: Option<String>,
    /// A relative path, with forward slashes, that names its lasting folder. A package's slots and tools share one.
    pub data_name: String,
    pub secrets: Vec<SecretOption>,
    /// The daily budget of tokens that its package asked for, and that the operator consented to.
    pub daily_tokens: Option<u64>,
    /// Whether the manifest's `approval_policy: auto` holds. If it was asked for and does not, the policy is `prompt`.
    pub auto_approval: bool,
    /// The same for `approval_policy: guarded`.
    pub guarded: bool,
    /// The manifest's labels, if they hold. Otherwise a tool has the default ones.
    pub labels: Option<Labels>,
    /// What it asks for and was not given. A check fails on these; a turn goes on.
    pub problems: Vec<Problem>,
}

impl Libraries {
    /// Whether the file or folder named `entry`, directly inside the library folder, is visible.
    pub fn allows(&self, entry: &str) -> bool {
        match self {
            Self::AllBut(hidden) => !hidden.iter().any(|name| name.eq_ignore_ascii_case(entry)),
            Self::Only(visible) => visible.contains(entry),
        }
    }
}

impl Authority {
    /// Where a grant that it lacks would go. `manifest` is the core-relative path of its `slot.yaml` or `tool.yaml`.
    pub fn remedy(&self, manifest: &str) -> Remedy {
        match &self.origin {
            Origin::Operator => Remedy::Manifest(manifest.to_owned()),
            Origin::Package(package) => Remedy::Package { package: package.id.clone(), core: package.core.clone() },
        }
    }
}

impl SecretRecord {
    /// What a holder of `grants` may do with this option.
    pub fn under(&self, grants: &Grants) -> SecretOption {
        let hosts = grants.iter().filter_map(|grant| match grant.target() {
            Target::Host(host) => Some(host.clone()),
            Target::Secret { name, host } if *name == self.option => Some(host.clone()),
            _ => None,
        });
        SecretOption {
            option: self.option.clone(),
            key: self.key.clone(),
            placeholder: self.placeholder.clone(),
            hosts: hosts.collect(),
            bound: grants.allows(&Capability::named(Name::SecretBind, &self.option)),
        }
    }
}

impl CoreConsent<'_> {
    pub fn resolve(&self, request: Request<'_>) -> Authority {
        match self.claim(request.path) {
            None => self.operators(request),
            Some(Claim::Recorded(record)) => self.consented(request, record),
            Some(Claim::Stray(package)) => Authority {
                grants: self.operators_additions(request).iter().cloned().collect(),
                libraries: self.libraries_of(request, &package),
                environment: None,
                data_name: format!("{}/slots/{}", self.core, request.path),
                secrets: Vec::new(),
                daily_tokens: None,
                auto_approval: false,
                guarded: false,
                labels: None,
                problems: vec![self.stray(request.path, &package)],
                origin: Origin::Package(package),
            },
        }
    }

    /// Checks that the slot or tool in `path` may run the entrypoint in `file`. A refusal is a load error.
    pub fn admit_entrypoint(&self, request: Request<'_>, authority: &Authority, file: &str) -> Result<(), String> {
        if is_within(file, request.path) {
            return Ok(());
        }
        let library = file.strip_prefix(request.lib_root).and_then(|rest| rest.strip_prefix('/')?.split('/').next());
        if library.is_some_and(|entry| authority.libraries.allows(entry)) {
            return Ok(());
        }
        match (&authority.origin, self.owner(file), library) {
            (Origin::Operator, None, _) => Ok(()),
            (Origin::Package(own), Some(owner), _) if *own == owner => Ok(()),
            (Origin::Package(own), ..) => {
                Err(format!("the entrypoint {file} lies outside the components of the package `{}`", own.id))
            }
            (Origin::Operator, Some(owner), Some(entry)) => Err(format!(
                "the entrypoint {file} is in a library of the package `{}`; add `- lib.use:{entry}` under `capabilities:`",
                owner.id
            )),
            (Origin::Operator, Some(owner), None) => Err(format!(
                "the entrypoint {file} is code of the package `{}`, which cannot run with another slot's grants",
                owner.id
            )),
        }
    }

    fn operators(&self, request: Request<'_>) -> Authority {
        let grants: Grants = request.declared.iter().chain(request.configured).cloned().collect();
        let hidden = self.library_entries(request).filter(|(entry, path)| {
            !grants.allows(&Capability::named(Name::LibUse, entry)) && self.claim(path).is_some()
        });
        Authority {
            origin: Origin::Operator,
            libraries: Libraries::AllBut(hidden.map(|(entry, _)| entry).collect()),
            environment: None,
            grants,
            data_name: format!("{}/slots/{}", self.core, request.path),
            secrets: Vec::new(),
            daily_tokens: None,
            auto_approval: request.asks_auto_approval,
            guarded: request.asks_guarded,
            labels: request.labels.cloned(),
            problems: Vec::new(),
        }
    }

    fn consented(&self, request: Request<'_>, record: &PackageRecord) -> Authority {
        let nothing = Consent::default();
        let consent = record.consents.get(&self.under_agents(request.path)).unwrap_or(&nothing);
        // A packaged core's `agent.yaml` is the package's own text, so what it adds is asked for like the rest.
        let packaged = if self.packaged_core().is_some() { request.configured } else { &[] };
        let asked: Grants = request.declared.iter().chain(packaged).cloned().collect();

        let mut grants = asked.within(&consent.granted);
        grants.extend(record.added.iter().chain(self.operators_additions(request)).cloned());
        let unsettled = asked.iter().filter(|one| !grants.allows(one) && !consent.withheld.allows(one));
        let mut lacking: Vec<String> = unsettled.map(|one| format!("`{one}`")).collect();
        if request.asks_auto_approval && !consent.auto_approval {
            lacking.push("automatic approval".into());
        }
        let guarded = request.asks_guarded && (consent.guarded || consent.auto_approval);
        if request.asks_guarded && !guarded {
            lacking.push("the policy `guarded`".into());
        }
        // Labels mean something only together: a send that lost its recipients would go anywhere.
        let labels = request.labels.filter(|labels| consent.labels.as_ref() == Some(*labels)).cloned();
        if request.labels.is_some() && labels.is_none() {
            lacking.push("other labels".into());
        }
        let what = format!("{}, which the operator has not consented to", lacking.join(" and "));
        let PackageRef { core, repository, id } = &record.package;
        Authority {
            origin: Origin::Package(record.package.clone()),
            libraries: self.libraries_of(request, &record.package),
            environment: record.environment(),
            data_name: format!("{core}/packages/{}/{}", segment(repository), segment(id)),
            secrets: record.secrets.iter().map(|secret| secret.under(&grants)).collect(),
            daily_tokens: record.daily_tokens,
            grants,
            auto_approval: request.asks_auto_approval && consent.auto_approval,
            guarded,
            labels,
            problems: Vec::from_iter((!lacking.is_empty()).then(|| unapproved(request.path, &record.package, &what))),
        }
    }

    fn operators_additions<'r>(&self, request: Request<'r>) -> &'r [Capability] {
        if self.packaged_core().is_some() { &[] } else { request.configured }
    }

    fn libraries_of(&self, request: Request<'_>, package: &PackageRef) -> Libraries {
        let own = self.library_entries(request).filter(|(_, path)| {
            self.recorded(path).iter().any(|record| record.package == *package)
                || self.owner(path).as_ref() == Some(package)
        });
        Libraries::Only(own.map(|(entry, _)| entry).collect())
    }

    /// The name and the core-relative path of each entry of the library folder.
    fn library_entries(&self, request: Request<'_>) -> impl Iterator<Item = (String, String)> {
        let entries = std::fs::read_dir(self.dir.join(request.lib_root)).into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        names.map(move |name| (name.clone(), format!("{}/{name}", request.lib_root)))
    }
}

/// Makes one safe folder name of a name that may have come from `packages.yaml`.
fn segment(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !name.contains(['/', '\\', '\0']);
    if plain { name.to_owned() } else { crate::hash_bytes(name.as_bytes()) }
}
