//! What each guarded `ctx` client opens, and where it stops.

use demiurge_harness::{Home, json};

#[test]
fn each_half_of_each_state_is_granted_alone() {
    let home = Home::new();
    let body = "
        def works(attempt):
            try:
                attempt()
            except PermissionError:
                return False
            return True
        scopes = {'session': ctx.state.session, 'core': ctx.state.core}
        tries = {f'state.{name}.read': lambda s=scope: s.get('k') for name, scope in scopes.items()}
        tries |= {f'state.{name}.write': lambda s=scope: s.set('k', 1) for name, scope in scopes.items()}
        return [name for name, attempt in tries.items() if works(attempt)]
    ";
    for grant in ["state.session.read", "state.session.write", "state.core.read", "state.core.write"] {
        assert_eq!(home.probe(body, &[grant]).value(), json!([grant]));
    }
}

#[test]
fn a_state_grant_stops_at_its_key_and_a_write_does_not_read() {
    let home = Home::new();
    let held = ["state.core.write:notes.*", "state.core.read:notes.public"];
    let body = "return [ctx.state.core.append('notes.public', 1), ctx.state.core.append('notes.private', 2)]";
    assert_eq!(home.probe(body, &held).value(), json!([[1], null]));
    for (attempt, needed) in [
        ("ctx.state.core.set('notes', {})", "`- state.core.write:notes`"),
        ("ctx.state.core.get('notes.private')", "`- state.core.read:notes.private`"),
        ("ctx.state.core.snapshot()", "`- state.core.read`"),
    ] {
        assert!(home.probe(attempt, &held).error("CapabilityDenied").contains(needed), "{attempt}");
    }
    home.probe("ctx.state.core.set('notes.n', float('nan'))", &held).error("ValueError");
    assert!(
        home.probe("ctx.state.core.set('notes.n', 'x' * 30_000_000)", &held)
            .error("RuntimeError")
            .contains("state_value")
    );
}

#[test]
fn tools_and_children_are_granted_by_name_or_prefix() {
    let home = Home::new();
    for (attempt, opens, stops) in [
        ("await ctx.tools.call('tools_list')", "tool.call:tools_*", "tool.call:tools"),
        ("await ctx.agents.run('assistant', 'Hi')", "agents.run:assistant", "agents.spawn:assistant"),
        ("await ctx.agents.run('assistant', 'Hi')", "agents.run:*", "agents.run:evolver"),
        ("ctx.agents.spawn('assistant', 'Hi')", "agents.spawn:assistant", "agents.spawn:evolver"),
    ] {
        home.probe(attempt, &[opens]).value();
        home.probe(attempt, &[stops]).error("CapabilityDenied");
    }
}

#[test]
fn waiting_for_a_child_does_not_count_against_the_time_limit() {
    let home = Home::new();
    let code = "async def process(ctx):\n    ctx.output.notice((await ctx.agents.run('assistant', 'Hi')).content)\n";
    home.slot_with("output", "parent", code, json!({"capabilities": ["agents.run:assistant"], "timeout_seconds": 3}));
    home.model.say("parent").then(demiurge_harness::Step::custom(|request| {
        std::thread::sleep(std::time::Duration::from_secs(5));
        demiurge_harness::Step::text("child").reply(request)
    }));
    assert_eq!(home.run("hello").sent(), [("message", "parent"), ("notice", "child")]);
}

#[test]
fn parents_that_wait_for_children_cannot_use_up_the_instances() {
    let home = Home::new();
    home.config(|config| config["limits"]["live_instances"] = json!(1));
    let code = "
        import asyncio
        async def process(ctx):
            depth = int(ctx.turn.user_input.content)
            runs = [ctx.agents.run('assistant', str(depth + 1), output_slots=['parent']) for _ in range(2 * (depth < 2))]
            ctx.result.set({'turns': 1 + sum(child.result['turns'] for child in await asyncio.gather(*runs))})
    ";
    home.slot_with("output", "parent", code, json!({"capabilities": ["agents.run:assistant"]}));
    assert_eq!(home.run("0").result, json!({"turns": 7}));
}

#[test]
fn a_skill_grant_stops_at_its_skill() {
    let home = Home::new();
    for name in ["one", "two"] {
        home.write(
            format!("agent/skills/{name}/SKILL.md"),
            &format!("---\nname: {name}\ndescription: A skill.\n---\nBody {name}.\n"),
        );
    }
    let code = "def process(ctx):\n    ctx.skills.activate('one')\n    ctx.skills.activate('two')\n";
    home.slot_with("input", "skilled", code, json!({"capabilities": ["skill.activate:one"]}));
    assert!(home.run("hello").slot("skilled").error.contains("`- skill.activate:two`"));
    assert!(home.model.system(-1).contains("Body one.") && !home.model.system(-1).contains("Body two."));
}

#[test]
fn rewriting_the_input_needs_its_grant() {
    let home = Home::new();
    let code = "def process(ctx):\n    ctx.input.rewrite(ctx.input.raw_text.replace('1234', '####'))\n";
    home.slot("input", "redact", code);
    assert!(home.run("pin 1234").slot("redact").error.contains("`- input.rewrite`"));
    assert_eq!(home.model.dialogue(-1), ["user: pin 1234"]);
    home.slot_with("input", "redact", code, json!({"capabilities": ["input.rewrite"]}));
    home.run("pin 1234");
    assert_eq!(home.model.dialogue(-1), ["user: pin ####"]);
}

#[test]
fn the_operators_own_slot_sees_tool_calls_without_a_grant() {
    let home = Home::new();
    home.model.call("tools_list", json!({}));
    let body = "return [[m.role, m.tool_name, [c['name'] for c in m.tool_calls]] for m in ctx.history.recent_messages(9)][1:3]";
    assert_eq!(home.probe(body, &[]).value(), json!([["assistant", null, ["tools_list"]], ["tool", "tools_list", []]]));
}

#[test]
fn a_check_is_of_the_callers_own_grants_and_any_scope_meets_a_bare_name() {
    let home = Home::new();
    home.edit("agent.yaml", |core| {
        core["capabilities"]["slots"] = json!({"agent/input/base_input": {"state.core.read": {}}})
    });
    let body = "
        asked = ['fs.write', 'fs.read', 'fs.read:core/context/a', 'fs.write:workspace', 'state.core.read', 'terminal.exec', 'nonsense']
        return [name for name in asked if ctx.capability.can(name, slot_path='agent/input/base_input')]
    ";
    assert_eq!(
        home.probe(body, &["fs.write:core/context"]).value(),
        json!(["fs.write", "fs.read", "fs.read:core/context/a"])
    );
    assert!(
        home.probe("ctx.capability.require('fs.raed')", &[])
            .error("CapabilityDenied")
            .contains("did you mean `fs.read`")
    );
}

#[test]
fn the_check_warns_of_a_slot_field_that_has_no_effect() {
    let home = Home::new();
    let warnings = |manifest| {
        home.slot_with("input", "hint", "def process(ctx): pass\n", manifest);
        home.json(&["init", "--check"]).to_string().matches("has no effect").count()
    };
    assert_eq!(warnings(json!({"input_schema": {}, "default_placement": "pre_current_user"})), 0);
    assert_eq!(warnings(json!({"input_schema": {"type": "object"}, "default_placement": "system_context"})), 2);
}
