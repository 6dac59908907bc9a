//! Turns what a package's manifests ask, and the operator's `--grant` and `--deny`, into its entry in the record.

use std::sync::Arc;

use demiurge_grants::{Capability, Grants, Target};
use demiurge_surface::consent::{Consent, Kind, Ledger, PackageRecord, hash_bytes, is_within, server_hash};
use demiurge_surface::{Component, Core, yaml};

use crate::error::{Result, refuse};
use crate::stage::Stage;
use crate::{Operation, Preview};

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

/// Returns `ledger` with consent to `record` as the stage has it, and describes that consent in `preview`.
pub(crate) fn give(
    stage: &Stage<'_>,
    operation: &Operation,
    mut ledger: Ledger,
    mut record: PackageRecord,
    preview: &mut Preview,
) -> Result<Ledger> {
    let cast = Cast::load(stage, &record)?;
    let asked: Grants =
        cast.own.iter().flat_map(|core| code(&record, core)).flat_map(|(_, asked)| held(&asked)).collect();
    adjust(&mut record, operation, &asked)?;

    let mut consents = std::collections::BTreeMap::new();
    for core in &cast.own {
        for (component, asked) in code(&record, core) {
            let is_denied = |grant: &Capability| record.denied.iter().any(|denied| withholds(denied, grant));
            let (withheld, granted) = held(&asked).into_iter().partition(is_denied);
            let auto_approval = component.authority.auto_approval;
            consents.insert(
                format!("{}/{}", core.id, component.path),
                Consent { granted, withheld, auto_approval, ..Consent::default() },
            );
        }
        for server in core.mcp_servers.iter().filter(|server| owns(&record, core, &server.path)) {
            let consent = Consent {
                server: Some(server_hash(&yaml::read(&core.root.join(&server.path))?)),
                variables: Some(server.manifest.variables().into_iter().map(String::from).collect()),
                ..Consent::default()
            };
            consents.insert(format!("{}/{}", core.id, server.path), consent);
        }
    }
    (record.consents, record.approved) = (consents, true);
    preview.describe(&record, &cast, ledger.find(&record.package));
    preview.content = hash_bytes(serde_json::json!(record.components).to_string().as_bytes());

    match ledger.packages.iter_mut().find(|other| other.package == record.package) {
        Some(old) => *old = record.clone(),
        None => ledger.packages.push(record.clone()),
    }
    // Only under the new record does the loader apply the rules for packages, such as where an entrypoint may lie.
    let own: Vec<&str> = record.components.iter().map(|component| component.path.as_str()).collect();
    for id in cores(&record) {
        stage.expect_sound(&stage.load(id, &ledger)?, &own)?;
    }
    Ok(ledger)
}

fn held(grants: &Grants) -> Vec<Capability> {
    grants.iter().cloned().collect()
}

/// Applies `--deny` and then `--grant`. A `--deny` that would leave the package able to do the thing is refused.
fn adjust(record: &mut PackageRecord, operation: &Operation, asked: &Grants) -> Result<()> {
    let is_denied =
        |grant: &Capability| operation.deny.iter().chain(&record.denied).any(|denied| withholds(denied, grant));
    for denied in &operation.deny {
        let remaining = asked.iter().filter(|grant| !is_denied(grant)).chain(&operation.grant);
        if let Some(wider) = remaining.into_iter().find(|grant| grant.covers(denied)) {
            refuse!(
                "`--deny {denied}` would have no effect beside `{wider}`; deny that, and `--grant` what you want of it"
            );
        }
        if !asked.iter().chain(&record.added).any(|grant| withholds(denied, grant)) {
            let asks: Vec<String> = asked.iter().map(|grant| format!("`{grant}`")).collect();
            let asks = if asks.is_empty() { "nothing".to_owned() } else { asks.join(", ") };
            refuse!("`--deny {denied}` matches nothing: the package asks for {asks}");
        }
    }
    record.added.retain(|grant| !operation.deny.iter().any(|denied| withholds(denied, grant)));
    record.denied.extend(operation.deny.iter().cloned());
    record.denied.retain(|denied| !operation.grant.contains(denied));
    record.added.extend(operation.grant.iter().cloned());
    Ok(())
}
