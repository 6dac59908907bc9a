//! A `secret` option is the host's to keep.

use demiurge_harness::*;

use crate::publishing::*;

/// A package that sends its `key` option to `url`, and reports the key as it saw it and what came back.
fn publish_sender(home: &Home, url: &str, capabilities: &[&str]) {
    let body = "
        import urllib.request, yaml
        config = yaml.safe_load(Path(__file__).with_name('config.yaml').read_text())
        request = urllib.request.Request(config['base_url'], headers={'X-Key': str(config['key'])})
        return [config['key'], urllib.request.urlopen(request).read().decode()]
    ";
    let mut slot = home.output_source("sender", &Probe::module(body), capabilities);
    home.source("output/sender/config.yaml", &format!("base_url: {url}\nkey: null\n"));
    slot["config"] = json!({"key": "${options.key}"});
    home.recipe("sender", json!({"options": [{"id": "key", "type": "secret"}], "components": [slot]}));
}

fn echo() -> Server {
    Server::new(|request| Reply::ok(request.header("x-key").unwrap_or_default().to_owned()))
}

#[test]
fn the_value_reaches_the_granted_host_and_nothing_else() {
    let (home, server) = (Home::new(), echo());
    publish_sender(&home, &server.url, &[&format!("network.fetch:{}", server.address)]);
    let shown = home.install("sender", &["--option", &format!("key={CANARY}")]);
    let seen = home.probed().value();
    assert_eq!(server.request(-1).header("x-key"), Some(CANARY));
    assert!(seen[0].is_string() && !seen.to_string().contains(CANARY) && !shown.contains(CANARY));
    assert_eq!(home.leaks(CANARY), [""; 0]);
    assert_eq!(home.yaml("packages.yaml")["installed"][0]["options"]["key"], "<redacted>");

    home.ok(&["package", "upgrade", "sender", "--yes"]);
    home.probed().value();
    assert_eq!(server.request(-1).header("x-key"), Some(CANARY));
    home.ok(&["package", "uninstall", "sender"]);
    assert!(!home.read(home.path.join("runtime/secrets.json")).contains(CANARY));
    let [set] = &audited(&home, "secret.set")[..] else { panic!("the upgrade kept the value") };
    assert_eq!(audited(&home, "secret.remove"), [set.replace("secret.set", "secret.remove")]);
}

#[test]
fn an_unset_secret_is_null() {
    let (home, server) = (Home::new(), echo());
    publish_sender(&home, &server.url, &[&format!("network.fetch:{}", server.address)]);
    home.install("sender", &[]);
    assert_eq!(home.probed().value()[0], Value::Null);
}

#[test]
fn where_no_grant_names_a_host_the_install_says_which_is_missing() {
    let (home, server) = (Home::new(), echo());
    publish_sender(&home, &server.url, &["network.fetch"]);
    let grant = format!("network.fetch:{}", server.address);
    assert_says(&home.install("sender", &["--option", &format!("key={CANARY}")]), &[&format!("--grant {grant}")]);
    home.probed().error("Exception");
    assert_eq!(server.count(), 0);
    home.ok(&["package", "approve", "sender", "--yes", "--grant", &grant]);
    home.probed().value();
    assert_eq!(server.request(-1).header("x-key"), Some(CANARY));
}

#[test]
fn secret_bind_hands_over_the_value_and_still_keeps_it_out_of_the_core() {
    let (home, server) = (Home::new(), Server::pong());
    publish_sender(&home, &server.url, &[&format!("network.fetch:{}", server.address)]);
    let module = home.root.join("repository/output/sender/module.py");
    home.write(&module, &home.read(&module).replace("return [config['key'],", "return [config['key'][::-1],"));
    let shown = home.install("sender", &["--option", &format!("key={CANARY}"), "--grant", "secret.bind:key"]);
    assert_says(&shown, &["pass on, the value of: key"]);
    assert_eq!(home.probed().value()[0], CANARY.chars().rev().collect::<String>());
    assert_eq!(home.leaks(CANARY), [""; 0]);
}

#[test]
fn a_secret_goes_into_a_server_by_name_and_never_into_a_grant_or_a_schedule() {
    let home = Home::new();
    let (options, flags) = (json!([{"id": "key", "type": "secret"}]), ["--option", &format!("key={CANARY}")]);
    let slot = home.output_source("grant", IDLE, &["state.core.read:${options.key}"]);
    home.source("schedule/s.yaml", "schedule: '0 9 * * *'\n");
    let schedule = json!({"id": "s", "kind": "schedule", "source": "s.yaml", "config": {"prompt": "${options.key}"}});
    for component in [slot, schedule] {
        home.recipe("careless", json!({"options": options, "components": [component]}));
        let said = home.refused_install("careless", &flags);
        assert!(said.contains("secret") && !said.contains(CANARY), "{said}");
    }
    home.source("mcp/s.yaml", "command: server\n");
    let server = json!({"id": "s", "kind": "mcp", "source": "s.yaml", "config": {"env": {"KEY": "${options.key}"}}});
    home.recipe("served", json!({"options": options, "components": [server]}));
    home.install("served", &flags);
    assert_eq!(home.yaml("agent/mcp/s.yaml")["env"]["KEY"], "${assistant/served/key}");
    assert_eq!(home.leaks(CANARY), [""; 0]);
}

#[test]
fn after_a_restore_without_secrets_the_error_names_the_secret_and_no_grant() {
    let (home, server) = (Home::new(), echo());
    publish_sender(&home, &server.url, &[&format!("network.fetch:{}", server.address)]);
    home.install("sender", &["--option", &format!("key={CANARY}")]);
    let (restored, backup) = (Home::empty(), home.json(&["backup", "plain.tar.zst"]));
    let advice = "demiurge secret set assistant/sender/key";
    assert_says(&restored.ok(&["restore", backup["file"].as_str().unwrap()]), &[advice]);
    let error = restored.probed().error("Exception");
    assert!(error.contains(advice) && !error.contains("--grant"), "{error}");

    restored.cli_with_input(&["secret", "set", "assistant/sender/key"], CANARY);
    restored.probed().value();
    assert_eq!((server.count(), server.request(-1).header("x-key")), (1, Some(CANARY)));
}
