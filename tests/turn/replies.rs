//! Replies that are empty, refused or full of reasoning, and the turns that follow them.

use demiurge_harness::*;

fn completion(message: Value, finish: &'static str) -> Step {
    Step::custom(move |_| Reply::json(json!({"choices": [{"message": message, "finish_reason": finish}]})))
}

/// Refuses a request that holds `word`, as a content filter does.
fn refusing(word: &'static str) -> Step {
    Step::custom(move |request| match request.text().contains(word) {
        true => Reply::json(json!({"error": {"message": "Content Exists Risk"}})).status(400),
        false => Step::text("ok").reply(request),
    })
}

#[test]
fn an_empty_reply_is_asked_for_once_more_and_then_the_user_is_told() {
    let home = Home::new();
    home.model.say("<think>Hm.</think>").say("Here.");
    assert_eq!(home.run("one").sent(), [("message", "Here.")]);

    home.model.say("").say(" ");
    let turn = home.run("two");
    assert!(turn.sent()[0].1.contains("empty reply"), "{}", turn.printed);
    assert_eq!(home.model.count(), 4);
}

#[test]
fn a_filtered_reply_runs_no_tool_and_fails_its_turn() {
    let home = Home::new();
    let function = json!({"name": "write_file", "arguments": r#"{"path": "out.txt", "content": "x"}"#});
    home.model.then(completion(json!({"tool_calls": [{"id": "a", "function": function}]}), "content_filter"));
    let turn = home.run_with("go", &["--approve", "write_file"]);
    assert!(turn.error.contains("declined") && !home.workspace.join("out.txt").exists(), "{}", turn.printed);
}

#[test]
fn a_message_that_the_provider_refuses_does_not_spoil_the_session() {
    let home = Home::new();
    home.run_with("one", &["--session", "s"]);
    home.model.then(refusing("quince")).then(refusing("quince")).then(refusing("quince"));
    assert_eq!(home.run_with("quince", &["--session", "s"]).code, 1);
    let turn = home.run_with("three", &["--session", "s"]);
    assert!(turn.code == 0 && turn.printed.contains("without the earlier turns that failed"), "{}", turn.printed);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: ok", "user: three"]);
}

#[test]
fn the_reasoning_of_a_final_answer_is_kept_with_the_reply_that_a_slot_sent() {
    let home = Home::new();
    let say = |text| home.ok(&["run", "--provider", "mock", "--model", "deepseek-v4-pro", "--session", "s", text]);
    home.model.then(completion(json!({"content": "Four.", "reasoning_content": "Two and two."}), "stop"));
    assert_eq!(say("one").trim(), "Four.");
    say("two");
    assert_eq!(home.model.messages(-1)[2]["reasoning_content"], "Two and two.");
}
