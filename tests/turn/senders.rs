//! What a slot knows of the sender and the turn, and the state that it keeps.

use demiurge_harness::{Home, json};

#[test]
fn a_bootstrap_slot_learns_the_sender() {
    let home = Home::new();
    home.slot(
        "bootstrap",
        "who",
        "def process(ctx):\n    ctx.bootstrap.add(f'For {ctx.sender.key} {ctx.sender.operator}.')",
    );
    home.run("hello");
    assert!(home.model.system(-1).contains("For cli:local True."));
}

#[test]
fn the_turn_has_its_model_and_the_tokens_used_so_far() {
    let home = Home::new();
    home.slot("input", "early", "def process(ctx):\n    ctx.input.add_context(f'Used {ctx.turn.usage.total_tokens}.')");
    let found = home.probe("return [ctx.turn.model, ctx.turn.usage.input_tokens > 0]", &[]).value();
    assert_eq!(found, json!(["m", true]));
    assert!(home.model.system(-1).contains("Used 0."));
}

#[test]
fn a_slot_can_mark_what_it_adds_and_a_later_one_reads_the_mark() {
    let home = Home::new();
    let read = "return [ctx.marks.untrusted, ctx.marks.private]";
    assert_eq!(home.probe(read, &[]).value(), json!([false, false]));
    home.slot("input", "notes", "def process(ctx):\n    ctx.input.add_context('Notes.', private=True)");
    assert_eq!(home.probe(read, &[]).value(), json!([false, true]));
    home.slot("bootstrap", "feed", "def process(ctx):\n    ctx.bootstrap.add('News.', untrusted=True)");
    assert_eq!(home.probe(read, &[]).value(), json!([true, true]));
}

#[test]
fn sender_state_outlasts_a_session_and_is_apart_from_the_cores_and_other_senders() {
    let home = Home::new();
    home.ok(&["state", "set", "n", "40", "--sender", "telegram:7"]);
    let count = "return ctx.state.sender.set('n', ctx.state.sender.get('n', 0) + 1)";
    for visit in [1, 2] {
        assert_eq!(home.probe(count, &["state.sender.read", "state.sender.write"]).value(), json!(visit));
    }
    assert_eq!(home.json(&["state", "get", "--sender", "cli:local"])["value"], json!({"n": 2}));
    assert_eq!(home.json(&["state", "get", "n", "--sender", "telegram:7"])["value"], 40);
    assert_eq!(home.json(&["state", "get"])["value"], json!({}));
}

#[test]
fn a_key_given_as_a_list_holds_any_text_and_can_be_deleted() {
    let home = Home::new();
    let body = "
        state = ctx.state.core
        for address in ['ada@x.test.au', 'bo@x.test', '']:
            state.set(['seen', address], 1)
        state.set('gone', 1)
        for key in ['gone', ['seen', 'bo@x.test'], 'never.set', 'seen.nothing.here']:
            state.delete(key)
        return [state.get(['seen', 'ada@x.test']), state.snapshot()]
    ";
    let found = home.probe(body, &["state.core.read", "state.core.write"]).value();
    assert_eq!(found, json!([null, {"seen": {"ada@x.test.au": 1, "": 1}}]));
    let key = r#"["seen", "ada@x.test.au"]"#;
    assert_eq!(home.json(&["state", "delete", key])["value"], 1);
    assert!(home.refused(&["state", "get", key]).contains("is not set"));
}

#[test]
fn a_grant_on_a_prefix_matches_whole_parts_of_a_list() {
    let home = Home::new();
    let held = ["state.core.write:notes.*"];
    home.probe("ctx.state.core.set(['notes', 'a.b'], 1)", &held).value();
    for attempt in ["set(['notes.a'], 1)", "delete(['notes.a'])", "delete('notes')"] {
        home.probe(&format!("ctx.state.core.{attempt}"), &held).error("CapabilityDenied");
    }
    home.probe("ctx.state.core.set([], 1)", &held).error("ValueError");
    home.probe("ctx.state.core.set(['notes', 1], 1)", &held).error("TypeError");
}

#[test]
fn deleting_a_key_frees_its_share_of_the_limit() {
    let home = Home::new();
    home.config(|config| config["limits"]["state_scope"] = json!("1 KiB"));
    let held = ["state.core.write"];
    home.probe("ctx.state.core.set('a', 'x' * 700)", &held).value();
    home.probe("ctx.state.core.set('b', 'x' * 700)", &held).error("RuntimeError");
    home.probe("ctx.state.core.delete('a')\nctx.state.core.set('b', 'x' * 700)", &held).value();
}
