//! Fitting a request to its budget, and `/compact`.

use demiurge_harness::*;
use serde_json::json;

/// Holds a conversation in one process: a line for each turn or command.
pub fn chat(home: &Home, lines: &[String]) -> String {
    let output = home.cli_with_input(&[&["--session", "s"][..], &home.turn_flags()].concat(), lines.join("\n") + "\n");
    assert_eq!(output.code, 0, "{}", output.printed());
    output.printed()
}

pub fn numbered(count: usize, padding: usize) -> Vec<String> {
    (1..=count).map(|number| format!("turn{number} {}", "字".repeat(padding)).trim_end().to_owned()).collect()
}

/// The first word of each message of the latest request.
pub fn outline(home: &Home) -> Vec<String> {
    home.model.dialogue(-1).iter().map(|line| line.split(' ').nth(1).unwrap_or_default().to_owned()).collect()
}

/// A home that leaves turns out, where another would summarize them.
fn forgetful() -> Home {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["runtime"]["auto_compact"] = json!(false));
    home
}

fn without_tools(home: &Home) {
    home.edit("agent.yaml", |core| core["tools"]["toolsets"] = json!([]));
}

pub fn too_long() -> Step {
    Step::custom(|_| {
        Reply::json(json!({"error": {"message": "This model's maximum context length is 4096 tokens."}})).status(400)
    })
}

#[test]
fn the_oldest_whole_turns_are_left_out_to_fit_the_budget() {
    let home = forgetful();
    without_tools(&home);
    home.config(|config| config["limits"]["context_tokens"] = json!(11_000));
    chat(&home, &numbered(6, 3000));
    assert_eq!(outline(&home), ["turn4", "ok", "turn5", "ok", "turn6"]);
}

#[test]
fn the_models_context_window_bounds_the_request_too() {
    let home = forgetful();
    without_tools(&home);
    let server = Server::new(|request| match &*request.method {
        "GET" => Reply::json(json!({"data": [{"id": "m", "max_model_len": 12_000}]})),
        _ => Step::text("ok").reply(request),
    });
    home.config(|config| config["providers"]["custom"]["mock"]["base_url"] = json!(server.url));
    let sent = || server.request(-1).json()["messages"].as_array().unwrap().len();
    chat(&home, &numbered(6, 3000));
    assert_eq!(sent(), 6);
    home.edit("agent.yaml", |core| core["model"]["context_window"] = json!(8500));
    chat(&home, &numbered(1, 3000));
    assert_eq!(sent(), 4);
}

#[test]
fn a_window_that_barely_holds_the_tools_still_gets_the_latest_turns() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["model"]["context_window"] = json!(4096));
    assert!(chat(&home, &numbered(2, 0)).contains("within the model's context window"));
    assert_eq!(outline(&home), ["turn1", "ok", "turn2"]);
}

#[test]
fn a_system_message_that_leaves_no_room_for_the_history_is_reported() {
    let home = Home::new();
    assert!(!home.run("hello").printed.contains("no room"));
    home.write("agent/SOUL.md", &"Be kind. ".repeat(40_000));
    assert!(home.run("hello").printed.contains("no room for the conversation within limits.context_tokens"));
}

#[test]
fn a_request_holds_a_bounded_number_of_turns_however_short() {
    let home = forgetful();
    home.config(|config| config["limits"]["context_turns"] = json!(2));
    chat(&home, &numbered(5, 0));
    assert_eq!(outline(&home), ["turn3", "ok", "turn4", "ok", "turn5"]);
}

#[test]
fn a_request_that_the_provider_finds_too_long_is_made_again_with_less_history() {
    let home = forgetful();
    chat(&home, &numbered(4, 100));
    home.model.then(too_long());
    let turn = home.run_with("turn5", &["--session", "s"]);
    assert!(turn.code == 0 && turn.printed.contains("limits.context_tokens"), "{}", turn.printed);
    assert_eq!(outline(&home), ["turn4", "ok", "turn5"]);

    home.model.then(too_long());
    assert!(home.run("with no history to give up").error.contains("maximum context length"));
}

#[test]
fn a_long_turn_gives_up_its_oldest_tool_results() {
    let home = Home::new();
    without_tools(&home);
    home.config(|config| config["limits"]["context_tokens"] = json!(14_000));
    home.tool("dump", "def execute(ctx, args):\n    return 'x' * 15000", json!({"approval_policy": "auto"}));
    home.model.call("dump", json!({})).call("dump", json!({})).call("dump", json!({}));
    home.run("go");
    let results = home.model.dialogue(-1).into_iter().filter(|line| line.starts_with("tool: "));
    assert_eq!(results.map(|line| line.len() > 15_000).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn a_turn_larger_than_the_budget_is_still_remembered_without_its_results() {
    let home = Home::new();
    without_tools(&home);
    home.config(|config| config["limits"]["context_tokens"] = json!(5000));
    home.tool("dump", "def execute(ctx, args):\n    return '界' * 15000", json!({"approval_policy": "auto"}));
    home.model.then(Step::Calls(vec![("dump".into(), "{}".into()); 2])).say("halfway");
    home.run_with("begin", &["--session", "s"]);
    assert!(home.model.request(-1).body.len() < 16_000 && home.model.tool_result().contains("界\n[The rest was cut"));

    home.run_with("continue", &["--session", "s"]);
    assert_eq!(outline(&home), ["begin", "", "[This", "[This", "halfway", "continue"]);
}

#[test]
fn compact_summarizes_the_older_turns_and_loses_no_stored_message() {
    let home = Home::new();
    chat(&home, &numbered(4, 0));
    home.model.say("They counted.");
    assert!(chat(&home, &["/compact the numbers".into()]).contains("4 older messages"));
    let asked = home.model.dialogue(-1).concat();
    assert!(asked.contains("user: turn2") && asked.contains("the numbers") && !asked.contains("turn3"), "{asked}");

    let stored = home.probe_with(
        "return [m.content for m in ctx.history.recent_messages(99, roles={'user'})]",
        &[],
        &["--session", "s"],
    );
    assert_eq!(stored.value(), json!(["turn1", "turn2", "turn3", "turn4", "hello"]));
    assert!(home.model.system(-1).contains("They counted."));
    assert_eq!(outline(&home), ["turn3", "ok", "turn4", "ok", "hello"]);

    chat(&home, &["/compact".into()]);
    let asked = home.model.dialogue(-1).concat();
    assert!(asked.contains("They counted.") && asked.contains("turn3") && !asked.contains("turn2"), "{asked}");
}

#[test]
fn compact_reads_a_history_larger_than_the_models_context_in_parts() {
    let home = Home::new();
    chat(&home, &numbered(4, 1000));
    home.model.then(too_long()).say("Notes on one.").say("Notes on both.");
    chat(&home, &["/compact".into(), "next".into()]);
    assert!(home.model.dialogue(-2).concat().contains("Notes on one."));
    assert!(home.model.system(-1).contains("Notes on both."));
}

#[test]
fn a_failed_compaction_changes_nothing() {
    let home = Home::new();
    assert!(chat(&home, &["/compact".into()]).contains("not enough history"));
    chat(&home, &numbered(3, 0));
    home.model.say("");
    assert!(chat(&home, &["/compact".into(), "next".into()]).contains("empty summary"));
    assert_eq!(outline(&home)[0], "turn1");
}
