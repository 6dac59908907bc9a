//! The secret store and backups under age, and against the `age` program itself.

use std::fs;

use demiurge_harness::*;

use crate::{assert_has, bound_key, machine_has, set_secret};

const STORE: &str = "home/runtime/secrets.json";

/// A home whose secret `KEY` is encrypted to a new identity in the file `key`, and the public key of that.
fn encrypted() -> (Home, String) {
    let home = Home::new();
    set_secret(&home, "KEY", CANARY);
    let public = home.json(&["secret", "encrypt", "--identity", "key"])["recipients"][0].as_str().unwrap().to_owned();
    (home, public)
}

fn is_encrypted(home: &Home, file: &str) -> bool {
    fs::read(home.root.join(file)).unwrap().starts_with(b"age-encryption.org/v1\n")
}

#[track_caller]
fn shell(home: &Home, script: &str) -> String {
    let output = Running::start(home.program("sh").args(["-ec", script])).finish();
    assert_eq!(output.code, 0, "{output}");
    output.stdout
}

#[test]
fn an_encrypted_store_stays_so_through_changes_and_a_change_of_key() {
    let (home, _) = encrypted();
    set_secret(&home, "OTHER", "another");
    assert!(tree(&home.path).values().all(|content| !String::from_utf8_lossy(content).contains(CANARY)));
    home.ok(&["secret", "encrypt", "--identity", "next-key"]);
    fs::remove_file(home.root.join("key")).unwrap();
    assert!(is_encrypted(&home, STORE) && bound_key(&home) == CANARY);
    home.ok(&["secret", "decrypt"]);
    assert_has(&home.read(home.root.join(STORE)), &[CANARY, "another"]);
}

#[test]
fn a_store_that_cannot_be_opened_says_why_and_is_left_alone() {
    let ((home, _), (other, _)) = (encrypted(), encrypted());
    let (store, key) = (home.root.join(STORE), home.root.join("key"));
    let (whole, own) = (fs::read(&store).unwrap(), fs::read(&key).unwrap());
    let refuses = |cause: &str| {
        let before = fs::read(&store).unwrap();
        let output = home.cli_with_input(&["secret", "set", "OTHER"], "value");
        assert!(output.code == 1 && fs::read(&store).unwrap() == before, "{output}");
        assert_has(&output.printed(), &[cause]);
        assert_has(&home.refused(&["doctor"]), &[cause]);
    };
    fs::copy(other.root.join("key"), &key).unwrap();
    refuses("encrypted to another key");
    fs::write(&key, "not a key").unwrap();
    refuses("AGE-SECRET-KEY-");
    fs::write(&key, format!("\u{feff}{}", String::from_utf8(own).unwrap().replace('\n', "\r\n"))).unwrap();
    assert_eq!(home.ok(&["secret", "list"]), "KEY\n");
    fs::write(&store, &whole[..whole.len() - 1]).unwrap();
    refuses("damaged");
    fs::remove_file(home.path.join(".env")).unwrap();
    refuses("DEMIURGE_AGE_IDENTITY");
}

#[test]
fn an_encrypted_backup_restores_with_its_key_alone_and_only_if_whole() {
    let ((home, public), (other, _), new) = (encrypted(), encrypted(), Home::empty());
    home.ok(&["backup", "all.age", "--with-secrets", "--recipient", &public]);
    let [file, key, wrong] = [home.root.join("all.age"), home.root.join("key"), other.root.join("key")];
    let [file, key, wrong] = [&file, &key, &wrong].map(|path| path.to_str().unwrap());
    assert!(is_encrypted(&home, file));
    assert_has(&new.refused(&["restore", file]), &["--identity"]);
    assert_has(&new.refused(&["restore", file, "--identity", wrong]), &["another key"]);
    let whole = fs::read(file).unwrap();
    let mut changed = whole.clone();
    changed[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &changed] {
        fs::write(new.root.join("damaged"), damaged).unwrap();
        assert_has(&new.refused(&["restore", "damaged", "--identity", key]), &["not a whole Demiurge backup"]);
    }
    assert!(!new.core.exists());
    new.ok(&["restore", file, "--identity", key]);
    assert_eq!(new.ok(&["secret", "list"]), "KEY\n");
}

#[test]
fn a_backup_that_cannot_be_encrypted_is_not_written() {
    let home = Home::new();
    let private = format!("AGE-SECRET-KEY-1{CANARY}");
    for flags in [&["--recipient", &private][..], &["--encrypt"], &[]] {
        let refusal = home.refused(&[&["backup", "all.age"], flags].concat());
        assert!(refusal.contains("key") && !refusal.contains(CANARY), "{refusal}");
    }
    assert!(!home.root.join("all.age").exists());
}

#[test]
fn the_age_program_opens_our_files_and_we_open_its() {
    for kind in ["", "-pq"] {
        if !machine_has("the age program, 1.3 or newer", &format!("command -v age && age-keygen {kind}")) {
            return;
        }
        let home = Home::new();
        let theirs = shell(&home, &format!("age-keygen {kind} -o theirs; age-keygen -y theirs"));
        let report = home.json(&["secret", "encrypt", "--identity", "key", "--recipient", &theirs]);
        let public = report["recipients"][0].as_str().unwrap();
        assert_eq!(shell(&home, "age-keygen -y key").trim(), public);
        set_secret(&home, "KEY", CANARY);
        home.ok(&["backup", "all.age", "--encrypt", "--recipient", &theirs]);
        for key in ["key", "theirs"] {
            assert_has(&shell(&home, &format!("age -d -i {key} {STORE}")), &[CANARY]);
            shell(&home, &format!("age -d -i {key} all.age > all.tar.zst"));
            home.ok(&["restore", "all.tar.zst", "--yes"]);
        }
        for armour in ["", "--armor"] {
            shell(&home, &format!("age {armour} -e -i theirs all.tar.zst > again.age"));
            home.ok(&["restore", "again.age", "--identity", "theirs", "--yes"]);
            shell(&home, &format!("age -d -i key {STORE} | age {armour} -r {public} > new; mv new {STORE}"));
            assert_eq!(home.ok(&["secret", "list"]), "KEY\n");
        }
        if kind.is_empty() {
            assert_has(&encrypted().0.refused(&["secret", "encrypt", "--recipient", &theirs]), &["cannot mix"]);
        }
    }
}
