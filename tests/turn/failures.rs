//! Soft and hard failures, in each phase.

use demiurge_harness::*;
use serde_json::json;

const SESSION: &[&str] = &["--session", "s"];

#[test]
fn a_soft_failure_keeps_what_the_slot_did_and_prints_one_line() {
    let home = Home::new();
    home.slot(
        "input",
        "broken",
        "def process(ctx):\n    ctx.input.add_context('Still here.')\n    raise ValueError('boom')",
    );
    let turn = home.run("hello");
    assert_eq!((turn.code, turn.sent(), turn.slot("broken").status.as_str()), (0, vec![("message", "ok")], "failed"));
    assert!(home.model.system(-1).ends_with("Still here."));

    let warned = home.cli(&[&["run", "hello"][..], &home.turn_flags()].concat()).stderr;
    assert_eq!(warned.lines().count(), 1, "{warned}");
    assert!(warned.contains("ValueError: boom (agent/input/broken/module.py:3)"), "{warned}");
}

#[test]
fn a_soft_failure_in_bootstrap_drops_that_slots_text() {
    let home = Home::new();
    home.slot("bootstrap", "broken", "def process(ctx):\n    ctx.bootstrap.add('Half done.')\n    raise ValueError");
    home.slot("bootstrap", "sound", "def process(ctx):\n    ctx.bootstrap.add('Whole.')");
    assert_eq!(home.run("hello").code, 0);
    let system = home.model.system(-1);
    assert!(system.contains("Whole.") && !system.contains("Half done."), "{system}");
}

#[test]
fn a_hard_failure_in_bootstrap_is_tried_again_in_the_next_turn() {
    let home = Home::new();
    home.slot_with(
        "bootstrap",
        "gate",
        "def process(ctx):\n    raise ValueError('boom')",
        json!({"failure_policy": "hard"}),
    );
    assert_eq!((home.run_with("one", SESSION).code, home.model.count()), (1, 0));
    home.slot("bootstrap", "gate", "def process(ctx):\n    ctx.bootstrap.add('Mended.')");
    home.run_with("two", SESSION);
    assert!(home.model.system(-1).contains("Mended."));
}

#[test]
fn a_hard_failure_in_the_input_phase_leaves_nothing_in_the_history() {
    let screen = "
        def process(ctx):
            if ctx.input.raw_text == 'bad':
                raise ValueError('boom')
    ";
    for lane in ["serial", "parallel"] {
        let home = Home::new();
        home.slot_in("input", lane, "screen", screen, json!({"failure_policy": "hard"}));
        home.slot(
            "input",
            "early",
            "def process(ctx):\n    ctx.input.send_text('re: ' + ctx.input.raw_text, history_policy='persist')",
        );
        let turn = home.run_with("bad", SESSION);
        assert_eq!((turn.code, turn.ok, home.model.count()), (1, false, 0));
        assert!(turn.error.contains("agent/input/screen") && turn.error.contains("boom"), "{}", turn.error);

        home.run_with("good", SESSION);
        home.run_with("last", SESSION);
        assert_eq!(
            home.model.dialogue(-1),
            ["user: (empty message)", "assistant: re: good", "user: good", "assistant: ok", "user: last"]
        );
    }
}

#[test]
fn a_hard_failure_in_the_output_phase_stops_later_slots_and_keeps_what_was_sent() {
    let home = Home::new();
    home.slot_with(
        "output",
        "broken",
        "def process(ctx):\n    raise ValueError('boom')",
        json!({"failure_policy": "hard"}),
    );
    home.slot("output", "later", "def process(ctx):\n    ctx.output.notice('ran')");
    let turn = home.run("hello");
    assert_eq!((turn.code, turn.sent()), (1, vec![("message", "ok")]));
}

#[test]
fn a_turn_without_user_text_fails_and_says_why() {
    let home = Home::new();
    home.write("agent/input/base_input/module.py", "def process(ctx):\n    raise ValueError('boom')");
    assert!(home.run("hello").error.contains("ValueError: boom"));
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["input"]["serial"] = json!([]));
    let turn = home.run("hello");
    assert!(turn.code == 1 && turn.error.contains("base_input"), "{}", turn.error);
    assert_eq!(home.model.count(), 0);
}

#[test]
fn a_providers_refusal_fails_the_turn_and_the_session_goes_on() {
    let home = Home::new();
    home.model.then(Step::custom(|_| Reply::json(json!({"error": {"message": "no credit left"}})).status(402)));
    let turn = home.run_with("one", SESSION);
    assert!(turn.code == 1 && turn.error.contains("no credit left") && turn.sent().is_empty(), "{}", turn.printed);
    home.run_with("two", SESSION);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: (No reply is recorded here.)", "user: two"]);
}

#[test]
fn a_message_past_the_limit_is_refused_by_the_limits_name() {
    let home = Home::new();
    home.config(|config| config["limits"]["inbound_message"] = json!(1024));
    assert_eq!(home.run(&"x".repeat(1024)).code, 0);
    assert!(home.run(&"x".repeat(1025)).error.contains("limits.inbound_message"));
}

#[test]
fn the_daily_ceiling_stops_spending_between_turns_and_within_one() {
    let home = Home::new();
    home.config(|config| config["limits"]["daily_tokens"] = json!(30));
    home.run("fifteen tokens");
    home.model.call("tools_list", json!({}));
    for text in ["fifteen more, and a second step", "nothing is left"] {
        let turn = home.run(text);
        assert!(turn.code == 1 && turn.error.contains("limits.daily_tokens"), "{}", turn.printed);
        assert_eq!(home.model.count(), 2);
    }
}
