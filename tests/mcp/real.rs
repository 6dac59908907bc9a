//! Real servers, which `.ci/real-mcp` installs into the Python environment that `DEMIURGE_TEST_MCP` names.

use demiurge_harness::{Home, Running, Value, free_port, json, listening, repository};

use crate::*;

fn installed(program: &str) -> String {
    format!("{}/bin/{program}", std::env::var("DEMIURGE_TEST_MCP").expect("run this through .ci/real-mcp"))
}

fn answers_a_model_and_a_slot(home: &Home, tool: &str, arguments: Value, expected: &str) {
    assert_has(&results(home, [(tool, arguments.clone())])[0], expected);
    assert_has(&from_a_slot(home, tool, arguments), expected);
}

#[test]
#[ignore = "needs .ci/real-mcp"]
fn mcp_server_time_answers() {
    let home = Home::new();
    home.admit_python(&installed("python"));
    declare(&home, "time", json!({"command": installed("mcp-server-time"), "connect_timeout_seconds": 300}));
    let arguments = json!({"source_timezone": "UTC", "time": "01:30", "target_timezone": "Asia/Shanghai"});
    answers_a_model_and_a_slot(&home, "time__convert_time", arguments, "T09:30:00+08:00");
}

#[test]
#[ignore = "needs .ci/real-mcp"]
fn mcp_server_git_answers() {
    let home = Home::new();
    home.admit_python(&installed("python"));
    assert!(home.program("git").args(["init", "--quiet"]).arg(&home.workspace).status().unwrap().success());
    home.write(home.workspace.join("new-file.txt"), "");
    declare(&home, "git", json!({"command": installed("mcp-server-git"), "connect_timeout_seconds": 300}));
    answers_a_model_and_a_slot(&home, "git__git_status", json!({"repo_path": home.workspace}), "new-file.txt");
}

/// Imports a server that `runner` downloads, and lists its tools. It is then started again with `offline` in its `env`.
fn downloads_once(runner: &str, args: &[&str], offline: (&str, &str)) -> Home {
    let mut home = Home::new();
    home.admit_python(&installed("python"));
    // Where the registries are reached through a proxy, these say how.
    let mut env = json!({});
    for name in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "HTTPS_PROXY"] {
        if let Ok(value) = std::env::var(name) {
            home.env(name, value);
            env[name] = format!("${{{name}}}").into();
        }
    }
    let file = json!({"mcpServers": {"real": {"command": runner, "args": args, "env": env}}});
    home.ok(&["mcp", "import", home.write(home.workspace.join("mcp.json"), &file.to_string()).to_str().unwrap()]);
    let listed =
        home.json(&["mcp", "list", "--approve", "mcp.connect:real", "--workspace", home.workspace.to_str().unwrap()]);
    assert_eq!(listed["servers"][0]["state"], "connected", "{listed}");
    home.edit("agent/mcp/real.yaml", |server| {
        server["approval_policy"] = "auto".into();
        server["env"][offline.0] = offline.1.into();
    });
    home
}

#[test]
#[ignore = "needs .ci/real-mcp"]
fn an_npx_server_starts_from_its_cache() {
    let args = ["-y", "@modelcontextprotocol/server-everything@2026.8.31"];
    let home = downloads_once("npx", &args, ("npm_config_offline", "true"));
    let [sum, links] =
        results(&home, [("real__get-sum", json!({"a": "1200", "b": "34"})), ("real__get-resource-links", json!({}))]);
    assert_has(&sum, "1234");
    assert_has(&links, "[resource_link");
    assert!(home.run("/real:args-prompt city=\"New York\"").ok);
    assert_has(&home.model.dialogue(-1)[0], "weather in New York");
}

#[test]
#[ignore = "needs .ci/real-mcp"]
fn a_uvx_server_starts_from_its_cache() {
    let args = ["--python", &installed("python"), "mcp-server-time==2026.10.19"];
    let home = downloads_once(&installed("uvx"), &args, ("UV_OFFLINE", "1"));
    assert_has(&results(&home, [("real__get_current_time", json!({"timezone": "Asia/Shanghai"}))])[0], "+08:00");
}

#[test]
#[ignore = "needs .ci/real-mcp"]
fn an_http_server_of_the_official_sdk_answers() {
    let (home, port) = (Home::new(), free_port());
    let mut server = Running::start(
        home.program(installed("python")).arg(repository("fixtures/mcp/sdk_server.py")).arg(port.to_string()),
    );
    server.wait_until("the server to listen", |_| listening(port));
    declare(&home, "sums", json!({"transport": "streamable_http", "url": format!("http://127.0.0.1:{port}/mcp")}));
    answers_a_model_and_a_slot(&home, "sums__add", json!({"a": 1200, "b": 34}), "1234");
}
