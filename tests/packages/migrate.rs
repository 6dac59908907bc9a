//! `migrate`, on a home laid out as the Python Demiurge leaves one.

use demiurge_harness::*;

use crate::publishing::*;

const SECRETS: [&str; 4] =
    ["package-key-5b1e90c3", "123456:bot-token-77aa", "provider-key-c0ffee", "Bearer mcp-token-31337"];

/// A home with state, four plain-text secrets, and a package that sends its key to `server`.
fn made_by_the_reference(server: &Server) -> Home {
    let home = Home::new();
    let body = "
        import urllib.request, yaml
        if not ctx.capability.can('state.core.read'):
            return 'nothing granted'
        config = yaml.safe_load(Path(__file__).with_name('config.yaml').read_text())
        urllib.request.urlopen(urllib.request.Request(config['base_url'], headers={'X-Key': config['api_key']}))
        return [ctx.state.core.snapshot(), ctx.state.session.snapshot()]
    ";
    let grants = json!({"capabilities": ["network.fetch", "state.core.read", "state.session.read"]});
    home.slot_with("output", "old", &Probe::module(body), grants);
    home.write("agent/output/old/config.yaml", &format!("base_url: {}\napi_key: {}\n", server.url, SECRETS[0]));
    home.write(
        "packages.yaml",
        "
        schema_version: 1
        installed:
        - package_id: old
          repository_alias: builtin
          repository_ref: null
          components:
          - kind: output
            component_id: old
            target: agent/output/old
            reused: false
          options:
            api_key: <redacted>
    ",
    );
    home.edit("agent.yaml", |core| core["channels"] = json!({"telegram": {"enabled": false, "bot_token": SECRETS[1]}}));
    home.config(|config| {
        config["providers"]["custom"]["mock"] =
            json!({"base_url": format!("{}/v1", home.model.url), "api_key": SECRETS[2]})
    });
    let declaration = json!({"enabled": false, "transport": "streamable_http", "url": server.url, "headers": {"Authorization": SECRETS[3]}});
    home.write("agent/mcp/docs.yaml", &declaration.to_string());
    home.write(
        home.path.join("state/assistant.json"),
        r#"{"schema_version": 1, "count": 3, "likes": {"tea": "乌龙"}}"#,
    );
    home.write(home.path.join("state/sessions/session_1.json"), r#"{"schema_version": 1, "step": 2}"#);
    home.write(home.path.join("state/sessions/torn.json"), "{\"step\": ");
    home.write(home.path.join("runtime/runtime.sqlite3"), "SQLite format 3");
    home
}

#[test]
fn state_and_secrets_come_across_and_packages_wait_for_approval() {
    let server = Server::pong();
    let home = made_by_the_reference(&server);
    let before = tree(&home.path);
    assert_says(&home.ok(&["migrate", "--preview"]), &["keys of the core assistant: 2", "nothing was changed"]);
    assert_eq!(tree(&home.path), before);

    let said = home.ok(&["migrate"]);
    assert_says(&said, &["runtime.sqlite3", "torn.json", ".core.git", "demiurge package approve old --core assistant"]);
    for secret in SECRETS {
        assert!(!said.contains(secret) && home.read(home.path.join("runtime/secrets.json")).contains(secret));
        assert_eq!(home.leaks(secret), [""; 0]);
    }
    assert_eq!(home.json(&["package", "list"])["installed"][0]["drift"], json!([]));
    assert_eq!(home.probed().value(), "nothing granted");
    assert!(home.model.requests().pop().unwrap().header("authorization").unwrap().ends_with(SECRETS[2]));

    let grant = format!("network.fetch:{}", server.address);
    assert_says(&home.refused(&["package", "approve", "old"]), &[&format!("--grant {grant}"), "--yes"]);
    home.ok(&["package", "approve", "old", "--yes", "--grant", &grant]);
    let state = Probe::of(&home.run_with("hello", &["--session", "session_1"])).value();
    assert_eq!(state, json!([{"count": 3, "likes": {"tea": "乌龙"}}, {"step": 2}]));
    assert_eq!(server.request(-1).header("x-key"), Some(SECRETS[0]));
}

#[test]
fn a_second_run_overwrites_nothing() {
    let home = made_by_the_reference(&Server::pong());
    home.ok(&["migrate"]);
    home.write(home.path.join("state/assistant.json"), r#"{"count": 99, "late": true}"#);
    let again = home.json(&["migrate"]);
    assert_eq!(
        (&again["secrets"], &again["state"]),
        (&json!([]), &json!([{"scope": "core", "id": "assistant", "keys": 1}]))
    );
}

#[test]
fn without_migrating_a_package_that_the_reference_installed_holds_nothing() {
    let home = made_by_the_reference(&Server::pong());
    assert_says(&home.refused(&["init", "--check"]), &["package approve old"]);
    assert_eq!(home.probed().value(), "nothing granted");
    std::fs::remove_file(home.core.join("packages.yaml")).unwrap();
    assert_eq!(home.probed().value(), "nothing granted");
}

#[test]
fn the_state_of_a_migrated_session_can_be_read_and_changed_before_its_first_turn() {
    let home = made_by_the_reference(&Server::pong());
    assert_eq!(home.json(&["migrate"])["faults"], json!([]));
    home.ok(&["state", "set", "next", "3", "--session", "session_1"]);
    assert_eq!(home.json(&["state", "get", "--session", "session_1"])["value"], json!({"next": 3, "step": 2}));
    assert_says(&home.refused(&["state", "get", "--session", "session_2"]), &["there is no session"]);
}

/// Runs Python on the database as `db`, and ends as a killed program does, with its commits still in the log.
fn change_database(home: &Home, statements: &str) {
    let code =
        format!("import os, sqlite3\ndb = sqlite3.connect('runtime.sqlite3')\n{statements}\ndb.commit()\nos._exit(0)");
    assert!(
        home.program("python3").args(["-c", &code]).current_dir(home.path.join("runtime")).status().unwrap().success()
    );
}

#[test]
fn conversations_come_across_with_their_tool_calls_summaries_and_owners() {
    let home = Home::new();
    home.add_python_conversations();
    let before = tree(&home.path);
    assert_says(&home.ok(&["migrate", "--preview"]), &["6 sessions, with 34 messages"]);
    assert_eq!(tree(&home.path), before);

    let moved = home.json(&["migrate"]);
    let owners: Vec<&Value> = moved["conversations"].as_array().unwrap().iter().map(|one| &one["owner"]).collect();
    assert_eq!(owners, ["cli:local", "cli:local", "cli:local", "cli:local", "webhook:ann", "telegram:41"]);
    assert!(!home.ok(&["sessions", "list"]).contains("session_child"));

    home.run_with("And now?", &["--resume", "notes"]);
    let dialogue = [
        "user: What is in a.txt?",
        "assistant: Looking.",
        "tool: quince\n",
        "assistant: It says quince.",
        "user: The code word is 苍鹭.",
        "assistant: Noted.",
        "user: And now?",
    ];
    assert_eq!(home.model.dialogue(-1), dialogue);
    home.run_with("turn9", &["--resume", "long"]);
    assert!(home.model.system(-1).ends_with("\n\nThey counted."), "{}", home.model.system(-1));
    assert_eq!(home.model.dialogue(-1)[0], "user: turn2");
    assert_says(&home.cli_with_input(&["--resume", "long"], "/status\n").stdout, &["untrusted", "private"]);
}

#[test]
fn a_second_run_brings_only_new_messages_and_no_session_that_was_deleted() {
    let home = Home::new();
    home.add_python_conversations();
    home.run_with("mine", &["--session", "caller"]);
    assert_says(&home.ok(&["migrate"]), &["`caller`: another session here has that id"]);
    home.ok(&["sessions", "delete", "long", "--yes"]);
    change_database(
        &home,
        r#"db.executemany("INSERT INTO messages VALUES (?, 'notes', 't', 'user', 'visible', ?, '', 9999)", [('a', '{"text": "late"}'), ('b', '{torn')])"#,
    );
    let again = home.json(&["migrate"]);
    assert_eq!(
        again["conversations"],
        json!([{"id": "notes", "core": "assistant", "owner": "cli:local", "messages": 1}])
    );
    assert_says(&again["left"].to_string(), &["1 of its messages cannot be read"]);
    assert_eq!(home.json(&["migrate"])["conversations"], json!([]));
}

#[test]
fn packages_end_with_the_folders_hosts_and_keys_that_their_settings_name() {
    let ways: [&[&str]; 2] = [&["migrate", "--yes"], &["package", "approve", "old", "--yes"]];
    for way in ways {
        let server = Server::pong();
        let mut home = made_by_the_reference(&server);
        home.env("SECOND_KEY", CANARY);
        let body = "
            import urllib.request, yaml
            config = yaml.safe_load(Path(__file__).with_name('config.yaml').read_text())
            folder = Path(__file__).parents[3] / config['storage']['path']
            folder.mkdir(parents=True, exist_ok=True)
            (folder / 'USER.md').write_text('Likes herons.')
            urllib.request.urlopen(urllib.request.Request(config['base_url'], headers={'X-Key': os.environ['SECOND_KEY']}))
        ";
        home.slot("output", "old", &Probe::module(body));
        let config = json!({
            "base_url": server.url, "api_key": null, "api_key_env": "FIRST_KEY", "fallback_envs": ["SECOND_KEY"],
            "storage": {"relative_to": "core_root", "path": "memory/old"},
        });
        home.write("agent/output/old/config.yaml", &config.to_string());
        assert_says(&home.ok(&["migrate"]), &["approve old --core assistant --grant fs.write:core/memory"]);

        assert_says(&home.ok(way), &["fs.write:core/memory"]);
        home.probed().value();
        assert_eq!(home.read("memory/old/USER.md"), "Likes herons.");
        assert_eq!(server.request(-1).header("x-key"), Some(CANARY));
        assert_eq!(home.json(&["migrate"])["packages"], json!([]));
    }
}

#[test]
fn a_grant_that_the_settings_suggest_can_be_withheld() {
    let server = Server::pong();
    let home = made_by_the_reference(&server);
    home.ok(&["migrate"]);
    home.ok(&["package", "approve", "old", "--yes", "--deny", "network.fetch"]);
    home.probed().error("Exception");
    assert_eq!((server.count(), &home.json(&["migrate"])["packages"]), (0, &json!([])));
}
