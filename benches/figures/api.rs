//! What the OpenAI API adds to a turn's first token, and the memory of many streams at once.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use demiurge_harness::{Home, Peer, Step, free_port, json};

use crate::gateway::start;
use crate::measure::{figure, median, memory_mib, millis};

const RUNS: usize = 200;
const STREAMS: usize = 200;
const TOKEN: &str = "quince";

pub fn run() {
    let home = Home::new();
    let port = channel(&home);
    home.run("fills the caches");

    let piped = first_token_over_a_pipe(&home);
    let gateway = start(&home, port);
    let (direct, served) = (first_token(&home, home.model.port), first_token(&home, port));
    millis("first token, from the model itself", direct);
    millis("first token of a turn, over a pipe (acp)", piped);
    millis("first token of a turn, through the API", served);
    figure("what the API adds to a turn's first token", (served.as_secs_f64() - piped.as_secs_f64()) * 1e3, "ms");

    let unfinished: Vec<_> = (0..STREAMS).map(|_| one_token(&home)).collect();
    let mut streams: Vec<_> = (0..STREAMS).map(|_| ask(port)).collect();
    streams.iter_mut().for_each(|stream| read_until(stream, TOKEN));
    figure("200 streams at once, memory", memory_mib(gateway.pid(), "VmRSS"), "MiB");
    drop(unfinished);
    streams.iter_mut().for_each(|stream| read_until(stream, "[DONE]"));
    figure("200 streams at once, peak memory", memory_mib(gateway.pid(), "VmHWM"), "MiB");
}

pub fn channel(home: &Home) -> u16 {
    let port = free_port();
    let settings = json!({"enabled": true, "port": port, "token": "bench"});
    home.edit("agent.yaml", |manifest| manifest["channels"]["openai"] = settings);
    port
}

/// One streamed turn, to its end.
pub fn complete(port: u16) {
    read_until(&mut ask(port), r#""finish_reason":"stop""#);
}

/// Has the model send one token at once, and finish when this is dropped.
fn one_token(home: &Home) -> mpsc::Sender<String> {
    let (words, spoken) = mpsc::channel();
    words.send(TOKEN.to_owned()).unwrap();
    home.model.then(Step::trickle(spoken.into_iter()));
    words
}

fn ask(port: u16) -> BufReader<TcpStream> {
    let body =
        json!({"model": "assistant", "stream": true, "messages": [{"role": "user", "content": "hello"}]}).to_string();
    let head = format!("Host: localhost\r\nAuthorization: Bearer bench\r\nContent-Length: {}", body.len());
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.write_all(format!("POST /v1/chat/completions HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    BufReader::new(socket)
}

fn read_until(stream: &mut BufReader<TcpStream>, text: &str) {
    assert!(stream.lines().any(|line| line.unwrap().contains(text)), "the stream ended before {text}");
}

fn first_token(home: &Home, port: u16) -> Duration {
    median((0..RUNS).map(|_| {
        let (unfinished, started) = (one_token(home), Instant::now());
        let mut stream = ask(port);
        read_until(&mut stream, TOKEN);
        let time = started.elapsed();
        drop(unfinished);
        read_until(&mut stream, "[DONE]");
        time
    }))
}

/// The same turn, each in a new session, with next to nothing between it and its client.
fn first_token_over_a_pipe(home: &Home) -> Duration {
    let mut editor = Peer::start(&mut home.command(&[&["acp"][..], &home.turn_flags()].concat()));
    editor.request("initialize", json!({"protocolVersion": 1}));
    let time = median((0..RUNS).map(|_| {
        let opened = editor.request("session/new", json!({"cwd": home.workspace, "mcpServers": []}));
        editor.wait_for(|message| message["params"]["update"]["availableCommands"].is_array());
        let prompt = json!({"sessionId": opened["sessionId"], "prompt": [{"type": "text", "text": "hello"}]});
        let (unfinished, started) = (one_token(home), Instant::now());
        let id = editor.begin("session/prompt", prompt);
        editor.wait_for(|message| message["params"]["update"]["content"]["text"] == TOKEN);
        let time = started.elapsed();
        drop(unfinished);
        editor.outcome(id);
        time
    }));
    editor.finish();
    time
}
