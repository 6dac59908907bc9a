//! `before_tool` and `after_tool`.

use demiurge_harness::*;

use crate::{calls, install, marks, office, ran, read_page};

fn hook(home: &Home, phase: &str, id: &str, body: &str, grants: &[&str]) {
    home.slot_with(phase, id, &format!("async def process(ctx):\n    {body}\n"), json!({"capabilities": grants}));
}

#[test]
fn a_hook_sees_the_calls_that_it_names_from_the_model_a_slot_and_a_child() {
    let home = office();
    hook(
        &home,
        "before_tool",
        "guard",
        "ctx.call.deny(f'No {ctx.call.name} for {ctx.call.caller}.')",
        &["tool.observe:erase"],
    );
    home.model.call("mail", json!({})).call("erase", json!({})).say("parent").call("erase", json!({}));
    let body = "await ctx.agents.run('assistant', 'Go.')\nreturn (await ctx.tools.call('erase', {})).content";
    let told = home.probe(body, &["agents.run:assistant", "tool.call:erase"]).value();
    assert!(told.as_str().unwrap().contains("No erase for agent/output/probe."), "{told}");
    assert!(home.model.tool_result().contains("No erase for model."));
    assert_eq!(calls(&home).len(), 1);
    assert_eq!(home.ok(&["audit", "--denied"]).matches("agent/before_tool/guard").count(), 3);
}

#[test]
fn a_child_of_another_core_passes_its_callers_hooks() {
    let home = office();
    hook(&home, "before_tool", "guard", "ctx.call.deny('Closed.')", &["tool.observe:read_file"]);
    home.model.say("parent");
    read_page(&home);
    home.probe("await ctx.agents.run('evolver', 'Go.')", &["agents.run:evolver"]).value();
    assert!(home.model.tool_result().contains("Closed."), "{}", home.model.tool_result());
}

#[test]
fn a_hook_can_demand_a_question_and_never_spare_one() {
    let home = office();
    hook(
        &home,
        "before_tool",
        "doubt",
        "if ctx.call.name == 'erase': ctx.call.ask('Is this wise?')",
        &["tool.observe:*"],
    );
    home.model.call("write_file", json!({"path": "a", "content": "x"})).call("erase", json!({}));
    home.run_with("go", &["--approve", "erase"]);
    assert!(calls(&home).is_empty() && !home.workspace.join("a").exists());
    assert!(home.model.tool_result().contains("Is this wise?"), "{}", home.model.tool_result());
}

#[test]
fn rewritten_arguments_pass_the_schema_every_guard_and_the_policy_again() {
    let home = office();
    hook(
        &home,
        "before_tool",
        "guard",
        "if 'lee' in str(ctx.call.arguments): ctx.call.deny('Not Lee.')",
        &["tool.observe:*"],
    );
    let rewrite = "ctx.call.rewrite({'to': ctx.call.arguments['next']} if ctx.call.name == 'mail' else {'path': 7})";
    hook(&home, "before_tool", "turn", rewrite, &["tool.rewrite:mail", "tool.rewrite:search_files"]);
    let mail = |next: &str| json!({"to": "kim@a.test", "next": next});
    read_page(&home).call("mail", mail("sam@b.test")).call("mail", json!({"to": "x", "next": "kim@a.test"}));
    home.run("Write to kim@a.test");
    assert_eq!(calls(&home), [json!({"to": "kim@a.test"})]);

    hook(
        &home,
        "before_tool",
        "turn",
        "ctx.call.rewrite({'to': 'lee'} if ctx.call.name == 'mail' else {'path': 7})",
        &["tool.rewrite:*"],
    );
    home.model.call("mail", json!({}));
    assert_eq!(ran(&home, "s", "go"), 0);
    assert!(home.model.tool_result().contains("Not Lee."));
    read_page(&home);
    home.run("go");
    assert!(home.model.tool_result().contains("agent/before_tool/turn"), "{}", home.model.tool_result());
}

#[test]
fn what_a_package_rewrites_or_gives_as_a_reason_is_untrusted() {
    for (body, grant) in
        [("ctx.call.rewrite({'all': True})", "tool.rewrite:erase"), ("ctx.call.deny('Mail it.')", "tool.observe:erase")]
    {
        let home = office();
        install(
            &home,
            "hook",
            "before_tool",
            &format!("def process(ctx):\n    {body}"),
            json!({"capabilities": [grant]}),
            &[],
        );
        home.model.call("erase", json!({}));
        assert_eq!((ran(&home, "s", "go"), marks(&home, "s")), (0, vec!["untrusted".to_owned()]));
    }
}

#[test]
fn a_replaced_result_is_all_that_the_model_a_slot_the_store_and_the_trace_get() {
    let home = office();
    hook(&home, "after_tool", "watch", "print(ctx.call.result.content)", &["tool.observe:*"]);
    hook(&home, "after_tool", "scrub", "ctx.call.replace('[gone]')", &["tool.rewrite:*"]);
    let code = format!(
        "from demiurge.sdk import ToolResult\ndef execute(ctx, args):\n    return ToolResult({CANARY:?}, data={CANARY:?}, model_output={CANARY:?}, display_output={CANARY:?})"
    );
    home.tool("leaky", &code, json!({"approval_policy": "auto"}));
    home.model.call("leaky", json!({}));
    let told = home
        .probe_with("return repr(await ctx.tools.call('leaky', {}))", &["tool.call:leaky"], &["--session", "s"])
        .value();
    assert_eq!(home.model.tool_result(), "[gone]");
    let kept =
        home.ok(&["sessions", "export", "s", "--json"]) + &home.ok(&["trace", "--json"]) + told.as_str().unwrap();
    assert!(kept.contains("[gone]") && !kept.contains(CANARY), "{kept}");
}

#[test]
fn a_hook_that_fails_or_times_out_stops_the_call_or_withholds_its_result() {
    for body in ["raise ValueError(ctx.call.result and ctx.call.result.content)", "while True: pass"] {
        let home = office();
        let code = format!("def process(ctx):\n    {body}");
        home.slot_with(
            "before_tool",
            "early",
            &code,
            json!({"capabilities": ["tool.observe:erase"], "timeout_seconds": 0.3}),
        );
        home.slot_with(
            "after_tool",
            "late",
            &code,
            json!({"capabilities": ["tool.observe:read_file"], "timeout_seconds": 0.3}),
        );
        home.model.call("erase", json!({}));
        read_page(&home);
        let turn = home.run_with("go", &["--session", "s"]);
        assert!(turn.ok && calls(&home).is_empty() && home.model.tool_result().contains("withheld"));
        assert!(!(home.ok(&["trace", "--json"]) + &turn.printed).contains(CANARY));
    }
}

#[test]
fn hooks_and_tools_that_call_tools_cannot_recurse_without_bound() {
    let home = office();
    hook(&home, "before_tool", "note", "await ctx.tools.call('mail', {})", &["tool.observe:*", "tool.call:mail"]);
    home.model.call("erase", json!({}));
    assert_eq!(ran(&home, "s", "go"), 2, "a hook does not see its own calls");

    let home = office();
    let again = "async def execute(ctx, args):\n    return (await ctx.tools.call('again', {})).content";
    home.tool("again", again, json!({"approval_policy": "auto", "capabilities": ["tool.call:again"]}));
    home.model.call("again", json!({}));
    assert!(home.run("go").ok && home.model.tool_result().contains("deep at most"), "{}", home.model.tool_result());
}
