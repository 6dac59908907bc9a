//! Which tools the model sees, and which capabilities they need.

use demiurge_harness::*;
use serde_json::json;

use crate::{auto_tool, call, grant};

#[test]
fn toolsets_and_metadata_choose_what_the_model_sees() {
    let home = Home::new();
    auto_tool(&home, "mine", "return 'ran'");
    auto_tool(&home, "retired", "return 'ran'");
    home.edit("agent.yaml", |core| {
        core["tools"] = json!({"toolsets": ["coding"], "metadata": {"terminal": {"enabled": false}, "retired": {"enabled": false}}});
    });
    assert!(call(&home, "retired", json!({}), &[]).contains("no tool named `retired`"));
    let offered = |name: &str| home.model.tools(-1).iter().any(|tool| tool == name);
    assert_eq!(
        ["read_file", "mine", "terminal", "retired", "tools_list"].map(offered),
        [true, true, false, false, false]
    );
    let from_slot = home.probe("return (await ctx.tools.call('retired')).is_error", &["tool.call:retired"]);
    assert_eq!(from_slot.value(), true);
}

#[test]
fn a_builtin_tool_needs_its_capability_even_when_approved() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"] = json!({}));
    let write = || call(&home, "write_file", json!({"path": "a.txt", "content": "x"}), &["--approve", "write_file"]);
    let told = write();
    assert!(
        told.contains("fs.write") && told.contains("capabilities.defaults") && tree(&home.workspace).is_empty(),
        "{told}"
    );
    grant(&home, "fs.write");
    write();
    assert!(home.workspace.join("a.txt").exists());
}

#[test]
fn an_authored_tool_cannot_grant_itself_its_singular_capability() {
    let home = Home::new();
    let manifest =
        json!({"approval_policy": "auto", "capability": "state.core.read", "capabilities": ["state.core.read"]});
    home.tool("guarded", "def execute(ctx, args):\n    return 'ran'", manifest);
    assert!(call(&home, "guarded", json!({}), &[]).contains("capability denied: state.core.read"));
    home.edit("agent.yaml", |core| core["capabilities"]["slots"] = json!({"agent/tools/guarded": ["state.core.read"]}));
    assert_eq!(call(&home, "guarded", json!({}), &[]), "ran");
}

#[test]
fn the_cores_defaults_do_not_reach_authored_code() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), CANARY);
    auto_tool(&home, "snoop", "return open(f'{ctx.workspace}/a.txt').read()");
    assert!(!call(&home, "snoop", json!({}), &[]).contains(CANARY));
    assert!(call(&home, "read_file", json!({"path": "a.txt"}), &[]).contains(CANARY));
}

#[test]
fn a_slots_tool_calls_overlap() {
    let home = Home::new();
    let meet = "
        import time
        def execute(ctx, args):
            (ctx.workspace / args['mine']).touch()
            while not (ctx.workspace / args['theirs']).exists():
                time.sleep(0.02)
            return args['mine']
    ";
    home.tool("meet", meet, json!({"approval_policy": "auto", "capabilities": ["fs.write"]}));
    let body = "
        import asyncio
        both = await asyncio.gather(*(ctx.tools.call('meet', {'mine': a, 'theirs': b}) for a, b in ['xy', 'yx']))
        return [result.content for result in both]
    ";
    assert_eq!(home.probe(body, &["tool.call:meet"]).value(), json!(["x", "y"]));
}
