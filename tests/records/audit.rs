use demiurge_harness::Home;
use serde_json::json;

use crate::column;

#[test]
fn the_audit_says_who_did_or_was_denied_what_in_which_turn() {
    let home = Home::new();
    let code = r#"
        def process(ctx):
            ctx.state.session.set("mine", 1)
            ctx.state.session.set("theirs\n2026-01-01 00:00:00  allowed", 1)
    "#;
    home.slot_with("input", "nosy", code, json!({"capabilities": ["state.session.write:mine"]}));
    home.model.call("tools_list", json!({}));
    let turn = home.run_with("hi", &["--session", "a"]);
    home.ok(&["state", "set", "k", "1"]);

    let denied = home.json(&["audit", "--denied"])["entries"].clone();
    assert_eq!(column(&denied, "component"), ["agent/input/nosy"]);
    assert_eq!((&denied[0]["turn"], &denied[0]["sender"]), (&json!(turn.turn_id), &json!("cli:local")));
    assert!(denied[0]["action"].as_str().unwrap().starts_with("state.session.write"), "{denied}");
    assert!(!home.ok(&["audit"]).lines().any(|line| line.trim_start().starts_with("2026-01-01")));

    let components = |flags: &[&str]| column(&home.json(&[&["audit"], flags].concat())["entries"], "component");
    assert_eq!(components(&["--action", "tool.call"]), ["model"]);
    assert_eq!(components(&["--component", "nosy", "--target", "theirs"]), ["agent/input/nosy"]);
    assert_eq!(components(&["--sender", "cli", "--since", "1h", "-n", "2"]), ["model", "operator"]);
    assert_eq!(components(&["--turn", &turn.turn_id]), components(&["--session", "a"]));
    for nothing in [["--sender", "slack"], ["--session", "b"], ["--core", "other"], ["--until", "1h"]] {
        assert!(components(&nothing).is_empty(), "{nothing:?}");
    }
    assert_eq!(home.json(&["audit", "-n", "1"])["more"], true);
}
