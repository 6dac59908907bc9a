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
