//! The tool loop, the gate, child agents, background tasks and slash commands.

mod approvals;
mod catalog;
mod children;
mod commands;
mod denied_code;
mod own_commands;
mod rule_commands;
mod rules;
mod tasks;
mod tool_loop;

use demiurge_harness::Home;
use serde_json::{Value, json};

/// What the model is told after it calls a tool.
fn call(home: &Home, tool: &str, arguments: Value, flags: &[&str]) -> String {
    home.model.call(tool, arguments);
    let turn = home.run_with("go", flags);
    assert_eq!(turn.code, 0, "{}", turn.printed);
    home.model.tool_result()
}

/// Adds an authored tool that needs no approval and whose `execute` is the one line `body`.
fn auto_tool(home: &Home, name: &str, body: &str) {
    let code = format!("from demiurge.sdk import ToolResult\ndef execute(ctx, args):\n    {body}");
    home.tool(name, &code, json!({"approval_policy": "auto"}));
}

fn set_rules(home: &Home, rules: Value) {
    home.edit("agent.yaml", |core| core["approval"]["rules"] = rules);
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in: {text}"));
}

fn grant(home: &Home, capability: &str) {
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"][capability] = json!({}));
}

/// Holds a conversation in one process, with a line for each turn or command, and returns all that was printed.
fn chat(home: &Home, flags: &[&str], lines: &[&str]) -> String {
    let output = home.cli_with_input(&[flags, &home.turn_flags()].concat(), lines.join("\n") + "\n");
    assert_eq!(output.code, 0, "{}", output.printed());
    output.printed()
}
