//! `model.fallbacks`.

use demiurge_harness::*;
use serde_json::json;

use crate::long_conversations::{chat, numbered};

fn refusal(status: u16, message: &'static str) -> Step {
    Step::custom(move |_| Reply::json(json!({"error": {"message": message}})).status(status))
}

/// A home that tries each request twice, and the model of its provider `spare`.
fn with_fallbacks(fallbacks: Value) -> (Home, Model) {
    let (home, spare) = (Home::new(), Model::default());
    home.config(|config| {
        config["providers"]["custom"]["spare"] = json!({"base_url": format!("{}/v1", spare.url)});
        config["providers"]["max_retries"] = json!(1);
    });
    home.edit("agent.yaml", |core| core["model"]["fallbacks"] = fallbacks);
    (home, spare)
}

fn with_spare() -> (Home, Model) {
    with_fallbacks(json!([{"provider": "spare", "model_name": "small"}]))
}

#[test]
fn a_fallback_takes_over_when_the_retries_are_spent_and_later_turns_do_not_wait() {
    let (home, spare) = with_spare();
    home.model.then(refusal(503, "overloaded")).then(refusal(503, "overloaded"));
    spare.say("from the spare");
    let turn = home.run("hello");
    assert!(matches!(turn.sent()[..], [("notice", told), ("message", "from the spare")] if told.contains("small")));
    assert_eq!((&spare.request(0).json()["model"], spare.request(0).header("authorization")), (&json!("small"), None));

    assert!(home.run("in another process").ok);
    assert_eq!((home.model.count(), spare.count()), (2, 2));
    assert!(chat(&home, &["/model".into()]).contains("unavailable"));
    chat(&home, &["/model m".into(), "asked for by name".into()]);
    assert_eq!((home.model.count(), spare.count()), (3, 2));
}

#[test]
fn a_conversation_is_told_once_of_a_fallback_and_once_of_the_return() {
    let (home, spare) = with_spare();
    home.model.then(refusal(402, "no money"));
    let printed = chat(&home, &["one", "two", "three", "/model m", "four", "five"].map(String::from));
    assert_eq!((printed.matches("takes over").count(), printed.matches("is tried again").count()), (1, 1), "{printed}");
    assert_eq!((home.model.count(), spare.count()), (3, 3));
}

#[test]
fn a_quota_that_is_gone_is_not_asked_again() {
    for (status, message) in
        [(402, "Insufficient Balance"), (400, "Your credit balance is too low"), (403, "Key limit exceeded")]
    {
        let (home, spare) = with_spare();
        home.model.then(refusal(status, message));
        assert!(home.run("hello").ok);
        assert_eq!((home.model.count(), spare.count()), (1, 1));
    }
}

#[test]
fn a_wrong_key_is_not_hidden_by_a_fallback() {
    let (home, spare) = with_spare();
    home.model.then(refusal(401, "Incorrect API key"));
    assert!(home.run("hello").error.contains("Incorrect API key"));
    assert_eq!(spare.count(), 0);
}

#[test]
fn they_are_tried_in_order_with_their_own_options_past_those_that_cannot_answer() {
    let (home, spare) = with_fallbacks(json!([
        {"provider": "nowhere", "model_name": "x"},
        {"provider": "spare", "model_name": "gone"},
        {"provider": "spare", "model_name": "small", "model_options": {"temperature": 0.5}},
    ]));
    assert!(home.cli(&["init", "--check"]).printed().contains("there is no provider `nowhere`"));
    home.model.then(refusal(402, "no money"));
    spare.then(refusal(404, "no such model"));
    let turn = home.run("hello");
    assert!(turn.ok && turn.printed.contains("nowhere"), "{}", turn.printed);
    let last = spare.request(-1).json();
    assert_eq!((&last["model"], &last["temperature"]), (&json!("small"), &json!(0.5)));
}

#[test]
fn when_all_are_down_the_turn_fails_and_the_next_tries_again() {
    let (home, spare) = with_spare();
    home.model.then(refusal(402, "no money"));
    spare.then(refusal(402, "none here either"));
    assert!(home.run("hello").error.contains("none here either"));
    assert!(home.run("hello").ok);
    assert_eq!((home.model.count(), spare.count()), (2, 1));
}

#[test]
fn a_turn_goes_on_where_it_was_and_no_tool_runs_twice() {
    let (home, spare) = with_spare();
    home.write(home.workspace.join("a.txt"), "quince");
    home.model.call("read_file", json!({"path": "a.txt"})).then(refusal(402, "no money"));
    assert!(home.run("read it").ok);
    assert!(spare.count() == 1 && spare.tool_result().contains("quince"));
}

#[test]
fn a_summary_falls_back_too() {
    let (home, spare) = with_spare();
    chat(&home, &numbered(3, 0));
    home.model.then(refusal(402, "no money"));
    spare.say("Notes.");
    chat(&home, &["/compact".into(), "next".into()]);
    assert!(spare.system(-1).contains("Notes."));
}

#[test]
fn a_fallback_or_a_pick_that_the_policy_forbids_is_named_and_never_asked() {
    let (mut home, spare) = with_spare();
    home.edit("agent.yaml", |core| {
        (core["model"]["provider"], core["model"]["model_name"]) = (json!("mock"), json!("m"));
    });
    home.cli_with_input(&["--session", "s"], "/model spare small\n");
    let policy = home.write(home.root.join("policy.yaml"), "providers: [mock]");
    home.env("DEMIURGE_POLICY", policy);
    assert!(home.ok(&["doctor"]).contains("the fallback small from spare cannot be used"));
    assert_eq!(home.json(&["inspect"])["policy"]["takes_away"][0]["from"], "model.fallbacks");
    assert!(home.refused(&["run", "--session", "s", "hello"]).contains("/model default"));
    home.model.then(refusal(402, "no money"));
    assert!(!home.run("hello").ok && spare.count() == 0);
}
