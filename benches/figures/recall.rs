//! A search by the built-in `recall` over 10,000 passages, as its trace has it, less the wait for the query's embedding.

use std::time::Duration;

use demiurge_harness::{Home, Value, json};

use crate::measure::{median, millis};

const FILES: usize = 1000;
const PASSAGES_A_FILE: usize = 10;

pub fn run() {
    for dimensions in [384, 1536] {
        let home = Home::new();
        let _embedder = home.embedder(dimensions);
        home.ok(&["package", "install", "recall"]);
        for file in 0..FILES {
            let passage = |n: usize| format!("# Part\n{}\n", format!("some words about a{n} and b{n} ").repeat(24));
            let text: String = (0..PASSAGES_A_FILE).map(|n| passage(file * PASSAGES_A_FILE + n)).collect();
            home.write(home.workspace.join(format!("{}/{file}.md", file % 50)), &text);
        }
        let mut indexing = Duration::ZERO;
        loop {
            indexing += search(&home, 0, false);
            if !home.model.tool_result().contains("not indexed yet") {
                break;
            }
        }
        let searches = (1..=11).map(|n| {
            let time = search(&home, 900 * n, false);
            assert!(home.model.tool_result().contains(&format!("a{} ", 900 * n)), "the passage was not found");
            time
        });
        millis(&format!("a search of 10,000 passages, {dimensions} dimensions"), median(searches));
        millis("  the same when it checks all 1,000 files", median((0..5).map(|_| search(&home, 0, true))));
        millis("  indexing them, without the embedding calls", indexing);
    }
}

fn search(home: &Home, passage: usize, refresh: bool) -> Duration {
    home.model.call("recall", json!({"query": format!("a{passage} b{passage}"), "refresh": refresh}));
    let turn = home.run("Look it up.");
    let trace = home.json(&["trace", &turn.turn_id]);
    let seconds = |is_wanted: fn(&Value) -> bool| -> f64 {
        let events = trace["turn"]["events"].as_array().unwrap().iter().filter(|event| is_wanted(event));
        events.map(|event| event["millis"].as_f64().unwrap() / 1e3).sum()
    };
    Duration::from_secs_f64(seconds(|event| event["type"] == "tool") - seconds(|event| event["model"] == "words"))
}
