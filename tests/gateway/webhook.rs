//! The webhook channel.

use std::sync::atomic::{AtomicUsize, Ordering};

use demiurge_harness::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_conversation_goes_on_after_a_restart() {
    let hook = Hook::new(json!({}));
    for text in ["one", "two"] {
        let mut gateway = hook.start();
        hook.say("ann", text);
        hook.settle(&mut gateway);
        assert_eq!(gateway.terminate().code, 0);
    }
    assert_eq!(hook.heard("ann"), ["ok", "ok"]);
    assert_eq!(hook.home.model.dialogue(-1), ["user: one", "assistant: ok", "user: two"]);
}

#[test]
fn the_notice_of_a_summary_is_part_of_the_reply_and_no_callback_of_its_own() {
    for (summary, told) in [("They counted.", "were summarized"), ("", "could not be summarized")] {
        let hook = Hook::new(json!({}));
        hook.home.config(|config| config["limits"]["context_turns"] = json!(4));
        let mut gateway = hook.start();
        for turn in 1..=6 {
            if turn == 6 {
                hook.home.model.say(summary).say("the answer");
            }
            hook.say("ann", &format!("turn{turn}"));
            hook.settle(&mut gateway);
        }
        assert_eq!(hook.heard("ann"), ["ok", "ok", "ok", "ok", "ok", "the answer"]);
        assert!(hook.sink.request(4).json().get("notices").is_none());
        assert_holds(hook.sink.request(5).json()["notices"][0].as_str().unwrap(), &[told]);
    }
}

#[test]
fn the_notice_of_a_summary_comes_by_itself_when_the_turn_sends_nothing() {
    let hook = Hook::new(json!({}));
    hook.home.config(|config| config["limits"]["context_turns"] = json!(4));
    let silent = "def process(ctx):\n    ctx.output.send_text('hi') if ctx.output.response_text != 'hush' else None\n";
    hook.home.slot("output", "base_output", silent);
    let mut gateway = hook.start();
    for turn in 1..=6 {
        if turn == 6 {
            hook.home.model.say("They counted.").say("hush");
        }
        hook.say("ann", &format!("turn{turn}"));
        hook.settle(&mut gateway);
    }
    hook.hear(&mut gateway, "ann", "were summarized");
    assert_eq!((hook.sink.count(), &hook.sink.request(5).json()["kind"]), (6, &json!("notice")));
}

#[test]
fn a_schedule_delivers_to_its_target_and_not_the_callback() {
    let hook = Hook::new(json!({}));
    deliver(&hook.home, json!({"mode": "webhook", "target": "status"}));
    assert_eq!((hook.sink.count(), &*hook.sink.request(0).path), (1, "/status"));
    assert_eq!(hook.heard("status"), ["daily news"]);
}

#[test]
fn a_request_that_waits_gets_the_answer_and_files_in_its_response() {
    let hook = Hook::new(json!({}));
    echo_files(&hook.home);
    let _gateway = hook.start();
    let answer = hook.post(json!({"text": "hi", "wait": true, "attachments": [{"filename": "a.txt", "data": "aGk="}]}));
    assert_eq!((answer.status, &answer.json()["text"]), (200, &json!("back\n\nok")));
    assert_eq!(answer.json()["deliveries"][0]["artifacts"][0]["data"], "Z290IGhp");
    assert_eq!(hook.sink.count(), 0);
}

#[test]
fn an_answer_that_comes_after_the_wait_goes_to_the_callback() {
    let hook = Hook::new(json!({"wait_timeout": 0}));
    let (held, mut gateway) = (hold(&hook.home), hook.start());
    assert_eq!(hook.post(json!({"source": "ann", "text": "hi", "wait": true})).status, 202);
    drop(held);
    hook.hear(&mut gateway, "ann", "held");
}

#[test]
fn the_token_may_come_in_either_header_or_the_body() {
    let hook = Hook::new(json!({}));
    let _gateway = hook.start();
    let form = [("Content-Type", "application/x-www-form-urlencoded")];
    for (headers, body) in [
        (&[("X-Demiurge-Token", CANARY)][..], "plain words".to_owned()),
        (&form, format!("prompt=a+form&token={CANARY}&user=f")),
        (&form, format!("\u{feff}{}\r\n", json!({"text": "as curl -d sends it", "token": CANARY, "source": 7}))),
    ] {
        assert_eq!(http(hook.port, "POST /demiurge", headers, &body).status, 202, "{body}");
    }
}

#[test]
fn bad_requests_are_refused_and_start_no_turn() {
    let hook =
        Hook::new(json!({"allowed_sources": ["ann"], "callback_url": null, "allow_private_callback_urls": false}));
    let gateway = hook.start();
    let post = |headers: &[(&str, &str)], body: &str| http(hook.port, "POST /demiurge", headers, body).status;
    let signed = [("X-Demiurge-Token", CANARY), ("Content-Type", "application/json")];
    assert_eq!(post(&[], r#"{"text": "hi", "source": "ann"}"#), 401);
    assert_eq!(post(&[("Authorization", "Bearer wrong")], r#"{"text": "hi", "source": "ann"}"#), 401);
    assert_eq!(post(&signed, r#"{"text": "hi", "source": "bob"}"#), 403);
    for body in ["{", "[]", r#"{"source": "ann"}"#, r#"{"text": 5}"#, &r#"{"metadata":"#.repeat(50_000)] {
        assert_eq!(post(&signed, body), 400);
    }
    let private = hook.post(json!({"text": "hi", "source": "ann", "callback_url": hook.sink.url}));
    assert!(private.json()["error"].as_str().unwrap().contains("allow_private_callback_urls"));
    assert_eq!(http(hook.port, "GET /demiurge", &[], "").status, 405);
    assert_eq!(http(hook.port, "POST /other", &signed, "{}").status, 404);

    let unsent = raw(hook.port, b"POST /demiurge HTTP/1.0\r\nContent-Length: 9000000000\r\n\r\n");
    assert_eq!(
        (unsent.status, &unsent.json()["error"]),
        (413, &json!("a request is limited to 1048576 bytes (max_request_bytes)"))
    );
    assert!(!gateway.terminate().printed().contains(CANARY));
    assert_eq!((hook.home.model.count(), hook.sink.count()), (0, 0));
}

#[test]
fn a_repeated_request_is_answered_once_even_across_a_restart() {
    let hook = Hook::new(json!({}));
    for is_repeat in [false, true] {
        let mut gateway = hook.start();
        let answer = hook.post(json!({"source": "ann", "text": "hi", "request_id": "r1"})).json();
        assert_eq!(answer["duplicate"] == true, is_repeat);
        hook.settle(&mut gateway);
        gateway.terminate();
    }
    assert_eq!((hook.sink.count(), &hook.sink.request(0).json()["reply_to"]), (1, &json!("r1")));
}

#[test]
fn a_failing_callback_is_tried_again_in_order_and_holds_up_nobody_else() {
    let refusals = AtomicUsize::new(0);
    let flaky =
        Server::new(move |_| Reply::new(if refusals.fetch_add(1, Ordering::SeqCst) < 2 { 500 } else { 200 }, ""));
    let dead = Server::new(|_| Reply::new(503, ""));
    let hook = Hook::with_sink(flaky, json!({}));
    hook.home.slot("output", "more", "def process(ctx):\n    ctx.output.send_text('more')");
    let mut gateway = hook.start();
    hook.post(json!({"source": "bob", "text": "hi", "callback_url": dead.url}));
    hook.say("ann", "hi");
    hook.hear(&mut gateway, "ann", "more");
    assert_eq!(hook.heard("ann"), ["ok", "ok", "ok", "more"]);
    assert_eq!(hook.sink.request(0).json()["id"], hook.sink.request(2).json()["id"]);
}

#[test]
fn slots_see_the_sender_and_no_credential() {
    let hook = Hook::new(json!({}));
    let spy = "def process(ctx):\n    ctx.output.send_text(repr((ctx.turn.sender, dict(ctx.turn.metadata)))[::-1])";
    hook.home.slot("output", "spy", spy);
    let _gateway = hook.start();
    let body = json!({"source": "ann", "text": "hi", "wait": true, "token": CANARY, "callback_url": format!("{}/{CANARY}", hook.sink.url)});
    let seen: String = hook.post(body).json()["text"].as_str().unwrap().chars().rev().collect();
    assert!(seen.contains("id='ann'") && seen.contains("webhook:source:ann") && !seen.contains(CANARY), "{seen}");
}

#[test]
fn a_file_past_the_limit_stops_only_itself() {
    let hook = Hook::new(json!({}));
    hook.home.config(|config| config["limits"]["artifact"] = "1 KiB".into());
    let _gateway = hook.start();
    let files =
        json!([{"filename": "big.txt", "data": "aGkh".repeat(1000)}, {"filename": "small.txt", "data": "aGk="}]);
    assert_eq!(hook.post(json!({"text": "read", "wait": true, "attachments": files})).json()["text"], "ok");
    assert_holds(&hook.home.model.dialogue(0)[0], &["\"big.txt\" could not be received", "limits.artifact", "read"]);
    assert_holds(&hook.home.model.request(0).text(), &["small.txt"]);
}

#[test]
fn a_schedule_run_by_hand_needs_no_token() {
    let mut hook = Hook::new(json!({}));
    hook.home.unset("DEMIURGE_WEBHOOK_TOKEN");
    deliver(&hook.home, json!({"mode": "webhook", "target": "status"}));
    assert_eq!(hook.heard("status"), ["daily news"]);
}
