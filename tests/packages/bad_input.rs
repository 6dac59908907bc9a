//! Broken recipes, stray targets, links and kills: none changes the home.

use demiurge_harness::*;

use crate::publishing::*;

#[test]
fn a_target_must_be_directly_inside_the_folder_for_its_kind() {
    let home = Home::new();
    let mut slot = home.output_source("stray", IDLE, &[]);
    for target in [
        "../evolver/agent/output/x",
        "agent/output/../../agent.yaml",
        "agent/output/base_output/inner",
        "agent/output/base_output",
        "agent/output/Base_Output",
        "agent/output/.hidden",
        "agent/input/x",
        "context/x",
        "/agent/output/x",
    ] {
        slot["target"] = json!(target);
        home.recipe("stray", json!({"components": [slot]}));
        assert_says(&home.refused_install("stray", &[]), &[target]);
    }
}

#[test]
fn a_component_cannot_shadow_what_is_there() {
    let home = Home::new();
    home.write("agent/lib/words.py", "");
    home.write("agent/mcp/docs.yml", "command: mine\n");
    home.write("agent/skills/mine/SKILL.md", "Mine.\n");
    home.source("lib/x/__init__.py", "");
    home.source("mcp/docs.yaml", "command: theirs\n");
    home.source("skill/x/SKILL.md", "---\nname: mine\n---\nTheirs.\n");
    home.source("tool/x/tool.yaml", "description: x\n");
    home.source("core/x/agent.yaml", "agent: {id: x}\n");
    for (component, said) in [
        (json!({"kind": "lib", "source": "x", "target": "agent/lib/words"}), "agent/lib/words.py"),
        (json!({"kind": "lib", "source": "x", "target": "agent/lib/demiurge"}), "stand in for another module"),
        (json!({"kind": "mcp", "source": "docs.yaml"}), "agent/mcp/docs.yml"),
        (json!({"kind": "skill", "source": "x"}), "`mine` is taken"),
        (json!({"kind": "tool", "source": "x", "target": "agent/tools/terminal"}), "built-in"),
        (json!({"kind": "core", "source": "x", "target_core_id": "evolver"}), "cannot replace the core"),
        (json!({"kind": "core", "source": "x", "target_core_id": "../x"}), "cannot install a core"),
    ] {
        let mut component = component;
        component["id"] = json!("part");
        home.recipe("shadow", json!({"components": [component]}));
        assert_says(&home.refused_install("shadow", &[]), &[said]);
    }
}

#[test]
fn a_broken_recipe_is_reported_and_stops_no_other_package() {
    let home = Home::new();
    let slot = home.output_source("part", IDLE, &[]);
    home.recipe("sound", json!({"components": [slot]}));
    for (field, value, said) in [
        ("kind", json!("outpt"), "did you mean `output`?"),
        ("metadata", json!({}), "unknown field `metadata`"),
        ("pipeline", Value::Null, "needs a `pipeline`"),
        ("pipeline", json!({"append": true, "after": "base_output"}), "exactly one of"),
        ("pipeline", json!({"after": "base_outptu"}), "did you mean `base_output`?"),
        ("when", json!({"mode": "x"}), "the option `mode`, which is not declared"),
        ("config", json!({"a": 1}), "output/part/config.yaml"),
        ("source", json!("../output/part"), "must be a path inside"),
        ("source", json!("absent"), "output/absent"),
    ] {
        let mut broken = slot.clone();
        broken[field] = value;
        home.recipe("broken", json!({"components": [broken]}));
        assert_says(&home.refused_install("broken", &[]), &[said]);
    }
    home.source("packages/broken.yaml", "schema_version: 1\nid: [\n");
    assert_says(&home.refused_install("broken", &[]), &["broken.yaml:"]);
    home.install("sound", &[]);
}

#[test]
fn a_faulty_manifest_is_reported_at_its_source() {
    let home = Home::new();
    home.publish_probe("faulty", "pass", &["fs.wirte"]);
    assert_says(
        &home.refused_install("faulty", &[]),
        &["repository/output/faulty/slot.yaml:1", "did you mean `fs.write`?"],
    );
    home.source("output/faulty/slot.yaml", "entrypoint: agent/output/base_output/module.py:process\n");
    assert_says(&home.refused_install("faulty", &[]), &["outside the components of the package"]);
}

#[cfg(unix)]
#[test]
fn a_link_anywhere_in_a_source_is_refused() {
    use std::os::unix::fs::symlink;
    let home = Home::new();
    home.publish_probe("linked", "pass", &[]);
    let (repository, private) = (home.root.join("repository"), home.write(home.root.join("private.txt"), CANARY));
    symlink(private, repository.join("output/linked/notes.txt")).unwrap();
    assert_says(&home.refused_install("linked", &[]), &["notes.txt", "is a link"]);

    std::fs::remove_file(repository.join("output/linked/notes.txt")).unwrap();
    std::fs::rename(repository.join("output"), home.root.join("elsewhere")).unwrap();
    symlink(home.root.join("elsewhere"), repository.join("output")).unwrap();
    assert_says(&home.refused_install("linked", &[]), &["is a link"]);
}

#[test]
fn a_package_past_the_size_limit_is_refused_by_name() {
    let home = Home::new();
    home.publish_probe("huge", "pass", &[]);
    std::fs::File::create(home.source("output/huge/data.bin", "")).unwrap().set_len(10 << 30).unwrap();
    assert_says(&home.refused_install("huge", &[]), &["limit of 64 MiB"]);
}

#[test]
fn a_kill_leaves_a_package_wholly_in_or_wholly_out() {
    let home = Home::new();
    crate::recipes::publish_every_kind(&home);
    let (agents, work) = (home.path.join("agents"), home.path.join("runtime/package-change"));
    let before = tree(&agents);
    for sign in
        [work.join("new/0"), work.join("steps-v1.json"), home.core.join("agent/lib/shared"), agents.join("helper")]
    {
        let mut install = home.spawn(&["package", "install", "everything", "--yes"]);
        while install.is_alive() && !sign.exists() {
            std::thread::yield_now();
        }
        install.kill();
        if home.json(&["package", "list"])["installed"] != json!([]) {
            home.ok(&["init", "--check"]);
            home.ok(&["package", "uninstall", "everything"]);
        }
        assert_eq!(tree(&agents), before, "killed at {}", sign.display());
    }
}

#[test]
fn installs_at_the_same_time_both_land() {
    let home = Home::new();
    let running = ["context_reseed", "memory_basic"].map(|id| home.spawn(&["package", "install", id]));
    running.map(Running::finish).iter().for_each(|output| assert_eq!(output.code, 0, "{output}"));
    assert_eq!(home.json(&["package", "list"])["installed"].as_array().unwrap().len(), 2);
    assert_eq!(home.yaml("agent/pipelines.yaml")["bootstrap"]["serial"].as_array().unwrap().len(), 3);
}
