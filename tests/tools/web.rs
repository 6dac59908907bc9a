//! `web_extract`.

use demiurge_harness::{Home, Reply, Server, json};

use crate::{assert_has, results};

const APPROVED: &[&str] = &["--approve", "web_extract"];

pub fn home_that_reaches(server: &Server) -> Home {
    let home = Home::new();
    home.edit("agent.yaml", |agent| {
        agent["capabilities"]["defaults"] = json!({format!("network.fetch:{}", server.address): {}})
    });
    home
}

fn page(kind: &str, body: impl Into<Vec<u8>>) -> Reply {
    Reply::ok(body).header("content-type", kind)
}

#[test]
fn a_page_comes_as_its_text_in_any_charset_and_in_parts() {
    let server = Server::new(|request| match request.path.as_str() {
        "/html" => page("text/html", "<script>hidden()</script><h1>Title</h1><p>a &amp; <a href='/b'>b</a>"),
        "/gbk" => page("text/plain; charset=GBK", [0xc4, 0xe3, 0xba, 0xc3, b'!']),
        "/png" => page("image/png", "PNG"),
        _ => Reply::new(404, "gone"),
    });
    let at = |path: &str| format!("{}{path}", server.url);
    let calls = [
        json!({"url": at("/html")}),
        json!({"url": at("/gbk"), "max_chars": 1}),
        json!({"url": at("/gbk"), "offset": 1}),
        json!({"url": at("/png")}),
        json!({"url": at("/missing")}),
    ];
    let [html, start, rest, image, missing] =
        results(&home_that_reaches(&server), APPROVED, calls.map(|call| ("web_extract", call)));
    assert!(
        html.contains("# Title") && html.contains("a & [b]") && html.contains("/b") && !html.contains("hidden"),
        "{html}"
    );
    assert_eq!((&*start, &*rest), ("你\n[The page goes on: use offset 1.]", "好!"));
    assert_has(&image, "image/png, which is not text");
    assert_has(&missing, "answered 404");
}

#[test]
fn it_needs_approval_and_keeps_to_the_policy_across_redirects() {
    let other = Server::pong();
    let away = other.url.clone();
    let server = Server::new(move |_| Reply::new(302, "").header("location", &away));
    let (home, call) = (home_that_reaches(&server), || [("web_extract", json!({"url": server.url}))]);
    assert_has(&results(&home, &[], call())[0], "needs approval");
    assert_has(&results(&Home::new(), APPROVED, call())[0], &format!("network.fetch:{}", server.address));
    assert_eq!(server.count(), 0);
    assert_has(&results(&home, APPROVED, call())[0], &format!("capability denied: network.fetch:{}", other.address));
    assert_eq!(other.count(), 0);
}

#[test]
fn an_endless_or_deeply_nested_page_stops_at_a_named_limit() {
    let server = Server::new(|request| match request.path[1..].split_once('/') {
        Some((tags, count)) => page(
            "text/html",
            tags.split('-').map(|tag| format!("<{tag}>x")).collect::<String>().repeat(count.parse().unwrap()),
        ),
        None => Reply::stream(std::iter::repeat(vec![b'x'; 1 << 16])),
    });
    let calls = ["endless", "span/20000", "span/500", "table-tr-td/120", "ul-li/250"];
    let calls =
        calls.map(|path| ("web_extract", json!({"url": format!("{}/{path}", server.url), "timeout_seconds": 60})));
    let [endless, deep, within @ ..] = results(&home_that_reaches(&server), APPROVED, calls);
    assert_has(&endless, "limit of 8 MiB");
    assert_has(&deep, "limit of 512");
    assert!(within.iter().all(|text| text.contains('x') && !text.contains("limit")), "{within:?}");
}
