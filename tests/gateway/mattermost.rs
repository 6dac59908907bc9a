//! The Mattermost channel, on a server that follows the documentation of its REST API and webhooks.

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;

fn server() -> Server {
    Server::new(|request| match (&*request.path, request.header("authorization")) {
        ("/hooks/key", None) => Reply::ok("ok"),
        (_, token) if token != Some("Bearer bot") => Reply::new(401, ""),
        ("/api/v4/posts/own", _) => Reply::json(json!({"root_id": "", "props": {"from_bot": "true"}})),
        ("/api/v4/posts/reply", _) => {
            Reply::json(json!({"root_id": "root", "metadata": {"files": [{"id": "f1", "name": "a.txt"}]}}))
        }
        ("/api/v4/files/f1", _) => Reply::ok("content"),
        ("/api/v4/files", _) => Reply::json(json!({"file_infos": [{"id": "f2"}]})).status(201),
        _ => Reply::json(json!({"root_id": ""})),
    })
}

fn home(port: u16, settings: Value) -> Home {
    let home = Home::new();
    configure(
        &home,
        "mattermost",
        merged(json!({"port": port, "webhook_token": "a, b", "allowed_channels": ["c1"]}), settings),
    );
    home
}

fn call(port: u16, fields: Value) -> u16 {
    let usual = json!({"token": "b", "channel_id": "c1", "user_id": "u1", "trigger_word": "bot", "timestamp": 1});
    http(port, "POST /mattermost", &[], merged(usual, fields).to_string()).status
}

#[test]
fn a_conversation_keeps_to_its_thread_and_its_replies_stay_text() {
    let (api, port) = (server(), free_port());
    let home = home(port, json!({"base_url": api.url, "token": "bot"}));
    echo_files(&home);
    home.model.say(LOUD);
    let mut gateway = start_until(&home, "listening on");
    assert_eq!(call(port, json!({"post_id": "p", "text": "bot forged", "token": ""})), 401);
    assert_eq!(call(port, json!({"post_id": "p", "text": "bot elsewhere", "channel_id": "c2"})), 200);
    assert_eq!(call(port, json!({"post_id": "own", "text": "bot echo"})), 200);
    for _ in 0..2 {
        assert_eq!(call(port, json!({"post_id": "reply", "text": "bot hi", "file_ids": "f1"})), 200);
    }
    gateway.wait_until("replies", |_| calls(&api, "/posts").len() == 3);
    gateway.terminate();
    assert_eq!(home.model.count(), 1);
    let posts: Vec<_> = calls(&api, "/posts").iter().map(Request::json).collect();
    assert!(calls(&api, "/files")[0].text().contains("got content") && posts[1]["file_ids"] == json!(["f2"]));
    assert_eq!((&posts[2]["root_id"], &posts[2]["props"]["unsafe_links"]), (&json!("root"), &json!("true")));
    assert!(posts[2]["message"].as_str().unwrap().starts_with("**hi** @\u{200b}channel"));
}

#[test]
fn an_incoming_webhook_alone_carries_replies() {
    let (api, port) = (server(), free_port());
    let home = home(port, json!({"incoming_webhook_url": format!("{}/hooks/key", api.url)}));
    home.model.say(LOUD);
    let mut gateway = start_until(&home, "listening on");
    let form = "token=a&channel_id=c1&channel_name=town&user_id=u1&text=hi&timestamp=1";
    http(port, "POST /mattermost", &[("Content-Type", "application/x-www-form-urlencoded")], form);
    gateway.wait_until("the reply", |_| api.count() == 1);
    assert!(api.request(0).json()["channel"] == "town" && !api.request(0).text().contains("<!here>"));
}

#[test]
fn a_schedule_delivers() {
    let api = server();
    deliver(
        &home(free_port(), json!({"base_url": api.url, "token": "bot"})),
        json!({"mode": "mattermost", "target": "c1"}),
    );
    let post = api.request(0).json();
    assert_eq!((&post["channel_id"], &post["message"]), (&json!("c1"), &json!("daily news")));
}
