//! Whatever a slot does, the fault stays in its call and is reported at the author's line.

use demiurge_harness::{Home, json};

/// Runs `body`, which starts at line 3, and checks that the turn went on. Gives the status and the error.
fn fault(home: &Home, body: &str, seconds: u32) -> (String, String) {
    let lines: String = body.lines().map(|line| format!("    {line}\n")).collect();
    let kind = if body.contains("await") { "async def" } else { "def" };
    let code = format!("import asyncio, os, sys, time\n{kind} process(ctx):\n{lines}");
    home.slot_with("input", "wild", &code, json!({"timeout_seconds": seconds}));
    let turn = home.run("hello");
    assert_eq!((turn.code, turn.sent().last()), (0, Some(&("message", "ok"))), "{}", turn.printed);
    (turn.slot("wild").status.clone(), turn.slot("wild").error.clone())
}

#[track_caller]
fn assert_fault(found: (String, String), status: &str, line: u32, cause: &str) {
    let place = format!("File \"agent/input/wild/module.py\", line {line}");
    let last_frame = found.1.lines().rfind(|one| one.contains("File \"")).unwrap_or_default();
    assert!(found.0 == status && last_frame.contains(&place) && found.1.contains(cause), "{}: {}", found.0, found.1);
}

#[test]
fn an_exception_shows_only_the_authors_frames() {
    let found = fault(&Home::new(), "import json\njson.loads('{')", 120);
    assert_eq!(found.1.matches("File \"").count(), 1, "{}", found.1);
    assert!(found.1.contains("json.loads('{')"), "{}", found.1);
    assert_fault(found, "failed", 4, "JSONDecodeError");
}

#[test]
fn exiting_or_aborting_ends_only_the_call() {
    let home = Home::new();
    assert_fault(fault(&home, "sys.exit(3)", 120), "failed", 3, "SystemExit: 3");
    assert_fault(fault(&home, "pass\nos._exit(1)", 120), "failed", 4, "SystemExit");
    assert_fault(fault(&home, "os.abort()", 120), "failed", 3, "stopped the interpreter");
}

#[test]
fn endless_recursion_is_an_error_in_python_and_in_c() {
    let home = Home::new();
    assert_fault(fault(&home, "process(ctx)", 120), "failed", 3, "RecursionError");
    let nested = "nest = []\nfor _ in range(1_000_000): nest = [nest]\nrepr(nest)";
    assert_fault(fault(&home, nested, 120), "failed", 5, "RecursionError");
}

#[test]
fn a_slot_that_spins_or_sleeps_is_stopped_at_its_line() {
    let home = Home::new();
    let cause = "stopped after 2 s, its time limit (timeout_seconds)";
    for stuck in ["while True: pass", "time.sleep(600)", "await asyncio.sleep(600)", "await asyncio.Event().wait()"] {
        assert_fault(fault(&home, &format!("pass\n{stuck}"), 2), "timeout", 4, cause);
    }
}

#[test]
fn a_timeout_cannot_be_caught_or_waited_out_in_wasi() {
    let home = Home::new();
    let stubborn = "while True:\n    try: time.sleep(600)\n    except BaseException: pass";
    assert_eq!(fault(&home, stubborn, 1).0, "timeout");
    assert_eq!(fault(&home, "import select\nselect.select([], [], [], 600)", 1).0, "timeout");
}

#[test]
fn a_timeout_names_a_file_whose_name_is_not_ascii() {
    let home = Home::new();
    home.write("agent/lib/循环.py", "def 转():\n    while True: pass\n");
    let (_, error) = fault(&home, "from .循环 import 转\n转()", 2);
    assert!(error.contains("File \"agent/lib/循环.py\", line 2, in 转"), "{error}");
}

#[test]
fn running_out_of_memory_names_the_limit() {
    let home = Home::new();
    let cause = "more than 256 MiB (limits.call_memory)";
    assert_fault(
        fault(&home, "hoard = []\nwhile True: hoard.append(bytearray(1 << 24))", 120),
        "out_of_memory",
        4,
        cause,
    );
    assert_eq!(fault(&home, "fits = bytearray(200 << 20)", 120).0, "ok");
}

#[test]
fn a_flood_of_output_is_cut_and_never_reaches_standard_output() {
    let home = Home::new();
    home.slot("input", "loud", "def process(ctx):\n    for _ in range(2000): print('\\x1b[2J' + 'x' * 100_000)\n");
    let turn = home.run_with("hello", &["-v"]);
    assert_eq!(turn.slot("loud").status, "ok");
    assert!(
        turn.printed.contains("limits.call_output") && turn.printed.len() < 200_000 && !turn.printed.contains('\x1b')
    );
}

#[test]
fn what_one_call_adds_and_sends_is_bounded() {
    let home = Home::new();
    assert_eq!(
        fault(&home, "ctx.input.add_context('x' * 200_000)\nfor _ in range(256): ctx.input.notice('n')", 120).0,
        "ok"
    );
    assert_fault(fault(&home, "ctx.input.add_context('x' * 50_000_000)", 120), "failed", 3, "limits.call_context");
    assert_fault(fault(&home, "while True: ctx.input.notice('n')", 120), "failed", 3, "limits.call_deliveries");
    assert!(fault(&home, "raise ValueError('长' * 5_000_000)", 120).1.len() < 20_000);
}

#[test]
fn a_value_that_wit_cannot_carry_is_a_python_error() {
    let home = Home::new();
    assert_fault(
        fault(&home, "ctx.input.send_text(42)", 120),
        "failed",
        3,
        "TypeError: text must be a string, not int",
    );
    assert_eq!(fault(&home, "ctx.input.notice('lone \\ud800')", 120).0, "ok");
}

#[test]
fn a_cache_on_a_noexec_mount_is_used_as_it_is() {
    let (home, cache) = (Home::new(), demiurge_harness::cache_dir());
    // Longer than the sandbox keeps its snapshot mapped, so that the output slot needs it again.
    home.model.then(demiurge_harness::Step::custom(|request| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        demiurge_harness::Step::text("late").reply(request)
    }));
    let without_exec = |command: &std::process::Command| {
        let script = r#"mount --bind "$0" "$0" && mount -o remount,bind,noexec "$0" && exec "$@""#;
        let mut unshare = home.program("unshare");
        unshare.args(["-rm", "sh", "-c", script]).arg(&cache).arg(command.get_program()).args(command.get_args());
        unshare.output().ok().filter(|output| output.status.success()).ok_or(format!("{unshare:?}"))
    };
    Home::new().run("hello");
    if without_exec(&home.program("true")).is_err() {
        return eprintln!("skipped: this system has no private mount namespaces");
    }
    let run = home.command(&[&home.turn_flags()[..], &["run", "-v", "hello"]].concat());
    let output = without_exec(&run).unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(String::from_utf8_lossy(&output.stdout).contains("late"), "{log}");
    assert!(log.contains("read into memory") && !log.contains("Compiling"), "{log}");
}
