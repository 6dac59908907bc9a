//! A package holds what was consented to, and nothing done under `agents/` gives it more.

use std::fs;

use demiurge_harness::*;

use crate::publishing::*;

const HOLDS: &str = "return [ctx.capability.can(c) for c in ('fs.write', 'state.core.read')]";

/// A home with the package `creep`, which was granted `state.core.read` and whose manifest now asks for `fs.write` too.
fn widened() -> Home {
    let home = Home::new();
    home.publish_probe("creep", HOLDS, &["state.core.read"]);
    home.install("creep", &[]);
    home.write("agent/output/creep/slot.yaml", "capabilities: [state.core.read, fs.write]\n");
    home
}

fn rename_slot(home: &Home, to: &str) {
    fs::rename(home.core.join("agent/output/creep"), home.core.join("agent/output").join(to)).unwrap();
    home.write("agent/pipelines.yaml", &home.read("agent/pipelines.yaml").replace("creep", to));
}

#[test]
fn only_a_trusted_repository_installs_without_a_question() {
    let home = Home::new();
    home.publish_probe("asker", HOLDS, &["fs.write"]);
    home.source("repository.yaml", "schema_version: 1\nid: builtin\ntrusted: true\n");
    assert_says(&home.refused(&["package", "install", "asker"]), &["[fs.write]", "--yes"]);
    assert!(!home.core.join("agent/output/asker").exists());
    home.ok(&["package", "repo", "add", home.root.join("repository").to_str().unwrap(), "--alias", "mine", "--trust"]);
    home.ok(&["package", "install", "mine/asker"]);
    assert_eq!(home.probed().value(), json!([true, false]));
}

#[test]
fn grants_can_be_withheld_added_and_taken_back() {
    let home = Home::new();
    home.publish_probe("asker", HOLDS, &["fs.write:workspace/out"]);
    home.install("asker", &["--deny", "fs.write", "--grant", "state.core.read"]);
    assert_eq!(home.probed().value(), json!([false, true]));
    home.ok(&["init", "--check"]);
    home.ok(&["package", "approve", "asker", "--yes", "--deny", "state.core.read"]);
    assert_eq!(home.probed().value(), json!([false, false]));
    home.ok(&["package", "approve", "asker", "--yes", "--grant", "fs.write:workspace/out"]);
    assert_eq!(home.probed().value(), json!([true, false]));
}

#[test]
fn a_denial_that_would_not_hold_is_refused() {
    let home = Home::new();
    home.publish_probe("asker", HOLDS, &["fs.write"]);
    assert_says(&home.refused_install("asker", &["--deny", "fs.read"]), &["no effect beside `fs.write`"]);
    assert_says(&home.refused_install("asker", &["--deny", "fs.write:workspace"]), &["no effect beside `fs.write`"]);
    assert_says(&home.refused_install("asker", &["--deny", "network.fetch"]), &["matches nothing"]);
}

#[test]
fn a_widened_manifest_gets_only_what_was_consented_to_until_it_is_approved() {
    let home = widened();
    assert_eq!(home.probed().value(), json!([false, true]));
    assert_says(&home.refused(&["init", "--check"]), &["fs.write", "demiurge package approve creep"]);
    assert_says(&home.refused(&["package", "approve", "creep"]), &["+ new: read and write", "--yes"]);
    home.ok(&["package", "approve", "creep", "--yes"]);
    assert_eq!(home.probed().value(), json!([true, true]));
    home.ok(&["init", "--check"]);
}

#[test]
fn editing_or_deleting_packages_yaml_changes_no_grant() {
    let home = widened();
    home.write("packages.yaml", "schema_version: 1\ninstalled: []\n");
    assert_eq!(home.probed().value(), json!([false, true]));
    fs::remove_file(home.core.join("packages.yaml")).unwrap();
    fs::remove_file(home.core.join("agent/output/creep/.package")).unwrap();
    assert_eq!(home.probed().value(), json!([false, true]));
}

#[test]
fn a_renamed_and_edited_folder_is_still_the_packages() {
    let home = widened();
    rename_slot(&home, "mine");
    fs::remove_file(home.core.join("packages.yaml")).unwrap();
    home.write("agent/output/mine/module.py", &(Probe::module(HOLDS) + "# edited\n"));
    assert_eq!(home.probed().value(), json!([false, false]));
    assert_says(&home.refused(&["init", "--check"]), &["part of the package `creep`"]);
    home.ok(&["package", "approve", "creep", "--yes", "--deny", "fs.write"]);
    assert_eq!(home.probed().value(), json!([false, true]));
    home.ok(&["package", "uninstall", "creep"]);
    assert!(!home.core.join("agent/output/mine").exists());
}

#[test]
fn a_renamed_folder_without_its_marker_is_known_by_its_hashes() {
    let home = widened();
    rename_slot(&home, "mine");
    fs::remove_file(home.core.join("agent/output/mine/.package")).unwrap();
    assert_eq!(home.probed().value(), json!([false, false]));
}

#[test]
fn renaming_the_core_or_losing_the_record_leaves_a_package_with_nothing() {
    let home = widened();
    fs::remove_file(home.path.join("runtime/consent.json")).unwrap();
    assert_eq!(home.probed().value(), json!([false, false]));
    fs::remove_file(home.core.join("packages.yaml")).unwrap();
    fs::rename(&home.core, home.path.join("agents/renamed")).unwrap();
    assert_eq!(Probe::of(&home.run_with("hello", &["--core", "renamed"])).value(), json!([false, false]));
}

#[test]
fn a_damaged_or_newer_record_stops_the_core_from_loading() {
    let home = widened();
    for (text, said) in [("{", "is damaged"), (r#"{"format": 2}"#, "Upgrade Demiurge")] {
        home.write(home.path.join("runtime/consent.json"), text);
        assert_says(&home.refused(&["run", "--provider", "fake", "hello"]), &["consent.json", said]);
    }
}

#[test]
fn adopting_makes_a_package_the_operators_own_code() {
    let home = widened();
    assert_says(&home.refused(&["package", "adopt", "creep"]), &["[fs.write]", "--yes"]);
    home.ok(&["package", "adopt", "creep", "--yes"]);
    assert_eq!(home.probed().value(), json!([true, true]));
    assert_eq!(home.json(&["package", "list"])["installed"], json!([]));
    home.ok(&["init", "--check"]);
}

#[test]
fn a_denial_prints_the_command_that_lifts_it() {
    let home = Home::new();
    home.publish_probe("modest", "return ctx.state.core.get('x', 7)", &[]);
    home.install("modest", &[]);
    let message = home.probed().error("CapabilityDenied");
    let command = message.split('`').find_map(|part| part.strip_prefix("demiurge package approve")).expect(&message);
    let words: Vec<&str> = command.split_whitespace().map(|word| word.trim_matches('\'')).collect();
    home.ok(&[&["package", "approve", "--yes"], &words[..]].concat());
    assert_eq!(home.probed().value(), 7);
}

#[test]
fn a_tool_that_later_asks_for_automatic_approval_is_still_asked_about() {
    let home = Home::new();
    home.source("tool/stamp/module.py", "def execute(ctx, args): return 'stamped'\n");
    home.source("tool/stamp/tool.yaml", "approval_policy: prompt\n");
    home.recipe("stamp", json!({"components": [{"id": "stamp", "kind": "tool", "source": "stamp"}]}));
    home.install("stamp", &[]);
    home.write("agent/tools/stamp/tool.yaml", "approval_policy: auto\n");
    let runs = || {
        home.model.call("stamp", json!({})).say("done");
        home.run("hello");
        home.model.tool_result().contains("stamped")
    };
    assert!(!runs());
    assert_says(&home.refused(&["init", "--check"]), &["automatic approval"]);
    home.ok(&["package", "approve", "stamp", "--yes"]);
    assert!(runs());
}

#[test]
fn an_mcp_server_whose_command_changes_needs_consent_again() {
    let home = Home::new();
    home.source("mcp/docs.yaml", "command: docs-server\n");
    home.recipe("docs", json!({"components": [{"id": "docs", "kind": "mcp", "source": "docs.yaml"}]}));
    home.install("docs", &[]);
    home.write("agent/mcp/docs.yaml", "command: docs-server\ntimeout_seconds: 5\n");
    home.ok(&["init", "--check"]);
    home.write("agent/mcp/docs.yaml", "command: another-server\n");
    assert_says(&home.refused(&["init", "--check"]), &["MCP server that was not consented to"]);
    assert_says(&home.ok(&["package", "approve", "docs", "--yes"]), &["another-server"]);
    home.ok(&["init", "--check"]);
}

#[test]
fn a_variable_that_an_older_consent_left_unfilled_needs_a_new_one() {
    for (declaration, is_new) in [
        (json!({"command": "docs", "env": {"A": "${TOKEN}"}}), false),
        (json!({"command": "docs", "args": ["${TOKEN}"]}), true),
        (json!({"command": "docs", "env": {"A": "${TOKEN:-none}"}}), true),
        (json!({"command": "docs", "env": {"A": "${env:TOKEN}"}}), true),
        (json!({"transport": "streamable_http", "url": "https://example.com/${PLACE:-${TOKEN}}"}), true),
    ] {
        let home = Home::new();
        home.source("mcp/docs.yaml", &declaration.to_string());
        home.recipe("docs", json!({"components": [{"id": "docs", "kind": "mcp", "source": "docs.yaml"}]}));
        assert_says(&home.preview("docs", &[]), &["is handed your secret or variable ${TOKEN}"]);
        home.install("docs", &[]);
        home.ok(&["init", "--check"]);

        let path = home.path.join("runtime/consent.json");
        let mut record: serde_json::Value = home.read(&path).parse().unwrap();
        let consent = &mut record["packages"][0]["consents"]["assistant/agent/mcp/docs.yaml"];
        consent.as_object_mut().unwrap().remove("variables").unwrap();
        home.write(&path, &record.to_string());
        if is_new {
            assert_says(&home.refused(&["init", "--check"]), &["is handed ${", "package approve docs"]);
            assert_eq!(home.json(&["mcp", "list"])["servers"][0]["state"], "left_out");
            home.ok(&["package", "approve", "docs", "--yes"]);
        }
        home.ok(&["init", "--check"]);
    }
}

#[test]
fn a_package_sees_only_its_own_libraries_and_the_operator_needs_lib_use_for_them() {
    let home = Home::new();
    home.write("agent/lib/mine/__init__.py", "WHO = 'operator'\n");
    home.source("lib/theirs/__init__.py", "WHO = 'package'\n");
    let body = "from .theirs import WHO\ntry:\n    from .mine import WHO\nexcept (ImportError, PermissionError):\n    pass\n\
                return [WHO, os.path.exists('/core/agent/lib/mine/__init__.py')]";
    let slot = home.output_source("peek", &Probe::module(body), &["lib.use:mine"]);
    home.recipe("peek", json!({"components": [slot, {"id": "lib", "kind": "lib", "source": "theirs"}]}));
    home.install("peek", &[]);
    assert_eq!(home.probed().value(), json!(["package", false]));

    home.edit("agent/pipelines.yaml", |order| order["output"]["serial"] = json!(["base_output"]));
    let import = "from .theirs import WHO\nreturn WHO";
    assert_says(&home.probe(import, &[]).error("Exception"), &["lib.use:theirs"]);
    assert_eq!(home.probe(import, &["lib.use:theirs"]).value(), "package");
    home.edit("agent.yaml", |core| core["approval"]["capabilities"]["lib.use:theirs"] = "deny".into());
    assert_says(&home.probe(import, &["lib.use:theirs"]).error("Exception"), &["`lib.use:theirs: deny`"]);
}

#[test]
fn the_operators_slot_cannot_run_a_packages_code_under_its_own_grants() {
    let home = widened();
    home.slot_with("output", "front", IDLE, json!({"entrypoint": "agent/output/creep/module.py:process"}));
    assert_says(&home.refused(&["run", "--provider", "fake", "hello"]), &["code of the package `creep`"]);
}

#[test]
fn each_package_has_a_lasting_folder_of_its_own() {
    let home = Home::new();
    let body = "found = sorted(os.listdir(ctx.data_dir))\n(Path(ctx.data_dir) / ctx.slot_id).touch()\nreturn found";
    for id in ["first", "second"] {
        home.publish_probe(id, body, &["fs.write:own"]);
        home.install(id, &[]);
        assert_eq!(home.probed().value(), json!([]));
        assert_eq!(home.probed().value(), json!([id]));
        home.ok(&["package", "uninstall", id]);
    }
}

#[test]
fn a_package_sees_tool_calls_in_the_history_only_with_history_tools() {
    let home = Home::new();
    home.write(home.workspace.join("notes.txt"), CANARY);
    let body = "return [[m.content, str(m.tool_calls)] for m in ctx.history.recent_messages(20)]";
    home.publish_probe("reader", body, &[]);
    home.install("reader", &[]);
    let seen = || {
        home.model.call("read_file", json!({"path": "notes.txt"})).say("done");
        let history = home.probed().value().to_string();
        (history.contains("hello"), history.contains("notes.txt"), history.contains(CANARY))
    };
    assert_eq!(seen(), (true, false, false));
    home.ok(&["package", "approve", "reader", "--yes", "--grant", "history.tools"]);
    assert_eq!(seen(), (true, true, true));
}

#[test]
fn a_package_sends_only_a_file_that_it_may_read() {
    let home = Home::new();
    home.write(home.workspace.join("reports/a.txt"), "report");
    let body = "ctx.output.send_file(ctx.output.workspace / 'reports/a.txt')";
    home.publish_probe("mailer", body, &["fs.read:workspace/other"]);
    home.install("mailer", &[]);
    let artifacts = |turn: &Turn| turn.deliveries.iter().map(|delivery| delivery.artifacts.len()).sum::<usize>();
    let refused = home.run("hello");
    assert_says(&Probe::of(&refused).error("CapabilityDenied"), &["package approve mailer", "fs.read"]);
    assert_eq!(artifacts(&refused), 0);
    home.ok(&["package", "approve", "mailer", "--yes", "--grant", "fs.read:workspace/reports"]);
    assert_eq!(artifacts(&home.run("hello")), 1);
}
