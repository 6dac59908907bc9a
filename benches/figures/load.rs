//! The gateway under more than it can do at once: what it refuses, the memory that it takes, and what it gives back.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use demiurge_harness::{Home, Running, Server, Step, binary, listening};
use serde_json::json;

use crate::gateway::{converse, webhook};
use crate::measure::{figure, memory_mib, millis, timed};

const MODEL_DELAY: Duration = Duration::from_secs(2);
const CLIENTS: usize = 16;
/// Longer than the gateway takes to return freed memory.
const REST: Duration = Duration::from_secs(5);

pub fn run() {
    conversations();
    unfinished_requests();
    large_messages("200 messages of 1 MB", None);
    large_messages("the same in a limits.memory of 512 MiB", Some("512 MiB"));
}

struct Loaded {
    gateway: Running,
    port: u16,
    sink: Server,
    /// Anonymous memory after one turn, in MiB.
    idle: f64,
    _home: Home,
}

impl Loaded {
    /// A gateway whose model takes [`MODEL_DELAY`] for each of `turns` turns.
    fn start(descriptors: usize, memory: Option<&str>, turns: usize) -> Self {
        let (home, sink) = (Home::new(), Server::pong());
        let port = webhook(&home);
        home.edit("agent.yaml", |manifest| {
            manifest["channels"]["webhook"]["callback_url"] = sink.url.as_str().into();
            manifest["channels"]["webhook"]["allow_private_callback_urls"] = true.into();
        });
        home.config(|config| {
            config["limits"]["context_tokens"] = 1_000_000.into();
            if let Some(memory) = memory {
                config["limits"]["memory"] = memory.into();
            }
        });
        let mut command = home.program("sh");
        command.args(["-c", &format!("ulimit -n {descriptors} && exec \"$@\""), "-"]).arg(binary());
        command.args(home.command(&[&["gateway"][..], &home.turn_flags()].concat()).get_args());
        let mut gateway = Running::start(&mut command);
        gateway.wait_until("its port", |_| listening(port));
        converse(port, "warming", 1);
        for _ in 0..turns {
            home.model.then(Step::custom(|request| {
                std::thread::sleep(MODEL_DELAY);
                Step::text("ok").reply(request)
            }));
        }
        Self { idle: memory_mib(gateway.pid(), "RssAnon"), gateway, port, sink, _home: home }
    }

    /// Sends `text` from `people` senders, waits for the answers to those that are accepted, and prints the counts.
    fn flood(&self, name: &str, people: usize, text: &str) {
        let (port, started) = (self.port, Instant::now());
        let post = move |person| {
            let body = json!({"source": format!("p{person}"), "text": text}).to_string();
            status(port, "POST /demiurge", &body)
        };
        let statuses: Vec<u16> = std::thread::scope(|scope| {
            let client = |first| scope.spawn(move || (first..people).step_by(CLIENTS).map(post).collect::<Vec<_>>());
            let clients: Vec<_> = (0..CLIENTS).map(client).collect();
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        assert!(statuses.iter().all(|status| [202, 429, 503].contains(status)), "{statuses:?}");
        let accepted = statuses.iter().filter(|status| **status == 202).count();
        self.health(name);
        while self.sink.count() < accepted {
            assert!(started.elapsed() < Duration::from_secs(600), "{}", self.gateway.printed());
            std::thread::sleep(Duration::from_millis(50));
        }
        let answered = self.sink.requests().iter().filter(|reply| reply.json()["text"] == "ok").count();
        figure(&format!("{name}, answered"), answered as f64, "");
        figure(&format!("{name}, refused up front"), (people - accepted) as f64, "");
        figure(&format!("{name}, accepted and failed"), (accepted - answered) as f64, "");
        figure(&format!("{name}, until the last answer"), started.elapsed().as_secs_f64(), "s");
    }

    fn health(&self, name: &str) {
        millis(&format!("{name}, /health meanwhile"), timed(|| assert_eq!(status(self.port, "GET /health", ""), 200)));
    }

    fn memory(&self, name: &str) {
        figure(&format!("{name}, peak memory"), memory_mib(self.gateway.pid(), "VmHWM"), "MiB");
        std::thread::sleep(REST);
        figure(&format!("{name}, memory kept"), memory_mib(self.gateway.pid(), "RssAnon") - self.idle, "MiB");
    }
}

fn status(port: u16, line: &str, body: &str) -> u16 {
    let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    let head = format!("{line} HTTP/1.0\r\nAuthorization: Bearer bench\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all((head + body).as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response[9..12].parse().unwrap()
}

fn conversations() {
    let (name, loaded) = ("2,000 conversations, 1,024 descriptors", Loaded::start(1024, None, 2000));
    loaded.flood(name, 2000, "hello");
    loaded.memory(name);
}

fn unfinished_requests() {
    let (name, loaded) = ("1,000 unfinished requests", Loaded::start(8192, None, 0));
    let request =
        [b"POST /demiurge HTTP/1.1\r\nHost: x\r\nContent-Length: 1048576\r\n\r\n", &[b'x'; 1_048_000][..]].concat();
    let begin = |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", loaded.port)).unwrap();
        stream.set_write_timeout(Some(Duration::from_millis(2))).unwrap();
        // The gateway does not read a body that it has no memory for.
        _ = stream.write_all(&request);
        stream
    };
    let unfinished: Vec<_> = (0..1000).map(begin).collect();
    loaded.health(name);
    millis(&format!("{name}, a turn meanwhile"), converse(loaded.port, "meanwhile", 1)[0]);
    drop(unfinished);
    loaded.memory(name);
}

fn large_messages(name: &str, memory: Option<&str>) {
    let loaded = Loaded::start(8192, memory, 200);
    loaded.flood(name, 200, &"word ".repeat(200_000));
    loaded.memory(name);
}
