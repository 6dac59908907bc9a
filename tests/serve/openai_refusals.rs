//! What the `openai` channel turns away, and in what shape.

use demiurge_harness::{CANARY, Home, free_port, http, json, raw, wait_for};

use crate::openai::{Api, asking, content, dictation, with};

#[test]
fn a_field_that_cannot_be_honoured_is_refused_by_name() {
    let api = Api::start(|_| {});
    let message = |message| json!({"messages": [message, {"role": "user", "content": "hello"}]});
    let picture = |url| asking(json!([{"type": "image_url", "image_url": {"url": url}}]));
    for (more, param) in [
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "tools"),
        (json!({"n": 2}), "n"),
        (json!({"response_format": {"type": "json_object"}}), "response_format"),
        (json!({"tool_choice": "required"}), "tool_choice"),
        (json!({"quince": 1}), "quince"),
        (json!({"stream": "yes"}), "stream"),
        (json!({"model": null}), "model"),
        (json!({"messages": []}), "messages"),
        (asking(" "), "messages"),
        (message(json!(7)), "messages[0]"),
        (message(json!({"role": "tool", "content": "x"})), "messages[0].role"),
        (picture(&*api.home.model.url), "messages[0].content[0].image_url"),
        (picture("data:image/png;base64,!"), "messages[0].content[0].image_url"),
    ] {
        let answer = api.post(CANARY, &[], with(asking("hello"), more));
        let error = &answer.json()["error"];
        assert_eq!(
            (answer.status, &error["param"], &error["type"]),
            (400, &json!(param), &json!("invalid_request_error"))
        );
    }
    assert_eq!(api.home.model.count(), 0);
    let harmless = json!({"n": 1, "tools": [], "stop": null, "tool_choice": "none", "max_tokens": 5, "user": "u"});
    assert_eq!(content(&api.post(CANARY, &[], with(asking("hello"), harmless))), "ok");
}

#[test]
fn a_request_is_checked_before_its_body_is_read() {
    let api = Api::start(|home| {
        home.config(|config| config["limits"]["inbound_message"] = "1 KiB".into());
        home.edit("agent.yaml", |core| core["channels"]["openai"]["allowed_origins"] = json!(["https://chat.example"]));
    });
    let unsent = |host: &str, token: &str| {
        let head = format!("POST /v1/chat/completions HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n");
        raw(api.port, format!("{head}Content-Length: 999999999\r\n\r\n").as_bytes())
    };
    let bearer = format!("Bearer {CANARY}");
    let get = |path: &str| http(api.port, &format!("GET {path}"), &[("Authorization", &bearer)], "");
    for (answer, status) in [
        (unsent("localhost", "wrong"), 401),
        (unsent("rebound.example", CANARY), 403),
        (unsent("localhost", CANARY), 413),
        (api.post(CANARY, &[("Origin", "https://page.example")], asking("hello")), 403),
        (http(api.port, "GET /health", &[("Origin", "https://page.example")], ""), 403),
        (api.post(CANARY, &[("Origin", "null")], asking("hello")), 403),
        (api.post(CANARY, &[("X-Demiurge-Session", "../up")], asking("hello")), 400),
        (api.post(CANARY, &[], "{"), 400),
        (api.post(CANARY, &[], "[".repeat(50_000)), 400),
        (api.post(CANARY, &[], json!({"messages": vec![0; 200_000]})), 413),
        (api.post(CANARY, &[], asking("x".repeat(2000))), 413),
        (api.post(CANARY, &[], with(asking("hello"), json!({"model": "evolver"}))), 404),
        (get("/v1/models/evolver"), 404),
        (get("/v1/embeddings"), 404),
        (get("/v1/chat/completions"), 405),
    ] {
        assert_eq!((answer.status, answer.json()["error"]["message"].is_string()), (status, true));
    }
    assert_eq!(api.home.model.count(), 0);
    assert_eq!(get("/v1/models").json()["data"][0]["id"], "assistant");
    let preflight = http(api.port, "OPTIONS /v1/models", &[("Origin", "https://chat.example")], "");
    assert_eq!(preflight.header("access-control-allow-origin"), Some("https://chat.example"));
}

#[test]
fn a_full_gateway_refuses_at_once_and_recovers() {
    let api = Api::start(|home| home.config(|config| config["limits"]["waiting_messages"] = 1.into()));
    let (words, port) = (dictation(&api.home), api.port);
    let first = std::thread::spawn(move || {
        let bearer = format!("Bearer {CANARY}");
        http(port, "POST /v1/chat/completions", &[("Authorization", &bearer)], asking("slow").to_string())
    });
    wait_for("the first turn", || api.home.model.count() == 1);
    let refused = api.post(CANARY, &[], asking("hello"));
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("5")));
    words.send("At last.".into()).unwrap();
    drop(words);
    assert_eq!(content(&first.join().unwrap()), "At last.");
    assert_eq!(content(&api.post(CANARY, &[], asking("hello"))), "ok");
}

#[test]
fn it_does_not_start_without_a_token_or_with_one_for_two_senders() {
    let mut home = Home::new();
    home.edit("agent.yaml", |core| core["channels"] = json!({"openai": {"enabled": true, "port": free_port()}}));
    assert!(home.refused(&["gateway", "--provider", "fake"]).contains("DEMIURGE_API_TOKEN"));
    home.env("DEMIURGE_API_TOKEN", CANARY).env("ANN_TOKEN", CANARY);
    home.edit("agent.yaml", |core| core["channels"]["openai"]["tokens"] = json!({"ann": "ANN_TOKEN"}));
    let printed = home.refused(&["gateway", "--provider", "fake"]);
    assert!(printed.contains("have one token") && !printed.contains(CANARY), "{printed}");
}
