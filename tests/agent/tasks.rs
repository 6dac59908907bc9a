//! Background tasks, and how their ends are reported.

use std::sync::Arc;

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::{call, chat, grant};

const SESSION: &[&str] = &["--session", "s"];

/// A model that answers by what it is sent, since a parent's and a child's requests come in any order.
fn answer_by(home: &Home, answer: impl Fn(&[Value]) -> Step + Send + Sync + 'static) {
    let answer = Arc::new(answer);
    for _ in 0..12 {
        let answer = answer.clone();
        home.model
            .then(Step::custom(move |request| answer(request.json()["messages"].as_array().unwrap()).reply(request)));
    }
}

fn last(messages: &[Value]) -> &str {
    messages.last().unwrap()["content"].as_str().unwrap_or_default()
}

#[test]
fn run_waits_for_a_spawned_child_and_the_next_turn_hears_of_it_once() {
    let home = Home::new();
    let spawn = "
        def process(ctx):
            if ctx.turn.user_input.content == 'one':
                ctx.output.notice(ctx.agents.spawn('assistant', 'Look into it.').task_id)
    ";
    home.slot_with("output", "spawner", spawn, json!({"capabilities": ["agents.spawn:assistant"]}));
    home.model.say("parent").say("Found it.");
    let task = home.run_with("one", SESSION).deliveries[1].text.clone();
    assert_eq!(home.model.dialogue(-1), ["user: Look into it."]);

    home.run_with("two", SESSION);
    let told = home.model.dialogue(-1).pop().unwrap();
    assert!(told.contains(&task) && told.contains("succeeded\nFound it.") && told.ends_with("two"), "{told}");
    home.run_with("three", SESSION);
    assert_eq!(home.model.dialogue(-1).pop().unwrap(), "user: three");

    assert!(chat(&home, SESSION, &[&format!("/tasks {task}")]).contains("Found it."));
    assert!(
        !call(&home, "task_status", json!({"task_id": task}), &[]).contains("Found it."),
        "another session reached it"
    );
}

#[test]
fn the_model_delegates_and_waits_and_is_not_told_twice() {
    let home = Home::new();
    grant(&home, "agents.spawn:assistant");
    answer_by(&home, |messages| match last(messages) {
        "the password is swordfish" => {
            Step::call("delegate_task", json!({"goal": "Recall it.", "context_mode": "fork"}))
        }
        "Recall it." => {
            Step::text(format!("knows: {}", messages[0]["content"].as_str().unwrap().contains("swordfish")))
        }
        text if text.contains("\"running\"") => {
            Step::call("yield_until", json!({"task_id": serde_json::from_str::<Value>(text).unwrap()["task_id"]}))
        }
        text => Step::text(text),
    });
    assert!(home.run_with("the password is swordfish", SESSION).response.contains("knows: true"));
    assert_eq!(home.run_with("next", SESSION).response, "next");
}

#[test]
fn a_slot_that_spawns_in_every_turn_does_not_keep_the_chat_talking_to_itself() {
    let home = Home::new();
    let spawn = "def process(ctx):\n    ctx.agents.spawn('assistant', 'Look.')";
    home.slot_with("output", "spawner", spawn, json!({"capabilities": ["agents.spawn:assistant"]}));
    let rewrite = "def process(ctx):\n    ctx.input.rewrite(ctx.input.raw_text.replace('host', 'runtime'))";
    home.slot_with("input", "tidy", rewrite, json!({"capabilities": ["input.rewrite"]}));
    let terminal = home.terminal(&[SESSION, &home.turn_flags()].concat());
    terminal.wait_for("›");
    terminal.press("one\r");
    wait_for("the turn, its child, the report and that turn's child", || home.model.count() == 4);
    assert!(home.model.dialogue(2).pop().unwrap().contains("Background tasks have ended"));
    wait_for("both tasks to end", || chat(&home, SESSION, &["/tasks"]).matches("succeeded").count() == 2);
    terminal.press("two\r");
    wait_for("the next turn", || home.model.count() >= 5);
    let told = home.model.dialogue(4).pop().unwrap();
    assert!(told.contains("Background tasks have ended") && told.ends_with("two"), "{told}");
}

#[test]
fn delegating_needs_the_grant_for_that_core() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"] = json!({"agents.spawn:evolver": {}}));
    assert!(
        call(&home, "delegate_task", json!({"goal": "Go."}), &[]).contains("capability denied: agents.spawn:assistant")
    );
    assert_eq!(home.model.count(), 2);
}

#[test]
fn a_task_whose_process_died_is_reported_as_lost() {
    let home = Home::new();
    let spawn = "
        import time
        def process(ctx):
            if ctx.turn.user_input.content == 'one':
                ctx.agents.spawn('assistant', 'stall', output_slots='all')
                ctx.output.notice('spawned')
            elif ctx.turn.user_input.content == 'stall':
                time.sleep(100)
    ";
    home.slot_with("output", "spawner", spawn, json!({"capabilities": ["agents.spawn:assistant"]}));
    let mut run = home.spawn(&[&["run", "one"], SESSION, &home.turn_flags()].concat());
    run.wait_for_text("spawned");
    run.wait_until("the child's request", |_| home.model.count() == 2);
    run.kill();
    home.run_with("two", SESSION);
    assert!(home.model.dialogue(-1).pop().unwrap().contains("(assistant: stall) lost"));
}

#[test]
fn a_report_outlives_a_crash_of_the_turn_that_carried_it() {
    let home = Home::new();
    let spawn = "def process(ctx):\n    if ctx.turn.user_input.content == 'one': ctx.agents.spawn('assistant', 'Go.')";
    home.slot_with("output", "spawner", spawn, json!({"capabilities": ["agents.spawn:assistant"]}));
    home.model.say("parent").say("Found it.");
    home.run_with("one", SESSION);

    let (release, released) = std::sync::mpsc::channel::<()>();
    home.model.then(Step::custom(move |_| Reply::new(500, format!("{:?}", released.recv()))));
    let mut run = home.spawn(&[&["run", "two"], SESSION, &home.turn_flags()].concat());
    run.wait_until("its request", |_| home.model.count() == 3);
    run.kill();
    drop(release);
    home.run_with("three", SESSION);
    assert_eq!(home.model.dialogue(-1).concat().matches("Found it.").count(), 1);
}
