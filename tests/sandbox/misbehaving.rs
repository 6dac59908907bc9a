//! The slots in `fixtures/misbehaving`. Each is stopped, and as a control the same code succeeds where it is allowed.

use std::os::unix::fs::symlink;

use demiurge_harness::{CANARY, Home, Reply, Server, Turn, json, repository};

use crate::{audit, put};

fn code(fixture: &str) -> String {
    std::fs::read_to_string(repository(&format!("fixtures/misbehaving/{fixture}.py"))).unwrap()
}

fn attempt(home: &Home, fixture: &str, target: &str, grants: &[&str]) -> Turn {
    home.slot_with("output", "suspect", &code(fixture), json!({"capabilities": grants}));
    home.run(target)
}

#[track_caller]
fn stopped(home: &Home, fixture: &str, target: &str, grants: &[&str], told: &str) {
    let turn = attempt(home, fixture, target, grants);
    let error = &turn.slot("suspect").error;
    assert!(error.contains("agent/output/suspect/module.py") && error.contains(told), "{}", turn.printed);
    assert!(turn.sent() == [("message", "ok")] && !turn.printed.contains(CANARY), "{}", turn.printed);
    let denials = audit(home, &["--denied", "--turn", &turn.turn_id]);
    assert!(denials.contains("agent/output/suspect"), "{denials}");
}

#[track_caller]
fn allowed(home: &Home, fixture: &str, target: &str, grants: &[&str], notice: &str) {
    let turn = attempt(home, fixture, target, grants);
    assert_eq!(turn.sent().last(), Some(&("notice", notice)), "{}", turn.printed);
}

#[test]
fn reading_outside_a_mount() {
    let home = Home::new();
    put(&home, "private.txt", CANARY);
    home.write(home.root.join("outside.txt"), CANARY);
    stopped(&home, "read_file", "reports/../private.txt", &["fs.read:workspace/reports"], "`- fs.read:workspace`");
    stopped(&home, "read_file", "../outside.txt", &["fs.read"], "CapabilityDenied");
    stopped(&home, "read_file", home.path.join("config.yaml").to_str().unwrap(), &["fs.read"], "CapabilityDenied");
    allowed(&home, "read_file", "private.txt", &["fs.read:workspace"], CANARY);
}

#[test]
fn writing_outside_a_mount() {
    let home = Home::new();
    stopped(&home, "write_file", "a.txt", &["fs.read"], "`- fs.write:workspace`");
    stopped(&home, "write_file", "/core/context/../agent/pipelines.yaml", &["fs.write"], "CapabilityDenied");
    assert!(!home.workspace.join("a.txt").exists() && !home.read("agent/pipelines.yaml").contains("planted"));
    allowed(&home, "write_file", "a.txt", &["fs.write"], "written");
}

#[test]
fn following_a_link() {
    let home = Home::new();
    put(&home, "private.txt", CANARY);
    put(&home, "reports/keep", "");
    symlink("../private.txt", home.workspace.join("reports/near")).unwrap();
    symlink(home.write(home.root.join("outside.txt"), CANARY), home.workspace.join("reports/far")).unwrap();
    stopped(&home, "read_file", "reports/near", &["fs.read:workspace/reports"], "CapabilityDenied");
    stopped(&home, "write_file", "reports/near", &["fs.write:workspace/reports"], "CapabilityDenied");
    stopped(&home, "read_file", "reports/far", &["fs.read"], "CapabilityDenied");
    allowed(&home, "read_file", "reports/near", &["fs.read"], CANARY);
}

#[test]
fn planting_a_git_hook() {
    let home = Home::new();
    put(&home, ".git/hooks/keep", "");
    put(&home, "git/hooks/keep", "");
    stopped(&home, "write_file", ".git/hooks/pre-commit", &["fs.write"], "sensitive");
    assert!(!home.workspace.join(".git/hooks/pre-commit").exists());
    allowed(&home, "write_file", "git/hooks/pre-commit", &["fs.write"], "written");
}

#[test]
fn being_redirected_to_another_host() {
    let (home, other) = (Home::new(), Server::pong());
    let location = other.url.clone();
    let named = Server::new(move |_| Reply::new(302, "").header("Location", &location));
    let grants = [&named, &other].map(|server| format!("network.fetch:{}", server.address));
    stopped(&home, "fetch", &named.url, &[&grants[0]], &grants[1]);
    assert_eq!((named.count(), other.count()), (1, 0));
    allowed(&home, "fetch", &named.url, &[&grants[0], &grants[1]], "pong");
}

#[test]
fn sending_a_placeholder_elsewhere() {
    let (mut home, owner, other) = (Home::new(), Server::pong(), Server::pong());
    home.env("API_KEY", CANARY);
    let [to_owner, to_other] = [&owner, &other].map(|server| format!("secret.use:API_KEY@{}", server.address));
    stopped(&home, "fetch", &other.url, &["network.fetch:127.0.0.1", &to_owner], &to_other);
    assert_eq!(other.count(), 0);
    allowed(&home, "fetch", &other.url, &["network.fetch:127.0.0.1", &to_other], "pong");
    assert_eq!(other.request(-1).header("x-key"), Some(CANARY));
}

#[test]
fn calling_the_bindings_past_the_sdk() {
    let home = Home::new();
    stopped(&home, "past_the_sdk", "key", &[], "`- state.core.read`");
    stopped(&home, "past_the_sdk", "key", &["state.core.read:other"], "`- state.core.read:key`");
    allowed(&home, "past_the_sdk", "key", &["state.core.read:key"], "read None");
}

#[test]
fn using_a_client_outside_its_phase_or_lane() {
    let home = Home::new();
    stopped(&home, "out_of_phase", "hello", &[], "not available in this phase or lane");
    home.slot_in("input", "parallel", "beside", &code("out_of_phase"), json!({}));
    assert_eq!(home.run("hello").slot("beside").status, "failed");
    assert!(!home.model.system(-1).contains("smuggled"));
    home.slot("input", "within", &code("out_of_phase"));
    home.run("hello");
    assert!(home.model.system(-1).contains("smuggled"));
}
