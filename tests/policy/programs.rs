//! The policy, and rules on hosts, as they bind commands and MCP servers.

use demiurge_harness::*;

use crate::{assert_has, can_confine, told, under};

fn curl_both(home: &Home, servers: [&Server; 2]) -> String {
    let curls = servers.map(|server| format!("curl -sm20 {0}; curl -sm20 --noproxy '*' {0}", server.url));
    told(home, "terminal", json!({"command": curls.join("; "), "timeout_seconds": 120}))
}

fn declare(home: &Home, manifest: &Value) {
    home.write("agent/mcp/shop.yaml", &manifest.to_string());
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"]["mcp.connect:shop"] = json!({}));
}

#[test]
fn a_command_reaches_only_the_policys_hosts_whatever_the_home_lists() {
    for has_own_list in [false, true] {
        let (mut home, listed, other) = (Home::new(), Server::pong(), Server::pong());
        if !can_confine(&home) {
            return;
        }
        if has_own_list {
            home.config(|config| config["confinement"] = json!({"network": [listed.address, other.address]}));
        }
        under(&mut home, json!({"network": [listed.address]}));
        assert_has(&curl_both(&home, [&listed, &other]), &["in the policy"]);
        assert_eq!((listed.count(), other.count()), (1, 0));
    }
}

#[test]
fn a_rule_that_denies_a_host_binds_the_hosts_of_commands() {
    let (home, first, second) = (Home::new(), Server::pong(), Server::pong());
    if !can_confine(&home) {
        return;
    }
    home.config(|config| config["confinement"] = json!({"network": [first.address, second.address]}));
    for approval in [
        json!({"rules": [{"host": second.address, "policy": "deny"}]}),
        json!({"rules": [{"capability": "network.fetch", "policy": "deny"}]}),
        json!({"capabilities": {"network.fetch": "deny"}}),
    ] {
        home.edit("agent.yaml", |core| core["approval"] = approval);
        assert_has(&curl_both(&home, [&first, &second]), &["`approval.", "agent.yaml"]);
        assert_eq!((first.count(), second.count()), (1, 0));
    }
}

#[test]
fn a_home_opens_only_the_folders_that_the_policy_lists() {
    let mut home = Home::new();
    if !can_confine(&home) {
        return;
    }
    let files = ["open", "closed"].map(|name| home.write(home.root.join(name).join("note"), &format!("is {name}")));
    let [open, closed] = files.each_ref().map(|file| file.parent().unwrap());
    home.config(|config| config["confinement"] = json!({"read": [open, closed]}));
    under(&mut home, json!({"confinement": {"read": [open]}}));
    let said =
        told(&home, "terminal", json!({"command": format!("cat {} {}", files[0].display(), files[1].display())}));
    assert!(said.contains("is open") && !said.contains("is closed"), "{said}");
}

#[test]
fn no_command_runs_where_confinement_is_demanded_and_falls_short() {
    let mut home = Home::new();
    if !can_confine(&home) {
        return;
    }
    under(&mut home, json!({"confinement": {"enforced": true}}));
    assert_has(&told(&home, "terminal", json!({"command": "expr 40 + 2"})), &["42"]);
    // The limits are those of the test's own user namespace.
    let script = r#"for kind in user mnt; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec "$@""#;
    let without_namespaces = |args: &[&str]| {
        let mut command = home.program("unshare");
        command.args(["-r", "sh", "-c", script, "sh"]).arg(binary()).arg("--home").arg(&home.path).args(args);
        Running::start(&mut command).finish()
    };
    home.model.call("terminal", json!({"command": "touch made"}));
    without_namespaces(&[&home.turn_flags()[..], &["run", "--approve", "terminal", "go"]].concat());
    assert_has(&home.model.tool_result(), &["demands that confinement be enforced"]);
    assert!(!home.workspace.join("made").exists());
    let doctor = without_namespaces(&["doctor"]);
    assert!(doctor.code == 1 && doctor.stdout.contains("No program may run"), "{doctor}");
}

#[test]
fn an_mcp_server_is_neither_reached_nor_started_against_the_policy() {
    let (mut home, remote) = (Home::new(), Server::pong());
    let over_http = json!({"transport": "streamable_http", "url": remote.url, "approval_policy": "auto"});
    let as_program = json!({"command": "touch", "args": ["started"], "approval_policy": "auto"});
    for (manifest, policy) in [(over_http, json!({"network": []})), (as_program, json!({"deny": ["mcp.connect"]}))] {
        declare(&home, &manifest);
        under(&mut home, policy);
        assert_has(&home.run("hello").printed, &["in the policy"]);
        let listing = [&home.turn_flags()[..], &["mcp", "list"]].concat();
        assert_has(&home.cli(&listing).printed(), &["in the policy"]);
        assert_has(&home.ok(&["inspect"]), &["agent/mcp/shop.yaml loses"]);
    }
    assert!(remote.count() == 0 && !home.workspace.join("started").exists());
}

#[test]
fn an_mcp_server_is_given_no_secret_that_the_policy_denies() {
    let (mut home, remote) = (Home::new(), Server::pong());
    under(home.env("KEY", CANARY), json!({"deny": ["secret.bind", "secret.use"]}));
    for (mut manifest, denied) in [
        (json!({"transport": "streamable_http", "url": remote.url, "headers": {"X-Key": "${KEY}"}}), "secret.use:KEY@"),
        (json!({"command": "touch", "args": ["started"], "env": {"KEY": "${KEY}"}}), "secret.bind:KEY"),
    ] {
        manifest["approval_policy"] = "auto".into();
        declare(&home, &manifest);
        assert_has(&home.run("hello").printed, &[denied, "in the policy"]);
    }
    assert!(remote.count() == 0 && !home.workspace.join("started").exists());
}
