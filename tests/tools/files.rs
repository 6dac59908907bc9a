use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use demiurge_harness::{CANARY, Home, json};

use crate::{assert_has, results};

const APPROVED: &[&str] =
    &["--approve", "read_file", "--approve", "search_files", "--approve", "write_file", "--approve", "patch"];

#[test]
fn a_long_file_is_read_in_parts_that_split_no_character() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), &format!("\u{feff}{}end", "汉🙂".repeat(10_000)));
    fs::write(home.workspace.join("b.bin"), b"\0\x01").unwrap();
    let [first, second, window, past, binary, folder, missing] = results(
        &home,
        &[],
        [
            ("read_file", json!({"path": "a.txt"})),
            ("read_file", json!({"path": "a.txt", "offset": 20_000})),
            ("read_file", json!({"path": "a.txt", "offset": 1, "limit": 2.0})),
            ("read_file", json!({"path": "a.txt", "offset": 30_000})),
            ("read_file", json!({"path": "b.bin"})),
            ("read_file", json!({"path": "."})),
            ("read_file", json!({"path": "nothing.txt"})),
        ],
    );
    assert_eq!(first, format!("{}\n[The file goes on: read it again with offset=20000.]", "汉🙂".repeat(10_000)));
    assert_eq!(second, "end");
    assert!(window.starts_with("🙂汉\n"));
    assert_has(&past, "past its end, at 20003 characters");
    assert_has(&binary, "binary");
    assert_has(&folder, "it is a folder");
    assert_has(&missing, "nothing.txt does not exist");
}

#[test]
fn sensitive_and_outside_files_are_read_only_with_approval() {
    let home = Home::new();
    home.write(home.workspace.join(".ENV.local"), CANARY);
    symlink(home.write(home.root.join("outside.txt"), CANARY), home.workspace.join("link.txt")).unwrap();
    let calls = || {
        [
            ("read_file", json!({"path": ".ENV.local"})),
            ("read_file", json!({"path": "../outside.txt"})),
            ("read_file", json!({"path": "link.txt"})),
            ("search_files", json!({"query": "canary", "include_sensitive": true})),
        ]
    };
    assert!(results(&home, &[], calls()).iter().all(|result| !result.contains(CANARY)));
    assert!(results(&home, APPROVED, calls()).iter().all(|result| result.contains(CANARY)));
    assert_eq!(results(&home, &[], [("search_files", json!({"query": "canary"}))]), ["No matches."]);
}

#[test]
fn no_approval_opens_the_runtime_home() {
    let home = Home::new();
    home.write(home.path.join("note.txt"), CANARY);
    symlink(&home.path, home.root.join("link")).unwrap();
    let flags = [APPROVED, &["--workspace", home.root.to_str().unwrap()]].concat();
    let [read, linked, written, patched, found] = results(
        &home,
        &flags,
        [
            ("read_file", json!({"path": "home/note.txt"})),
            ("read_file", json!({"path": "link/note.txt"})),
            ("write_file", json!({"path": "home/agents/new/x", "content": "x"})),
            ("patch", json!({"path": "link/note.txt", "old": "canary", "new": "x"})),
            ("search_files", json!({"query": "canary", "include_sensitive": true})),
        ],
    );
    for refusal in [read, linked, written, patched] {
        assert_has(&refusal, "belongs to the runtime");
    }
    assert_eq!(found, "No matches.");
}

#[test]
fn writes_stay_in_the_workspace() {
    let home = Home::new();
    symlink(&home.root, home.workspace.join("up")).unwrap();
    let [made, climbed, linked, unmade] = results(
        &home,
        APPROVED,
        [
            ("write_file", json!({"path": "new/深/a.txt", "content": "text"})),
            ("write_file", json!({"path": "../escaped", "content": "x"})),
            ("write_file", json!({"path": "up/escaped", "content": "x"})),
            ("write_file", json!({"path": "other/a.txt", "content": "x", "create_parent_dirs": false})),
        ],
    );
    assert_eq!(made, "Wrote 4 characters to new/深/a.txt.");
    assert_eq!(home.read(home.workspace.join("new/深/a.txt")), "text");
    assert_has(&climbed, "outside the workspace");
    assert_has(&linked, "outside the workspace");
    assert_has(&unmade, "folder of other/a.txt does not exist");
    assert!(!home.root.join("escaped").exists());
}

#[test]
fn a_scoped_default_grant_reaches_only_its_folder() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"] = json!(["fs.read:workspace/docs"]));
    home.write(home.workspace.join("docs/a.txt"), "open");
    home.write(home.workspace.join("b.txt"), CANARY);
    let [inside, beside] =
        results(&home, &[], [("read_file", json!({"path": "docs/a.txt"})), ("read_file", json!({"path": "b.txt"}))]);
    assert_eq!(inside, "open");
    assert_has(&beside, "capability denied");
}

#[test]
fn a_patch_keeps_line_ends_and_permissions() {
    let home = Home::new();
    let file = home.workspace.join("run.sh");
    fs::write(&file, "one\r\ntwo\r\none\r\n").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o750)).unwrap();
    let [diff, absent] = results(
        &home,
        APPROVED,
        [
            ("patch", json!({"path": "run.sh", "old": "one\n", "new": "1\nuno\n", "count": 1})),
            ("patch", json!({"path": "run.sh", "old": "three", "new": "3"})),
        ],
    );
    assert_has(&diff, "-one\r\n+1\r\n+uno");
    assert_has(&absent, "not in the file");
    assert_eq!(home.read(&file), "1\r\nuno\r\ntwo\r\none\r\n");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn a_patch_works_across_mixed_line_ends() {
    let home = Home::new();
    let file = home.workspace.join("list.txt");
    fs::write(&file, "one\r\ntwo\nthree\r\nfour\n").unwrap();
    let change = json!({"path": "list.txt", "old": "one\ntwo\nthree", "new": "one\ntwo\n3"});
    results(&home, APPROVED, [("patch", change)]);
    assert_eq!(home.read(&file), "one\r\ntwo\n3\r\nfour\n");
}

#[test]
fn a_refused_patch_tells_nothing_of_a_sensitive_file() {
    let home = Home::new();
    home.write(home.workspace.join(".env"), "KEY=abc");
    let guess = |old| ("patch", json!({"path": ".env", "old": old, "new": "x"}));
    let [right, wrong] = results(&home, &[], [guess("KEY=a"), guess("KEY=b")]);
    assert_eq!(right, wrong);
}

#[test]
fn a_search_finds_lines_and_names_within_its_limit() {
    let home = Home::new();
    for (path, text) in
        [("a.py", "x = f(1)\nF(1)\n"), ("src/b.md", "f(1)\n"), ("build/c.py", "f(1)\n"), (".gitignore", "build\n")]
    {
        home.write(home.workspace.join(path), text);
    }
    let [lines, folded, names, ignored, cut] = results(
        &home,
        &[],
        [
            ("search_files", json!({"query": "f(1)"})),
            ("search_files", json!({"query": "f(1)", "case_sensitive": false, "pattern": "*.py"})),
            ("search_files", json!({"target": "name", "path": "src"})),
            ("search_files", json!({"query": "f(1)", "path": "build"})),
            ("search_files", json!({"query": "f(1)", "max_results": 1})),
        ],
    );
    assert_eq!(lines, "a.py:1: x = f(1)\nsrc/b.md:1: f(1)");
    assert_eq!(folded, "a.py:1: x = f(1)\na.py:2: F(1)");
    assert_eq!(names, "src/b.md");
    assert_eq!(ignored, "build/c.py:1: f(1)");
    assert_has(&cut, "more than 1 matches");
}

#[test]
fn a_file_is_read_by_its_lines() {
    let home = Home::new();
    fs::write(home.workspace.join("a.txt"), "\u{feff}one\r\ntwo\r\nthree\r\nfour").unwrap();
    let read = |mut arguments: demiurge_harness::Value| {
        arguments["path"] = json!("a.txt");
        ("read_file", arguments)
    };
    let [middle, head, tail, cut, long_line, past, backwards] = results(
        &home,
        &[],
        [
            read(json!({"start_line": 2, "end_line": 3})),
            read(json!({"end_line": 1})),
            read(json!({"start_line": 4, "end_line": u64::MAX})),
            read(json!({"start_line": 2, "limit": 8})),
            read(json!({"start_line": 3, "limit": 2})),
            read(json!({"start_line": 5})),
            read(json!({"start_line": 3, "end_line": 2})),
        ],
    );
    assert_eq!([middle, head, tail], ["two\r\nthree\r\n", "one\r\n", "four"]);
    assert_eq!(cut, "two\r\n\n[The file goes on: read it again with start_line=3.]");
    assert_eq!(long_line, "th\n[The file goes on: read it again with start_line=3 and offset=2.]");
    assert_has(&past, "it has 4 lines");
    assert_has(&backwards, "before start_line");
}

#[test]
fn a_search_takes_a_regular_expression_and_says_when_one_was_taken_for_text() {
    let home = Home::new();
    fs::write(home.workspace.join("a.py"), "one\r\ndef two():\r\n").unwrap();
    let search = |query: &str, regex: bool| ("search_files", json!({"query": query, "regex": regex}));
    let [anchored, named, literal, plain, unclosed, huge, two_lines, glob] = results(
        &home,
        &[],
        [
            search(r"^def \w+\(\):$", true),
            ("search_files", json!({"query": r"^A\.py$", "regex": true, "target": "name", "case_sensitive": false})),
            search(r"def \w+", false),
            search("three()", false),
            search("two(", true),
            search(r"((\w{100}){100}){100}", true),
            search(r"one\ndef", true),
            ("search_files", json!({"query": "x", "pattern": "[a"})),
        ],
    );
    assert_eq!([anchored, named, plain], ["a.py:2: def two():", "a.py", "No matches."]);
    assert_has(&literal, "regex=true");
    assert_has(&unclosed, "unclosed group");
    assert_has(&huge, "size limit");
    assert_has(&two_lines, "one line");
    assert_has(&glob, "pattern:");
}

#[test]
fn a_search_that_is_cut_short_gives_the_first_matches_by_name() {
    let home = Home::new();
    let names: Vec<String> = (0..600).map(|number| format!("{:02}/{:02}.txt", number / 20, number % 20)).collect();
    names.iter().rev().for_each(|name| _ = home.write(home.workspace.join(name), "quince"));
    let [found] = results(&home, &[], [("search_files", json!({"query": "quince"}))]);
    assert_eq!(Vec::from_iter(found.lines().filter_map(|line| line.strip_suffix(":1: quince"))), names[..50]);
}

#[test]
fn a_patch_counts_its_places_and_a_near_miss_shows_the_closest_lines() {
    let home = Home::new();
    fs::write(home.workspace.join("a.py"), "x = 1\nx = 1\nx = 1\n\ndef total(items):\n\treturn sum(items)\n").unwrap();
    let patch = |old: &str, count: i64| ("patch", json!({"path": "a.py", "old": old, "new": "y", "count": count}));
    let [some, rest, spacing, spelling, unlike] = results(
        &home,
        APPROVED,
        [
            patch("x", 1),
            patch("x", -1),
            patch("def total(items):\n    return sum(items)", -1),
            patch("return sum(itmes)", -1),
            patch("quick brown fox", -1),
        ],
    );
    assert!(some.starts_with("Changed 1 place in a.py, of 3 that match.\n--- a/a.py"), "{some}");
    assert!(rest.starts_with("Changed 2 places in a.py.\n"), "{rest}");
    assert_has(&spacing, "blank lines differ. The closest lines are 5 to 6:\ndef total(items):\n\treturn sum(items)");
    assert_has(&spelling, "The closest line is 6:\n\treturn sum(items)");
    assert!(!unlike.contains("closest"), "{unlike}");
}

#[test]
fn a_near_miss_shows_nothing_that_could_not_be_read() {
    let home = Home::new();
    home.edit("agent.yaml", |agent| {
        agent["approval"]["rules"] = json!([{"tool": "read_file", "path": "payroll.txt", "policy": "deny"}]);
    });
    let miss = |path: &str| {
        home.write(home.workspace.join(path), &format!("the_password = {CANARY}"));
        ("patch", json!({"path": path, "old": "the_password = ?", "new": "x"}))
    };
    let [open, denied, sensitive] = results(&home, APPROVED, [miss("notes.txt"), miss("payroll.txt"), miss(".env")]);
    assert_eq!([open, denied, sensitive].map(|told| told.contains(CANARY)), [true, false, false]);
}
