//! What `secret.use` and `secret.bind` open, and where they stop.

use demiurge_harness::{CANARY, Home, Reply, Server, json};

fn with_key() -> Home {
    let mut home = Home::new();
    home.env("API_KEY", CANARY).env("OTHER", "other");
    home
}

#[test]
fn a_placeholder_is_swapped_in_headers_and_the_query_and_scrubbed_from_the_response() {
    let home = with_key();
    let server =
        Server::new(|request| Reply::ok(request.path.clone()).header("X-Echo", request.header("x-key").unwrap_or("")));
    let grants = [format!("network.fetch:{}", server.address), format!("secret.use:API_KEY@{}", server.address)];
    let grants = grants.each_ref().map(String::as_str);
    let body = |options: &str| {
        format!(
            "
            from demiurge.http import fetch
            key = os.environ['API_KEY']
            reply = await fetch('{}/', {options})
            return [reply.text == '/?key=' + key, reply.headers['x-echo'] == key, key]
            ",
            server.url
        )
    };
    let seen = home.probe(&body("params={'key': key}, headers={'X-Key': key}"), &grants).value();
    assert!(seen[0] == true && seen[1] == true && !seen.to_string().contains(CANARY), "{seen}");
    assert_eq!(
        (server.request(-1).path, server.request(-1).header("x-key")),
        (format!("/?key={CANARY}"), Some(CANARY))
    );

    assert!(home.probe(&body("body=key"), &grants).error("CapabilityDenied").contains("secret.bind:API_KEY"));
    assert_eq!(server.count(), 1);
    let audit = crate::audit(&home, &[]);
    assert!(audit.contains(grants[1]) && !audit.contains(CANARY), "{audit}");
}

#[test]
fn bind_hands_over_one_value_and_takes_no_wildcard() {
    let home = with_key();
    let found =
        home.probe("return {n: v for n, v in os.environ.items() if n not in ('HOME', 'USER')}", &["secret.bind:OTHER"]);
    assert_eq!(found.value(), json!({"OTHER": "other"}));
    home.slot_with("output", "probe", "def process(ctx): pass\n", json!({"capabilities": ["secret.bind:*"]}));
    assert!(home.refused(&["init", "--check"]).contains("no wildcard"));
}

#[test]
fn a_variable_that_was_not_granted_names_its_grant_and_not_whether_it_is_set() {
    let home = with_key();
    let messages = ["API_KEY", "UNSET_"].map(|name| {
        let found = home.probe(&format!("os.environ['{name}']"), &[]);
        found.error("KeyError");
        found.error("CapabilityDenied").replace(name, "NAME")
    });
    assert!(messages[0].contains("`- secret.bind:NAME`") && messages[0] == messages[1], "{messages:?}");
    assert!(
        home.probe("os.environ['UNSET_']", &["secret.bind:UNSET_"]).error("KeyError").contains("secret set UNSET_")
    );

    home.slot(
        "output",
        "probe",
        "import os\ndef process(ctx):\n    assert os.getenv('API_KEY') is os.getenv('UNSET_') is None\n",
    );
    let turn = home.run("hello");
    assert!(
        turn.slot("probe").status == "ok"
            && turn.printed.contains("secret.bind:API_KEY")
            && !turn.printed.contains("UNSET_")
    );
}

#[test]
fn a_bound_value_that_is_raised_or_printed_is_in_neither_the_log_nor_the_home() {
    let (home, server) = (with_key(), Server::pong());
    let code = format!(
        "
        import os, urllib.request
        def process(ctx, args=None):
            key = os.environ['API_KEY']
            print('signing with', key)
            urllib.request.urlopen('{}/bot' + key)
            try:
                ctx.state.core.get(key)
            except PermissionError:
                int(key)
        ",
        server.url
    );
    let grants = json!(["secret.bind:API_KEY", format!("network.fetch:{}", server.address)]);
    home.slot_with("output", "sign", &code, json!({"capabilities": grants}));
    home.tool(
        "signer",
        &code,
        json!({"capabilities": grants, "entrypoint": "module:process", "approval_policy": "auto"}),
    );
    home.model.call("signer", json!({}));
    let turn = home.run_with("hello", &["-v"]);
    assert!(turn.slot("sign").error.contains("'[secret API_KEY]'") && server.count() == 2);
    assert!(turn.printed.contains("signing with [secret API_KEY]") && !turn.printed.contains(CANARY));
    let shown = home.ok(&["trace", "--full"]) + &crate::audit(&home, &[]);
    assert!(shown.contains("/bot[secret API_KEY]") && !shown.contains(CANARY), "{shown}");
    for (path, bytes) in demiurge_harness::tree(&home.path) {
        assert!(!String::from_utf8_lossy(&bytes).contains(CANARY), "{path}");
    }
}
