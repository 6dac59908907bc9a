//! The homes in `fixtures/homes`, which every later version has to open with nothing lost.

use std::fs::File;

use demiurge_harness::{Home, repository};
use serde_json::{Value, json};

use crate::rig::Rig;

fn unpacked(name: &str) -> Home {
    let home = Home::empty();
    let file = File::open(repository(&format!("fixtures/homes/{name}.tar.zst"))).unwrap();
    tar::Archive::new(zstd::Decoder::new(file).unwrap()).unpack(&home.path).unwrap();
    home
}

#[test]
fn a_home_of_format_1_opens_whole() {
    assert_is_whole(unpacked("format-1"));
}

#[test]
fn a_home_with_a_chained_audit_and_a_reminder_opens_whole() {
    let home = unpacked("format-1-chained");
    let head = "18e35ef46825a99a5b8f6becba1765e3c5e90d9a941c78966e3932d0c28516b7";
    assert_eq!(home.json(&["audit", "verify", "--head", head])["given_head"], 8);
    let reminder = &home.json(&["schedule", "list"])["reminders"][0];
    assert_eq!([&reminder["id"], &reminder["sender"]], ["tea", "webhook:person"]);
    assert_eq!(home.json(&["trust", "list"])["folders"][0]["path"], "/tmp/example/workspace");
    assert!(home.ok(&["package", "lock"]).contains("SHA256:akop/FCW2nNrmm6zk6qhYF1L6DRecJa4UuQgOH0KaRw"));

    let Rig { home, .. } = Rig::around(home);
    let chat = home.cli_with_input(&["--session", "coding"], "/diff\nGo on.\n").printed();
    assert!(chat.contains("+A plan.") && chat.contains("noted"), "{chat}");
    assert_eq!(home.model.request(-1).json()["model"], "small");
    assert!(home.model.dialogue(-1).contains(&"assistant: Written.".into()));
}

#[test]
fn a_backup_of_format_1_restores_whole() {
    let home = Home::empty();
    home.ok(&["restore", repository("fixtures/homes/backup-1.tar.zst").to_str().unwrap()]);
    assert_is_whole(home);
}

fn assert_is_whole(home: Home) {
    let sessions = home.json(&["sessions", "list", "--children"])["sessions"].clone();
    let export = |session: &Value| home.json(&["sessions", "export", session["id"].as_str().unwrap()]);
    let exports: Vec<_> = sessions.as_array().unwrap().iter().map(export).collect();
    let [unanswered, _unsent, person, scheduled, child, tasks, weekly] = &exports[..] else { panic!("{sessions}") };
    assert_eq!(unanswered["turns"][0]["status"], "interrupted");
    assert_eq!(person["summary"], json!({"text": "Noted.", "through": 2}));
    assert_eq!(child["session"]["parent"], "tasks");
    assert_eq!(tasks["tasks"][0]["status"], "succeeded");
    assert_eq!(weekly["todos"], json!([{"text": "Water the plants", "done": false}]));
    assert_eq!(weekly["state"], json!({"turns": ["x"]}));
    let attachment = weekly["messages"][0]["attachments"][0]["path"].as_str().unwrap();
    assert_eq!(home.read(home.path.join(attachment)), "A note.\n");

    assert!(home.ok(&["trace", "--session", "tasks"]).contains("Count to three."));
    assert_eq!(home.json(&["state", "get"])["value"], json!({"preferences": {"tone": "terse"}}));
    let usage = home.json(&["usage", "--since", "2000-01-01"]);
    assert_eq!([&usage["total"], &usage["components"][0], &usage["senders"][0]].map(|sum| &sum["total"]), [46_353; 3]);
    assert_eq!(home.json(&["audit", "--denied"])["entries"][0]["target"], "touch x");
    assert!(home.json(&["audit", "verify"])["unchained"].as_u64() > Some(0));
    assert_eq!(home.json(&["schedule", "runs", "leap"])[0]["session_id"], scheduled["session"]["id"]);
    assert!(home.ok(&["secret", "list"]).contains("EXAMPLE_KEY"));
    assert!(home.ok(&["core", "versions"]).contains("Install package builtin/memory_basic"));
    assert!(home.ok(&["inspect", "--json"]).contains("builtin/memory_basic"));
    home.ok(&["init", "--check"]);

    let rig = Rig::around(home);
    assert!(rig.home.run_with("Go on.", &["--session", "weekly"]).sent().contains(&("notice", "tally 7")));
    assert_eq!(rig.home.model.messages(-1).iter().filter(|message| message["role"] == "tool").count(), 2);

    let (mut gateway, mut replies) = (rig.start(), Vec::new());
    gateway.wait_until("what the killed gateway owed", |_| {
        replies.extend(rig.take_replies().into_iter().map(|reply| (reply["reply_to"].clone(), reply["text"].clone())));
        replies.contains(&(json!("unsent"), json!("Noted."))) && replies.contains(&(json!("unanswered"), json!("ok")))
    });
    rig.ask(&mut gateway, "Fourth.");
    assert!(rig.home.model.dialogue(-1).contains(&"user: Third.".into()));
}
