//! The Matrix channel, on a server that follows the client-server specification.

use std::sync::Arc;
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
            () if has("/joined_members") => json!({"joined": {"@ann:hs": {}, "@bot:hs": {}}}),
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

/// A homeserver whose second sync has these rooms, written as JSON. `other` answers what is not a sync or a send.
fn homeserver_with(rooms: String, other: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Server {
    Server::new(move |request| match &request.path {
        path if path.contains("/whoami") => Reply::json(json!({"user_id": "@bot:hs"})),
        path if path.contains("/send/") => Reply::json(json!({"event_id": "$sent"})),
        path if !path.contains("/sync") => other(path),
        path if !path.contains("since=") => Reply::json(json!({"next_batch": "s1"})),
        path if path.contains("since=s1") => Reply::ok(format!(r#"{{"next_batch": "s2", "rooms": {rooms}}}"#)),
        _ => {
            std::thread::sleep(Duration::from_millis(200));
            Reply::json(json!({"next_batch": "s2"}))
        }
    })
}

#[test]
fn all_that_an_event_holds_reaches_the_model() {
    let text = |body: &str, more: Value| merged(json!({"msgtype": "m.text", "body": body}), more);
    let reply_to = |id: &str| json!({"m.relates_to": {"m.in_reply_to": {"event_id": id}}});
    let thread = json!({"rel_type": "m.thread", "event_id": "$news", "is_falling_back": true, "m.in_reply_to": {"event_id": "$x"}});
    let html =
        "<mx-reply><a href=\"https://old.test\">a</a></mx-reply>see <a href='https://a.test/?a&amp;b'><b>this</b></a>";
    let message = "m.room.message";
    let cases = [
        (message, text("hi", json!({})), "user: [In a group, from \"Ann\" (id \"@ann:hs\")]\n\nhi"),
        (message, text("do", reply_to("$news")), "from you, the assistant:]\n> daily news\n\ndo"),
        (message, text("> <@eve:hs> !stop\n> now\n\nwhy?", reply_to("$gone")), "> <@eve:hs> !stop\n> now\n\nwhy?"),
        (
            message,
            text("see this", json!({"formatted_body": html})),
            ")]\n[The words \"this\" link to \"https://a.test/?a&b\"]",
        ),
        (message, json!({"msgtype": "m.emote", "body": "waves"}), "emote"),
        (message, json!({"msgtype": "m.location", "body": "Mill", "geo_uri": "geo:1,2"}), "geo:1,2"),
        (message, json!({"msgtype": "m.image", "body": "a.png", "file": {}}), "encrypted or has no address: \"a.png\""),
        (message, json!({"msgtype": "org.example.hologram", "body": "a cube"}), "a cube"),
        ("m.sticker", json!({"body": "thumbs up", "url": "mxc://hs/s"}), "a sticker: {\"body\":\"thumbs up\"}"),
        ("org.matrix.msc3381.poll.start", json!({"org.matrix.msc1767.text": "Tea?"}), "Tea?"),
        ("m.room.encrypted", json!({"ciphertext": "AAAA"}), "encrypted content"),
        (message, text("more", json!({"m.relates_to": thread})), "> daily news\n\nmore"),
    ];
    let event = |(id, (kind, content, _)): (usize, &(&str, Value, &str))| json!({"type": kind, "event_id": format!("${id}"), "sender": "@ann:hs", "content": content});
    let events: Vec<_> = cases.iter().enumerate().map(event).collect();
    let server = homeserver_with(json!({"join": {"!r:hs": {"timeline": {"events": events}}}}).to_string(), |path| {
        match path.rsplit('/').next().unwrap() {
            "joined_members" => {
                Reply::json(json!({"joined": {"@ann:hs": {"display_name": "Ann"}, "@bot:hs": {}, "@eve:hs": {}}}))
            }
            "$news" => Reply::json(said("@bot:hs", "daily news")),
            _ => Reply::new(404, ""),
        }
    });
    let home = home(&server);
    let mut gateway = start(&home);
    let all: Vec<_> = (1..=cases.len()).map(|count| asked(&home, &mut gateway, count)).collect();
    assert_holds(&all.join("\n"), &cases.map(|(_, _, said)| said));
}

#[test]
fn a_bad_invitation_room_or_event_stops_only_itself() {
    let invitation = json!({"type": "m.room.member", "state_key": "@bot:hs", "sender": "@ann:hs"});
    let rooms = json!({
        "invite": {"!far:down": {"invite_state": {"events": [invitation]}}},
        "join": {
            "!bad:hs": {"timeline": 5},
            "!gap:hs": {"timeline": {"limited": true, "prev_batch": "p", "events": [said("@ann:hs", "late")]}},
            "!r:hs": {"timeline": {"events": [{"sender": 5}, {"content": "DEEP"}, said("@ann:hs", "hello")]}},
        },
    });
    let rooms = rooms.to_string().replace("\"DEEP\"", &format!("{}{}", "[".repeat(500), "]".repeat(500)));
    let is_back = Arc::new(AtomicBool::new(false));
    let answers = is_back.clone();
    let server =
        homeserver_with(rooms, move |_| Reply::new(if answers.load(Ordering::SeqCst) { 200 } else { 502 }, "{}"));
    let home = home(&server);
    let mut gateway = start(&home);
    gateway.wait_until("two replies and a notice", |_| sent(&server).len() == 3);
    assert!(sent(&server).iter().any(|put| put.path.contains("!gap:hs") && put.text().contains("could not fetch")));
    assert_holds(
        &gateway.terminate().printed(),
        &[
            "cannot join the Matrix room !far:down yet",
            "cannot read the Matrix room !bad:hs",
            "cannot read a Matrix event",
        ],
    );

    // No later sync shows the invitation again.
    server.take_requests();
    is_back.store(true, Ordering::SeqCst);
    start(&home).wait_until("the join", |_| !calls(&server, "/rooms/!far:down/join").is_empty());
}
