//! Wheels in a signature, a lock and a bill of materials, and the indexes that a policy allows.

use demiurge_harness::{Home, Probe, SigningKey, json};

use crate::index::{Index, wheel};
use crate::publishing::{Publishing, assert_says};

/// The package `p` needs `theirs`, which the index has in version 1.0, like `yours`.
fn home_and_index() -> (Home, Index) {
    let mut home = Home::new();
    let index = Index::of(&mut home);
    index.publish(&home, "theirs-1.0", &[]).publish(&home, "yours-1.0", &[]);
    let slot = home.output_source("p", &Probe::module("import theirs; return theirs.VERSION"), &["fs.read"]);
    home.recipe("p", json!({"dependencies": ["theirs"], "components": [slot]}));
    (home, index)
}

#[test]
fn a_signed_package_gets_the_wheels_that_were_signed_and_no_others() {
    let (home, index) = home_and_index();
    SigningKey::new(&home, "ours").sign(&home);
    index.publish(&home, "theirs-2.0", &[]);
    home.install("p", &[]);
    assert_eq!(home.probed().value(), "1.0");
    home.ok(&["package", "uninstall", "p"]);

    index.files.lock().unwrap().clear();
    index.publish_files(&home, "theirs-1.0-py3-none-any.whl", &[], json!({"theirs/__init__.py": "VERSION = 'other'"}));
    assert_says(&home.refused_install("p", &[]), &["SHA-256"]);
}

#[test]
fn a_sync_installs_the_locked_wheels_and_removes_the_rest() {
    let (home, index) = home_and_index();
    home.install("p", &[]);
    home.ok(&["deps", "add", "yours"]);
    let lock = home.write(home.root.join("lock"), &home.ok(&["package", "lock"])).display().to_string();
    index.publish(&home, "theirs-2.0", &[]).publish(&home, "yours-2.0", &[]);

    let mut other = Home::new();
    other.env("PIP_INDEX_URL", format!("{}/simple", index.server.url)).ok(&["deps", "add", "theirs"]);
    assert_says(&other.refused(&["package", "sync", &lock, "--check"]), &["your libraries", "theirs-2.0"]);
    other.ok(&["package", "sync", &lock, "--yes"]);
    other.ok(&["package", "sync", &lock, "--check"]);
    assert_eq!(other.probed().value(), "1.0");
    assert_eq!(crate::installed(&other), ["yours 1.0"]);
}

#[test]
fn an_index_that_the_policy_does_not_list_is_asked_nothing() {
    let (mut home, index) = home_and_index();
    home.package_policy(json!({"indexes": [format!("{}/html", index.server.url)]}));
    let (file, _) = wheel(&home, "mine-1.0-py3-none-any.whl", &[], json!({"mine.py": ""}));
    for said in [
        home.refused_install("p", &[]),
        home.refused(&["deps", "add", "yours"]),
        home.refused(&["deps", "add", file.to_str().unwrap()]),
    ] {
        assert_says(&said, &["`packages.indexes`", "policy.yaml"]);
    }
    assert_eq!(index.server.count(), 0);
    home.ok(&["deps", "add", "yours", "--index-url", &format!("{}/html", index.server.url)]);
}

fn home_with_everything() -> (Home, Index) {
    let (home, index) = home_and_index();
    SigningKey::new(&home, "ours").sign(&home);
    home.install("p", &[]);
    home.install("memory_basic", &[]);
    home.ok(&["deps", "add", "yours", "theirs"]);
    (home, index)
}

#[test]
fn a_bill_of_materials_lists_each_package_and_wheel_once() {
    let (home, index) = home_with_everything();
    let bill = home.json(&["package", "sbom"]);
    let components = bill["components"].as_array().unwrap();
    assert_eq!(Vec::from_iter(components.iter().map(|one| &one["name"])), ["p", "memory_basic", "theirs", "yours"]);
    assert_says(&components[0].to_string(), &["SHA256:", "fs.read", "assistant/agent/output/p/module.py"]);
    assert_eq!(components[2]["purl"], "pkg:pypi/theirs@1.0");
    assert_eq!(components[2]["hashes"][0]["content"], index.files.lock().unwrap()[0]["hashes"]["sha256"]);
    assert_eq!(
        bill["dependencies"][1],
        json!({"ref": components[0]["bom-ref"], "dependsOn": [components[2]["bom-ref"]]})
    );
}

#[test]
#[ignore = "needs CycloneDX's own library; run .ci/real-clients"]
fn the_cyclonedx_library_validates_and_reads_a_bill_of_materials() {
    const READ: &str = "\
import json
from cyclonedx.model.bom import Bom
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
text = open('bill.json').read()
assert (error := JsonStrictValidator(SchemaVersion.V1_6).validate_str(text)) is None, error
bill = Bom.from_json(json.loads(text))
assert bill.validate() and len(bill.components) == 4";
    let installed = std::env::var("DEMIURGE_TEST_CLIENTS").expect("run this through .ci/real-clients");
    let (home, _index) = home_with_everything();
    home.ok(&["package", "sbom", "--output", "bill.json"]);
    let output = home.program(format!("{installed}/bin/python")).args(["-c", READ]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
