use demiurge_harness::Home;
use serde_json::json;

use crate::column;

#[test]
fn a_trace_shows_slots_the_model_tools_denials_and_what_entered_the_prompt() {
    let home = Home::new();
    assert!(home.refused(&["trace"]).contains("no turn"));
    home.slot(
        "input",
        "hint",
        "def process(ctx):\n    ctx.input.add_context('Be brief. ' + 'Really. ' * 40 + 'Thanks.')\n",
    );
    home.slot("output", "nosy", "def process(ctx):\n    ctx.state.core.set('k', 1)\n");
    home.model.call("tools_list", json!({})).say("done");
    let turn = home.run_with("hello", &["--session", "a"]);
    home.run_with("later", &["--session", "b"]);

    let trace = home.json(&["trace", &turn.turn_id])["turn"].clone();
    assert_eq!(trace, home.json(&["trace", "--session", "a"])["turn"]);
    assert_eq!(home.json(&["trace"])["turn"]["session"], "b");
    let types = column(&trace["events"], "type");
    assert!(
        types.windows(3).any(|run| run == ["model", "tool", "model"]) && types.contains(&json!("denial")),
        "{types:?}"
    );
    assert!(trace["steps"] == 2 && trace["tokens"]["input"].as_u64() > Some(0));

    let drawn = home.ok(&["trace", &turn.turn_id]);
    for part in [
        "completed in",
        "+ system  Be brief.",
        "+ user  hello",
        "step 2",
        "tools_list",
        "denied",
        "state.core.write",
        "█",
    ] {
        assert!(drawn.contains(part), "{part} is not in:\n{drawn}");
    }
    assert!(!drawn.contains("Thanks.") && home.ok(&["trace", &turn.turn_id, "--full"]).contains("Thanks."));
}

#[test]
fn a_childs_turn_is_drawn_inside_its_parents() {
    let home = Home::new();
    let body = "await ctx.agents.run('assistant', 'help me', output_slots=['base_output'])";
    home.probe_with(body, &["agents.run:assistant"], &["--session", "parent"]).value();
    let trace = home.json(&["trace"])["turn"].clone();
    assert_eq!(trace["session"], "parent");
    assert_eq!(column(&trace["children"], "parent"), [trace["id"].clone()]);
    let drawn = home.ok(&["trace"]);
    assert!(drawn.lines().any(|line| line.contains("│ model")), "{drawn}");
    let listed =
        |flags: &[&str]| home.json(&[&["sessions", "list"], flags].concat())["sessions"].as_array().unwrap().len();
    assert_eq!((listed(&[]), listed(&["--children"])), (1, 2));
}

#[test]
fn a_failed_turn_shows_why() {
    let home = Home::new();
    home.slot_with(
        "input",
        "boom",
        "def process(ctx):\n    raise ValueError('no way')\n",
        json!({"failure_policy": "hard"}),
    );
    home.run_with("hello", &["--session", "a"]);
    for drawn in [home.ok(&["trace"]), home.ok(&["sessions", "show", "a"])] {
        assert!(drawn.contains("failed") && drawn.contains("no way"), "{drawn}");
    }
}
