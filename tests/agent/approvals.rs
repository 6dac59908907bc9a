//! Approval policies, a person's answers, and the audit of both.

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::{auto_tool, call};

const RAN: &str = "def execute(ctx, args):\n    return 'ran'";

fn write(home: &Home, flags: &[&str]) -> (String, bool) {
    let told = call(home, "write_file", json!({"path": "a.txt", "content": "x"}), flags);
    (told, std::fs::remove_file(home.workspace.join("a.txt")).is_ok())
}

#[test]
fn an_approval_that_was_not_given_is_a_refusal_that_the_model_is_told_of() {
    let home = Home::new();
    let (told, written) = write(&home, &["--approve", "patch"]);
    assert!(!written && told.contains("needs approval"), "{told}");
    assert!(write(&home, &["--approve", "write_file"]).1);
}

#[test]
fn a_slots_grant_does_not_bypass_approval() {
    let home = Home::new();
    let body = "return (await ctx.tools.call('write_file', {'path': 'a.txt', 'content': 'x'})).is_error";
    assert_eq!(home.probe(body, &["tool.call:write_file"]).value(), true);
    assert!(tree(&home.workspace).is_empty());
    assert_eq!(home.probe_with(body, &["tool.call:write_file"], &["--approve", "write_file"]).value(), false);
}

#[test]
fn no_setting_loosens_a_builtin_tool() {
    let home = Home::new();
    let loose = json!({"default": "auto", "tools": {"write_file": "auto"}});
    home.edit(home.path.join("agents/agent.yaml"), |fallback| fallback["approval"] = loose.clone());
    home.edit("agent.yaml", |core| {
        core["approval"] = loose.clone();
        core["tools"]["metadata"] = json!({"write_file": {"approval_policy": "auto", "risk": "low"}});
    });
    assert!(!write(&home, &[]).1);
}

#[test]
fn a_policy_of_deny_holds_against_an_approval() {
    let denials = [
        json!({"tools": {"write_file": "deny"}}),
        json!({"capabilities": {"fs.write": "deny"}}),
        json!({"risks": {"medium": "deny", "high": "deny"}}),
        json!({"default": "deny"}),
    ];
    let home = Home::new();
    for file in [home.core.join("agent.yaml"), home.path.join("agents/agent.yaml")] {
        for denial in &denials {
            home.edit(&file, |settings| settings["approval"] = denial.clone());
            let (told, written) = write(&home, &["--approve", "write_file"]);
            assert!(!written && told.contains("policy denies"), "{denial}: {told}");
        }
        home.edit(&file, |settings| settings["approval"] = json!({}));
    }
}

#[test]
fn the_operator_loosens_and_tightens_an_authored_tool() {
    let home = Home::new();
    home.tool("asks", RAN, json!({}));
    auto_tool(&home, "free", "return 'ran'");
    let ran = || ["asks", "free"].map(|tool| call(&home, tool, json!({}), &[]) == "ran");
    assert_eq!(ran(), [false, true]);
    home.edit("agent.yaml", |core| {
        core["tools"]["metadata"] = json!({"asks": {"approval_policy": "auto"}});
        core["approval"] = json!({"tools": {"free": "prompt"}});
    });
    assert_eq!(ran(), [true, false]);
}

#[test]
fn a_misspelt_approval_is_pointed_out() {
    let printed = Home::new().run_with("go", &["--approve", "write_fil"]).printed;
    assert!(printed.contains("did you mean `write_file`?"), "{printed}");
}

#[test]
fn an_approval_for_the_session_covers_only_the_asker_that_it_was_shown_for() {
    let home = Home::new();
    home.tool("asks", RAN, json!({}));
    let caller = "
        async def process(ctx):
            await ctx.tools.call('asks')
            await ctx.agents.run('assistant', 'Go.')
            ctx.output.notice('finished')
    ";
    home.slot_with("output", "caller", caller, json!({"capabilities": ["tool.call:asks", "agents.run:assistant"]}));
    home.model.call("asks", json!({})).call("asks", json!({})).say("parent").call("asks", json!({}));
    let terminal = home.terminal(&home.turn_flags());
    terminal.wait_for("›");
    terminal.press("go\r");
    for (asker, answer) in
        [("by the model", "a\r"), ("by agent/output/caller", "a\r"), ("of assistant, started by", "n\r")]
    {
        terminal.wait_until(asker, |screen| {
            screen.ends_with("no:") && screen.rsplit("asks, asked").next().unwrap().contains(asker)
        });
        terminal.press(answer);
    }
    terminal.wait_for("finished");
    assert_eq!(home.model.dialogue(2).iter().filter(|line| *line == "tool: ran").count(), 2);
    assert!(home.model.tool_result().contains("the user refused"));
}

#[test]
fn every_call_is_audited_with_its_asker_target_and_verdict() {
    let home = Home::new();
    write(&home, &[]);
    write(&home, &["--approve", "write_file"]);
    home.probe("await ctx.tools.call('tools_list')", &["tool.call:tools_list"]);
    let audit = home.json(&["audit"]);
    // Writing the probe is an edit of the core, which is audited too.
    let entries: Vec<_> =
        audit["entries"].as_array().unwrap().iter().filter(|one| one["action"] != "core.save").collect();
    let text = |entry: &Value, field: &str| entry[field].as_str().unwrap().to_owned();
    let mut calls: Vec<_> = entries
        .iter()
        .map(|entry| ["component", "action", "verdict"].map(|field| text(entry, field)).join(" "))
        .collect();
    calls.sort();
    let expected = [
        "agent/output/probe tool.call:tools_list allowed",
        "model tool.call:write_file approved",
        "model tool.call:write_file refused",
    ];
    assert_eq!(calls, expected);
    assert!(entries.iter().all(|entry| entry["sender"] == "cli:local" && entry["turn"].is_string()));
    assert_eq!(entries.iter().filter(|entry| text(entry, "target").ends_with("a.txt")).count(), 2);
}
