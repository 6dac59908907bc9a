//! What `fs.read` and `fs.write` open, and where they stop.

use std::os::unix::fs::symlink;

use demiurge_harness::{CANARY, Home, json, wait_for};

use crate::put;

#[test]
fn without_a_grant_a_slot_reads_only_its_own_code_and_its_attachments() {
    let home = Home::new();
    put(&home, "note.txt", "attached");
    home.write("agent/output/probe/data.txt", "own");
    let body = "
        attachment, = ctx.output.session_root.rglob('*note.txt')
        return [Path(__file__).with_name('data.txt').read_text(), attachment.read_text(), Path('/core/agent.yaml').read_text()]
    ";
    let found = home.probe_with(body, &[], &["--attach", home.workspace.join("note.txt").to_str().unwrap()]);
    assert_eq!(found.value(), json!(["own", "attached", "schema_version: 1\nagent:\n  id: \"assistant\"\n"]));

    for (attempt, hint) in [
        ("open('note.txt')", "add `- fs.read:workspace` under `capabilities:` in agent/output/probe/slot.yaml"),
        ("os.listdir(ctx.output.workspace)", "fs.read:workspace"),
        ("open('/core/memory/a.md')", "fs.read:core/memory"),
        ("Path('new/deep').mkdir(parents=True)", "fs.write:workspace/new"),
        ("open(ctx.output.session_root / 'a', 'w')", "fs.write:session"),
        ("open(ctx.data_dir / 'a', 'w')", "fs.write:own"),
        ("import tempfile; tempfile.mkstemp()", "any fs.write grant"),
        ("open(__file__, 'a')", "code is read-only"),
        ("open('/core/agent/input/base_input/module.py')", "no capability opens this path"),
    ] {
        let message = home.probe(attempt, &[]).error("CapabilityDenied");
        assert!(message.contains(hint), "{attempt}: {message}");
    }
}

#[test]
fn a_denial_that_the_slot_swallows_still_reaches_the_operator() {
    let home = Home::new();
    home.slot("output", "quiet", "import os\ndef process(ctx):\n    os.path.exists('/core/memory/a.md')\n");
    assert!(home.run("hello").printed.contains("fs.read:core/memory"));
}

#[test]
fn ordinary_file_code_works_within_a_grant() {
    let home = Home::new();
    let body = "
        import shutil, tempfile
        Path('a/b').mkdir(parents=True, exist_ok=True)
        os.makedirs(ctx.output.workspace, exist_ok=True)
        handle, name = tempfile.mkstemp(dir='a/b')
        with os.fdopen(handle, 'w') as file:
            file.write('一\\n')
            file.flush()
            os.fsync(handle)
        os.replace(name, 'a/b/c.txt')
        folder = os.open('a/b', os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
        with open('a/b/c.txt', 'a+') as file:
            file.write('二\\n')
            file.seek(0)
            both = file.read()
        shutil.copytree('a', 'copy')
        with tempfile.TemporaryDirectory() as scratch:
            shutil.move('copy/b/c.txt', scratch)
            moved = os.listdir(scratch)
        shutil.rmtree('copy')
        Path('big').write_bytes(bytes(3_000_000))
        os.truncate('big', 2_500_000)
        return [both, moved, sorted(map(str, Path().rglob('*'))), len(Path('big').read_bytes()), Path.cwd() == ctx.output.workspace]
    ";
    let expected = json!(["一\n二\n", ["c.txt"], ["a", "a/b", "a/b/c.txt", "big"], 2_500_000, true]);
    assert_eq!(home.probe(body, &["fs.write"]).value(), expected);
    assert_eq!(home.read(home.workspace.join("a/b/c.txt")), "一\n二\n");
}

#[test]
fn each_scope_opens_its_folder_and_no_other() {
    let home = Home::new();
    let body = "
        places = {'workspace': ctx.output.workspace, 'workspace/reports': ctx.output.workspace / 'reports', 'session': ctx.output.session_root,
                  'own': ctx.data_dir, 'core/memory': Path('/core/memory'), 'core/context': Path('/core/context'), 'core/data': Path('/core/data')}
        def writable(folder):
            try:
                return (folder / 'x').write_text('x')
            except PermissionError:
                return False
        return ' '.join(name for name, folder in places.items() if writable(folder))
    ";
    for scope in ["workspace/reports", "session", "own", "core/memory"] {
        assert_eq!(home.probe(body, &[&format!("fs.write:{scope}")]).value(), scope);
    }
    let bare = "workspace workspace/reports session core/memory core/context core/data";
    assert_eq!(home.probe(body, &["fs.write"]).value(), bare);
    assert_eq!(home.probe(body, &["fs.read"]).value(), "");
    assert_eq!(home.probe("return open('/core/memory/x').read()", &["fs.read:core/memory"]).value(), "x");
    home.probe("open('/core/context/x')", &["fs.read:core/memory"]).error("CapabilityDenied");
    home.probe("os.rename('reports', 'reports/../other')", &["fs.write:workspace/reports"]).error("OSError");
}

#[test]
fn the_data_folder_lasts_and_is_the_slots_own_while_tmp_does_not_last() {
    let home = Home::new();
    let body = "
        before = [os.listdir(ctx.data_dir), os.path.exists('/tmp/t')]
        (ctx.data_dir / 'kept').touch()
        Path('/tmp/t').touch()
        return before
    ";
    assert_eq!(home.probe(body, &["fs.write:own"]).value(), json!([[], false]));
    let other = "import os\ndef process(ctx):\n    ctx.input.notice(repr(os.listdir(ctx.data_dir)))\n";
    home.slot_with("input", "other", other, json!({"capabilities": ["fs.write:own"]}));
    assert_eq!(home.probe(body, &["fs.write:own"]).value(), json!([["kept"], false]));
    assert_eq!(home.run("hello").sent()[0], ("notice", "[]"));
    assert_eq!(std::fs::read_dir(home.path.join("runtime/scratch")).unwrap().count(), 0);
}

#[test]
fn sensitive_names_are_out_of_reach_by_any_route() {
    let home = Home::new();
    put(&home, ".env.local", CANARY);
    put(&home, "deep/.SSH/config", CANARY);
    put(&home, "plain.txt", "plain");
    symlink(".env.local", home.workspace.join("alias")).unwrap();
    symlink("deep/.SSH", home.workspace.join("keys")).unwrap();
    for attempt in [
        "open('.env.local')",
        "open('deep/../deep/.SSH/config')",
        "open('alias')",
        "open('keys/config')",
        "os.listdir('keys')",
        "os.rename('.env.local', 'taken')",
        "os.rename('plain.txt', '.Env')",
        "os.mkdir('.GIT')",
        "os.remove('.env.local')",
        "ctx.output.send_file('alias')",
    ] {
        assert!(home.probe(attempt, &["fs.write"]).error("CapabilityDenied").contains("sensitive"), "{attempt}");
    }
    assert_eq!(
        home.probe("return sorted(os.listdir())", &["fs.read"]).value(),
        json!(["alias", "deep", "keys", "plain.txt"])
    );
}

#[test]
fn a_guest_makes_no_links_and_a_granted_folder_cannot_be_one() {
    let home = Home::new();
    put(&home, "private/a.txt", CANARY);
    symlink("private", home.workspace.join("reports")).unwrap();
    for attempt in ["os.symlink('..', 'up')", "os.link('private/a.txt', 'b')", "os.rename('reports', 'private/moved')"]
    {
        assert!(home.probe(attempt, &["fs.write"]).error("CapabilityDenied").contains("link"), "{attempt}");
    }
    home.probe("open('reports/a.txt')", &["fs.read:workspace/reports"]).error("CapabilityDenied");
    assert_eq!(home.probe("return open('reports/a.txt').read()", &["fs.read"]).value(), CANARY);
}

#[test]
fn a_pipe_in_the_workspace_cannot_hold_the_host() {
    let home = Home::new();
    assert!(home.program("mkfifo").arg(home.workspace.join("pipe")).status().unwrap().success());
    home.probe("open('pipe')", &["fs.read"]).error("OSError");
    home.probe("ctx.output.send_file('pipe')", &[]).error("ValueError");
}

#[test]
fn one_call_writes_at_most_its_quota() {
    let home = Home::new();
    home.config(|config| config["limits"]["call_writes"] = json!(1 << 20));
    home.probe("Path('fits').write_bytes(bytes(1_000_000))", &["fs.write"]).value();
    for greedy in [
        "Path('big').write_bytes(bytes(50_000_000))",
        "file = open('hole', 'wb'); file.seek(1 << 40); file.write(b'x'); file.flush()",
        "open('long', 'wb').truncate(1 << 40)",
        "[Path(str(n)).touch() for n in range(10_000)]",
    ] {
        let code = format!("from pathlib import Path\ndef process(ctx):\n    {greedy}\n");
        home.slot_with("output", "probe", &code, json!({"capabilities": ["fs.write"]}));
        let turn = home.run("hello");
        assert!(turn.slot("probe").error.contains("limits.call_writes"), "{greedy}: {}", turn.printed);
    }
    let written: u64 =
        std::fs::read_dir(&home.workspace).unwrap().map(|one| one.unwrap().metadata().unwrap().len()).sum();
    assert!(written < 3 << 20, "{written}");
}

#[test]
fn flock_excludes_a_call_in_another_process_until_the_holder_ends() {
    let home = Home::new();
    let code = "
        import fcntl, os, time
        def process(ctx):
            lock = open('lock', 'a+')
            if ctx.turn.user_input.content == 'hold':
                fcntl.flock(lock, fcntl.LOCK_EX)
                open('held', 'w').close()
                while not os.path.exists('release'):
                    time.sleep(0.01)
                os._exit(0)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                open('release', 'w').close()
                fcntl.flock(lock, fcntl.LOCK_EX)
                ctx.output.notice('waited')
    ";
    home.slot_with("output", "locker", code, json!({"capabilities": ["fs.write"]}));
    let holder = home.spawn(&[&["run", "hold"], &home.turn_flags()[..]].concat());
    wait_for("the lock", || home.workspace.join("held").exists());
    assert_eq!(home.run("try").sent().last(), Some(&("notice", "waited")));
    assert_eq!(holder.finish().code, 0);
}

#[test]
fn a_workspace_that_holds_the_home_is_not_mounted() {
    let home = Home::new();
    let flags = ["--workspace", home.root.to_str().unwrap()];
    let config = home.path.join("config.yaml");
    for attempt in [format!("open({config:?})"), format!("ctx.output.send_file({config:?})")] {
        assert!(home.probe_with(&attempt, &["fs.write"], &flags).error("CapabilityDenied").contains("--workspace"));
    }
}

#[test]
fn a_sent_file_is_copied_to_where_no_guest_can_read_it() {
    let home = Home::new();
    put(&home, "report.pdf", "%PDF");
    home.slot("output", "sender", "def process(ctx):\n    ctx.output.send_file('report.pdf', caption='Here')\n");
    let turn = home.run("hello");
    let sent = &turn.deliveries[1].artifacts[0];
    assert_eq!((&sent["filename"], &sent["media_type"]), (&json!("report.pdf"), &json!("application/pdf")));
    assert_eq!(home.read(sent["path"].as_str().unwrap()), "%PDF");
    let again = home.probe_with(&format!("open({})", sent["path"]), &["fs.read"], &["--session", &turn.session_id]);
    again.error("CapabilityDenied");

    home.config(|config| config["limits"]["artifact"] = json!(3));
    assert!(home.run("hello").slot("sender").error.contains("limits.artifact"));
}

#[test]
fn the_files_that_python_looks_for_to_describe_an_error_are_not_denials() {
    let home = Home::new();
    let code = "
        import traceback
        def process(ctx):
            for attempt in (lambda: ctx.output.send_text(42), lambda: eval('1 +')):
                try:
                    attempt()
                except Exception:
                    traceback.format_exc()
    ";
    home.slot("output", "careful", code);
    let turn = home.run("hello");
    assert!(turn.slot("careful").status == "ok" && !turn.printed.contains("warning"), "{}", turn.printed);
}

#[test]
fn a_relative_path_starts_from_the_workspace_in_c_modules_too() {
    let home = Home::new();
    home.probe("import sqlite3; sqlite3.connect('notes.db').execute('create table notes(text)')", &["fs.write"])
        .value();
    assert!(home.workspace.join("notes.db").is_file());
}
