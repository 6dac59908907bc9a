//! Revisions, the evolver and `doctor`, through the binary.

mod doctor;
mod evolve;
mod revisions;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use demiurge_harness::Home;

/// The summary of each revision, the live one first.
fn summaries(home: &Home) -> Vec<String> {
    let listed = home.json(&["core", "versions"]);
    listed["revisions"].as_array().unwrap().iter().map(|one| one["summary"].as_str().unwrap().to_owned()).collect()
}

/// Puts a `git` first on the home's PATH that runs `script` and then the real one.
fn wrap_git(home: &mut Home, script: &str) {
    let path = std::env::var("PATH").unwrap();
    let wrapper =
        home.write(home.root.join("bin/git"), &format!("#!/bin/sh\n{script}\nPATH='{path}' exec git \"$@\"\n"));
    fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    home.env("PATH", format!("{}/bin:{path}", home.root.display()));
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
