//! A `deny` binds slots and authored tools, whatever they were granted.

use demiurge_harness::*;

use crate::{assert_holds, call, set_rules};

fn deny(home: &Home, capability: &str) {
    home.edit("agent.yaml", |core| core["approval"] = json!({"capabilities": {capability: "deny"}}));
}

fn fetching(url: &str) -> String {
    format!("import urllib.request\nreturn urllib.request.urlopen({url:?}).read().decode()")
}

#[test]
fn a_denied_capability_is_refused_with_its_setting_named_audited_and_shown() {
    let (home, server) = (Home::new(), Server::pong());
    let grant = format!("network.fetch:{}", server.address);
    deny(&home, "network.fetch");
    let setting = "`network.fetch: deny` under `approval.capabilities` in agents/assistant/agent.yaml";
    assert_holds(&home.probe(&fetching(&server.url), &[&grant]).error("CapabilityDenied"), &[setting]);
    assert_holds(&home.json(&["audit", "--denied"]).to_string(), &[setting]);
    assert_holds(&home.ok(&["inspect"]), &["denied: network.fetch"]);
    assert_holds(&home.json(&["inspect"]).to_string(), &[setting]);

    home.edit("agent.yaml", |core| {
        core["approval"] = json!({"rules": [{"capability": "network.fetch", "policy": "deny"}]})
    });
    assert_holds(
        &home.probe(&fetching(&server.url), &[&grant]).error("CapabilityDenied"),
        &["rule 1 of `approval.rules`"],
    );
    assert_eq!(server.count(), 0);
}

#[test]
fn a_denied_host_holds_under_a_wider_grant_and_after_a_redirect() {
    let (home, closed) = (Home::new(), Server::pong());
    let target = closed.url.clone();
    let open = Server::new(move |request| match request.path.as_str() {
        "/away" => Reply::new(302, "").header("location", &target),
        _ => Reply::ok("page"),
    });
    let grants = ["network.fetch:127.0.0.1"];
    for approval in [
        json!({"capabilities": {format!("network.fetch:{}", closed.address): "deny"}}),
        json!({"rules": [{"host": open.address, "policy": "auto"}, {"capability": "network.fetch", "policy": "deny"}]}),
    ] {
        home.edit("agent.yaml", |core| core["approval"] = approval);
        assert_eq!(home.probe(&fetching(&open.url), &grants).value(), "page");
        for url in [closed.url.clone(), format!("{}/away", open.url)] {
            assert_holds(&home.probe(&fetching(&url), &grants).error("CapabilityDenied"), &["`approval."]);
        }
    }
    assert_eq!(closed.count(), 0);
}

#[test]
fn a_denied_folder_holds_under_a_wider_grant_through_links_and_moves() {
    let home = Home::new();
    home.write(home.workspace.join("hr/pay/june.txt"), CANARY);
    home.write(home.workspace.join("hr/open.txt"), "open");
    std::os::unix::fs::symlink("hr/pay", home.workspace.join("link")).unwrap();
    let body = "
        found = [open('hr/open.txt').read()]
        for attempt in [
            lambda: open('hr/pay/june.txt').read(), lambda: open('link/june.txt').read(), lambda: os.listdir('hr/pay'),
            lambda: open('hr/pay/july.txt', 'w'), lambda: os.rename('hr', 'moved'), lambda: os.rename('hr/pay/june.txt', 'out'),
            lambda: ctx.output.send_file('link/june.txt'),
        ]:
            try:
                found.append(str(attempt()))
            except PermissionError as error:
                assert '`approval.' in str(error), error
        return found
    ";
    deny(&home, "fs.read:workspace/hr/pay");
    assert_eq!(home.probe(body, &["fs.write"]).value(), json!(["open"]));
    for (tool, arguments) in
        [("search_files", json!({"query": "canary"})), ("terminal", json!({"command": "cat link/june.txt"}))]
    {
        assert!(!call(&home, tool, arguments, &[]).contains(CANARY));
    }
    home.edit("agent.yaml", |core| core["approval"] = json!({"rules": [{"path": "**/pay/**", "policy": "deny"}]}));
    assert_eq!(home.probe(body, &["fs.write"]).value(), json!(["open"]));
}

#[test]
fn state_and_secrets_are_bound_too() {
    let mut home = Home::new();
    home.env("TOKEN", CANARY);
    deny(&home, "secret.bind:TOKEN");
    assert_eq!(home.probe("return os.getenv('TOKEN')", &["secret.bind:TOKEN"]).value(), Value::Null);
    set_rules(&home, json!([{"capability": "state.core.write:locked", "sender": "operators", "policy": "deny"}]));
    let body = "ctx.state.core.set('free', 1)\nctx.state.core.set('locked', 1)";
    assert_holds(
        &home.probe(body, &["state.core.write"]).error("CapabilityDenied"),
        &["state.core.write:locked", "rule 1"],
    );
}
