//! What `network.fetch` opens, and where it stops.

use std::sync::{Arc, Barrier};

use demiurge_harness::{Home, Reply, Server, free_port, json};

fn grant(server: &Server) -> String {
    format!("network.fetch:{}", server.address)
}

#[test]
fn urllib_and_http_client_work_as_they_do_anywhere() {
    let home = Home::new();
    let server = Server::new(|request| match request.path.as_str() {
        "/missing" => Reply::new(404, "no such thing"),
        "/moved" => Reply::new(302, "").header("Location", "/echo"),
        _ => Reply::ok(format!("{} {}", request.method, request.text()))
            .header("Content-Type", "text/plain; charset=utf-8"),
    });
    let body = format!(
        "
        import http.client, urllib.error, urllib.request
        with urllib.request.urlopen('{0}/echo', '世界'.encode(), timeout=60) as reply:
            posted = [reply.status, reply.headers.get_content_charset(), reply.read().decode()]
        try:
            urllib.request.urlopen('{0}/missing')
        except urllib.error.HTTPError as error:
            missing = [error.code, error.read().decode()]
        connection = http.client.HTTPConnection('{1}')
        replies = []
        for parts in ([b'a', b'b'], [b'c']):
            connection.request('PUT', '/echo', iter(parts))
            replies.append(connection.getresponse().read().decode())
        return [posted, missing, urllib.request.urlopen('{0}/moved').url.endswith('/echo'), replies]
        ",
        server.url, server.address
    );
    let expected = json!([[200, "utf-8", "POST 世界"], [404, "no such thing"], true, ["PUT ab", "PUT c"]]);
    assert_eq!(home.probe(&body, &[&grant(&server)]).value(), expected);
}

#[test]
fn a_connection_that_fails_is_a_url_error() {
    let address = format!("127.0.0.1:{}", free_port());
    let body = format!("import urllib.request; urllib.request.urlopen('https://{address}/')");
    assert!(Home::new().probe(&body, &[&format!("network.fetch:{address}")]).error("URLError").contains(&address));
}

#[test]
fn awaited_requests_overlap() {
    // Neither is answered until both have arrived.
    let both = Arc::new(Barrier::new(2));
    let server = Server::new(move |request| {
        both.wait();
        Reply::json(json!({"path": request.path, "got": request.json()}))
    });
    let body = format!(
        "
        import asyncio
        from demiurge.http import fetch
        replies = await asyncio.gather(*(fetch('{}/', params={{'n': n}}, json=[n]) for n in (1, 2)))
        return [reply.json() for reply in replies]
        ",
        server.url
    );
    let expected = json!([{"path": "/?n=1", "got": [1]}, {"path": "/?n=2", "got": [2]}]);
    assert_eq!(Home::new().probe(&body, &[&grant(&server)]).value(), expected);
}

#[test]
fn a_named_grant_stops_at_its_port_and_a_bare_one_at_public_addresses() {
    let (home, named, other) = (Home::new(), Server::pong(), Server::pong());
    let body = format!("import urllib.request; urllib.request.urlopen('{}/path?key=1')", other.url);
    for held in [vec![], vec![grant(&named)], vec!["network.fetch".into()], vec!["network.fetch:*.example.com".into()]]
    {
        let held: Vec<&str> = held.iter().map(String::as_str).collect();
        assert!(home.probe(&body, &held).error("CapabilityDenied").contains(&format!("`- {}`", grant(&other))));
    }
    assert_eq!(other.count(), 0);
    let audit = crate::audit(&home, &[]);
    assert!(audit.contains(&format!("{}/path", other.url)) && !audit.contains("key=1"), "{audit}");
}

#[test]
fn sending_an_artifact_by_its_address_needs_the_grant_to_fetch_it() {
    let (home, server) = (Home::new(), Server::pong());
    let body = format!("ctx.output.send_image('{}/a.png')", server.url);
    assert!(home.probe(&body, &[]).error("CapabilityDenied").contains(&grant(&server)));
    home.probe(&body, &[&grant(&server)]).value();
}

#[test]
fn an_endless_response_stops_at_the_limit() {
    let home = Home::new();
    home.config(|config| config["limits"]["http_body"] = json!(1 << 20));
    let server = Server::new(|request| match request.path.as_str() {
        "/fits" => Reply::ok(vec![0; 1 << 20]),
        _ => Reply::stream(std::iter::repeat(vec![0; 1 << 16])),
    });
    let body =
        |path| format!("import urllib.request; return len(urllib.request.urlopen('{}{path}').read())", server.url);
    assert_eq!(home.probe(&body("/fits"), &[&grant(&server)]).value(), 1 << 20);
    assert!(home.probe(&body("/endless"), &[&grant(&server)]).error("URLError").contains("limits.http_body"));
}

#[test]
fn a_server_that_never_answers_meets_the_requests_timeout_or_the_calls() {
    let home = Home::new();
    let server = Server::new(|_| {
        std::thread::sleep(std::time::Duration::from_secs(120));
        Reply::ok("late")
    });
    let open = |options| format!("import urllib.request; urllib.request.urlopen('{}'{options})", server.url);
    home.probe(&open(", timeout=0.2"), &[&grant(&server)]).error("TimeoutError");
    let manifest = json!({"capabilities": [grant(&server)], "timeout_seconds": 2});
    home.slot_with("output", "probe", &format!("def process(ctx):\n    {}\n", open("")), manifest);
    let turn = home.run("hello");
    assert!(turn.slot("probe").status == "timeout" && turn.slot("probe").error.contains("line 2"), "{}", turn.printed);
}
