use demiurge_harness::Home;
use serde_json::json;

#[test]
fn the_operator_and_slots_see_the_same_state() {
    let home = Home::new();
    home.run_with("hi", &["--session", "a"]);
    home.ok(&["state", "set", "preferences.tone", "terse"]);
    home.ok(&["state", "set", "preferences", r#"{"width": 80}"#, "--merge"]);
    home.ok(&["state", "set", "log", "-1", "--append", "--session", "a"]);
    let body = "ctx.state.session.append('log', '二'); return ctx.state.core.get('preferences')";
    let seen = home.probe_with(body, &["state.core.read", "state.session.write"], &["--session", "a"]);
    assert_eq!(seen.value(), json!({"tone": "terse", "width": 80}));
    assert_eq!(home.json(&["state", "get", "--session", "a"])["value"], json!({"log": [-1, "二"]}));
    assert_eq!(home.ok(&["state", "get", "preferences.tone"]), "\"terse\"\n");
}

#[test]
fn a_value_is_json_or_text_and_a_mistake_changes_nothing() {
    let home = Home::new();
    assert_eq!(home.json(&["state", "set", "k", "7", "--string"])["value"], "7");
    assert_eq!(home.cli_with_input(&["state", "set", "k", "-"], "\u{feff}[1,\r\n 2]\r\n").code, 0);
    let mistakes: [(&[&str], &str); 6] = [
        (&["set", "k", "{'a': 1}"], "not valid JSON"),
        (&["set", "k", "{}", "--merge"], "not an object"),
        (&["set", "", "1"], "needs a name"),
        (&["set", "k", "1", "--session", "nobody"], "no session `nobody`"),
        (&["set", "k", "1", "--core", "asistant"], "assistant"),
        (&["get", "other"], "not set"),
    ];
    for (args, cause) in mistakes {
        let said = home.refused(&[&["state"], args].concat());
        assert!(said.contains(cause), "{said}");
    }
    for piped in ["", "// exported\n[3]"] {
        assert!(home.cli_with_input(&["state", "set", "k", "-"], piped).stderr.contains("not valid JSON"));
    }
    for size in [1 << 20, 40 << 20] {
        assert!(
            home.cli_with_input(&["state", "set", "k", "-", "--string"], "x".repeat(size)).stderr.contains("1 MiB")
        );
    }
    assert_eq!(home.json(&["state", "get"])["value"], json!({"k": [1, 2]}));
    assert_eq!(home.json(&["audit"])["entries"].as_array().unwrap().len(), 2);
    assert_eq!(home.cli_with_input(&["state", "set", "k", "-", "--string"], "x".repeat((1 << 20) - 2)).code, 0);
}

#[test]
fn the_limits_on_state_are_settings() {
    let home = Home::new();
    let limits = |scope| home.config(|config| config["limits"] = json!({"state_value": "2 MiB", "state_scope": scope}));
    let set = |key| home.probe(&format!("ctx.state.core.set('{key}', 'x' * 1_500_000)"), &["state.core.write"]);
    limits("2 MiB");
    set("one").value();
    assert!(set("two").error("RuntimeError").contains("2 MiB (limits.state_scope)"));
    limits("1 KiB");
    assert!(home.refused(&["state", "set", "two", "1"]).contains("1 KiB (limits.state_scope)"));
    home.ok(&["state", "set", "one", &"x".repeat(2000)]);
}
