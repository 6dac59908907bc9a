//! Secrets that a caller uses without holding them.

use axum::response::IntoResponse;
use base64::{Engine, prelude::BASE64_STANDARD};
use demiurge_egress::{Denied, Error, LentSecret, Request, placeholder};
use demiurge_grants::HostPattern;

use crate::server::*;

const VALUE: &str = "s3cr3t/+\"&=tail";

fn lent(server: &Server) -> [LentSecret; 1] {
    let hosts = vec![HostPattern::parse(&server.address.to_string()).unwrap()];
    [LentSecret { name: "KEY".into(), value: VALUE.into(), hosts }]
}

#[test]
fn a_placeholder_never_changes_its_form() {
    assert_eq!(placeholder("API_KEY"), "demiurge-secret.API_KEY.placeholder");
}

#[tokio::test]
async fn a_secret_reaches_its_host_and_no_echo_of_it_comes_back() {
    let server = Server::new(|seen| {
        let header = |name| seen.headers[name].to_str().unwrap().to_owned();
        let in_json = serde_json::json!([header("x-key"), header("authorization")]).to_string().replace('/', "\\/");
        ([("x-echo", header("x-key"))], format!("{} {in_json} {}", seen.uri, header("x-key")))
    })
    .await;
    let held = placeholder("KEY");
    let basic = |password: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
    let request =
        with_header(with_header(server.get(&format!("/?k={held}")), "X-Key", &held), "Authorization", basic(&held));
    let response = fetch(request, &[&server], &lent(&server)).await.unwrap();

    let seen = &server.seen()[0];
    assert_eq!(seen.uri.query(), Some("k=s3cr3t%2F%2B%22%26%3Dtail"));
    assert_eq!([&seen.headers["x-key"], &seen.headers["authorization"]], [VALUE, &*basic(VALUE)]);
    let body = String::from_utf8(response.body.clone()).unwrap();
    assert_eq!(body, format!("/?k={held} [\"{held}\",\"{}\"] {held}", basic(&held)));
    assert_eq!(response.header("content-length"), Some(&*body.len().to_string()));
    assert_eq!(response.header("x-echo"), Some(&*held));
    assert!(!format!("{response:?}").contains("s3cr3t"));
}

#[tokio::test]
async fn what_the_host_kept_from_an_earlier_request_is_scrubbed_too() {
    let server = Server::new(|_| VALUE).await;
    assert_eq!(fetch(server.get("/"), &[&server], &lent(&server)).await.unwrap().body, placeholder("KEY").as_bytes());
}

#[tokio::test]
async fn a_placeholder_anywhere_else_is_a_denial_and_nothing_is_sent() {
    let (owner, other, held) = (Server::pong().await, Server::pong().await, placeholder("KEY"));
    let denial = async |request| match fetch(request, &[&owner, &other], &lent(&owner)).await {
        Err(Error::Denied(denied)) => denied.to_string(),
        outcome => panic!("{outcome:?}"),
    };
    let needed = format!("secret.use:KEY@{}", other.address);
    assert!(denial(with_header(other.get("/"), "X-Key", &held)).await.contains(&needed));
    assert!(denial(other.get(&format!("/?k={held}"))).await.contains(&needed));
    assert!(denial(owner.get(&format!("/?k={}", placeholder("NOT_MINE")))).await.contains("secret.use:NOT_MINE@"));
    assert!(denial(owner.get(&format!("/{held}"))).await.contains("in the request's address"));
    assert!(denial(Request { body: held.clone().into(), ..owner.get("/") }).await.contains("in the request's body"));
    assert!(owner.seen().is_empty() && other.seen().is_empty());
}

#[tokio::test]
async fn a_redirect_takes_a_secret_to_no_other_host() {
    let other = Server::pong().await;
    let there = other.get("/").url;
    let owner = Server::new(move |seen| match seen.uri.path() {
        "/away" => redirect(307, &format!("{there}?{}", seen.uri.query().unwrap_or_default())),
        "/here" => redirect(307, &format!("/end?{}", seen.uri.query().unwrap_or_default())),
        _ => "end".into_response(),
    })
    .await;
    let held = placeholder("KEY");
    for request in [with_header(owner.get("/away"), "X-Key", &held), owner.get(&format!("/away?k={held}"))] {
        assert!(matches!(
            fetch(request, &[&owner, &other], &lent(&owner)).await,
            Err(Error::Denied(Denied::Missing(_)))
        ));
    }
    assert!(other.seen().is_empty());

    let response = fetch(owner.get(&format!("/here?k={held}")), &[&owner], &lent(&owner)).await.unwrap();
    assert!(response.url.ends_with(&format!("/end?k={held}")), "{}", response.url);
    assert!(owner.seen().last().unwrap().uri.to_string().starts_with("/end?k=s3cr3t"));
}

#[tokio::test]
async fn an_echo_cannot_come_back_in_an_encoding_that_hides_it() {
    let server = Server::new(|_| ([("content-encoding", "br")], "opaque")).await;
    let request = with_header(server.get("/"), "Accept-Encoding", "br");
    assert!(matches!(fetch(request, &[&server], &lent(&server)).await, Err(Error::Failed { .. })));
    assert_eq!(server.seen()[0].headers["accept-encoding"], "gzip");
}
