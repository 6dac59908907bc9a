use demiurge_harness::{Home, json, tree};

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
