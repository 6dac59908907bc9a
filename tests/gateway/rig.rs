//! Starting a gateway, calling it, and holding its model in mid-answer.

use std::sync::mpsc;

use demiurge_harness::*;
use serde_json::{Value, json};

/// A reply that would ping, embed or add a header if it were not kept as text.
pub const LOUD: &str = "**hi** @channel @room <!here> https://a.test/x\r\nBcc: eve@a.test";

pub fn configure(home: &Home, channel: &str, mut settings: Value) {
    settings["enabled"] = true.into();
    home.edit("agent.yaml", |manifest| manifest["channels"][channel] = settings);
}

pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn start(home: &Home) -> Running {
    home.spawn(&[&["gateway"][..], &home.turn_flags()].concat())
}

pub fn start_until(home: &Home, logged: &str) -> Running {
    let mut gateway = start(home);
    gateway.wait_for_text(logged);
    gateway
}

pub fn schedule(home: &Home, id: &str, fields: Value) {
    let manifest = merged(json!({"schedule": "0 9 1 1 *", "prompt": "Summarize."}), fields);
    home.write(format!("agent/schedules/{id}.yaml"), &manifest.to_string());
}

/// Runs a schedule by hand that delivers `daily news` as given.
pub fn deliver(home: &Home, delivery: Value) {
    schedule(home, "digest", json!({"delivery": delivery}));
    home.model.say("daily news");
    home.ok(&[&["schedule", "run", "digest"][..], &home.turn_flags()].concat());
}

/// Adds a slot that answers each attachment with a file of the same name, holding `got ` and its content.
pub fn echo_files(home: &Home) {
    let code = "
        from pathlib import Path

        def process(ctx):
            for file in ctx.input.attachments:
                copy = Path(ctx.input.workspace, file['filename'])
                copy.write_bytes(b'got ' + Path(file['path']).read_bytes())
                ctx.input.send_file(copy, caption='back')
    ";
    home.slot_with("input", "echo", code, json!({"capabilities": ["fs.write"]}));
}

/// Waits for the model's request of this number, counted from one, and gives its last message.
#[track_caller]
pub fn asked(home: &Home, gateway: &mut Running, count: usize) -> String {
    gateway.wait_until("the model", |_| home.model.count() >= count);
    home.model.dialogue(count as isize - 1).pop().unwrap()
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in: {text}"));
}

/// The model's next call hangs until this is dropped, and then says `held`.
pub struct Held(#[expect(dead_code, reason = "dropping it is the signal")] mpsc::Sender<()>);

pub fn hold(home: &Home) -> Held {
    let (release, released) = mpsc::channel();
    home.model.then(Step::custom(move |request| {
        _ = released.recv();
        Step::text("held").reply(request)
    }));
    Held(release)
}

/// The requests whose path ends with `name`, the query aside.
pub fn calls(server: &Server, name: &str) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.path.split('?').next().unwrap().ends_with(name)).collect()
}

/// A home whose webhook channel calls back to `sink`.
pub struct Hook {
    pub home: Home,
    pub sink: Server,
    pub port: u16,
}

impl Hook {
    pub fn new(settings: Value) -> Self {
        Self::with_sink(Server::pong(), settings)
    }

    pub fn with_sink(sink: Server, settings: Value) -> Self {
        let (mut home, port) = (Home::new(), free_port());
        home.env("DEMIURGE_WEBHOOK_TOKEN", CANARY);
        let usual = json!({
            "port": port, "callback_url": sink.url, "allow_private_callback_urls": true,
            "delivery_targets": {"status": format!("{}/status", sink.url)},
        });
        configure(&home, "webhook", merged(usual, settings));
        Self { home, sink, port }
    }

    pub fn start(&self) -> Running {
        start_until(&self.home, "listening on")
    }

    pub fn post(&self, body: Value) -> Answer {
        http(self.port, "POST /demiurge", &[("Authorization", &format!("Bearer {CANARY}"))], body.to_string())
    }

    #[track_caller]
    pub fn say(&self, source: &str, text: &str) {
        assert_eq!(self.post(json!({"source": source, "text": text})).status, 202);
    }

    /// Sends a message and gives the answer from the response.
    #[track_caller]
    pub fn ask(&self, source: &str, text: &str) -> String {
        let answer = self.post(json!({"source": source, "text": text, "wait": true}));
        assert_eq!(answer.status, 200);
        answer.json()["text"].as_str().unwrap().to_owned()
    }

    pub fn heard(&self, source: &str) -> Vec<String> {
        let deliveries = self.sink.requests().into_iter().map(|request| request.json());
        deliveries.filter(|sent| sent["source"] == source).map(|sent| sent["text"].as_str().unwrap().into()).collect()
    }

    /// Waits for a callback to `source` that contains `text`, and gives it.
    #[track_caller]
    pub fn hear(&self, gateway: &mut Running, source: &str, text: &str) -> String {
        let find = || self.heard(source).into_iter().find(|heard| heard.contains(text));
        gateway.wait_until(text, |_| find().is_some());
        find().unwrap()
    }

    pub fn health(&self) -> Answer {
        http(self.port, "GET /health", &[], "")
    }

    /// Waits until all is answered and sent.
    #[track_caller]
    pub fn settle(&self, gateway: &mut Running) {
        let is_idle = |health: Value| health["inbox"] == 0 && health["outbox"] == 0;
        gateway.wait_until("an idle gateway", |_| is_idle(self.health().json()));
    }
}
