//! The snapshot in which an environment's libraries are already imported.

use std::path::{Path, PathBuf};

use demiurge_harness::{CANARY, Home, Output, Server, Value, json};

use crate::index::wheel;

/// Lists which of the modules in `NAMES` the call starts with.
const HELD: &str = "import sys; return [name for name in NAMES.split() if name in sys.modules]";

/// A wheel of these files that no other test has, since all of them share a cache.
fn library(home: &Home, name: &str, mut files: Value) -> String {
    files[format!("{name}/owner.txt")] = json!(home.root);
    wheel(home, &format!("{name}-1.0-py3-none-any.whl"), &[], files).0.display().to_string()
}

/// Adds libraries of one module each.
fn add(home: &Home, modules: &[(&str, &str)]) -> Output {
    let one = |(name, source): &(&str, &str)| library(home, name, json!({format!("{name}/__init__.py"): source}));
    let paths: Vec<String> = modules.iter().map(one).collect();
    let added = home.cli(&["deps", "add"].into_iter().chain(paths.iter().map(String::as_str)).collect::<Vec<_>>());
    assert_eq!(home.json(&["deps", "list"])["packages"].as_array().unwrap().len(), paths.len(), "{}", added.printed());
    added
}

fn held(home: &Home, names: &str) -> Value {
    home.probe(&HELD.replace("NAMES", &format!("{names:?}")), &[]).value()
}

/// Gives the home a cache of its own, which starts with the interpreter.
fn own_cache(home: &mut Home) -> PathBuf {
    home.run("hello");
    let cache = home.root.join("cache");
    std::fs::create_dir(&cache).unwrap();
    for entry in demiurge_harness::cache_dir().read_dir().unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if [".parts", ".module", ".module.seal"].iter().any(|kind| name.ends_with(kind)) {
            // A link to the file, since a copy of every build's interpreter would be large.
            std::os::unix::fs::symlink(entry.path(), cache.join(name)).unwrap();
        }
    }
    home.env("DEMIURGE_CACHE_DIR", &cache);
    cache
}

fn snapshots(cache: &Path) -> Vec<PathBuf> {
    let paths = cache.read_dir().unwrap().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|kind| kind == "snapshot")).collect()
}

#[test]
fn calls_start_with_the_library_imported_and_leave_nothing_in_it() {
    let home = Home::new();
    let source = "import importlib.resources\nprint('hello')\nCALLS = []\n\
                  OWNER = (importlib.resources.files(__name__) / 'owner.txt').read_text()";
    add(&home, &[("early", source)]);
    assert_eq!(held(&home, "early"), json!(["early"]));
    home.write(home.workspace.join("note.txt"), "here");
    let body = "import early; early.CALLS.append(1); print('printing works')\n\
                return [early.CALLS, early.OWNER, open('note.txt').read(), os.getcwd()]";
    for _ in 0..2 {
        assert_eq!(home.probe(body, &["fs.read"]).value(), json!([[1], home.root, "here", home.workspace]));
    }
}

#[test]
fn randomness_and_the_clock_are_fresh_in_each_call() {
    let home = Home::new();
    let source = "import random, time\nfrom os import urandom\nOWN, FIXED = random.Random(), random.Random(7)\n\
                  time.sleep(0.5)\nIMPORTED = time.monotonic(), time.time()";
    add(&home, &[("dice", source)]);
    assert_eq!(held(&home, "dice"), json!(["dice"]));
    let body = "import dice, random, time\n\
                assert time.monotonic() > dice.IMPORTED[0] and time.time() > dice.IMPORTED[1]\n\
                return [random.random(), dice.OWN.random(), dice.urandom(8).hex(), dice.FIXED.random()]";
    let [first, second] = [(); 2].map(|()| home.probe(body, &[]).value());
    assert_eq!([0, 1, 2, 3].map(|draw| first[draw] == second[draw]), [false, false, false, true]);
}

#[test]
fn a_variable_reaches_a_library_that_reads_it_as_it_is_imported() {
    let mut home = Home::new();
    home.env("TOKEN", CANARY).env("OTHER", "another-secret-value");
    add(&home, &[("eager", "import os\nTOKEN = os.environ.get('TOKEN')")]);
    let server = Server::pong();
    let [token, other] = ["TOKEN", "OTHER"].map(|name| format!("secret.use:{name}@{}", server.address));
    let body = "import sys; was_held = 'eager' in sys.modules\n\
                import eager; return [was_held, eager.TOKEN is not None, 'OTHER' in os.environ]";
    assert_eq!(home.probe(body, &[&token]).value(), json!([false, true, false]));
    assert_eq!(home.probe(body, &[&other]).value(), json!([true, false, true]));
    assert_eq!(home.probe(body, &[]).value(), json!([true, false, false]));
}

#[test]
fn a_library_that_takes_something_of_a_call_is_imported_by_each_call() {
    let home = Home::new();
    let server = Server::pong();
    let fetching =
        format!("import urllib.request\ntry: urllib.request.urlopen({:?})\nexcept Exception: pass", server.url);
    let libraries = [
        ("fit", "", ""),
        ("nonce", "import uuid\nID = uuid.uuid4().hex", "draws random bytes"),
        ("above", "try: import nonce\nexcept BaseException: pass", "nonce draws random bytes"),
        ("drawn", "import random\nID = random.random()", "uses a shared random generator"),
        ("placed", "import os\nHERE = os.getcwd()", "uses the working folder"),
        ("copied", "import os\nALL = dict(os.environ)", "reads the whole environment"),
        ("holding", "FILE = open(__file__)", "keeps a file open"),
        ("online", &fetching, "only a call has `ctx` or the network"),
        ("broken", "raise ValueError('not today')", "ValueError: not today"),
    ];
    let said = add(&home, &libraries.map(|(name, source, _)| (name, source))).printed();
    for (name, _, cause) in &libraries[1..] {
        let note = said.lines().find(|line| line.contains(&format!("{name} is not in the snapshot")));
        assert!(note.is_some_and(|note| note.contains(cause)), "{name}: {said}");
    }
    assert_eq!(held(&home, &libraries.map(|(name, ..)| name).join(" ")), json!(["fit"]));
    assert_eq!(server.count(), 0);
    let body = "import drawn, holding, nonce, placed; return [nonce.ID, drawn.ID, placed.HERE, holding.FILE.read(4)]";
    let [first, second] = [(); 2].map(|()| home.probe(body, &[]).value());
    assert!(first[0] != second[0] && first[1] != second[1]);
    assert_eq!([&first[2], &first[3]], [&json!(home.workspace), &json!("FILE")]);
}

#[test]
fn importing_is_held_to_the_limits_of_a_call_and_has_no_grants() {
    let home = Home::new();
    home.config(|config| config["limits"] = json!({"call_timeout_seconds": 5, "call_memory": "64MiB"}));
    let marker = home.workspace.join("ran");
    let writing = format!("open({marker:?}, 'w')");
    let libraries =
        [("fit", ""), ("endless", "while True: pass"), ("greedy", "X = bytearray(99 << 20)"), ("writer", &writing)];
    let said = add(&home, &libraries).printed();
    assert!(said.contains("TimeoutError") && said.contains("MemoryError") && !marker.exists(), "{said}");
    assert_eq!(held(&home, "endless fit greedy writer"), json!(["fit"]));
}

#[test]
fn a_snapshot_is_made_under_limits_that_leave_a_call_little_room() {
    let home = Home::new();
    home.config(|config| config["limits"] = json!({"call_memory": "28MiB"}));
    add(&home, &[("small", "")]);
    assert_eq!(held(&home, "small"), json!(["small"]));
}

#[test]
fn the_snapshot_takes_nothing_from_the_memory_of_a_call() {
    let home = Home::new();
    home.config(|config| config["limits"] = json!({"call_memory": "128MiB"}));
    add(&home, &[("large", "TABLE = bytes(80 << 20)")]);
    assert_eq!(held(&home, "large"), json!(["large"]));
    assert_eq!(home.probe("return len(bytearray(80 << 20)) >> 20", &[]).value(), 80);
    home.probe("bytearray(160 << 20)", &[]).error("MemoryError");
}

#[test]
fn the_operator_can_leave_a_library_out() {
    let home = Home::new();
    add(&home, &[("by_hand", "import time\nAT = time.time_ns()"), ("above", "import by_hand"), ("fit", "")]);
    assert_eq!(held(&home, "above by_hand fit"), json!(["above", "by_hand", "fit"]));
    home.config(|config| config["dependencies"] = json!({"snapshot_exclude": ["By-Hand"]}));
    let [first, second] = [(); 2].map(|()| home.probe("import above; return str(above.by_hand.AT)", &[]).value());
    assert_ne!(first, second);
    assert_eq!(held(&home, "above by_hand fit"), json!(["fit"]));
}

#[test]
fn what_the_core_imports_joins_the_snapshot_but_its_own_code_never_does() {
    let home = Home::new();
    home.ok(&[
        "deps",
        "add",
        &library(&home, "lazy", json!({"lazy/built.py": "", "lazy/run.py": "", "lazy/unused.py": ""})),
    ]);
    let all = "lazy lazy.built lazy.run lazy.unused ours sqlite3";
    assert_eq!(held(&home, all), json!(["lazy"]));

    home.write("agent/lib/ours.py", "");
    home.tool("user", "import lazy.built, ours\ndef execute(ctx, args): pass\n", json!({}));
    home.ok(&["build"]);
    assert_eq!(held(&home, all), json!(["lazy", "lazy.built"]));
    home.probe("import lazy.run, ours, sqlite3", &[]).value();
    assert_eq!(held(&home, all), json!(["lazy", "lazy.built", "lazy.run", "sqlite3"]));

    home.probe("import sqlite3; sqlite3.connect('a.db').execute('create table a (b)')", &["fs.write"]).value();
    assert!(home.workspace.join("a.db").exists());
}

#[test]
fn a_damaged_snapshot_is_made_again_and_an_unused_one_is_removed() {
    let mut home = Home::new();
    let cache = own_cache(&mut home);
    home.run("hello");
    assert_eq!(snapshots(&cache).len(), 0);

    add(&home, &[("kept", "")]);
    let [snapshot] = &snapshots(&cache)[..] else { panic!("{:?}", snapshots(&cache)) };
    std::fs::write(snapshot, "damaged").unwrap();
    assert_eq!(held(&home, "kept"), json!(["kept"]));

    home.ok(&["deps", "add", &library(&home, "more", json!({}))]);
    assert_eq!(snapshots(&cache).len(), 1);
    home.ok(&["deps", "remove", "kept", "more"]);
    assert_eq!(snapshots(&cache).len(), 0);
}

#[test]
fn equal_environments_share_a_snapshot_and_others_are_not_touched() {
    let mut homes = [(); 3].map(|()| Home::new());
    let cache = own_cache(&mut homes[0]);
    let shared = library(&homes[0], "shared", json!({}));
    let meddler =
        library(&homes[0], "meddler", json!({"meddler/__init__.py": "import shared\nshared.VERSION = 'mine'"}));
    for (home, wheels) in homes.iter_mut().zip([&[&*shared][..], &[&*shared, &*meddler], &[&*shared]]) {
        home.env("DEMIURGE_CACHE_DIR", &cache).ok(&[&["deps", "add"][..], wheels].concat());
    }
    assert_eq!(snapshots(&cache).len(), 2);
    let versions = homes.each_ref().map(|home| home.probe("import shared; return shared.VERSION", &[]).value());
    assert_eq!(versions, ["1.0", "mine", "1.0"]);
}
