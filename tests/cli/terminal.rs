//! The chat at a terminal, judged by what is on the screen.

use std::sync::mpsc::{self, Sender};

use demiurge_harness::{Home, Step, Terminal, json, wait_for};
use insta::assert_snapshot;

fn open(home: &Home, flags: &[&str]) -> Terminal {
    let terminal = home.terminal(&[&home.turn_flags()[..], flags].concat());
    at_prompt(&terminal, "/help");
    terminal
}

/// Waits for an empty prompt below `text`, and gives the conversation: all that is under the greeting.
#[track_caller]
fn at_prompt(terminal: &Terminal, text: &str) -> String {
    let screen = terminal.wait_until(text, |screen| screen.contains(text) && screen.ends_with("\n›"));
    screen.split_once("\n\n").unwrap().1.to_owned()
}

/// The model's next reply is whatever is sent here, and ends when this is dropped.
fn dictate(home: &Home) -> Sender<&'static str> {
    let (pieces, dictated) = mpsc::channel::<&str>();
    home.model.then(Step::trickle(dictated.into_iter().map(str::to_owned)));
    pieces
}

#[test]
fn replies_are_laid_out_and_chinese_wraps_at_the_edge() {
    let home = Home::new();
    home.model.say(&format!("**要点**\n\n- {}\n- `code`", "汉字".repeat(25)));
    let terminal = open(&home, &[]);
    terminal.press("你好吗\x7f\r");
    assert_snapshot!(at_prompt(&terminal, "code"), @r"
    › 你好

    要点

    • 汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉字汉
      字汉字汉字汉字汉字汉字
    • code

    ›
    ");
    terminal.press("\x04");
    let (code, screen) = terminal.finish();
    assert!(code == 0 && screen.contains("--resume"), "{screen}");
}

#[test]
fn a_tools_display_policy_sets_how_much_of_its_call_is_shown() {
    let home = Home::new();
    for policy in ["quiet", "full"] {
        let code = format!("def execute(ctx, args):\n    return '{policy} one\\n{policy} two'");
        home.tool(policy, &code, json!({"approval_policy": "auto", "display_policy": policy}));
        home.model.call(policy, json!({}));
    }
    home.model.say("Done.");
    let terminal = open(&home, &[]);
    terminal.press("go\r");
    let screen = at_prompt(&terminal, "Done.");
    assert!(screen.contains("full two") && !screen.contains("quiet"), "{screen}");
}

#[test]
fn the_draft_is_replaced_by_what_the_output_slots_send() {
    let home = Home::new();
    home.slot("output", "base_output", "def process(ctx):\n    ctx.output.send_text('redacted')\n");
    let (reply, terminal) = (dictate(&home), open(&home, &[]));
    terminal.press("tell me\r");
    reply.send("a draft\n\nof two").unwrap();
    terminal.wait_for("a draft\n\nof two");
    drop(reply);
    assert_eq!(at_prompt(&terminal, "redacted"), "› tell me\n\nredacted\n\n›");
}

#[test]
fn ctrl_c_cancels_a_turn_and_twice_at_the_prompt_leaves() {
    let home = Home::new();
    let (reply, terminal) = (dictate(&home), open(&home, &[]));
    terminal.press("go\r");
    reply.send("partial").unwrap();
    terminal.wait_for("partial");
    terminal.press("\x03");
    assert_eq!(at_prompt(&terminal, "Cancelled."), "› go\n\nCancelled.\n\n›");
    terminal.press("again\r");
    at_prompt(&terminal, "\nok\n");
    terminal.press("\x03");
    at_prompt(&terminal, "again to leave");
    terminal.press("\x03");
    assert_eq!(terminal.finish().0, 0);
}

#[test]
fn a_line_entered_during_a_turn_interrupts_it_or_waits() {
    let home = Home::new();
    let (first, terminal) = (dictate(&home), open(&home, &[]));
    let second = dictate(&home);
    terminal.press("one\r");
    first.send("draft one").unwrap();
    terminal.wait_for("draft one");
    terminal.press("two\r");
    second.send("reply two").unwrap();
    terminal.wait_for("reply two");
    terminal.press("/queue three\r").wait_for("next: /queue three");
    drop(second);
    assert_eq!(
        at_prompt(&terminal, "\nok\n"),
        "› one\n\nCancelled.\n\n› two\n\nreply two\n\n› /queue three\n\nok\n\n›"
    );
}

#[test]
fn an_approval_shows_the_diff_and_ignores_what_was_typed_before_it() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), "old\n");
    let (release, released) = mpsc::channel::<()>();
    home.model.then(Step::custom(move |request| {
        let _ = released.recv();
        Step::call("write_file", json!({"path": "a.txt", "content": "new\n"})).reply(request)
    }));
    let terminal = open(&home, &[]);
    terminal.press("change it\r").wait_for("Thinking");
    terminal.press("y").wait_for("› y");
    drop(release);
    let screen = terminal.wait_for("Allow?");
    assert!(screen.contains("write_file, asked by the model") && screen.contains("│ -old\n│ +new"), "{screen}");
    terminal.press("\r").wait_until("the question again", |screen| screen.matches("Allow?").count() == 2);
    assert_eq!(home.read(home.workspace.join("a.txt")), "old\n");
    terminal.press("y\r").wait_until("the reply", |screen| screen.ends_with("ok\n\n› y"));
    assert_eq!(home.read(home.workspace.join("a.txt")), "new\n");
}

#[test]
fn an_approval_shows_the_whole_command_and_a_refusal_reaches_the_model() {
    let home = Home::new();
    home.model.call("terminal", json!({"command": "touch made #\r\x1b[2Kls"}));
    let terminal = open(&home, &[]);
    let screen = terminal.press("run it\r").wait_for("Allow?");
    assert!(screen.contains(r"│ $ touch made #\r\u{1b}[2Kls"), "{screen}");
    terminal.press("n\r");
    assert!(at_prompt(&terminal, "\nok\n").contains("✗ terminal"));
    assert!(!home.workspace.join("made").exists() && !home.model.tool_result().is_empty());
}

#[test]
fn a_question_is_answered_by_number() {
    let home = Home::new();
    home.model.call("clarify", json!({"question": "Which tea?", "choices": ["green", "乌龙"]}));
    let terminal = open(&home, &[]);
    let screen = terminal.press("tea\r").wait_until("the prompt", |screen| screen.ends_with("\n?"));
    assert!(screen.contains("Which tea?\n  1. green\n  2. 乌龙"), "{screen}");
    terminal.press("2\r");
    at_prompt(&terminal, "\nok\n");
    assert!(home.model.tool_result().contains("乌龙"));
}

#[test]
fn tab_completes_a_command_and_history_outlives_the_chat() {
    let home = Home::new();
    home.ok(&["slot", "new", "command", "weather"]);
    let terminal = open(&home, &["--session", "notes"]);
    terminal.press("/stat\t").wait_for("› /status");
    terminal.press("\x15/wea\t").wait_for("› /weather");
    terminal.press("\x15remember me\r");
    at_prompt(&terminal, "\nok\n");
    terminal.press("\x04");
    terminal.finish();

    let terminal = open(&home, &["--resume", "notes"]);
    assert_eq!(at_prompt(&terminal, "ok"), "› remember me\n\nok\n\n›");
    terminal.press("\x1b[A").wait_until("the earlier line", |screen| screen.ends_with("ok\n\n› remember me"));
}

#[test]
fn a_finished_background_task_is_taken_up_and_the_half_typed_line_is_kept() {
    let home = Home::new();
    let command = "until [ -e go ]; do sleep 0.05; done; echo baked";
    home.model.call("terminal", json!({"command": command, "background": true})).say("started").say("it is done");
    let terminal = open(&home, &["--approve", "terminal"]);
    terminal.press("bake\r");
    at_prompt(&terminal, "\nstarted\n");
    terminal.press("half a li").wait_for("› half a li");
    home.write(home.workspace.join("go"), "");
    let screen = terminal.wait_until("the news", |screen| screen.ends_with("it is done\n\n› half a li"));
    assert_eq!(screen.matches("half a li").count(), 1, "{screen}");
    wait_for("the report", || home.model.count() == 3);
}

#[test]
fn the_report_of_a_task_is_stored_before_the_model_answers_it() {
    let home = Home::new();
    let command = "until [ -e go ]; do sleep 0.05; done";
    home.model.call("terminal", json!({"command": command, "background": true})).say("started");
    let _unfinished = dictate(&home);
    let terminal = open(&home, &["--approve", "terminal", "--session", "s"]);
    terminal.press("bake\r");
    at_prompt(&terminal, "\nstarted\n");
    home.write(home.workspace.join("go"), "");
    wait_for("the report", || home.model.count() == 3);
    for text in [home.model.dialogue(-1).concat(), home.json(&["sessions", "show", "s"]).to_string()] {
        assert_eq!(text.matches("Background tasks have ended").count(), 1, "{text}");
    }
}

#[test]
fn a_commands_output_is_shown_as_it_comes_and_its_end_stays_when_it_fails() {
    let home = Home::new();
    let script = r"printf '1%%\r\033[31mhalfway\033[0m\n'; until [ -e go ]; do sleep 0.05; done; seq 100 140; exit 3";
    home.write(home.workspace.join("build.sh"), script);
    home.model.call("terminal", json!({"command": "sh build.sh", "timeout_seconds": 600})).say("It failed.");
    let terminal = open(&home, &["--approve", "terminal"]);
    terminal.press("build\r");
    terminal.wait_for("\n  halfway\n");
    home.write(home.workspace.join("go"), "");
    let screen = at_prompt(&terminal, "It failed.");
    assert!(screen.contains("exit_code: 3\n  129\n") && screen.contains("  140\n\nIt failed."), "{screen}");
    assert!(!screen.contains("halfway"), "{screen}");
}
