//! `demiurge mcp serve --http`.

use demiurge_harness::{Answer, CANARY, Home, Running, Value, free_port, http, json, listening, raw};

use crate::mcp::{call_of, greeting, shop, text};

const PAGE: &str = "https://app.example";

pub fn serve(home: &Home) -> (Running, u16) {
    let port = free_port();
    assert_eq!(home.cli_with_input(&["secret", "set", "DEMIURGE_MCP_TOKEN"], CANARY).code, 0);
    let mut server = home.spawn(&["mcp", "serve", "--http", &port.to_string(), "--allow-origin", PAGE]);
    server.wait_until("the port", |_| listening(port));
    (server, port)
}

fn post(port: u16, more: &[(&str, &str)], body: impl ToString) -> Answer {
    let bearer = format!("Bearer {CANARY}");
    let usual = [
        ("Authorization", &*bearer),
        ("Content-Type", "application/json"),
        ("Accept", "application/json, text/event-stream"),
    ];
    http(port, "POST /mcp", &[&usual, more].concat(), body.to_string())
}

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn open(port: u16) -> Answer {
    post(port, &[], request("initialize", greeting(json!({}))))
}

#[test]
fn each_client_has_a_session_of_its_own_and_their_number_is_bounded() {
    let home = shop();
    home.config(|config| config["limits"]["connections"] = 4.into());
    let (server, port) = serve(&home);
    let sessions = [(); 4].map(|()| open(port).header("mcp-session-id").unwrap().to_owned());
    assert_eq!(open(port).status, 503);
    let count = |session: &str| {
        let events = post(port, &[("Mcp-Session-Id", session)], request("tools/call", call_of("count"))).body;
        let data = str::from_utf8(&events).unwrap().lines().find_map(|line| line.strip_prefix("data: "));
        text(&data.unwrap().parse::<Value>().unwrap()["result"])
    };
    assert_eq!([0, 0, 1].map(|client| count(&sessions[client])), ["1", "2", "1"]);
    assert_eq!(server.terminate().code, 0);
}

#[test]
fn a_page_that_is_allowed_can_call_from_a_browser() {
    let home = shop();
    let (_server, port) = serve(&home);
    let preflight = |origin| http(port, "OPTIONS /mcp", &[("Origin", origin)], "");
    assert_eq!([PAGE, "https://other.example"].map(|origin| preflight(origin).status), [204, 403]);
    let opened = post(port, &[("Origin", PAGE)], request("initialize", greeting(json!({}))));
    assert_eq!((opened.status, opened.header("access-control-allow-origin")), (200, Some(PAGE)));
}

#[test]
fn a_request_is_checked_before_its_body_is_read_and_refused_in_json_rpc() {
    let home = shop();
    assert!(home.refused(&["mcp", "serve", "--http", "0"]).contains("DEMIURGE_MCP_TOKEN"));
    let (_server, port) = serve(&home);
    let unsent = |host: &str, token: &str| {
        let head = format!("POST /mcp HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n");
        raw(port, format!("{head}Content-Length: 999999999\r\n\r\n").as_bytes())
    };
    let list = request("tools/list", json!({}));
    for (answer, status, code) in [
        (unsent("localhost", "wrong"), 401, -32600),
        (unsent("rebound.example", CANARY), 403, -32600),
        (unsent("localhost", CANARY), 413, -32600),
        (post(port, &[("Origin", "https://page.example")], &list), 403, -32600),
        (post(port, &[("Mcp-Session-Id", "guessed")], &list), 404, -32600),
        (post(port, &[], "{"), 400, -32700),
        (post(port, &[], "[1]"), 400, -32600),
    ] {
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (status, &json!(code)));
    }
    assert_eq!(open(port).status, 200);
    assert_eq!(home.cli_with_input(&["secret", "set", "DEMIURGE_MCP_TOKEN"], "another").code, 0);
    demiurge_harness::wait_for("the old token to stop working", || open(port).status == 401);
}
