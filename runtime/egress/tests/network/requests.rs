//! Grants, redirects and limits.

use std::{convert::Infallible, time::Duration};

use axum::{body::Body, response::IntoResponse};
use demiurge_egress::{Access, BODY_LIMIT, Denied, Egress, Error, Request};
use futures::stream;

use crate::server::*;

#[tokio::test]
async fn a_request_and_its_response_pass_whole() {
    let server = Server::new(|seen| (axum::http::StatusCode::NOT_FOUND, [("x-note", "n")], seen.body.clone())).await;
    let request =
        Request { method: "put".into(), body: "née".into(), ..with_header(server.get("/a?b=c"), "X-Mine", "1") };
    let response = fetch(with_header(request, "Host", "other.test"), &[&server], &[]).await.unwrap();
    assert_eq!((response.status, &*response.reason, &*response.body), (404, "Not Found", "née".as_bytes()));
    assert_eq!((response.header("X-Note"), response.header("content-length")), (Some("n"), Some("4")));
    let seen = &server.seen()[0];
    assert_eq!((seen.method.as_str(), &*seen.uri.to_string()), ("PUT", "/a?b=c"));
    assert_eq!([&seen.headers["x-mine"], &seen.headers["host"]], ["1", &*server.address.to_string()]);
}

#[tokio::test]
async fn a_redirect_is_checked_like_the_first_request() {
    let other = Server::pong().await;
    let target = other.get("/there").url;
    let first = Server::new(move |_| redirect(302, &target)).await;
    let Err(Error::Denied(Denied::Missing(needed))) = fetch(first.get("/"), &[&first], &[]).await else { panic!() };
    assert_eq!(needed.to_string(), format!("network.fetch:{}", other.address));
    assert!(other.seen().is_empty());

    let response = fetch(with_header(first.get("/"), "Authorization", "mine"), &[&first, &other], &[]).await.unwrap();
    assert_eq!((&*response.body, response.url), (&b"pong"[..], other.get("/there").url));
    assert!(!other.seen()[0].headers.contains_key("authorization"));
    assert_eq!(fetch(Request { follow_redirects: false, ..first.get("/") }, &[&first], &[]).await.unwrap().status, 302);
}

#[tokio::test]
async fn a_redirect_keeps_the_method_and_body_only_where_http_says_so() {
    let server = Server::new(|seen| match seen.uri.path()[1..].parse() {
        Ok(status) => redirect(status, "end"),
        Err(_) => format!("{} {}", seen.method, seen.body.len()).into_response(),
    })
    .await;
    for (path, expected) in [("/302", "GET 0"), ("/303", "GET 0"), ("/307", "POST 1"), ("/308", "POST 1")] {
        let request = Request { method: "POST".into(), body: "x".into(), ..server.get(path) };
        assert_eq!(fetch(request, &[&server], &[]).await.unwrap().body, expected.as_bytes());
    }
}

#[tokio::test]
async fn endless_redirects_stop() {
    let server = Server::new(|_| redirect(302, "/")).await;
    assert!(matches!(fetch(server.get("/"), &[&server], &[]).await, Err(Error::TooManyRedirects { .. })));
}

#[tokio::test]
async fn a_body_passes_at_the_limit_and_an_endless_one_stops_there() {
    static MEBIBYTE: [u8; 1 << 20] = [0; 1 << 20];
    let server = Server::new(|seen| {
        let count = seen.uri.path()[1..].parse().unwrap_or(usize::MAX);
        Body::from_stream(stream::iter((0..count).map(|_| Ok::<_, Infallible>(&MEBIBYTE[..]))))
    })
    .await;
    assert_eq!(fetch(server.get("/64"), &[&server], &[]).await.unwrap().body.len(), BODY_LIMIT);
    let error = fetch(server.get("/endless"), &[&server], &[]).await.unwrap_err();
    assert_eq!(error.to_string(), "the response is over the limit of 64 MiB for an HTTP body");
    assert!(fetch(Request { body_limit: 65 << 20, ..server.get("/65") }, &[&server], &[]).await.is_ok());
}

#[tokio::test]
async fn a_response_that_stalls_ends_at_either_timeout() {
    let server = Server::new(|_| Body::from_stream(stream::pending::<Result<String, Infallible>>())).await;
    let brief = Duration::from_millis(100);
    for request in
        [Request { timeout: brief, ..server.get("/") }, Request { idle_timeout: Some(brief), ..server.get("/") }]
    {
        assert!(matches!(fetch(request, &[&server], &[]).await, Err(Error::TimedOut { after, .. }) if after == brief));
    }
}

#[tokio::test]
async fn a_malformed_request_is_refused_before_it_is_sent() {
    let server = Server::pong().await;
    let requests = [
        Request::new("GET", "file:///notes.txt"),
        Request::new("GET", "no scheme"),
        Request { method: "CONNECT".into(), ..server.get("/") },
        with_header(server.get("/"), "X-A", "1\r\nX-B: 2"),
        with_header(server.get("/"), "X-A", "x".repeat(64 << 10)),
    ];
    for request in requests {
        assert!(matches!(fetch(request, &[&server], &[]).await, Err(Error::Invalid(_))));
    }
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn connections_are_reused_and_do_not_outlast_the_check() {
    let (server, egress) = (Server::pong().await, Egress::default());
    let request = Request::new("GET", format!("http://localhost:{}", server.address.port()));
    for _ in 0..20 {
        egress.fetch(request.clone(), Access::Granted(&hosts(&[&"localhost"])), &[]).await.unwrap();
    }
    let peers: std::collections::HashSet<_> = server.seen().iter().map(|seen| seen.peer).collect();
    assert!(peers.len() < 10, "{} connections", peers.len());
    assert!(matches!(egress.fetch(request, Access::Public, &[]).await, Err(Error::Denied(_))));
}
