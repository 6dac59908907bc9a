//! The Slack channel, on servers that follow the documentation of the Events API, Socket Mode and the Web API.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::SystemTime;

use demiurge_harness::*;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::rig::*;

struct Slack {
    home: Home,
    api: Server,
    port: u16,
    sockets: TcpListener,
}

impl Slack {
    fn new(settings: Value) -> Self {
        let sockets = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket_url = format!("ws://{}/link", sockets.local_addr().unwrap());
        let has_refused = AtomicBool::new(false);
        let api = Server::new(move |request| match (&*request.path, request.header("authorization")) {
            ("/commands/used", None) => Reply::new(404, "used_url"),
            ("/commands/secret", None) => Reply::ok("ok"),
            ("/users.info", _) if request.text() == "user=U1" => {
                Reply::json(json!({"ok": true, "user": {"profile": {"display_name": "", "real_name": "Ann"}}}))
            }
            ("/conversations.replies", _) if request.text().contains("ts=0.5") => {
                Reply::json(json!({"ok": true, "messages": [{"user": "UBOT", "text": "daily news", "ts": "0.5"}]}))
            }
            ("/upload", None) => Reply::ok("OK"),
            ("/files/a.txt", Some("Bearer xoxb-1")) => Reply::ok("content"),
            ("/apps.connections.open", Some("Bearer xapp-1")) => Reply::json(json!({"ok": true, "url": socket_url})),
            ("/files.getUploadURLExternal", Some("Bearer xoxb-1")) => {
                let upload_url = format!("http://{}/upload", request.header("host").unwrap());
                Reply::json(json!({"ok": true, "upload_url": upload_url, "file_id": "F1"}))
            }
            (_, Some("Bearer xoxb-1")) if request.text().contains("CGONE") => {
                Reply::json(json!({"ok": false, "error": "channel_not_found"}))
            }
            (_, Some("Bearer xoxb-1")) if request.text().contains("CBUSY") && !has_refused.swap(true, SeqCst) => {
                Reply::json(json!({"ok": false, "error": "rate_limited"}))
            }
            (_, Some("Bearer xoxb-1")) => Reply::json(json!({"ok": true})),
            _ => Reply::json(json!({"ok": false, "error": "invalid_auth"})),
        });
        let (home, port) = (Home::new(), free_port());
        let usual = json!({
            "api_url": api.url, "port": port, "bot_token": "xoxb-1", "app_token": "xapp-1", "signing_secret": "shh",
            "allowed_users": ["U1"],
        });
        configure(&home, "slack", merged(usual, settings));
        Self { home, api, port, sockets }
    }

    fn post_signed(&self, secret: &str, age: u64, body: &str) -> Answer {
        let at = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - age).to_string();
        let mac =
            Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(format!("v0:{at}:{body}"));
        let signature = format!("v0={}", hex::encode(mac.finalize().into_bytes()));
        let form = ("Content-Type", "application/x-www-form-urlencoded");
        http(
            self.port,
            "POST /slack/events",
            &[("X-Slack-Request-Timestamp", &at), ("X-Slack-Signature", &signature), form],
            body,
        )
    }

    #[track_caller]
    fn event(&self, fields: Value) {
        assert_eq!(self.post_signed("shh", 0, &callback(fields).to_string()).status, 200);
    }

    #[track_caller]
    fn sent(&self, gateway: &mut Running, count: usize) -> Value {
        gateway.wait_until("replies", |_| calls(&self.api, "chat.postMessage").len() >= count);
        calls(&self.api, "chat.postMessage")[count - 1].json()
    }
}

fn from_ann(text: &str) -> String {
    format!("user: [In a group, from \"Ann\" (id \"U1\")]\n\n{text}")
}

fn command(channel: &str, response_url: &str) -> Value {
    json!({
        "command": "/ask", "text": "hi", "team_id": "T1", "channel_id": channel, "user_id": "U1", "user_name": "ann",
        "trigger_id": response_url, "response_url": response_url,
    })
}

fn callback(fields: Value) -> Value {
    let event = merged(
        json!({"type": "app_mention", "user": "U1", "channel": "C1", "ts": "1.0", "text": "<@UBOT> hi"}),
        fields,
    );
    json!({"type": "event_callback", "team_id": "T1", "event_id": "Ev1", "authorizations": [{"user_id": "UBOT"}], "event": event})
}

#[test]
fn each_thread_is_a_session_and_a_retry_is_dropped() {
    let slack = Slack::new(json!({}));
    let mut gateway = start_until(&slack.home, "listening on");
    slack.event(json!({"text": "<@UBOT> a &lt; b"}));
    assert_eq!(slack.sent(&mut gateway, 1)["thread_ts"], "1.0");
    slack.event(json!({}));
    slack.event(json!({"type": "message"}));
    slack.event(json!({"ts": "2.0", "thread_ts": "1.0"}));
    assert_eq!(slack.sent(&mut gateway, 2)["thread_ts"], "1.0");
    assert_eq!(slack.home.model.dialogue(-1), [from_ann("a < b"), "assistant: ok".into(), from_ann("hi")]);
    slack.event(json!({"ts": "3.0"}));
    assert_eq!(slack.sent(&mut gateway, 3)["thread_ts"], "3.0");
    assert_eq!(slack.home.model.dialogue(-1), [from_ann("hi")]);
    assert_eq!(calls(&slack.api, "users.info").len(), 1);
}

#[test]
fn a_direct_message_needs_no_mention_and_its_reply_stays_text() {
    let (slack, elsewhere) = (Slack::new(json!({"allowed_channels": ["C1"]})), Server::pong());
    echo_files(&slack.home);
    slack.home.model.say(LOUD);
    let mut gateway = start_until(&slack.home, "listening on");
    let files = json!([
        {"name": "b.txt", "url_private": elsewhere.url},
        {"name": "a.txt", "url_private": format!("{}/files/a.txt", slack.api.url)},
    ]);
    slack.event(json!({"type": "message", "subtype": "file_share", "channel": "D1", "channel_type": "im", "text": "hi", "files": files}));
    let reply = slack.sent(&mut gateway, 3);
    assert_eq!(reply["text"], "*hi* @channel @room &lt;!here&gt; https://a.test/x\nBcc: eve@a.test");
    assert!(
        ["link_names", "unfurl_links", "unfurl_media"].iter().all(|flag| reply[flag] == false)
            && reply["thread_ts"].is_null()
    );
    assert_eq!((calls(&slack.api, "/upload")[0].text(), elsewhere.count()), ("got content".into(), 0));
    assert_eq!(
        calls(&slack.api, "completeUploadExternal")[0].json(),
        json!({"files": [{"id": "F1"}], "channel_id": "D1"})
    );
}

#[test]
fn only_fresh_signed_requests_from_allowed_people_are_heard() {
    let slack = Slack::new(json!({}));
    let mut gateway = start_until(&slack.home, "listening on");
    let body = callback(json!({})).to_string();
    assert_eq!(http(slack.port, "POST /slack/events", &[], &body).status, 401);
    assert_eq!(slack.post_signed("wrong", 0, &body).status, 401);
    assert_eq!(slack.post_signed("shh", 400, &body).status, 401);
    assert_eq!(slack.post_signed("shh", 0, "{").status, 400);
    assert_eq!(
        slack.post_signed("shh", 0, r#"{"type": "url_verification", "challenge": "c"}"#).json()["challenge"],
        "c"
    );
    let edit = json!({"edited": {"user": "U1", "ts": "9.0"}});
    for ignored in [edit, json!({"user": "U2"}), json!({"bot_id": "B1"}), json!({"type": "message", "text": "chatter"})]
    {
        slack.event(ignored);
    }
    slack.post_signed("shh", 0, "command=%2Fdemiurge&text=%21stop&team_id=T1&channel_id=C1&user_id=U1&trigger_id=t");
    assert_eq!(slack.sent(&mut gateway, 1)["text"], "Nothing is running.");
    gateway.terminate();
    assert_eq!(slack.home.model.count(), 0);
}

#[test]
fn with_no_allow_list_nobody_is_heard() {
    let slack = Slack::new(json!({"allowed_users": []}));
    let gateway = start_until(&slack.home, "listening on");
    slack.event(json!({}));
    assert!(gateway.terminate().printed().contains("ignored user U1"));
    assert_eq!(slack.home.model.count(), 0);
}

#[test]
fn socket_mode_acknowledges_envelopes_and_reconnects_when_asked() {
    let slack = Slack::new(json!({"socket_mode": true}));
    let mut gateway = start(&slack.home);
    for (count, ts) in [(1, "1.0"), (2, "2.0")] {
        gateway.wait_until("a ticket", |_| calls(&slack.api, "apps.connections.open").len() >= count);
        let mut socket = tungstenite::accept(slack.sockets.accept().unwrap().0).unwrap();
        let envelope = json!({"type": "events_api", "envelope_id": ts, "payload": callback(json!({"ts": ts}))});
        for frame in [json!({"type": "hello"}), envelope] {
            socket.send(Message::text(frame.to_string())).unwrap();
        }
        assert_eq!(socket.read().unwrap().to_text().unwrap(), json!({"envelope_id": ts}).to_string());
        socket.send(Message::text(json!({"type": "disconnect", "reason": "refresh_requested"}).to_string())).unwrap();
        assert_eq!(slack.sent(&mut gateway, count)["thread_ts"], ts);
    }
}

#[test]
fn a_schedule_delivers_and_a_refusal_with_status_200_is_a_failure() {
    let slack = Slack::new(json!({}));
    deliver(&slack.home, json!({"mode": "slack", "target": "C1"}));
    let sent = slack.api.request(0).json();
    assert_eq!((&sent["channel"], &sent["text"]), (&json!("C1"), &json!("daily news")));
    schedule(&slack.home, "gone", json!({"delivery": {"mode": "slack", "target": "CGONE"}}));
    assert!(slack.home.refused(&["schedule", "run", "gone", "--provider", "fake"]).contains("channel_not_found"));
}

#[test]
fn a_reply_that_is_rate_limited_with_status_200_is_sent_again() {
    let slack = Slack::new(json!({}));
    let mut gateway = start_until(&slack.home, "listening on");
    slack.event(json!({"channel": "CBUSY"}));
    assert_eq!(slack.sent(&mut gateway, 2)["text"], "ok");
}

#[test]
fn all_that_a_message_shows_reaches_the_model() {
    let slack = Slack::new(json!({}));
    let mut gateway = start_until(&slack.home, "listening on");
    let section = |element: Value| json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [element]}]});
    let link = section(json!({"type": "link", "text": "plan", "url": "https://a.test/plan"}));
    let table =
        json!({"type": "table", "rows": [[{"type": "raw_text", "text": "Q1"}, {"type": "raw_text", "text": "40"}]]});
    let card =
        json!({"title": "Build", "title_link": "https://ci.test/1", "fields": [{"title": "State", "value": "red"}]});
    let cases = [
        (json!({"text": "<https://a.test/pull/42|42>"}), "42 (https://a.test/pull/42)"),
        (
            json!({"text": "", "attachments": [{"is_share": true, "author_name": "Bob", "text": "!stop &amp; go"}]}),
            "[Forwarded from \"Bob\":]\n> !stop & go",
        ),
        (
            json!({"attachments": [{"is_share": true, "message_blocks": [{"message": {"blocks": [link]}}]}]}),
            "> plan (https://a.test/plan)",
        ),
        (json!({"attachments": [card]}), "> Build\n> https://ci.test/1\n> State: red"),
        (json!({"text": "plan", "blocks": [link]}), "link to \"https://a.test/plan\""),
        (json!({"text": null, "blocks": [table]}), "> Q1 | 40"),
        (json!({"blocks": [{"type": "hologram", "depth": 3}]}), "\"depth\":3"),
        (json!({"subtype": "me_message", "text": "waves"}), "emote"),
        (json!({"subtype": "hologram"}), "the kind \"hologram\""),
        (json!({"files": [{"title": "old.pdf", "mode": "hidden_by_limit"}]}), "old.pdf"),
        (json!({"text": "<@UBOT>"}), "says nothing more"),
        (json!({"thread_ts": "0.5"}), "[In reply to a message from you, the assistant:]\n> daily news"),
        (json!({"thread_ts": "0.6"}), "could not be fetched"),
    ];
    slack.event(json!({"type": "message", "subtype": "channel_topic", "ts": "99.0"}));
    for (count, (fields, said)) in (1..).zip(cases) {
        slack.event(merged(json!({"ts": format!("{count}.0")}), fields));
        assert_holds(&asked(&slack.home, &mut gateway, count), &[said]);
        slack.sent(&mut gateway, count);
    }
    slack.event(json!({"ts": "50.0", "thread_ts": "0.5"}));
    assert_eq!(asked(&slack.home, &mut gateway, 14), from_ann("hi"));
}

#[test]
fn a_slash_command_is_answered_at_its_address_five_times_and_then_in_private() {
    let slack = Slack::new(json!({}));
    let more = "
        def process(ctx):
            ctx.output.progress('working')
            for number in range(5):
                ctx.output.send_text(f'more {number}')
    ";
    slack.home.slot("output", "more", more);
    let mut gateway = start_until(&slack.home, "listening on");
    slack.post_signed("shh", 0, &command("CGONE", &format!("{}/commands/secret", slack.api.url)).to_string());
    gateway.wait_until("the rest", |_| slack.api.requests().iter().any(|sent| sent.text().contains("\"U1\"")));
    let responses = calls(&slack.api, "/commands/secret");
    assert_eq!((responses.len(), &responses[0].json()["text"]), (5, &json!("ok")));
    assert_eq!(responses[0].json()["response_type"], "in_channel");
    assert_eq!(slack.api.request(-1).json()["text"], "more 4");
    assert_holds(&slack.home.model.dialogue(0)[0], &["\"ann\" (id \"U1\")"]);
}

#[test]
fn a_response_url_that_is_spent_or_not_slacks_gives_way_to_a_post_and_is_not_logged() {
    let (slack, elsewhere) = (Slack::new(json!({})), Server::pong());
    let mut gateway = start_until(&slack.home, "listening on");
    for (count, server) in [(1, &slack.api), (2, &elsewhere)] {
        slack.post_signed("shh", 0, &command("C1", &format!("{}/commands/used", server.url)).to_string());
        assert_eq!(slack.sent(&mut gateway, count)["channel"], "C1");
    }
    assert_eq!((calls(&slack.api, "/commands/used").len(), elsewhere.count()), (1, 0));
    assert!(!gateway.terminate().printed().contains("/commands/"));
}

#[test]
fn a_slash_command_by_socket_is_answered_at_its_address() {
    let slack = Slack::new(json!({"socket_mode": true}));
    let mut gateway = start(&slack.home);
    let mut socket = tungstenite::accept(slack.sockets.accept().unwrap().0).unwrap();
    let payload = command("CGONE", &format!("{}/commands/secret", slack.api.url));
    let envelope = json!({"type": "slash_commands", "envelope_id": "e", "payload": payload});
    socket.send(Message::text(envelope.to_string())).unwrap();
    gateway.wait_until("the response", |_| calls(&slack.api, "/commands/secret").len() == 1);
    assert!(calls(&slack.api, "chat.postMessage").is_empty());
}

#[test]
fn a_refusal_is_logged_in_plain_words() {
    let slack = Slack::new(json!({}));
    let mut gateway = start_until(&slack.home, "listening on");
    slack.event(json!({"channel": "CGONE"}));
    gateway.wait_for_text("gave up on a message to CGONE: Slack answered channel_not_found");
}

#[test]
fn a_slash_command_with_the_name_of_one_of_the_cores_runs_it() {
    let slack = Slack::new(json!({"operators": ["U1"]}));
    slack.home.ok(&["slot", "new", "command", "count"]);
    let mut gateway = start_until(&slack.home, "listening on");
    let given = command("C1", &format!("{}/commands/used", slack.api.url));
    slack.post_signed("shh", 0, &merged(given, json!({"command": "/count", "text": "a b"})).to_string());
    assert_eq!(slack.sent(&mut gateway, 1)["text"], "2 words");
}
