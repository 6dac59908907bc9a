//! Child agents, and the limits that they inherit.

use demiurge_harness::*;
use serde_json::json;

use crate::auto_tool;

const RUN: &[&str] = &["agents.run:assistant"];

#[test]
fn a_child_has_its_own_session_and_only_what_its_caller_chose() {
    let home = Home::new();
    home.slot("bootstrap", "note", "def process(ctx):\n    ctx.bootstrap.add('From bootstrap.')");
    home.slot("input", "hint", "def process(ctx):\n    ctx.input.add_context('From the hint.')");
    let parts =
        || ["From bootstrap.", "From the hint.", "From the caller."].map(|part| home.model.system(-1).contains(part));

    let plain = "return (await ctx.agents.run('assistant', 'Go.', context='From the caller.')).session_id != ctx.turn.session_id";
    assert_eq!(home.probe(plain, RUN).value(), true);
    assert_eq!((parts(), home.model.dialogue(-1)), ([false, false, true], vec!["user: Go.".to_owned()]));

    home.probe("await ctx.agents.run('assistant', 'Go.', input_slots='all', use_bootstrap=True, tools=['todo'])", RUN)
        .value();
    assert_eq!((parts(), home.model.tools(-1)), ([true, true, false], vec!["todo".to_owned()]));
}

#[test]
fn a_caller_gets_the_childs_tools_deliveries_and_result() {
    let home = Home::new();
    auto_tool(&home, "where", "return str(ctx.workspace)");
    home.slot(
        "output",
        "mark",
        "def process(ctx):\n    ctx.result.set({'depth': ctx.turn.metadata.get('delegation_depth')})",
    );
    home.model.say("parent").call("where", json!({})).say("child");
    let body = "
        child = await ctx.agents.run('assistant', 'Go.', output_slots=['base_output', 'mark'])
        return [[(t.name, t.content) for t in child.tools], [d.text for d in child.deliveries], child.result]
    ";
    assert_eq!(home.probe(body, RUN).value(), json!([[["where", home.workspace]], ["child"], {"depth": 1}]));
}

#[test]
fn a_child_cannot_call_a_tool_that_its_caller_withheld() {
    let home = Home::new();
    home.model.say("parent").call("tools_list", json!({}));
    home.probe("await ctx.agents.run('assistant', 'Go.', tools='none')", RUN).value();
    assert!(home.model.tool_result().contains("No tools are available"));
}

#[test]
fn a_wrong_choice_is_a_value_error_and_a_failed_child_a_runtime_error() {
    let home = Home::new();
    let run = |arguments: &str| home.probe(&format!("await ctx.agents.run({arguments})"), &["agents.run:*"]);
    assert!(run("'assistant', 'Go.', input_slots=['base_inpt']").error("ValueError").contains("`base_input`"));
    assert!(run("'assistant', 'Go.', tools=['read_fil']").error("ValueError").contains("`read_file`"));
    assert!(run("'nobody', 'Go.'").error("ValueError").contains("nobody"));
    run("'../agents/assistant', 'Go.'").error("ValueError");
    home.model.say("parent").then(Step::custom(|_| Reply::new(400, "bad day")));
    assert!(run("'assistant', 'Go.'").error("RuntimeError").contains("bad day"));
}

#[test]
fn children_stop_at_the_depth_limit() {
    let home = Home::new();
    let again = "
        async def process(ctx):
            try:
                ctx.result.set((await ctx.agents.run('assistant', 'Deeper.', output_slots='all')).result)
            except RuntimeError as error:
                ctx.result.set([ctx.turn.metadata['delegation_depth'], str(error)])
    ";
    home.slot_with("output", "again", again, json!({"capabilities": RUN}));
    let turn = home.run("hello");
    assert_eq!((&turn.result[0], home.model.count()), (&json!(3), 4), "{}", turn.printed);
    assert!(turn.result[1].as_str().unwrap().contains("limits.child_depth"));
}

#[test]
fn a_turn_starts_a_bounded_number_of_children() {
    let home = Home::new();
    let body = "
        import asyncio
        ends = await asyncio.gather(*(ctx.agents.run('assistant', 'Go.') for _ in range(17)), return_exceptions=True)
        return [str(end) for end in ends if isinstance(end, Exception)]
    ";
    let refused = home.probe(body, RUN).value();
    assert!(refused[0].as_str().unwrap().contains("limits.children_per_turn") && refused[1].is_null(), "{refused}");
    assert_eq!(home.model.count(), 17);
}

#[test]
fn a_childs_write_needs_the_same_approval_as_its_callers() {
    let home = Home::new();
    for (flags, written) in [(&[][..], false), (&["--approve", "write_file"], true)] {
        home.model.say("parent").call("write_file", json!({"path": "a.txt", "content": "x"}));
        let needs_user =
            home.probe_with("return (await ctx.agents.run('assistant', 'Go.')).metadata['needs_user']", RUN, flags);
        assert_eq!((needs_user.value(), home.workspace.join("a.txt").exists()), (json!(!written), written));
    }
}
