//! The policy's files: two at once, faulty ones, and their changes in the audit.

use std::fs;

use demiurge_harness::*;

use crate::{assert_has, audited, bound_key, machine_has, set_secret, under};

#[test]
fn a_policy_that_cannot_be_read_stops_the_work_and_says_why() {
    let mut home = Home::new();
    let file = under(&mut home, json!({}));
    for (text, cause) in [
        ("deny: [fs.wirte]", "fs.wirte"),
        ("denny: [fs.write]", "denny"),
        ("", "is empty"),
        ("deny: [", "policy.yaml:1"),
        ("network: ['https://a.example/x']", "a.example"),
        ("approval: {default: auto}", "only tightens"),
        ("limits: {memory: lots}", "limits.memory"),
        ("packages: {signers: missing}", "missing"),
        ("packages: {signers: }", "blank"),
        ("confinement: {enforced: }", "blank"),
        ("approval: {default: }", "blank"),
        ("limits: {daily_tokens: }", "blank"),
        ("limits: {memory: }", "blank"),
        ("packages: {repositories: [mine]}", "mine"),
        ("confinement: {read: [here]}", "absolute"),
    ] {
        fs::write(&file, text).unwrap();
        assert_has(&home.refused(&["run", "--provider", "fake", "hello"]), &["this policy cannot be used", cause]);
    }
    fs::remove_file(&file).unwrap();
    let commands: [&[&str]; 6] =
        [&["gateway"], &["inspect"], &["doctor"], &["backup"], &["package", "install", "budget"], &["mcp", "list"]];
    for command in commands {
        assert_has(&home.refused(command), &["policy.yaml", "this policy cannot be used"]);
    }
    set_secret(&home, "KEY", "replaced in an emergency");
    assert_has(audited(&home, "policy.change").last().unwrap(), &["cannot be used"]);
}

#[test]
fn a_policy_means_the_same_however_it_was_saved() {
    let mut home = Home::new();
    let file = under(home.env("KEY", CANARY), json!({}));
    for text in ["\u{feff}deny:\r\n  - secret.bind\r\n", "deny: [' Secret.Bind ']", "---\ndeny: ['secret.bind:*']\n"] {
        fs::write(&file, text).unwrap();
        assert_eq!(bound_key(&home), Value::Null, "{text}");
    }
    fs::write(&file, "network:\n#  - a.example\n").unwrap();
    assert_has(&home.ok(&["inspect"]), &["network: none"]);
}

#[test]
fn the_variable_only_tightens_the_machines_policy() {
    if !machine_has("user namespaces", "unshare -rm true") {
        return;
    }
    let mut home = Home::new();
    home.write(home.root.join("machine/demiurge/policy.yaml"), "deny: [terminal.exec]\nlimits: {child_depth: 0}\n");
    under(&mut home, json!({"deny": ["fs.write"], "limits": {"child_depth": 9}}));
    // Only this one process sees the scratch folder in place of /etc.
    let script = r#"mount --bind machine /etc && exec "$@""#;
    let mut command = home.program("unshare");
    command.args(["-rm", "sh", "-c", script, "sh"]).arg(binary()).arg("--home").arg(&home.path).arg("inspect");
    let machine = "in the policy /etc/demiurge/policy.yaml";
    let losses = [
        &format!("loses terminal.exec, by `terminal.exec` under `deny` {machine}"),
        &format!("loses all above 0, by `limits` {machine}"),
        "loses fs.write",
    ];
    assert_has(&Running::start(&mut command).finish().printed(), &losses);
}

#[test]
fn each_change_of_the_policy_is_audited_once() {
    let mut home = Home::new();
    home.run("no policy yet");
    assert!(audited(&home, "policy.change").is_empty());
    under(&mut home, json!({"deny": ["secret.bind"]}));
    assert!(home.run("one").ok && home.run("two").ok);
    under(&mut home, json!({}));
    set_secret(&home, "KEY", CANARY);
    home.unset("DEMIURGE_POLICY").run("three");
    let changes = audited(&home, "policy.change");
    let [first, second, third] = &changes[..] else { panic!("{changes:?}") };
    assert!(first.contains("policy.yaml has the hash") && first != second && third == "there is no policy");
    home.ok(&["audit", "verify"]);
}
