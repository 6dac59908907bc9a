//! What goes into a request, and in which order.

use demiurge_harness::*;
use serde_json::json;

const SESSION: &[&str] = &["--session", "s"];

#[test]
fn the_system_message_holds_its_parts_in_order() {
    let home = Home::new();
    home.write("agent/SOUL.md", "The soul.\n");
    home.write("agent/skills/ship/SKILL.md", "---\nname: ship\ndescription: How to release.\n---\nTag it first.\n");
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["bootstrap"]["serial"] = json!([]));
    home.slot("bootstrap", "facts", "def process(ctx):\n    ctx.bootstrap.add('One.')\n    ctx.bootstrap.add('Two.')");
    let hints = "
        def process(ctx):
            ctx.input.add_context('First hint.')
            ctx.skills.activate('ship')
            ctx.skills.activate('ship')
            ctx.skills.activate('no-such-skill')
            ctx.input.add_context('Second hint.')
    ";
    home.slot_with("input", "hints", hints, json!({"capabilities": ["skill.activate"]}));

    assert_eq!(home.run("hello").slot("hints").status, "ok");
    let messages = home.model.messages(-1);
    assert_eq!(messages.iter().map(|message| &message["role"]).collect::<Vec<_>>(), ["system", "user"]);
    let system = home.model.system(-1);
    let (start, rest) = system.split_once("- ship [general]: How to release.").expect("the index of skills");
    assert!(start.starts_with("The soul.\n\n## Skills"), "{system}");
    assert_eq!(rest, "\n\nOne.\n\nTwo.\n\n## Skill ship\n\nTag it first.\n\nFirst hint.\n\nSecond hint.");
}

#[test]
fn a_skill_body_stays_out_of_the_prompt_until_it_is_activated() {
    let home = Home::new();
    home.write("agent/skills/ship/SKILL.md", "---\ndescription: How to release.\n---\nTag it first.\n");
    home.run("hello");
    let system = home.model.system(-1);
    assert!(system.contains("How to release.") && !system.contains("Tag it first."), "{system}");
}

#[test]
fn system_context_lasts_one_turn_and_user_context_is_stored() {
    let home = Home::new();
    let hint = "
        def process(ctx):
            if ctx.input.raw_text == 'one':
                ctx.input.add_context('Be brief.', role='system')
                ctx.input.add_context('Kept.', role='user')
                ctx.input.add_context('Fleeting.', role='user', write_history=False)
    ";
    home.slot("input", "hint", hint);
    home.run_with("one", SESSION);
    assert!(home.model.system(-1).ends_with("Be brief."));
    assert_eq!(home.model.dialogue(-1), ["user: Kept.\n\nFleeting.\n\none"]);
    home.run_with("two", SESSION);
    assert!(!home.model.system(-1).contains("Be brief."));
    assert_eq!(home.model.dialogue(-1), ["user: Kept.\n\none", "assistant: ok", "user: two"]);
}

#[test]
fn bootstrap_runs_once_in_a_session_and_its_text_is_stored() {
    let home = Home::new();
    home.slot("bootstrap", "stamp", "def process(ctx):\n    ctx.bootstrap.add('first edition')");
    home.run_with("one", SESSION);
    home.slot("bootstrap", "stamp", "def process(ctx):\n    ctx.bootstrap.add('second edition')");
    let resumed = home.run_with("two", SESSION);
    assert!(resumed.slots.iter().all(|slot| slot.phase != "bootstrap"));
    assert!(home.model.system(-1).contains("first edition"));
    home.run("three");
    assert!(home.model.system(-1).contains("second edition"));
}

const REDACTOR: &str = "def process(ctx):\n    ctx.input.rewrite(ctx.input.raw_text.replace('hunter2', '***'))";

#[test]
fn a_rewrite_reaches_later_slots_the_model_and_the_history_from_any_place_in_the_pipeline() {
    for order in [["redact", "base_input"], ["base_input", "redact"]] {
        let home = Home::new();
        home.slot_with("input", "redact", REDACTOR, json!({"capabilities": ["input.rewrite"]}));
        home.slot_in(
            "input",
            "parallel",
            "echo",
            "def process(ctx):\n    ctx.input.notice(ctx.input.raw_text)",
            json!({}),
        );
        home.slot("output", "quote", "def process(ctx):\n    ctx.output.notice(ctx.turn.user_input.content)");
        home.edit("agent/pipelines.yaml", |pipelines| pipelines["input"]["serial"] = json!(order));

        let turn = home.run_with("my password is hunter2", SESSION);
        assert_eq!(turn.sent().iter().filter(|sent| **sent == ("notice", "my password is ***")).count(), 2);
        home.run_with("next", SESSION);
        assert_eq!(home.model.dialogue(-1)[0], "user: my password is ***");
        let stored = std::fs::read(home.path.join("runtime/store.redb")).unwrap();
        let stored = String::from_utf8_lossy(&stored);
        assert!(stored.contains("my password is ***") && !stored.contains("hunter2"), "{order:?}");
    }
}

#[test]
fn a_rewrite_cannot_multiply_the_prompt() {
    let home = Home::new();
    let code =
        "def process(ctx):\n    ctx.input.add_context(ctx.input.raw_text * 1000)\n    ctx.input.rewrite('#' * 1000)";
    home.slot_with("input", "grow", code, json!({"capabilities": ["input.rewrite"]}));
    home.run("my secret");
    let sent = home.model.request(-1).text();
    assert!(!sent.contains("my secret") && sent.matches('#').count() < 10_000);
}

#[test]
fn model_options_are_sent() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["model"]["model_options"] = json!({"temperature": 0.25}));
    home.run("hello");
    assert_eq!(home.model.request(-1).json()["temperature"], 0.25);
}

#[test]
fn a_slot_is_told_of_its_turn() {
    let home = Home::new();
    home.config(|config| config["runtime"]["timezone"] = json!("Asia/Shanghai"));
    let body =
        "t = ctx.turn\nreturn [t.session_id, t.core_id, t.metadata['channel'], t.metadata['runtime_timezone_offset']]";
    assert_eq!(home.probe_with(body, &[], SESSION).value(), json!(["s", "assistant", "cli", "+0800"]));
}
