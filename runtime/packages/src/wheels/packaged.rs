//! The environments of packages. Each is named after its wheels, so packages with the same wheels share one.

use std::collections::BTreeMap;

use demiurge_surface::Home;
use demiurge_surface::consent::{Ledger, PackageRef, WheelRecord, environment_of};

use super::resolve::Resolver;
use super::{
    Index, Lock, Progress, Resolution, Result, Staged, exclusive, kept_wheels, parse, remove_unused, requirement,
};

/// Why a recipe cannot list this. It names only what an index has: no file of the operator's, and no other address.
pub(crate) fn dependency_fault(text: &str) -> Option<String> {
    const ONLY_NAMES: &str = "it must name a library of the index, and not a file or a URL";
    match requirement::parse(text.trim()) {
        _ if text.trim().ends_with(".whl") => Some(ONLY_NAMES.into()),
        Ok(one) => requirement::has_url(&one).then(|| ONLY_NAMES.into()),
        Err(cause) => Some(cause),
    }
}

/// Resolves requirements, keeping the wheels in `pinned` where they fit. It writes nothing.
pub(crate) async fn resolve_pinned(
    home: &Home,
    dependencies: &[String],
    pinned: &[WheelRecord],
    index: &Index,
    progress: Progress<'_>,
) -> Result<Resolution> {
    let kept = kept_wheels(home);
    let mut resolver = Resolver::new(index, &kept, progress);
    pinned.iter().for_each(|wheel| resolver.pin(&wheel.file, &wheel.sha256));
    let wanted = dependencies.iter().map(|text| parse(text.trim())).collect::<Result<_>>()?;
    resolver.resolve(wanted).await
}

/// Unpacks each of `packaged` as a package's environment, and `own` as the operator's, beside their places. One that
/// is there is built anew, which repairs it.
pub(crate) fn stage_all(home: &Home, packaged: &[&Resolution], own: Option<&Resolution>) -> Result<Vec<Staged>> {
    let named = packaged.iter().filter_map(|&one| Some((Some(environment_of(&one.lock.records())?), one)));
    let environments: BTreeMap<Option<String>, &Resolution> = named.chain(own.map(|own| (None, own))).collect();
    if environments.is_empty() {
        return Ok(Vec::new());
    }
    let exclusive = exclusive(home)?;
    let unpack = |(name, one): (Option<String>, &Resolution)| {
        one.unpack(home, home.libraries_dir(name.as_deref()), Lock::new(Vec::new(), Vec::new()), exclusive.clone())
    };
    environments.into_iter().map(unpack).collect()
}

/// Deletes the environments and the wheels that no package has any more.
pub(crate) fn prune(home: &Home) {
    if let Some(_exclusive) = home.environments_dir().exists().then(|| exclusive(home).ok()).flatten() {
        remove_unused(home);
    }
}

/// The packages whose libraries are not on disk.
pub fn lost_environments(home: &Home) -> Vec<PackageRef> {
    let records = Ledger::load(home.root()).unwrap_or_default().packages.into_iter();
    let is_lost = |id: String| !Lock::is_in(&home.libraries_dir(Some(&id)));
    records.filter(|record| record.environment().is_some_and(is_lost)).map(|record| record.package).collect()
}
