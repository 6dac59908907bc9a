//! `/trace` and its kin on a channel.

use demiurge_harness::*;

use crate::rig::*;

#[test]
fn an_operator_reads_the_trace_of_their_own_turns() {
    let hook = Hook::new(json!({"operators": ["ann"]}));
    let _gateway = hook.start();
    hook.home.model.call("tools_list", json!({}));
    hook.ask("ann", "hello");
    assert_holds(&hook.ask("ann", "/last"), &["completed", "- slot", "- model m", "- tool tools_list"]);
    assert_eq!(hook.ask("ann", "/events model").lines().count(), 2);

    hook.ask("bob", "hello");
    assert_holds(&hook.ask("bob", "/trace"), &["Only an operator"]);
    let latest = hook.home.json(&["trace"])["turn"]["id"].as_str().unwrap().to_owned();
    assert_holds(&hook.ask("ann", &format!("/trace {latest}")), &["no such turn"]);
    assert_eq!(hook.home.model.count(), 3);
}
