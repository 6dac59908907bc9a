use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use demiurge_harness::{Home, Value, json, tree};

use crate::{assert_has, results};

const APPROVED: &[&str] = &["--approve", "skill_manage"];
const SKILL: &str = "---\nname: release\ndescription: Shipping.\n---\nTag it. Tag it well.\n";

#[test]
fn a_skill_is_made_read_changed_and_deleted() {
    let home = Home::new();
    let [_, _, ambiguous, _] = results(
        &home,
        APPROVED,
        [
            ("skill_manage", json!({"action": "create", "name": "release", "content": SKILL})),
            (
                "skill_manage",
                json!({"action": "write_file", "name": "release", "file_path": "references/a.md", "file_content": "More."}),
            ),
            ("skill_manage", json!({"action": "patch", "name": "release", "old_string": "Tag", "new_string": "Sign"})),
            (
                "skill_manage",
                json!({"action": "patch", "name": "release", "old_string": "it well", "new_string": "it twice"}),
            ),
        ],
    );
    assert_has(&ambiguous, "matches 2 times");
    let [listed, body, file, unlisted, misspelt] = results(
        &home,
        &[],
        [
            ("skills_list", json!({})),
            ("skill_view", json!({"name": "release"})),
            ("skill_view", json!({"name": "release", "file_path": "references/a.md"})),
            ("skill_view", json!({"name": "release", "file_path": "../../../agent.yaml"})),
            ("skill_view", json!({"name": "relase"})),
        ],
    );
    assert!(listed.contains("Shipping.") && !listed.contains("Tag it"));
    assert!(body.contains("Tag it twice.") && body.contains("references/a.md"));
    assert_eq!(file, "More.");
    assert_has(&unlisted, "cannot be read");
    assert_has(&misspelt, "Did you mean \"release\"");
    results(&home, APPROVED, [("skill_manage", json!({"action": "delete", "name": "release"}))]);
    assert!(!home.core.join("agent/skills/release").exists());
}

#[test]
fn nothing_is_written_unapproved_outside_the_skill_or_in_a_form_that_would_not_load() {
    let home = Home::new();
    home.write("agent/skills/release/SKILL.md", SKILL);
    let before = tree(&home.core);
    results(&home, &[], [("skill_manage", json!({"action": "delete", "name": "release"}))]);
    let file = |path: &str| {
        ("skill_manage", json!({"action": "write_file", "name": "release", "file_path": path, "file_content": "x"}))
    };
    let create =
        |name: &str, content: &str| ("skill_manage", json!({"action": "create", "name": name, "content": content}));
    let [.., broken, taken] = results(
        &home,
        APPROVED,
        [
            file("scripts/../../../input/base_input/module.py"),
            file("scripts/.hidden"),
            file("module.py"),
            create("../input", "x"),
            create("release", "x"),
            create("other", "---\nname: [\n---\n"),
            create("other", SKILL),
        ],
    );
    assert_has(&broken, "would not load");
    assert_has(&taken, "is taken");
    assert_eq!(tree(&home.core), before);
}

fn view(file_path: &str) -> (&'static str, Value) {
    ("skill_view", json!({"name": "release", "file_path": file_path}))
}

#[test]
fn any_file_of_a_skill_is_listed_and_read() {
    let home = Home::new();
    let own = home.write("agent/skills/release/SKILL.md", &format!("{SKILL}{}The end.", "长".repeat(60_000)));
    let folder = own.parent().unwrap().canonicalize().unwrap();
    home.write("agent/skills/release/forms.md", "Forms.");
    home.write("agent/skills/release/deep/er/.eslintrc", "Rules.");
    home.write("agent/skills/other/SKILL.md", "Other.");
    fs::write(folder.join("font.ttf"), b"\0\xff").unwrap();
    symlink("forms.md", folder.join("alias.md")).unwrap();
    let [first, last, list, binary, sibling, hidden, forms @ ..] = results(
        &home,
        &[],
        [
            view(""),
            ("skill_view", json!({"name": "release", "offset": 40_000})),
            view("deep/"),
            view("font.ttf"),
            view("../other/SKILL.md"),
            view("deep/er/.eslintrc"),
            view("./forms.md"),
            view("FORMS.md"),
            view("alias.md"),
            view(folder.join("forms.md").to_str().unwrap()),
        ],
    );
    for part in ["offset=40000", folder.to_str().unwrap(), "alias.md, font.ttf, forms.md, deep/er/.eslintrc"] {
        assert_has(&first, part);
    }
    assert_has(&last, "The end.");
    assert_has(&binary, "2 bytes is not UTF-8 text");
    assert_has(&sibling, "name=\"other\"");
    assert_eq!([list, hidden], ["deep/er/.eslintrc", "Rules."]);
    assert_eq!(forms, ["Forms."; 4]);
}

#[test]
fn a_skills_script_runs_once_approved_and_the_rest_of_the_home_stays_closed() {
    let home = Home::new();
    home.write("agent/skills/release/SKILL.md", SKILL);
    home.write("agent/skills/release/word.txt", "quince");
    let script = home.write("agent/skills/release/scripts/tag.sh", "#!/bin/sh\ncat \"$(dirname \"$0\")/../word.txt\"");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let folder = home.core.join("agent/skills/release");
    home.write("agent/skills/release/.env", "KEY=private");
    home.write("agent/lib/notes.txt", "private");
    home.write("agent/lib/SKILL.md", "Borrowed.");
    symlink("../../lib/notes.txt", folder.join("out.txt")).unwrap();
    symlink("../../lib", folder.join("away")).unwrap();
    symlink(".env", folder.join("in.txt")).unwrap();
    symlink("../lib", home.core.join("agent/skills/borrowed")).unwrap();
    let shell = |command: &str| ("terminal", json!({"command": format!("cd {} && {command}", folder.display())}));

    let [unapproved] = results(&home, &[], [("terminal", json!({"command": script}))]);
    assert!(!unapproved.contains("quince") && unapproved.contains("approv"), "{unapproved}");
    let [ran, listed] = results(&home, &["--approve", "terminal"], [shell("scripts/tag.sh"), shell("ls scripts")]);
    assert_has(&ran, "quince");
    assert_has(&listed, "tag.sh");

    let closed = [".env", "in.txt", "out.txt", "away/notes.txt", "../borrowed/notes.txt"];
    let viewed = results(&home, &[], closed.map(view));
    for told in viewed.into_iter().chain(results(
        &home,
        &[],
        [("skill_view", json!({"name": "borrowed", "file_path": "notes.txt"}))],
    )) {
        assert_has(&told, "cannot be read");
    }
    if home.cli(&["doctor"]).printed().contains("not confined") {
        return demiurge_harness::skip("this system does not confine programs");
    }
    let read = results(&home, &["--approve", "terminal"], closed.map(|file| shell(&format!("cat {file}"))));
    let others = results(&home, &["--approve", "terminal"], ["echo x >word.txt", "touch new", "ls .."].map(shell));
    for told in read.into_iter().chain(others) {
        assert!(told.contains("Permission denied") || told.contains("Read-only file system"), "{told}");
    }
}

#[test]
fn a_turn_runs_beside_a_broken_skill_and_names_it() {
    let home = Home::new();
    home.write("agent/skills/release/SKILL.md", SKILL);
    home.write("agent/skills/broken/SKILL.md", "---\nname: \"open\n---\n");
    let turn = home.run("hello");
    assert!(turn.ok && home.model.system(-1).contains("Shipping."), "{}", turn.printed);
    assert_has(&turn.printed, "broken/SKILL.md:2: this skill is left out");
}
