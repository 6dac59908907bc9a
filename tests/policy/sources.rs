//! Secrets that come from a file, a command or systemd's credentials.

use std::fs;

use demiurge_harness::*;

use crate::{assert_has, audited, bound_key, set_secret};

#[test]
fn a_secret_is_read_from_its_file_at_each_use_and_never_stored() {
    let home = Home::new();
    let file = home.root.join("key");
    fs::write(&file, format!("\u{feff}{CANARY}\r\n")).unwrap();
    home.ok(&["secret", "set", "KEY", "--from-file", "key"]);
    assert_has(&home.ok(&["secret", "list"]), &["KEY", file.to_str().unwrap()]);
    assert!(!home.read(home.path.join("runtime/secrets.json")).contains(CANARY));
    assert_eq!(bound_key(&home), CANARY);
    fs::write(&file, "another").unwrap();
    assert_eq!(bound_key(&home), "another");
    fs::remove_file(&file).unwrap();
    assert_has(&home.refused(&["doctor"]), &["cannot get the secret KEY from the file"]);
}

#[test]
fn a_commands_words_reach_it_as_they_are_and_stay_out_of_the_audit() {
    let home = Home::new();
    home.ok(&["secret", "set", "KEY", "--from-command", "echo 'a $HOME; quince'"]);
    assert_eq!(bound_key(&home), "a $HOME; quince");
    assert_eq!(audited(&home, "secret.set"), ["from the command `echo`"]);
    home.ok(&["backup", "all.tar.zst", "--with-secrets"]);
    assert_has(&home.cli(&["restore", "all.tar.zst", "--yes"]).printed(), &["KEY comes from the command `echo`"]);
}

#[test]
fn a_source_that_fails_is_refused_and_the_old_value_stays() {
    let home = Home::new();
    set_secret(&home, "KEY", "old value");
    fs::write(home.root.join("binary"), [0xff, 0xfe]).unwrap();
    for (flag, value, cause) in [
        ("--from-file", "missing", "No such file"),
        ("--from-file", "workspace", "not a file"),
        ("--from-file", "binary", "UTF-8"),
        ("--from-command", "no-such-program", "cannot be started"),
        ("--from-command", "sh -c 'echo half; exit 3'", "exit status: 3"),
        ("--from-command", "true", "gives nothing"),
        ("--from-command", "yes", "64 KiB"),
        ("--from-command", "echo 'open", "unclosed quote"),
        ("--from-command", "echo a | head -1", "no shell"),
    ] {
        assert_has(&home.refused(&["secret", "set", "KEY", flag, value]), &[cause]);
    }
    assert_eq!(bound_key(&home), "old value");
}

#[test]
fn a_credential_of_systemd_comes_before_the_environment_and_after_the_store() {
    let mut home = Home::new();
    let folder = home.root.join("credentials");
    home.write(folder.join("KEY"), "a credential\n");
    home.env("CREDENTIALS_DIRECTORY", folder).env("KEY", "a variable");
    assert_eq!(bound_key(&home), "a credential");
    set_secret(&home, "KEY", "stored");
    assert_eq!(bound_key(&home), "stored");
}
