use std::fs;

use demiurge_harness::{Home, tree};

use crate::assert_has;

#[test]
fn a_new_home_is_healthy_and_is_left_as_it_is() {
    let home = Home::new();
    let before = tree(&home.path);
    assert_eq!(home.json(&["doctor"])["ok"], true);
    assert_has(&home.ok(&["doctor"]), "demiurge setup");
    assert_eq!(tree(&home.path), before);
}

#[test]
fn a_faulty_core_and_a_damaged_history_are_both_reported() {
    let home = Home::new();
    home.write("agent/pipelines.yaml", "input: {serial: [nowhere]}");
    fs::remove_dir_all(home.path.join(".core.git/objects/pack")).unwrap();
    let output = home.cli(&["doctor", "--json"]);
    assert_eq!((output.code, &output.json()["ok"]), (1, &false.into()));
    let findings = output.json()["findings"].as_array().unwrap().clone();
    let mut errors: Vec<_> = findings.iter().filter(|one| one["level"] == "error").map(|one| &one["subject"]).collect();
    errors.dedup();
    assert_eq!(errors, ["cores", "revisions"]);
}
