//! What a package asks for: its cores, and the slots and tools in them with their grants.

use std::sync::Arc;

use demiurge_grants::{Capability, Grants, Target};
use demiurge_surface::consent::{Kind, Ledger, PackageRecord, is_within};
use demiurge_surface::{Component, Core};

use crate::error::Result;
use crate::stage::Stage;

/// The core that a package is in, and then its child cores.
pub(crate) fn cores(record: &PackageRecord) -> Vec<&str> {
    let children = record.components.iter().filter(|one| one.kind == Kind::Core && one.path != record.package.core);
    std::iter::once(record.package.core.as_str()).chain(children.map(|child| child.path.as_str())).collect()
}

/// The cores that consent is worked out from.
pub(crate) struct Cast {
    /// The package's [`cores`], loaded as if nothing were held back, so that nothing a manifest asks for is missed.
    pub own: Vec<Core>,
    /// The home's other cores, which a grant to run an agent may reach.
    pub others: Vec<Core>,
}

impl Cast {
    pub fn load(stage: &Stage<'_>, record: &PackageRecord) -> Result<Self> {
        let ids = cores(record);
        let own = ids.iter().map(|id| stage.load(id, &Ledger::default())).collect::<Result<_, _>>()?;
        let others = stage.home.core_ids().into_iter().filter(|id| !ids.contains(&id.as_str()));
        Ok(Self { own, others: others.filter_map(|id| stage.home.load_core(&id).ok()).collect() })
    }
}

/// Whether the path `inside` of `core` is in one of the package's components.
pub(crate) fn owns(record: &PackageRecord, core: &Core, inside: &str) -> bool {
    record.components.iter().any(|component| is_within(&format!("{}/{inside}", core.id), &component.path))
}

/// The package's slots and tools in `core`, each with what it asks for.
pub(crate) fn code<'a>(
    record: &'a PackageRecord,
    core: &'a Core,
) -> impl Iterator<Item = (&'a Arc<Component>, Grants)> {
    // In a child core, `capabilities.slots` is the package's text too.
    let is_child = record.components.iter().any(|component| component.path == core.id);
    core.components()
        .filter(|one| owns(record, core, &one.path))
        .map(move |one| (one, if is_child { one.grants().clone() } else { one.declared().iter().cloned().collect() }))
}

/// Whether `--deny denied` takes `grant` away: it is that grant, or a wider form of it.
pub(crate) fn withholds(denied: &Capability, grant: &Capability) -> bool {
    denied.name() == grant.name() && (*denied.target() == Target::Bare || denied.covers(grant))
}
