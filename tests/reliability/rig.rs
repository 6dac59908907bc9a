//! A home whose gateway has a webhook, with the server that receives its replies.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use demiurge_harness::{Home, Reply, Running, Server, listening};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

pub struct Rig {
    pub home: Home,
    pub sink: Server,
    port: u16,
    /// Bound and not listening, so that nothing else is given the port while the gateway is down.
    _reserved: Option<TcpSocket>,
}

impl Rig {
    pub fn new() -> Self {
        Self::around(Home::new())
    }

    pub fn around(mut home: Home) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let sink = Server::new(|_| Reply::json(json!({})));
        home.env("DEMIURGE_WEBHOOK_TOKEN", "token");
        let mock =
            json!({"base_url": format!("{}/v1", home.model.url), "api_mode": "openai-chat", "api_key_env": "MOCK_KEY"});
        home.config(|config| {
            config["channel"] = json!({"busy_mode": "queue"});
            config["providers"] = json!({"custom": {"mock": mock}});
        });
        let webhook = json!({
            "enabled": true, "port": port, "callback_url": sink.url, "allow_private_callback_urls": true,
            "delivery_targets": {"sink": sink.url},
        });
        home.edit("agent.yaml", |manifest| manifest["channels"] = json!({"webhook": webhook}));
        // Only Linux lets a second socket listen on the port.
        Self { home, sink, port, _reserved: cfg!(target_os = "linux").then_some(socket) }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.home.command(&[args, &self.home.turn_flags()[..]].concat())
    }

    pub fn start(&self) -> Running {
        self.until_listening(Running::start(&mut self.command(&["gateway"])))
    }

    pub fn until_listening(&self, mut gateway: Running) -> Running {
        gateway.wait_until("the gateway to listen", |_| listening(self.port));
        gateway
    }

    /// The status of the answer. The message's text is also its `request_id`.
    pub fn post(&self, source: &str, text: &str) -> io::Result<u16> {
        let body = json!({"text": text, "source": source, "request_id": text.get(..40).unwrap_or(text)}).to_string();
        let head = "POST /demiurge HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer token\r\nConnection: close";
        let request =
            format!("{head}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        stream.write_all(request.as_bytes())?;
        let mut line = [0; "HTTP/1.1 202".len()];
        stream.read_exact(&mut line)?;
        String::from_utf8_lossy(&line[9..]).parse().map_err(io::Error::other)
    }

    /// The messages that have been delivered since the last call.
    pub fn take_replies(&self) -> Vec<Value> {
        let bodies = self.sink.take_requests().into_iter().map(|request| request.json());
        bodies.filter(|body| body["kind"] == "message").collect()
    }

    /// Sends a message and waits for the text that answers it.
    pub fn ask(&self, gateway: &mut Running, text: &str) -> String {
        assert_eq!(self.post("person", text).unwrap(), 202, "{}", gateway.printed());
        let mut answer = None;
        gateway.wait_until("a reply", |_| {
            answer = self.take_replies().into_iter().find(|reply| reply["reply_to"] == text);
            answer.is_some()
        });
        answer.unwrap()["text"].as_str().unwrap().into()
    }
}
