//! More than the gateway can do at once: it queues or refuses, and stays within its bounds.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;

fn limited(limits: Value) -> Hook {
    let hook = Hook::new(json!({}));
    hook.home.config(|config| config["limits"] = limits);
    hook
}

/// Starts a gateway after the shell's `ulimit` with these arguments.
#[cfg(unix)]
fn start_under(hook: &Hook, ulimit: &str) -> Running {
    let mut command = hook.home.program("sh");
    command.args(["-c", &format!("ulimit {ulimit} && exec \"$@\""), "-"]).arg(binary());
    command.args(hook.home.command(&[&["gateway"][..], &hook.home.turn_flags()].concat()).get_args());
    let mut gateway = Running::start(&mut command);
    gateway.wait_for_text("listening on");
    gateway
}

/// Holds the model's next `calls` calls for as long as `lock` is locked for writing.
#[derive(Default)]
struct Barrier {
    lock: RwLock<()>,
    arrived: AtomicUsize,
}

fn barrier(home: &Home, calls: usize) -> Arc<Barrier> {
    let barrier = Arc::<Barrier>::default();
    for barrier in std::iter::repeat_n(barrier.clone(), calls) {
        home.model.then(Step::custom(move |request| {
            barrier.arrived.fetch_add(1, Ordering::SeqCst);
            drop(barrier.lock.read());
            Step::text("ok").reply(request)
        }));
    }
    barrier
}

/// Sends a request, or the start of one, and leaves the connection open.
fn begin(hook: &Hook, headers: &str, length: usize, body: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", hook.port)).unwrap();
    stream.set_write_timeout(Some(std::time::Duration::from_millis(20))).unwrap();
    let head = format!("POST /demiurge HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n");
    _ = stream.write_all(&[head.as_bytes(), body].concat());
    stream
}

fn begin_waiting(hook: &Hook, source: &str) -> TcpStream {
    let body = json!({"source": source, "text": "hi", "wait": true, "token": CANARY}).to_string();
    begin(hook, "", body.len(), body.as_bytes())
}

fn response(mut stream: TcpStream) -> String {
    let mut text = String::new();
    _ = stream.read_to_string(&mut text);
    text
}

#[track_caller]
fn all_answered(hook: &Hook, gateway: &mut Running, count: usize) {
    hook.settle(gateway);
    let texts: Vec<_> = hook.sink.requests().iter().map(|request| request.json()["text"].clone()).collect();
    assert_eq!(texts, vec![json!("ok"); count], "{}", gateway.printed());
}

#[cfg(target_os = "linux")]
#[test]
fn the_soft_limit_on_open_files_is_raised() {
    let hook = Hook::new(json!({}));
    let gateway = start_under(&hook, "-Sn 100");
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", gateway.pid())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let numbers: Vec<u64> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert_eq!(numbers[0], numbers[1].min(65_536));
}

#[cfg(unix)]
#[test]
fn more_conversations_and_idle_connections_than_descriptors_fail_no_turn() {
    let hook = Hook::new(json!({}));
    let model = barrier(&hook.home, 150);
    let held = model.lock.write().unwrap();
    let mut gateway = start_under(&hook, "-n 128");
    let _idle: Vec<_> = (0..150).map(|_| TcpStream::connect(("127.0.0.1", hook.port)).unwrap()).collect();
    (0..150).for_each(|person| hook.say(&format!("p{person}"), "hi"));
    assert_eq!((hook.health().status, &hook.health().json()["inbox"]), (200, &json!(150)));
    drop(held);
    all_answered(&hook, &mut gateway, 150);
    assert_holds(&gateway.printed(), &["128 open files", "limits.live_turns"]);
}

#[test]
fn messages_past_the_live_turns_wait_in_the_store_also_after_a_kill() {
    let hook = limited(json!({"live_turns": 2}));
    let model = barrier(&hook.home, 10);
    let held = model.lock.write().unwrap();
    let mut gateway = hook.start();
    (0..6).for_each(|person| hook.say(&format!("p{person}"), "hi"));
    for calls in [2, 4] {
        gateway.wait_until("two turns", |_| model.arrived.load(Ordering::SeqCst) >= calls);
        // A command needs no place, and gives any turn past the bound the time to show itself.
        assert!(hook.ask("other", "/status").contains("assistant"));
        assert_eq!(model.arrived.load(Ordering::SeqCst), calls);
        if calls == 2 {
            gateway.kill();
            gateway = hook.start();
        }
    }
    drop(held);
    hook.settle(&mut gateway);
    assert!((0..6).all(|person| hook.heard(&format!("p{person}")) == ["ok"]));
}

#[test]
fn a_message_that_waits_for_a_place_is_not_lost_to_the_next_and_can_be_stopped() {
    let hook = limited(json!({"live_turns": 1}));
    let (held, mut gateway) = (hold(&hook.home), hook.start());
    hook.say("ann", "hi");
    gateway.wait_until("the model's call", |_| hook.home.model.count() == 1);
    [("bob", "one"), ("bob", "two"), ("eve", "never")].into_iter().for_each(|(source, text)| hook.say(source, text));
    assert_eq!(hook.ask("eve", "/stop"), "Stopped.");
    drop(held);
    hook.settle(&mut gateway);
    assert_eq!(hook.home.model.count(), 3);
    assert_eq!(hook.home.model.dialogue(-1), ["user: one", "assistant: ok", "user: two"]);
}

#[test]
fn a_full_backlog_refuses_messages_up_front_but_takes_commands() {
    let hook = limited(json!({"waiting_messages": 1}));
    let (_held, mut gateway) = (hold(&hook.home), hook.start());
    hook.say("ann", "hi");
    gateway.wait_until("the model's call", |_| hook.home.model.count() == 1);
    assert_holds(&response(begin_waiting(&hook, "bob")), &[" 429 ", "retry-after: 5", "limits.waiting_messages"]);
    assert_eq!(hook.ask("ann", "/stop"), "Stopped.");
    hook.settle(&mut gateway);
    assert_eq!((hook.ask("bob", "hi"), hook.home.model.count()), ("ok".into(), 2));
}

#[test]
fn health_answers_while_waiting_requests_take_every_place() {
    let hook = limited(json!({"connections": 4}));
    let model = barrier(&hook.home, 3);
    let held = model.lock.write().unwrap();
    let mut gateway = hook.start();
    let waiting = ["a", "b", "c"].map(|source| begin_waiting(&hook, source));
    gateway.wait_until("three turns", |_| hook.home.model.count() == 3);
    assert_holds(&response(begin_waiting(&hook, "d")), &[" 503 ", "retry-after: 5", "limits.connections"]);
    let _idle: Vec<_> = (0..10).map(|_| TcpStream::connect(("127.0.0.1", hook.port)).unwrap()).collect();
    assert_eq!(hook.health().status, 200);
    drop(held);
    waiting.into_iter().for_each(|stream| assert_holds(&response(stream), &[" 200 ", r#""text":"ok""#]));
}

#[cfg(target_os = "linux")]
#[test]
fn unfinished_requests_without_a_token_hold_little_memory_and_keep_nobody_out() {
    let hook = Hook::new(json!({}));
    let gateway = hook.start();
    hook.ask("ann", "hi");
    let (before, most) = (memory_mib(gateway.pid(), "RssAnon"), vec![b'x'; 1_000_000]);
    let _unfinished: Vec<_> = (0..120).map(|_| begin(&hook, "", 1 << 20, &most)).collect();
    assert_holds(&response(begin_waiting(&hook, "bob")), &[r#""text":"ok""#]);
    assert_eq!(hook.ask("eve", &"word ".repeat(20_000)), "ok");
    let grown = memory_mib(gateway.pid(), "RssAnon") - before;
    assert!(grown < 50.0, "{grown} MiB");
}

#[cfg(target_os = "linux")]
#[test]
fn large_messages_wait_in_the_store_and_hold_up_no_small_one() {
    let hook = limited(json!({"memory": "512 MiB", "context_tokens": 1_000_000}));
    let mut gateway = hook.start();
    hook.ask("ann", "hi");
    let grown = {
        let (pid, before) = (gateway.pid(), memory_mib(gateway.pid(), "RssAnon"));
        move || memory_mib(pid, "RssAnon") - before
    };
    // A sixteenth of the memory is for large messages, and each counts eight times.
    let (at_once, model) = (4, barrier(&hook.home, 4));
    let held = model.lock.write().unwrap();
    (0..40).for_each(|person| hook.say(&format!("p{person}"), &"word ".repeat(200_000)));
    gateway.wait_until("the first turns", |_| model.arrived.load(Ordering::SeqCst) == at_once);
    assert_eq!((hook.ask("ann", "hi"), hook.home.model.count()), ("ok".into(), at_once + 2));
    assert!(grown() < 128.0, "{} MiB", grown());
    drop(held);
    all_answered(&hook, &mut gateway, 40);
}

#[test]
fn a_parallel_slot_does_not_hold_a_response_open_and_its_message_goes_to_the_callback() {
    let hook = limited(json!({"live_turns": 1}));
    let code =
        "import time\n\ndef process(ctx):\n    time.sleep(1)\n    ctx.output.send_text('late')\n    time.sleep(3600)";
    hook.home.slot_in("output", "parallel", "slow", code, json!({"timeout_seconds": 3600}));
    let mut gateway = hook.start();
    assert_eq!([hook.ask("ann", "hi"), hook.ask("bob", "hi")], ["ok", "ok"]);
    hook.hear(&mut gateway, "ann", "late");
    assert_eq!(hook.heard("ann"), ["late"]);
}

#[test]
fn a_reply_for_a_waiting_request_goes_to_the_callback_if_the_client_leaves_or_the_gateway_is_killed() {
    for is_killed in [false, true] {
        let hook = Hook::new(json!({}));
        let code = "def process(ctx):\n    if ctx.input.raw_text == 'hi':\n        ctx.input.send_text('early')";
        hook.home.slot("input", "early", code);
        let (_held, mut gateway) = (hold(&hook.home), hook.start());
        let request = begin_waiting(&hook, "ann");
        gateway.wait_until("the stored reply", |_| stored_replies(&hook.home) == 1);
        if is_killed {
            gateway.kill();
            hook.home.write("agent/input/early/module.py", "def process(ctx):\n    pass");
            gateway = hook.start();
        }
        drop(request);
        hook.hear(&mut gateway, "ann", "early");
    }
}

fn stored_replies(home: &Home) -> usize {
    let store = demiurge_store::Store::open(home.path.join("runtime/store.redb")).unwrap();
    store.read(|view| view.all(demiurge_store::Table::<Value>::new("outbox"), "assistant")).unwrap().len()
}

#[test]
fn a_reply_that_a_response_carried_is_not_sent_again() {
    let hook = Hook::new(json!({}));
    let gateway = hook.start();
    assert_eq!(hook.ask("ann", "hi"), "ok");
    gateway.terminate();
    assert_eq!((stored_replies(&hook.home), hook.sink.count()), (0, 0));
}

#[test]
fn a_long_reply_is_read_from_the_store_for_each_attempt() {
    let refusals = AtomicUsize::new(0);
    let flaky =
        Server::new(move |_| Reply::new(if refusals.fetch_add(1, Ordering::SeqCst) < 1 { 500 } else { 200 }, ""));
    let (hook, long) = (Hook::with_sink(flaky, json!({})), "word ".repeat(2000) + "end");
    hook.home.model.say(&long);
    let mut gateway = hook.start();
    hook.say("ann", "hi");
    hook.settle(&mut gateway);
    assert_eq!(hook.heard("ann"), [long.clone(), long]);
}
