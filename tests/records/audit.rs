use demiurge_harness::{CANARY, Home, Running, Server};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::column;

#[test]
fn the_audit_says_who_did_or_was_denied_what_in_which_turn() {
    let home = Home::new();
    let code = r#"
        def process(ctx):
            ctx.state.session.set("mine", 1)
            ctx.state.session.set("theirs\n2026-01-01 00:00:00  allowed", 1)
    "#;
    home.slot_with("input", "nosy", code, json!({"capabilities": ["state.session.write:mine"]}));
    home.model.call("tools_list", json!({}));
    let turn = home.run_with("hi", &["--session", "a"]);
    home.ok(&["state", "set", "k", "1"]);

    let denied = home.json(&["audit", "--denied"])["entries"].clone();
    assert_eq!(column(&denied, "component"), ["agent/input/nosy"]);
    assert_eq!((&denied[0]["turn"], &denied[0]["sender"]), (&json!(turn.turn_id), &json!("cli:local")));
    assert!(denied[0]["action"].as_str().unwrap().starts_with("state.session.write"), "{denied}");
    assert!(!home.ok(&["audit"]).lines().any(|line| line.trim_start().starts_with("2026-01-01")));

    let components = |flags: &[&str]| column(&home.json(&[&["audit"], flags].concat())["entries"], "component");
    assert_eq!(components(&["--action", "tool.call"]), ["model"]);
    assert_eq!(components(&["--component", "nosy", "--target", "theirs"]), ["agent/input/nosy"]);
    assert_eq!(components(&["--sender", "cli", "--since", "1h", "-n", "2"]), ["model", "operator"]);
    assert_eq!(components(&["--turn", &turn.turn_id]), components(&["--session", "a"]));
    for nothing in [["--sender", "slack"], ["--session", "b"], ["--core", "other"], ["--until", "1h"]] {
        assert!(components(&nothing).is_empty(), "{nothing:?}");
    }
    assert_eq!(home.json(&["audit", "-n", "1"])["more"], true);
}

fn entries(home: &Home, action: &str) -> Value {
    home.json(&["audit", "--action", action, "-n", "1000"])["entries"].clone()
}

fn head(home: &Home) -> String {
    home.json(&["audit", "verify"])["head"].as_str().unwrap().into()
}

#[test]
fn administration_is_audited_without_the_secrets_that_it_handles() {
    let home = Home::new();
    assert_eq!(home.cli_with_input(&["secret", "set", "WEATHER_KEY"], CANARY).code, 0);
    home.ok(&["secret", "remove", "WEATHER_KEY"]);
    home.ok(&["approvals", "add", "--tool", "terminal", "--policy", "deny"]);
    home.ok(&["approvals", "remove", "1"]);
    home.write("agent/SOUL.md", "Be brief.");
    home.run("saves the edit");
    home.ok(&["core", "rollback"]);
    home.ok(&["backup", "copy.tar.zst"]);

    let all = entries(&home, "");
    let expected =
        ["secret.set", "secret.remove", "rule.add", "rule.remove", "core.save", "core.switch", "home.backup"];
    assert_eq!(column(&all, "action"), expected);
    assert_eq!(all[0]["target"], "WEATHER_KEY");
    assert!(all[4]["detail"].as_str().unwrap().contains("SOUL.md") && !all.to_string().contains(CANARY), "{all}");
}

#[test]
fn the_entries_of_requests_add_up_to_all_that_was_sent() {
    let (home, server) = (Home::new(), Server::pong());
    let code = format!(
        "import urllib.request\nfor _ in range(150):\n    urllib.request.urlopen('{}/in', data=b'x' * 10_000).read()",
        server.url
    );
    home.probe(&code, &[&format!("network.fetch:{}", server.address)]).value();
    let sent = column(&entries(&home, "network.fetch"), "bytes_sent");
    let sent: Vec<u64> = sent.iter().map(|bytes| bytes.as_u64().unwrap()).collect();
    assert!((10_000..10_300).contains(&sent[0]) && sent.len() < 150, "{sent:?}");
    assert_eq!(sent.iter().sum::<u64>(), 150 * sent[0]);
}

#[test]
fn a_head_verifies_across_a_restore_and_not_once_the_store_is_swapped() {
    let home = Home::new();
    home.ok(&["state", "set", "k", "1"]);
    let (store, earlier) = (home.path.join("runtime/store.redb"), home.root.join("earlier.redb"));
    std::fs::copy(&store, &earlier).unwrap();
    let backed_up = head(&home);
    home.ok(&["backup", "copy.tar.zst"]);
    home.ok(&["state", "set", "k", "2"]);
    let kept = head(&home);
    home.ok(&["restore", "copy.tar.zst", "--yes"]);
    home.ok(&["audit", "verify", "--head", &format!(" {}\r\n", kept.to_uppercase())]);

    let elsewhere = Home::empty();
    elsewhere.ok(&["restore", home.root.join("copy.tar.zst").to_str().unwrap()]);
    elsewhere.ok(&["audit", "verify", "--head", &backed_up]);

    std::fs::copy(&earlier, &store).unwrap();
    assert!(home.refused(&["audit", "verify", "--head", &kept]).contains("changed or cut off"));
    assert!(home.refused(&["audit", "verify", "--head", "abc"]).contains("64 hexadecimal digits"));
}

fn lines(follower: &mut Running, count: usize) -> Vec<String> {
    follower.wait_until("entries", |follower| follower.printed().matches('\n').count() >= count);
    follower.printed().lines().map(Into::into).collect()
}

#[test]
fn a_shipper_gets_lines_that_it_can_check_itself_and_goes_on_where_it_stopped() {
    let home = Home::new();
    home.ok(&["state", "set", "first", "1"]);
    let mut follower = home.spawn(&["audit", "--follow", "--json"]);
    lines(&mut follower, 1);
    home.ok(&["state", "set", "第二\n\u{1b}[2J", "2"]);
    let mut previous = hex::encode(Sha256::digest(""));
    for line in lines(&mut follower, 2) {
        let entry: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(entry["previous"], previous);
        previous = hex::encode(Sha256::digest(format!("{}}}", line.rsplit_once(r#","hash":"#).unwrap().0)));
        assert!(entry["hash"] == previous && line.is_ascii(), "{line}");
    }
    drop(follower);
    assert_eq!(previous, head(&home));

    home.ok(&["state", "set", "third", "3"]);
    let resumed = lines(&mut home.spawn(&["audit", "--follow", "--json", "--after", &previous]), 1);
    assert!(resumed.len() == 1 && resumed[0].contains("third"), "{resumed:?}");
    assert!(home.refused(&["audit", "--follow", "--after", &"0".repeat(64)]).contains("no entry has the hash"));
}
