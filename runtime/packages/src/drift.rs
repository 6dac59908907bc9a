//! The packages that are installed in a core, and how their files differ from what was consented to.

use std::collections::BTreeSet;

use demiurge_egress::Secrets;
use demiurge_grants::Grants;
use demiurge_surface::consent::{PackageRecord, Signer, TrustLevel};
use demiurge_surface::{Home, Policy};
use serde::Serialize;

use crate::error::{Error, Result, refuse};
use crate::operation::{current_ledger, expect_core};
use crate::text::{inert, inert_signer};

/// An installed package, as the host's record has it.
#[derive(Debug, Clone, Serialize)]
pub struct Installed {
    pub id: String,
    pub repository: String,
    pub core: String,
    /// False until the operator approves a package that was installed without the host's record.
    pub approved: bool,
    pub trust: TrustLevel,
    /// All that any of its slots and tools was granted.
    pub grants: Grants,
    /// Its paths under `agents/`.
    pub paths: Vec<String>,
    /// The files that were edited, added or removed since, such as `agent/lib/x/config.yaml (edited)`.
    pub drift: Vec<String>,
    /// Who signed the files that were installed.
    pub signer: Option<Signer>,
    /// Why the policy does not let it run, if it does not.
    pub stopped: Option<String>,
}

pub fn installed(home: &Home, core: &str) -> Result<Vec<Installed>> {
    expect_core(home, core)?;
    let records = current_ledger(home)?.packages.into_iter().filter(|record| record.package.core == core);
    let policy = Policy::load()?;
    let summarize = |record: PackageRecord| Installed {
        signer: record.signer().map(inert_signer),
        stopped: policy.admit_installed(&record, &home.agents_dir()).err().map(|cause| inert(&cause.to_string())),
        drift: of(home, &record),
        grants: record.grants(),
        paths: record.components.into_iter().map(|component| component.path).collect(),
        approved: record.approved,
        trust: record.trust,
        id: inert(&record.package.id),
        repository: inert(&record.package.repository),
        core: record.package.core,
    };
    Ok(records.map(summarize).collect())
}

/// The names of the packages' secret options that the secret store lacks, as after a restore without secrets.
pub fn missing_secrets(home: &Home, secrets: &Secrets) -> Result<Vec<String>> {
    let wanted = current_ledger(home)?.packages.into_iter().flat_map(|record| record.secrets);
    let stored = secrets.names().map_err(|error| Error::Refused(error.to_string()))?;
    Ok(wanted.map(|secret| secret.key).filter(|key| !stored.contains(key)).collect())
}

/// A path under `agents/` as the operator of `core` knows it: from the core's folder, if it lies there.
pub(crate) fn shown(core: &str, path: &str) -> String {
    inert(&path.strip_prefix(&format!("{core}/")).map_or_else(|| format!("../{path}"), str::to_owned))
}

pub(crate) fn of(home: &Home, record: &PackageRecord) -> Vec<String> {
    let mut drift = Vec::new();
    for component in &record.components {
        let name = |file: &str| shown(&record.package.core, format!("{}/{file}", component.path).trim_end_matches('/'));
        let place = home.agents_dir().join(&component.path);
        let Ok(now) = component.kind.hash_files(&place) else {
            drift.push(format!("{} ({})", name(""), if place.exists() { "unreadable" } else { "missing" }));
            continue;
        };
        for file in now.keys().chain(component.files.keys()).collect::<BTreeSet<_>>() {
            let change = match (component.files.get(file), now.get(file)) {
                (None, _) => "added",
                (_, None) => "removed",
                (then, now) if then != now => "edited",
                _ => continue,
            };
            drift.push(format!("{} ({change})", name(file)));
        }
    }
    drift
}

/// The edits that removing or replacing the package's files would lose. Unless `force` is set, there may be none.
pub(crate) fn discard(home: &Home, record: &PackageRecord, force: bool) -> Result<Vec<String>> {
    let drift = of(home, record);
    if !force && !drift.is_empty() {
        let id = &record.package.id;
        refuse!(
            "the package `{id}` has drift, which this would lose: {}. Pass `--force-drift` to go on, or keep the files as \
             your own with `demiurge package adopt {id}`",
            drift.join(", ")
        );
    }
    Ok(drift)
}
