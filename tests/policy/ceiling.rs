//! What each field of the policy takes from a home, whatever that grants, sets or is started with.

use demiurge_harness::*;

use crate::{assert_has, bound_key, told, under};

fn fetch(url: &str) -> String {
    format!("import urllib.request\nreturn urllib.request.urlopen({url:?}).status")
}

#[test]
fn no_grant_or_redirect_reaches_a_host_that_the_policy_leaves_out() {
    let (mut home, other) = (Home::new(), Server::pong());
    let elsewhere = other.url.clone();
    let listed = Server::new(move |request| match request.path.as_str() {
        "/away" => Reply::new(302, "").header("location", &elsewhere),
        _ => Reply::ok("here"),
    });
    under(&mut home, json!({"network": [listed.address]}));
    let grants = [&listed, &other].map(|server| format!("network.fetch:{}", server.address));
    let grants = grants.each_ref().map(String::as_str);
    assert_eq!(home.probe(&fetch(&listed.url), &grants).value(), 200);
    for url in [other.url.clone(), format!("{}/away", listed.url)] {
        assert_has(&home.probe(&fetch(&url), &grants).message, &["`network` in the policy", "policy.yaml"]);
    }
    home.edit("agent.yaml", |core| {
        grants.iter().for_each(|grant| core["capabilities"]["defaults"][*grant] = json!({}));
        core["approval"]["rules"] = json!([{"tool": "web_extract", "policy": "auto"}]);
    });
    assert_has(&told(&home, "web_extract", json!({"url": listed.url})), &["here"]);
    for url in [other.url.clone(), format!("{}/away", listed.url)] {
        assert_has(&told(&home, "web_extract", json!({"url": url})), &["in the policy"]);
    }
    assert_eq!(other.count(), 0);
}

#[test]
fn a_denied_capability_is_gone_from_code_and_from_the_model() {
    let mut home = Home::new();
    home.env("KEY", CANARY);
    assert_eq!(bound_key(&home), CANARY);
    under(&mut home, json!({"deny": ["secret.bind", "state.core.write", "fs.write", "terminal.exec"]}));
    home.edit("agent.yaml", |core| core["approval"]["rules"] = json!([{"policy": "auto"}]));
    assert_eq!(bound_key(&home), Value::Null);
    let state = home.probe("ctx.state.core.set('a', 1)", &["state.core.write"]);
    assert_has(&state.message, &["`state.core.write` under `deny` in the policy"]);
    let file = home.workspace.join("made");
    assert!(!home.probe(&format!("open({file:?}, 'w')"), &["fs.write"]).raised.is_empty());
    for (tool, arguments) in
        [("write_file", json!({"path": "made", "content": "x"})), ("terminal", json!({"command": "touch made"}))]
    {
        assert_has(&told(&home, tool, arguments), &["under `deny` in the policy"]);
        assert!(!home.model.tools(-1).contains(&tool.to_owned()));
    }
    assert!(!file.exists());
}

#[test]
fn a_denied_folder_is_closed_to_every_way_of_reading() {
    let mut home = Home::new();
    let file = home.write(home.workspace.join("private/note"), CANARY);
    home.write(home.workspace.join("open"), "for all");
    under(&mut home, json!({"deny": ["fs.read:workspace/private"]}));
    assert_eq!(told(&home, "read_file", json!({"path": "open"})), "for all");
    for (tool, arguments) in [
        ("read_file", json!({"path": "private/note"})),
        ("search_files", json!({"query": "canary"})),
        ("run_python", json!({"code": format!("print(open({file:?}).read())")})),
        ("terminal", json!({"command": "cat private/note"})),
        ("terminal", json!({"command": "cat $(echo private)/note"})),
    ] {
        let said = told(&home, tool, arguments);
        assert!(!said.contains(CANARY), "{tool}: {said}");
    }
    assert!(!home.probe(&format!("return open({file:?}).read()"), &["fs.read"]).raised.is_empty());
}

#[test]
fn a_floor_asks_a_person_whatever_the_rules_and_flags_say() {
    let mut home = Home::new();
    home.edit("agent.yaml", |core| core["approval"]["rules"] = json!([{"tool": "write_file", "policy": "auto"}]));
    under(&mut home, json!({"approval": {"tools": {"write_file": "prompt"}}}));
    let said = told(&home, "write_file", json!({"path": "made", "content": "x"}));
    assert!(!home.workspace.join("made").exists(), "{said}");
    assert_has(&said, &["policy"]);
}

#[test]
fn a_limit_stops_at_its_ceiling_and_a_lower_one_is_kept() {
    let mut home = Home::new();
    home.config(|config| config["limits"] = json!({"call_timeout_seconds": 500, "inbound_message": "1 KiB"}));
    under(&mut home, json!({"limits": {"call_timeout_seconds": 1, "inbound_message": "1 MiB"}}));
    home.slot_with("output", "slow", "import time\ndef process(ctx): time.sleep(400)", json!({"timeout_seconds": 500}));
    assert_has(&home.run("go").slot("slow").error, &["1 s", "policy"]);
    assert_has(&home.refused(&["run", "--provider", "fake", &"x".repeat(2000)]), &["limits.inbound_message"]);
}

#[test]
fn only_a_listed_provider_is_sent_anything() {
    let (mut home, other) = (Home::new(), Server::pong());
    let address = home.model.url.clone();
    under(&mut home, json!({"providers": [address, "openai"]}));
    home.env("OPENAI_API_KEY", "key").config(|config| {
        config["providers"]["custom"]["other"] = json!({"base_url": other.url, "api_mode": "openai-chat"});
        config["providers"]["builtin"]["openai"] = json!({"base_url": other.url});
    });
    assert!(home.run("hello").ok);
    for provider in ["other", "openai", "fake"] {
        let refusal = home.refused(&["run", "--provider", provider, "--model", "m", "hello"]);
        assert_has(&refusal, &["not listed under `providers` in the policy"]);
    }
    for command in ["test", "models"] {
        assert_has(&home.refused(&["setup", "providers", command, "other"]), &["in the policy"]);
    }
    assert_eq!(other.count(), 0);
}

#[test]
fn a_restore_brings_back_nothing_that_the_policy_denies() {
    let mut home = Home::new();
    home.env("KEY", CANARY);
    assert_eq!(bound_key(&home), CANARY);
    home.write(home.path.join(".env"), "DEMIURGE_POLICY=/dev/null\n");
    home.ok(&["backup", "before.tar.zst", "--with-secrets"]);
    under(&mut home, json!({"deny": ["secret.bind"]}));
    home.ok(&["restore", "before.tar.zst", "--yes"]);
    assert_eq!(Probe::of(&home.run("hello")).value(), Value::Null);
}

#[test]
fn inspect_and_doctor_show_what_is_taken_away() {
    let mut home = Home::new();
    let grants = json!({"capabilities": ["secret.bind:KEY", "network.fetch", "state.core.read"]});
    home.slot_with("output", "note", "def process(ctx): pass", grants);
    home.config(|config| config["confinement"] = json!({"read": ["/usr/share"], "network": ["b.example"]}));
    assert_eq!(home.json(&["inspect"])["policy"], Value::Null);
    let policy = json!({
        "deny": ["secret.bind", "terminal.exec"], "network": ["a.example"], "limits": {"child_depth": 0},
        "confinement": {"read": []},
    });
    under(&mut home, policy);
    let losses = [
        "agent/output/note loses secret.bind:KEY",
        "agent/output/note loses part of network.fetch",
        "the model loses terminal.exec",
        "limits.child_depth loses all above 0",
        "confinement.network loses network.fetch:b.example",
        "confinement.read loses the folder /usr/share",
    ];
    for command in ["inspect", "doctor"] {
        let shown = home.cli(&[command]).printed();
        assert_has(&shown, &losses);
        assert!(!shown.contains("loses state.core.read"));
    }
    assert_eq!(home.json(&["inspect"])["policy"]["takes_away"][0]["from"], "agent/output/note");
}

#[test]
fn a_preview_says_what_the_package_would_lose() {
    let mut home = Home::new();
    under(&mut home, json!({"network": []}));
    let preview = home.ok(&["package", "install", "web_search_brave", "--preview"]);
    assert_has(&preview, &["It loses network.fetch:api.search.brave.com"]);
}

#[test]
fn a_sync_a_repository_and_a_library_that_the_policy_stops_are_audited() {
    let (source, mut home, index) = (Home::new(), Home::new(), Server::pong());
    let lock = source.root.join("demiurge.lock").display().to_string();
    source.ok(&["package", "install", "context_reseed"]);
    source.ok(&["package", "lock", "--output", &lock]);
    under(&mut home, json!({"packages": {"repositories": [], "indexes": []}}));
    for (action, command) in [
        ("package.sync", &["package", "sync", lock.as_str(), "--yes"][..]),
        ("repository.add", &["package", "repo", "add", "workspace"]),
        ("library.install", &["deps", "add", "quince", "--index-url", index.url.as_str()]),
    ] {
        home.refused(command);
        assert_has(&crate::audited(&home, action).concat(), &["is not listed under"]);
    }
    assert_eq!(home.json(&["audit", "--denied"])["entries"].as_array().unwrap().len(), 3);
}
