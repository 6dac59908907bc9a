//! What 100 approval rules add to a turn with a tool call, in a gateway.

use demiurge_harness::{Home, Value, json};

use crate::gateway::{post, start, webhook};
use crate::measure::{cpu_time, figure, millis};

const TURNS: u32 = 2000;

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

/// The two gateways take turns, so that a noisy moment falls on both alike.
pub fn run() {
    let sides = [json!([]), rules()].map(|rules| {
        let home = Home::new();
        home.write(home.workspace.join("page.txt"), "A page.");
        home.edit("agent.yaml", |core| core["approval"]["rules"] = rules);
        let port = webhook(&home);
        (start(&home, port), home, port)
    });
    let turns = |range: std::ops::Range<u32>| {
        for turn in range {
            for (_, home, port) in &sides {
                home.model.call("read_file", json!({"path": "page.txt"})).say("ok");
                post(*port, &format!("person{}", turn / 10), true);
                assert_eq!(home.model.tool_result(), "A page.");
                home.model.take_requests();
            }
        }
        sides.each_ref().map(|(gateway, ..)| cpu_time(gateway.pid()))
    };
    let (before, after) = (turns(0..20), turns(20..20 + TURNS));
    let [plain, ruled] = [0, 1].map(|side| (after[side] - before[side]) / TURNS);
    millis("a turn that reads a file, with no rules, CPU", plain);
    millis("the same with 100 rules, CPU", ruled);
    figure("what the rules add", (ruled.as_secs_f64() / plain.as_secs_f64() - 1.0) * 100.0, "%");
}
