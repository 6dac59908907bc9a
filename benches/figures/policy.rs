//! What a policy with every kind of setting, and the audit's chain, add to a turn with a tool call.

use demiurge_harness::{Home, json};
use demiurge_store::Store;

use crate::audit::chaining;
use crate::gateway::reading_turns;
use crate::measure::{added, millis};

pub fn run() {
    let (free, mut held) = (Home::new(), Home::new());
    let policy = json!({
        "deny": ["secret.bind", "schedule.manage", "fs.read:workspace/private"],
        "network": Vec::from_iter((0..20).map(|number| format!("host{number}.example"))),
        "providers": [held.model.url],
        "packages": {"repositories": ["builtin"], "indexes": []},
        "approval": {
            "tools": {"terminal": "prompt"},
            "capabilities": {"network.fetch": "guarded"},
            "rules": [{"path": "**/*.pem", "policy": "deny"}, {"command": "git push", "policy": "deny"}],
        },
        "limits": {"call_timeout_seconds": 10, "child_depth": 1},
        "confinement": {"enforced": true},
    });
    let file = held.write(held.root.join("policy.yaml"), &policy.to_string());
    held.env("DEMIURGE_POLICY", file);
    let scratch = Home::new();
    let chain = chaining(&Store::open(scratch.path.join("runtime/store.redb")).unwrap());
    let [plain, under] = reading_turns([(free, &[]), (held, &[])]);
    millis("a turn that reads a file, with no policy, CPU", plain);
    millis("the same under a policy, CPU", under);
    // The chain cannot be turned off, so the cost of the turn's one entry is taken out of the plain turn.
    added("what the policy and the chain add", plain.saturating_sub(chain), under);
}
