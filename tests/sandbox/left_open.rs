//! Databases and files that a call does not close.

use std::fs;

use demiurge_harness::{Home, Running, Value, json};

/// A slot that runs `body` with the database open. `HALF_DONE` leaves it with changed pages and a journal.
fn with_database(home: &Home, body: &str, mut manifest: Value) {
    let code = format!(
        "import sqlite3, time\ndb = sqlite3.connect('k.db', timeout=60)\n\n\
         def process(ctx):\n    global rows\n    {}\n",
        body.replace('\n', "\n    ")
    );
    manifest["capabilities"] = json!(["fs.write"]);
    home.slot_with("input", "keeper", &code, manifest);
}

const HALF_DONE: &str = "db.execute('pragma cache_size = 5')\ndb.execute('update t set n = 1')\n";

fn filled() -> Home {
    let home = Home::new();
    let fill = "db.execute('create table t(n, pad)')\ndb.executemany('insert into t values (0, ?)', [['x' * 900]] * 500)\ndb.commit()";
    with_database(&home, fill, json!({}));
    assert_eq!(home.run("fill").slot("keeper").status, "ok");
    home
}

/// The sum of `n`, or why it cannot be read at once.
fn sum(home: &Home) -> String {
    let body = "
        try:
            db = sqlite3.connect('k.db', timeout=0)
            assert db.execute('pragma integrity_check').fetchall() == [('ok',)]
            return str(db.execute('select sum(n) from t').fetchone()[0])
        except sqlite3.OperationalError as error:
            return str(error)
    ";
    home.slot("input", "keeper", "def process(ctx): pass");
    let body = format!("import sqlite3\n{}", demiurge_harness::dedent(body));
    home.probe(&body, &["fs.write"]).value().as_str().unwrap().to_owned()
}

fn start_turn(home: &Home) -> Running {
    home.spawn(&[&home.turn_flags()[..], &["run", "go"]].concat())
}

#[test]
fn a_databases_lock_ends_with_its_call_and_what_was_half_done_is_rolled_back() {
    let endings = [
        ("raise ValueError", "failed", 600),
        ("while True: pass", "timeout", 2),
        ("time.sleep(600)", "timeout", 2),
        ("db.rollback()\nrows = db.execute('select * from t')\nrows.fetchone()", "ok", 600),
    ];
    for (ending, status, seconds) in endings {
        let home = filled();
        with_database(&home, &format!("{HALF_DONE}{ending}"), json!({"timeout_seconds": seconds}));
        assert_eq!(home.run("go").slot("keeper").status, status);
        assert!(!home.workspace.join("k.db.lock").exists());
        assert_eq!(sum(&home), "0", "after {ending}");
    }
}

#[test]
fn a_database_is_locked_against_other_processes_until_its_holder_is_killed() {
    let home = filled();
    with_database(
        &home,
        &format!("{HALF_DONE}open('held', 'w').close()\ntime.sleep(600)"),
        json!({"timeout_seconds": 600}),
    );
    let mut holder = start_turn(&home);
    holder.wait_until("the lock", |_| home.workspace.join("held").exists());
    assert_eq!(sum(&home), "database is locked");
    holder.kill();
    assert!(home.workspace.join("k.db.lock").is_dir() && home.workspace.join("k.db-journal").is_file());
    assert_eq!(sum(&home), "0");
}

#[test]
fn calls_that_share_a_database_lose_no_update() {
    let home = filled();
    let count = "for _ in range(25):
    db.execute('begin immediate')
    n, = db.execute('select n from t where rowid = 1').fetchone()
    time.sleep(0.001)
    db.execute('update t set n = ? where rowid = 1', [n + 1])
    db.commit()";
    with_database(&home, count, json!({"timeout_seconds": 600}));
    [(); 4].map(|()| start_turn(&home)).into_iter().for_each(|turn| drop(turn.finish()));
    assert_eq!(sum(&home), "100");
}

#[test]
fn a_folder_that_only_looks_like_a_lock_stays() {
    let home = Home::new();
    crate::put(&home, "notes", "text");
    home.probe("held = open('notes')\nos.mkdir('notes.lock')\nos.mkdir('other.lock')", &["fs.write"]).value();
    home.probe("held = open('notes')\nos.mkdir('notes.lock')", &["fs.write"]).error("FileExistsError");
    assert!(home.workspace.join("other.lock").is_dir());
}

#[test]
fn files_left_open_are_written_out_whether_the_call_returns_or_raises() {
    for (ending, status) in [("pass", "ok"), ("raise ValueError", "failed")] {
        let home = Home::new();
        let code = format!(
            "
            import gzip, io, zipfile
            from pathlib import Path
            kept = [open('text', 'w'), open('both', 'a+'), Path('path').open('w'), gzip.open('packed.gz', 'wt')]
            kept.append(io.TextIOWrapper(open('wrapped', 'wb')))
            archive = zipfile.ZipFile('archive.zip', 'w')
            def process(ctx):
                local = open('local', 'w')
                for file in [local, *kept]:
                    file.write('kept')
                archive.writestr('inner', 'kept')
                {ending}
            "
        );
        home.slot_with("input", "writer", &code, json!({"capabilities": ["fs.write"]}));
        assert_eq!(home.run("go").slot("writer").status, status);
        for name in ["text", "both", "path", "wrapped", "local"] {
            assert_eq!(fs::read_to_string(home.workspace.join(name)).unwrap(), "kept", "{name}");
        }
        home.slot("input", "writer", "def process(ctx): pass");
        let unpack = "import gzip, zipfile\n\
            return [gzip.open('packed.gz', 'rt').read(), zipfile.ZipFile('archive.zip').read('inner').decode()]";
        assert_eq!(home.probe(unpack, &["fs.read"]).value(), json!(["kept", "kept"]));
    }
}

#[test]
fn a_call_whose_open_file_cannot_be_written_out_is_not_ok() {
    let home = Home::new();
    home.config(|config| config["limits"]["call_writes"] = json!(5000));
    for keeping in ["global log; log = ", "log = "] {
        let code = format!("def process(ctx):\n    {keeping}open('log', 'w')\n    log.write('x' * 6000)\n");
        home.slot_with("input", "writer", &code, json!({"capabilities": ["fs.write"]}));
        let turn = home.run("go");
        let slot = turn.slot("writer");
        assert!(slot.status == "failed" && slot.error.contains("was left open"), "{}", turn.printed);
        assert!(slot.error.contains("limits.call_writes"), "{}", slot.error);
    }
}
