//! A disk that is full, a home that cannot be written, and a store that is damaged or replaced.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use demiurge_harness::{Home, Output, Running, binary};

use crate::rig::Rig;

/// `command`, able to write no further into any file than `blocks` of 512 bytes. It fails as a full disk does,
/// and takes no privilege to arrange.
fn cramped(home: &Home, blocks: &str, command: &Command) -> Command {
    let mut shell = home.program("sh");
    shell.args(["-c", r#"trap "" XFSZ; ulimit -S -f "$0"; exec "$@""#, blocks]).arg(binary()).args(command.get_args());
    shell
}

#[track_caller]
fn assert_explains(output: &Output, cause: &str) {
    assert!(output.code == 1 && output.printed().contains(cause) && !output.printed().contains("panicked"), "{output}");
}

#[test]
fn on_a_full_disk_a_reply_is_either_stored_or_not_given() {
    let rig = Rig::new();
    let home = &rig.home;
    home.run_with("first", &["--session", "a"]);
    let size = fs::metadata(home.path.join("runtime/store.redb")).unwrap().len();
    let (mut given, mut refused) = (vec!["first".to_owned()], 0);
    for blocks in [0, 8, size / 1024, size / 512, size / 256, size / 64] {
        let text = format!("{blocks} {}", "word ".repeat(20_000)).trim().to_owned();
        let output =
            Running::start(&mut cramped(home, &blocks.to_string(), &rig.command(&["run", &text, "--session", "a"])))
                .finish();
        if output.code == 0 {
            given.push(text);
        } else {
            assert_explains(&output, "no room is left");
            assert_eq!(output.stdout, "");
            refused += 1;
        }
    }
    assert!(refused > 1 && home.run_with("last", &["--session", "a"]).ok);
    let stored = home.json(&["sessions", "export", "a"])["messages"].clone();
    assert!(given.iter().all(|text| stored.as_array().unwrap().iter().any(|message| message["text"] == **text)));
    assert_explains(
        &Running::start(&mut cramped(home, "8", &home.command(&["backup", "b.tar.zst"]))).finish(),
        "no room is left",
    );
    assert!(!home.root.join("b.tar.zst").exists());
    home.ok(&["prune"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_gateway_refuses_messages_while_the_disk_is_full_and_recovers_by_itself() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let rig = Rig::new();
    let mut gateway =
        rig.until_listening(Running::start(&mut cramped(&rig.home, "unlimited", &rig.command(&["gateway"]))));
    let pid = Pid::from_raw(gateway.pid() as i32);
    let limit = move |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    assert_eq!(rig.ask(&mut gateway, "before"), "ok");

    // The disk fills up in the middle of a turn whose message has been accepted.
    rig.home.model.then(demiurge_harness::Step::custom(move |request| {
        limit(Some(0));
        demiurge_harness::Step::text("cannot be stored").reply(request)
    }));
    assert_eq!(rig.post("person", "during").unwrap(), 202);
    gateway.wait_for_text("no room is left");
    assert_eq!(rig.post("other", "refused").unwrap(), 503);

    limit(None);
    let mut replies = Vec::new();
    gateway.wait_until("an answer to what was accepted", |_| {
        replies.extend(rig.take_replies());
        replies.iter().any(|reply| reply["reply_to"] == "during")
    });
    assert!(replies.iter().all(|reply| reply["text"] != "cannot be stored"), "{replies:?}");
    assert_eq!(rig.ask(&mut gateway, "after"), "ok");
    assert_eq!(rig.home.model.dialogue(-1)[0], "user: before");
    assert!(!gateway.terminate().stderr.contains("panicked"));
}

#[test]
fn a_home_that_cannot_be_written_is_named_as_the_cause() {
    let rig = Rig::new();
    let home = &rig.home;
    home.run("hi");
    // Root may write anything, so it runs the commands as nobody, from a place that nobody can reach.
    let program = home.root.join("demiurge");
    fs::hard_link(binary(), &program).or_else(|_| fs::copy(binary(), &program).map(drop)).unwrap();
    fs::set_permissions(&home.root, fs::Permissions::from_mode(0o755)).unwrap();
    let chmod = |mode| assert!(home.program("chmod").args(["-R", mode]).arg(&home.path).status().unwrap().success());
    chmod("a=rX");
    for args in
        [&["run", "hi", "--provider", "fake"][..], &["gateway"], &["state", "set", "k", "1"], &["sessions", "list"]]
    {
        let mut command = home.program(&program);
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        let output = Running::start(command.arg("--home").arg(&home.path).args(args)).finish();
        assert_explains(&output, home.path.to_str().unwrap());
        assert!(output.stderr.to_lowercase().contains("permission"), "{output}");
    }
    chmod("u+w");
    assert!(home.run("again").ok);
}

#[test]
fn a_damaged_store_is_reported_left_as_it_is_and_mended_by_a_restore() {
    let rig = Rig::new();
    let home = &rig.home;
    home.run_with("needle", &["--session", "a"]);
    home.ok(&["backup", "b.tar.zst"]);
    let store = home.path.join("runtime/store.redb");
    let mut bytes = fs::read(&store).unwrap();
    bytes[4096..].fill(0x5a);
    fs::write(&store, &bytes).unwrap();
    for mut command in
        [rig.command(&["run", "hi"]), rig.command(&["gateway"]), home.command(&["trace"]), home.command(&["backup"])]
    {
        assert_explains(&Running::start(&mut command).finish(), "demiurge restore");
    }
    let kept = home.json(&["restore", "b.tar.zst", "--yes"])["replaced"].as_str().unwrap().to_owned();
    assert!(fs::read(format!("{kept}/runtime/store.redb")).unwrap()[4096..] == bytes[4096..]);
    assert!(home.run_with("again", &["--session", "a"]).ok);
    assert_eq!(home.model.dialogue(-1)[0], "user: needle");
}

#[test]
fn a_running_gateway_carries_on_from_a_restored_backup() {
    let rig = Rig::new();
    let mut gateway = rig.start();
    rig.ask(&mut gateway, "one");
    rig.home.ok(&["backup", "b.tar.zst"]);
    rig.home.write("agent/SOUL.md", "An edit to undo.");
    rig.ask(&mut gateway, "two");
    assert!(rig.home.model.system(-1).contains("An edit to undo."));

    rig.home.ok(&["restore", "b.tar.zst", "--yes"]);
    rig.ask(&mut gateway, "three");
    assert_eq!(rig.home.model.dialogue(-1), ["user: one", "assistant: ok", "user: three"]);
    assert!(!rig.home.model.system(-1).contains("An edit to undo."));
    assert_eq!(gateway.terminate().code, 0);
}
