//! Whether one gateway's memory, descriptors and turn time stay flat. `DEMIURGE_SOAK_TURNS=100000` is the full run.
//!
//! Half of the senders use the webhook and half the OpenAI API. Some turns call a tool, and metrics and spans are on.

use demiurge_harness::{Home, Server, json, listening};

use crate::api;
use crate::gateway::{converse, start_with, webhook};
use crate::measure::{figure, median, memory_mib, millis};

const STAGES: usize = 10;
const SENDERS: usize = 8;
/// Each stage ends with this many turns of one sender alone, which are the ones that are timed.
const TIMED: usize = 100;
/// The model's server and the collector keep every request until it is taken.
const ROUND: usize = 100;

pub fn run() {
    let turns =
        std::env::var("DEMIURGE_SOAK_TURNS").map_or(3000, |text| text.parse::<usize>().expect("a number of turns"));
    let (mut home, collector) = (Home::new(), Server::pong());
    home.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    home.write(home.workspace.join("page.txt"), "A page.");
    let (port, api_port) = (webhook(&home), api::channel(&home));
    let mut gateway = start_with(&home, port, &["--health", "127.0.0.1:0"]);
    gateway.wait_until("the API's port", |_| listening(api_port));
    let mut done = 0;
    for stage in 1..=STAGES {
        while done + TIMED < turns * stage / STAGES {
            let each = (turns * stage / STAGES - TIMED - done).div_ceil(SENDERS).min(ROUND);
            for _ in 0..each {
                home.model.call("read_file", json!({"path": "page.txt"})).say("ok");
            }
            std::thread::scope(|scope| {
                for sender in 0..SENDERS / 2 {
                    scope.spawn(move || converse(port, &format!("{done}-{sender}"), each));
                    scope.spawn(move || (0..each).for_each(|_| api::complete(api_port)));
                }
            });
            home.model.take_requests();
            collector.take_requests();
            done += each * SENDERS;
        }
        let time = median(converse(port, &format!("timed{stage}"), TIMED));
        done += TIMED;
        if [1, STAGES / 2, STAGES].contains(&stage) {
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", gateway.pid())).unwrap().count();
            millis(&format!("after {done} turns: a turn, median"), time);
            figure(&format!("after {done} turns: memory"), memory_mib(gateway.pid(), "VmRSS"), "MiB");
            figure(&format!("after {done} turns: descriptors"), descriptors as f64, "");
        }
    }
}
