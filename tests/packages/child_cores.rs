//! A packaged child core can do no more than its caller and its consent allow.

use demiurge_harness::*;

use crate::publishing::*;

const CHILD: &str =
    "def process(ctx):\n    ctx.result.set({'can': ctx.capability.can('fs.read'), 'in': str(ctx.output.workspace)})\n";

/// A package whose slot runs its child core `kid`, whose `agent.yaml` has `settings`.
fn publish(home: &Home, mut settings: Value) {
    settings["agent"] = json!({"id": "kid"});
    home.source("core/kid/agent.yaml", &settings.to_string());
    home.source(
        "core/kid/agent/pipelines.yaml",
        "schema_version: 1\ninput: {serial: [base_input]}\noutput: {serial: [base_output]}\n",
    );
    home.source(
        "core/kid/agent/input/base_input/module.py",
        "def process(ctx): ctx.input.add('user', ctx.input.raw_text)\n",
    );
    home.source("core/kid/agent/output/base_output/module.py", CHILD);
    for slot in ["input/base_input", "output/base_output"] {
        home.source(&format!("core/kid/agent/{slot}/slot.yaml"), "description: seed\n");
    }
    let body = "return (await ctx.agents.run('kid', 'go')).result";
    let slot = home.output_source("parent", &Probe::module(body), &["agents.run:kid"]);
    home.recipe("family", json!({"components": [slot, {"id": "kid", "kind": "core", "source": "kid"}]}));
}

#[test]
fn what_its_own_agent_yaml_grants_is_consented_to_like_the_rest() {
    let home = Home::new();
    publish(&home, json!({"capabilities": {"slots": {"agent/output/base_output": ["fs.read"]}}}));
    assert_says(&home.install("family", &[]), &["../kid/agent/output/base_output can", "[fs.read]"]);
    assert_eq!(home.probed().value()["can"], true);
    home.ok(&["package", "approve", "family", "--yes", "--deny", "fs.read"]);
    assert_eq!(home.probed().value()["can"], false);
}

#[test]
fn it_has_its_callers_workspace_and_no_tool_that_its_caller_lacks() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["tools"]["toolsets"] = json!(["schedule"]));
    let elsewhere = home.root.join("user");
    publish(&home, json!({"runtime": {"workspace": elsewhere}, "tools": {"toolsets": ["coding"]}}));
    assert_says(&home.install("family", &[]), &["kid; its tools: none"]);
    assert_eq!(home.probed().value()["in"], json!(home.workspace));
    assert_eq!(home.model.tools(-1), [""; 0]);
}

#[test]
fn it_may_have_no_channels() {
    let home = Home::new();
    publish(&home, json!({"channels": {"webhook": {"enabled": true}}}));
    assert_says(&home.refused_install("family", &[]), &["may have no channels"]);
}

#[test]
fn an_upgrade_keeps_its_data() {
    let home = Home::new();
    publish(&home, json!({}));
    home.source("core/kid/notes.md", "first version");
    home.install("family", &[]);
    home.write("../kid/memory/fact.txt", "kept");
    std::fs::remove_file(home.root.join("repository/core/kid/notes.md")).unwrap();
    home.ok(&["package", "upgrade", "family", "--yes"]);
    assert!(home.read("../kid/memory/fact.txt") == "kept" && !home.path.join("agents/kid/notes.md").exists());
    assert_eq!(home.json(&["package", "list"])["installed"][0]["drift"], json!([]));
}

#[test]
fn it_has_no_automatic_approval_or_capability_that_its_caller_lacks() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), CANARY);
    publish(&home, json!({"tools": {"toolsets": ["coding"]}, "capabilities": {"defaults": ["fs.read"]}}));
    home.install("family", &[]);
    let told = || {
        home.model.say("parent").call("read_file", json!({"path": "a.txt"}));
        home.probed().value();
        home.model.tool_result()
    };
    assert!(told().contains(CANARY));
    home.edit("agent.yaml", |core| core["approval"] = json!({"tools": {"read_file": "prompt"}}));
    assert!(told().contains("needs approval"));
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"] = json!([]));
    assert!(told().contains("capability denied"));
}

#[test]
fn it_takes_its_callers_provider_and_keeps_the_model_that_it_names() {
    for (own, flags, expected) in [
        (json!({"model_name": "small"}), &[][..], ["large", "small"]),
        (json!({"model_name": "small"}), &["--model", "m"][..], ["m", "small"]),
        (json!({}), &[][..], ["large", "large"]),
        (json!({}), &["--model", "m"][..], ["m", "m"]),
        (json!({"provider": "openai", "model_name": "theirs"}), &["--provider", "mock"][..], ["large", "large"]),
    ] {
        let home = Home::new();
        home.edit("agent.yaml", |core| core["model"] = json!({"provider": "mock", "model_name": "large"}));
        publish(&home, json!({"model": own}));
        home.install("family", &[]);
        home.ok(&[&["run", "--workspace", home.workspace.to_str().unwrap()], flags, &["hello"]].concat());
        let asked: Value = home.model.requests().iter().map(|request| request.json()["model"].clone()).collect();
        assert_eq!(asked, json!(expected), "{own} with {flags:?}");
    }
}
