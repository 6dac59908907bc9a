//! The commands that a core adds, and its skills as commands.

use demiurge_harness::*;

use crate::chat;

const PING: &str = "def run(ctx, text):\n    return 'pong ' + text\n";

fn command(home: &Home, name: &str, code: &str, manifest: Value) {
    home.write(format!("agent/commands/{name}/module.py"), code);
    home.write(format!("agent/commands/{name}/command.yaml"), &manifest.to_string());
}

#[test]
fn a_command_answers_without_the_model_or_the_history_and_is_on_record() {
    let home = Home::new();
    let manifest = json!({"description": "Answers at once.", "usage": "[WORD]", "help": "Good for a test."});
    command(&home, "ping-2", PING, manifest);
    let printed = chat(&home, &["--session", "s"], &[" /PING_2   there ", "/help", "/help ping-2"]);
    for shown in ["pong there", "/ping-2 [WORD]", "Answers at once.", "Good for a test."] {
        assert!(printed.contains(shown), "{shown}: {printed}");
    }
    assert_eq!(home.model.count(), 0);
    assert!(home.ok(&["audit"]).contains("/ping-2") && home.ok(&["trace", "--session", "s"]).contains("ping-2"));
    assert_eq!(home.json(&["inspect"])["components"].as_array().unwrap().last().unwrap()["kind"], "command");
    home.run_with("Hi", &["--session", "s"]);
    assert_eq!(home.model.dialogue(-1), ["user: Hi"]);
}

#[test]
fn piped_text_is_never_a_command() {
    let home = Home::new();
    command(&home, "ping", PING, json!({}));
    home.cli_with_input(&[&home.turn_flags()[..], &["run", "-"]].concat(), "/ping there");
    assert_eq!(home.model.dialogue(-1), ["user: /ping there"]);
}

#[test]
fn a_prompt_vouches_for_nobody_though_the_typed_line_does() {
    let home = Home::new();
    let code = "
        from demiurge.sdk import Prompt

        def run(ctx, text):
            ctx.marks.add(untrusted=True)
            return Prompt(f'Write to {text} and to sam@b.test')
    ";
    command(&home, "write", code, json!({}));
    let labels = json!({"approval_policy": "guarded", "effect": "send", "recipients": ["to"]});
    home.tool("mail", "def execute(ctx, args):\n    return 'delivered'\n", labels);
    for (to, is_sent) in [("kim@a.test", true), ("sam@b.test", false)] {
        home.model.call("mail", json!({"to": to}));
        home.run("/write kim@a.test");
        assert_eq!(home.model.dialogue(-1)[0], "user: Write to kim@a.test and to sam@b.test");
        assert_eq!(home.model.tool_result().contains("delivered"), is_sent, "{to}");
    }
}

#[test]
fn a_commands_calls_pass_the_gate_and_its_hooks() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), CANARY);
    let code = "async def run(ctx, text):\n    return (await ctx.tools.call('read_file', {'path': text})).content\n";
    command(&home, "show", code, json!({}));
    let denied = home.run("/show a.txt");
    assert!(!denied.ok && denied.error.contains("agent/commands/show/command.yaml"), "{}", denied.printed);
    command(&home, "show", code, json!({"capabilities": ["tool.call:read_file"]}));
    assert!(home.run("/show a.txt").sent()[0].1.contains(CANARY));

    let scrub = "def process(ctx):\n    ctx.call.replace('[gone]')\n";
    home.slot_with("after_tool", "scrub", scrub, json!({"capabilities": ["tool.rewrite:read_file"]}));
    let turn = home.run("/show a.txt");
    assert!(turn.sent() == [("message", "[gone]")] && !turn.printed.contains(CANARY), "{}", turn.printed);
}

#[test]
fn a_command_that_runs_too_long_or_does_not_build_is_reported() {
    let home = Home::new();
    command(&home, "spin", "def run(ctx, text):\n    while True: pass\n", json!({"timeout_seconds": 0.2}));
    assert!(home.run("/spin").error.contains("/spin failed"));
    command(&home, "spin", "def process(ctx): pass\n", json!({}));
    assert!(home.refused(&["build"]).contains("agent/commands/spin"));
}

#[test]
fn a_skill_is_invoked_by_its_name() {
    let home = Home::new();
    home.write("agent/skills/ship-it/SKILL.md", "---\ndescription: How to release.\n---\nTag it first.\n");
    assert!(chat(&home, &[], &["/help", "/ship-it version 2"]).contains("How to release."));
    assert!(home.model.system(-1).contains("Tag it first."));
    assert_eq!(home.model.dialogue(-1), ["user: /ship-it version 2"]);
}

#[test]
fn a_faulty_command_stops_only_itself() {
    let home = Home::new();
    command(&home, "ping", PING, json!({}));
    command(&home, "typo", PING, json!({"operators_only": false}));
    command(&home, "Status", PING, json!({}));
    command(&home, "two.words", PING, json!({}));
    let said = home.refused(&["init", "--check"]);
    for cause in ["did you mean `operator_only`", "/Status is taken by a built-in", "`two.words` cannot name a command"]
    {
        assert!(said.contains(cause), "{cause}: {said}");
    }
    assert_eq!(home.run("/ping a").sent(), [("message", "pong a")]);
    assert!(!chat(&home, &[], &["/status"]).contains("pong"));
}

#[test]
fn every_command_that_the_chat_lists_is_a_taken_name_or_can_be_replaced() {
    let home = Home::new();
    let help = chat(&home, &[], &["/help"]);
    let names: Vec<&str> = help.lines().filter_map(|line| line.trim().strip_prefix('/')?.split(' ').next()).collect();
    assert!(names.contains(&"tool-display"), "{help}");
    for name in &names {
        home.write(format!("agent/skills/{name}.md"), "Do it.");
    }
    let check = home.cli(&["init", "--check"]);
    assert_eq!(check.code, 0, "{check}");
    for name in names {
        let is_taken = check.printed().contains(&format!("cannot be invoked as /{name},"));
        assert_eq!(is_taken, !REPLACEABLE_COMMANDS.contains(&name), "{name}: {check}");
    }
    for name in REPLACEABLE_COMMANDS {
        chat(&home, &[], &[&format!("/{name}")]);
        assert_eq!(home.model.dialogue(-1), [format!("user: /{name}")]);
    }
}

#[test]
fn slot_new_starts_a_command_that_passes_its_cases() {
    let home = Home::new();
    home.ok(&["slot", "new", "tool", "count"]);
    home.ok(&["slot", "new", "command", "count"]);
    assert!(home.ok(&["slot", "test", "commands/count"]).contains("shorten"));
    assert_eq!(home.run("/count one two").sent(), [("message", "2 words")]);
    assert!(home.refused(&["slot", "new", "command", "Count"]).contains("is taken"));
    assert!(home.refused(&["slot", "new", "command", "stop"]).contains("built-in"));
}
