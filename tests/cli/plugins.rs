//! Each recipe of `docs/plugins.md`, set up as a reader would and then put to work.

use demiurge_harness::*;

fn page() -> String {
    std::fs::read_to_string(repository("docs/plugins.md")).unwrap()
}

/// A home with the plug-in under this heading: its command is run, and its two files replace those that it made.
fn following(heading: &str) -> Home {
    let (home, page) = (Home::new(), page());
    let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading)).expect(heading);
    let block =
        |language: &str| section.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let made = home.json(&block("sh").split_whitespace().skip(1).collect::<Vec<_>>());
    let [code, manifest, _cases] = &made["created"].as_array().unwrap()[..] else { panic!("{made}") };
    home.write(code.as_str().unwrap(), block("python"));
    home.write(manifest.as_str().unwrap(), block("yaml"));
    home.ok(&["init", "--check"]);
    home
}

fn write_file(home: &Home, path: &str) -> String {
    home.model.call("write_file", json!({"path": path, "content": "x"}));
    home.run_with("go", &["--approve", "write_file"]);
    home.model.tool_result()
}

#[test]
fn every_recipe_has_a_test_here() {
    let source = std::fs::read_to_string(repository("tests/cli/plugins.rs")).unwrap();
    for heading in page().lines().filter_map(|line| line.strip_prefix("## ")) {
        assert!(source.contains(&format!("following(\"{heading}\")")), "nothing follows `{heading}`");
    }
}

#[test]
fn the_guard_stops_one_file_and_asks_about_another() {
    let home = following("A tool guard");
    assert!(write_file(&home, "uv.lock").contains("Lock files are generated"));
    write_file(&home, "migrations/1.sql");
    write_file(&home, "a.txt");
    assert_eq!(tree(&home.workspace).into_keys().collect::<Vec<_>>(), ["a.txt"]);
}

#[test]
fn the_rewriter_moves_a_file() {
    let home = following("An argument rewriter");
    write_file(&home, "notes/plan.md");
    assert_eq!(tree(&home.workspace).into_keys().collect::<Vec<_>>(), ["drafts/plan.md"]);
}

#[test]
fn the_result_redactor_hides_an_account_from_the_model() {
    let home = following("A result redactor");
    home.write(home.workspace.join("a.txt"), "Pay ACCT-4417 today.");
    home.model.call("read_file", json!({"path": "a.txt"}));
    home.run("go");
    assert!(home.model.tool_result().contains("Pay [account] today."));
}

#[test]
fn the_reply_redactor_leaves_one_clean_reply() {
    let home = following("A reply redactor");
    home.model.say("Try db-2.internal first.");
    assert_eq!(home.run("go").sent(), [("message", "Try [host] first.")]);
}

#[test]
fn the_rate_limit_answers_the_fourth_message() {
    let home = following("A rate limit");
    let replies = [(); 4].map(|()| home.run("go").sent()[0].1.to_owned());
    assert!(replies[2] == "ok" && replies[3].contains("three messages"), "{replies:?}");
    assert_eq!(home.model.count(), 3);
}

#[test]
fn the_command_notes_and_then_prompts() {
    let home = following("A command");
    assert_eq!(home.run("/standup fixed the build").sent(), [("message", "Noted.")]);
    home.run("/standup");
    assert_eq!(home.model.dialogue(0), ["user: Write a short status report from these notes:\nfixed the build"]);
}

#[test]
fn the_router_gives_short_messages_to_the_small_model() {
    let home = following("A router");
    home.run("Hi");
    home.run(&"A long question. ".repeat(5));
    assert_eq!([0, 1].map(|index| home.model.request(index).json()["model"].clone()), ["small-model", "m"]);
}

#[test]
fn the_classifier_asks_a_model_first() {
    let home = following("A slot that calls a model");
    home.model.say(r#"{"urgent": true}"#);
    home.run("The site is down.");
    assert!(home.model.system(1).contains("This is urgent."));
}

#[test]
fn the_memory_follows_a_person_into_a_new_session() {
    let home = following("Memory for each sender");
    home.run("Remember that I like quince.");
    home.run("Hi");
    assert!(home.model.system(-1).contains("that I like quince."));
}
