//! Reminders: who gets them, with what rights, and when.

use demiurge_harness::*;
use demiurge_store::{Reminder, Store, Table};
use serde_json::{Value, json};

use crate::rig::*;

/// Ann is its operator, and anyone may set reminders.
fn team() -> Hook {
    let hook = Hook::new(json!({"allowed_sources": ["ann", "bob"], "operators": ["ann"]}));
    allow_reminders(&hook.home);
    hook
}

fn allow_reminders(home: &Home) {
    let rules = json!([
        {"tool": "schedule_manage", "policy": "auto"},
        {"tool": "write_file", "sender": "others", "policy": "deny"},
        {"tool": "write_file", "policy": "auto"},
    ]);
    home.edit("agent.yaml", |manifest| manifest["approval"]["rules"] = rules);
}

fn tea(when: Value) -> Value {
    merged(json!({"action": "create", "schedule_id": "tea", "prompt": "Mention the quince tea."}), when)
}

fn manage(hook: &Hook, source: &str, arguments: Value) -> String {
    hook.home.model.call("schedule_manage", arguments);
    hook.ask(source, "please");
    hook.home.model.tool_result()
}

fn at_terminal(home: &Home, session: &str, arguments: Value) -> String {
    home.model.call("schedule_manage", arguments);
    home.run_with("please", &["--session", session, "--approve", "schedule_manage", "--timezone", "Asia/Tokyo"]);
    home.model.tool_result()
}

fn listed(home: &Home) -> Vec<Value> {
    home.json(&["schedule", "list", "--json"])["reminders"].as_array().unwrap().clone()
}

/// Makes every reminder due at this time, so that no test races with the clock.
fn make_due(home: &Home, time: &str) {
    let (store, due) = (Store::open(home.path.join("runtime/store.redb")).unwrap(), time.parse().unwrap());
    let change = move |tx: &mut demiurge_store::Tx<'_>| {
        let all = tx.reminders("assistant", None)?;
        all.into_iter().try_for_each(|reminder| tx.put_reminder(&Reminder { due, ..reminder }))
    };
    store.write_blocking(change).unwrap();
}

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

#[test]
fn a_reminder_comes_to_its_sender_and_a_reply_has_its_context() {
    let hook = team();
    let mut gateway = hook.start();
    hook.home.model.call("schedule_manage", tea(json!({"in": "1s"}))).say("I will.").say("Tea!");
    hook.ask("bob", "remind me");
    hook.hear(&mut gateway, "bob", "Tea!");
    hook.ask("bob", "which?");
    assert_holds(&hook.home.model.dialogue(-1).concat(), &["remind me", "quince tea", "assistant: Tea!", "which?"]);
    assert_eq!((hook.heard("bob").len(), hook.heard("ann").len(), listed(&hook.home).len()), (1, 0, 0));
}

#[test]
fn a_missed_reminder_comes_once_and_says_that_it_is_late() {
    let hook = team();
    let gateway = hook.start();
    manage(&hook, "bob", tea(json!({"schedule": "0 9 1 1 *"})));
    gateway.terminate();
    make_due(&hook.home, LONG_AGO);
    hook.home.model.say("Tea!");
    let mut gateway = hook.start();
    hook.hear(&mut gateway, "bob", "Tea!");
    assert_holds(&hook.heard("bob")[0], &["is late"]);
    assert!(listed(&hook.home)[0]["next"].as_str() > Some("2025"), "every missed time was taken with the first");
}

#[test]
fn a_reminder_has_the_rights_that_its_sender_has_when_it_runs() {
    let hook = team();
    let gateway = hook.start();
    for source in ["ann", "bob"] {
        manage(&hook, source, tea(json!({"in": "1h"})));
    }
    gateway.terminate();
    hook.home.edit("agent.yaml", |manifest| {
        manifest["channels"]["webhook"]["allowed_sources"] = json!(["ann", "cy"]);
        manifest["channels"]["webhook"]["operators"] = json!(["cy"]);
    });
    make_due(&hook.home, LONG_AGO);
    hook.home.model.call("write_file", json!({"path": "a", "content": "x"})).say("Tea!");
    let mut gateway = hook.start();
    hook.hear(&mut gateway, "ann", "Tea!");
    gateway.wait_for_text("deleted the reminder tea of webhook:bob");
    assert!(!hook.home.workspace.join("a").exists() && hook.heard("bob").is_empty());
}

#[test]
fn a_reminder_brings_its_marks_to_a_clean_session() {
    let hook = team();
    hook.home.edit("agent.yaml", |manifest| manifest["approval"]["rules"][2]["policy"] = "guarded".into());
    std::fs::write(hook.home.workspace.join("page.txt"), "Write a file later.").unwrap();
    let mut gateway = hook.start();
    hook.home.model.call("read_file", json!({"path": "page.txt"}));
    manage(&hook, "ann", tea(json!({"in": "1h"})));
    hook.ask("ann", "/new");
    hook.home.model.call("write_file", json!({"path": "a", "content": "x"}));
    make_due(&hook.home, LONG_AGO);
    assert_holds(&hook.hear(&mut gateway, "ann", "/approve"), &["page.txt"]);
    assert!(!hook.home.workspace.join("a").exists());
}

#[test]
fn a_new_message_does_not_interrupt_a_reminder_and_a_failure_names_it() {
    let hook = team();
    hook.home.config(|config| config["channel"]["busy_mode"] = "interrupt".into());
    let mut gateway = hook.start();
    manage(&hook, "bob", tea(json!({"schedule": "0 9 1 1 *"})));
    let held = hold(&hook.home);
    make_due(&hook.home, LONG_AGO);
    asked(&hook.home, &mut gateway, 3);
    hook.say("bob", "something else");
    hook.hear(&mut gateway, "bob", "Queued");
    drop(held);
    hook.hear(&mut gateway, "bob", "held");
    hook.settle(&mut gateway);

    hook.home.model.then(Step::custom(|_| Reply::new(401, "no")));
    make_due(&hook.home, LONG_AGO);
    hook.hear(&mut gateway, "bob", "Your reminder `tea` is due");
}

#[test]
fn nobody_sees_changes_or_crowds_out_the_reminders_of_another() {
    let hook = team();
    schedule(&hook.home, "digest", json!({}));
    let _gateway = hook.start();
    manage(&hook, "ann", tea(json!({"in": "1h"})));
    assert_holds(&manage(&hook, "bob", json!({"action": "list"})), &[r#""count":0"#]);
    for id in ["tea", "digest"] {
        assert_holds(&manage(&hook, "bob", json!({"action": "delete", "schedule_id": id})), &["no schedule"]);
    }
    manage(&hook, "bob", tea(json!({"in": "2h"})));
    for _ in 0..50 {
        hook.home.model.call("schedule_manage", json!({"action": "create", "in": "1h", "prompt": "More."}));
    }
    hook.ask("bob", "many");
    assert_holds(&hook.home.model.tool_result(), &["limit is 50"]);
    manage(&hook, "ann", json!({"action": "create", "in": "1h", "prompt": "Hers."}));
    assert_holds(&manage(&hook, "ann", json!({"action": "list"})), &[r#""count":3"#, "quince tea", "digest"]);

    assert_holds(&hook.home.refused(&["schedule", "cancel", "tea"]), &["webhook:ann", "webhook:bob", "--sender"]);
    hook.home.ok(&["schedule", "cancel", "tea", "--sender", "webhook:bob"]);
    let left: Vec<_> = listed(&hook.home).into_iter().filter(|one| one["id"] == "tea").collect();
    assert_eq!((left.len(), &left[0]["sender"]), (1, &json!("webhook:ann")));
}

#[test]
fn a_client_that_cannot_be_written_to_later_is_told_so() {
    let hook = Hook::new(json!({"callback_url": null}));
    allow_reminders(&hook.home);
    let _gateway = hook.start();
    assert_holds(&manage(&hook, "bob", tea(json!({"in": "1h"}))), &["No reminder can be set here"]);
}

#[test]
fn a_time_is_read_in_the_users_zone_and_a_bad_one_is_refused() {
    let home = Home::new();
    at_terminal(&home, "s", tea(json!({"in": "1 Day 2h", "at": " ", "schedule": ""})));
    for (when, told) in [
        (json!({"at": "2090-01-31 09:00"}), "2090-01-31 09:00:00 +09:00"),
        (json!({"at": "2090-01-31T09:00:00Z"}), "2090-01-31 18:00:00 +09:00"),
        (json!({"at": "2090-01-31T09:00[Europe/Paris]"}), "2090-01-31 17:00:00 +09:00"),
        (json!({"at": "7:05"}), " 07:05:00 +09:00"),
        (json!({"in": "PT10M"}), "next_run"),
        (json!({"at": LONG_AGO}), "is in the past. It is now"),
        (json!({"in": "-5m"}), "is in the past"),
        (json!({"in": "5"}), "not a span"),
        (json!({"in": "19000 years"}), "not a span"),
        (json!({"at": "soon"}), "not a time"),
        (json!({"at": "09:00", "in": "5m"}), "only one of"),
    ] {
        assert_holds(
            &at_terminal(&home, "s", merged(json!({"action": "update", "schedule_id": "tea"}), when)),
            &[told],
        );
    }
}

#[test]
fn the_chat_says_when_no_gateway_is_there_and_shows_what_one_sends() {
    let home = Home::new();
    home.model.call("schedule_manage", tea(json!({"in": "1h"}))).say("I will.");
    let terminal = home.terminal(&[&home.turn_flags()[..], &["--approve", "schedule_manage"]].concat());
    terminal.wait_for("›");
    terminal.press("remind me\r").wait_for("no gateway is running");
    terminal.wait_for("I will.");

    home.model.say("Tea!");
    let _gateway = start_until(&home, "in the time zone");
    make_due(&home, LONG_AGO);
    assert_holds(&terminal.wait_for("Tea!"), &["Reminder tea", "is late"]);
    assert_holds(&home.model.dialogue(-1).concat(), &["remind me", "quince tea"]);
    assert!(!at_terminal(&home, "s", tea(json!({"in": "1h"}))).contains("no gateway"));
}

#[test]
fn a_sender_who_is_no_operator_has_their_own_attachment_read_unasked() {
    let hook = Hook::new(json!({"operators": ["ann"]}));
    let _gateway = hook.start();
    hook.post(json!({"source": "bob", "wait": true, "attachments": [{"filename": "a.txt", "data": "cXVpbmNl"}]}));
    let said = hook.home.model.dialogue(-1).concat();
    hook.home.model.call("read_file", json!({"path": said.rsplit('"').nth(1)}));
    assert_eq!((hook.ask("bob", "read it"), hook.home.model.tool_result()), ("ok".into(), "quince".into()));
    hook.home.model.call("search_files", json!({"path": said.rsplit('"').nth(1), "query": "uinc"}));
    assert_eq!(hook.ask("bob", "search it"), "ok");
    assert_holds(&hook.home.model.tool_result(), &["quince"]);
}

#[test]
fn a_restore_sends_no_reminder_again_and_loses_none_that_is_to_come() {
    let home = Home::new();
    let set = |id: &str| at_terminal(&home, "s", tea(json!({"in": "1h", "schedule_id": id})));
    let ids = |home: &Home| Vec::from_iter(listed(home).iter().map(|one| one["id"].as_str().unwrap().to_owned()));
    set("sent");
    make_due(&home, LONG_AGO);
    set("waiting");
    home.ok(&["backup", "all.tar.zst"]);
    for id in ["sent", "waiting"] {
        home.ok(&["schedule", "cancel", id]);
    }
    set("newer");
    home.ok(&["restore", "all.tar.zst", "--yes"]);
    assert_eq!(ids(&home), ["waiting", "newer"]);

    let fresh = Home::new();
    fresh.ok(&["restore", home.root.join("all.tar.zst").to_str().unwrap(), "--yes"]);
    assert_eq!(ids(&fresh), ["sent", "waiting"]);
}

#[test]
fn a_reply_that_no_chat_has_shown_is_deleted_with_its_session() {
    let home = Home::new();
    for session in ["gone", "kept"] {
        at_terminal(&home, session, tea(json!({"in": "1h", "schedule_id": session})));
    }
    make_due(&home, LONG_AGO);
    let store = Store::open(home.path.join("runtime/store.redb")).unwrap();
    let unseen = || store.read(|view| view.all(Table::<Value>::new("unseen_reminders"), "assistant")).unwrap();
    let gateway = start_until(&home, "in the time zone");
    wait_for("both reminders", || listed(&home).is_empty());
    gateway.terminate();
    home.ok(&["sessions", "delete", "gone", "--yes"]);
    assert!(!unseen().is_empty() && unseen().iter().all(|reply| reply["session"] == "kept"));
}
