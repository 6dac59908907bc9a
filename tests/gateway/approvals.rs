//! Approvals in the conversation, and who may give them.

use serde_json::json;

use crate::rig::*;

fn wants_to_write(settings: serde_json::Value) -> Hook {
    let hook = Hook::new(settings);
    hook.home.model.call("write_file", json!({"path": "note.txt", "content": "the new line"}));
    hook
}

fn is_written(hook: &Hook) -> bool {
    hook.home.workspace.join("note.txt").exists()
}

pub fn code(question: &str) -> &str {
    question.rsplit("/deny ").next().unwrap().trim_end_matches(['`', '.'])
}

#[test]
fn an_operator_sees_the_diff_and_approves_with_a_word() {
    let hook = wants_to_write(json!({"allowed_sources": ["ann"]}));
    let _gateway = hook.start();
    assert!(hook.ask("ann", "write").contains("+the new line"));
    assert!(!is_written(&hook));
    assert_eq!(hook.ask("ann", "Yes"), "ok");
    assert!(is_written(&hook));
}

#[test]
fn a_denial_goes_back_to_the_model() {
    let hook = wants_to_write(json!({"operators": ["ann"]}));
    let _gateway = hook.start();
    hook.ask("ann", "write");
    assert_eq!(hook.ask("ann", "/deny"), "ok");
    assert!(!is_written(&hook) && hook.home.model.count() == 2);
}

#[test]
fn anothers_call_is_approved_only_by_an_operator_who_gives_its_code() {
    let hook = wants_to_write(json!({"operators": ["ann"]}));
    let mut gateway = hook.start();
    hook.say("bob", "write");
    let question = hook.hear(&mut gateway, "ann", "Approval needed");
    let approve = format!("/approve {}", code(&question));
    for (source, text) in [("bob", &*approve), ("bob", "yes"), ("eve", &approve), ("eve", "/approvals")] {
        assert!(hook.ask(source, text).starts_with("Only an operator"));
    }
    assert!(hook.ask("eve", &format!("/deny {}", code(&question))).starts_with("No such"));
    assert!(hook.ask("ann", "/approve").starts_with("No such"));
    assert_eq!(hook.ask("ann", "/approvals"), question);
    assert!(!is_written(&hook));
    assert_eq!(hook.ask("ann", &approve), "Approved.");
    hook.settle(&mut gateway);
    assert!(is_written(&hook));
}

#[test]
fn an_administrative_command_is_for_operators() {
    let hook = Hook::new(json!({"operators": ["ann"]}));
    let _gateway = hook.start();
    assert!(hook.ask("bob", "!versions").starts_with("Only an operator"));
    assert!(!hook.ask("ann", "!versions").starts_with("Only an operator"));
}

#[test]
fn without_operators_the_call_is_refused_and_the_setting_named() {
    let hook = wants_to_write(json!({}));
    let mut gateway = hook.start();
    hook.say("ann", "write");
    hook.hear(&mut gateway, "ann", "channels.webhook.operators");
    hook.settle(&mut gateway);
    assert!(!is_written(&hook));
}

#[test]
fn a_question_that_is_open_at_shutdown_is_asked_again() {
    let hook = wants_to_write(json!({"operators": ["ann"]}));
    let mut gateway = hook.start();
    hook.say("ann", "write");
    hook.hear(&mut gateway, "ann", "Approval needed");
    assert_eq!(gateway.terminate().code, 0);
    hook.sink.take_requests();
    hook.home.model.call("write_file", json!({"path": "note.txt", "content": "again"}));
    let mut gateway = hook.start();
    hook.hear(&mut gateway, "ann", "+again");
    assert_eq!(hook.ask("ann", "/approve"), "ok");
    assert!(is_written(&hook));
}
