//! What authored Python can do in the sandbox, and where each grant stops.

mod clients;
mod faults;
mod files;
mod interfaces;
mod left_open;
mod misbehaving;
mod network;
mod python;
mod secrets;

use demiurge_harness::{Home, Value};

/// The audit's entries, as text.
fn audit(home: &Home, flags: &[&str]) -> String {
    let entries: Value = home.json(&[&["audit"], flags].concat());
    entries.to_string()
}

fn put(home: &Home, path: &str, text: &str) {
    home.write(home.workspace.join(path), text);
}
