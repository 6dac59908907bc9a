//! The slash commands that chat and channels share.

use demiurge_harness::*;

use crate::{auto_tool, chat};

#[test]
fn commands_report_without_calling_the_model() {
    let home = Home::new();
    auto_tool(&home, "mine", "pass");
    home.write("agent/skills/ship/SKILL.md", "---\ndescription: How to release.\n---\nTag it first.\n");
    for (command, shown) in [
        (" /STATUS ", "assistant"),
        ("/tools", "mine"),
        ("/skills", "How to release."),
        ("/skill ship", "Tag it first."),
        ("/skill shp", "did you mean"),
        ("/sessions", "no sessions"),
        ("/sessions lots", "give a count"),
        ("/resume 7", "no such session"),
        ("/tasks", "no background tasks"),
        ("/events", "no such events"),
        ("/events lots", "one of the types"),
        ("/packages", "no packages"),
    ] {
        let printed = chat(&home, &[], &[command]);
        assert!(printed.contains(shown), "{command}: {printed}");
    }
    assert_eq!(home.model.count(), 0);
}

#[test]
fn new_and_resume_move_between_sessions() {
    let home = Home::new();
    let printed = chat(
        &home,
        &["--session", "first"],
        &["about *tea*", "/new", "about coffee", "/sessions", "/resume 2", "more tea"],
    );
    assert!(printed.contains("1. about coffee") && printed.contains("2. `about *tea*`"), "{printed}");
    assert_eq!(home.model.dialogue(-2), ["user: about coffee"]);
    assert_eq!(home.model.dialogue(-1), ["user: about *tea*", "assistant: ok", "user: more tea"]);
    chat(&home, &[], &["/resume first", "again"]);
    assert_eq!(home.model.dialogue(-1).len(), 5);
}

#[test]
fn an_edit_takes_effect_while_a_backup_keeps_it_from_being_saved() {
    let home = Home::new();
    let mut chat = home.spawn(&home.turn_flags());
    let mut say = |reply: &str| {
        home.model.say(reply);
        chat.send("hello\n");
        chat.wait_for_text(reply);
    };
    say("first reply");
    let backup = std::fs::File::create(home.path.join("runtime/packages.lock")).unwrap();
    backup.lock().unwrap();
    let live = || home.json(&["core", "versions"])["revisions"][0]["id"].clone();
    let before = live();
    home.write("agent/SOUL.md", "Second edition.");
    say("second reply");
    assert!(home.model.system(-1).contains("Second edition.") && live() == before);
    drop(backup);
    wait_for("the revision", || live() != before);
}

#[test]
fn an_edit_takes_effect_in_the_next_turn_and_a_broken_one_leaves_the_last_good_core_running() {
    let home = Home::new();
    let mut chat = home.spawn(&home.turn_flags());
    let mut say = |text: &str, turns: usize| {
        chat.send(format!("{text}\n"));
        chat.wait_until("the reply", |chat| chat.printed().matches("reply").count() == turns);
    };
    (0..6).for_each(|_| _ = home.model.say("reply"));
    say("one", 1);
    home.write("agent/SOUL.md", "Second edition.");
    say("two", 2);
    assert!(home.model.system(-1).starts_with("Second edition."));

    let pipelines = home.read("agent/pipelines.yaml");
    home.write("agent/pipelines.yaml", "input: [");
    home.write("agent/SOUL.md", "Third edition.");
    say("three", 3);
    assert!(home.model.system(-1).starts_with("Second edition."));
    home.write("agent/pipelines.yaml", &pipelines);
    say("four", 4);
    assert!(home.model.system(-1).starts_with("Third edition."));

    let slot = home.read("agent/output/base_output/module.py");
    home.write("agent/output/base_output/module.py", "def process(ctx)\n");
    home.write("agent/SOUL.md", "Fourth edition.");
    say("five", 5);
    assert!(home.model.system(-1).starts_with("Third edition."));
    home.write("agent/output/base_output/module.py", &slot);
    say("six", 6);
    assert!(home.model.system(-1).starts_with("Fourth edition."));
    let warned = chat.finish().stderr;
    assert!(warned.contains("pipelines.yaml") && warned.contains("base_output/module.py"), "{warned}");
}
