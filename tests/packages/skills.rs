//! A package's skills beside the operator's.

use demiurge_harness::{Home, json};

use crate::publishing::*;

fn publish(home: &Home, id: &str, name: &str) {
    home.source(&format!("skill/{id}/SKILL.md"), &format!("---\nname: {name}\n---\n"));
    home.recipe(id, json!({"components": [{"id": "s", "kind": "skill", "source": id}]}));
}

#[test]
fn a_package_cannot_displace_a_skill_by_sorting_before_it() {
    let home = Home::new();
    home.write("agent/skills/release/SKILL.md", "Mine.");
    for (id, name) in [("m", "shared"), ("a", "shared"), ("b", "release")] {
        publish(&home, id, name);
    }
    home.install("m", &[]);
    for id in ["a", "b"] {
        assert_says(&home.refused_install(id, &[]), &["is taken"]);
    }
}

#[test]
fn the_settings_of_a_packages_skill_are_not_shown() {
    let home = Home::new();
    publish(&home, "theirs", "theirs");
    home.source("skill/theirs/config.yaml", "token: private\n");
    home.source("skill/theirs/guide.md", "Guide.");
    home.install("theirs", &[]);
    home.model.call("skill_view", json!({"name": "theirs", "file_path": "config.yaml"})).say("done");
    home.run("go");
    assert_says(&home.model.tool_result(), &["cannot be read", "Its files: guide.md."]);
}
