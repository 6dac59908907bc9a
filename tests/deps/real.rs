//! Real libraries from the package index, run by `.ci/real-wheels`.

use demiurge_harness::{CANARY, Home, Reply, Server, json};

fn home_with(requirement: &str) -> Home {
    let mut home = Home::new();
    for name in ["PIP_INDEX_URL", "HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"] {
        if let Some(value) = std::env::var_os(name) {
            home.env(name, value);
        }
    }
    home.env("TOKEN", CANARY).ok(&["deps", "add", requirement]);
    home
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn jinja2_renders() {
    let body = "import jinja2; return jinja2.Template('{% for x in xs %}{{ x }};{% endfor %}', autoescape=True).render(xs=['<', 2])";
    assert_eq!(home_with("jinja2==3.1.6").probe(body, &[]).value(), "&lt;;2;");
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn beautifulsoup4_parses() {
    let body =
        "import bs4; return [b.text for b in bs4.BeautifulSoup('<p><b>一<i><b>2', 'html.parser').select('i > b')]";
    assert_eq!(home_with("beautifulsoup4==4.13.4").probe(body, &[]).value(), json!(["2"]));
}

/// `send` is Python that posts `payload` to `url` with `headers`, following redirects, and leaves the response in `r`.
fn keeps_to_the_policy(home: &Home, send: &str) {
    let other = Server::pong();
    let away = other.url.clone();
    let server = Server::new(move |request| match request.path.as_str() {
        "/here" => Reply::new(307, "").header("location", "/echo").header("set-cookie", "seen=1"),
        "/away" => Reply::new(307, "").header("location", &away),
        _ => {
            Reply::json(json!([request.json(), request.header("authorization"), request.header("cookie")])).status(201)
        }
    });
    let post = |url: String| {
        let given = format!("url, payload, headers = {url:?}, ['你好'], {{'Authorization': os.environ['TOKEN']}}");
        let grants = [format!("network.fetch:{}", server.address), format!("secret.use:TOKEN@{}", server.address)];
        home.probe(&format!("{given}\n{send}\nreturn [r.status_code, r.json()]"), &[&grants[0], &grants[1]])
    };
    let echoed = json!([201, [["你好"], "demiurge-secret.TOKEN.placeholder", "seen=1"]]);
    assert_eq!(post(format!("{}/here", server.url)).value(), echoed);
    assert_eq!(server.request(-1).header("authorization"), Some(CANARY));
    for url in [other.url.clone(), other.url.replace("http:", "https:"), format!("{}/away", server.url)] {
        assert!(post(url).error("CapabilityDenied").contains(&format!("network.fetch:{}", other.address)));
    }
    assert_eq!(other.count(), 0);
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn requests_works_under_the_egress_policy() {
    keeps_to_the_policy(
        &home_with("requests==2.32.5"),
        "import requests\nr = requests.post(url, json=payload, headers=headers, timeout=60)",
    );
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn httpx_works_under_the_egress_policy() {
    let (home, arguments) =
        (home_with("httpx==0.28.1"), "url, json=payload, headers=headers, timeout=60, follow_redirects=True");
    keeps_to_the_policy(&home, &format!("import httpx\nr = httpx.post({arguments})"));
    keeps_to_the_policy(
        &home,
        &format!("import httpx\nasync with httpx.AsyncClient() as client:\n    r = await client.post({arguments})"),
    );
}
