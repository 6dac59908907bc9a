use std::fs::{self, File};
use std::path::PathBuf;

use demiurge_harness::{CANARY, Home, Running, Step, Value, json, wait_for};

use crate::{assert_has, results};

const APPROVED: &[&str] = &["--approve", "terminal"];

fn command(text: &str) -> (&'static str, Value) {
    ("terminal", json!({"command": text}))
}

/// A child process that holds a lock on `held` for as long as it lives, and makes `started` once it does.
const HOLDER: &str = "flock held sh -c ': > started; exec sleep 600' &";

fn wait_for_release(home: &Home) {
    assert!(home.workspace.join("started").exists());
    wait_for("the command's child to die", || File::open(home.workspace.join("held")).unwrap().try_lock().is_ok());
}

fn start_holding(home: &Home) -> Running {
    home.model.call("terminal", json!({"command": format!("{HOLDER} wait"), "timeout_seconds": 600}));
    let mut running = home.spawn(&[&home.turn_flags()[..], &["run", "go"], APPROVED].concat());
    running.wait_until("the command to start", |_| home.workspace.join("started").exists());
    running
}

#[test]
fn a_command_reports_its_streams_and_exit_code() {
    let home = Home::new();
    fs::create_dir(home.workspace.join("sub")).unwrap();
    let call =
        json!({"command": "echo $WORD; basename $PWD; echo 错 >&2; exit 3", "cwd": "sub", "env": {"WORD": "hi"}});
    let [report, outside] =
        results(&home, APPROVED, [("terminal", call), ("terminal", json!({"command": "pwd", "cwd": ".."}))]);
    assert_has(&report, "exit_code: 3\nstdout:\nhi\nsub\nstderr:\n错");
    assert_has(&outside, "outside the workspace");
}

#[test]
fn only_plain_reading_runs_unasked_whatever_the_settings_say() {
    let home = Home::new();
    home.edit(home.path.join("agents/agent.yaml"), |all| all["approval"] = json!({"default": "auto"}));
    home.write(home.workspace.join("a.txt"), "plain");
    home.write(home.workspace.join(".env"), CANARY);
    std::os::unix::fs::symlink(".env", home.workspace.join("link")).unwrap();
    let [read, refused @ ..] = results(
        &home,
        &[],
        [command("cat a.txt | wc -c"), command("touch b.txt"), command("cat link"), command("git --version")],
    );
    assert_has(&read, "exit_code: 0");
    assert!(refused.iter().all(|result| !result.contains("exit_code")), "{refused:?}");
}

#[test]
fn a_flood_of_output_is_cut_to_its_end() {
    let home = Home::new();
    let [report] = results(&home, APPROVED, [command("yes 汉字 | head -c 21000000; echo last")]);
    assert_has(&report, "It printed 21000005 bytes");
    assert!(report.ends_with("汉字\nlast") && report.chars().count() < 13_000);
}

#[test]
fn a_secret_needs_its_grant_and_is_scrubbed_from_the_output() {
    let mut home = Home::new();
    home.env("DEPLOY_KEY", CANARY);
    let bound = || {
        (
            "terminal",
            json!({"command": "echo $KEY ${#KEY}", "secret_bindings": [{"source": "env:DEPLOY_KEY", "target": "KEY"}]}),
        )
    };
    let [denied, environment] = results(&home, APPROVED, [bound(), command("env")]);
    assert_has(&denied, "secret.bind:DEPLOY_KEY");
    assert!(environment.contains("PATH=") && !environment.contains(CANARY) && !environment.contains("mock-key"));
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"]["secret.bind:DEPLOY_KEY"] = json!({}));
    assert_has(&results(&home, APPROVED, [bound()])[0], &format!("<redacted:KEY> {}", CANARY.len()));
}

#[cfg(target_os = "linux")]
mod on_linux {
    use demiurge_harness::Server;

    use super::*;

    /// Whether the kernel enforces all that is asked of it, by `doctor`'s account.
    fn is_confined(home: &Home) -> bool {
        let report = home.cli(&["doctor", "--json"]).json();
        report["findings"].as_array().unwrap().iter().any(|one| one["subject"] == "confinement" && one["level"] == "ok")
    }

    #[test]
    fn a_command_reaches_the_workspace_and_what_the_operator_adds_but_never_the_home() {
        let home = Home::new();
        if !is_confined(&home) {
            return demiurge_harness::skip("this kernel has no Landlock");
        }
        home.write(home.path.join("note.txt"), CANARY);
        let shared: PathBuf = home.write(home.root.join("shared/a.txt"), "shared text");
        let calls = || {
            [
                command("cat ../home/note.txt ../shared/a.txt"),
                command("echo x > ../shared/b.txt"),
                command("echo x > a && echo x > $TMPDIR/a"),
            ]
        };
        let [read, written, own] = results(&home, APPROVED, calls());
        assert!(!read.contains(CANARY) && !read.contains("shared text"));
        assert_has(&written, "confinement.write");
        assert_has(&own, "exit_code: 0");

        home.config(|config| config["confinement"] = json!({"read": [home.root], "write": [shared.parent()]}));
        let [read, written, _] = results(&home, APPROVED, calls());
        assert!(!read.contains(CANARY) && read.contains("shared text"), "{read}");
        assert_has(&written, "exit_code: 0");

        let flags = [APPROVED, &["--workspace", home.root.to_str().unwrap()]].concat();
        assert_has(&results(&home, &flags, [command("cat home/note.txt")])[0], "--workspace");
    }

    #[test]
    fn a_command_cannot_read_the_hosts_environment_even_as_root() {
        let mut home = Home::new();
        home.env("DEPLOY_KEY", CANARY);
        let [own, hosts] =
            results(&home, APPROVED, [command("cat /proc/$$/environ"), command("cat /proc/$PPID/environ")]);
        assert_has(&own, "TMPDIR=");
        assert!(!hosts.contains(CANARY) || !is_confined(&home));
    }

    #[test]
    fn a_program_in_a_closed_folder_does_not_hide_the_systems() {
        let mut home = Home::new();
        let shim = home.write(home.root.join("shims/uname"), "#!/bin/sh\n");
        fs::set_permissions(&shim, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        home.env("PATH", format!("{}/shims:{}", home.root.display(), std::env::var("PATH").unwrap()));
        assert_has(&results(&home, APPROVED, [command("echo $(uname)")])[0], "Linux");
    }

    #[test]
    fn the_operator_can_deny_tcp() {
        let (home, server) = (Home::new(), Server::pong());
        let connect = || command(&format!("exec 3<>/dev/tcp/127.0.0.1/{}", server.url.rsplit(':').next().unwrap()));
        assert_has(&results(&home, APPROVED, [connect()])[0], "exit_code: 0");
        home.config(|config| config["confinement"] = json!({"deny_tcp": true}));
        if is_confined(&home) {
            assert_has(&results(&home, APPROVED, [connect()])[0], "Permission denied");
        }
    }

    #[test]
    fn what_a_command_leaves_running_dies_when_it_exits_or_times_out() {
        let home = Home::new();
        let script = format!("{HOLDER} until [ -e started ]; do sleep 0.05; done");
        results(&home, APPROVED, [("terminal", json!({"command": script, "timeout_seconds": 600}))]);
        wait_for_release(&home);
        let stubborn = json!({"command": format!("trap '' TERM; {HOLDER} wait"), "timeout_seconds": 1});
        assert_has(&results(&home, APPROVED, [("terminal", stubborn)])[0], "timed_out: true");
        wait_for_release(&home);
    }

    #[test]
    fn a_cancelled_turn_takes_its_command_along() {
        let home = Home::new();
        let mut running = start_holding(&home);
        running.interrupt();
        running.finish();
        wait_for_release(&home);
    }

    #[test]
    fn a_killed_host_takes_its_command_along() {
        let home = Home::new();
        start_holding(&home).kill();
        wait_for_release(&home);
    }
}

/// A call of `tool` on the task that the last tool result names.
fn on_last_task(tool: &'static str) -> Step {
    Step::custom(move |request| {
        let body = request.json();
        let last = body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().to_owned();
        let task: Value = serde_json::from_str(&last).unwrap();
        Step::call(tool, json!({"task_id": task["task_id"]})).reply(request)
    })
}

#[test]
fn a_background_command_is_a_task_that_can_be_awaited_listed_and_cancelled() {
    let home = Home::new();
    let background = |text: &str| json!({"command": text, "background": true, "notify_on_complete": false});
    home.model.call("terminal", background("echo finished")).then(on_last_task("yield_until"));
    home.model
        .call("terminal", background("sleep 600"))
        .then(on_last_task("task_status"))
        .then(on_last_task("task_control"));
    let [listed, running, unknown] = results(
        &home,
        APPROVED,
        [
            ("task_list", json!({})),
            ("task_list", json!({"include_completed": false})),
            ("task_status", json!({"task_id": "task_0"})),
        ],
    );
    let tasks = serde_json::from_str::<Value>(&listed).unwrap()["tasks"].clone();
    assert_eq!((&tasks[0]["status"], &tasks[1]["status"]), (&json!("succeeded"), &json!("cancelled")), "{tasks}");
    assert_has(tasks[0]["summary"].as_str().unwrap(), "finished");
    assert_has(&running, "\"tasks\":[]");
    assert_has(&unknown, "no task with that id");
}
