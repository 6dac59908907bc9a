//! Which interfaces a component's type has, by its phase, its lane and its grants.

use demiurge_harness::{Home, Value, json};

const CODE: &str = "def process(ctx): pass\n";

/// The SDK's interfaces in the type of each component with these ids.
fn imports<const N: usize>(home: &Home, ids: [&str; N]) -> [Vec<String>; N] {
    let report = home.json(&["inspect"]);
    ids.map(|id| {
        let component = report["components"].as_array().unwrap().iter().find(|one| one["id"] == id).unwrap();
        let name = |import: &Value| Some(import.as_str()?.strip_prefix("demiurge:ctx/")?.split('@').next()?.to_owned());
        let mut names: Vec<_> = component["imports"].as_array().unwrap().iter().filter_map(name).collect();
        names.sort();
        names
    })
}

#[test]
fn a_grant_adds_its_own_interface_and_no_other() {
    let home = Home::new();
    for (phase, base, grant, interface) in [
        ("input", None, "input.reply", "input-reply"),
        ("input", None, "model.choose:cheap", "input-model"),
        ("input", None, "state.sender.read", "state-sender-read"),
        ("input", None, "state.sender.write", "state-sender-write"),
        ("bootstrap", None, "model.call", "model-call"),
        ("output", None, "model.embed:small", "model-embed"),
        ("output", None, "output.rewrite", "output-rewrite"),
        ("after_tool", Some("tool.observe:*"), "tool.rewrite:read_file", "tool-rewrite"),
    ] {
        let ids = [format!("{phase}_without"), format!("{phase}_with")];
        home.slot_with(phase, &ids[0], CODE, json!({"capabilities": Vec::from_iter(base)}));
        home.slot_with(phase, &ids[1], CODE, json!({"capabilities": Vec::from_iter(base.into_iter().chain([grant]))}));
        let [without, mut with] = imports(&home, [&*ids[0], &*ids[1]]);
        with.retain(|name| !without.contains(name));
        assert_eq!(with, [interface], "{grant}");
    }
}

#[test]
fn a_grant_opens_nothing_in_a_phase_or_lane_that_has_no_use_for_it() {
    let home = Home::new();
    let grants = json!({"capabilities": ["input.reply", "model.choose:*", "output.rewrite", "tool.rewrite:*"]});
    for phase in ["input", "output"] {
        home.slot_in(phase, "parallel", &format!("{phase}_bare"), CODE, json!({}));
        home.slot_in(phase, "parallel", &format!("{phase}_granted"), CODE, grants.clone());
    }
    home.slot_with(
        "before_tool",
        "hook",
        CODE,
        json!({"capabilities": ["tool.observe:*", "agents.run:*", "input.reply"]}),
    );
    let [input, input_granted, output, output_granted, hook] =
        imports(&home, ["input_bare", "input_granted", "output_bare", "output_granted", "hook"]);
    assert_eq!((input, output), (input_granted, output_granted));
    let has = |name: &str| hook.iter().any(|import| import == name);
    assert!(has("tool-call") && !has("agents-run") && !has("input-reply") && !has("history"), "{hook:?}");
}

#[test]
fn the_sdk_names_the_grant_that_a_call_lacks() {
    let home = Home::new();
    for (attempt, needed) in [
        ("ctx.output.rewrite('x')", "`- output.rewrite`"),
        ("ctx.state.sender.get('k')", "`- state.sender.read:k`"),
        ("ctx.state.sender.delete(['a', 'b.c'])", r"`- state.sender.write:a.b\.c`"),
        ("await ctx.model.complete('Hi')", "`- model.call`"),
        ("await ctx.model.embed(['a'], model='small')", "`- model.embed:small`"),
    ] {
        let message = home.probe(attempt, &[]).error("CapabilityDenied");
        assert!(message.contains(needed), "{message}");
    }
}
