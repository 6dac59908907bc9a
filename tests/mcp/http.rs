//! A server that is reached over streamable HTTP.

use demiurge_harness::{CANARY, Home, Reply, Request, Server, json};

use crate::*;

/// Answers the handshake in JSON, and the rest as event streams.
pub fn serve(request: &Request) -> Reply {
    if request.method != "POST" {
        return Reply::new(405, "");
    }
    let message = request.json();
    let answer = |result| json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    let streamed = |result| {
        Reply::ok(format!("event: message\ndata: {}\n\n", answer(result))).header("content-type", "text/event-stream")
    };
    match message["method"].as_str().unwrap() {
        "initialize" => {
            let about = json!({"name": "fixture", "version": "1"});
            let greeting = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about});
            Reply::json(answer(greeting)).header("mcp-session-id", "s1")
        }
        "tools/list" => streamed(json!({"tools": [{"name": "who", "inputSchema": {"type": "object"}}]})),
        "tools/call" if message["params"]["arguments"]["babble"] == true => {
            Reply::ok("<html>").header("content-type", "text/html")
        }
        "tools/call" => streamed(json!({"content": [
            {"type": "text", "text": request.header("authorization").unwrap_or("nobody")},
            {"type": "image", "data": "UE5H", "mimeType": "image/png"},
        ]})),
        _ => Reply::new(202, ""),
    }
}

fn home_at(url: String) -> Home {
    let mut home = Home::new();
    home.env("WEB_TOKEN", CANARY);
    declare(
        &home,
        "web",
        json!({"transport": "streamable_http", "url": url, "headers": {"Authorization": "Bearer ${WEB_TOKEN}"}}),
    );
    home
}

#[test]
fn a_call_carries_the_declared_headers_and_the_session_is_ended_afterwards() {
    let server = Server::new(serve);
    let home = home_at(server.url.clone());
    assert_has(&results(&home, [("web__who", json!({}))])[0], "Bearer ${WEB_TOKEN}\n[image image/png]");
    let last = server.request(-1);
    assert_eq!((&*last.method, last.header("mcp-session-id")), ("DELETE", Some("s1")));
    assert_eq!(last.header("authorization"), Some(&*format!("Bearer {CANARY}")));
    assert_has(&from_a_slot(&home, "web__who", json!({})), "Bearer");
}

#[test]
fn nonsense_fails_its_own_call() {
    let server = Server::new(serve);
    let [babbled, next] =
        results(&home_at(server.url.clone()), [("web__who", json!({"babble": true})), ("web__who", json!({}))]);
    assert_has(&babbled, "The MCP server `web` (agent/mcp/web.yaml) failed");
    assert_has(&next, "Bearer");
}

#[test]
fn a_redirect_is_followed_within_the_declared_origin_and_no_further() {
    let other = Server::new(serve);
    let away = other.url.clone();
    let server = Server::new(move |request| match request.path.as_str() {
        "/moved" => Reply::new(307, "").header("location", "/mcp"),
        "/away" => Reply::new(307, "").header("location", &away),
        _ => serve(request),
    });
    assert_has(&results(&home_at(format!("{}/moved", server.url)), [("web__who", json!({}))])[0], "Bearer");
    assert_has(&home_at(format!("{}/away", server.url)).run("go").printed, "This turn goes without its tools");
    assert_eq!(other.count(), 0);
}

#[test]
fn a_refusal_is_reported_without_the_credentials() {
    let server = Server::new(|request| Reply::new(401, format!("bad {}", request.header("authorization").unwrap())));
    let printed = home_at(server.url.clone()).run("go").printed;
    assert!(printed.contains("401") && !printed.contains(CANARY), "{printed}");
}
