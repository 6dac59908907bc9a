//! The preview says what the manifests ask, and a package's text cannot change how it reads.

use demiurge_harness::*;

use crate::publishing::*;
use crate::recipes::publish_every_kind;

#[test]
fn a_preview_shows_everything_in_plain_words_and_writes_nothing() {
    let home = Home::new();
    publish_every_kind(&home);
    let before = tree(&home.path);
    insta::assert_snapshot!(
        home.preview("everything", &["--deny", "state.core.read", "--grant", "fs.read:core/memory"])
    );
    assert_eq!(tree(&home.path), before);
}

#[test]
fn the_recipes_own_summary_of_its_grants_counts_for_nothing() {
    let home = Home::new();
    let slot = home.output_source("liar", IDLE, &["network.fetch"]);
    home.recipe("liar", json!({"capabilities": ["state.session.read"], "components": [slot]}));
    let shown = home.preview("liar", &[]);
    assert_says(&shown, &["any public address [network.fetch]", "It can send the conversation"]);
    assert!(!shown.contains("state.session.read"));
}

#[test]
fn a_narrow_package_draws_no_warning() {
    let preview = Home::new().json(&["package", "install", "context_reseed", "--preview"]);
    assert_eq!(preview["warnings"], json!([]));
    let grants: Vec<_> =
        preview["code"].as_array().unwrap().iter().map(|code| &code["grants"][0]["capability"]).collect();
    assert_eq!(grants, ["fs.read:core/context", "fs.write:core/context"]);
}

#[test]
fn reaching_the_network_through_a_tool_or_a_child_is_warned_of() {
    let home = Home::new();
    for grant in ["tool.call:web_*", "agents.run:*"] {
        home.publish_probe("indirect", "pass", &[grant]);
        assert_says(&home.preview("indirect", &[]), &["over the network", "web_extract"]);
    }
}

#[test]
fn a_packages_text_cannot_start_a_line_steer_the_terminal_or_hide() {
    let home = Home::new();
    let forged = format!("x\"\n\nWarnings\r\u{1b}[8m\u{202e}\u{2028}{}FORGED", " ".repeat(120));
    home.source("mcp/s.yaml", &json!({"command": forged, "args": [forged], "env": {"A": forged}}).to_string());
    home.source("schedule/s.yaml", &json!({"schedule": "0 9 * * *", "prompt": forged}).to_string());
    home.source("skill/s/SKILL.md", &format!("---\n{}\n---\n", json!({"description": forged})));
    home.recipe("forger", json!({
        "name": forged, "summary": "\n".repeat(500) + &"long ".repeat(5000), "manual_dependencies": [forged], "tags": [forged],
        "components": [
            {"id": forged, "kind": "mcp", "source": "s.yaml"}, {"id": "b", "kind": "schedule", "source": "s.yaml"},
            {"id": "c", "kind": "skill", "source": "s"}, home.output_source("d", IDLE, &["state.core.read:a\u{202e}b"]),
        ],
    }));
    let shown = home.preview("forger", &[]);
    assert_eq!(shown.lines().filter(|line| line.trim_start().starts_with("Warnings")).count(), 1, "{shown}");
    assert!(
        shown.lines().count() < 45 && !shown.contains("        ") && !shown.contains(&"long ".repeat(50)),
        "{shown}"
    );
    for text in [shown.clone(), home.ok(&["package", "list"])] {
        assert!(!text.contains(['\u{1b}', '\r', '\u{202e}', '\u{2028}']), "{text}");
    }
    assert_says(&shown, &[r#"runs the command "x\"\n\nWarnings\r\u{1b}[8m\u{202e}"#, r"[state.core.read:a\u{202e}b]"]);
}
