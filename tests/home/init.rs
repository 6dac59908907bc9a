use std::fs;

use demiurge_harness::{Home, json, tree};
use insta::assert_snapshot;

#[test]
fn init_creates_a_home_that_passes_its_check() {
    let home = Home::empty();
    assert!(home.ok(&["init"]).contains("demiurge --provider fake"));
    let report = home.json(&["init", "--check"]);
    assert_eq!((&report["ok"], &report["faults"], &report["warnings"]), (&json!(true), &json!([]), &json!([])));
    assert_eq!(report["cores"], json!(["assistant", "evolver"]));
}

#[test]
fn init_again_keeps_what_the_operator_changed() {
    let home = Home::new();
    home.write("agent/SOUL.md", "Mine.");
    let (agents, config) = (tree(home.path.join("agents")), home.read(home.path.join("config.yaml")));
    assert_eq!(home.json(&["init"])["created"], json!([]));
    assert_eq!((tree(home.path.join("agents")), home.read(home.path.join("config.yaml"))), (agents, config));
}

#[test]
fn the_home_is_the_flag_then_the_variable_then_the_users_own() {
    let mut home = Home::empty();
    let located = |home: &Home, flags: &[&str]| {
        let output =
            home.program(demiurge_harness::binary()).args(["init", "--check", "--json"]).args(flags).output().unwrap();
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["home"].clone()
    };
    assert_eq!(located(&home, &[]), json!(home.root.join("user/.demiurge")));
    home.env("DEMIURGE_HOME", "~/variable");
    assert_eq!(located(&home, &[]), json!(home.root.join("user/variable")));
    assert_eq!(located(&home, &["--home", "flag"]), json!(home.root.join("flag")));
}

#[test]
fn the_check_writes_nothing() {
    let absent = Home::empty();
    assert!(absent.refused(&["init", "--check"]).contains("run `demiurge init`"));
    assert!(!absent.path.exists());

    let home = Home::new();
    home.write("agent/SOUL.md", "An edit that is not saved yet.");
    let before = tree(&home.root);
    home.ok(&["init", "--check"]);
    assert_eq!(tree(&home.root), before);
}

#[test]
fn the_check_lists_every_fault_with_its_file_line_and_cause() {
    let home = Home::new();
    home.write(home.path.join("config.yaml"), "limits:\n  child_dept: 2\n");
    home.write("agent/pipelines.yaml", "schema_version: 1\ninput:\n  serial: [base_inpt]\n");
    home.write("agent/output/base_output/slot.yaml", "failure: soft\ncapabilities:\n  - state.sesion.read\n");
    home.write("agent/output/saved/slot.yml", "");
    assert_snapshot!(home.snapshot(&["init", "--check"]), @r"
    error: $ROOT/home/config.yaml:2: limits: unknown field `child_dept`
      hint: did you mean `child_depth`?
    error: $ROOT/home/agents/assistant/agent/output/base_output/slot.yaml:1: unknown field `failure`
      hint: did you mean `failure_policy`?
    error: $ROOT/home/agents/assistant/agent/output/base_output/slot.yaml:3: capabilities: unknown capability `state.sesion.read`; did you mean `state.session.read`?
    error: $ROOT/home/agents/assistant/agent/pipelines.yaml:3: there is no input slot `base_inpt`
      hint: did you mean `base_input`?
    warning: $ROOT/home/agents/assistant/agent/output/saved/slot.yml: this folder is not loaded, since it has no slot.yaml
      hint: rename this file to slot.yaml
    warning: $ROOT/home/agents/assistant/agent/pipelines.yaml:1: the output pipeline is empty, so the agent's replies are never sent; list `base_output` under `output.serial` in pipelines.yaml
    4 faults.
    [exit 1]
    ");

    let output = home.cli(&["init", "--check", "--json"]);
    assert_eq!((output.code, &output.json()["ok"]), (1, &json!(false)));
    let first = json!({
        "path": home.path.join("config.yaml"),
        "line": 2,
        "message": "limits: unknown field `child_dept`",
        "hint": "did you mean `child_depth`?",
    });
    assert_eq!(output.json()["faults"][0], first);
}

#[test]
fn the_check_can_be_kept_to_one_core() {
    let home = Home::new();
    home.write("../evolver/agent/pipelines.yaml", "schema_version: 2");
    assert!(home.refused(&["init", "--check"]).contains("reads version 1, not 2"));
    home.ok(&["init", "--check", "--core", "assistant"]);
}

#[test]
fn a_core_saved_on_windows_runs() {
    let home = Home::new();
    for (path, content) in tree(&home.core) {
        let text = String::from_utf8(content).unwrap();
        fs::write(home.core.join(path), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!(home.run("hello").code, 0);
    assert!(!home.model.system(-1).contains(['\r', '\u{feff}']));
}

#[test]
fn init_with_a_new_core_copies_the_assistant() {
    let home = Home::new();
    home.ok(&["init", "--core", "helper"]);
    assert_eq!(home.yaml("../helper/agent.yaml")["agent"]["id"], "helper");
    assert_eq!(home.run_with("hello", &["--core", "helper"]).code, 0);
    assert_eq!(home.cli(&["init", "--core", "../outside"]).code, 2);
    assert!(!home.path.join("outside").exists());
}

#[test]
fn a_refresh_restores_the_defaults_and_loses_nothing() {
    let home = Home::new();
    let default = home.read("agent/SOUL.md");
    home.write("agent/SOUL.md", "Mine.");
    home.write("memory/MEMORY.md", "Kept.");
    home.write("../agent.yaml", "ui: {tool_display: full}");
    let report = home.json(&["init", "--refresh", "assistant"]);
    assert_eq!(report["refreshed"], json!([home.core.join("agent/SOUL.md")]));
    assert_eq!(home.read(format!("{}/assistant/agent/SOUL.md", report["backup"].as_str().unwrap())), "Mine.");
    assert_eq!((home.read("agent/SOUL.md"), home.read("memory/MEMORY.md")), (default, "Kept.".into()));
    assert_eq!(home.json(&["init", "--refresh", "global"])["refreshed"], json!([home.path.join("agents/agent.yaml")]));
}

#[test]
fn a_home_can_start_from_other_templates() {
    let (source, home) = (Home::new(), Home::empty());
    source.write("agent/SOUL.md", "From the templates.");
    home.ok(&["init", "--agents-root", source.path.join("agents").to_str().unwrap()]);
    assert_eq!(home.read("agent/SOUL.md"), "From the templates.");
    assert!(home.refused(&["init", "--agents-root", "workspace"]).contains("there is no core here"));
}

#[test]
fn a_refresh_names_the_slots_that_it_takes_out_of_the_pipelines() {
    let home = Home::new();
    home.slot("input", "redactor", "def process(ctx): pass");
    let output = home.cli(&["--json", "init", "--refresh", "assistant"]);
    assert_eq!(output.json()["unlisted"], json!(["assistant/agent/input/redactor"]));
    assert!(output.stderr.contains("no longer run"), "{output}");
}

#[test]
fn the_check_finds_a_missing_file_of_authorities() {
    let home = Home::new();
    home.config(|config| config["network"]["ca_file"] = json!("corp.pem"));
    assert!(home.refused(&["init", "--check"]).contains("corp.pem"));
}
