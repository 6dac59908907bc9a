//! What a recipe can say, and what installing it writes.

use demiurge_harness::*;

use crate::publishing::*;

/// A package with a component of each of the nine kinds.
pub fn publish_every_kind(home: &Home) {
    for phase in ["bootstrap", "input"] {
        home.source(&format!("{phase}/all_{phase}/module.py"), IDLE);
        home.source(&format!("{phase}/all_{phase}/slot.yaml"), "description: idle\n");
    }
    let grants = ["agents.run:helper", "tool.call:read_*", "network.fetch:api.example.com", "fs.write"];
    home.source("lib/shared/__init__.py", "NAME = 'shared'\n");
    home.source("tool/lookup/module.py", "def execute(ctx, args): return 'found'\n");
    home.source(
        "tool/lookup/tool.yaml",
        "description: Looks up.\napproval_policy: auto\ncapabilities: [state.core.read]\n",
    );
    home.source("skill/manners/SKILL.md", "---\ndescription: Be polite.\n---\nSay please.\n");
    home.source("core/helper/agent.yaml", "agent: {id: anything}\ntools: {toolsets: [schedule]}\n");
    home.source("core/helper/agent/pipelines.yaml", "schema_version: 1\n");
    home.source("mcp/docs.yaml", "command: docs-server\nargs: [--port, '0']\nenv: {TOKEN: '${DOCS_TOKEN}'}\n");
    home.source("schedule/daily.yaml", "# when to run\nschedule: '0 9 * * *'\nprompt: replaced\n");
    let append = json!({"group": "serial", "append": true});
    home.recipe("everything", json!({
        "summary": "One of each.",
        "manual_dependencies": ["jinja2"],
        "components": [
            {"id": "daily", "kind": "schedule", "source": "daily.yaml", "config": {"prompt": "Sum up the day."}},
            {"id": "docs", "kind": "mcp", "source": "docs.yaml"},
            {"id": "helper", "kind": "core", "source": "helper"},
            {"id": "manners", "kind": "skill", "source": "manners"},
            {"id": "lookup", "kind": "tool", "source": "lookup"},
            home.output_source("all_output", IDLE, &grants),
            {"id": "in", "kind": "input", "source": "all_input", "pipeline": {"group": "serial", "before": "base_input"}},
            {"id": "boot", "kind": "bootstrap", "source": "all_bootstrap", "pipeline": append},
            {"id": "shared", "kind": "lib", "source": "shared"},
        ],
    }));
}

#[test]
fn all_nine_kinds_install_and_uninstall_without_a_trace() {
    let home = Home::new();
    publish_every_kind(&home);
    let before = tree(home.path.join("agents"));
    home.install("everything", &[]);
    home.ok(&["init", "--check"]);
    assert_eq!(home.yaml("agent/pipelines.yaml")["input"]["serial"], json!(["all_input", "base_input"]));
    assert_eq!(home.yaml("../helper/agent.yaml")["agent"]["id"], "helper");
    assert_says(&home.read("agent/schedules/daily.yaml"), &["# when to run", "Sum up the day."]);
    assert_eq!(home.yaml("packages.yaml")["installed"][0]["components"].as_array().unwrap().len(), 9);
    assert!(home.run("hello").ok);
    assert!(home.model.tools(-1).contains(&"lookup".into()) && home.model.system(-1).contains("manners"));

    home.ok(&["package", "uninstall", "everything"]);
    assert_eq!(tree(home.path.join("agents")), before);
}

fn publish_configurable(home: &Home) {
    let body = "import yaml\nreturn yaml.safe_load(Path(__file__).with_name('config.yaml').read_text())";
    let mut slot = home.output_source("tuned", &Probe::module(body), &[]);
    home.source("output/tuned/config.yaml", "# the author's note\nkept: 1\nnested: {a: 1, b: 2}\nlist: [1, 2]\n");
    home.source("skill/extra/SKILL.md", "More.\n");
    slot["config"] = json!({
        "language": "${options.language}", "loud": "${options.loud}", "unset": "${options.unset}",
        "label": "v-${options.tone}${options.unset}-${options.count}", "nested": {"b": "${options.count}"}, "list": [3],
    });
    slot["config_when"] = json!([{"when": {"tone": "long"}, "config": {"nested": {"c": true}}}]);
    home.recipe(
        "tuned",
        json!({
            "options": [
                {"id": "language"}, {"id": "unset", "type": "path"}, {"id": "loud", "type": "bool", "default": false},
                {"id": "count", "type": "integer", "default": 5, "minimum": 1},
                {"id": "tone", "type": "choice", "default": "short", "choices": ["short", {"value": "long"}]},
            ],
            "components": [slot, {"id": "extra", "kind": "skill", "source": "extra", "when": {"loud": true}}],
        }),
    );
}

#[test]
fn options_fill_the_config_with_their_types_and_select_components() {
    let home = Home::new();
    publish_configurable(&home);
    home.install("tuned", &["--option", "language=no", "--option", "loud=Yes", "--option", "tone=LONG"]);
    let expected = json!({
        "kept": 1, "nested": {"a": 1, "b": 5, "c": true}, "list": [3],
        "language": "no", "loud": true, "unset": null, "label": "v-long-5",
    });
    assert_eq!(home.probed().value(), expected);
    assert_says(&home.read("agent/output/tuned/config.yaml"), &["# the author's note"]);
    assert!(home.core.join("agent/skills/extra").exists());
}

#[test]
fn an_option_stays_text_whatever_it_looks_like() {
    let home = Home::new();
    publish_configurable(&home);
    for (index, text) in ["1_000", "12:30", "2026-01-02", "~", "a: b\n# ${options.tone} 长"].into_iter().enumerate() {
        let option = format!("language={text}");
        home.ok(&["package", if index == 0 { "install" } else { "upgrade" }, "tuned", "--yes", "--option", &option]);
        assert_eq!(home.probed().value()["language"], text);
    }
    assert!(!home.core.join("agent/skills/extra").exists());
}

#[test]
fn a_bad_option_is_named_and_changes_nothing() {
    let home = Home::new();
    publish_configurable(&home);
    for (option, said) in [
        ("tone=medium", "one of `short`, `long`"),
        ("count=0", "at least 1"),
        ("loud=maybe", "`true` or `false`"),
        ("langauge=en", "did you mean `language`?"),
        ("tone", "NAME=VALUE"),
    ] {
        assert_says(&home.refused_install("tuned", &["--option", option]), &[said]);
    }
}

#[test]
fn an_option_can_name_the_host_in_a_grant() {
    let (home, server) = (Home::new(), Server::pong());
    let body = format!("import urllib.request\nreturn urllib.request.urlopen('{}').read().decode()", server.url);
    let slot = home.output_source("caller", &Probe::module(&body), &["network.fetch:${options.address}"]);
    home.recipe("caller", json!({"options": [{"id": "address", "required": true}], "components": [slot]}));
    assert_says(&home.refused_install("caller", &[]), &["--option address="]);
    let shown = home.install("caller", &["--option", &format!("address={}/v1", server.url)]);
    assert_says(&shown, &[&format!("[network.fetch:{}]", server.address)]);
    assert_eq!(home.probed().value(), "pong");
}

#[test]
fn files_saved_on_windows_install_and_the_pipeline_comes_back_byte_for_byte() {
    let home = Home::new();
    publish_configurable(&home);
    let windows = |path: std::path::PathBuf| {
        let text = format!("\u{feff}# mine\r\n{}", std::fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
        std::fs::write(path, &text).unwrap();
        text
    };
    for file in ["repository.yaml", "packages/tuned.yaml", "output/tuned/slot.yaml", "output/tuned/config.yaml"] {
        windows(home.root.join("repository").join(file));
    }
    let before = windows(home.core.join("agent/pipelines.yaml"));
    home.install("tuned", &[]);
    assert_eq!(home.probed().value()["label"], "v-short-5");
    home.ok(&["package", "uninstall", "tuned"]);
    assert_eq!(home.read("agent/pipelines.yaml"), before);
}

#[test]
fn a_component_is_shared_only_with_the_same_content_and_leaves_with_its_last_holder() {
    let home = Home::new();
    home.source("lib/base/config.yaml", "size: 1\n");
    for (id, size) in [("one", 1), ("two", 1), ("three", 3)] {
        let lib = json!({"id": "base", "kind": "lib", "source": "base", "config": {"size": size}});
        home.recipe(id, json!({"components": [lib, home.output_source(id, IDLE, &[])]}));
    }
    home.install("one", &[]);
    assert_says(&home.install("two", &[]), &["shared  agent/lib/base"]);
    assert_says(&home.refused_install("three", &[]), &["agent/lib/base belongs to `local/one`"]);

    home.ok(&["package", "repo", "add", home.root.join("repository").to_str().unwrap(), "--alias", "other"]);
    home.ok(&["package", "uninstall", "one"]);
    assert_says(&home.refused_install("other/one", &[]), &["only from one repository"]);
    assert!(home.core.join("agent/lib/base").exists());
    home.ok(&["package", "uninstall", "two"]);
    assert!(!home.core.join("agent/lib/base").exists());
}

#[test]
fn targets_follow_a_core_that_has_moved_its_folders() {
    let home = Home::new();
    std::fs::rename(home.core.join("agent"), home.core.join("brain")).unwrap();
    home.edit("agent.yaml", |core| (core["runtime"]["surface_root"], core["slots"]) = (json!("brain"), json!({})));
    home.install("context_reseed", &["--option", "mode=auto"]);
    home.run("heron");
    assert!(
        home.core.join("brain/output/context_reseed_output").exists()
            && home.read("context/reseed.md").contains("heron")
    );
    assert_says(&home.refused_install("memory_basic", &[]), &["loads no tools"]);
}
