//! Drift, upgrades and removal.

use demiurge_harness::*;

use crate::publishing::*;

const HOLDS: &str = "return [ctx.capability.can(c) for c in ('fs.read', 'state.core.read', 'skill.activate')]";

#[test]
fn an_edit_is_drift_that_keeps_its_grants_and_is_not_lost_unasked() {
    let home = Home::new();
    home.publish_probe("edited", HOLDS, &["fs.read"]);
    home.install("edited", &[]);
    home.write("agent/output/edited/__pycache__/module.pyc", "litter");
    assert_eq!(home.json(&["package", "list"])["installed"][0]["drift"], json!([]));

    home.write("agent/output/edited/module.py", &(Probe::module(HOLDS) + "# mine\n"));
    assert_eq!(home.probed().value(), json!([true, false, false]));
    home.ok(&["init", "--check"]);
    assert_says(&home.ok(&["package", "list"]), &["agent/output/edited/module.py (edited)"]);
    assert_says(&home.ok(&["package", "uninstall", "edited", "--preview"]), &["Edits that this loses"]);
    for command in ["uninstall", "upgrade"] {
        assert_says(&home.refused(&["package", command, "edited", "--yes"]), &["module.py (edited)", "--force-drift"]);
    }
    home.ok(&["package", "uninstall", "edited", "--force-drift"]);
    assert!(!home.core.join("agent/output/edited").exists());
}

#[test]
fn an_upgrade_needs_fresh_consent_and_keeps_the_operators_choices() {
    let home = Home::new();
    home.publish_probe("grower", HOLDS, &["fs.read"]);
    home.install("grower", &["--deny", "fs.read", "--grant", "skill.activate"]);
    home.edit("agent/pipelines.yaml", |order| order["output"]["serial"] = json!(["grower", "base_output"]));

    home.publish_probe("grower", &format!("'version two'\n{HOLDS}"), &["fs.read", "state.core.read"]);
    assert_eq!(home.probed().value(), json!([false, false, true]));
    assert_says(
        &home.refused(&["package", "upgrade", "grower"]),
        &["replace agent/output/grower", "+ new: read", "--yes"],
    );
    assert!(!home.read("agent/output/grower/module.py").contains("version two"));
    home.ok(&["package", "upgrade", "grower", "--yes"]);
    assert_eq!(home.probed().value(), json!([false, true, true]));
    assert_eq!(home.yaml("agent/pipelines.yaml")["output"]["serial"], json!(["grower", "base_output"]));
}

#[test]
fn an_upgrade_removes_the_components_that_the_recipe_dropped() {
    let home = Home::new();
    home.recipe("moving", json!({"components": [home.output_source("old", IDLE, &[])]}));
    home.install("moving", &[]);
    home.recipe("moving", json!({"components": [home.output_source("new", IDLE, &[])]}));
    home.ok(&["package", "upgrade", "moving", "--yes"]);
    assert!(!home.core.join("agent/output/old").exists());
    assert_eq!(home.yaml("agent/pipelines.yaml")["output"]["serial"], json!(["base_output", "new"]));
    home.ok(&["init", "--check"]);
}

#[test]
fn a_package_can_be_removed_from_a_core_that_no_longer_loads() {
    let home = Home::new();
    home.install("context_reseed", &[]);
    std::fs::remove_dir_all(home.core.join("agent/output/context_reseed_output")).unwrap();
    home.refused(&["init", "--check"]);
    home.ok(&["package", "uninstall", "builtin/context_reseed", "--force-drift"]);
    home.ok(&["init", "--check"]);
}

#[test]
fn installing_twice_or_naming_nothing_says_what_to_do() {
    let home = Home::new();
    home.install("memory_basic", &[]);
    assert_says(&home.refused_install("memory_basic", &[]), &["already installed", "package upgrade"]);
    assert_says(&home.refused_install("context_resede", &[]), &["did you mean `context_reseed`?"]);
    assert_says(&home.refused(&["package", "uninstall", "memory_basci"]), &["did you mean `memory_basic`?"]);
    assert_says(&home.refused(&["package", "list", "--core", "asistant"]), &["did you mean `assistant`?"]);
    assert_says(&home.refused_install("context_reseed", &["--core", "asistant"]), &["did you mean `assistant`?"]);
}

#[test]
fn an_install_is_a_revision_of_its_own() {
    let home = Home::new();
    home.write("agent/SOUL.md", "Edited by hand.\n");
    let revision = home.json(&["package", "install", "memory_basic"])["revision"].as_str().unwrap().to_owned();
    let mut git = home.program("git");
    git.arg("--git-dir").arg(home.path.join(".core.git")).args(["show", "--name-only", &revision]);
    let shown = String::from_utf8(git.output().unwrap().stdout).unwrap();
    assert_says(&shown, &["Install package builtin/memory_basic", "agent/tools/memory/module.py"]);
    assert!(!shown.contains("SOUL.md"), "{shown}");
}

#[test]
fn an_upgrade_is_a_revision_of_its_own_however_soon_it_follows() {
    let home = Home::new();
    let revision = |action| home.json(&["package", action, "context_reseed"])["revision"].clone();
    let revisions = ["install", "upgrade", "upgrade", "upgrade", "upgrade"].map(revision);
    assert!(revisions.windows(2).all(|pair| pair[0] != pair[1]), "{revisions:?}");
}

/// Goes back one revision, with the token if the review asks for one.
fn roll_back(home: &Home) {
    if let Some(token) = home.cli(&["core", "rollback", "--json"]).json()["token"].as_str() {
        home.cli(&["core", "rollback", "--token", token]);
    }
}

#[test]
fn a_package_whose_install_was_rolled_back_can_be_put_back() {
    let home = Home::new();
    home.publish_probe("back", HOLDS, &["fs.read"]);
    home.install("back", &[]);
    for command in [&["install"][..], &["upgrade", "--force-drift"]] {
        roll_back(&home);
        assert!(!home.core.join("agent/output/back").exists());
        home.ok(&[&["package"], command, &["back", "--yes"]].concat());
        assert_eq!(home.probed().value(), json!([true, false, false]));
    }
}

#[test]
fn rolling_an_uninstall_back_restores_the_files_and_not_the_grants() {
    let home = Home::new();
    home.publish_probe("back", HOLDS, &["fs.read"]);
    home.install("back", &[]);
    home.ok(&["package", "uninstall", "back"]);
    roll_back(&home);
    assert_eq!(home.probed().value(), json!([false, false, false]));
    home.ok(&["package", "approve", "back", "--yes"]);
    assert_eq!(home.probed().value(), json!([true, false, false]));
}
