//! The `openai` channel: completions, sessions, senders and approvals.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use demiurge_harness::{Answer, CANARY, Home, Reply, Running, Step, Value, free_port, http, json, listening, wait_for};

pub const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
/// An operator, where the default token is not.
const ANN: &str = "token-of-ann";

pub struct Api {
    pub gateway: Running,
    pub port: u16,
    pub home: Home,
}

impl Api {
    pub fn start(prepare: impl FnOnce(&Home)) -> Self {
        let (mut home, port) = (Home::new(), free_port());
        home.env("DEMIURGE_API_TOKEN", CANARY).env("ANN_TOKEN", ANN);
        let settings = json!({"enabled": true, "port": port, "tokens": {"ann": "ANN_TOKEN"}, "operators": ["ann"]});
        home.edit("agent.yaml", |core| core["channels"] = json!({"openai": settings}));
        prepare(&home);
        let mut gateway = home.spawn(&[&["gateway"][..], &home.turn_flags()].concat());
        gateway.wait_until("its port", |_| listening(port));
        Self { gateway, port, home }
    }

    pub fn post(&self, token: &str, more: &[(&str, &str)], body: impl ToString) -> Answer {
        let bearer = format!("Bearer {token}");
        http(self.port, "POST /v1/chat/completions", &[&[("Authorization", &*bearer)], more].concat(), body.to_string())
    }

    /// The reply to `text`, in the stored session of this name.
    #[track_caller]
    fn say(&self, token: &str, session: &str, text: &str) -> String {
        content(&self.post(token, &[("X-Demiurge-Session", session)], asking(text)))
    }

    /// A streamed completion whose events are read as they come.
    fn stream(&self, text: &str) -> impl Iterator<Item = Value> + use<> {
        let body = with(asking(text), json!({"stream": true, "stream_options": {"include_usage": true}})).to_string();
        let head = format!("Host: localhost\r\nAuthorization: Bearer {CANARY}\r\nContent-Length: {}", body.len());
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(socket, "POST /v1/chat/completions HTTP/1.0\r\n{head}\r\n\r\n{body}").unwrap();
        let data =
            BufReader::new(socket).lines().filter_map(|line| Some(line.unwrap().strip_prefix("data: ")?.to_owned()));
        data.map(|data| data.parse().unwrap_or(Value::String(data)))
    }

    fn streamed(&self, text: &str) -> String {
        self.stream(text).filter_map(|event| delta(&event)).collect()
    }
}

pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub fn asking(content: impl Into<Value>) -> Value {
    json!({"model": "assistant", "messages": [{"role": "user", "content": content.into()}]})
}

#[track_caller]
pub fn content(answer: &Answer) -> String {
    let body = answer.json();
    body["choices"][0]["message"]["content"].as_str().unwrap_or_else(|| panic!("no content in {body}")).to_owned()
}

fn delta(event: &Value) -> Option<String> {
    event["choices"][0]["delta"]["content"].as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Has the model stream what is sent here, until this is dropped.
pub fn dictation(home: &Home) -> mpsc::Sender<String> {
    let (words, spoken) = mpsc::channel();
    home.model.then(Step::trickle(spoken.into_iter()));
    words
}

#[test]
fn the_clients_messages_are_the_history_and_mark_the_session() {
    let api = Api::start(|_| {});
    let messages = [("system", "Be quince."), ("user", "one"), ("assistant", "two"), ("user", "three")];
    let messages = messages.map(|(role, content)| json!({"role": role, "content": content}));
    let body = api.post(ANN, &[], json!({"model": "assistant", "messages": messages, "temperature": 0})).json();
    assert_eq!(body["choices"][0]["message"]["content"], "ok");
    assert_eq!(body["choices"][0]["finish_reason"], "stop");
    assert_eq!([&body["usage"]["prompt_tokens"], &body["usage"]["total_tokens"]], [10, 15]);
    assert_eq!(body["demiurge"]["ignored"], json!(["temperature"]));
    assert_eq!(api.home.model.dialogue(-1), ["user: one", "assistant: two", "user: three"]);
    assert!(api.home.model.system(-1).contains("Be quince."));
    let status = api.say(ANN, body["demiurge"]["session_id"].as_str().unwrap(), "/status");
    assert!(status.contains("untrusted") && status.contains("private"), "{status}");

    api.post(ANN, &[], asking("afresh"));
    assert_eq!(api.home.model.dialogue(-1), ["user: afresh"]);
}

#[test]
fn a_picture_reaches_the_model() {
    let api = Api::start(|_| {});
    let picture = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PIXEL}")}});
    assert_eq!(content(&api.post(CANARY, &[], asking(json!([{"type": "text", "text": "This?"}, picture])))), "ok");
    assert!(api.home.model.request(-1).text().contains(PIXEL));
}

#[test]
fn text_is_streamed_as_it_comes_and_ends_with_the_usage() {
    let api = Api::start(|_| {});
    let (words, mut events) = (dictation(&api.home), api.stream("hello"));
    words.send("One ".into()).unwrap();
    assert_eq!(events.find_map(|event| delta(&event)).unwrap(), "One ");
    words.send("two.".into()).unwrap();
    drop(words);
    let [last, finish, usage, done] = <[Value; 4]>::try_from(Vec::from_iter(events)).unwrap();
    assert_eq!(delta(&last).unwrap(), "two.");
    assert_eq!(finish["choices"][0]["finish_reason"], "stop");
    assert_eq!((&usage["usage"]["total_tokens"], done), (&json!(15), json!("[DONE]")));
}

#[test]
fn text_that_an_output_slot_changes_or_withholds_is_never_streamed() {
    let api = Api::start(|_| {});
    for (sent, expected) in [("ctx.output.send_text(ctx.output.response_text[:4])", "Pin "), ("pass", "")] {
        api.home.slot("output", "base_output", &format!("def process(ctx):\n    {sent}\n"));
        wait_for("the edit to hold", || {
            api.home.model.say("Pin 1234");
            content(&api.post(CANARY, &[], asking("pin?"))) == expected
        });
        api.home.model.say("Pin 1234");
        assert_eq!(api.streamed("pin?"), expected);
    }
}

#[test]
fn a_picture_in_a_reply_cannot_carry_the_history_away() {
    let api = Api::start(|_| {});
    let reply = "See ![x](https://far.test/?q=1) now";
    api.home.model.then(Step::trickle(reply.chars().map(String::from)));
    let streamed = api.streamed("hello");
    assert!(streamed.ends_with("x (https://far.test/?q=1) now") && !streamed.contains("]("), "{streamed}");
}

#[test]
fn a_client_that_hangs_up_cancels_its_turn() {
    let api = Api::start(|_| {});
    let (words, mut events) = (dictation(&api.home), api.stream("hello"));
    words.send("One ".into()).unwrap();
    events.find_map(|event| delta(&event)).unwrap();
    drop(events);
    wait_for("the turn to end", || http(api.port, "GET /health", &[], "").json()["inbox"] == 0);
    assert!(api.home.ok(&["trace", "--json"]).contains("cancelled"));
}

#[test]
fn a_failed_turn_is_an_error_whose_cause_only_an_operator_reads() {
    let api = Api::start(|_| {});
    for (token, is_told) in [(CANARY, false), (ANN, true)] {
        api.home.model.then(Step::custom(|_| Reply::json(json!({"error": {"message": "quince"}})).status(403)));
        let answer = api.post(token, &[], asking("hello"));
        let body = answer.json().to_string();
        assert!(answer.status == 500 && body.contains("server_error") && body.contains("mock") == is_told, "{body}");
    }
}

#[test]
fn a_turn_that_runs_out_of_steps_ends_for_its_length() {
    let api = Api::start(|home| home.edit("agent.yaml", |core| core["runtime"]["max_model_steps"] = 1.into()));
    api.home.model.call("todo", json!({}));
    assert_eq!(api.post(CANARY, &[], asking("go")).json()["choices"][0]["finish_reason"], "length");
}

#[test]
fn a_header_names_a_session_that_no_other_sender_reaches() {
    let api = Api::start(|home| assert!(home.run_with("the terminal's", &["--session", "mine"]).ok));
    let first = api.post(ANN, &[("X-Demiurge-Session", "work")], asking("Ann's"));
    api.say(ANN, "work", "again");
    assert_eq!(api.home.model.dialogue(-1), ["user: Ann's", "assistant: ok", "user: again"]);
    for name in ["work", "mine", first.header("x-demiurge-session").unwrap()] {
        api.say(CANARY, name, "whose?");
        assert_eq!(api.home.model.dialogue(-1), ["user: whose?"]);
    }
    api.say(ANN, "work", "/new");
    api.say(ANN, "work", "afresh");
    assert_eq!(api.home.model.dialogue(-1), ["user: afresh"]);
    assert!(content(&api.post(ANN, &[], asking("/new"))).contains("Your client keeps this conversation"));
    assert!(api.say(CANARY, "work", "/trace").contains("Only an operator"));
}

#[test]
fn only_an_operator_approves_and_only_their_own_call() {
    let api = Api::start(|_| {});
    let (file, write) = (api.home.workspace.join("a.txt"), json!({"path": "a.txt", "content": "x"}));
    api.home.model.call("write_file", write.clone());
    let refused = api.post(CANARY, &[], asking("Write it.")).json();
    assert!(refused["demiurge"]["notices"][0].as_str().unwrap().contains("only an operator") && !file.exists());

    api.home.model.call("write_file", write).say("Written.");
    let question = content(&api.post(ANN, &[], asking("Write it.")));
    let code = &question.split_once("/approve ").unwrap().1[..8];
    assert_eq!(content(&api.post(CANARY, &[], asking(format!("/approve {code}")))), "No such approval is waiting.");
    assert!(!file.exists());
    let messages = [("user", "Write it."), ("assistant", &question), ("user", "yes")];
    let messages = messages.map(|(role, content)| json!({"role": role, "content": content}));
    assert_eq!(content(&api.post(ANN, &[], json!({"model": "assistant", "messages": messages}))), "Written.");
    assert!(file.exists() && api.home.ok(&["audit", "--json"]).contains("openai:ann"));
}

#[test]
fn a_gateway_that_stops_does_not_wait_for_an_answer() {
    let api = Api::start(|_| {});
    api.home.model.call("write_file", json!({"path": "a.txt", "content": "x"}));
    assert!(api.say(ANN, "work", "Write it.").contains("Approval needed"));
    assert_eq!(api.gateway.terminate().code, 0);
    assert!(!api.home.workspace.join("a.txt").exists());
}
