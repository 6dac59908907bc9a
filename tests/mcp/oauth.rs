//! Signing in to a remote server, and keeping its tokens fresh.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use demiurge_harness::{Home, Output, Reply, Request, Server, Value, http, json, tree};

use crate::*;

#[derive(Default)]
struct Issuer {
    /// How many tokens it has given out, and the one that it now accepts.
    issued: u32,
    accepted: Option<String>,
    /// In place of its own.
    token_endpoint: Option<String>,
}

fn fields(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

/// The server of `http.rs`, behind OAuth. Each refresh token is good once.
fn answer(request: &Request, issuer: &mut Issuer) -> Reply {
    let origin = format!("http://{}", request.header("host").unwrap());
    match request.path.as_str() {
        "/.well-known/oauth-protected-resource/mcp" => {
            Reply::json(json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}))
        }
        "/.well-known/oauth-authorization-server" => Reply::json(json!({
            "issuer": origin,
            "authorization_endpoint": format!("{origin}/authorize"),
            "token_endpoint": issuer.token_endpoint.clone().unwrap_or(format!("{origin}/token")),
            "registration_endpoint": format!("{origin}/register"),
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        })),
        "/register" => Reply::json(
            json!({"client_id": "c", "client_secret": "s", "redirect_uris": request.json()["redirect_uris"]}),
        ),
        "/token" => {
            let form = fields(&request.text());
            let is_granted = form.contains_key("code_verifier")
                || form["refresh_token"] == format!("refresh-token-{}", issuer.issued);
            if !is_granted || request.header("authorization") != Some("Basic Yzpz") {
                return Reply::json(json!({"error": "invalid_grant"})).status(400);
            }
            issuer.issued += 1;
            let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-token-{}", issuer.issued));
            issuer.accepted = Some(format!("Bearer {access}"));
            Reply::json(json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}))
        }
        path if !path.starts_with("/mcp") => Reply::new(404, ""),
        _ if issuer.accepted.is_some() && request.header("authorization") == issuer.accepted.as_deref() => {
            crate::http::serve(request)
        }
        _ => Reply::new(401, "").header("www-authenticate", "Bearer"),
    }
}

fn declare_at(home: &Home, url: String) {
    declare(home, "web", json!({"transport": "streamable_http", "url": url}));
}

fn protected() -> (Home, Server, Arc<Mutex<Issuer>>) {
    let (home, issuer) = (Home::new(), Arc::<Mutex<Issuer>>::default());
    let shared = issuer.clone();
    let server = Server::new(move |request| answer(request, &mut shared.lock().unwrap()));
    declare_at(&home, format!("{}/mcp", server.url));
    (home, server, issuer)
}

/// Runs `mcp login`, with a stray visit and then a browser that comes back with `outcome`.
fn login(home: &Home, outcome: &str) -> Output {
    let mut login = home.spawn(&["mcp", "login", "web"]);
    login.wait_for_text("/authorize?");
    let asked = fields(login.printed().split_once("/authorize?").unwrap().1.trim());
    let port = url::Url::parse(&asked["redirect_uri"]).unwrap().port().unwrap();
    assert_eq!(http(port, "GET /callback?code=planted&state=guessed", &[], "").status, 400);
    login.send(format!("{}?{outcome}&state={}\n", asked["redirect_uri"], asked["state"]));
    login.finish()
}

fn state(home: &Home) -> Value {
    home.json(&["mcp", "list"])["servers"][0]["state"].clone()
}

#[test]
fn tokens_are_kept_in_the_secret_store_alone_and_are_refreshed() {
    let (home, _server, issuer) = protected();
    assert_has(&home.ok(&["mcp", "list"]), "demiurge mcp login web");
    assert_has(&login(&home, "error=access_denied").stderr, "access_denied");
    assert_eq!(login(&home, "code=granted").code, 0);
    for issued in [2, 3] {
        issuer.lock().unwrap().accepted = None;
        assert_has(&results(&home, [("web__who", json!({}))])[0], "Bearer ${OAUTH_TOKEN}");
        assert_eq!(issuer.lock().unwrap().issued, issued);
    }
    let holders =
        tree(&home.path).into_iter().filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains("access-token-"));
    assert_eq!(holders.map(|(path, _)| path).collect::<Vec<_>>(), ["runtime/secrets.json"]);

    home.ok(&["mcp", "logout", "web"]);
    assert_eq!(state(&home), "failed");
    let audit = home.ok(&["audit"]);
    assert!(audit.contains("mcp.login") && audit.contains("mcp.logout"), "{audit}");
}

#[test]
fn a_token_goes_to_no_other_address_than_the_one_that_it_was_given_for() {
    let (home, server, _) = protected();
    login(&home, "code=granted");
    assert_eq!(state(&home), "connected");
    server.take_requests();
    declare_at(&home, format!("{}/mcp/other", server.url));
    assert_eq!(state(&home), "failed");
    assert!(server.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn a_server_cannot_send_the_sign_in_to_another_private_host() {
    let ((home, _server, issuer), other) = (protected(), Server::pong());
    issuer.lock().unwrap().token_endpoint = Some(other.url.replace("127.0.0.1", "localhost"));
    assert_eq!((login(&home, "code=granted").code, other.count()), (1, 0));
}
