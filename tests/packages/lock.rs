//! `package lock` and `package sync`.

use demiurge_harness::*;

use crate::publishing::*;

/// Writes a home's lock, and gives its path.
fn lock(home: &Home) -> String {
    let path = home.root.join("demiurge.lock").display().to_string();
    home.ok(&["package", "lock", "--output", &path]);
    path
}

#[track_caller]
fn sync(home: &Home, lock: &str, flags: &[&str]) -> String {
    let output = home.cli(&[&["package", "sync", lock, "--yes"], flags].concat());
    assert!(output.code == 0, "{output}");
    home.ok(&["package", "sync", lock, "--check"]);
    output.printed()
}

/// What a refused sync printed, after checking that it changed nothing but the store, which has the audit.
#[track_caller]
fn refused_sync(home: &Home, lock: &str, flags: &[&str]) -> String {
    let state = || {
        let mut files = tree(&home.path);
        files.retain(|name, _| !name.ends_with(".lock") && name != "runtime/store.redb");
        files
    };
    let before = state();
    let said = home.refused(&[&["package", "sync", lock], flags].concat());
    assert!(state() == before, "a refused sync changed the home:\n{said}");
    said
}

#[test]
fn another_home_gets_the_same_options_and_grants_and_no_secret() {
    let (home, other) = (Home::new(), Home::new());
    let body = "return [ctx.capability.can(name) for name in ['fs.read', 'state.core.read']]";
    let slot = home.output_source("p", &Probe::module(body), &["fs.read"]);
    home.recipe("p", json!({"options": [{"id": "key", "type": "secret"}], "components": [slot]}));
    home.install("p", &["--deny", "fs.read", "--grant", "state.core.read", "--option", &format!("key={CANARY}")]);
    home.install("context_reseed", &["--option", "mode=auto"]);
    let lock = lock(&home);
    assert!(!home.read(&lock).contains(CANARY));
    assert_says(&home.ok(&["package", "sync", &lock]), &["matches the lock"]);

    assert_says(&refused_sync(&other, &lock, &["--check"]), &["local/p in assistant is not installed"]);
    assert_says(&refused_sync(&other, &lock, &[]), &["Install local/p", "--yes"]);
    assert_says(&sync(&other, &lock, &[]), &["demiurge secret set assistant/p/key"]);
    assert_eq!(other.cli_with_input(&["secret", "set", "assistant/p/key"], "value").code, 0);
    assert_eq!(other.probed().value(), json!([false, true]));
    assert_eq!(other.ok(&["package", "lock"]), home.read(&lock));
    assert_eq!(audited(&other, "package").len(), 5);
}

#[test]
fn each_package_comes_from_its_own_commit_wherever_the_branch_has_gone() {
    let (home, other) = (Home::new(), Home::new());
    home.publish_probe("p", "return 1", &[]);
    home.recipe("q", json!({"components": [home.output_source("q", IDLE, &[])]}));
    let origin = home.root.join("repository");
    home.ok(&["package", "repo", "remove", "local"]);
    git(&home, &origin, &["init", "-b", "main"]);
    commit(&home, &origin);
    home.ok(&["package", "repo", "add", &format!("file://{}", origin.display())]);
    home.install("p", &[]);
    home.publish_probe("p", "return 2", &[]);
    commit(&home, &origin);
    home.ok(&["package", "repo", "sync"]);
    home.install("q", &[]);
    let lock = lock(&home);
    home.publish_probe("p", "return 3", &[]);
    commit(&home, &origin);

    sync(&other, &lock, &[]);
    assert_eq!(other.probed().value(), 1);
    other.ok(&["package", "upgrade", "p", "--yes"]);
    assert_eq!(other.probed().value(), 2);
    assert_says(&refused_sync(&other, &lock, &["--check"]), &["its commit is", "module.py has another hash"]);
    sync(&other, &lock, &[]);
    assert_eq!(other.probed().value(), 1);
}

#[test]
fn what_a_home_has_beyond_the_lock_is_reported_and_taken_away() {
    let home = Home::new();
    home.publish_probe("p", "return ctx.capability.can('fs.read')", &[]);
    home.install("p", &[]);
    let lock = lock(&home);
    home.install("memory_basic", &[]);
    home.ok(&["package", "approve", "p", "--yes", "--grant", "fs.read"]);
    home.ok(&["package", "repo", "add", "repository", "--alias", "again", "--trust"]);
    home.write("agent/output/p/extra.py", "");
    let report = home.cli(&["--json", "package", "sync", &lock, "--check"]);
    assert_eq!((report.code, report.json()["differences"].as_array().unwrap().len()), (1, 4), "{report}");

    assert_says(&refused_sync(&home, &lock, &["--yes"]), &["extra.py (added)", "--force-drift"]);
    sync(&home, &lock, &["--force-drift"]);
    assert_eq!(home.probed().value(), false);
    assert!(!home.read("packages.yaml").contains("memory_basic"));
}

#[test]
fn a_slot_that_is_moved_or_taken_out_is_put_back_and_the_operators_own_stay() {
    let home = Home::new();
    for id in ["a", "b"] {
        home.recipe(id, json!({"components": [home.output_source(id, IDLE, &[])]}));
        home.install(id, &[]);
    }
    let set = |home: &Home, output: Value| home.edit("agent/pipelines.yaml", |file| file["output"] = output);
    set(&home, json!({"serial": ["b", "base_output"], "parallel": ["a"]}));
    let (lock, other) = (lock(&home), Home::new());
    other.slot("output", "mine", IDLE);
    set(&other, json!({"serial": ["base_output", "mine"]}));
    let wanted = json!({"serial": ["b", "base_output", "mine"], "parallel": ["a"]});
    sync(&other, &lock, &[]);
    assert_eq!(other.yaml("agent/pipelines.yaml")["output"], wanted);

    set(&other, json!({"serial": ["base_output", "mine"], "parallel": ["a"]}));
    assert_says(&refused_sync(&other, &lock, &["--check"]), &["`output.serial` is [base_output, mine]"]);
    sync(&other, &lock, &[]);
    assert_eq!(other.yaml("agent/pipelines.yaml")["output"], wanted);
}

#[test]
fn packages_that_share_a_library_change_together() {
    let (home, other) = (Home::new(), Home::new());
    for value in [1, 2] {
        home.source("lib/shared/__init__.py", &format!("VALUE = {value}\n"));
        for (id, code) in [("a", IDLE), ("b", &*Probe::module("import shared; return shared.VALUE"))] {
            let library = json!({"id": "shared", "kind": "lib", "source": "shared"});
            home.recipe(id, json!({"components": [library, home.output_source(id, code, &[])]}));
            home.install(id, &[]);
        }
        sync(&other, &lock(&home), &[]);
        assert_eq!(other.probed().value(), value);
        ["a", "b"].iter().for_each(|id| drop(home.ok(&["package", "uninstall", id])));
    }
}

#[test]
fn one_package_that_cannot_match_changes_nothing() {
    let (home, mut other) = (Home::new(), Home::new());
    let [ours, theirs] = ["ours", "theirs"].map(|name| SigningKey::new(&home, name));
    home.publish_probe("p", "return 1", &[]);
    ours.sign(&home);
    home.install("context_reseed", &[]);
    home.install("p", &[]);
    other.install("memory_basic", &[]);
    let lock = lock(&home);

    home.publish_probe("p", "return 2", &[]);
    ours.sign(&home);
    let said = refused_sync(&other, &lock, &["--yes"]);
    assert_says(&said, &["nothing was changed", "assistant/agent/output/p/module.py has another hash"]);
    home.publish_probe("p", "return 1", &[]);
    theirs.sign(&home);
    assert_says(&refused_sync(&other, &lock, &["--yes"]), &["its signer is", &theirs.fingerprint]);
    ours.sign(&home);
    other.write(other.root.join("signers"), &theirs.line(""));
    for packages in [json!({"signers": "signers"}), json!({"repositories": ["builtin"]})] {
        other.package_policy(packages);
        assert_says(&refused_sync(&other, &lock, &["--yes"]), &["policy.yaml"]);
    }
    assert_says(&other.ok(&["audit", "--denied"]), &["package.sync"]);
    sync(other.unset("DEMIURGE_POLICY"), &lock, &[]);
    other.package_policy(json!({"signers": "signers"}));
    assert_says(&refused_sync(&other, &lock, &["--check"]), &["it is stopped"]);
}

#[test]
fn a_faulty_lock_is_refused_with_the_cause_and_one_from_windows_is_read() {
    let (home, other) = (Home::new(), Home::new());
    home.publish_probe("p", "return 1", &["fs.read"]);
    home.install("p", &[]);
    let lock = lock(&home);
    let text = home.read(&lock);
    for (faulty, cause) in [
        (text[..text.len() / 2].to_owned(), "line"),
        (text.replace("\"schema_version\": 1", "\"schema_version\": 2"), "not 2"),
        (text.replace("\"denied\"", "\"denyed\""), "denyed"),
        (text.replace("\"core\": \"assistant\"", "\"core\": \"../assistant\""), "a name that no core"),
        (text.replace("\"core\": \"assistant\"", "\"core\": \"absent\""), "there is no core `absent`"),
        (text.replace("\"local\": {", "\"../local\": {"), "cannot be a repository's alias"),
        (text.replace("\"fs.read\"", "\"state.core.read\""), "the consent for assistant/agent/output/p"),
    ] {
        home.write(&lock, &faulty);
        assert_says(&refused_sync(&other, &lock, &["--yes"]), &[cause]);
    }
    home.write(&lock, &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    sync(&other, &lock, &[]);
}

#[test]
fn a_home_that_could_not_be_rebuilt_is_not_locked_and_a_password_never_is() {
    let home = Home::new();
    let url = format!("https://user:{CANARY}@git.a.test/packages.git");
    home.config(|config| config["packages"]["repositories"]["far"] = json!({"type": "git", "url": url}));
    assert_says(&home.ok(&["package", "lock"]), &["https://git.a.test/packages.git"]);

    let slot = home.output_source("p", IDLE, &[]);
    home.recipe("p", json!({"options": [{"id": "address", "type": "url"}], "components": [slot]}));
    home.install("p", &["--option", &format!("address={url}")]);
    home.write("agent/output/p/module.py", "def process(ctx): return\n");
    let said = home.refused(&["package", "lock"]);
    assert_says(&said, &["module.py (edited)", "`address` has a password"]);
    assert!(!said.contains(CANARY));
}

#[test]
fn a_package_whose_origin_was_not_recorded_can_be_locked() {
    let (home, other) = (Home::new(), Home::new());
    home.publish_probe("p", "return 1", &[]);
    home.install("p", &[]);
    let path = home.path.join("runtime/consent.json");
    let mut record: Value = serde_json::from_str(&home.read(&path)).unwrap();
    record["packages"][0].as_object_mut().unwrap().remove("source").unwrap();
    home.write(&path, &record.to_string());
    sync(&other, &lock(&home), &[]);
    assert_eq!(other.probed().value(), 1);
}
