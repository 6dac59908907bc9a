//! All that is installed in a home, as a CycloneDX 1.6 bill of materials.

use std::collections::BTreeMap;

use demiurge_surface::Home;
use demiurge_surface::consent::{PackageRecord, WheelRecord};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::drift;
use crate::error::Result;
use crate::operation::current_ledger;
use crate::wheels::Environment;

const PROGRAM: &str = "demiurge";
/// What a package URL may not have as it is.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The packages of every core with their files and wheels, and the operator's libraries.
pub fn bill_of_materials(home: &Home) -> Result<Value> {
    let (records, own) = (current_ledger(home)?.packages, Environment::of(home).lock()?.records());
    let wheels = records.iter().flat_map(|record| &record.wheels).chain(&own);
    let wheels: BTreeMap<String, &WheelRecord> = wheels.map(|wheel| (wheel_ref(wheel), wheel)).collect();
    let packages = records.iter().map(|record| package(home, record));
    let components: Vec<Value> = packages.chain(wheels.into_values().map(library)).collect();

    let needs = |name: String, needed: Vec<String>| json!({"ref": name, "dependsOn": needed});
    let direct = records.iter().map(package_ref).chain(own.iter().map(wheel_ref)).collect();
    let mut dependencies = vec![needs(PROGRAM.into(), direct)];
    dependencies.extend(records.iter().map(|one| needs(package_ref(one), one.wheels.iter().map(wheel_ref).collect())));

    let version = env!("CARGO_PKG_VERSION");
    Ok(json!({
        "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid::Uuid::new_v4().urn().to_string(),
        "version": 1,
        "metadata": {
            "timestamp": format!("{:.0}", jiff::Timestamp::now()),
            "tools": {"components": [{"type": "application", "name": PROGRAM, "version": version}]},
            "component": {"type": "application", "bom-ref": PROGRAM, "name": PROGRAM, "version": version},
        },
        "components": components,
        "dependencies": dependencies,
    }))
}

fn package_ref(record: &PackageRecord) -> String {
    format!("package:{}/{}", record.package.core, record.package)
}

fn wheel_ref(wheel: &WheelRecord) -> String {
    format!("wheel:{}:{}", wheel.file, wheel.sha256)
}

fn package(home: &Home, record: &PackageRecord) -> Value {
    let (source, signer) = (record.source.as_ref(), record.signer());
    let facts = [
        ("core", Some(record.package.core.clone())),
        ("repository", source.and_then(|source| source.location.clone())),
        ("recipe-sha256", source.map(|source| source.recipe.clone())),
        ("signer", signer.and_then(|signer| signer.name.clone())),
        ("signer-key", signer.map(|signer| signer.key.clone())),
        ("approved", Some(record.approved.to_string())),
        ("edited", Some((record.edited || !drift::of(home, record).is_empty()).to_string())),
    ];
    let grants = record.grants();
    let facts = facts.into_iter().chain(grants.iter().map(|grant| ("grant", Some(grant.to_string()))));
    let properties =
        facts.filter_map(|(name, value)| Some(json!({"name": format!("demiurge:{name}"), "value": value?})));
    let mut package = json!({
        "type": "library",
        "bom-ref": package_ref(record),
        "group": record.package.repository,
        "name": record.package.id,
        "properties": properties.collect::<Vec<_>>(),
        "components": files(home, record),
    });
    // A recipe has no version of its own.
    if let Some(commit) = source.and_then(|source| source.commit.as_deref()) {
        package["version"] = commit.into();
    }
    package
}

/// A package's files as they are on disk, edited or not, by their paths under `agents/`.
fn files(home: &Home, record: &PackageRecord) -> Vec<Value> {
    let mut files = Vec::new();
    for component in &record.components {
        for (name, hash) in component.kind.hash_files(&home.agents_dir().join(&component.path)).unwrap_or_default() {
            let path = format!("{}/{name}", component.path);
            // A link has no content to hash.
            let hashes = Vec::from_iter(hex::decode(&hash).ok().map(|_| json!({"alg": "BLAKE3", "content": hash})));
            files.push(json!({"type": "file", "name": path.trim_end_matches('/'), "hashes": hashes}));
        }
    }
    files
}

fn library(wheel: &WheelRecord) -> Value {
    let [name, version] = [&wheel.name, &wheel.version].map(|text| utf8_percent_encode(text, ESCAPED));
    json!({
        "type": "library",
        "bom-ref": wheel_ref(wheel),
        "name": wheel.name,
        "version": wheel.version,
        "purl": format!("pkg:pypi/{name}@{version}"),
        "hashes": [{"alg": "SHA-256", "content": wheel.sha256}],
        "properties": [{"name": "demiurge:wheel", "value": wheel.file}],
    })
}
