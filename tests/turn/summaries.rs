//! The summary that a turn writes before it would leave earlier ones out, and what keeps requests cheap.

use demiurge_harness::*;
use serde_json::json;

use crate::long_conversations::{chat, numbered, outline, too_long};

const SESSION: &[&str] = &["--session", "s"];

/// A session whose next turn is one too many for a request.
fn full() -> Home {
    let home = Home::new();
    home.config(|config| config["limits"]["context_turns"] = json!(4));
    chat(&home, &numbered(5, 0));
    assert_eq!(home.model.count(), 5);
    home
}

fn refusal(status: u16) -> Step {
    Step::custom(move |_| Reply::json(json!({"error": {"message": "not today"}})).status(status))
}

#[test]
fn the_older_turns_are_summarized_once_and_the_user_is_told() {
    let home = full();
    home.model.say("They counted to three.").say("the answer");
    let turn = home.run_with("turn6", SESSION);
    assert!(matches!(turn.sent()[..], [("notice", told), ("message", "the answer")] if told.contains("summarized")));
    let asked = home.model.dialogue(-2).concat();
    assert!(asked.contains("turn1") && asked.contains("turn3") && !asked.contains("turn4"), "{asked}");
    assert!(home.model.tools(-2).is_empty() && home.model.system(-1).contains("They counted to three."));
    assert_eq!(outline(&home), ["turn4", "ok", "turn5", "ok", "turn6"]);

    assert_eq!(home.run_with("turn7", SESSION).sent(), [("message", "ok")]);
    assert_eq!((home.model.count(), home.model.system(-1)), (8, home.model.system(-2)));
    assert!(home.ok(&["sessions", "export", "s"]).contains("turn1"));
}

#[test]
fn no_turn_is_left_out_that_a_summary_has_not_read() {
    let home = Home::new();
    home.config(|config| config["limits"]["context_tokens"] = json!(14_000));
    chat(&home, &numbered(20, 1000));
    let (summaries, steps): (Vec<_>, Vec<_>) =
        home.model.requests().into_iter().partition(|request| request.json()["tools"].is_null());
    let seen: String = summaries.iter().chain(steps.last()).map(Request::text).collect();
    assert!((1..=20).all(|number| seen.contains(&format!("turn{number} "))));
    assert!((2..10).contains(&summaries.len()), "{} summaries", summaries.len());
    assert!(steps.iter().all(|request| request.body.len() < 14_000 * 3 + 2000));
}

#[test]
fn a_summary_that_fails_loses_nothing_and_the_turn_goes_on() {
    for failure in [refusal(400), Step::text("")] {
        let home = full();
        home.model.then(failure).say("the answer");
        let turn = home.run_with("turn6", SESSION);
        assert!(turn.ok && turn.response == "the answer" && turn.printed.contains("could not be summarized"));

        home.model.say("Notes.");
        home.run_with("turn7", SESSION);
        assert!(home.model.dialogue(-2).concat().contains("turn1") && home.model.system(-1).contains("Notes."));
    }
}

#[test]
fn a_request_that_the_provider_finds_too_long_is_summarized_too() {
    let home = Home::new();
    chat(&home, &numbered(4, 500));
    home.model.then(too_long()).say("Notes.");
    assert!(home.run_with("turn5", SESSION).ok);
    assert!(home.model.system(-1).contains("Notes.") && !outline(&home).contains(&"turn1".into()));
}

#[test]
fn a_summary_is_counted_and_traced() {
    let home = full();
    let report = home.json(&[&["run", "turn6"], SESSION, &home.turn_flags()].concat());
    assert_eq!((&report["usage"]["input"], &report["usage"]["output"]), (&json!(20), &json!(10)));
    assert!(chat(&home, &["/usage".into()]).contains("70 in and 35 out, in 7 calls"));
    assert!(home.ok(&["trace", report["turn_id"].as_str().unwrap()]).contains("summary"));
}

#[test]
fn the_first_request_is_under_16_kb() {
    let home = Home::new();
    home.run("hello");
    let size = home.model.request(0).body.len();
    assert!(size < 16_000, "it has {size} bytes");
}

#[test]
fn over_fifty_turns_nine_tenths_of_a_request_repeat_the_one_before() {
    let home = Home::new();
    chat(&home, &numbered(50, 50));
    assert!(home.model.repeated_start() >= 0.9, "{}", home.model.repeated_start());
}
