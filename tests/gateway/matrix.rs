//! The Matrix channel, on a server that follows the client-server specification.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;

fn said(sender: &str, text: &str) -> Value {
    json!({"type": "m.room.message", "event_id": format!("${text}"), "sender": sender, "content": {"msgtype": "m.text", "body": text}})
}

fn homeserver() -> Server {
    let throttled = AtomicBool::new(false);
    Server::new(move |request| {
        let has = |part: &str| request.path.contains(part);
        let sync = |next: &str, timeline: Value| json!({"next_batch": next, "rooms": {"join": {"!r:hs": {"timeline": timeline}}}});
        Reply::json(match () {
            () if request.header("authorization") != Some("Bearer token") => return Reply::new(401, ""),
            () if has("/whoami") => json!({"user_id": "@bot:hs"}),
            () if has("/sync") && !has("since=") => sync("s1", json!({"events": [said("@ann:hs", "history")]})),
            () if has("since=s1") => {
                let events = [said("@bot:hs", "own"), said("@eve:hs", "stranger"), said("@ann:hs", "three")];
                sync("s2", json!({"limited": true, "prev_batch": "p", "events": events}))
            }
            () if has("since=s2") => {
                std::thread::sleep(Duration::from_millis(200));
                json!({"next_batch": "s2"})
            }
            () if has("from=s1") => json!({"chunk": [said("@ann:hs", "one")], "end": "page2"}),
            () if has("from=page2") => json!({"chunk": [said("@ann:hs", "two")]}),
            () if !throttled.swap(true, Ordering::SeqCst) => {
                return Reply::json(json!({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 100})).status(429);
            }
            () => json!({"event_id": "$sent"}),
        })
    })
}

fn home(server: &Server) -> Home {
    let home = Home::new();
    configure(
        &home,
        "matrix",
        json!({"homeserver_url": server.url, "access_token": "token", "allowed_users": ["@ann:hs"]}),
    );
    home
}

fn sent(server: &Server) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.method == "PUT").collect()
}

#[test]
fn a_gap_in_the_timeline_is_paged_and_the_position_kept() {
    let server = homeserver();
    let home = home(&server);
    home.model.say(LOUD);
    let mut gateway = start(&home);
    gateway.wait_until("replies", |_| sent(&server).len() == 4);
    gateway.terminate();
    assert_eq!(
        home.model.dialogue(-1).iter().step_by(2).collect::<Vec<_>>(),
        ["user: one", "user: two", "user: three"]
    );
    let reply = sent(&server)[1].json();
    assert!(reply["m.mentions"] == json!({}) && !reply.to_string().contains("@room"));
    assert!(reply["formatted_body"].as_str().unwrap().contains("&lt;!here&gt; <code>https://a.test/x</code>"));

    server.take_requests();
    start_until(&home, "syncing as");
    assert!(calls(&server, "/sync").iter().all(|sync| sync.path.contains("since=s2")));
}

#[test]
fn a_schedule_delivers_and_a_retry_keeps_its_transaction_id() {
    let server = homeserver();
    deliver(&home(&server), json!({"mode": "matrix", "target": "!r:hs"}));
    let [refused, taken] = &sent(&server)[..] else { panic!("two tries") };
    assert!(
        taken.path == refused.path && taken.path.starts_with("/_matrix/client/v3/rooms/!r:hs/send/m.room.message/")
    );
    assert_eq!(taken.json()["body"], "daily news");
}
