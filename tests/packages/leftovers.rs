//! What a package operation leaves behind: entries in the audit, and no rule for a tool that is gone.

use demiurge_harness::*;

use crate::publishing::*;

#[test]
fn each_operation_is_audited_with_its_grants_and_without_its_secrets() {
    let home = Home::new();
    let slot = home.output_source("p", IDLE, &["fs.read", "state.core.read"]);
    home.recipe("p", json!({"options": [{"id": "key", "type": "secret"}], "components": [slot]}));
    home.preview("p", &[]);
    home.install("p", &["--deny", "fs.read", "--option", &format!("key={CANARY}")]);
    for action in ["upgrade", "approve", "uninstall"] {
        home.ok(&["package", action, "p", "--yes"]);
    }
    let entries = audited(&home, "package");
    let actions: Vec<&str> = entries.iter().map(|entry| &entry[8..entry.find(' ').unwrap()]).collect();
    assert_eq!(actions, ["install", "consent", "upgrade", "consent", "approve", "consent", "uninstall"]);
    assert_eq!(entries[1], "package.consent local/p allowed granted state.core.read; withheld fs.read");
    assert_eq!(audited(&home, "repository").len(), 1);
    assert!(home.leaks(CANARY).is_empty());
}

#[test]
fn an_uninstall_takes_the_rules_that_name_its_tools_and_leaves_the_rest() {
    let home = Home::new();
    home.source("tool/peek/tool.yaml", "description: Peeks.\n");
    home.source("tool/peek/module.py", "def execute(ctx, args): return 'seen'\n");
    home.recipe("p", json!({"components": [{"id": "peek", "kind": "tool", "source": "peek"}]}));
    home.install("p", &[]);
    let rule = |tool: &str, sender: &str, policy: &str| json!({"sender": sender, "tool": tool, "policy": policy});
    let kept = [rule("p*", "others", "deny"), rule("read_file", "operators", "auto")];
    home.edit("agent.yaml", |agent| {
        agent["approval"] =
            json!({"rules": [rule("peek", "operators", "auto"), rule("peek", "others", "prompt"), kept[0], kept[1]]});
        agent["tools"]["metadata"]["peek"] = json!({"approval_policy": "auto"});
    });
    home.edit("../agent.yaml", |all| all["approval"] = json!({"rules": [rule("peek", "operators", "guarded")]}));

    let said = home.ok(&["package", "uninstall", "p"]);
    assert_says(&said, &["This also takes the rule", "`tools.metadata.peek`", "out of agents/agent.yaml"]);
    assert_eq!(home.yaml("agent.yaml")["approval"]["rules"], json!(kept));
    assert!(
        home.yaml("agent.yaml")["tools"]["metadata"]["peek"].is_null() && !home.read("../agent.yaml").contains("peek")
    );
    assert_says(&audited(&home, "package.uninstall")[0], &["took the rule"]);
    home.ok(&["init", "--check"]);
}
