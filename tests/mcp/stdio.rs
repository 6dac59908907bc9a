//! A server that is a program.

use std::fs;

use demiurge_harness::{CANARY, Home, Server, Value, json, repository, tree};

use crate::*;

/// A home with the fixture as the server `box`, which also lists the tools in `extra`.
fn home_with(extra: &[&str], mut manifest: Value) -> Home {
    let home = Home::new();
    fs::copy(repository("fixtures/mcp/stdio_server.py"), home.workspace.join("server.py")).unwrap();
    manifest["command"] = home.admit_python("python3").into();
    manifest["args"] = [&["server.py"], extra].concat().into();
    declare(&home, "box", manifest);
    home
}

fn has_started(home: &Home) -> bool {
    home.workspace.join("started").exists()
}

#[test]
fn every_page_of_tools_is_offered_under_plain_names_and_filtered() {
    let home =
        home_with(&["get.time", "2fa"], json!({"tools": {"include": ["echo", "g*", "2fa"], "exclude": ["grow"]}}));
    let [named, unfit] = results(&home, [("box__get-time", json!({})), ("box__echo", json!({"text": 5}))]);
    assert_eq!(offered(&home), ["box__echo", "box__get-time", "box__tool-2fa"]);
    assert_has(&named, "pid ");
    assert_has(&unfit, "string");
}

#[test]
fn a_slot_calls_a_tool_and_gets_its_structured_content() {
    let home = home_with(&[], json!({}));
    let body = "return (await ctx.tools.call('box__echo', {'text': '你好'})).data['structuredContent']['text']";
    assert_eq!(home.probe(body, &["tool.call:box__echo"]).value(), "你好");
}

#[test]
fn a_server_gets_its_own_variables_alone_and_they_stay_out_of_the_history() {
    let mut home = home_with(&[], json!({"env": {"TOKEN": "t-${BOX_TOKEN}"}}));
    assert_has(&home.run("go").printed, "demiurge secret set BOX_TOKEN");
    let [echoed] = results(home.env("BOX_TOKEN", CANARY), [("box__echo", json!({"text": ""}))]);
    assert_eq!(fs::read_to_string(home.workspace.join("started")).unwrap(), format!("t-{CANARY}"));
    assert!(echoed.contains("t-${BOX_TOKEN}") && !echoed.contains("MOCK_KEY"), "{echoed}");
    assert!(tree(&home.path).values().all(|bytes| !String::from_utf8_lossy(bytes).contains(CANARY)));
}

#[test]
fn a_server_reads_the_workspace_and_not_the_runtime_home() {
    let home = home_with(&[], json!({}));
    if home.cli(&["doctor"]).printed().contains("not confined") {
        return demiurge_harness::skip("this system does not confine programs");
    }
    let files = [home.workspace.join("note.txt"), home.path.join("note.txt")].map(|file| home.write(file, "visible"));
    let [inside, outside] = results(&home, files.map(|file| ("box__read", json!({"text": file}))));
    assert_eq!(inside, "visible");
    assert_has(&outside, "Permission denied");
}

#[test]
fn a_server_reaches_only_the_listed_hosts_and_is_audited_under_the_turn_that_called_it() {
    let (home, listed, other) = (home_with(&["fetch"], json!({})), Server::pong(), Server::pong());
    home.config(|config| config["confinement"]["network"] = json!([listed.address]));
    if !home.cli(&["doctor"]).printed().contains("reach only") {
        return demiurge_harness::skip("this system gives programs no network of their own");
    }
    let [reached, denied] = results(&home, [&listed, &other].map(|server| ("box__fetch", json!({"text": server.url}))));
    assert_eq!((reached.as_str(), other.count()), ("pong", 0));
    assert_has(&denied, "403");
    let entry = &home.json(&["audit", "--denied"])["entries"][0];
    assert_eq!((&entry["component"], &entry["target"]), (&json!("agent/mcp/box.yaml"), &json!(other.address)));
    assert!(entry["turn"].is_string());
}

#[test]
fn a_server_does_not_start_without_its_grant_or_outside_the_workspace() {
    let home = home_with(&[], json!({"cwd": ".."}));
    assert_has(&home.run("go").printed, "is not a folder in the workspace");

    let home = home_with(&[], json!({}));
    home.edit("agent.yaml", |agent| agent["capabilities"]["defaults"] = json!({"mcp.call:box": {}}));
    assert_has(&home.run("go").printed, "add `mcp.connect:box: {}`");
    assert!(!has_started(&home) && offered(&home).is_empty());

    home.edit("agent.yaml", |agent| agent["capabilities"]["defaults"] = json!({"mcp.connect:box": {}}));
    assert_has(&results(&home, [("box__pid", json!({}))])[0], "capability denied: mcp.call:box");
}

#[test]
fn a_prompting_server_starts_only_once_approved() {
    let home = home_with(&[], json!({"approval_policy": "prompt"}));
    assert_eq!(home.run("go").printed.matches("--approve mcp.connect:box").count(), 1);
    assert!(!has_started(&home));
    for (approved, expected) in [("mcp.connect:box", "needs approval"), ("box__pid", "pid ")] {
        home.model.call("box__pid", json!({}));
        home.run_with("go", &["--approve", approved]);
        assert_has(&home.model.tool_result(), expected);
    }
    assert_has(&home.ok(&["audit"]), "mcp.connect:box");
}

#[test]
fn a_connection_and_its_approval_last_between_turns() {
    let home = home_with(&[], json!({"approval_policy": "prompt"}));
    let chat = home.terminal(&[&home.turn_flags()[..], &["--approve", "mcp.connect:box"]].concat());
    let mut starts = Vec::new();
    for reply in ["first reply", "second reply"] {
        home.model.say(reply);
        chat.press("go\r").wait_for(reply);
        assert!(offered(&home).contains(&"box__pid".into()));
        starts.push(fs::remove_file(home.workspace.join("started")).is_ok());
    }
    assert_eq!(starts, [true, false]);
    chat.press("/tools\r").wait_for("box__grow");
}

#[test]
fn a_person_sees_the_command_and_after_a_no_is_not_asked_again() {
    let home = home_with(&[], json!({"approval_policy": "prompt", "env": {"TOKEN": "${MOCK_KEY}"}}));
    home.model.say("first reply").say("second reply");
    let chat = home.terminal(&home.turn_flags());
    let screen = chat.press("go\r").wait_for("TOKEN with ${MOCK_KEY}");
    assert!(screen.contains("It is an MCP server") && screen.contains("server.py"), "{screen}");
    chat.press("n\r").wait_for("first reply");
    chat.press("go\r").wait_for("second reply");
    assert!(!has_started(&home));
}

#[test]
fn a_server_that_dies_hangs_or_babbles_fails_that_call_and_is_started_again() {
    let home = home_with(&[], json!({"timeout_seconds": 5}));
    let calls =
        ["pid", "refuse", "pid", "die", "pid", "hang", "pid", "babble", "pid"].map(|tool| format!("box__{tool}"));
    let [first, refused, same, died, second, hung, third, babbled, fourth] =
        results(&home, calls.each_ref().map(|tool| (tool.as_str(), json!({}))));
    assert_has(&refused, "not today");
    assert_eq!(first, same, "an error from a sound server keeps its connection");
    assert_has(&died, "it ended (exit status: 1)");
    assert_has(&died, "out of cheese");
    assert_has(&hung, "no answer within its `timeout_seconds` of 5 s");
    assert_has(&babbled, "<html>not a message</html>");
    let pids = std::collections::HashSet::from([first, second, third, fourth]);
    assert!(pids.len() == 4 && pids.iter().all(|pid| pid.starts_with("pid ")), "{pids:?}");
}

#[test]
fn a_server_that_cannot_start_costs_the_turn_only_its_own_tools() {
    let home = home_with(&[], json!({}));
    declare(&home, "absent", json!({"command": "no-such-program"}));
    declare(&home, "mute", json!({"command": "sleep", "args": ["3600"], "connect_timeout_seconds": 0.5}));
    let turn = home.run("go");
    assert!(turn.ok && offered(&home).contains(&"box__pid".into()), "{}", turn.printed);
    assert_has(&turn.printed, "`no-such-program` was not found");
    assert_has(&turn.printed, "`connect_timeout_seconds` of 0.5 s");
}

#[test]
fn a_changed_list_is_read_again() {
    let home = home_with(&[], json!({}));
    let chat = home.terminal(&home.turn_flags());
    home.model.call("box__grow", json!({})).call("box__pid", json!({})).say("first reply").say("second reply");
    chat.press("go\r").wait_for("first reply");
    chat.press("go\r").wait_for("second reply");
    assert!(offered(&home).contains(&"box__grown".into()));
}
