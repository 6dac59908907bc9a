//! The Mattermost channel, on a server that follows the documentation of its REST API and webhooks.

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;

fn server() -> Server {
    Server::new(|request| match (&*request.path, request.header("authorization")) {
        ("/hooks/key" | "/hooks/commands/1", None) => Reply::ok("ok"),
        (_, token) if token != Some("Bearer bot") => Reply::new(401, ""),
        ("/api/v4/posts/own", _) => Reply::json(json!({"root_id": "", "props": {"from_bot": "true"}})),
        ("/api/v4/posts/reply", _) => {
            Reply::json(json!({"root_id": "root", "metadata": {"files": [{"id": "f1", "name": "a.txt"}]}}))
        }
        ("/api/v4/posts/root", _) => Reply::json(json!({"message": "daily news", "props": {"from_demiurge": "true"}})),
        ("/api/v4/posts/forward", _) => {
            let embed = |kind: &str, text: &str| {
                let post = json!({"user_id": "u2", "channel_id": "c2", "message": text});
                json!({"type": "permalink", "data": {"channel_type": kind, "channel_display_name": "Town", "post": post}})
            };
            let embeds = [embed("O", "Friday"), embed("P", "salaries")];
            Reply::json(json!({"root_id": "root", "channel_id": "c1", "metadata": {"embeds": embeds}}))
        }
        ("/api/v4/posts", _) if request.text().contains("closed") => Reply::new(403, ""),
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

#[test]
fn the_model_gets_the_speaker_the_start_of_the_thread_and_a_forwarded_post() {
    let (api, port) = (server(), free_port());
    let home = home(port, json!({"base_url": api.url, "token": "bot"}));
    let mut gateway = start_until(&home, "listening on");
    call(port, json!({"post_id": "forward", "text": "bot see", "user_name": "ann"}));
    let first = asked(&home, &mut gateway, 1);
    let forwarded = "[Forwarded from \"u2\" in \"Town\":]\n> Friday";
    assert_holds(&first, &["\"ann\" (id \"u1\")", "the assistant:]\n> daily news", forwarded, "cannot be shown"]);
    assert!(!first.contains("salaries"));
    call(port, json!({"post_id": "bare", "text": "bot", "channel_name": "u0__u1"}));
    assert_eq!(asked(&home, &mut gateway, 2), "user: [The message calls on you, and says nothing more]");
}

#[test]
fn a_slash_command_is_answered_where_the_bot_is_no_member() {
    let (api, port) = (server(), free_port());
    let home = home(port, json!({"base_url": api.url, "token": "bot", "allowed_channels": ["closed"]}));
    let mut gateway = start_until(&home, "listening on");
    call(port, json!({"channel_id": "closed", "text": "hi", "response_url": format!("{}/hooks/commands/1", api.url)}));
    gateway.wait_until("the response", |_| calls(&api, "/hooks/commands/1").len() == 1);
    assert_eq!(api.request(-1).json()["text"], "ok");
}

#[test]
fn a_slash_command_with_the_name_of_one_of_the_cores_runs_it() {
    let (api, port) = (server(), free_port());
    let home = home(port, json!({"base_url": api.url, "token": "bot", "operators": ["u1"]}));
    home.ok(&["slot", "new", "command", "count"]);
    let mut gateway = start_until(&home, "listening on");
    assert_eq!(call(port, json!({"command": "/count", "text": "a b", "trigger_word": ""})), 200);
    gateway.wait_until("the reply", |_| !calls(&api, "/posts").is_empty());
    assert_eq!(calls(&api, "/posts")[0].json()["message"], "2 words");
}
