//! Checks that walk the whole tree of commands, as `--help` gives it.

use demiurge_harness::{Home, repository};

struct Page {
    words: Vec<String>,
    help: String,
}

fn pages(home: &Home, words: Vec<String>) -> Vec<Page> {
    let args: Vec<&str> = words.iter().map(String::as_str).chain(["--help"]).collect();
    let help = home.ok(&args);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let below: Vec<Page> = names.flat_map(|name| pages(home, [&words[..], &[name.to_owned()]].concat())).collect();
    std::iter::once(Page { words, help }).chain(below).collect()
}

const PREAMBLE: &str = "# Commands

This page is generated from `--help`. After changing a command, run `UPDATE_DOCS=1 cargo test --test cli reference`.
[The command line](command-line.md) describes what all commands share: exit codes, `--json`, colour and the log.
";

#[test]
fn the_command_reference_is_current() {
    let mut text = PREAMBLE.to_owned();
    for Page { words, help } in pages(&Home::empty(), Vec::new()) {
        // The global options are the same for all, so only the first page has them.
        let own = if words.is_empty() { &help } else { help.split("\nGlobal options:").next().unwrap() };
        let own = own.split("\n  -h, --help").next().unwrap().trim_end().trim_end_matches("Options:").trim_end();
        let globals = help.split_once("\nGlobal options:").filter(|_| words.is_empty()).map(|(_, rest)| rest);
        let globals = globals.map(|rest| format!("\n\nGlobal options:{}", rest.trim_end())).unwrap_or_default();
        let lines: Vec<_> = own.lines().chain(globals.lines().skip(1)).map(str::trim_end).collect();
        let heading = if words.len() > 1 { "###" } else { "##" };
        let name = format!("demiurge {}", words.join(" "));
        text += &format!("\n{heading} `{}`\n\n```text\n{}\n```\n", name.trim_end(), lines.join("\n"));
    }
    let path = repository("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|written| written == text);
    assert!(is_current, "docs/commands.md is stale: run `UPDATE_DOCS=1 cargo test --test cli reference`");
}

#[test]
fn every_command_gives_one_json_value() {
    let home = Home::new();
    let session = home.run("hello").session_id;
    let mut reported = 0;
    // The gateway runs until it is stopped, and the standard output of the others carries a protocol.
    let is_server = |page: &Page| ["gateway", "acp", "mcp serve"].contains(&page.words.join(" ").as_str());
    for Page { words, help } in pages(&home, Vec::new()).iter().filter(|page| !is_server(page)) {
        let mut args: Vec<&str> = words.iter().map(String::as_str).chain(["--json"]).collect();
        if words.first().is_some_and(|word| word == "sessions")
            && words.last().is_some_and(|word| word == "show" || word == "export")
        {
            args.push(&session);
        }
        let output = home.cli(&args);
        assert!(help.contains("--json") && (0..=2).contains(&output.code), "{args:?}:\n{output}");
        let value = output.json();
        assert!(output.code == 0 || value["ok"] == false, "{args:?}:\n{output}");
        // A bare `ok` is what a command leaves that printed its report only for people.
        assert!(value != serde_json::json!({"ok": true}), "{args:?} reports nothing with --json");
        reported += usize::from(output.code == 0);
    }
    assert!(reported >= 10, "only {reported} commands got as far as a report");
}
