//! The chat, read line by line from a pipe.

use demiurge_harness::{Home, Output, Reply, Running, Step, json, wait_for};
use insta::assert_snapshot;

fn chat(home: &Home, input: &str) -> Output {
    home.cli_with_input(&home.turn_flags(), input)
}

#[test]
fn each_line_is_a_turn_of_one_session_until_exit() {
    let home = Home::new();
    home.model.say("first").say("second");
    assert_snapshot!(chat(&home, "\u{feff}one\r\n\n/etc/hosts 是什么\n/EXIT\nnever sent\n"), @r"
    first
    second
    ");
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: first", "user: /etc/hosts 是什么"]);
}

#[test]
fn the_first_chat_makes_the_home() {
    let output = Home::empty().cli_with_input(&["--provider", "fake", "--workspace", "workspace"], "hello");
    assert_snapshot!(output, @"[fake] hello");
}

#[test]
fn new_and_resume_switch_the_session() {
    let home = Home::new();
    home.run_with("earlier", &["--session", "notes"]);
    chat(&home, "one\n/new\ntwo\n/resume notes\nthree\n");
    assert_eq!(home.model.dialogue(-2), ["user: two"]);
    assert_eq!(home.model.dialogue(-1), ["user: earlier", "assistant: ok", "user: three"]);
}

#[test]
fn help_lists_every_command_and_each_one_answers() {
    let home = Home::new();
    let help = chat(&home, "/help\n").stdout;
    for command in ["/help", "/status", "/new", "/sessions", "/resume", "/tools", "/skills", "/compact", "/exit"] {
        assert!(help.contains(command), "{command} is not in:\n{help}");
    }
    let output = chat(&home, "/status\n/sessions\n/tools\n/skills\n/compact\n/tool-display full\n/busy queue\n");
    assert!(output.code == 0 && output.stdout.contains("read_file") && output.stdout.contains("mock"), "{output}");
    assert_eq!(home.model.count(), 0);
}

#[test]
fn a_misspelt_command_is_not_sent_to_the_model() {
    let home = Home::new();
    assert_snapshot!(chat(&home, "/stauts\n"), @r"
    [stderr]
    error: there is no command /stauts
    hint: did you mean /status?
    [exit 1]
    ");
    assert_eq!(home.model.count(), 0);
}

#[test]
fn a_failed_turn_is_shown_and_the_chat_goes_on() {
    let home = Home::new();
    home.model.then(Step::custom(|_| Reply::json(json!({"error": {"message": "no such model"}})).status(400)));
    let output = chat(&home, "one\ntwo\n");
    assert!(output.code == 1 && output.stdout == "ok\n" && output.stderr.contains("no such model"), "{output}");
}

#[test]
fn a_later_line_cannot_answer_an_approval() {
    let home = Home::new();
    home.model.call("write_file", json!({"path": "a.txt", "content": "x"}));
    let output = chat(&home, "write it\ny\n");
    assert!(output.stderr.contains("--approve write_file"), "{output}");
    assert!(!home.workspace.join("a.txt").exists());
}

#[test]
fn an_attachment_goes_with_the_next_message_only() {
    let home = Home::new();
    home.write(home.root.join("my notes.txt"), "text");
    home.slot("input", "count", "def process(ctx):\n    ctx.input.notice(f'{len(ctx.input.attachments)} attached')\n");
    assert_eq!(chat(&home, "/attach 'my notes.txt'\none\ntwo\n").stderr, "1 attached\n0 attached\n");
}

#[test]
fn an_edit_takes_effect_in_the_next_turn() {
    let home = Home::new();
    let mut chat = home.spawn(&home.turn_flags());
    chat.send("one\n");
    chat.wait_for_text("ok");
    home.slot("output", "sign", "def process(ctx):\n    ctx.output.send_text('signed')\n");
    chat.send("two\n");
    assert_eq!(chat.finish().stdout, "ok\nok\nsigned\n");
}

#[test]
fn trace_draws_the_sessions_last_turn() {
    let output = chat(&Home::new(), "hello\n/trace\n");
    assert!(output.code == 0 && output.stdout.contains("base_output"), "{output}");
}

#[test]
fn ending_the_chat_from_outside_stops_the_commands_that_it_started() {
    let home = Home::new();
    let command = "echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 300";
    home.model.call("terminal", json!({"command": command, "background": true}));
    let mut chat = home.spawn(&[&home.turn_flags()[..], &["--approve", "terminal"]].concat());
    chat.send("go\n");
    chat.wait_until("the command", |chat| chat.printed().contains("ok") && home.workspace.join("pid").exists());
    let pid = home.read(home.workspace.join("pid"));
    let is_running = || Running::start(home.program("sh").args(["-c", &format!("kill -0 {pid}")])).finish().code == 0;
    assert!(is_running());
    chat.terminate();
    wait_for("the command to be stopped", || !is_running());
}
