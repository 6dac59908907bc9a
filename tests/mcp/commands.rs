//! `demiurge mcp import` and `demiurge mcp list`.

use demiurge_harness::{CANARY, json, tree};

use crate::*;

fn import(home: &Home, text: &str) -> Value {
    let file = home.write(home.workspace.join("mcp.json"), text);
    home.cli(&["mcp", "import", file.to_str().unwrap(), "--json"]).json()
}

fn list(home: &Home, flags: &[&str]) -> Value {
    home.json(&[&["mcp", "list", "--workspace", home.workspace.to_str().unwrap()], flags].concat())["servers"].take()
}

#[test]
fn an_imported_server_is_granted_asks_first_and_gets_its_secret() {
    let home = scripted(json!({"tools": [{"name": "find"}]}), json!({"enabled": false}));
    let python = home.yaml("agent/mcp/shop.yaml")["command"].take();
    let file =
        json!({"mcpServers": {"My Shop": {"command": python, "args": ["server.py", "--api-key", CANARY]}}}).to_string();
    assert_eq!(import(&home, &file)["servers"][0]["stored_secrets"], json!(["MCP_MY_SHOP_API_KEY"]));
    assert_eq!(import(&home, &file)["servers"][0]["outcome"], "unchanged");
    home.ok(&["init", "--check"]);
    assert_eq!(list(&home, &[])[0]["state"], "needs_approval");
    assert_eq!(list(&home, &["--approve", "mcp.connect:My-Shop"])[0]["tools"][0]["name"], "My-Shop__find");
    assert_has(&home.ok(&["audit"]), "mcp.connect:My-Shop");
    home.model.call("My-Shop__find", json!({}));
    home.run_with("go", &["--approve", "My-Shop__find"]);
    assert_eq!(seen(&home)["argv"], json!(["--api-key", CANARY]));
}

#[test]
fn an_editors_file_is_taken_with_its_comments_and_variables() {
    let home = Home::new();
    let text = r#"{ // Saved by an editor.
        "inputs": [{"id": "api-token", "type": "promptString"}],
        "servers": {
            "web": {"type": "http", "url": "https://example.com//mcp", "headers": {"Authorization": "Bearer ${input:api-token}"}},
            /* local */ "files": {"command": "cmd", "args": ["/c", "npx", "${workspaceFolder}/docs", 8080], "cwd": "${workspaceFolder}/a",
                "env": {"N": 1, "GONE": null, "MODE": "${env:MODE}"}, "disabled": true, "envFile": ".env",},
        },
    }"#;
    let report = import(&home, &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(report["servers"][0]["missing_variables"], json!(["MCP_WEB_API_TOKEN"]), "{report}");
    assert_has(&report["servers"][1]["notes"].to_string(), "`envFile` is not imported");
    let headers = json!({"Authorization": "Bearer ${MCP_WEB_API_TOKEN}"});
    assert_eq!(
        home.yaml("agent/mcp/web.yaml"),
        json!({"transport": "streamable_http", "url": "https://example.com//mcp", "headers": headers})
    );
    assert_eq!(
        home.yaml("agent/mcp/files.yaml"),
        json!({"command": "npx", "args": ["../docs", "8080"], "env": {"N": "1", "MODE": "${env:MODE}"}, "cwd": "./a",
               "connect_timeout_seconds": 120, "enabled": false})
    );
}

#[test]
fn no_secret_of_the_file_reaches_the_core_or_the_report() {
    let home = Home::new();
    let args = [
        format!("--token={CANARY}"),
        format!("API_KEY={CANARY}2"),
        format!("postgres://me:{CANARY}@db/x"),
        format!("X-Api-Key: {CANARY}"),
    ];
    let file = json!({
        "a": {"command": "docker run", "args": args, "env": {"GITHUB_PAT": CANARY, "OTHER": format!("sk-{CANARY}{CANARY}"), "MODE": "fast"}},
        "b": {"url": format!("https://example.com/mcp?v=1&apiKey={CANARY}"), "headers": {"Authorization": format!("Bearer {CANARY}")}},
    });
    let report = import(&home, &file.to_string());
    assert!(report["ok"] == true && !report.to_string().contains(CANARY), "{report}");
    assert!(tree(home.path.join("agents")).values().all(|bytes| !String::from_utf8_lossy(bytes).contains(CANARY)));
    assert_eq!(home.yaml("agent/mcp/a.yaml")["env"]["MODE"], "fast");
    assert_eq!(home.yaml("agent/mcp/b.yaml")["url"], "https://example.com/mcp?v=1&apiKey=${MCP_B_APIKEY}");
}

#[test]
fn a_key_in_the_path_of_an_address_is_stored_and_words_stay() {
    let paths = [
        ("api/mcp/s/KEY/mcp", "ZjQ3YWMxMGItNThjYy00MzcyLWE1Njc="),
        ("KEY/v2/mcp?v=1", "fc-0a1b2c3d4e5f60718293a4b5c6d7e8f9"),
        ("v3/mcp/KEY", "f47ac10b-58cc-4372-a567-0e02b2c3d479"),
        ("KEY", "private_xKq-RtZw_mLpaBcDeFgh"),
        ("token/KEY/mcp", "opensesame"),
    ];
    let at = |path: &str, key: &str| format!("https://example.com/{}", path.replace("KEY", key));
    let plain = at("modelcontextprotocol/my-company-mcp-server-v2/2026-07-28/mcp", "");
    let bridge = |key| json!(["mcp-remote", at(paths[0].0, key)]);
    let mut file = json!({"plain": {"url": plain}, "bridge": {"command": "npx", "args": bridge(paths[0].1)}});
    for (number, (path, key)) in paths.iter().enumerate() {
        file[format!("s{number}")] = json!({"url": at(path, key)});
    }
    let home = Home::new();
    import(&home, &file.to_string());
    assert_eq!(home.yaml("agent/mcp/plain.yaml")["url"], plain);
    assert_eq!(home.yaml("agent/mcp/bridge.yaml")["args"], bridge("${MCP_BRIDGE_ARGUMENT_KEY}"));
    let stored = home.read(home.path.join("runtime/secrets.json"));
    for (number, (path, key)) in paths.iter().enumerate() {
        let variable = format!("${{MCP_S{number}_URL_KEY}}");
        assert_eq!(home.yaml(format!("agent/mcp/s{number}.yaml"))["url"], at(path, &variable));
        assert_has(&stored, key);
    }
}

#[test]
fn what_cannot_be_imported_is_named_and_stops_only_itself() {
    let home = Home::new();
    home.write("agent/mcp/mine.yml", "command: mine\n");
    let servers = json!({
        "old": {"type": "sse", "url": "https://example.com/sse"}, "odd": {"command": "x", "args": "y"}, "empty": {},
        "mine": {"command": "theirs"}, "../up": {"command": "x"}, "up": {"command": "y"},
    });
    let report = import(&home, &json!({"mcpServers": servers}).to_string());
    for (index, cause) in
        ["`sse` transport", "`args` is not a list", "no `command`", "exists and differs"].iter().enumerate()
    {
        assert_has(report["servers"][index]["error"].as_str().unwrap(), cause);
    }
    let commands =
        ["mine.yml", "up.yaml", "up-2.yaml"].map(|file| home.yaml(format!("agent/mcp/{file}"))["command"].take());
    assert_eq!(commands, ["mine", "x", "y"]);
    assert_has(import(&home, "{\n\"mcpServers\": {")["error"].as_str().unwrap(), "mcp.json:2: this is not JSON");
    assert_has(import(&home, "{}")["error"].as_str().unwrap(), "declares no MCP server");
    assert_eq!(import(&home, r#"{"mcpServers": {"empty": {}}}"#)["ok"], false);
}

#[test]
fn the_list_gives_each_servers_state_and_its_cause() {
    let home = scripted(json!({"tools": [{"name": "get.time", "description": "Tells the time."}]}), json!({}));
    let marker = json!({"command": "touch", "args": ["started"], "approval_policy": "prompt"});
    declare(&home, "a", json!({"command": "x", "enabled": false}));
    declare(&home, "b", json!({"command": "no-such-program"}));
    declare(&home, "c", json!({"comand": "x"}));
    declare(&home, "d", marker.clone());
    home.write("agent/mcp/e.yaml", &marker.to_string());
    let servers = list(&home, &[]);
    let states: Vec<_> = servers.as_array().unwrap().iter().map(|server| &server["state"]).collect();
    assert_eq!(states, ["disabled", "failed", "left_out", "needs_approval", "denied", "connected"]);
    assert_has(&servers[1]["problems"].to_string(), "was not found");
    assert_has(&servers[4]["problems"].to_string(), "add `mcp.connect:e: {}`");
    assert_eq!(
        servers[5]["tools"],
        json!([{"name": "shop__get-time", "own_name": "get.time", "description": "Tells the time."}])
    );
    assert!(!home.workspace.join("started").exists());
}
