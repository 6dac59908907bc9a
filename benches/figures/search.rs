//! `search_files` on a tree of 50,000 files, beside ripgrep on the same tree. It needs `rg` on `PATH` for the ratio.

use std::fs;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use demiurge_harness::{Home, Step, Value, json};

use crate::measure::{figure, median, median_of, millis};

const FILES: usize = 50_000;
const RUNS: usize = 15;
/// Few files have it, so that neither search can stop early.
const RARE: &str = "fn quince_jelly()";

pub fn run() {
    let home = Home::new();
    plant(&home.workspace);
    for (name, query, regex) in [("text", "quince_jelly", false), ("a regular expression", r"fn \w+_jelly\(", true)] {
        let own = search(&home, json!({"query": query, "regex": regex}));
        millis(&format!("search_files finds {name} in 50,000 files"), own);
        let mut ripgrep = home.program("rg");
        ripgrep.args(["--line-number", "--hidden"]).args((!regex).then_some("-F")).args([query, "."]);
        if ripgrep.current_dir(&home.workspace).output().is_err() {
            println!("  ripgrep is not on PATH, so the comparison was skipped");
            continue;
        }
        let theirs =
            median_of(RUNS, || assert_eq!(found(&String::from_utf8_lossy(&ripgrep.output().unwrap().stdout)), 10));
        millis("ripgrep finds the same", theirs);
        figure("search_files over ripgrep", own.as_secs_f64() / theirs.as_secs_f64(), "times");
    }
}

/// Twenty files to a folder, of 0.5 to 8 KB.
fn plant(root: &Path) {
    for number in 0..FILES {
        let folder = root.join(format!("package_{}/src/module_{}", number / 1000, number / 20 % 50));
        fs::create_dir_all(&folder).unwrap();
        let line = |at: usize| format!("    fn handler_{at}(request: &Request) -> u64 {{ {number} }}\n");
        let mut text: String = (0..10 + number * 7 % 140).map(line).collect();
        text.extend((number % 5000 == 4999).then_some(RARE));
        fs::write(folder.join(format!("file_{number}.rs")), text).unwrap();
    }
}

fn found(output: &str) -> usize {
    output.matches(RARE).count()
}

/// The time from the model's call to the request that brings it the result, so the gate and the store count too.
fn search(home: &Home, arguments: Value) -> Duration {
    let (note, noted) = mpsc::channel();
    for _ in 0..RUNS + 2 {
        let (note, call) = (note.clone(), Step::call("search_files", arguments.clone()));
        home.model.then(Step::custom(move |request| {
            note.send(Instant::now()).unwrap();
            call.reply(request)
        }));
    }
    assert!(home.run("search").ok);
    assert_eq!(found(&home.model.tool_result()), 10);
    let times: Vec<Instant> = noted.try_iter().collect();
    median(times.windows(2).skip(1).map(|pair| pair[1] - pair[0]))
}
