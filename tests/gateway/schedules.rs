//! The scheduler, its commands and the `schedule_manage` tool.

use std::time::SystemTime;

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;

/// Puts the home in a zone whose next minute starts `seconds` from now, so that a test need not wait for a real one.
fn next_minute_in(home: &mut Home, seconds: i64) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    home.env("TZ", format!("TEST+0:00:{:02}", (now + seconds).rem_euclid(60)));
}

fn runs(home: &Home, id: &str) -> Vec<Value> {
    home.json(&["schedule", "runs", id, "--json"]).as_array().unwrap().clone()
}

fn by_hand<'a>(home: &'a Home, id: &'a str) -> Vec<&'a str> {
    [&["schedule", "run", id][..], &home.turn_flags()].concat()
}

#[test]
fn a_time_that_daylight_saving_skips_or_repeats_is_due_once() {
    let home = Home::new();
    for (cron, after, due) in [
        ("30 2 * * *", "2027-03-13T12:00:00Z", ["2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"]),
        ("30 1 * * *", "2027-11-07", ["2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"]),
        ("30 1 * * *", "2027-11-07T01:10:00-05:00", ["2027-11-08T01:30:00-05:00", "2027-11-09T01:30:00-05:00"]),
    ] {
        schedule(&home, "night", json!({"schedule": cron}));
        let args = ["schedule", "next", "night", "--timezone", "America/New_York", "--after", after, "--count", "2"];
        assert_eq!(home.json(&[&args[..], &["--json"]].concat()), json!(due));
        assert!(home.ok(&args).contains("America/New_York"));
    }
}

#[test]
fn a_bad_schedule_is_named_and_does_not_stop_a_good_one_from_firing() {
    let mut hook = Hook::new(json!({}));
    schedule(
        &hook.home,
        "often",
        json!({"schedule": "* * * * *", "delivery": {"mode": "webhook", "target": "status"}}),
    );
    schedule(&hook.home, "never", json!({"schedule": "0 0 30 2 *"}));
    schedule(&hook.home, "off", json!({"schedule": "* * * * *", "enabled": false}));
    assert!(hook.home.cli(&["schedule", "list"]).stderr.contains("never.yaml"));
    assert!(hook.home.refused(&["schedule", "next", "never"]).contains("never comes"));
    assert!(hook.home.refused(&["schedule", "next", "oftn"]).contains("did you mean `often`"));

    next_minute_in(&mut hook.home, 4);
    let mut gateway = hook.start();
    hook.hear(&mut gateway, "status", "ok");
    assert!(gateway.terminate().printed().contains("never.yaml"));
    let mut all = runs(&hook.home, "often");
    assert!(all.windows(2).all(|pair| pair[0]["due"] != pair[1]["due"]), "{all:?}");
    let run = all.pop().unwrap();
    assert!(run["status"] == "succeeded" && run["due"].is_string(), "{run}");
    assert!(runs(&hook.home, "off").is_empty());
}

#[test]
fn a_run_that_a_kill_cut_short_is_run_again_and_never_beside_another() {
    let mut hook = Hook::new(json!({}));
    schedule(
        &hook.home,
        "often",
        json!({"schedule": "* * * * *", "delivery": {"mode": "webhook", "target": "status"}}),
    );
    next_minute_in(&mut hook.home, 3);
    let (_held, mut gateway) = (hold(&hook.home), hook.start());
    gateway.wait_until("the run", |_| hook.home.model.count() == 1);
    assert_eq!(runs(&hook.home, "often")[0]["status"], "running");
    assert!(hook.home.refused(&by_hand(&hook.home, "often")).contains("never overlap"));
    gateway.kill();
    assert_eq!(runs(&hook.home, "often")[0]["status"], "interrupted");

    // An edit to the prompt does not lose the run either.
    hook.home.edit("agent/schedules/often.yaml", |schedule| schedule["prompt"] = "Edited.".into());
    hook.hear(&mut hook.start(), "status", "ok");
    let all = runs(&hook.home, "often");
    let [.., again, cut_short] = &all[..] else { panic!("{all:?}") };
    assert_eq!((&again["status"], &again["due"]), (&json!("succeeded"), &cut_short["due"]));
    assert_eq!(hook.home.model.dialogue(1), ["user: Edited."]);
}

#[test]
fn every_run_has_a_new_session_and_the_schedules_own_slots() {
    let home = Home::new();
    home.write(
        "agent/output/digest/module.py",
        "def process(ctx):\n    ctx.output.send_text('digest: ' + ctx.output.response_text)",
    );
    home.write("agent/output/digest/slot.yaml", "description: Digest.");
    schedule(&home, "daily", json!({"modules": {"output": ["digest"]}}));
    for _ in 0..2 {
        assert_eq!(home.ok(&by_hand(&home, "daily")), "digest: ok\n");
        assert_eq!(home.model.dialogue(-1), ["user: Summarize."]);
    }
    assert_eq!(home.json(&["schedule", "list", "--json"])["schedules"][0]["last_run"]["number"], 2);
}

#[test]
fn tools_are_approved_for_one_schedule_only() {
    let home = Home::new();
    home.edit("agent.yaml", |manifest| manifest["approval"]["schedules"] = json!({"trusted": ["write_file"]}));
    for id in ["trusted", "other"] {
        schedule(&home, id, json!({}));
    }
    for (id, status) in [("trusted", "succeeded"), ("other", "needs_user")] {
        home.model.call("write_file", json!({"path": id, "content": "x"}));
        home.cli(&by_hand(&home, id));
        assert_eq!(
            (&runs(&home, id)[0]["status"], home.workspace.join(id).exists()),
            (&json!(status), id == "trusted")
        );
    }
}

#[test]
fn a_reply_that_the_target_refuses_fails_the_run() {
    let hook = Hook::with_sink(Server::new(|_| Reply::new(410, "")), json!({}));
    schedule(&hook.home, "daily", json!({"delivery": {"mode": "webhook", "target": "status"}}));
    assert!(hook.home.refused(&by_hand(&hook.home, "daily")).contains("410"));
    assert_eq!(runs(&hook.home, "daily")[0]["status"], "undelivered");
}

fn manage(home: &Home, arguments: Value) -> String {
    home.model.call("schedule_manage", arguments);
    home.run_with("do it", &["--approve", "schedule_manage"]);
    home.model.tool_result()
}

fn managing_home() -> Home {
    let home = Home::new();
    home.edit("agent.yaml", |manifest| {
        manifest["tools"] = json!({"toolsets": ["schedule"]});
        manifest["capabilities"]["defaults"]["schedule.manage"] = json!({});
    });
    home
}

#[test]
fn the_model_creates_changes_and_deletes_a_schedule() {
    let home = managing_home();
    let prompt = "Check the build.\ndelivery: {mode: webhook}";
    manage(&home, json!({"action": "create", "schedule": "0 9 * * 1-5", "prompt": prompt}));
    let (id, file) = ("check-the-build-delivery", "agent/schedules/check-the-build-delivery.yaml");
    assert_eq!(home.yaml(file), json!({"enabled": true, "schedule": "0 9 * * 1-5", "prompt": prompt}));

    home.write(file, &format!("# mine\n{}", home.read(file)));
    assert!(manage(&home, json!({"action": "update", "schedule_id": id, "schedule": "61 * * * *"})).contains("cron"));
    manage(&home, json!({"action": "disable", "schedule_id": id}));
    assert!(home.read(file).starts_with("# mine\nenabled: false"));
    assert!(manage(&home, json!({"action": "list"})).contains("0 9 * * 1-5"));
    manage(&home, json!({"action": "delete", "schedule_id": id}));
    assert!(!home.core.join(file).exists());
}

#[test]
fn the_model_cannot_write_elsewhere_or_take_over_approved_tools() {
    let home = managing_home();
    schedule(&home, "trusted", json!({}));
    home.edit("agent.yaml", |manifest| manifest["approval"]["schedules"] = json!({"trusted": ["schedule_manage"]}));
    let before = tree(&home.core);
    let create = json!({"action": "create", "schedule_id": "../../agent", "schedule": "* * * * *", "prompt": "x"});
    assert!(manage(&home, create).contains("cannot be a schedule_id"));
    assert!(manage(&home, json!({"action": "update", "schedule_id": "trusted", "prompt": "x"})).contains("only they"));
    assert_eq!(tree(&home.core), before);

    let rule = json!({"sender": "schedule:trusted", "tool": "terminal", "policy": "auto"});
    home.edit("agent.yaml", |manifest| manifest["approval"] = json!({"rules": [rule]}));
    assert!(manage(&home, json!({"action": "update", "schedule_id": "trusted", "prompt": "x"})).contains("only they"));
}

#[test]
fn a_run_under_a_clock_that_was_ahead_does_not_stop_the_schedule() {
    use demiurge_store::schedule_log::{CLAIMS, Claim};

    let mut hook = Hook::new(json!({}));
    let delivery = json!({"mode": "webhook", "target": "status"});
    schedule(&hook.home, "often", json!({"schedule": "* * * * *", "delivery": delivery}));
    hook.home.run("makes the store");
    let through = "2099-01-01T00:00:00Z".parse().unwrap();
    let claim = Claim { schedule: "often".into(), cron: "* * * * *".into(), through, unfinished: None };
    let store = demiurge_store::Store::open(hook.home.path.join("runtime/store.redb")).unwrap();
    store.write_blocking(move |tx| tx.put(CLAIMS, ("assistant", "often"), &claim)).unwrap();
    next_minute_in(&mut hook.home, 4);
    let mut gateway = hook.start();
    hook.hear(&mut gateway, "status", "ok");
    assert_holds(&gateway.printed(), &["2099", "the clock is or was wrong"]);
}
