//! The usual things to write in a slot, each as an author would first write it.

use demiurge_harness::*;
use serde_json::json;

fn with_slot(phase: &str, capabilities: &[&str], code: &str) -> Home {
    let home = Home::new();
    home.slot_with(phase, "example", code, json!({"capabilities": capabilities, "failure_policy": "hard"}));
    home
}

#[test]
fn a_bootstrap_slot_adds_a_note_for_the_session() {
    let home = with_slot(
        "bootstrap",
        &[],
        "def process(ctx):\n    ctx.bootstrap.add('This session is about tea.')\n    return 'ignored'",
    );
    home.run("hello");
    assert!(home.model.system(-1).ends_with("This session is about tea."));
}

#[test]
fn an_input_slot_with_every_manifest_field_adds_a_hint() {
    let home = Home::new();
    let manifest = json!({
        "entrypoint": "module:process", "description": "A hint.", "input_schema": {}, "capabilities": [],
        "timeout_seconds": null, "failure_policy": "soft", "default_placement": "pre_current_user", "history_policy": "persist",
    });
    home.slot_with(
        "input",
        "style_hint",
        "def process(ctx):\n    ctx.input.add_context('Keep it short.', role='system')",
        manifest,
    );
    home.run("hello");
    assert!(home.model.system(-1).ends_with("Keep it short."));
}

#[test]
fn slots_of_ones_own_can_stand_in_for_the_seed_slots() {
    let home = Home::new();
    home.slot("input", "mine_in", "def process(ctx):\n    ctx.input.add_context(ctx.input.raw_text, role='user')");
    home.slot("output", "mine_out", "def process(ctx):\n    ctx.output.send_text(ctx.output.response_text)");
    home.edit("agent/pipelines.yaml", |pipelines| {
        pipelines["input"]["serial"] = json!(["mine_in"]);
        pipelines["output"]["serial"] = json!(["mine_out"]);
    });
    assert_eq!(home.run("hello").sent(), [("message", "ok")]);
    assert_eq!(home.model.dialogue(-1), ["user: hello"]);
}

#[test]
fn an_input_slot_counts_attachments() {
    let code = "
        def process(ctx):
            if ctx.input.attachments:
                ctx.input.add_context(f'Files: {len(ctx.input.attachments)}', role='system')
    ";
    let home = with_slot("input", &[], code);
    home.run("hello");
    assert!(!home.model.system(-1).contains("Files:"));
    let file = home.write(home.root.join("a.txt"), "a").to_string_lossy().into_owned();
    home.run_with("hello", &["--attach", &file, "--attach", &file]);
    assert!(home.model.system(-1).contains("Files: 2"));
}

#[test]
fn an_output_slot_sends_text_and_a_file() {
    let code = "
        def process(ctx):
            ctx.output.send_text('Filed.', history_policy='model_hidden', history_text='It was filed.')
            ctx.output.send_file('reports/q1.pdf', caption='First quarter', media_type='application/pdf', history_text='Sent Q1.')
    ";
    let home = with_slot("output", &[], code);
    home.write(home.workspace.join("reports/q1.pdf"), "%PDF");
    let turn = home.run("one");
    assert_eq!(turn.sent(), [("message", "ok"), ("message", "Filed."), ("message", "First quarter")]);
    let artifact = &turn.deliveries[2].artifacts[0];
    assert_eq!(artifact["media_type"], "application/pdf");
    assert_eq!(home.read(artifact["path"].as_str().unwrap()), home.read(home.workspace.join("reports/q1.pdf")));
    home.run_with("two", &["--session", &turn.session_id]);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: ok", "assistant: Sent Q1.", "user: two"]);
}

#[test]
fn an_output_slot_sends_status_that_the_history_does_not_keep() {
    let home = with_slot(
        "output",
        &[],
        "def process(ctx):\n    ctx.output.progress('Recording...')\n    ctx.output.notice('No voice.')",
    );
    let turn = home.run("one");
    assert_eq!(turn.sent(), [("message", "ok"), ("progress", "Recording..."), ("notice", "No voice.")]);
    home.run_with("two", &["--session", &turn.session_id]);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: ok", "user: two"]);
}

#[test]
fn an_input_slot_reads_the_history() {
    let code = "
        def process(ctx):
            lines = [f'{item.role}: {item.content}' for item in ctx.history.recent_messages(4, roles={'user', 'assistant'})]
            ctx.input.add_context('So far: ' + ' | '.join(lines), role='system')
    ";
    let home = with_slot("input", &[], code);
    home.run_with("two", &["--session", &home.run("one").session_id]);
    assert!(home.model.system(-1).ends_with("So far: user: one | assistant: ok"));
}

#[test]
fn an_output_slot_writes_session_and_core_state() {
    let code = "
        def process(ctx):
            ctx.state.session.set('seen', ctx.state.session.get('seen', 0) + 1)
            ctx.state.core.merge('preferences', {'length': 'short'})
    ";
    let home = with_slot("output", &["state.session.read", "state.session.write", "state.core.write"], code);
    home.run_with("one", &["--session", "s"]);
    let read = "return [ctx.state.session.get('seen'), ctx.state.core.get('preferences')]";
    let state = home.probe_with(read, &["state.session.read", "state.core.read"], &["--session", "s"]);
    assert_eq!(state.value(), json!([2, {"length": "short"}]));
}

#[test]
fn an_async_slot_calls_a_tool() {
    let code = "async def process(ctx):\n    listed = await ctx.tools.call('tools_list')\n    ctx.output.notice(listed.content[:200])";
    let turn = with_slot("output", &["tool.call:tools_list"], code).run("hello");
    assert!(turn.deliveries[1].text.contains("read_file"), "{}", turn.printed);
}

#[test]
fn an_async_slot_runs_a_child_agent_for_the_result() {
    let code = "
        async def process(ctx):
            child = await ctx.agents.run(
                'assistant', 'Sum it up.', input_slots=['base_input'], output_slots=['base_output'], tools='none')
            ctx.result.set({'digest': child.content})
    ";
    let home = with_slot("output", &["agents.run:assistant"], code);
    home.model.say("parent").say("child");
    let turn = home.run("hello");
    assert_eq!((&turn.result, turn.sent()), (&json!({"digest": "child"}), vec![("message", "parent")]));
    assert_eq!((home.model.dialogue(-1), home.model.tools(-1)), (vec!["user: Sum it up.".to_owned()], vec![]));
}

#[test]
fn an_input_slot_activates_a_skill() {
    let home = with_slot(
        "input",
        &["skill.activate:launch-list"],
        "def process(ctx):\n    ctx.skills.activate('launch-list')",
    );
    home.write("agent/skills/launch-list/SKILL.md", "---\ndescription: Launching.\n---\nCount down.\n");
    home.run("hello");
    assert!(home.model.system(-1).ends_with("## Skill launch-list\n\nCount down."));
}
