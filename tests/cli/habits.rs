//! What people bring from other agents: `/model`, `/retry`, `/clear`, `/context`, `/usage`, `--continue`, `@path` and pipes.

use demiurge_harness::{CANARY, Home, Output, Reply, Step, Value, json};

fn chat(home: &Home, input: &str) -> String {
    home.cli_with_input(&[&["--session", "s"][..], &home.turn_flags()].concat(), input).printed()
}

fn run(home: &Home, words: &[&str], input: &str) -> Output {
    home.cli_with_input(&[&home.turn_flags()[..], &["run"], words].concat(), input)
}

fn models(home: &Home) -> Vec<Value> {
    home.model.requests().iter().map(|request| request.json()["model"].clone()).collect()
}

#[test]
fn model_changes_the_conversations_model_until_it_is_set_back() {
    let home = Home::new();
    let printed = chat(&home, "one\n/model other\ntwo\n/model nowhere x\n/new\nthree\n/model default\nfour\n");
    assert_eq!(models(&home), ["m", "other", "other", "m"]);
    assert!(printed.contains("now uses other from mock") && printed.contains("nowhere"), "{printed}");
}

#[test]
fn a_resumed_session_keeps_its_model_unless_the_command_line_names_one() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["model"] = json!({"provider": "mock", "model_name": "usual"}));
    chat(&home, "/model other\none\n");
    home.ok(&["run", "--resume", "s", "two"]);
    home.ok(&["run", "--resume", "s", "--model", "named", "three"]);
    home.ok(&["run", "four"]);
    assert_eq!(models(&home), ["other", "other", "named", "usual"]);
}

#[test]
fn retry_sends_the_last_message_in_place_of_its_turn() {
    let home = Home::new();
    assert!(chat(&home, "/retry\n").contains("no message"));
    home.slot("input", "hint", "def process(ctx):\n    ctx.input.add_context('A hint.', role='user')");
    home.model.say("first").say("poor").then(Step::custom(|_| Reply::new(400, "no"))).say("better");
    assert!(chat(&home, "one\ntwo\n/retry\n/retry\nthree\n").contains("better"));
    assert_eq!(home.model.messages(1), home.model.messages(3));
    let dialogue = home.model.dialogue(-1).concat();
    assert!(dialogue.matches("two").count() == 1 && !dialogue.contains("poor"), "{dialogue}");
    assert!(home.ok(&["sessions", "export", "s"]).contains("poor"));
}

#[test]
fn retry_sends_the_files_again() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), "quince");
    chat(&home, "read @a.txt\n/retry\n");
    let dialogue = home.model.dialogue(-1);
    assert_eq!((home.model.count(), dialogue.len(), dialogue[0].matches("quince").count()), (2, 1, 1), "{dialogue:?}");
}

#[test]
fn clear_starts_a_session_and_continue_resumes_the_latest() {
    let home = Home::new();
    assert!(home.run_with("early", &["--continue"]).error.contains("no session"));
    chat(&home, "one\n/clear\ntwo\n");
    home.run_with("to another core", &["--core", "evolver"]);
    home.run_with("three", &["--continue"]);
    assert_eq!(home.model.dialogue(-1), ["user: two", "assistant: ok", "user: three"]);
    home.cli_with_input(&[&["-c"][..], &home.turn_flags()].concat(), "four\n");
    assert_eq!(home.model.dialogue(-1).len(), 5);
    assert_eq!(home.cli(&["run", "--continue", "--session", "s", "x"]).code, 2);
}

#[test]
fn a_core_keeps_its_own_command_of_a_newer_name() {
    let home = Home::new();
    home.write("agent/commands/model/command.yaml", "description: Mine.");
    home.write("agent/commands/model/module.py", "def run(ctx, text):\n    return 'my own ' + text");
    assert!(chat(&home, "/model x\n").contains("my own x"));
}

#[test]
fn context_shows_what_fills_the_window_and_calls_no_model() {
    let home = Home::new();
    let printed = chat(&home, &format!("{}\n/context\n", "x".repeat(30_000)));
    for part in ["of the 100,000 tokens", "System prompt", "Tools (", "History (1 turn): 10,0", "Free: "] {
        assert!(printed.contains(part), "{part} is not in {printed}");
    }
    assert_eq!(home.model.count(), 1);
}

#[test]
fn usage_gives_a_cost_only_where_a_price_is_known() {
    let home = Home::new();
    assert!(chat(&home, "/usage\n").contains("no tokens yet"));
    home.run("in another session");
    let printed = chat(&home, "one\ntwo\n/usage\n");
    assert!(printed.contains("20 in and 10 out, in 2 calls") && !printed.contains('$'), "{printed}");
    home.config(|config| config["providers"]["prices"] = json!({"m": {"input": 100_000, "output": 50_000}}));
    assert!(chat(&home, "/usage\n").contains("$2.50"));
    let printed = chat(&home, "/model gpt-4o-2024-08-06\nthree\n/model gpt-4o-pro\nfour\n/usage\n");
    assert!(printed.contains("$0.0001") && printed.matches("not known").count() == 1, "{printed}");
}

#[test]
fn a_mention_sends_a_file_or_a_folders_names_and_only_from_the_workspace() {
    let home = Home::new();
    home.write(home.workspace.join("my notes.txt"), "quince");
    home.write(home.workspace.join("src/main.py"), "medlar");
    let outside = home.write(home.root.join("outside.txt"), "damson");
    std::os::unix::fs::symlink(outside, home.workspace.join("link.txt")).unwrap();

    chat(&home, "Compare @\"my notes.txt\" with @src/main.py, and ask @ann or a@b.test.\n");
    let said = home.model.dialogue(-1).concat();
    assert!(said.contains("quince") && said.contains("medlar") && said.contains("@ann"), "{said}");

    let turn = home.run("See @src, @../outside.txt, @link.txt and @gone.txt");
    let said = home.model.dialogue(-1).concat();
    assert!(said.contains("main.py") && !said.contains("medlar") && !said.contains("damson"), "{said}");
    assert!(turn.printed.matches("outside the workspace").count() == 2 && turn.printed.contains("no such file"));

    run(&home, &["review", "-"], "a stranger wrote @src/main.py");
    assert!(!home.model.dialogue(-1).concat().contains("medlar"));
}

#[test]
fn a_mention_sends_nothing_that_may_hold_credentials_or_is_denied() {
    let mut home = Home::new();
    for name in [".env", "hr/pay.txt", "key.txt"] {
        home.write(home.workspace.join(name), CANARY);
    }
    home.write(home.workspace.join("open.txt"), "quince");
    std::os::unix::fs::symlink(home.workspace.join(".env"), home.workspace.join("link.txt")).unwrap();
    let policy = home.write(home.root.join("policy.yaml"), "deny: ['fs.read:workspace/hr']");
    home.env("DEMIURGE_POLICY", policy);
    home.edit("agent.yaml", |core| core["approval"]["rules"] = json!([{"path": "key.txt", "policy": "deny"}]));

    let printed = home.run("See @.env @link.txt @hr/pay.txt @hr @key.txt @open.txt").printed;
    let said = home.model.dialogue(-1).concat();
    assert!(said.contains("quince") && !said.contains(CANARY) && !said.contains("files in hr"), "{said}");
    let warned = ["may hold credentials", "in the policy", "rule 1"].map(|words| printed.matches(words).count());
    assert_eq!(warned, [2, 2, 1], "{printed}");

    home.ok(&["run", "--provider", "mock", "--model", "m", "See @home/config.yaml"]);
    assert!(!home.model.dialogue(-1).concat().contains("base_url"));
}

#[test]
fn tab_completes_a_mention_and_clear_empties_the_screen() {
    let home = Home::new();
    home.write(home.workspace.join("src/main.py"), "medlar");
    home.model.say("Seen.");
    let terminal = home.terminal(&home.turn_flags());
    terminal.wait_until("the prompt", |screen| screen.ends_with("\n›"));
    terminal.press("read @sr\t").wait_for("@src/");
    terminal.press("m\t").wait_for("@src/main.py");
    terminal.press("\r").wait_until("the reply", |screen| screen.contains("Seen.") && screen.ends_with("\n›"));
    assert!(home.model.dialogue(-1).concat().contains("medlar"));
    assert!(!terminal.press("/clear\r").wait_for("new session").contains("Seen."));
}

#[test]
fn a_dash_among_the_words_adds_standard_input_in_its_place() {
    let home = Home::new();
    assert_eq!(run(&home, &["review", "this", "-", "briefly"], "+quince\n").stderr, "");
    assert_eq!(home.model.dialogue(-1), ["user: review this\n\n+quince\n\nbriefly"]);
    assert!(run(&home, &["review", "-"], "").stderr.contains("was empty"));
}

#[test]
fn piped_input_that_is_not_read_is_pointed_out_and_never_waited_for() {
    let home = Home::new();
    assert!(run(&home, &["review"], "+quince\n").stderr.contains("standard input was not read"));
    assert_eq!(home.model.dialogue(-1), ["user: review"]);
    assert_eq!(run(&home, &["review"], "").stderr, "");
}

#[test]
fn the_report_has_the_models_tool_calls_and_the_tokens() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), "quince");
    let write = json!({"path": "b.txt", "content": "x"});
    home.model.call("read_file", json!({"path": "a.txt"})).call("write_file", write.clone());
    home.model.then(Step::Calls(vec![("read_file".into(), "{torn".into())]));
    let report = run(&home, &["--json", "go"], "").json();
    let calls = json!([
        {"name": "read_file", "arguments": {"path": "a.txt"}, "verdict": "allowed", "is_error": false},
        {"name": "write_file", "arguments": write, "verdict": "refused", "is_error": true},
        {"name": "read_file", "arguments": "{torn", "verdict": "invalid", "is_error": true},
    ]);
    assert_eq!(report["tool_calls"], calls);
    assert_eq!(report["usage"], json!({"input": 40, "output": 20, "cache_read": 0, "cache_write": 0}));
    assert_eq!(run(&home, &["--json", "--resume", "none", "go"], "").json()["tool_calls"], json!([]));
}
