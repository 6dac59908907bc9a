//! `demiurge build`, `build --watch` and `inspect`.

use demiurge_harness::{Home, json};
use insta::assert_snapshot;

#[test]
fn build_lists_every_fault_with_its_line() {
    let home = Home::new();
    assert_eq!(home.json(&["build"])["components"], 3);
    home.slot("input", "typo", "def process(ctx)\n    pass\n");
    home.slot("output", "nameless", "def proces(ctx):\n    pass\n");
    home.write("agent/lib/unused.py", "x = 1\ny = (\n");
    let said = home.refused(&["build"]);
    for place in
        ["agent/input/typo/module.py:1", "agent/lib/unused.py:2", "agent/output/nameless/module.py", "3 faults"]
    {
        assert!(said.contains(place), "{place} is not in:\n{said}");
    }
    let output = home.cli(&["build", "--json"]);
    assert_eq!((output.code, output.json()["faults"].as_array().unwrap().len()), (1, 3));
}

#[test]
fn build_reports_a_core_that_does_not_load_in_the_same_form() {
    let home = Home::new();
    home.write("agent/input/base_input/slot.yaml", "failure: soft\n");
    let report = home.cli(&["build", "--json"]).json();
    assert_eq!((&report["ok"], &report["faults"][0]["line"]), (&json!(false), &json!(1)));
}

#[test]
fn watch_builds_and_tests_each_save_and_outlives_broken_ones() {
    let home = Home::new();
    let module = |text: &str| format!("def process(ctx):\n    ctx.input.add_context('{text}')\n");
    home.slot("input", "hint", &module("right"));
    home.write("agent/input/hint/cases.yaml", "cases: [{name: hints, expect: {system: [right]}}]");
    let mut watch = home.spawn(&["build", "--watch"]);
    watch.wait_for_text("passed in");
    for (path, text, shown) in [
        ("agent/input/hint/module.py", &*module("wrong"), "\"wrong\""),
        ("agent/input/hint/module.py", "def process(:\n", "module.py:1"),
        ("agent/input/hint/module.py", &*module("right"), "Built hint; 1 passed"),
        ("agent/input/hint/slot.yaml", "failure: soft\n", "slot.yaml:1"),
        ("agent/input/hint/slot.yaml", "failure_policy: soft\n", "Built hint; 1 passed"),
    ] {
        let before = watch.printed().len();
        home.write(path, text);
        watch.wait_until(shown, |watch| watch.printed()[before..].contains(shown));
    }
    watch.interrupt();
    assert_eq!(watch.finish().code, 0);
}

#[test]
fn inspect_is_a_table_of_who_may_do_what() {
    let home = Home::new();
    let quiet = "def process(ctx): pass\n";
    home.slot_with("input", "count", quiet, json!({"capabilities": ["state.session.read", "state.session.write:n"]}));
    home.slot_in("output", "parallel", "archive", quiet, json!({"capabilities": ["fs.write:workspace/log"]}));
    home.tool("weather", quiet, json!({"capabilities": ["network.fetch:weather.test"]}));
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"] = json!({"fs.read": {}}));
    assert_snapshot!(home.snapshot(&["inspect"]), @r"
    WHO              RUNS         FROM  MAY
    session_context  bootstrap    you   -
    count            input        you   state.session.read
                                        state.session.write:n
    base_input       input        you   -
    base_output      output       you   -
    archive          output       you   fs.write:workspace/log
                     in parallel
    weather          as a tool    you   network.fetch:weather.test
    the model        tool calls         fs.read

    Every slot may also use its phase's own ctx clients, and read its own folder.
    ");
    let report = home.json(&["inspect"]);
    let has_state = |index: usize| report["components"][index]["imports"].to_string().contains("state");
    assert_eq!(
        (&report["components"][1]["path"], has_state(1), has_state(2)),
        (&json!("agent/input/count"), true, false)
    );
}
