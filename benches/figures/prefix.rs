//! How large the first request is, and how much of each later one a provider can read from its cache.

use demiurge_harness::{Home, json};

use crate::measure::figure;

const TURNS: usize = 50;

pub fn run() {
    let talk = session(&Home::new(), 20, false);
    let working = Home::new();
    let work = session(&working, 20, true);
    let narrow = Home::new();
    narrow.edit("agent.yaml", |core| core["model"]["context_window"] = json!(32_000));
    let summarized = session(&narrow, 500, false);
    let summaries = narrow.model.count() - TURNS;

    figure("the first request", working.model.request(0).body.len() as f64 / 1000.0, "KB");
    figure("repeated start of a request, over 50 turns of talk", talk, "%");
    figure("the same when each turn reads a file of 2 KB", work, "%");
    figure(&format!("the same with long messages, and {summaries} summaries among the requests"), summarized, "%");
}

/// The mean share of a request that repeats the start of the one before, in percent.
fn session(home: &Home, words: usize, reads_files: bool) -> f64 {
    let mut input = String::new();
    for turn in 0..TURNS {
        input += &format!("{turn} {}\n", "word ".repeat(words));
        if reads_files {
            let path = format!("{turn}.txt");
            home.write(home.workspace.join(&path), &format!("line of file {turn}\n").repeat(125));
            home.model.call("read_file", json!({"path": path})).say("I have read it.");
        }
    }
    let output = home.cli_with_input(&home.turn_flags(), input);
    assert_eq!(output.code, 0, "{output}");
    home.model.repeated_start() * 100.0
}
