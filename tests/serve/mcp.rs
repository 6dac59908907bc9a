//! `demiurge mcp serve` over standard input and output.

use demiurge_harness::{CANARY, Home, Peer, Value, json, wait_for};

pub const ADD: &str = "def execute(ctx, args):\n    return str(args['a'] + args['b'])\n";
pub const COUNT: &str = "
    def execute(ctx, args):
        ctx.state.session.set('count', ctx.state.session.get('count', 0) + 1)
        return str(ctx.state.session.get('count'))
";
const HANG: &str = "import time\ndef execute(ctx, args):\n    open('began', 'w').close()\n    time.sleep(600)\n";

/// A home with the tools `add` and `count`, which run unasked, and `careful`, which adds too but asks.
pub fn shop() -> Home {
    let home = Home::new();
    home.tool(
        "add",
        ADD,
        json!({"approval_policy": "auto", "effect": "read", "input_schema": {"required": ["a", "b"]}}),
    );
    home.tool(
        "count",
        COUNT,
        json!({"approval_policy": "auto", "capabilities": ["state.session.read", "state.session.write"]}),
    );
    home.tool("careful", ADD, json!({"approval_policy": "prompt"}));
    home
}

pub fn greeting(capabilities: Value) -> Value {
    json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}})
}

fn serve(home: &Home, flags: &[&str]) -> Peer {
    Peer::start(&mut home.command(&[&home.turn_flags()[..], &["mcp", "serve"], flags].concat()))
}

fn connect(home: &Home, flags: &[&str], capabilities: Value) -> Peer {
    let mut client = serve(home, flags);
    client.request("initialize", greeting(capabilities));
    client.notify("notifications/initialized", json!({}));
    client
}

pub fn call_of(tool: &str) -> Value {
    json!({"name": tool, "arguments": {"a": 20, "b": 22}})
}

#[track_caller]
pub fn text(result: &Value) -> String {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}")).to_owned()
}

#[track_caller]
fn call(client: &mut Peer, tool: &str) -> String {
    text(&client.request("tools/call", call_of(tool)))
}

fn names(client: &mut Peer) -> Vec<String> {
    let listed = client.request("tools/list", json!({}));
    listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

fn audited(home: &Home, tool: &str) -> Vec<Value> {
    let entries = home.json(&["audit"])["entries"].as_array().unwrap().clone();
    entries.into_iter().filter(|entry| entry["action"] == format!("tool.call:{tool}")).collect()
}

#[test]
fn a_tool_answers_where_the_provider_cannot_be_used_and_its_audit_outlives_a_kill() {
    let mut home = shop();
    let asks = "async def execute(ctx, args):\n    return (await ctx.model.complete('hi')).text\n";
    home.tool("asks", asks, json!({"approval_policy": "auto", "capabilities": ["model.call"]}));
    home.unset("MOCK_KEY");
    let mut client = connect(&home, &[], json!({}));
    let listed = client.request("tools/list", json!({}));
    assert_eq!(listed["tools"][0]["inputSchema"]["type"], "object");
    assert_eq!(listed["tools"][0]["annotations"]["readOnlyHint"], true);
    assert!(call(&mut client, "asks").contains("MOCK_KEY"));
    assert_eq!(call(&mut client, "add"), "42");
    drop(client);
    let entry = &audited(&home, "add")[0];
    assert_eq!((&entry["sender"], &entry["marks"]), (&json!("mcp:stdio"), &json!(["untrusted", "private"])));
}

#[test]
fn built_in_tools_and_a_whole_turn_are_there_only_when_named() {
    let home = shop();
    home.write(home.workspace.join("a.txt"), CANARY);
    let read = json!({"name": "read_file", "arguments": {"path": "a.txt"}});
    let ask = |message| json!({"name": "ask_core", "arguments": {"message": message}});
    let mut client = connect(&home, &[], json!({}));
    assert_eq!(names(&mut client), ["add", "careful", "count"]);
    for unoffered in [read.clone(), ask("one")] {
        assert_eq!(client.request("tools/call", unoffered)["error"]["code"], -32602);
    }
    assert_eq!(audited(&home, "read_file")[0]["verdict"], "denied");

    let mut client = connect(&home, &["--tool", "read_file,ask_core"], json!({}));
    assert_eq!(names(&mut client), ["read_file", "add", "careful", "count", "ask_core"]);
    assert!(text(&client.request("tools/call", read)).contains(CANARY));
    home.model.say("first").say("second");
    assert_eq!(text(&client.request("tools/call", ask("one"))), "first");
    assert_eq!(text(&client.request("tools/call", ask("two"))), "second");
    assert_eq!(home.model.dialogue(-1).len(), 3);
    assert!(home.refused(&["mcp", "serve", "--tool", "read_fil"]).contains("did you mean `read_file`"));
}

#[test]
fn a_call_passes_the_hooks_and_the_rules_and_an_edit_holds_at_once() {
    let home = shop();
    let mut client = connect(&home, &[], json!({}));
    assert_eq!(call(&mut client, "add"), "42");
    let hook = "def process(ctx):\n    ctx.call.deny('Closed today.')\n";
    home.slot_with("before_tool", "guard", hook, json!({"capabilities": ["tool.observe:add"]}));
    home.edit("agent.yaml", |core| {
        core["approval"]["rules"] = json!([{"sender": "mcp:stdio", "tool": "count", "policy": "deny"}])
    });
    assert!(call(&mut client, "add").contains("Closed today."));
    assert!(call(&mut client, "count").contains("denies"));
    assert_eq!(names(&mut client), ["add", "careful"]);
    let checked = home.cli(&["init", "--check"]);
    assert!(checked.code == 0 && !checked.printed().contains("cannot match"), "{checked}");
    let explained = |sender| home.cli(&["approvals", "explain", "count", "{}", "--sender", sender]).stdout;
    assert_eq!(["mcp:stdio", "acp:editor"].map(|sender| explained(sender).contains("deny")), [true, false]);
}

#[test]
fn a_client_that_cannot_be_asked_is_told_the_rule_even_for_a_guarded_tool() {
    let home = shop();
    home.tool("careful", ADD, json!({"approval_policy": "guarded"}));
    let refused = connect(&home, &[], json!({})).request("tools/call", call_of("careful"));
    assert_eq!(refused["isError"], true);
    assert!(text(&refused).contains("tool: careful, policy: auto}"), "{refused}");
    assert_eq!(call(&mut connect(&home, &["--approve", "careful"], json!({})), "careful"), "42");
}

#[test]
fn an_approval_is_asked_by_elicitation() {
    let home = shop();
    let mut client = connect(&home, &[], json!({"elicitation": {}}));
    for (answer, expected) in [
        (json!({"action": "decline"}), "refused approval"),
        (json!({"action": "cancel"}), "policy: auto"),
        (json!({"nonsense": true}), "policy: auto"),
        (json!({"action": "accept", "content": {}}), "42"),
        (json!({"action": "accept", "content": {"allow": "session"}}), "42"),
    ] {
        let id = client.begin("tools/call", call_of("careful"));
        let asked = client.answer("elicitation/create", answer);
        assert!(asked["message"].as_str().unwrap().contains("\"b\": 22"), "{asked}");
        assert!(text(&client.outcome(id)).contains(expected), "{expected}");
    }
    assert_eq!(call(&mut client, "careful"), "42");
}

#[test]
fn in_the_current_revision_the_question_is_a_result_whose_ticket_fits_one_call_once() {
    let home = shop();
    let mut client = serve(&home, &[]);
    let mut request = call_of("careful");
    request["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    });
    let answered = |client: &mut Peer| {
        let (asked, mut again) = (client.request("tools/call", request.clone()), request.clone());
        assert_eq!(asked["inputRequests"]["approval"]["method"], "elicitation/create", "{asked}");
        again["requestState"] = asked["requestState"].clone();
        again["inputResponses"] = json!({"approval": {"action": "accept"}});
        again
    };
    let mut changed = answered(&mut client);
    changed["arguments"]["a"] = 0.into();
    assert_eq!(client.request("tools/call", changed)["error"]["code"], -32602);
    let same = answered(&mut client);
    assert_eq!(text(&client.request("tools/call", same.clone())), "42");
    assert_eq!(client.request("tools/call", same)["error"]["code"], -32602);
}

#[test]
fn a_slow_call_holds_up_no_other_and_can_be_cancelled() {
    let home = shop();
    home.tool("hang", HANG, json!({"approval_policy": "auto", "capabilities": ["fs.write"], "timeout_seconds": 600}));
    let mut client = connect(&home, &[], json!({}));
    assert_eq!(call(&mut client, "count"), "1");
    let id = client.begin("tools/call", call_of("hang"));
    wait_for("the call to begin", || home.workspace.join("began").exists());
    assert_eq!(call(&mut client, "count"), "2");
    assert!(home.run("beside the server").ok);

    let turn = audited(&home, "hang")[0]["turn"].as_str().unwrap().to_owned();
    client.notify("notifications/cancelled", json!({"requestId": id}));
    wait_for("the call to end", || home.json(&["trace", &turn])["turn"]["status"] == "cancelled");
    assert_eq!(call(&mut client, "count"), "3");
    assert_eq!(client.finish(), 0);
}

#[test]
fn a_call_past_the_bound_is_refused_until_another_has_ended() {
    let home = shop();
    home.config(|config| config["limits"]["waiting_messages"] = 1.into());
    let mut client = connect(&home, &[], json!({"elicitation": {}}));
    let id = client.begin("tools/call", call_of("careful"));
    client.wait_for(|message| message["method"] == "elicitation/create");
    assert!(client.request("tools/call", call_of("add")).to_string().contains("limits.waiting_messages"));
    client.notify("notifications/cancelled", json!({"requestId": id}));
    wait_for("room for a call", || client.request("tools/call", call_of("add"))["content"][0]["text"] == "42");
}

#[test]
fn skills_are_prompts() {
    let home = Home::new();
    home.write("agent/skills/haiku/SKILL.md", "---\ndescription: Short poems\n---\nUse three lines.\n");
    let mut client = connect(&home, &[], json!({}));
    let listed = client.request("prompts/list", json!({}));
    assert!(listed["prompts"].as_array().unwrap().iter().any(|prompt| prompt["description"] == "Short poems"));
    let filled = client.request("prompts/get", json!({"name": "haiku", "arguments": {"task": "On rain."}}));
    let texts = [0, 1].map(|at| filled["messages"][at]["content"]["text"].clone());
    assert_eq!(texts, ["Use three lines.", "On rain."]);
    for wrong in [json!({}), json!({"name": "sonnet"}), json!({"name": "haiku", "arguments": {"tsak": "x"}})] {
        assert_eq!(client.request("prompts/get", wrong)["error"]["code"], -32602);
    }
}

#[test]
fn bad_input_stops_only_itself_and_standard_output_holds_only_the_protocol() {
    let home = shop();
    home.tool(
        "noisy",
        "def execute(ctx, args):\n    print('noise')\n    return 'done'\n",
        json!({"approval_policy": "auto"}),
    );
    let mut client = connect(&home, &["--json", "-vv"], json!({}));
    client.send_line("not json");
    client.send_line("[1, 2]");
    assert_eq!(client.wait_for(|message| message["error"].is_object())["error"]["code"], -32600);
    assert_eq!(client.request("tools/nothing", json!({}))["error"]["code"], -32601);
    assert_eq!(client.request("tools/call", json!({"name": "add"}))["isError"], true);
    assert_eq!(call(&mut client, "noisy"), "done");
    for flags in [&["--json"][..], &["--json", "--core", "missing"]] {
        assert_eq!(home.cli(&[&["mcp", "serve"], flags].concat()).stdout, "");
    }
}

#[test]
fn the_printed_entry_starts_the_same_server_from_any_folder() {
    let home = shop();
    for wrong in ["--tool", "--core"] {
        assert!(home.refused(&["mcp", "serve", "--print-config", wrong, "misspelt"]).contains("misspelt"));
    }
    let entry = &home.json(&["mcp", "serve", "--print-config", "--tool", "read_file"])["mcpServers"]["demiurge"];
    let arguments = entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut client = Peer::start(home.program(entry["command"].as_str().unwrap()).args(arguments).current_dir("/"));
    client.request("initialize", greeting(json!({})));
    assert_eq!(names(&mut client), ["read_file", "add", "careful", "count"]);
}
