use std::path::Path;

use demiurge_harness::{Home, Value, json, repository, tree};

fn validator(home: &Home, name: &str) -> jsonschema::Validator {
    let schema = home.read(home.path.join(format!("demiurge-sdk/schemas/{name}.json")));
    jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap()
}

/// The schema for a file below `builtin/`, if it has one.
fn schema_of(path: &Path) -> Option<&str> {
    match path.to_str().unwrap() {
        "config.yaml" => Some("config"),
        "agents/agent.yaml" => Some("fallback"),
        _ if path.starts_with("repository/packages") => Some("recipe"),
        name if name.ends_with(".yaml") => path.file_stem().unwrap().to_str().filter(|&stem| stem != "config"),
        _ => None,
    }
}

#[test]
fn every_file_that_we_ship_fits_its_schema() {
    let home = Home::new();
    home.ok(&["sdk"]);
    let mut checked = std::collections::BTreeSet::new();
    for path in tree(repository("builtin")).keys().map(Path::new) {
        let Some(name) = schema_of(path) else { continue };
        let value = home.yaml(repository("builtin").join(path));
        let errors: Vec<String> = validator(&home, name).iter_errors(&value).map(|error| error.to_string()).collect();
        assert_eq!(errors, [""; 0], "{path:?}");
        checked.insert(name.to_owned());
    }
    assert_eq!(
        Vec::from_iter(checked),
        ["agent", "cases", "command", "config", "fallback", "pipelines", "recipe", "repository", "slot", "tool"]
    );
}

#[test]
fn the_schemas_refuse_what_the_loader_refuses() {
    let home = Home::new();
    home.ok(&["sdk"]);
    let cases: [(&str, Value, Value); 6] = [
        ("slot", json!({"failure_policy": "hard"}), json!({"failure": "hard"})),
        ("tool", json!({"capabilities": ["fs.read:workspace"]}), json!({"capabilities": ["fs.raed"]})),
        ("pipelines", json!({"schema_version": 1}), json!({"schema_version": 2})),
        ("schedule", json!({"schedule": "@daily", "prompt": "Hi"}), json!({"schedule": "@daily"})),
        ("mcp", json!({"command": "x", "timeout_seconds": 1.5}), json!({"command": "x", "transport": "sse"})),
        ("config", json!({"limits": {"call_memory": "1 GiB"}}), json!({"limits": {"call_memory": "lots"}})),
    ];
    for (name, good, bad) in cases {
        assert!(validator(&home, name).is_valid(&good), "{good}");
        assert!(!validator(&home, name).is_valid(&bad), "{bad}");
    }
}

#[test]
fn running_it_again_replaces_the_sdk_and_keeps_the_authors_settings() {
    let home = Home::empty();
    let folder = home.root.join("mine");
    home.write(folder.join("mypy.ini"), "mine");
    let stale = home.write(folder.join("demiurge-sdk/python/demiurge/gone.py"), "");
    let report = home.json(&["sdk", "mine"]);
    assert_eq!(
        (&report["kept"], &report["created"]),
        (&json!(["mypy.ini"]), &json!(["pyrightconfig.json", ".vscode/settings.json"]))
    );
    assert_eq!(home.read(folder.join("mypy.ini")), "mine");
    assert_eq!(
        home.read(folder.join("demiurge-sdk/python/demiurge/sdk.py")),
        home.read(repository("guest-python/demiurge/sdk.py"))
    );
    assert!(!stale.exists() && !home.path.exists());
}
