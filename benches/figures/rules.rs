//! What 100 approval rules add to a turn with a tool call, in a gateway.

use demiurge_harness::{Home, Value, json};

use crate::gateway::reading_turns;
use crate::measure::{added, millis};

/// Rules of every kind, none of which matches, so that each is tried for each call.
fn rules() -> Value {
    let rule = |number: usize| match number % 10 {
        0..3 => json!({"tool": "terminal", "command": format!("make target{number}"), "policy": "auto"}),
        3 | 4 => json!({"tool": "write_file", "path": format!("folder{number}/**"), "policy": "auto"}),
        5 => json!({"path": format!("**/*.kind{number}"), "policy": "deny"}),
        6 => json!({"host": format!("host{number}.example"), "policy": "deny"}),
        7 => json!({"capability": format!("fs.read:workspace/folder{number}"), "policy": "prompt"}),
        8 => json!({"sender": format!("webhook:other{number}"), "tool": "read_file", "policy": "deny"}),
        _ => json!({"command": format!("program{number}"), "policy": "deny"}),
    };
    (0..100).map(rule).collect()
}

pub fn run() {
    let [plain, ruled] = reading_turns([json!([]), rules()].map(|rules| {
        let home = Home::new();
        home.edit("agent.yaml", |core| core["approval"]["rules"] = rules);
        (home, &[][..])
    }));
    millis("a turn that reads a file, with no rules, CPU", plain);
    millis("the same with 100 rules, CPU", ruled);
    added("what the rules add", plain, ruled);
}
