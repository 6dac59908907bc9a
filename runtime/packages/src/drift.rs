//! The packages that are installed in a core, and how their files differ from what was consented to.

use std::collections::BTreeSet;

use demiurge_grants::Grants;
use demiurge_surface::Home;
use demiurge_surface::consent::{PackageRecord, TrustLevel};
use serde::Serialize;

use crate::error::{Result, refuse};
use crate::operation::{current_ledger, expect_core};
use crate::text::inert;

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
}

pub fn installed(home: &Home, core: &str) -> Result<Vec<Installed>> {
    expect_core(home, core)?;
    let records = current_ledger(home)?.packages.into_iter().filter(|record| record.package.core == core);
    let summarize = |record: PackageRecord| Installed {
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
