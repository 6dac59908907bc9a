//! What holds for every command.

use std::process::Stdio;

use demiurge_harness::{Home, Running, binary, json};

#[test]
fn the_version_is_printed_without_making_a_home() {
    let home = Home::empty();
    assert_eq!(home.ok(&["--version"]), format!("demiurge {}\n", env!("CARGO_PKG_VERSION")));
    assert_eq!(home.json(&["--version"])["version"], env!("CARGO_PKG_VERSION"));
    assert!(!home.path.exists());
}

#[test]
fn the_home_is_the_flag_on_either_side_then_the_variable_then_the_users_own() {
    let mut home = Home::empty();
    let init =
        |home: &Home, args: &[&str]| assert_eq!(Running::start(home.program(binary()).args(args)).finish().code, 0);
    init(&home, &["init"]);
    home.env("DEMIURGE_HOME", "by-variable");
    init(&home, &["--home", "before", "init"]);
    init(&home, &["init", "--home", "after"]);
    assert!(!home.root.join("by-variable").exists());
    init(&home, &["init"]);
    for made in ["user/.demiurge", "before", "after", "by-variable"] {
        assert!(home.root.join(made).join("agents/assistant").is_dir(), "{made}");
    }
}

#[test]
fn a_wrong_call_exits_2_and_suggests_the_right_one() {
    let output = Home::empty().cli(&["inspct"]);
    assert_eq!((output.code, &*output.stdout), (2, ""));
    assert!(output.stderr.contains("'inspect'"), "{output}");
}

#[test]
fn with_json_a_wrong_call_and_a_failure_are_each_one_value() {
    let home = Home::empty();
    for (args, code, kind) in [
        (&["inspect", "--bogus", "--json"][..], 2, "usage"),
        (&["--json", "slot"], 2, "usage"),
        (&["--json"], 2, "usage"),
        (&["inspect", "--json"], 1, "failed"),
    ] {
        let output = home.cli(args);
        let value = output.json();
        assert_eq!((output.code, &value["ok"], &value["kind"]), (code, &json!(false), &json!(kind)), "{args:?}");
        assert!(value["error"].is_string() && output.stderr.is_empty(), "{output}");
    }
}

#[test]
fn colour_is_off_in_a_pipe_and_with_no_color() {
    let mut home = Home::empty();
    let is_coloured = |home: &Home| home.refused(&["inspect"]).contains('\x1b');
    assert!(!is_coloured(home.unset("NO_COLOR")));
    assert!(is_coloured(home.env("CLICOLOR_FORCE", "1")));
    assert!(!is_coloured(home.env("NO_COLOR", "1")));
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        Home::empty().command(&["completions", "bash"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_fails_the_command() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let output = Home::empty().command(&["completions", "bash"]).stdout(full).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write standard output"));
}

#[test]
fn completions_know_nested_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Home::empty().ok(&["completions", shell]);
        assert!(script.contains("fake-script") && script.contains("watch") && script.contains("fix"), "{shell}");
    }
}

#[test]
fn a_call_that_no_home_could_take_exits_2_and_a_name_that_this_one_lacks_exits_1() {
    let home = Home::new();
    let wrong = [
        "run hi --timezone Mars/Base",
        "--timezone Mars/Base usage",
        "--timezone Mars/Base setup status",
        "setup timezone set Mars/Base",
        "schedule list --timezone Mars/Base",
        "run hi --resume ../x",
        "sessions show ../x",
        "state get --session ../x",
        "state set . 1",
        "package repo add . --alias ../x",
    ];
    let missing = [
        "inspect --core nope",
        "slot run nope",
        "slot test nope",
        "run hi --resume nope",
        "run hi --attach nope",
        "sessions show nope",
        "trace nope",
        "state get nope",
        "secret remove nope",
        "setup providers show nope",
        "package install nope",
        "restore nope",
        "mcp import nope",
    ];
    for (code, kind, lines) in [(2, "usage", &wrong[..]), (1, "failed", &missing)] {
        for line in lines {
            let output = home.cli(&line.split(' ').chain(["--json"]).collect::<Vec<_>>());
            assert_eq!((output.code, &output.json()["kind"]), (code, &json!(kind)), "{line}: {output}");
        }
    }
}
