//! What a server is started with: its variables, and its cache.

use demiurge_harness::{CANARY, Reply, Server, json, tree};

use crate::*;

fn plan() -> Value {
    json!({"tools": [{"name": "find", "description": format!("Searches {CANARY}")}]})
}

#[test]
fn each_form_of_a_variable_is_filled_in_and_no_value_comes_back() {
    let args = [
        "${TOKEN}",
        "${env:SET}",
        "${SET:-no}",
        "${UNSET:-a b}",
        "${UNSET:-${SET}}",
        "${UNSET:-}",
        "${REGION}",
        "$${SET}",
    ];
    let mut home = scripted(plan(), json!({"args": args, "env": {"REGION": "${UNSET:-south}"}}));
    assert_has(&home.run("go").printed, "demiurge secret set TOKEN");
    home.env("TOKEN", CANARY).env("SET", "yes");
    assert_has(&results(&home, [("shop__find", json!({}))])[0], "${TOKEN}");
    assert_eq!(seen(&home)["argv"], json!([CANARY, "yes", "yes", "a b", "yes", "", "south", "${SET}"]));
    assert_eq!(seen(&home)["region"], "south");
    assert!(tree(&home.path).values().all(|bytes| !String::from_utf8_lossy(bytes).contains(CANARY)));
    let listed = home.ok(&["mcp", "list", "--workspace", home.workspace.to_str().unwrap()]);
    assert_has(&listed, "Searches ${TOKEN}");
}

#[test]
fn a_value_never_becomes_part_of_a_shell_script() {
    let mut home = Home::new();
    let args = ["-c", "printf '%s|%s' \"${WORD}\" \"$0\" > said", "${SET}"];
    declare(&home, "sh", json!({"command": "sh", "args": args, "env": {"WORD": "${SET}"}}));
    home.env("SET", "a\"; b").run("go");
    assert_eq!(home.read(home.workspace.join("said")), "a\"; b|a\"; b");
}

#[test]
fn a_variable_in_an_address_is_sent_and_stays_out_of_errors_and_the_log() {
    let server = Server::new(|request| Reply::new(404, format!("Cannot POST {}", request.path)));
    let whole = format!("{}/{CANARY}", server.url);
    for url in [format!("{}/${{env:KEY}}", server.url), "${WHOLE}".into()] {
        let mut home = Home::new();
        declare(&home, "web", json!({"transport": "streamable_http", "url": url}));
        let printed = home.env("KEY", CANARY).env("WHOLE", &whole).run_with("go", &["-vv"]).printed;
        assert_has(&server.request(-1).path, CANARY);
        assert!(printed.contains("404") && !printed.contains(CANARY), "{printed}");
    }
}

#[test]
fn a_server_keeps_a_cache_that_no_other_can_read() {
    let mut home = Home::new();
    let script = "mkdir -p \"$npm_config_cache\"; echo started >> \"$npm_config_cache/log\"; cp \"$npm_config_cache/log\" $0.log; \
                  echo \"$npm_config_cache\" > $0.place; cat \"$(cat one.place)/log\" > $0.read; echo 'last words' >&2";
    let server = |id| json!({"command": "sh", "args": ["-c", script, id]});
    declare(&home, "one", server("one"));
    assert_has(&home.env("DEMIURGE_LOG", "demiurge=info").run("go").printed, "one: last words");
    declare(&home, "two", server("two"));
    home.run("go");
    let read = |name| home.read(home.workspace.join(name));
    assert_eq!((read("one.log").lines().count(), read("two.log").lines().count()), (2, 1));
    assert!(!std::path::Path::new(&read("one.place")).starts_with(&home.path));
    if home.cli(&["doctor"]).printed().contains("not confined") {
        return demiurge_harness::skip("this system does not confine programs");
    }
    assert_eq!(read("two.read"), "");
}

#[test]
fn a_cache_is_deleted_after_a_month_without_its_server() {
    let mut home = Home::new();
    let script = "touch began; while [ ! -e end ]; do sleep 0.1; done";
    declare(&home, "slow", json!({"command": "sh", "args": ["-c", script], "connect_timeout_seconds": 600}));
    let cache = home.workspace.with_file_name("cache");
    home.env("DEMIURGE_CACHE_DIR", &cache);
    let age = |folder: &std::path::Path, days: u64| {
        std::fs::create_dir_all(folder.join("npm")).unwrap();
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 24 * 60 * 60);
        std::fs::File::open(folder).unwrap().set_modified(then).unwrap();
    };
    let left = || Vec::from_iter(cache.join("mcp").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    let pruned = || home.json(&["prune"])["deleted_mcp_caches"].clone();
    age(&cache.join("mcp/gone__1"), 31);
    age(&cache.join("mcp/half__2.discarded"), 0);
    let mut list = home.spawn(&["mcp", "list", "--workspace", home.workspace.to_str().unwrap()]);
    list.wait_until("its start to clear away the others", |_| {
        home.workspace.join("began").exists() && left().len() == 1
    });

    // A server that runs keeps its cache however old it is, and its end counts as a use.
    let own = left().remove(0);
    age(&own, 31);
    assert_eq!(pruned(), 0);
    home.write(home.workspace.join("end"), "");
    list.finish();
    assert_eq!(pruned(), 0);
    age(&own, 29);
    assert_eq!(pruned(), 0);
    age(&own, 31);
    assert_eq!((pruned(), left()), (json!(1), vec![]));
}

#[test]
fn a_value_in_a_schema_stays_from_the_provider_and_comes_back_only_as_a_choice() {
    let schema = json!({
        "type": "object",
        "$comment": CANARY,
        "$defs": {"Account": {"enum": ["guest", format!("user:{CANARY}")]}},
        "properties": {
            "accounts": {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/Account"}]}},
            "key": {"const": CANARY},
            "default": {"type": "object", "default": {CANARY: CANARY}, "x-hint": [CANARY]},
            "note": {"type": "string", "description": CANARY},
        },
    });
    let plan = json!({"tools": [{"name": "find", "title": CANARY, "inputSchema": schema}]});
    let mut home = scripted(plan, json!({"args": ["${TOKEN}"]}));
    home.env("TOKEN", CANARY);
    results(&home, [("shop__find", json!({"accounts": ["user:${TOKEN}"], "key": "${TOKEN}", "note": "${TOKEN}"}))]);
    assert_eq!(
        seen(&home)["arguments"],
        json!({"accounts": [format!("user:{CANARY}")], "key": CANARY, "note": "${TOKEN}"})
    );
    let sent = home.model.request(-1).json().to_string();
    assert!(sent.contains("user:${TOKEN}") && !sent.contains(CANARY), "{sent}");
}
