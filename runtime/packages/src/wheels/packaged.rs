//! The environments of packages. Each is named after its wheels, so packages with the same wheels share one.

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

/// Resolves a recipe's `dependencies`, keeping the wheels in `pinned` where they fit. It writes nothing.
pub(crate) async fn resolve_for_package(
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

impl Resolution {
    /// The wheels as the record of consent holds them.
    pub(crate) fn records(&self) -> Vec<WheelRecord> {
        self.lock
            .packages
            .iter()
            .map(|pin| WheelRecord {
                name: pin.name.to_string(),
                version: pin.version.to_string(),
                file: pin.file.clone(),
                sha256: pin.sha256.clone(),
            })
            .collect()
    }

    /// Unpacks them as a package's environment. One that is there is built anew, which repairs it.
    pub(crate) fn stage_for_package(&self, home: &Home) -> Result<Option<Staged>> {
        let Some(id) = environment_of(&self.records()) else { return Ok(None) };
        let nothing = Lock::new(Vec::new(), Vec::new());
        self.unpack(home, home.libraries_dir(Some(&id)), nothing, exclusive(home)?).map(Some)
    }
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
