//! A gateway that keeps up with its secrets and its policy.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use demiurge_harness::*;

use crate::{audited, machine_has, set_secret, under, webhook};

const TOKEN: &str = "DEMIURGE_WEBHOOK_TOKEN";

fn start(home: &Home, port: u16) -> Running {
    let mut gateway = home.spawn(&[&["gateway"][..], &home.turn_flags()].concat());
    gateway.wait_until("its port", |_| listening(port));
    gateway
}

fn request(token: &str, connection: &str) -> String {
    let body = json!({"source": "ann", "text": "hi", "wait": true}).to_string();
    let head = format!("Host: localhost\r\nConnection: {connection}\r\nAuthorization: Bearer {token}");
    format!("POST /demiurge HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// The whole response, or nothing while the channel is closed.
fn post(port: u16, token: &str) -> String {
    let mut response = String::new();
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
        _ = stream.write_all(request(token, "close").as_bytes()).and_then(|()| stream.read_to_string(&mut response));
    }
    response
}

fn takes_only(gateway: &mut Running, port: u16, new: &str, old: &str) {
    gateway.wait_until("the new token", |_| post(port, new).starts_with("HTTP/1.1 200"));
    assert!(post(port, old).starts_with("HTTP/1.1 401"));
}

#[test]
fn a_replaced_or_removed_token_stops_working_in_a_running_gateway() {
    let home = Home::new();
    let (port, file) = (webhook(&home), home.root.join("token"));
    home.write(home.path.join(".env"), &format!("{TOKEN}=first\n"));
    let mut gateway = start(&home, port);
    let mut kept_open = TcpStream::connect(("127.0.0.1", port)).unwrap();
    kept_open.write_all(request("first", "keep-alive").as_bytes()).unwrap();
    gateway.wait_until("a turn", |_| home.model.count() == 1);

    home.write(home.path.join(".env"), &format!("{TOKEN}=second\n"));
    takes_only(&mut gateway, port, "second", "first");
    let mut responses = Vec::new();
    _ = kept_open.write_all(request("first", "close").as_bytes());
    _ = kept_open.read_to_end(&mut responses);
    assert!(String::from_utf8_lossy(&responses).matches("HTTP/1.1 200").count() <= 1);

    fs::remove_file(home.path.join(".env")).unwrap();
    set_secret(&home, TOKEN, "third");
    takes_only(&mut gateway, port, "third", "second");
    fs::write(&file, "fourth\n").unwrap();
    home.ok(&["secret", "set", TOKEN, "--from-file", "token"]);
    takes_only(&mut gateway, port, "fourth", "third");
    fs::write(&file, "fifth\n").unwrap();
    takes_only(&mut gateway, port, "fifth", "fourth");
    home.ok(&["secret", "set", TOKEN, "--from-command", &format!("cat {}", file.display()), "--refresh", "1"]);
    fs::write(&file, "sixth\n").unwrap();
    takes_only(&mut gateway, port, "sixth", "fifth");

    home.ok(&["secret", "remove", TOKEN]);
    gateway.wait_until("the channel to close", |_| !listening(port));
    set_secret(&home, TOKEN, "seventh");
    takes_only(&mut gateway, port, "seventh", "sixth");
}

#[test]
fn a_providers_key_is_replaced_and_removed_in_a_running_gateway() {
    let mut home = Home::new();
    let port = webhook(home.env(TOKEN, CANARY).unset("MOCK_KEY"));
    set_secret(&home, "MOCK_KEY", "first");
    let mut gateway = start(&home, port);
    let key_sent = || {
        home.model.take_requests();
        post(port, CANARY);
        home.model.requests().last().map(|request| request.header("authorization").unwrap_or_default().to_owned())
    };
    assert_eq!(key_sent().unwrap(), "Bearer first");
    set_secret(&home, "MOCK_KEY", "second");
    gateway.wait_until("the new key", |_| key_sent().unwrap() == "Bearer second");
    home.ok(&["secret", "remove", "MOCK_KEY"]);
    gateway.wait_until("no request", |_| key_sent().is_none());
}

#[test]
fn a_running_gateway_follows_the_policy_and_stops_while_it_is_broken() {
    let mut home = Home::new();
    let port = webhook(home.env(TOKEN, CANARY).env("KEY", "readable"));
    let code = "import os\ndef process(ctx): ctx.input.add_context('key: ' + os.environ.get('KEY', 'none'))";
    home.slot_with("input", "tell", code, json!({"capabilities": ["secret.bind:KEY"]}));
    let file = under(&mut home, json!({}));
    let mut gateway = start(&home, port);
    let sent = || {
        home.model.take_requests();
        post(port, CANARY);
        home.model.requests().last().map(Request::text)
    };
    assert!(sent().unwrap().contains("key: readable"));
    fs::write(&file, "deny: [secret.bind]").unwrap();
    assert!(sent().unwrap().contains("key: none"));
    for broken in ["deny: [", ""] {
        fs::write(&file, broken).unwrap();
        assert_eq!(sent(), None);
    }
    gateway.wait_for_text("this policy cannot be used");
    fs::write(&file, "{}").unwrap();
    assert!(sent().unwrap().contains("key: readable"));
    assert!(audited(&home, "policy.change").len() >= 5);
}

#[test]
fn an_mcp_server_is_started_again_with_a_replaced_secret() {
    let mut home = Home::new();
    let port = webhook(home.env(TOKEN, CANARY));
    if !machine_has("the system's Python", "test -x /usr/bin/python3") {
        return;
    }
    fs::copy(repository("fixtures/mcp/scripted_server.py"), home.workspace.join("server.py")).unwrap();
    home.write(home.workspace.join("plan.json"), &json!({"tools": [{"name": "find"}]}).to_string());
    let server = json!({"command": "/usr/bin/python3", "args": ["server.py", "${KEY}"], "approval_policy": "auto"});
    home.write("agent/mcp/shop.yaml", &server.to_string());
    home.edit("agent.yaml", |core| {
        core["capabilities"]["defaults"] = json!({"mcp.connect:shop": {}, "mcp.call:shop": {}});
    });
    let _gateway = start(&home, port);
    for value in ["first", "second"] {
        set_secret(&home, "KEY", value);
        home.model.call("shop__find", json!({}));
        post(port, CANARY);
        assert!(home.read(home.workspace.join("seen.json")).contains(value));
    }
}
