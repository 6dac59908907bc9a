use demiurge_harness::{CANARY, Home, json, tree};

use crate::{assert_has, summaries, wrap_git};

#[test]
fn a_turn_saves_local_edits_and_an_unchanged_core_starts_no_git() {
    let mut home = Home::new();
    let calls = home.root.join("calls");
    wrap_git(&mut home, &format!(": > '{}'", calls.display()));
    assert!(home.run("hello").ok && !calls.exists());

    let seen = home.probe("return ctx.turn.core_revision", &[]).value();
    assert!(calls.exists());
    assert_eq!(seen, home.json(&["core", "status"])["live"]);
    assert_eq!(summaries(&home), ["Save local edits of 3 files", "Create the runtime home"]);
}

#[test]
fn a_package_change_is_a_revision_of_its_own() {
    let home = Home::new();
    home.write("agent/SOUL.md", "Mine.\n");
    home.ok(&["package", "install", "memory_basic"]);
    let listed = summaries(&home);
    assert_has(&listed[0], "memory_basic");
    assert_eq!(listed[1], "Save a local edit of assistant/agent/SOUL.md");

    home.ok(&["core", "rollback"]);
    assert!(!home.core.join("agent/tools/memory").exists());
    home.ok(&["init", "--check"]);
    assert_has(&home.refused(&["core", "rollback"]), "gains fs.write:core/memory");
}

#[test]
fn edits_are_shown_saved_and_dropped() {
    let home = Home::new();
    home.write("agent/SOUL.md", "Be brief.\n");
    home.write("memory/notes.md", "kept");
    let before = tree(&home.path);
    assert_has(&home.ok(&["core", "status"]), "changed assistant/agent/SOUL.md");
    assert_has(&home.ok(&["core", "diff"]), "+Be brief.");
    assert_eq!(tree(&home.path), before);
    assert_has(&home.refused(&["core", "rollback"]), "unsaved edits");
    home.ok(&["core", "save", "--message", "Shorter"]);

    home.write("agent/pipelines.yaml", "input: {serial: [nowhere]}");
    assert_has(&home.refused(&["core", "save"]), "pipelines.yaml:1");
    assert_has(&home.refused(&["core", "discard"]), "--yes");
    home.ok(&["core", "discard", "--yes"]);
    assert_eq!(home.json(&["core", "status"])["dirty"], false);
    assert_eq!(summaries(&home), ["Shorter", "Create the runtime home"]);

    home.ok(&["core", "rollback"]);
    assert_ne!(home.read("agent/SOUL.md"), "Be brief.\n");
    assert_eq!(home.read("memory/notes.md"), "kept");
}

#[test]
fn a_channels_inline_token_stays_out_of_git() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["channels"] = json!({"telegram": {"bot_token": CANARY}}));
    home.ok(&["core", "save"]);
    let objects = home
        .program("git")
        .args(["--git-dir=home/.core.git", "cat-file", "--batch-all-objects", "--batch"])
        .output()
        .unwrap();
    let objects = String::from_utf8_lossy(&objects.stdout);
    assert!(objects.contains("bot_token") && !objects.contains(CANARY));
}

#[test]
fn the_check_runs_the_live_core_in_a_home_of_its_own() {
    let home = Home::new();
    let writer = "def process(ctx):\n    open('/core/memory/mark', 'w').close()\n";
    home.slot_with("input", "writer", writer, json!({"capabilities": ["fs.write:core/memory"]}));
    assert_has(&home.ok(&["core", "check"]), "✓ trial");
    assert!(!home.core.join("memory").exists());
    home.slot("output", "faulty", "def process(ctx):\n    raise ValueError('no good')\n");
    assert_has(&home.refused(&["core", "check"]), "ValueError: no good");
}

#[test]
fn without_git_all_but_revisions_works() {
    let mut home = Home::empty();
    home.env("PATH", home.workspace.clone());
    let turn = home.cli(&["run", "--provider", "fake", "--workspace", "workspace", "hello"]);
    assert!(turn.code == 0 && !turn.printed().contains("git"), "{turn}");
    home.ok(&["package", "install", "memory_basic"]);
    home.ok(&["core", "check"]);
    assert_has(&home.refused(&["core", "status"]), "Install Git");
    assert_has(&home.refused(&["core", "evolve", "start", "--provider", "fake", "anything"]), "Install Git");
    assert_has(&home.ok(&["doctor"]), "Install Git");
}
