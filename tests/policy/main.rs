//! The policy above every home, secrets that change or are encrypted, and the files that deploy a gateway.

mod ceiling;
mod deployment;
mod encryption;
mod files;
mod programs;
mod running;
mod sources;

use std::path::PathBuf;
use std::process::Command;

use demiurge_harness::*;

/// Writes the file that `DEMIURGE_POLICY` names from now on.
fn under(home: &mut Home, policy: Value) -> PathBuf {
    let file = home.write(home.root.join("policy.yaml"), &policy.to_string());
    home.env("DEMIURGE_POLICY", &file);
    file
}

/// What the model is told of a call that `--approve` names.
#[track_caller]
fn told(home: &Home, tool: &str, arguments: Value) -> String {
    home.model.call(tool, arguments);
    let turn = home.run_with("go", &["--approve", tool]);
    assert!(turn.ok, "{}", turn.printed);
    home.model.tool_result()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in: {text}"));
}

/// Whether the shell's `check` succeeds. If not, the test says that it was skipped for want of `needs`.
fn machine_has(needs: &str, check: &str) -> bool {
    let has = Command::new("sh").args(["-c", check]).output().is_ok_and(|output| output.status.success());
    if !has {
        skip(&format!("this needs {needs}"));
    }
    has
}

/// Whether programs can be fully confined here, and curl is there to be one.
fn can_confine(home: &Home) -> bool {
    let doctor = home.cli(&["doctor"]).printed();
    let check = if doctor.contains("Landlock confines") { "unshare -rnm sh -c 'command -v curl'" } else { "false" };
    machine_has("Landlock, user namespaces and curl", check)
}

#[track_caller]
fn set_secret(home: &Home, name: &str, value: &str) {
    let output = home.cli_with_input(&["secret", "set", name], value);
    assert_eq!(output.code, 0, "{output}");
}

/// What a slot that may read the secret `KEY` finds.
#[track_caller]
fn bound_key(home: &Home) -> Value {
    home.probe("import os\nreturn os.environ.get('KEY')", &["secret.bind:KEY"]).value()
}

/// The details of the audit's entries for `action`, oldest first.
fn audited(home: &Home, action: &str) -> Vec<String> {
    let entries = home.json(&["audit", "--action", action])["entries"].take();
    entries.as_array().unwrap().iter().map(|entry| entry["detail"].as_str().unwrap_or_default().to_owned()).collect()
}

/// Enables the webhook, whose token is the secret `DEMIURGE_WEBHOOK_TOKEN`, and gives its port.
fn webhook(home: &Home) -> u16 {
    let port = free_port();
    home.edit("agent.yaml", |core| core["channels"]["webhook"] = json!({"enabled": true, "port": port}));
    port
}
