//! Works out how a package leaves the record: with its files, or leaving them to the operator.

use std::path::Path;

use demiurge_surface::consent::{ComponentRecord, Ledger, MARKER, PackageRecord, PackageRef, TrustLevel};
use demiurge_surface::manifest::PipelinesManifest;
use demiurge_surface::{Home, Policy, edit, files, yaml};

use crate::error::{Error, Result};
use crate::operation::{Effects, Step};
use crate::preview::{Change, Fate};
use crate::stage::Stage;
use crate::text::inert;
use crate::{Operation, Preview, approve, consent, drift, leftovers, provenance};

pub(crate) fn plan(home: &Home, operation: &Operation, mut ledger: Ledger) -> Result<(Preview, Effects)> {
    let record = operation.installed(&ledger)?;
    let (core, mut preview) = (&operation.core, Preview::new(operation.action, &record.package));
    let mut leaving = record.clone();
    leaving.components.retain(|component| fate(&ledger, &record.package, component) == Fate::Remove);
    preview.drift = drift::discard(home, &leaving, operation.force_drift)?;
    let change = |one: &ComponentRecord| Change::new(core, one.kind, &one.path, fate(&ledger, &record.package, one));
    preview.changes = record.components.iter().map(change).collect();

    // The core is not loaded, since a package must be removable from a core that it has broken.
    let mut first = Vec::new();
    if let Some(inside) = leaving.components.iter().find_map(pipelines_of) {
        let path = home.agents_dir().join(&inside);
        let before = files::read_exact(&path)?;
        let order = leaving.components.iter().try_fold(before.clone(), |text, one| unlist(&path, text, one))?;
        preview.warnings.extend(silencing(&path, &before, &order));
        first.push(Step::File(inside, order.into_bytes()));
    }
    first.extend(leaving.components.iter().rev().map(|component| Step::Remove(component.path.clone())));
    first.push(provenance::update(home, core, &record.package.id, None)?);
    first.extend(leftovers::clear(home, core, &leaving.components, &mut preview));

    preview.notes.push("What it wrote in the core's data folders, the workspace or its own folder stays.".into());
    ledger.packages.retain(|other| other.package != record.package);
    preview.removed_secrets = record.secrets.into_iter().map(|secret| secret.key).collect();
    let forget = preview.removed_secrets.clone();
    Ok((preview, Effects { first, ledger, forget, ..Effects::default() }))
}

/// The path under `agents/` of the `pipelines.yaml` that lists a component, if it is a slot.
pub(crate) fn pipelines_of(component: &ComponentRecord) -> Option<String> {
    let surface = component.path.rsplitn(3, '/').nth(2).filter(|_| component.kind.is_slot())?;
    Some(format!("{surface}/pipelines.yaml"))
}

/// What becomes of a component that `package` gives up.
pub(crate) fn fate(ledger: &Ledger, package: &PackageRef, component: &ComponentRecord) -> Fate {
    let shared = ledger.holders(&component.path).any(|(holder, _)| holder.package != *package);
    if shared { Fate::Share } else { Fate::Remove }
}

/// The text of `pipelines.yaml` without `component`, if that is a slot and is listed.
pub(crate) fn unlist(path: &Path, text: String, component: &ComponentRecord) -> Result<String> {
    let (Some(phase), Some((_, id))) = (component.kind.phase(), component.path.rsplit_once('/')) else {
        return Ok(text);
    };
    let pipelines: PipelinesManifest = yaml::parse(path, &text)?;
    let listed = demiurge_grants::Lane::ALL.iter().any(|lane| pipelines.ids(phase, *lane).iter().any(|one| one == id));
    Ok(if listed { edit::remove_slot(path, &text, phase, id)? } else { text })
}

/// The warning for an edit of `pipelines.yaml` that takes out its last output slot.
pub(crate) fn silencing(path: &Path, before: &str, after: &str) -> Option<String> {
    let silence = |text: &str| yaml::parse::<PipelinesManifest>(path, text).ok()?.silence();
    silence(after).filter(|_| silence(before).is_none()).map(|warning| format!("After this, {warning}."))
}

pub(crate) fn plan_adoption(home: &Home, operation: &Operation, mut ledger: Ledger) -> Result<(Preview, Effects)> {
    let core = &operation.core;
    let mut record = approve::as_found(home, operation, &ledger)?;
    let package = record.package.clone();
    let policy = Policy::load()?;
    // The operator's own code is out of reach of a revocation, so adopting would be a way around the list of signers.
    let listing = policy.signers().next().map(|list| list.policy.display());
    let listing = listing.map(|file| format!("the policy {file} admits only signed packages"));
    let stopped = || policy.admit_installed(&record, &home.agents_dir()).err().map(|cause| cause.to_string());
    if let Some(cause) = listing.or_else(stopped) {
        return Err(Error::Barred(format!("`{package}` cannot become your own code, since {cause}")));
    }
    let mut preview = Preview::new(operation.action, &package);
    preview.needs_consent = true;
    for one in &record.components {
        let fate = if fate(&ledger, &package, one) == Fate::Share { Fate::Share } else { Fate::Keep };
        preview.changes.push(Change::new(core, one.kind, &one.path, fate));
    }
    record.components.retain(|component| fate(&ledger, &package, component) == Fate::Remove);
    preview.notes = losses(&record);

    // The operator's own code holds whatever its manifests ask, so that is what the operator is shown.
    let asking = PackageRecord::unapproved(package.clone(), record.components.clone());
    let asking = PackageRecord { trust: TrustLevel::Trusted, ..asking };
    let stage = Stage::new(home, &consent::cores(&asking), Vec::new())?;
    preview.describe(&asking, &consent::Cast::load(&stage, &asking)?, None, None);
    preview
        .warnings
        .push("As your own code, it will hold whatever its manifests ask from now on, with no review.".into());
    preview.warnings.push("As your own code, it will run in private sessions, and its words will be trusted.".into());

    let folders = record.components.iter().filter(|component| !component.kind.is_file());
    let mut first: Vec<Step> = folders.map(|folder| Step::Remove(format!("{}/{MARKER}", folder.path))).collect();
    first.push(provenance::update(home, core, &package.id, None)?);
    ledger.packages.retain(|other| other.package != package);
    Ok((preview, Effects { first, ledger, ..Effects::default() }))
}

/// What a package had from the record alone, and so loses when it is adopted.
fn losses(record: &PackageRecord) -> Vec<String> {
    let added =
        record.added.iter().map(|grant| format!("The added grant {grant} ends. Put it in a manifest to keep it."));
    let secrets = record.secrets.iter().map(|secret| {
        format!(
            "The secret option {} is no longer swapped in. Give the code a `secret.use` grant instead.",
            secret.option
        )
    });
    let names: Vec<&str> = record.wheels.iter().map(|wheel| wheel.name.as_str()).collect();
    let libraries = (!names.is_empty()).then(|| {
        format!("It will see your libraries in place of its own: {}. `demiurge deps add` adds them.", names.join(", "))
    });
    added.chain(secrets).chain(libraries).map(|note| inert(&note)).collect()
}
