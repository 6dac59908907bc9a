//! Whether one gateway's memory, descriptors and turn time stay flat. `DEMIURGE_SOAK_TURNS=100000` is the full run.

use demiurge_harness::Home;

use crate::gateway::{converse, start, webhook};
use crate::measure::{figure, median, memory_mib, millis};

const STAGES: usize = 10;
const SENDERS: usize = 8;
/// Each stage ends with this many turns of one sender alone, which are the ones that are timed.
const TIMED: usize = 100;
/// The model's server keeps every request until it is taken.
const ROUND: usize = 100;

pub fn run() {
    let turns =
        std::env::var("DEMIURGE_SOAK_TURNS").map_or(3000, |text| text.parse::<usize>().expect("a number of turns"));
    let home = Home::new();
    let port = webhook(&home);
    let gateway = start(&home, port);
    let mut done = 0;
    for stage in 1..=STAGES {
        while done + TIMED < turns * stage / STAGES {
            let each = (turns * stage / STAGES - TIMED - done).div_ceil(SENDERS).min(ROUND);
            std::thread::scope(|scope| {
                for sender in 0..SENDERS {
                    scope.spawn(move || converse(port, &format!("{done}-{sender}"), each));
                }
            });
            home.model.take_requests();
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
