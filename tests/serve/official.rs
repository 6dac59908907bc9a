//! Each protocol with its official Python SDK on the other side. `.ci/real-clients` installs them.

use demiurge_harness::{CANARY, Home, Reply, Running, Step, Value, free_port, json, listening, repository};

use crate::mcp::shop;
use crate::openai::Api;

fn python(home: &Home, args: &[&str]) -> Running {
    let installed = std::env::var("DEMIURGE_TEST_CLIENTS").expect("run this through .ci/real-clients");
    Running::start(
        home.program(format!("{installed}/bin/python")).args(args).env("TOKEN", CANARY).current_dir(&home.workspace),
    )
}

#[test]
#[ignore = "needs .ci/real-clients"]
fn the_openai_client_completes_streams_and_reads_each_refusal() {
    let Api { home, port, .. } = &Api::start(|_| {});
    home.model.say("plain").then(Step::trickle(["in ", "pieces"].map(String::from).into_iter()));
    home.model.say("a dot").say("five").say("noted").say("noted again");
    home.model.then(Step::custom(|_| Reply::new(400, "the provider says no")));

    let (client, address) = (repository("fixtures/clients/openai_client.py"), format!("http://127.0.0.1:{port}/v1"));
    let seen = python(home, &[client.to_str().unwrap(), &address]).finish().json();
    assert_eq!((&seen["model"], &seen["plain"]), (&json!("assistant"), &json!(["plain", "stop", 15])));
    assert_eq!(seen["streamed"], json!(["in pieces", "stop", 15]));
    let refusals = json!([
        ["AuthenticationError", null],
        ["NotFoundError", "model"],
        ["BadRequestError", "n"],
        ["BadRequestError", "tools"],
        ["InternalServerError", null],
    ]);
    assert_eq!(seen["refusals"], refusals);
    assert!(home.model.system(0).contains("Be brief."));
    assert!(home.model.request(2).text().contains("data:image/png;base64,"));
    assert_eq!([0, 3, 5].map(|request| home.model.dialogue(request).len()), [3; 3]);
    assert_eq!(home.model.count(), 7, "the client repeated the turn that failed");
}

#[test]
#[ignore = "needs .ci/real-clients"]
fn the_acp_client_holds_approves_cancels_and_loads_a_conversation() {
    let home = Home::new();
    std::fs::copy(repository("fixtures/mcp/scripted_server.py"), home.workspace.join("server.py")).unwrap();
    home.write(home.workspace.join("plan.json"), r#"{"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}"#);
    home.model.call("write_file", json!({"path": "a.txt", "content": "x"})).say("Written.");
    home.model.call("write_file", json!({"path": "b.txt", "content": "y"}));
    home.model.call("shop__look", json!({})).say("Seen.").say("Going on.");

    let (client, agent) = (repository("fixtures/clients/acp_client.py"), home.command(&["acp"]));
    let interpreter = home.admit_python("python3");
    let agent = [agent.get_program()].into_iter().chain(agent.get_args()).map(|word| word.to_str().unwrap());
    let words =
        [client.to_str().unwrap(), &interpreter].into_iter().chain(agent).chain(["--provider", "mock", "--model", "m"]);
    let expected = json!({
        "can_load": true,
        "has_status": true,
        "write": ["end_turn", "Written.", 1, "completed"],
        "diff": [home.workspace.join("a.txt"), null, "x"],
        "command": ["end_turn", true],
        "cancelled": "cancelled",
        "served": ["end_turn", 2],
        "replayed": [true, true],
        "resumed": "end_turn",
    });
    assert_eq!(python(&home, &Vec::from_iter(words)).finish().json(), expected);
    assert_eq!(["a.txt", "b.txt", "seen.json"].map(|name| home.workspace.join(name).exists()), [true, false, true]);
    assert!(home.model.dialogue(-1).concat().contains("Written."));
}

#[test]
#[ignore = "needs .ci/real-clients"]
fn the_mcp_client_calls_and_approves_in_each_revision_over_each_transport() {
    let home = shop();
    home.write("agent/skills/haiku/SKILL.md", "Use three lines.\n");
    let (_server, port) = crate::mcp_http::serve(&home);
    for flags in [&[][..], &["--http", &port.to_string()]] {
        let entry = home.ok(&[&["mcp", "serve", "--print-config"], flags].concat());
        for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
            let client = repository("fixtures/clients/mcp_client.py");
            let expected = json!({"revision": revision, "tools": ["add", "careful", "count"], "add": "42", "careful": "42", "questions": 1, "prompt": "Use three lines."});
            assert_eq!(python(&home, &[client.to_str().unwrap(), &entry, mode]).finish().json(), expected);
        }
    }
}

#[test]
#[ignore = "needs .ci/real-clients"]
fn the_mcp_sdks_server_is_signed_in_to_and_gives_its_tools_resources_and_prompts() {
    let (home, port) = (Home::new(), free_port());
    let mut server = python(&home, &[repository("fixtures/mcp/oauth_server.py").to_str().unwrap(), &port.to_string()]);
    server.wait_until("the port", |_| listening(port));
    let declared = json!({"transport": "streamable_http", "url": format!("http://127.0.0.1:{port}/mcp"), "approval_policy": "auto"});
    home.write("agent/mcp/notes.yaml", &declared.to_string());
    home.edit("agent.yaml", |core| {
        for grant in ["mcp.connect:notes", "mcp.call:notes"] {
            core["capabilities"]["defaults"][grant] = json!({});
        }
    });
    assert!(home.ok(&["mcp", "list"]).contains("demiurge mcp login notes"));

    let mut login = home.spawn(&["mcp", "login", "notes"]);
    login.wait_for_text("/authorize");
    let page = login.printed().lines().find(|line| line.starts_with("http")).unwrap().to_owned();
    let browser =
        python(&home, &["-c", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])", &page]).finish();
    assert_eq!((browser.code, login.finish().code), (0, 0), "{browser}");

    let told = |tool: &str, arguments: Value| {
        home.model.call(tool, arguments);
        assert!(home.run("go").ok);
        home.model.tool_result()
    };
    assert_eq!(told("notes__revoke", json!({})), "revoked in 2026-07-28");
    assert!(told("notes__list_resources", json!({})).contains("note://{name}"));
    assert!(told("notes__read_resource", json!({"uri": "note://plan"})).contains("The note plan."));
    assert_eq!(told("notes__get_prompt", json!({"name": "review", "arguments": {"topic": "tea"}})), "Review tea.");
    assert_eq!(server.printed().matches("refreshed").count(), 1);
}
