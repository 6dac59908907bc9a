//! `demiurge run`.

use std::sync::mpsc;

use demiurge_harness::{Home, Step, Turn, json};
use insta::assert_snapshot;

fn run(home: &Home, args: &[&str]) -> String {
    home.snapshot(&[&home.turn_flags()[..], &["run"], args].concat())
}

#[test]
fn the_first_run_makes_the_home_and_answers() {
    let home = Home::empty();
    assert_snapshot!(home.snapshot(&["run", "--provider", "fake", "--workspace", "workspace", "héllo", "世界"]), @"[fake] héllo 世界");
    assert!(home.core.join("agent.yaml").is_file());
}

#[test]
fn messages_go_to_standard_output_as_written_and_the_rest_does_not() {
    let home = Home::new();
    home.slot("output", "chatty", "def process(ctx):\n    print('noise')\n    ctx.output.notice('by the way')\n");
    home.model.say("# Title\n\n**bold**");
    assert_snapshot!(run(&home, &["hi"]), @r"
    # Title

    **bold**
    [stderr]
    by the way
    ");
    let (stdout, log) =
        run(&home, &["hi", "-v"]).split_once("[stderr]").map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    assert!(!stdout.contains("noise") && log.contains("noise"), "{stdout}{log}");
}

#[test]
fn a_dash_reads_the_message_from_standard_input() {
    let home = Home::new();
    let args = [&home.turn_flags()[..], &["run", "-"]].concat();
    assert_eq!(home.cli_with_input(&args, "\u{feff}one\r\ntwo\r\n").stdout, "ok\n");
    assert_eq!(home.model.dialogue(-1), ["user: one\ntwo"]);
    for (input, code, cause) in [
        (vec![b'x'; 3 << 20], 1, "limit of 1 MiB"),
        (vec![0xff, 0xfe, b'a', 0], 2, "not UTF-8"),
        (b" \n".into(), 2, "empty"),
    ] {
        let output = home.cli_with_input(&args, input);
        assert!(output.code == code && output.stderr.contains(cause), "{output}");
    }
    assert_eq!(home.model.count(), 1);
}

#[test]
fn session_creates_or_resumes_and_resume_only_resumes() {
    let home = Home::new();
    assert!(home.run_with("one", &["--resume", "notes"]).error.contains("notes"));
    assert_eq!(home.run_with("one", &["--session", "notes"]).session_id, "notes");
    home.run_with("two", &["--resume", "notes"]);
    assert_eq!(home.model.dialogue(-1), ["user: one", "assistant: ok", "user: two"]);
    assert_eq!(home.run_with("three", &["--session", "../elsewhere"]).code, 2);
}

#[test]
fn a_turn_that_cannot_start_has_the_same_json_fields() {
    let home = Home::new();
    let turn = home.run_with("hi", &["--core", "asistant"]);
    assert!(turn.code == 1 && !turn.ok && turn.error.contains("`assistant`"), "{turn:?}");
    let turn = home.run_with("hi", &["--attach", "missing.png"]);
    assert!(turn.code == 1 && turn.error.contains("cannot attach missing.png"), "{turn:?}");
}

#[test]
fn a_hard_failure_exits_1_with_the_authors_line() {
    let home = Home::new();
    home.slot_with(
        "input",
        "broken",
        "def process(ctx):\n    raise ValueError('boom')\n",
        json!({"failure_policy": "hard"}),
    );
    let said = run(&home, &["hi"]);
    assert!(said.starts_with("[stderr]\nerror: ") && said.contains("boom") && said.ends_with("[exit 1]\n"), "{said}");
    assert!(said.contains("module.py") && said.contains('2'), "{said}");
}

#[test]
fn an_approval_that_was_not_given_is_refused_and_the_flag_is_named() {
    let home = Home::new();
    let write = || home.model.call("write_file", json!({"path": "a.txt", "content": "x"}));
    write();
    assert!(run(&home, &["hi"]).contains("--approve write_file"));
    assert!(!home.workspace.join("a.txt").exists());
    write();
    run(&home, &["hi", "--approve", "write_file"]);
    assert!(home.workspace.join("a.txt").exists());
}

#[test]
fn control_characters_from_a_model_or_a_guest_never_reach_the_terminal() {
    let home = Home::new();
    let hostile = "a\x1b]0;title\x07\u{9b}2J\u{202e}b";
    let code = "def process(ctx):\n    t = ctx.output.response_text\n    print(t)\n    ctx.output.notice(t)\n    raise ValueError(t)\n";
    home.slot("output", "echo", code);
    home.model.say(hostile).say(hostile);
    let (plain, turn) = (run(&home, &["hi", "-v"]), home.run("hi"));
    for printed in [&plain, &turn.printed] {
        assert!(!printed.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
    assert!(plain.starts_with(r"a\u{1b}]0;title\u{7}\u{9b}2J\u{202e}b"), "{plain}");
    assert_eq!(turn.response, hostile);
}

#[test]
fn ctrl_c_cancels_the_turn_and_still_reports_it() {
    let home = Home::new();
    let (_hold, held) = mpsc::channel::<()>();
    home.model.then(Step::trickle(held.into_iter().map(|()| String::new())));
    let mut running = home.spawn(&[&home.turn_flags()[..], &["run", "--json", "hi"]].concat());
    running.wait_until("the request", |_| home.model.count() == 1);
    running.interrupt();
    let turn = Turn::of(&running.finish());
    assert!(turn.code == 1 && turn.error.contains("cancel"), "{turn:?}");
}
