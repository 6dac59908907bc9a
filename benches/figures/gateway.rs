//! The gateway's own overhead, through the webhook and a model that answers at once.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use demiurge_harness::{Home, Running, free_port, listening};
use serde_json::json;

use crate::measure::{cpu_time, figure, median, memory_mib, millis, timed};

const SESSION_TURNS: usize = 20;
const MORE_SLOTS: u32 = 10;
const THOUSAND: usize = 1000;

pub fn run() {
    turns();
    one_more_slot();
    waiting_conversations();
    idle_schedules();
}

pub fn webhook(home: &Home) -> u16 {
    let port = free_port();
    let settings = json!({"enabled": true, "port": port, "token": "bench"});
    home.edit("agent.yaml", |manifest| manifest["channels"]["webhook"] = settings);
    port
}

pub fn start(home: &Home, port: u16) -> Running {
    start_with(home, port, &[])
}

pub fn start_with(home: &Home, port: u16, flags: &[&str]) -> Running {
    let mut gateway = home.spawn(&[&["gateway"][..], &home.turn_flags(), flags].concat());
    gateway.wait_until("its port", |_| listening(port));
    gateway
}

pub fn post(port: u16, source: &str, wait: bool) {
    let body = json!({"token": "bench", "source": source, "text": "hello", "wait": wait}).to_string();
    let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream
        .write_all(format!("POST /demiurge HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .unwrap();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.contains(if wait { r#""text":"ok""# } else { " 202 " }), "{response}");
}

pub fn converse(port: u16, name: &str, turns: usize) -> Vec<Duration> {
    (0..turns).map(|turn| timed(|| post(port, &format!("{name}-{}", turn / SESSION_TURNS), true))).collect()
}

/// The CPU time of a turn that reads a file, in a gateway for each home with its flags. The gateways take turns, so that
/// a noisy moment falls on all alike.
pub fn reading_turns<const N: usize>(sides: [(Home, &[&str]); N]) -> [Duration; N] {
    const TURNS: u32 = 2000;
    let sides = sides.map(|(home, flags)| {
        home.write(home.workspace.join("page.txt"), "A page.");
        let port = webhook(&home);
        (start_with(&home, port, flags), home, port)
    });
    let turns = |range: std::ops::Range<u32>| {
        for turn in range {
            for (_, home, port) in &sides {
                home.model.call("read_file", json!({"path": "page.txt"})).say("ok");
                post(*port, &format!("person{}", turn / 10), true);
                assert_eq!(home.model.tool_result(), "A page.");
                home.model.take_requests();
            }
        }
        sides.each_ref().map(|(gateway, ..)| cpu_time(gateway.pid()))
    };
    let (before, after) = (turns(0..20), turns(20..20 + TURNS));
    std::array::from_fn(|side| (after[side] - before[side]) / TURNS)
}

fn turns() {
    let home = Home::new();
    let port = webhook(&home);
    home.run("fills the caches");
    let started = Instant::now();
    let gateway = start(&home, port);
    post(port, "first", true);
    millis("start to first reply", started.elapsed());
    std::thread::sleep(Duration::from_millis(500));
    figure("memory half a second after one turn", memory_mib(gateway.pid(), "VmRSS"), "MiB");

    let (before, turns) = (cpu_time(gateway.pid()), 500);
    millis("a turn, median", median(converse(port, "alone", turns)));
    millis("a turn, CPU", (cpu_time(gateway.pid()) - before) / turns as u32);

    let crowd = timed(|| {
        std::thread::scope(|scope| {
            for person in 0..32 {
                scope.spawn(move || converse(port, &format!("crowd{person}"), SESSION_TURNS));
            }
        })
    });
    millis("32 sessions, time for each turn", crowd / (32 * SESSION_TURNS) as u32);
    figure("32 sessions, peak memory", memory_mib(gateway.pid(), "VmHWM"), "MiB");
}

/// A pause is long enough for the sandbox to let go of its memory, as it does between a person's messages.
fn one_more_slot() {
    let [few, many] = [0, MORE_SLOTS].map(|slots| {
        let home = Home::new();
        (0..slots).for_each(|number| home.slot("input", &format!("hint{number}"), crate::calls::TRIVIAL));
        let port = webhook(&home);
        let gateway = start(&home, port);
        converse(port, "warming", SESSION_TURNS);
        let before = cpu_time(gateway.pid());
        converse(port, "busy", THOUSAND);
        let cpu = (cpu_time(gateway.pid()) - before) / THOUSAND as u32;
        let after_a_pause = |turn| {
            std::thread::sleep(Duration::from_millis(300));
            timed(|| post(port, &format!("quiet{}", turn / SESSION_TURNS), true))
        };
        (cpu, median((0..3 * SESSION_TURNS).map(after_a_pause)))
    });
    millis("a turn on a quiet gateway, median", few.1);
    millis("one more slot, CPU", many.0.saturating_sub(few.0) / MORE_SLOTS);
    millis("one more slot, latency on a quiet gateway", many.1.saturating_sub(few.1) / MORE_SLOTS);
}

fn waiting_conversations() {
    let (home, silent_model) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/v1", silent_model.local_addr().unwrap());
    home.config(|config| config["providers"]["custom"]["mock"]["base_url"] = url.into());
    let port = webhook(&home);
    let gateway = start(&home, port);
    let _calls: Vec<_> = (0..THOUSAND)
        .map(|person| {
            post(port, &format!("person{person}"), false);
            silent_model.accept().unwrap()
        })
        .collect();
    figure("1,000 conversations waiting on the model, peak memory", memory_mib(gateway.pid(), "VmHWM"), "MiB");
}

fn idle_schedules() {
    let home = Home::new();
    let port = webhook(&home);
    for number in 0..THOUSAND {
        home.write(
            format!("agent/schedules/s{number}.yaml"),
            &format!("schedule: {} 3 29 2 *\nprompt: Hello.", number % 60),
        );
    }
    let gateway = start(&home, port);
    std::thread::sleep(Duration::from_secs(3));
    let (before, span) = (cpu_time(gateway.pid()), Duration::from_secs(12));
    std::thread::sleep(span);
    figure("1,000 idle schedules", (cpu_time(gateway.pid()) - before).div_duration_f64(span) * 100.0, "% of a core");
}
