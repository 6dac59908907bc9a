//! From a new home to a model that answers.

use demiurge_harness::{CANARY, Home, Reply, Server, Step, json, tree};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn status_creates_nothing() {
    let home = Home::empty();
    assert!(home.ok(&["setup", "status"]).contains("not created yet"));
    assert_eq!(
        home.json(&["setup", "providers", "list"])["providers"]["openai"]["api_key_source"],
        "env:OPENAI_API_KEY (missing)"
    );
    assert!(!home.path.exists());
}

#[test]
fn a_custom_provider_is_added_tested_chosen_and_removed() {
    let home = Home::empty();
    let add = format!(
        "setup providers add My_Local --base-url {}/v1/ --api-key {CANARY} --write-env --set-default",
        home.model.url
    );
    let mut printed = home.ok(&words(&add));
    printed += &home.ok(&words("setup providers test my-local --model m"));
    assert_eq!(home.model.request(-1).header("authorization"), Some(&*format!("Bearer {CANARY}")));

    home.ok(&words("setup model set --core assistant --provider my-local --model small"));
    assert_eq!(home.ok(&["run", "hello"]).trim(), "ok");
    assert_eq!(home.model.request(-1).json()["model"], "small");
    let status = home.json(&["setup", "status"]);
    assert_eq!(
        (&status["core_model"]["provider"], &status["core_model"]["model"]),
        (&json!("my-local"), &json!("small"))
    );
    assert_eq!(status["providers"]["my-local"]["api_key_source"], "env:MY_LOCAL_API_KEY");
    let config = home.read(home.path.join("config.yaml"));
    assert!(!format!("{printed}{status}{config}").contains(CANARY));
    assert!(config.starts_with('#') && home.read("agent.yaml").contains('#'), "comments are kept");

    assert_eq!(home.json(&words("setup providers remove my-local"))["default_provider"], json!(null));
    assert!(home.refused(&["run", "hello"]).contains("there is no provider `my-local`"));
}

#[test]
fn the_test_of_a_provider_has_its_model_call_a_tool() {
    let home = Home::new();
    let test = words("setup providers test mock --model m");
    home.model.call("echo", json!({"word": "ok"})).say("It said ok.");
    let report = home.json(&test);
    assert_eq!((&report["tool_call"], &report["response"]), (&json!(true), &json!("It said ok.")));
    assert_eq!(home.model.tool_result(), "ok");
    assert!(home.cli(&test).printed().contains("did not call the tool"));

    let refusal = json!({"error": {"message": "To use function tools, use /v1/responses"}});
    home.model.then(Step::custom(|_| Reply::json(refusal).status(400)));
    assert!(home.refused(&test).contains("`api_mode` to openai-responses"));
}

#[test]
fn an_address_for_an_id_that_a_preset_has_since_taken_still_adds_a_custom_provider() {
    let home = Home::new();
    let kind = |line| home.json(&words(line))["profile"]["type"].clone();
    assert_eq!(kind("setup providers add groq --base-url http://127.0.0.1:1/v1 --api-key-env MY_KEY"), "custom");
    assert_eq!(kind("setup providers edit groq --api-mode openai-responses"), "custom");
    assert_eq!(kind("setup providers add xai --preset xai --base-url http://127.0.0.1:1/v1"), "builtin");
}

#[test]
fn the_servers_models_are_listed_and_offered_by_the_wizard() {
    let home = Home::empty();
    let server = Server::new(|_| Reply::json(json!({"data": [{"id": "small"}, {"id": "large"}]})));
    let terminal = home.terminal(&["setup"]);
    let address = format!("{}/v1\r", server.url);
    let answers = [("Ollama", "kk\r"), ("Address", &address), ("Another model", "j\r"), ("test message", "n\r")];
    for (question, answer) in answers {
        terminal.wait_for(question);
        terminal.press(answer);
    }
    let (code, screen) = terminal.finish();
    assert!(code == 0 && screen.contains("uses small from ollama"), "{screen}");
    assert_eq!(home.ok(&words("setup providers models ollama")), "large\nsmall\n");
}

#[test]
fn an_edit_changes_only_what_it_names() {
    let home = Home::new();
    let profile = &home.json(&words("setup providers edit mock --api-mode anthropic-messages"))["profile"];
    assert_eq!((&profile["api_mode"], &profile["api_key_env"]), (&json!("anthropic-messages"), &json!("MOCK_KEY")));
}

#[test]
fn a_preset_takes_its_key_from_dot_env_and_shows_a_refusal_without_it() {
    let home = Home::empty();
    let error =
        json!({"type": "error", "error": {"type": "authentication_error", "message": format!("{CANARY} is revoked")}});
    let server = Server::new(move |_| Reply::json(error.clone()).status(401));
    home.ok(&words(&format!(
        "setup providers add anthropic --preset anthropic --base-url {}/v1 --api-key {CANARY} --write-env",
        server.url
    )));
    let said = home.refused(&words("run --provider anthropic --model m hello"));
    assert!(said.contains("[key] is revoked") && !said.contains(CANARY), "{said}");
    assert_eq!((&*server.request(0).path, server.request(0).header("x-api-key")), ("/v1/messages", Some(CANARY)));
}

#[test]
fn a_wrong_call_says_why_and_changes_nothing() {
    let home = Home::new();
    let before = tree(&home.path);
    let calls = [
        ("providers add opnai", "did you mean `openai`"),
        ("providers add local --base-url localhost:8080", "not an http:// or https:// address"),
        ("providers add fake --base-url http://localhost", "taken by a built-in one"),
        ("providers add openai --api-key k", "add --write-env"),
        ("providers add work --preset openai", "the same as the provider's id"),
        ("providers edit mock --api-key-env sk-123", "the name of a variable"),
        ("providers set-default nope", "there is no provider `nope`"),
        ("model set --core assistnt --provider fake --model m", "assistant"),
        ("timezone set Asia/Shanghi", "did you mean `Asia/Shanghai`"),
    ];
    for (call, expected) in calls {
        let said = home.refused(&words(&format!("setup {call}")));
        assert!(said.contains(expected), "{call}: {said}");
    }
    assert!(home.refused(&["setup"]).contains("setup providers add"));
    assert!(tree(&home.path) == before);
}

#[test]
fn the_time_zone_is_set_and_cleared() {
    let home = Home::new();
    assert_eq!(home.json(&words("setup timezone set asia/shanghai"))["runtime_timezone"], "Asia/Shanghai");
    assert!(home.json(&["setup", "status"])["runtime_local_now"].as_str().unwrap().ends_with("+08:00"));
    assert_eq!(home.json(&words("setup timezone clear"))["runtime_timezone_source"], "the system");
}

#[test]
fn the_wizard_leads_to_a_model_that_answers() {
    let home = Home::empty();
    home.model.then(Step::text("all is well"));
    let terminal = home.terminal(&["setup"]);
    let address = format!("{}/v1\r", home.model.url);
    let key = format!("{CANARY}\r");
    let answers = [
        ("Another server", "k\r"),
        ("A name", "\r"),
        ("Address", &address),
        ("anthropic-messages", "\r"),
        ("API key", &key),
        ("Model", "m\r"),
        ("test message", "\r"),
    ];
    for (question, answer) in answers {
        terminal.wait_for(question);
        terminal.press(answer);
    }
    let (code, screen) = terminal.finish();
    assert!(code == 0 && screen.contains("all is well"), "{screen}");
    assert_eq!(home.ok(&["run", "hello"]).trim(), "ok");
    assert_eq!(home.model.request(-1).header("authorization"), Some(&*format!("Bearer {CANARY}")));
}
