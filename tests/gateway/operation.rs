//! Crashes, draining, reloading and health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use demiurge_harness::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn messages_that_were_acknowledged_are_answered_in_order_after_a_kill() {
    let hook = Hook::new(json!({}));
    let (_held, mut gateway) = (hold(&hook.home), hook.start());
    hook.say("ann", "first");
    gateway.wait_until("the model's call", |_| hook.home.model.count() == 1);
    hook.say("ann", "/queue second");
    gateway.kill();
    hook.home.model.say("one").say("two");
    hook.hear(&mut hook.start(), "ann", "two");
    assert!(hook.heard("ann").ends_with(&["one".into(), "two".into()]));
}

#[test]
fn a_reply_that_was_not_sent_is_sent_after_a_kill_without_another_turn() {
    let is_up = Arc::new(AtomicBool::new(false));
    let up = is_up.clone();
    let hook = Hook::with_sink(
        Server::new(move |_| Reply::new(if up.load(Ordering::SeqCst) { 200 } else { 502 }, "")),
        json!({}),
    );
    let mut gateway = hook.start();
    hook.say("ann", "hi");
    hook.hear(&mut gateway, "ann", "ok");
    gateway.kill();
    let refused = hook.sink.take_requests();
    is_up.store(true, Ordering::SeqCst);
    hook.settle(&mut hook.start());
    assert_eq!((hook.sink.request(-1).json(), hook.home.model.count()), (refused[0].json(), 1));
}

#[test]
fn sigterm_takes_nothing_new_and_finishes_what_it_has() {
    let hook = Hook::new(json!({}));
    let (held, mut gateway) = (hold(&hook.home), hook.start());
    hook.say("ann", "hi");
    gateway.wait_until("the model's call", |_| hook.home.model.count() == 1);
    let stopping = std::thread::spawn(move || gateway.terminate());
    wait_for("the port to close", || !listening(hook.port));
    drop(held);
    assert_eq!((stopping.join().unwrap().code, hook.heard("ann")), (0, vec!["held".to_owned()]));
}

#[test]
fn a_turn_that_outlasts_the_drain_is_left_for_the_next_start() {
    let hook = Hook::new(json!({}));
    let _held = hold(&hook.home);
    let mut gateway = hook.home.spawn(&[&["gateway", "--drain-seconds", "0"][..], &hook.home.turn_flags()].concat());
    gateway.wait_for_text("listening on");
    hook.say("ann", "hi");
    gateway.wait_until("the model's call", |_| hook.home.model.count() == 1);
    assert!(gateway.terminate().printed().contains("leaving 1 unanswered"));
    hook.hear(&mut hook.start(), "ann", "ok");
}

#[test]
fn an_edit_is_loaded_and_a_broken_one_leaves_the_last_good_core() {
    let hook = Hook::new(json!({}));
    let mut gateway = hook.start();
    hook.home.slot("output", "added", "def process(ctx):\n    ctx.output.send_text('reloaded')");
    assert_eq!(hook.ask("ann", "hi"), "ok\n\nreloaded");
    let good = hook.home.read("agent.yaml");
    hook.home.write("agent.yaml", "agent: [");
    gateway.wait_for_text("last good version");
    assert_eq!(hook.ask("ann", "hi"), "ok\n\nreloaded");

    hook.home.write("agent.yaml", &good);
    let port = free_port();
    hook.home.edit("agent.yaml", |manifest| manifest["channels"]["webhook"]["port"] = port.into());
    gateway.wait_for_text(&format!("listening on http://127.0.0.1:{port}"));
    assert_eq!(Hook { port, ..hook }.ask("ann", "hi"), "ok\n\nreloaded");
}

#[test]
fn a_failing_channel_backs_off_shows_in_health_and_stops_no_other() {
    let (hook, broken) = (Hook::new(json!({})), Server::new(|_| Reply::new(500, "")));
    configure(&hook.home, "telegram", json!({"api_url": broken.url, "bot_token": CANARY}));
    configure(&hook.home, "matrix", json!({"homeserver_url": broken.url}));
    let mut gateway = hook.start();
    gateway.wait_until("a second try", |_| broken.count() >= 2);
    assert_eq!(hook.ask("ann", "hi"), "ok");
    let health = hook.health();
    assert_eq!(
        (health.status, &health.json()["channels"]),
        (503, &json!({"matrix": "failing", "telegram": "failing", "webhook": "up"}))
    );
    let printed = gateway.terminate().printed();
    assert!(printed.contains("demiurge secret set MATRIX_ACCESS_TOKEN") && !printed.contains(CANARY), "{printed}");
}

#[test]
fn a_gateway_for_schedules_alone_serves_health_where_it_is_told() {
    let (home, port) = (Home::new(), free_port());
    schedule(&home, "yearly", json!({}));
    let mut gateway = home.spawn(&[
        "gateway",
        "--provider",
        "fake",
        "--timezone",
        "Asia/Tokyo",
        "--health",
        &format!("127.0.0.1:{port}"),
    ]);
    gateway.wait_for_text("Asia/Tokyo");
    assert_eq!(http(port, "GET /health", &[], "").json()["ok"], true);
    assert!(home.refused(&["gateway", "--provider", "fake"]).contains("already running"));
}

#[test]
fn a_gateway_that_could_do_nothing_says_why_and_exits() {
    let home = Home::new();
    assert!(home.refused(&["gateway", "--provider", "fake"]).contains("nothing to run"));
    configure(&home, "webhook", json!({"port": free_port()}));
    assert!(home.refused(&["gateway", "--provider", "fake"]).contains("DEMIURGE_WEBHOOK_TOKEN"));
}

#[test]
fn health_recovers_by_itself_when_the_store_works_again() {
    let hook = Hook::new(json!({}));
    let mut gateway = hook.start();
    let (store, away) = (hook.home.path.join("runtime/store.redb"), hook.home.path.join("away"));
    std::fs::rename(&store, &away).unwrap();
    assert_eq!((hook.post(json!({"text": "hi"})).status, hook.health().status), (503, 503));
    std::fs::rename(&away, &store).unwrap();
    gateway.wait_until("its health", |_| hook.health().status == 200);
}

#[test]
fn an_edit_during_a_backup_holds_up_neither_turns_nor_sigterm() {
    let hook = Hook::new(json!({}));
    let gateway = hook.start();
    let lock = std::fs::File::create(hook.home.path.join("runtime/packages.lock")).unwrap();
    lock.lock().unwrap();
    hook.home.write("agent/SOUL.md", "Edited.");
    assert_eq!((hook.ask("ann", "hi"), hook.health().status), ("ok".into(), 200));
    assert_eq!(gateway.terminate().code, 0);
}
