//! The libraries that a package lists in its recipe.

use demiurge_harness::{Home, Probe, Value, json, tree};

use crate::index::Index;
use crate::publishing::{IDLE, Publishing, assert_says};

/// The libraries that the calling code can import, with their versions.
const SEEN: &str = "\
import importlib, importlib.util
return {name: importlib.import_module(name).VERSION for name in ['theirs', 'yours'] if importlib.util.find_spec(name)}";

fn home_and_index() -> (Home, Index) {
    let mut home = Home::new();
    let index = Index::of(&mut home);
    index.publish(&home, "theirs-1.0", &["below"]).publish(&home, "below-1.0", &[]).publish(&home, "yours-1.0", &[]);
    (home, index)
}

fn publish(home: &Home, id: &str, code: &str, dependencies: &[&str]) {
    home.recipe(id, json!({"dependencies": dependencies, "components": [home.output_source(id, code, &[])]}));
}

fn environments(home: &Home) -> usize {
    home.path.join("runtime/environments").read_dir().map_or(0, Iterator::count)
}

#[test]
fn the_preview_shows_each_wheel_and_consent_records_its_hash() {
    let (home, index) = home_and_index();
    publish(&home, "p", IDLE, &["theirs", "PyYAML"]);
    let hash = |at: usize| index.files.lock().unwrap()[at]["hashes"]["sha256"].as_str().unwrap().to_owned();
    let before = tree(&home.path);
    assert_says(&home.preview("p", &[]), &["theirs 1.0", "below 1.0", &hash(0), &hash(1)]);
    assert!(tree(&home.path) == before);
    home.install("p", &[]);
    assert_says(&home.read(home.path.join("runtime/consent.json")), &[&hash(0), &hash(1)]);
}

#[test]
fn a_package_sees_only_its_own_libraries_and_nobody_else_sees_them() {
    let (home, _index) = home_and_index();
    home.ok(&["deps", "add", "yours"]);
    publish(&home, "p", &Probe::module(SEEN), &["theirs"]);
    home.install("p", &[]);
    assert_eq!(home.probed().value(), json!({"theirs": "1.0"}));

    home.ok(&["package", "uninstall", "p"]);
    publish(&home, "p", IDLE, &["theirs"]);
    home.install("p", &[]);
    home.publish_probe("plain", SEEN, &[]);
    home.install("plain", &[]);
    assert_eq!(home.probed().value(), json!({"yours": "1.0"}));
    home.ok(&["package", "uninstall", "plain"]);
    assert_eq!(home.probe(SEEN, &[]).value(), json!({"yours": "1.0"}));
}

#[test]
fn packages_with_the_same_wheels_share_an_environment_until_the_last_goes() {
    let (home, _index) = home_and_index();
    publish(&home, "p", IDLE, &["theirs"]);
    publish(&home, "q", &Probe::module(SEEN), &["below", "theirs==1.0"]);
    home.install("p", &[]);
    home.install("q", &[]);
    assert_eq!(environments(&home), 1);
    home.ok(&["package", "uninstall", "p"]);
    assert_eq!(home.probed().value(), json!({"theirs": "1.0"}));
    home.ok(&["package", "uninstall", "q"]);
    assert!(environments(&home) == 0 && tree(home.path.join("runtime/wheels")).is_empty());
}

#[test]
fn an_upgrade_keeps_its_pins_until_the_recipe_rules_them_out_and_shows_what_is_new() {
    let (home, index) = home_and_index();
    publish(&home, "p", &Probe::module(SEEN), &["theirs"]);
    home.install("p", &[]);
    index.publish(&home, "theirs-2.0", &["below"]);
    let new = || -> Vec<Value> {
        let report = home.json(&["package", "upgrade", "p", "--yes"]);
        report["libraries"].as_array().unwrap().iter().map(|one| one["new"].clone()).collect()
    };
    assert_eq!(new(), [false, false]);
    publish(&home, "p", &Probe::module(SEEN), &["theirs>=2"]);
    home.refused(&["package", "upgrade", "p"]);
    assert_eq!(home.probed().value(), json!({"theirs": "1.0"}));
    assert_eq!(new(), [false, true]);
    assert_eq!((home.probed().value(), environments(&home)), (json!({"theirs": "2.0"}), 1));

    // A revision holds no consent, so going back to one brings back no wheel.
    home.ok(&["core", "rollback"]);
    assert_eq!(home.probed().value(), json!({"theirs": "2.0"}));
}

#[test]
fn a_lost_environment_is_reported_and_an_upgrade_repairs_it_without_the_index() {
    let (home, index) = home_and_index();
    publish(&home, "p", &format!("import theirs\n{}", Probe::module(SEEN)), &["theirs"]);
    home.install("p", &[]);
    // A change to the operator's libraries must not prune the package's wheels.
    home.ok(&["deps", "add", "yours"]);
    std::fs::remove_dir_all(home.path.join("runtime/environments")).unwrap();
    for command in ["doctor", "build"] {
        assert_says(&home.cli(&[command]).printed(), &["theirs", "demiurge package upgrade p"]);
    }
    let asked = index.server.count();
    home.ok(&["package", "upgrade", "p", "--yes"]);
    assert_eq!((home.probed().value(), index.server.count()), (json!({"theirs": "1.0"}), asked));
}

#[test]
fn build_and_doctor_name_a_library_that_the_operator_has_not_added() {
    let (home, _index) = home_and_index();
    home.slot("input", "needy", "import yours\ndef process(ctx): pass\n");
    for command in ["build", "doctor"] {
        let done = home.cli(&[command]);
        assert_eq!(done.code, 1);
        assert_says(&done.printed(), &["yours", "demiurge deps add"]);
    }
    home.ok(&["deps", "add", "yours"]);
    home.ok(&["doctor"]);
}

#[test]
fn a_backup_brings_a_packages_libraries_back() {
    let (home, _index) = home_and_index();
    publish(&home, "p", &Probe::module(SEEN), &["theirs"]);
    home.install("p", &[]);
    let archive = home.root.join("home.tar.zst");
    home.ok(&["backup", archive.to_str().unwrap()]);
    home.ok(&["package", "uninstall", "p"]);
    home.ok(&["restore", archive.to_str().unwrap(), "--yes"]);
    assert_eq!(home.probed().value(), json!({"theirs": "1.0"}));
}

#[test]
fn its_cases_see_its_libraries_in_the_repository_and_once_installed() {
    let (home, _index) = home_and_index();
    publish(&home, "p", "import theirs\ndef process(ctx):\n    assert theirs.VERSION == '1.0'\n", &["theirs"]);
    let cases =
        home.source("output/p/cases.yaml", "schema_version: 1\ncases: [{name: imports, expect: {status: ok}}]\n");
    let folder = cases.parent().unwrap().to_str().unwrap();
    home.ok(&["slot", "test", folder]);
    assert_eq!(environments(&home), 0);
    home.install("p", &[]);
    home.ok(&["slot", "test", folder]);
    home.ok(&["slot", "test", "p"]);
    home.ok(&["slot", "run", "p"]);
}

#[test]
fn dependencies_that_cannot_be_had_refuse_the_install_and_change_nothing() {
    let (home, index) = home_and_index();
    index.publish_files(&home, "rival-1.0-py3-none-any.whl", &[], json!({"below/__init__.py": "other"}));
    let refusals = [
        ("absent", "has no package absent"),
        ("./x-1.0-py3-none-any.whl", "not a file or a URL"),
        (&*format!("x @ {}/files/x.zip", index.server.url), "not a file or a URL"),
        ("x=1", "the dependency `x=1` cannot be used"),
        ("rival", "a different file at below/__init__.py"),
    ];
    for (dependency, reason) in refusals {
        publish(&home, "p", IDLE, &["theirs", dependency]);
        assert_says(&home.refused_install("local/p", &[]), &[reason]);
    }
    assert_eq!(environments(&home), 0);
}
