//! Turns what a package's manifests ask, and the operator's `--grant` and `--deny`, into its entry in the record.

use demiurge_grants::{Capability, Grants, Name};
use demiurge_surface::consent::{
    Authority, ComponentRecord, Consent, Kind, Ledger, PackageRecord, PackageRef, TrustLevel, hash_bytes, server_hash,
};
use demiurge_surface::{Home, Policy, files, yaml};

use crate::consent::{Cast, code, cores, owns, withholds};
use crate::error::{Error, Result, refuse};
use crate::operation::Effects;
use crate::stage::Stage;
use crate::{Catalog, Operation, Preview, drift, target, undeclared};

pub(crate) fn plan(home: &Home, operation: &Operation, ledger: Ledger) -> Result<(Preview, Effects)> {
    let old = operation.installed(&ledger)?;
    let mut record = as_found(home, operation, &ledger)?;
    if record.components.is_empty() {
        refuse!("nothing is left of `{}`; run `demiurge package uninstall --force-drift` on it", old.package);
    }
    let mut preview = Preview::new(operation.action, &old.package);
    preview.drift = drift::of(home, &old);
    record.edited |= !old.approved || !preview.drift.is_empty();
    if let Err(cause) = Policy::load()?.admit_installed(&record, &home.agents_dir()) {
        return Err(Error::Barred(format!("`{}` cannot be approved, since {cause}", old.package)));
    }
    preview.name_signer(record.signer());
    if record.edited && old.signer().is_some() {
        preview.warnings.push("Its signature does not cover these edits, so it will count as unsigned.".into());
    }
    let configs = record.components.iter().map(|one| home.agents_dir().join(&one.path).join("config.yaml"));
    let configs: Vec<Vec<u8>> =
        configs.filter_map(|path| files::read_exact(&path).ok().map(String::into_bytes)).collect();

    let repository = Catalog::of(home)?.open(&old.package.repository);
    let trust = repository.map_or(TrustLevel::Untrusted, |repository| repository.trust());
    // An old package goes on as it did, until the operator says whether it may be in private sessions.
    let decides = operation.grant.iter().chain(&operation.deny).any(|one| one.name() == Name::ConversationPrivate);
    if decides || !old.approved || old.trust != TrustLevel::PredatesMarks {
        record.trust = trust;
    }

    if !old.approved {
        add_undeclared(home, operation, &mut record, &mut preview);
    }

    let stage = Stage::new(home, &cores(&record), Vec::new())?;
    let ledger = grant_consent(&stage, operation, ledger, record, &mut preview)?;
    preview.suggest_hosts(&configs);
    // Trust in a repository covers what came from it, and not what the files have become since.
    preview.needs_consent = !(trust == TrustLevel::Trusted && old.approved && preview.drift.is_empty());
    Ok((preview, Effects { ledger, ..Effects::default() }))
}

/// The first approval of a package from the Python Demiurge covers what it needs, since it could not declare that.
fn add_undeclared(home: &Home, operation: &Operation, record: &mut PackageRecord, preview: &mut Preview) {
    let lacking = undeclared::lacking(home, record);
    let kept = lacking.iter().filter(|grant| !operation.deny.iter().any(|denied| withholds(denied, grant)));
    let flags: String = kept.map(|grant| format!(" --grant {grant}")).collect();
    if !flags.is_empty() {
        preview.notes.push(format!(
            "It was made for the Python Demiurge, and its settings need more than it declares. So this approval \
             includes{flags}; --deny withholds one."
        ));
    }
    record.added.extend(lacking);
}

/// The package's record with the components that it has now: without those that are gone, and with any that were moved.
pub(crate) fn as_found(home: &Home, operation: &Operation, ledger: &Ledger) -> Result<PackageRecord> {
    let core = home.load_core(&operation.core)?;
    let consent = ledger.for_core(&core.id, &core.root);
    let is_it = |owner: &PackageRef| owner.id == operation.id();
    let unrecorded = |path: &str| ledger.holders(path).next().is_none();

    let mut strays: Vec<(Kind, String, PackageRef)> = Vec::new();
    if let Some(owner) = &core.packaged {
        strays.extend((is_it(owner) && unrecorded(&core.id)).then(|| (Kind::Core, core.id.clone(), owner.clone())));
    } else {
        for kind in Kind::all() {
            let Some(root) = target::root(kind, &core) else { continue };
            for entry in core.root.join(&root).read_dir().into_iter().flatten().flatten() {
                let inside = format!("{root}/{}", entry.file_name().to_string_lossy());
                let path = format!("{}/{inside}", core.id);
                let owner = consent.owner(&inside).filter(|owner| is_it(owner) && unrecorded(&path));
                strays.extend(owner.map(|owner| (kind, path, owner)));
            }
        }
        strays.sort();
    }

    let mut record = match (operation.installed(ledger), strays.first()) {
        (Err(_), Some((_, _, owner))) => PackageRecord::unapproved(owner.clone(), Vec::new()),
        (installed, _) => installed?,
    };
    let recorded = record.components.iter().map(|one| (one.id.clone(), one.kind, one.path.clone()));
    let moved =
        strays.into_iter().map(|(kind, path, _)| (path.rsplit('/').next().unwrap_or_default().into(), kind, path));
    let hashed = recorded.chain(moved).filter_map(|(id, kind, path): (String, Kind, String)| {
        Some(ComponentRecord { files: kind.hash_files(&home.agents_dir().join(&path)).ok()?, id, kind, path })
    });
    record.components = hashed.collect();
    Ok(record)
}

/// Returns `ledger` with consent to `record` as the stage has it, and describes that consent in `preview`.
pub(crate) fn grant_consent(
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
            let Authority { auto_approval, guarded, labels, .. } = component.authority.clone();
            consents.insert(
                format!("{}/{}", core.id, component.path),
                Consent { granted, withheld, auto_approval, guarded, labels, ..Consent::default() },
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
    let budget = stage.home.config()?.limits.package_budget(&record.package.id, record.daily_tokens);
    preview.describe(&record, &cast, ledger.find(&record.package), Some(budget));
    preview.describe_libraries(&record, ledger.find(&record.package));
    let content = serde_json::json!(record.components).to_string() + &record.environment().unwrap_or_default();
    preview.content = hash_bytes(content.as_bytes());

    match ledger.packages.iter_mut().find(|other| other.package == record.package) {
        Some(old) => *old = record.clone(),
        None => ledger.packages.push(record.clone()),
    }
    // Only under the new record does the loader apply the rules for packages, such as where an entrypoint may lie.
    let own: Vec<&str> = record.components.iter().map(|component| component.path.as_str()).collect();
    let mut trust = None;
    for id in cores(&record) {
        let core = stage.load(id, &ledger)?;
        stage.expect_sound(&core, &own)?;
        trust =
            trust.or_else(|| core.packages().into_iter().find(|one| one.package() == Some(&record.package)).cloned());
    }
    preview.describe_standing(&trust.unwrap_or_default());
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
        // Withholding this one brings an old package under the marks, though it never asked for it.
        let is_always_apt = denied.name() == Name::ConversationPrivate;
        if !is_always_apt && !asked.iter().chain(&record.added).any(|grant| withholds(denied, grant)) {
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
