//! `approval.rules` on tools whose names are known only once their server runs.

use demiurge_harness::json;

use crate::{assert_has, offered, results, scripted};

#[test]
fn rules_apply_to_a_servers_tools_and_a_name_that_it_lacks_is_pointed_out() {
    let plan = json!({"tools": [{"name": "look"}, {"name": "buy"}], "result": {"content": [{"type": "text", "text": "done"}]}});
    let home = scripted(plan, json!({"approval_policy": "prompt"}));
    let rules = json!([
        {"tool": "shop__buy", "policy": "deny"},
        {"tool": "shop__lock", "policy": "deny"},
        {"tool": "shop__*", "policy": "auto"},
        {"capability": "mcp.connect:shop", "policy": "auto"},
    ]);
    home.edit("agent.yaml", |core| core["approval"]["rules"] = rules);
    home.ok(&["init", "--check"]);
    let [looked, bought] = results(&home, [("shop__look", json!({})), ("shop__buy", json!({}))]);
    assert_has(&looked, "done");
    assert_has(&bought, "policy denies");
    assert_eq!(offered(&home), ["shop__look"]);
    assert_has(&home.run("go").printed, "names `shop__lock`, but agent/mcp/shop.yaml offers no such tool");
    assert_eq!(home.json(&["approvals", "explain", "shop__buy"])["verdict"], "denied");

    home.edit("agent.yaml", |core| core["approval"]["rules"][0]["tool"] = json!("store__buy"));
    assert_has(&home.refused(&["init", "--check"]), "there is no tool `store__buy`");
}
