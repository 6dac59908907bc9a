//! Commands that edit one file at the same moment.

use demiurge_harness::Home;

/// Runs eight commands at once, each with another name in place of `NAME`, and gives the names.
fn at_once(home: &Home, commands: &[&str]) -> Vec<String> {
    let names: Vec<_> = (0..8).map(|number| format!("added{number}")).collect();
    let lines = names.iter().flat_map(|name| commands.iter().map(move |line| line.replace("NAME", name)));
    let started: Vec<_> = lines.map(|line| home.spawn(&line.split(' ').collect::<Vec<_>>())).collect();
    for output in started.into_iter().map(|running| running.finish()) {
        assert_eq!(output.code, 0, "{output}");
    }
    names
}

#[test]
fn all_edits_of_the_hosts_settings_take_effect() {
    let home = Home::new();
    let add = "setup providers add NAME --base-url http://localhost/v1 --api-key key-NAME --write-env";
    let names = at_once(&home, &[add, "setup timezone set Asia/Tokyo"]);
    let (config, env) = (home.yaml(home.path.join("config.yaml")), home.read(home.path.join(".env")));
    for name in names {
        assert!(config["providers"]["custom"][&name].is_object(), "{name}: {config}");
        assert!(env.contains(&format!("key-{name}")), "{name}: {env}");
    }
    assert_eq!(config["runtime"]["timezone"], "Asia/Tokyo");
}

#[test]
fn all_edits_of_a_core_take_effect() {
    let home = Home::new();
    for number in 0..8 {
        let servers = format!(
            r#"{{"mcpServers": {{"added{number}": {{"command": "true", "env": {{"TOKEN": "secret-{number}"}}}}}}}}"#
        );
        home.write(home.root.join(format!("added{number}.json")), &servers);
    }
    let commands = ["slot new input NAME", "mcp import NAME.json", "setup model set --provider fake --model chosen"];
    let names = at_once(&home, &commands);
    let (order, manifest) = (home.yaml("agent/pipelines.yaml"), home.yaml("agent.yaml"));
    for name in names {
        assert!(order["input"]["serial"].as_array().unwrap().contains(&name.as_str().into()), "{name}: {order}");
        assert!(manifest["capabilities"]["defaults"][format!("mcp.call:{name}")].is_object(), "{name}: {manifest}");
    }
    assert_eq!(manifest["model"]["model_name"], "chosen");
    assert_eq!(home.json(&["secret", "list"])["secrets"].as_array().unwrap().len(), 8);
}
