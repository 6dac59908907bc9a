//! The built-in tools, called by a scripted model through the binary.

#[cfg(target_os = "linux")]
mod confinement;
mod conversation;
mod edits;
mod files;
mod media;
mod python;
mod repeats;
mod skills;
mod terminal;
#[cfg(target_os = "linux")]
mod toolchains;
mod web;

use demiurge_harness::{Home, Value};

/// What the model is told for each of `calls`, which it makes in one turn with these flags.
#[track_caller]
fn results<const N: usize>(home: &Home, flags: &[&str], calls: [(&str, Value); N]) -> [String; N] {
    for (tool, arguments) in calls {
        home.model.call(tool, arguments);
    }
    home.model.say("done");
    let turn = home.run_with("go", flags);
    assert!(turn.ok, "{}", turn.printed);
    let messages = home.model.messages(-1);
    let told = messages.iter().filter(|message| message["role"] == "tool");
    let told: Vec<String> = told.map(|message| message["content"].as_str().unwrap().to_owned()).collect();
    told[told.len() - N..].to_vec().try_into().unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
