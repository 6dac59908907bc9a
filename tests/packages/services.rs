//! `stt_openai` and `web_search_brave`, on local servers that apply the rules in each service's API reference.

use demiurge_harness::*;

use crate::publishing::*;

/// The value of the multipart field whose header ends with `name`.
fn field(request: &Request, name: &str) -> Option<String> {
    let boundary = request.header("content-type")?.strip_prefix("multipart/form-data; boundary=")?;
    let body = String::from_utf8_lossy(&request.body);
    let parts = body
        .strip_suffix(&format!("--{boundary}--\r\n"))?
        .split(&format!("--{boundary}\r\n"))
        .map(str::to_owned)
        .collect::<Vec<_>>();
    let part =
        parts.into_iter().find(|part| part.starts_with(&format!("Content-Disposition: form-data; name=\"{name}\"")))?;
    Some(part.split_once("\r\n\r\n")?.1.strip_suffix("\r\n")?.to_owned())
}

/// `POST /v1/audio/transcriptions`. Only whisper-1 has `verbose_json`, and only that format has timestamps.
pub fn openai_transcriptions() -> Server {
    Server::new(|request| {
        let error = |status, message: &str| Reply::json(json!({"error": {"message": message}})).status(status);
        let verbose = field(request, "response_format").as_deref() == Some("verbose_json");
        let timed = field(request, "timestamp_granularities[]").is_some();
        if (&*request.method, &*request.path) != ("POST", "/v1/audio/transcriptions") {
            error(404, "Invalid URL")
        } else if request.header("authorization") != Some(&format!("Bearer {CANARY}")) {
            error(401, "Incorrect API key provided")
        } else if field(request, "file").is_none() || field(request, "model").is_none() {
            error(400, "file and model are required")
        } else if verbose && field(request, "model").as_deref() != Some("whisper-1") || timed && !verbose {
            error(400, "response_format is not compatible with the model")
        } else if verbose {
            let segments = json!([{"id": 0, "start": 0.0, "end": 1.5, "text": " Buy"}, {"id": 1, "start": 1.5, "end": 3.2, "text": " milk."}]);
            Reply::json(
                json!({"task": "transcribe", "language": "english", "duration": 3.2, "text": "Buy milk.", "segments": segments}),
            )
        } else {
            Reply::json(json!({"text": "Buy milk."}))
        }
    })
}

/// `GET /res/v1/web/search`, which leaves out `web` when nothing is found.
pub fn brave_search() -> Server {
    Server::new(|request| {
        let Some(query) = request.path.strip_prefix("/res/v1/web/search?") else { return Reply::new(404, "") };
        if request.header("x-subscription-token") != Some(CANARY) {
            let error = json!({"status": 422, "code": "SUBSCRIPTION_TOKEN_INVALID", "detail": "The token is invalid."});
            return Reply::json(json!({"type": "ErrorResponse", "error": error})).status(422);
        }
        let results = json!([{"title": "Herons &amp; egrets", "url": "https://example.com/herons", "description": "Wading birds."}]);
        let found = query.split('&').any(|pair| pair.starts_with("q=heron"));
        Reply::json(if found {
            json!({"type": "search", "web": {"type": "search", "results": results}})
        } else {
            json!({"type": "search"})
        })
    })
}

fn hear(home: &Home, name: &str) -> Turn {
    let file = home.workspace.join(name);
    std::fs::write(&file, "OggS\r\n--audio").unwrap();
    home.run_with("Listen", &["--attach", file.to_str().unwrap()])
}

#[test]
fn stt_openai_adds_a_transcript_of_attached_audio() {
    let (home, server) = (Home::new(), openai_transcriptions());
    let (address, key) = (format!("base_url={}/v1", server.url), format!("api_key={CANARY}"));
    home.install("stt_openai", &["--option", &address, "--option", &key, "--option", "language=no"]);
    hear(&home, "notes.txt");
    assert_eq!(server.count(), 0);

    let turn = hear(&home, "voice.oga");
    assert!(home.model.dialogue(-1).concat().contains("(voice.oga):\nBuy milk."), "{}", turn.printed);
    let request = server.request(-1);
    assert_eq!(
        (field(&request, "file").unwrap(), field(&request, "language").unwrap()),
        ("OggS\r\n--audio".into(), "no".into())
    );
    assert_says(&request.text(), &["filename=\"audio.ogg\""]);

    home.ok(&["package", "upgrade", "stt_openai", "--option", "timestamp_granularity=segment"]);
    hear(&home, "voice.wav");
    assert_says(&home.model.dialogue(-1).concat(), &["(voice.wav, english, 3 s):\n[0.0s] Buy\n[1.5s] milk."]);
    assert_eq!(home.leaks(CANARY), [""; 0]);
}

#[test]
fn stt_openai_reports_a_refusal_and_the_turn_goes_on() {
    let (mut home, server) = (Home::new(), openai_transcriptions());
    home.install("stt_openai", &["--option", &format!("base_url={}/v1", server.url)]);
    home.env("OPENAI_API_KEY", "a-wrong-key");
    let turn = hear(&home, "voice.mp3");
    assert!(turn.ok);
    assert_says(&turn.slot("speech_to_text").error, &["401", "Incorrect API key"]);
    assert_says(&home.model.dialogue(-1).concat(), &["could not be transcribed"]);
    home.env("OPENAI_API_KEY", CANARY);
    assert_eq!(hear(&home, "voice.mp3").slot("speech_to_text").status, "ok");
}

pub fn search(home: &Home, arguments: Value) -> String {
    home.model.call("web_search", arguments).say("Done.");
    home.run_with("Search", &["--approve", "web_search"]);
    home.model.tool_result()
}

#[test]
fn web_search_brave_gives_the_model_results_or_the_reason_for_none() {
    let (mut home, server) = (Home::new(), brave_search());
    home.install("web_search_brave", &["--option", &format!("base_url={}/res/v1/web/search", server.url)]);
    assert_says(&search(&home, json!({"query": "heron"})), &["demiurge secret set BRAVE_SEARCH_API_KEY"]);
    home.env("BRAVE_API_KEY", "a-wrong-key");
    assert_says(&search(&home, json!({"query": "heron"})), &["422", "SUBSCRIPTION_TOKEN_INVALID"]);

    home.env("BRAVE_API_KEY", CANARY);
    let arguments = json!({"query": "heron&count=9 鹭", "date_after": "2026-01-01", "date_before": "2026-02-01"});
    assert_says(&search(&home, arguments), &["Herons & egrets", "https://example.com/herons"]);
    assert_says(
        &server.request(-1).path,
        &["q=heron%26count%3D9+%E9%B9%AD&count=5", "freshness=2026-01-01to2026-02-01"],
    );
    assert_says(&search(&home, json!({"query": "nothing"})), &[r#""results": []"#]);
}
