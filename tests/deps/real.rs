//! Real libraries from the package index, run by `.ci/real-wheels`.

use demiurge_harness::{CANARY, Home, Reply, Server, json, skip};

use crate::publishing::{Publishing, assert_says};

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

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn pydantic_validates_with_its_native_core() {
    let body = "import pydantic\nclass Issue(pydantic.BaseModel):\n    number: int\nreturn [pydantic.VERSION[0], Issue(number='7').number]";
    assert_eq!(home_with("pydantic").probe(body, &[]).value(), json!(["2", 7]));
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn numpy_solves_a_system() {
    let body = "import numpy; return numpy.linalg.solve([[2, 0], [0, 4]], [2, 2]).tolist()";
    assert_eq!(home_with("numpy").probe(body, &[]).value(), json!([1.0, 0.5]));
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn numpy_draws_afresh_in_each_call_once_its_generator_is_in_the_snapshot() {
    let home = home_with("numpy");
    let body =
        "import sys; was_held = 'numpy.random' in sys.modules\nimport numpy; return [was_held, numpy.random.rand()]";
    let [_, second, third] = [(); 3].map(|()| home.probe(body, &[]).value());
    assert!(second[0] == true && third[0] == true && second[1] != third[1], "{second} {third}");
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn jsonschema_validates_with_rpds() {
    let body = "import jsonschema, rpds; return jsonschema.Draft7Validator({'type': 'integer'}).is_valid('x')";
    assert_eq!(home_with("jsonschema").probe(body, &[]).value(), false);
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn rapidfuzz_matches_without_its_native_part() {
    let body = "from rapidfuzz import process; return process.extractOne('aple', ['pear', 'apple'])[0]";
    assert_eq!(home_with("rapidfuzz").probe(body, &[]).value(), "apple");
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn the_sdks_of_openai_and_anthropic_call_their_services() {
    let home = home_with("openai");
    home.ok(&["deps", "add", "anthropic"]);
    let answer = json!({"data": [{"embedding": [0.5], "index": 0}], "content": [{"type": "text", "text": "hi"}]});
    let server = Server::new(move |_| Reply::json(answer.clone()));
    let body = format!(
        "import anthropic, openai\n\
         given = dict(base_url={:?}, api_key='k', max_retries=0)\n\
         vectors = openai.OpenAI(**given).embeddings.create(model='m', input='x', encoding_format='float')\n\
         reply = anthropic.Anthropic(**given).messages.create(model='m', max_tokens=1, messages=[])\n\
         return [vectors.data[0].embedding, reply.content[0].text]",
        server.url
    );
    assert_eq!(home.probe(&body, &[&format!("network.fetch:{}", server.address)]).value(), json!([[0.5], "hi"]));
}

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn memory_honcho_of_the_python_demiurge_recalls_and_stores() {
    let Ok(checkout) = std::env::var("DEMIURGE_REFERENCE") else { return skip("DEMIURGE_REFERENCE is not set") };
    let home = home_with("honcho-ai");
    // One object has the fields of a workspace, a peer, a session and a peer's context.
    let thing = json!({
        "id": "x", "workspace_id": "demiurge", "created_at": "2026-01-01T00:00:00Z", "is_active": true,
        "peer_id": "x", "target_id": "x", "representation": "Drinks oolong.", "peer_card": ["Lives by the sea."],
        "messages": [],
    });
    let server = Server::new(move |request| {
        Reply::json(if request.path.ends_with("/messages") { json!([]) } else { thing.clone() })
    });
    home.ok(&["package", "repo", "add", &checkout, "--subdir", "package-repository", "--alias", "reference"]);
    let (address, host) = (format!("base_url={}", server.url), format!("network.fetch:{}", server.address));
    let grants = ["--grant", "fs.write:core/memory", "--grant", &host];
    home.install(
        "reference/memory_honcho",
        &[&["--option", &address, "--option", "api_key=unused-key"], &grants[..]].concat(),
    );

    home.model.call("honcho_search", json!({"query": "tea"})).say("Oolong it is.");
    assert!(home.run_with("Which tea?", &["--approve", "honcho_search"]).ok);
    assert_says(&json!(home.model.messages(0)).to_string(), &["Drinks oolong."]);
    assert_says(&home.model.tool_result(), &["Drinks oolong.", "Lives by the sea."]);
    let stored = server.requests().into_iter().find(|request| request.path.ends_with("/messages"));
    assert_says(&stored.expect("the turn is stored").text(), &["Which tea?", "Oolong it is."]);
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

#[test]
#[ignore = "needs the package index: run .ci/real-wheels"]
fn httpx2_works_under_the_egress_policy() {
    keeps_to_the_policy(
        &home_with("httpx2==2.18.2"),
        "import httpx2\nr = httpx2.post(url, json=payload, headers=headers, timeout=60, follow_redirects=True)",
    );
}
