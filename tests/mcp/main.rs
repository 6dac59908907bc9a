//! MCP servers' tools, called through the binary by a scripted model and by slots.

mod commands;
mod features;
mod http;
mod loose;
mod oauth;
mod real;
mod rules;
mod stdio;
mod variables;

use demiurge_harness::{Home, Value, json, repository};

/// Declares a server that needs no approval, unless `manifest` says otherwise, and grants it.
fn declare(home: &Home, id: &str, mut manifest: Value) {
    manifest.as_object_mut().unwrap().entry("approval_policy").or_insert(json!("auto"));
    home.write(format!("agent/mcp/{id}.yaml"), &manifest.to_string());
    home.edit("agent.yaml", |agent| {
        for name in ["mcp.connect", "mcp.call"] {
            agent["capabilities"]["defaults"][format!("{name}:{id}")] = json!({});
        }
    });
}

/// A home with the server `shop`, which sends the `tools` and the `result` of `plan`.
fn scripted(plan: Value, mut manifest: Value) -> Home {
    let home = Home::new();
    std::fs::copy(repository("fixtures/mcp/scripted_server.py"), home.workspace.join("server.py")).unwrap();
    home.write(home.workspace.join("plan.json"), &plan.to_string());
    manifest["command"] = home.admit_python("python3").into();
    manifest["args"] =
        [json!("server.py")].iter().chain(manifest["args"].as_array().into_iter().flatten()).cloned().collect();
    declare(&home, "shop", manifest);
    home
}

/// What the server of [`scripted`] was given for its last call.
fn seen(home: &Home) -> Value {
    home.read(home.workspace.join("seen.json")).parse().unwrap()
}

/// What the model is told for each of `calls`, which it makes in one turn.
#[track_caller]
fn results<const N: usize>(home: &Home, calls: [(&str, Value); N]) -> [String; N] {
    for (tool, arguments) in calls {
        home.model.call(tool, arguments);
    }
    let turn = home.run("go");
    assert!(turn.ok, "{}", turn.printed);
    let told = home.model.messages(-1).into_iter().filter(|message| message["role"] == "tool");
    told.map(|message| message["content"].as_str().unwrap().to_owned()).collect::<Vec<_>>().try_into().unwrap()
}

/// The content of a tool's result, as a slot that calls it gets it.
#[track_caller]
fn from_a_slot(home: &Home, tool: &str, arguments: Value) -> String {
    let body = format!("return (await ctx.tools.call({tool:?}, {arguments})).content");
    home.probe(&body, &[&format!("tool.call:{tool}")]).value().as_str().unwrap().to_owned()
}

fn offered(home: &Home) -> Vec<String> {
    home.model.tools(-1).into_iter().filter(|name| name.contains("__")).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
