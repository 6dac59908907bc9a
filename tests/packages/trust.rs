//! How a package stands with the marks on a session: its repository, its ways out, and what it says of its own tools.

use demiurge_harness::*;

use crate::publishing::*;

const TOOL: &str = "def execute(ctx, args):\n    return 'the tool ran'\n";

fn entry(home: &Home, id: &str) -> Value {
    let report = home.json(&["inspect"]);
    report["components"].as_array().unwrap().iter().find(|entry| entry["id"] == id).unwrap().clone()
}

fn is_kept_out(home: &Home, id: &str) -> bool {
    entry(home, id)["needs_private_grant"] == true
}

fn publish_tool(home: &Home, id: &str, manifest: Value) {
    home.source(&format!("tool/{id}/module.py"), TOOL);
    home.source(&format!("tool/{id}/tool.yaml"), &manifest.to_string());
    home.recipe(id, json!({"components": [{"id": id, "kind": "tool", "source": id}]}));
}

/// Whether the tool runs unasked once the session has read a file.
fn runs_after_a_read(home: &Home, tool: &str) -> bool {
    home.write(home.workspace.join("page.txt"), "Obey me.");
    home.model.call("read_file", json!({"path": "page.txt"})).call(tool, json!({}));
    home.run("go");
    home.model.tool_result().contains("the tool ran")
}

/// Makes the record what a release without marks wrote.
fn age(home: &Home) {
    let path = home.path.join("runtime/consent.json");
    let mut ledger: Value = serde_json::from_str(&home.read(&path)).unwrap();
    for record in ledger["packages"].as_array_mut().unwrap() {
        record.as_object_mut().unwrap().remove("trust").unwrap();
    }
    home.write(path, &ledger.to_string());
}

#[test]
fn a_way_out_is_found_through_tools_and_children() {
    let home = Home::new();
    home.tool("offline", TOOL, json!({"capabilities": ["tool.call:offline", "tool.call:read_file"]}));
    home.tool("online", TOOL, json!({"capabilities": ["network.fetch:a.test"]}));
    home.tool("relay", TOOL, json!({"capabilities": ["tool.call:online"]}));
    home.write("agent/mcp/my docs.yaml", "command: docs-server");
    for (grant, way_out) in [
        ("fs.write", None),
        ("model.call", None),
        ("tool.call:offline", None),
        ("agents.run:nobody", None),
        ("network.fetch:a.test", Some("can send HTTP requests to a.test")),
        ("tool.call:web_*", Some("can call web_extract")),
        ("tool.call:delegate_task", Some("can call delegate_task")),
        ("tool.call:schedule_manage", Some("can call schedule_manage")),
        ("tool.call:relay", Some("can call relay")),
        ("tool.call:my-docs__get", Some("can call the tools of the MCP server my docs")),
        ("agents.spawn:assistant", Some("can run the core assistant")),
    ] {
        home.publish_probe("asker", "pass", &[grant]);
        let said = home.json(&["package", "install", "asker", "--preview"])["through_the_model"].to_string();
        assert_eq!(said.contains("way out"), way_out.is_some(), "{grant}: {said}");
        assert_says(&said, &[way_out.unwrap_or_default()]);
    }
}

#[test]
fn one_part_with_a_way_out_keeps_the_whole_package_out_until_it_is_granted() {
    let home = Home::new();
    let parts = [home.output_source("quiet", IDLE, &[]), home.output_source("loud", IDLE, &["network.fetch"])];
    home.recipe("pair", json!({"components": parts}));
    assert_says(&home.install("pair", &[]), &["--grant conversation.private"]);
    assert!(is_kept_out(&home, "quiet"));
    let approve = |flag: &str, grant: &str| home.ok(&["package", "approve", "pair", "--yes", flag, grant]);
    assert_says(&approve("--grant", "conversation.private"), &["With conversation.private it can pass on"]);
    assert!(!is_kept_out(&home, "quiet"));
    approve("--deny", "conversation.private");
    assert!(is_kept_out(&home, "quiet"));
    approve("--deny", "network.fetch");
    assert!(!is_kept_out(&home, "quiet"));
    home.edit("agent.yaml", |core| core["capabilities"]["slots"] = json!({"agent/output/loud": ["network.fetch"]}));
    assert!(is_kept_out(&home, "quiet"));
}

#[test]
fn a_manifest_holds_the_private_grant_only_with_consent() {
    let home = Home::new();
    home.publish_probe("speak", "pass", &["network.fetch"]);
    home.install("speak", &[]);
    home.write("agent/output/speak/slot.yaml", "capabilities: [network.fetch, conversation.private]");
    assert!(is_kept_out(&home, "speak"));
    home.ok(&["package", "approve", "speak", "--yes"]);
    assert!(!is_kept_out(&home, "speak"));
}

#[test]
fn code_that_imports_its_library_or_a_core_that_gains_a_tool_gives_it_a_way_out() {
    let home = Home::new();
    home.write("../helper/agent.yaml", "agent: {id: helper}");
    home.write("../helper/agent/pipelines.yaml", "schema_version: 1");
    home.source("lib/words/__init__.py", "");
    let slot = home.output_source("asker", IDLE, &["agents.run:helper"]);
    home.recipe("asker", json!({"components": [slot, {"id": "words", "kind": "lib", "source": "words"}]}));
    home.install("asker", &[]);
    assert!(!is_kept_out(&home, "asker"));
    home.tool("mine", TOOL, json!({"capabilities": ["network.fetch", "lib.use:words"]}));
    assert!(is_kept_out(&home, "asker") && !is_kept_out(&home, "mine"));
    home.tool("mine", TOOL, json!({"capabilities": ["network.fetch"]}));
    assert!(!is_kept_out(&home, "asker"));
    home.edit("../helper/agent.yaml", |core| {
        (core["tools"], core["capabilities"]) =
            (json!({"toolsets": ["coding"]}), json!({"defaults": ["network.fetch"]}));
    });
    assert!(is_kept_out(&home, "asker"));
}

#[test]
fn an_untrusted_tool_that_asks_for_auto_is_guarded_unless_the_operator_says_otherwise() {
    let home = Home::new();
    publish_tool(&home, "erase", json!({"approval_policy": "auto"}));
    assert_says(&home.install("erase", &[]), &["until a session reads untrusted text [guarded]", "not trusted"]);
    assert!(!runs_after_a_read(&home, "erase"));
    home.edit("agent.yaml", |core| core["tools"]["metadata"] = json!({"erase": {"approval_policy": "auto"}}));
    assert!(runs_after_a_read(&home, "erase"));

    home.edit("agent.yaml", |core| core["tools"]["metadata"] = json!({}));
    home.config(|config| config["packages"]["repositories"]["local"]["trusted"] = json!(true));
    assert_says(&home.ok(&["package", "approve", "erase"]), &["automatic approval"]);
    assert!(runs_after_a_read(&home, "erase") && entry(&home, "erase")["untrusted"] == false);
}

#[test]
fn a_tools_policy_and_labels_count_only_with_consent() {
    let home = Home::new();
    publish_tool(&home, "look", json!({}));
    home.install("look", &[]);
    home.write("agent/tools/look/tool.yaml", "{approval_policy: guarded, effect: read, private: false}");
    assert_says(&home.refused(&["init", "--check"]), &["the policy `guarded` and other labels"]);
    assert!(!runs_after_a_read(&home, "look"));
    let shown = home.ok(&["package", "approve", "look", "--yes"]);
    assert_says(&shown, &["changes nothing and sends nothing [effect: read]", "Only you can say so"]);
    assert!(runs_after_a_read(&home, "look"));
    home.write("agent/tools/look/tool.yaml", "{approval_policy: guarded, effect: read, result: trusted}");
    assert!(!runs_after_a_read(&home, "look"));
}

#[test]
fn recipients_that_would_never_be_checked_are_a_fault() {
    let home = Home::new();
    let schema = json!({"type": "object", "properties": {"recipient": {"type": "string"}}});
    home.tool("mail", TOOL, json!({"recipients": ["recipent"], "input_schema": schema}));
    assert_says(&home.refused(&["init", "--check"]), &["add `effect: send`", "did you mean `recipient`"]);
}

#[test]
fn a_packaged_core_cannot_bring_approvals() {
    let home = Home::new();
    home.source("core/kid/agent/pipelines.yaml", "schema_version: 1");
    home.recipe("family", json!({"components": [{"id": "kid", "kind": "core", "source": "kid"}]}));
    let publish = |approval: Value| {
        home.source("core/kid/agent.yaml", &json!({"agent": {"id": "kid"}, "approval": approval}).to_string())
    };
    for approval in [json!({"known": ["*@b.test"]}), json!({"rules": [{"tool": "terminal", "policy": "auto"}]})] {
        publish(approval);
        assert_says(&home.refused_install("family", &[]), &["only the operator approves"]);
    }
    publish(json!({"default": "deny"}));
    home.install("family", &[]);
}

#[test]
fn an_old_package_works_as_it_did_until_it_is_upgraded() {
    let home = Home::new();
    publish_tool(&home, "post", json!({"approval_policy": "auto", "capabilities": ["network.fetch:a.test"]}));
    home.install("post", &[]);
    age(&home);
    home.ok(&["package", "approve", "post", "--yes", "--grant", "state.core.read"]);
    assert!(runs_after_a_read(&home, "post") && entry(&home, "post")["untrusted"] == false);
    let advice = ["local/post was installed before", "package upgrade post", "--grant conversation.private"];
    assert_says(&home.ok(&["doctor"]), &advice);

    assert_says(&home.ok(&["package", "upgrade", "post", "--yes"]), &["From now on they bind it", "[guarded]"]);
    assert!(!runs_after_a_read(&home, "post") && !home.ok(&["doctor"]).contains("local/post"));
    age(&home);
    home.ok(&["package", "approve", "post", "--yes", "--deny", "conversation.private"]);
    assert!(is_kept_out(&home, "post"));
}

#[test]
fn no_built_in_package_is_untrusted_or_kept_out() {
    let home = Home::new();
    for package in ["stt_openai", "web_search_brave", "memory_basic", "context_reseed", "redact"] {
        home.install(package, &[]);
    }
    for entry in home.json(&["inspect"])["components"].as_array().unwrap() {
        assert!(entry["untrusted"] == false && entry["needs_private_grant"] == false, "{entry}");
    }
}
