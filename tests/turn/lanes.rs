//! Serial and parallel slots.

use demiurge_harness::*;
use serde_json::json;

/// A slot that ends only once another has set the session's `go`.
const WAITER: &str = "
    import time
    def process(ctx):
        while not ctx.state.session.get('go'):
            time.sleep(0.02)
        (getattr(ctx, 'input', None) or ctx.output).notice('released')
";

#[test]
fn serial_slots_run_in_the_pipelines_order() {
    let home = Home::new();
    for id in ["b", "c", "a"] {
        home.slot("output", id, "def process(ctx):\n    ctx.output.notice(ctx.slot_id)");
    }
    let turn = home.run("hello");
    assert_eq!(turn.sent(), [("message", "ok"), ("notice", "b"), ("notice", "c"), ("notice", "a")]);
    let ran: Vec<_> = turn.slots.iter().map(|slot| slot.id.as_str()).collect();
    assert_eq!(ran, ["session_context", "base_input", "base_output", "b", "c", "a"]);
}

#[test]
fn a_parallel_slot_holds_up_nothing_and_run_waits_for_it() {
    for phase in ["input", "output"] {
        let home = Home::new();
        home.slot_in(phase, "parallel", "waiter", WAITER, json!({"capabilities": ["state.session.read"]}));
        let release = "def process(ctx):\n    ctx.state.session.set('go', True)";
        home.slot_with("output", "release", release, json!({"capabilities": ["state.session.write"]}));
        let turn = home.run("hello");
        assert_eq!(turn.sent(), [("message", "ok"), ("notice", "released")], "{}", turn.printed);
        assert_eq!(turn.slot("waiter").status, "ok");
    }
}

#[test]
fn a_parallel_slot_changes_neither_the_prompt_nor_the_result() {
    let home = Home::new();
    home.slot_in("input", "parallel", "late", "def process(ctx):\n    ctx.input.add_context('smuggled')", json!({}));
    home.slot_in("output", "parallel", "setter", "def process(ctx):\n    ctx.result.set({'a': 1})", json!({}));
    let turn = home.run("hello");
    assert!(turn.slot("late").error.contains("RuntimeError") && turn.slot("setter").error.contains("RuntimeError"));
    assert!(turn.code == 0 && turn.result.is_null() && !home.model.system(-1).contains("smuggled"));
}

#[test]
fn a_parallel_slot_writes_no_history_even_through_a_tool() {
    let home = Home::new();
    home.tool(
        "speak",
        "def execute(ctx, args):\n    ctx.output.send_text('from the tool')",
        json!({"approval_policy": "auto"}),
    );
    let aside = "async def process(ctx):\n    ctx.output.send_text('aside')\n    await ctx.tools.call('speak')";
    home.slot_in("output", "parallel", "aside", aside, json!({"capabilities": ["tool.call:speak"]}));
    let turn = home.run("one");
    assert!(
        turn.sent().contains(&("message", "aside")) && turn.sent().contains(&("message", "from the tool")),
        "{}",
        turn.printed
    );
    home.run_with("two", &["--session", &turn.session_id]);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: ok", "user: two"]);
}
