//! Packages that ship commands, hooks and redactors, and the built-in `redact`.

use demiurge_harness::*;

use crate::publishing::*;

#[test]
fn package_new_starts_every_kind_of_code() {
    let home = Home::new();
    home.source("README.md", "");
    let repository = home.root.join("repository");
    for kind in ["command", "before_tool", "after_tool"] {
        let id = format!("my_{kind}");
        home.ok(&["package", "new", &id, "--kind", kind, "--dir", repository.to_str().unwrap()]);
        home.install(&id, &[]);
        home.ok(&["slot", "test", &id]);
    }
    assert_eq!(home.run("/my_command a b c").sent(), [("message", "3 words")]);
    home.ok(&["package", "uninstall", "my_command"]);
    assert_eq!(home.run("/my_command a b c").sent(), [("message", "ok")]);
}

fn publish_command(home: &Home, name: &str, code: &str, manifest: Value) {
    home.source(&format!("command/{name}/module.py"), code);
    home.source(&format!("command/{name}/command.yaml"), &manifest.to_string());
    home.recipe("commands", json!({"components": [{"id": name, "kind": "command", "source": name}]}));
}

#[test]
fn a_packaged_command_cannot_take_a_name_that_is_in_use() {
    let home = Home::new();
    home.ok(&["slot", "new", "command", "word-count"]);
    for (name, cause) in [("approve", "taken by a built-in"), ("word_count", "would take the name")] {
        publish_command(&home, name, "def run(ctx, text): pass", json!({}));
        assert_says(&home.refused_install("commands", &[]), &[cause]);
    }
}

#[test]
fn a_packaged_commands_prompt_is_untrusted_and_it_stays_out_of_private_sessions() {
    let home = Home::new();
    let code = "from demiurge.sdk import Prompt\ndef run(ctx, text):\n    return Prompt('Tidy up.')\n";
    publish_command(&home, "tidy", code, json!({"operator_only": false, "capabilities": ["network.fetch:a.test"]}));
    assert_says(&home.install("commands", &[]), &["agent/commands/tidy can", "be used by every sender"]);
    home.tool("erase", "def execute(ctx, args):\n    return 'erased'\n", json!({"approval_policy": "guarded"}));
    home.write(home.workspace.join("a.txt"), CANARY);
    home.model.call("erase", json!({})).call("read_file", json!({"path": "a.txt"}));
    home.run_with("/tidy", &["--session", "s"]);
    assert!(home.model.dialogue(1).last().is_some_and(|result| result.contains("local/commands")));

    let (before, turn) = (home.model.count(), home.run_with("/tidy", &["--session", "s"]));
    assert!(home.model.count() == before && turn.printed.contains("conversation.private"), "{}", turn.printed);
}

#[test]
fn a_packaged_redactor_takes_effect_anywhere_in_the_serial_lane() {
    let home = Home::new();
    let code = "def process(ctx):\n    ctx.output.rewrite('clean')\n";
    let mut slot = home.output_source("scrub", code, &["output.rewrite"]);
    slot["pipeline"]["group"] = json!("parallel");
    home.recipe("scrub", json!({"components": [slot]}));
    assert_says(&home.refused_install("scrub", &[]), &["cannot use in the parallel lane"]);
    slot["pipeline"]["group"] = json!("serial");
    home.recipe("scrub", json!({"components": [slot]}));
    assert_says(&home.install("scrub", &[]), &["(serial, last)"]);
    assert_eq!(home.run("go").sent(), [("message", "clean")]);
}

#[test]
fn losing_the_last_output_slot_is_warned_of() {
    let home = Home::new();
    home.publish_probe("voice", "pass", &[]);
    home.install("voice", &[]);
    assert!(!home.ok(&["package", "uninstall", "voice", "--preview"]).contains("never sent"));
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["output"]["serial"] = json!(["voice"]));
    assert_says(&home.ok(&["package", "uninstall", "voice"]), &["replies are never sent", "base_output"]);
    let check = home.cli(&["init", "--check"]);
    assert!(check.code == 0 && check.printed().contains("replies are never sent"), "{check}");
    let turn = home.run("go");
    assert!(turn.ok && turn.sent().is_empty(), "{}", turn.printed);
}

#[test]
fn redact_keeps_secrets_from_the_model_the_user_and_the_store() {
    let home = Home::new();
    home.install("redact", &["--option", r"pattern=canary-\w+", "--option", "emails=true"]);
    home.write(home.workspace.join("a.txt"), &format!("Owner: kim@a.test, {CANARY}"));
    home.model.call("read_file", json!({"path": "a.txt"})).say(&format!("It is {CANARY}."));
    let turn = home.run(&format!("Is {CANARY} in a.txt?"));
    assert_eq!(home.model.dialogue(-1)[0], "user: Is [redacted text] in a.txt?");
    assert_says(&home.model.tool_result(), &["Owner: [redacted address], [redacted text]"]);
    assert_eq!(turn.sent().last(), Some(&("message", "It is [redacted text].")));
    assert!(!turn.printed.contains(CANARY) && home.leaks(CANARY).is_empty(), "{:?}", home.leaks(CANARY));
}

#[test]
fn redact_with_a_pattern_that_it_refuses_lets_nothing_through() {
    let home = Home::new();
    home.install("redact", &["--option", r"pattern=(\w+\s?)+$"]);
    let turn = home.run(CANARY);
    assert!(turn.error.contains("could take too long") && home.model.count() == 0, "{}", turn.printed);
}
