//! `/undo` and `/diff`.

use std::fs;

use demiurge_harness::{CANARY, Home, Value, json};

use crate::{assert_has, results};

const FLAGS: &[&str] = &["--session", "s", "--approve", "write_file", "--approve", "patch", "--approve", "terminal"];

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": content}))
}

fn chat(home: &Home, line: &str) -> String {
    home.cli_with_input(&[&home.turn_flags()[..], &["--session", "s"]].concat(), line).printed()
}

fn text(home: &Home, path: &str) -> String {
    home.read(home.workspace.join(path))
}

#[test]
fn undo_goes_back_a_turn_at_a_time_and_the_model_is_told() {
    let home = Home::new();
    fs::write(home.workspace.join("a.bin"), b"\xff\0").unwrap();
    results(&home, FLAGS, [write("a.bin", "one")]);
    let patch = ("patch", json!({"path": "a.bin", "old": "two", "new": "three"}));
    results(&home, FLAGS, [write("a.bin", "two"), patch, write("new/deep/b.txt", "b")]);

    let said = chat(&home, "/undo");
    assert!(said.contains("Restored a.bin") && said.contains("Removed new/deep/b.txt"), "{said}");
    assert_eq!((&*text(&home, "a.bin"), home.workspace.join("new").exists()), ("one", false));
    home.run_with("and now?", FLAGS);
    assert_has(home.model.dialogue(-1).last().unwrap(), "undone your latest edits");
    home.run_with("again", FLAGS);
    assert!(!home.model.dialogue(-1).last().unwrap().contains("undone"));

    chat(&home, "/undo");
    assert_eq!(fs::read(home.workspace.join("a.bin")).unwrap(), b"\xff\0");
    assert_has(&chat(&home, "/undo"), "no edit");
    assert_has(&home.ok(&["audit"]), "/undo");
}

#[test]
fn undo_leaves_what_has_changed_since_and_follows_no_link() {
    let home = Home::new();
    results(&home, FLAGS, [write("first.txt", "1")]);
    results(&home, FLAGS, [write("mine.txt", "model"), write("sub/linked.txt", "model"), write("other.txt", "model")]);
    fs::write(home.workspace.join("mine.txt"), "user").unwrap();
    fs::rename(home.workspace.join("sub"), home.root.join("outside")).unwrap();
    std::os::unix::fs::symlink(home.root.join("outside"), home.workspace.join("sub")).unwrap();

    assert_has(&chat(&home, "/undo"), "Left mine.txt alone, because it has changed since");
    assert!(text(&home, "mine.txt") == "user" && home.root.join("outside/linked.txt").exists());
    assert!(!home.workspace.join("other.txt").exists() && home.workspace.join("first.txt").exists());
    assert_has(&chat(&home, "/undo"), "Removed first.txt");
}

#[test]
fn undo_keeps_what_a_command_did_between_two_edits() {
    let home = Home::new();
    let append = ("terminal", json!({"command": "printf ' two' >> a.txt"}));
    results(&home, FLAGS, [write("a.txt", "one"), append, write("a.txt", "three")]);
    assert_has(&chat(&home, "/undo"), "only in part");
    assert_eq!(text(&home, "a.txt"), "one two");
}

#[test]
fn diff_shows_the_sessions_net_change_and_no_credential() {
    let home = Home::new();
    assert_has(&chat(&home, "/diff"), "changed nothing");
    fs::write(home.workspace.join("a.md"), "start\n").unwrap();
    fs::write(home.workspace.join(".env"), CANARY).unwrap();
    results(&home, FLAGS, [write("a.md", "middle\n"), write(".env", "")]);
    results(&home, FLAGS, [write("a.md", "```\nend\n"), write("b.txt", "bee\n")]);
    let said = chat(&home, "/diff");
    assert_has(&said, "-start\n+```\n+end");
    assert!(said.contains("+bee") && said.contains(".env was edited"), "{said}");
    assert!(!said.contains("middle") && !said.contains(CANARY), "{said}");
    assert!(!chat(&home, "/diff b.txt").contains("a.md"));

    let holds_it = |flags: &[&str]| {
        let file = home.root.join(format!("{}.tar.zst", flags.len()));
        home.ok(&[&["backup", file.to_str().unwrap()], flags].concat());
        String::from_utf8_lossy(&zstd::decode_all(fs::File::open(file).unwrap()).unwrap()).contains(CANARY)
    };
    assert_eq!((holds_it(&[]), holds_it(&["--with-secrets"])), (false, true));
}
