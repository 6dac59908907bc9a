//! What hooks and marks add to a turn with a tool call, in a gateway.

use std::time::Duration;

use demiurge_harness::{Home, json};

use crate::gateway::{post, start, webhook};
use crate::measure::{cpu_time, figure, median, millis, timed};

const MORE: u32 = 10;
const TURNS: u32 = 400;

pub fn run() {
    let plain = cpu_per_turn(|_| {});
    millis("a turn with a tool call, CPU", plain);
    let more = |phase: &'static str, grants: &'static [&str]| {
        let with = cpu_per_turn(|home| {
            for number in 0..MORE {
                home.slot_with(
                    phase,
                    &format!("idle{number}"),
                    "def process(ctx): pass\n",
                    json!({"capabilities": grants}),
                );
            }
        });
        (with.as_secs_f64() - plain.as_secs_f64()) * 1e3 / f64::from(MORE)
    };
    figure("one more hook that names another tool, CPU", more("before_tool", &["tool.observe:terminal"]), "ms");
    figure("one more trivial hook, CPU", more("before_tool", &["tool.observe:todo"]), "ms");
    figure("one more trivial input slot, CPU", more("input", &[]), "ms");
    long_session();
}

fn cpu_per_turn(prepare: impl FnOnce(&Home)) -> Duration {
    let home = Home::new();
    prepare(&home);
    let port = webhook(&home);
    let gateway = start(&home, port);
    let turns = |range: std::ops::Range<u32>| {
        for turn in range {
            home.model.call("todo", json!({})).say("ok");
            post(port, &format!("person{}", turn / 10), true);
        }
    };
    turns(0..20);
    let before = cpu_time(gateway.pid());
    turns(20..20 + TURNS);
    (cpu_time(gateway.pid()) - before) / TURNS
}

/// Each turn reads another file, which is a new source of both marks, and makes a send that must be looked up.
fn long_session() {
    let home = Home::new();
    let labels = json!({"approval_policy": "guarded", "effect": "send", "recipients": ["to"]});
    home.tool("mail", "def execute(ctx, args): return 'sent'\n", labels);
    home.config(|config| config["limits"]["context_turns"] = 10.into());
    home.edit("agent.yaml", |core| core["runtime"]["auto_compact"] = false.into());
    let port = webhook(&home);
    home.edit("agent.yaml", |core| core["channels"]["webhook"]["operators"] = json!(["ann"]));
    let _gateway = start(&home, port);
    let turn = |number: usize| {
        let path = format!("{number}.txt");
        home.write(home.workspace.join(&path), "A page.");
        home.model.call("read_file", json!({"path": path})).call("mail", json!({"to": "hello"})).say("ok");
        let time = timed(|| post(port, "ann", true));
        assert_eq!(home.model.tool_result(), "sent");
        home.model.take_requests();
        time
    };
    let times: Vec<Duration> = (0..3000).map(turn).collect();
    for end in [100, 1000, 3000] {
        millis(
            &format!("a read and a guarded send, at turn {end} of a marked session"),
            median(times[end - 80..end].to_vec()),
        );
    }
}
