//! The packages of the Python Demiurge 0.8.0, unchanged. These need its checkout, so they run only when asked:
//!
//! `DEMIURGE_REFERENCE=path/to/checkout cargo test --test packages -- --ignored`

use demiurge_harness::*;

use crate::publishing::*;
use crate::services::{brave_search, openai_transcriptions, search};

fn with_reference() -> Home {
    let (home, checkout) = (Home::new(), std::env::var("DEMIURGE_REFERENCE").expect("DEMIURGE_REFERENCE is not set"));
    home.ok(&["package", "repo", "add", &checkout, "--subdir", "package-repository", "--alias", "reference"]);
    home
}

/// Installs a package that calls a service, with its key, and points it at `server` and nowhere else.
fn install_against(home: &Home, id: &str, server: &Server, path: &str, flags: &[&str]) {
    let (key, host) = (format!("api_key={CANARY}"), format!("network.fetch:{}", server.address));
    let narrowed = ["--option", &key, "--deny", "network.fetch", "--grant", &host];
    home.install(&format!("reference/{id}"), &[&narrowed, flags].concat());
    home.edit(format!("agent/lib/{id}/config.yaml"), |config| {
        config["base_url"] = json!(format!("{}{path}", server.url))
    });
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn all_nineteen_install_load_and_uninstall() {
    let home = with_reference();
    let (listed, before) = (home.json(&["package", "list", "--repo", "reference"]), tree(home.path.join("agents")));
    let packages = listed["packages"].as_array().unwrap();
    assert_eq!(packages.len(), 19);
    for id in packages.iter().map(|package| package["id"].as_str().unwrap()) {
        let every_part: &[&str] =
            if id.starts_with("tts_") { &["--option", "mode=summary", "--option", "enable_tool=true"] } else { &[] };
        home.install(&format!("reference/{id}"), every_part);
        home.ok(&["init", "--check"]);
        home.ok(&["build"]);
        home.ok(&["package", "uninstall", id]);
        assert!(tree(home.path.join("agents")) == before, "{id} left something behind");
    }
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn memory_basic_works_once_it_has_the_grant_that_its_denial_names() {
    let home = with_reference();
    home.install("reference/memory_basic", &[]);
    let save = || {
        home.model.call("memory", json!({"target": "user", "action": "add", "content": "Likes herons."})).say("Noted.");
        home.run("Remember").printed + &home.model.tool_result()
    };
    assert_says(&save(), &["demiurge package approve memory_basic --core assistant --grant", "fs.write:core/memory"]);
    home.ok(&["package", "approve", "memory_basic", "--yes", "--grant", "fs.write:core/memory"]);
    save();
    home.run("Hi");
    assert_says(&home.model.system(-1), &["Likes herons."]);
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn web_search_brave_searches() {
    let (home, server) = (with_reference(), brave_search());
    install_against(&home, "web_search_brave", &server, "/res/v1/web/search", &[]);
    assert_says(&search(&home, json!({"query": "heron"})), &["https://example.com/herons"]);
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn stt_openai_transcribes() {
    let (home, server) = (with_reference(), openai_transcriptions());
    install_against(&home, "stt_openai", &server, "/v1", &[]);
    home.edit("agent/lib/stt_openai/config.yaml", |config| config["model"] = json!("whisper-1"));
    let file = home.write(home.workspace.join("voice.ogg"), "OggS");
    let turn = home.run_with("Listen", &["--attach", file.to_str().unwrap()]);
    assert!(home.model.dialogue(-1).concat().contains("Buy milk."), "{}", turn.printed);
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn tts_openai_speaks_a_summary_made_by_its_child_core() {
    let (home, server) =
        (with_reference(), Server::new(|_| Reply::ok("ID3 audio").header("content-type", "audio/mpeg")));
    install_against(&home, "tts_openai", &server, "/v1", &["--option", "mode=summary"]);
    assert_says(
        &home.run("Speak").printed,
        &["demiurge package approve tts_openai --core assistant --grant", "fs.write"],
    );
    home.ok(&["package", "approve", "tts_openai", "--yes", "--grant", "fs.write:workspace/.demiurge-tts"]);
    home.model.say("A long answer.").say("In short.");
    let turn = home.run("Speak");
    assert!(turn.deliveries.iter().any(|delivery| !delivery.artifacts.is_empty()), "{}", turn.printed);
    let request = server.request(-1);
    assert_eq!(
        (&request.json()["input"], request.header("authorization")),
        (&json!("In short."), Some(&*format!("Bearer {CANARY}")))
    );
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn the_packages_that_need_no_service_work_as_they_are() {
    let home = with_reference();
    home.install("reference/context_reseed", &["--option", "mode=auto"]);
    home.install("reference/conversation_style", &[]);
    home.install("reference/self_learning_skills", &["--option", "interval=1"]);
    let turn = home.run("The code name is heron.");
    assert!(turn.slots.iter().all(|slot| slot.status == "ok") && !turn.printed.contains("failed"), "{}", turn.printed);
    assert!(home.model.tools(-1).contains(&"skill_manage".into()) && home.read("context/reseed.md").contains("heron"));
}

#[test]
#[ignore = "needs a checkout of the Python Demiurge"]
fn memory_honcho_names_the_library_that_it_lacks() {
    let (home, server) = (with_reference(), Server::pong());
    let flags = [
        "--option",
        &format!("base_url={}", server.url),
        "--option",
        "api_key=unused-key",
        "--grant",
        "fs.write:core/memory",
    ];
    assert_says(&home.install("reference/memory_honcho", &flags), &["honcho-ai"]);
    home.model.call("honcho_search", json!({"query": "tea"})).say("Done.");
    assert!(home.run_with("Hi", &["--approve", "honcho_search"]).ok);
    assert_says(&home.model.tool_result(), &["honcho-ai"]);
}
