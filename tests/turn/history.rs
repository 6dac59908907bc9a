//! What a session keeps of a turn.

use demiurge_harness::*;
use serde_json::json;

const SESSION: &[&str] = &["--session", "s"];

#[test]
fn history_policies_decide_what_is_stored_and_what_the_model_sees() {
    let home = Home::new();
    let more = "
        def process(ctx):
            if ctx.turn.user_input.content == 'one':
                ctx.output.progress('working')
                ctx.output.send_text('hidden', history_policy='model_hidden')
                ctx.output.send_text('gone', history_policy='transient')
                ctx.output.send_text('shown', history_text='remembered')
                ctx.output.send_text('unseen', visible=False)
    ";
    home.slot("output", "more", more);
    let sent =
        [("message", "ok"), ("progress", "working"), ("message", "hidden"), ("message", "gone"), ("message", "shown")];
    assert_eq!(home.run_with("one", SESSION).sent(), sent);

    let stored = home.probe_with("return [m.content for m in ctx.history.recent_messages(20)]", &[], SESSION);
    assert_eq!(stored.value(), json!(["one", "ok", "hidden", "remembered", "unseen", "hello", "ok"]));
    assert_eq!(
        home.model.dialogue(-1),
        ["user: one", "assistant: ok", "assistant: remembered", "assistant: unseen", "user: hello"]
    );
}

#[test]
fn a_reply_enters_the_history_only_when_an_output_slot_sends_it() {
    let home = Home::new();
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["output"]["serial"] = json!([]));
    let turn = home.run_with("one", SESSION);
    assert_eq!((turn.code, turn.response.as_str(), turn.sent()), (0, "ok", vec![]));
    home.run_with("two", SESSION);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: (No reply is recorded here.)", "user: two"]);
}

#[test]
fn a_reply_is_shown_before_a_slow_slot_ends_and_is_durable_by_then() {
    let home = Home::new();
    home.slot("output", "slow", "import time\ndef process(ctx):\n    time.sleep(100)");
    home.model.say("the reply");
    let mut run = home.spawn(&[&["run", "one"], SESSION, &home.turn_flags()].concat());
    run.wait_for_text("the reply");
    run.kill();

    home.slot("output", "slow", "def process(ctx): pass");
    home.run_with("two", SESSION);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: the reply", "user: two"]);
}

#[test]
fn a_session_runs_one_turn_at_a_time_across_processes() {
    let home = Home::new();
    let runs = ["a", "b", "c"].map(|text| home.spawn(&[&["run", text], SESSION, &home.turn_flags()].concat()));
    assert_eq!(runs.map(|run| run.finish().code), [0; 3]);
    assert_eq!([0, 1, 2].map(|index| home.model.dialogue(index).len()), [1, 3, 5]);
}

#[test]
fn a_session_is_not_resumed_by_another_core() {
    let home = Home::new();
    home.run_with("one", SESSION);
    let turn = home.run_with("two", &["--session", "s", "--core", "evolver"]);
    assert!(turn.code == 1 && turn.error.contains("--core assistant"), "{}", turn.printed);
}

#[test]
fn results_merge_at_the_top_level() {
    let home = Home::new();
    home.slot("output", "first", "def process(ctx):\n    ctx.result.set({'a': {'x': 1}, 'b': 1})");
    home.slot("output", "second", "def process(ctx):\n    ctx.result.set({'a': {'y': ctx.result.value['b']}})");
    assert_eq!(home.run("hello").result, json!({"a": {"y": 1}, "b": 1}));
}

#[test]
fn session_state_stays_in_its_session_and_core_state_is_shared() {
    let home = Home::new();
    let body = "
        ctx.state.session.set('n', ctx.state.session.get('n', 0) + 1)
        return [ctx.state.session.snapshot(), len(ctx.state.core.append('log', 'x'))]
    ";
    let grants = ["state.session.read", "state.session.write", "state.core.read", "state.core.write"];
    let seen = ["a", "a", "b"].map(|session| home.probe_with(body, &grants, &["--session", session]).value());
    assert_eq!(seen, [json!([{"n": 1}, 1]), json!([{"n": 2}, 2]), json!([{"n": 1}, 3])]);
}
