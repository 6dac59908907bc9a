//! `demiurge slot run`.

use demiurge_harness::{CANARY, Home, Server, json, tree};
use insta::assert_snapshot;

/// What it printed, without the time that it took.
fn slot_run(home: &Home, args: &[&str]) -> String {
    let said = home.snapshot(&[&["slot", "run"], args].concat());
    let (first, rest) = said.split_once('\n').unwrap();
    format!("{}\n{rest}", first.split(" in ").next().unwrap())
}

#[test]
fn it_shows_what_was_added_sent_and_stored_and_changes_nothing_real() {
    let home = Home::new();
    let code = "
        from pathlib import Path
        def process(ctx):
            ctx.input.add_context('Shout: ' + ctx.input.raw_text.upper())
            ctx.input.notice('noted')
            ctx.state.core.set('seen', 1)
            Path('/core/memory/last.txt').write_text(ctx.input.raw_text)
            print('debugging')
    ";
    home.slot_with("input", "shout", code, json!({"capabilities": ["state.core.write", "fs.write:core/memory"]}));
    let before = tree(&home.path);
    assert_snapshot!(slot_run(&home, &["shout", "hi 世界"]), @r"
    agent/input/shout ok
      system   Shout: HI 世界
      notice   noted
      state    core.seen = 1
      wrote    core/memory/last.txt: hi 世界
      printed  debugging
      used     state.core.write:seen
      used     fs.write:core/memory
    ");
    assert!(tree(&home.path) == before);
}

#[test]
fn a_slot_is_named_by_its_id_its_path_or_its_folder() {
    let home = Home::new();
    for name in [
        "base_output",
        "output/base_output",
        "agent/output/base_output/",
        "home/agents/assistant/agent/output/base_output",
    ] {
        assert_eq!(home.json(&["slot", "run", name, "--response", "done"])["sent"], json!(["done"]), "{name}");
    }
    assert!(home.refused(&["slot", "run", "base_outpt"]).contains("did you mean `base_output`?"));
}

#[test]
fn a_tool_gets_its_arguments() {
    let home = Home::new();
    home.tool("double", "def execute(ctx, args):\n    return str(args['n'] * 2)\n", json!({}));
    assert_eq!(home.json(&["slot", "run", "double", "--arguments", r#"{"n": 21}"#])["content"], "42");
    assert_eq!(home.cli(&["slot", "run", "double", "--arguments", "n=21"]).code, 2);
}

#[test]
fn a_denial_fails_the_run_and_names_the_line_to_add() {
    let home = Home::new();
    home.slot("input", "nosy", "def process(ctx):\n    ctx.state.core.get('x')\n");
    let said = slot_run(&home, &["nosy"]);
    assert!(said.starts_with("agent/input/nosy failed") && said.ends_with("[exit 1]\n"), "{said}");
    assert!(said.contains("line 2") && said.contains("state.core.read"), "{said}");
}

#[test]
fn the_network_and_real_secrets_are_reached_only_when_asked_for() {
    let (mut home, server) = (Home::new(), Server::pong());
    home.env("TOKEN", CANARY);
    let code = format!(
        "import os, urllib.request as u\ndef process(ctx):\n    key = os.environ.get('TOKEN', 'none')\n    \
         ctx.input.add_context(u.urlopen(u.Request('{}', headers={{'X-Key': key}})).read().decode())\n",
        server.url
    );
    let grants = [format!("network.fetch:{}", server.address), format!("secret.use:TOKEN@{}", server.address)];
    home.slot_with("input", "fetch", &code, json!({"capabilities": grants}));
    assert!(home.refused(&["slot", "run", "fetch"]).contains("--network"));
    assert_eq!(server.count(), 0);
    assert_eq!(home.json(&["slot", "run", "fetch", "--network"])["system"], json!(["pong"]));
    assert_eq!(server.request(0).header("x-key"), Some(CANARY));
}
