//! Child agents, and the instances that they need.

use demiurge_harness::json;

use crate::{assert_names, probe, turn, warm_home};

const RUN: &[&str] = &["agents.run:assistant"];

#[test]
fn children_in_a_turn() {
    let home = warm_home();
    let start = |count: usize| {
        let children = format!("(ctx.agents.run('assistant', 'Go.') for _ in range({count}))");
        let outcomes = format!("await asyncio.gather(*{children}, return_exceptions=True)");
        let body = format!("import asyncio\nreturn [str(one) for one in {outcomes} if isinstance(one, Exception)]");
        probe(&home, &body, RUN, 128).value()
    };
    assert_eq!(start(16), json!([]));
    let refusals = start(1000);
    assert_eq!(refusals.as_array().unwrap().len(), 1000 - 16);
    assert_names(refusals[0].as_str().unwrap(), "limits.children_per_turn");
}

#[test]
fn children_that_branch_without_end_stop_at_the_depth_even_with_few_instances() {
    let home = warm_home();
    home.config(|config| config["limits"]["live_instances"] = json!(2));
    // Parents that wait give up their places, so it is memory that keeps them few.
    home.config(|config| config["limits"]["memory"] = json!("192 MiB"));
    let branching = "
        import asyncio
        async def process(ctx):
            children = (ctx.agents.run('assistant', 'Go.', output_slots='all') for _ in range(3))
            first, *_ = await asyncio.gather(*children, return_exceptions=True)
            ctx.result.set([str(first)] if isinstance(first, Exception) else ['deeper', *first.result])
    ";
    home.slot_with("output", "branching", branching, json!({"capabilities": RUN}));
    let path = turn(&home, 128).result;
    assert_eq!(path.as_array().unwrap()[..3], ["deeper"; 3]);
    assert_names(path[3].as_str().unwrap(), "limits.child_depth");
}

#[test]
fn calls_past_the_live_instances_wait_their_turn() {
    let home = warm_home();
    home.config(|config| config["limits"]["memory"] = json!("2 GiB"));
    let ids: Vec<String> = (0..400).map(|number| format!("s{number}")).collect();
    for id in &ids {
        home.write(format!("agent/output/{id}/slot.yaml"), "entrypoint: agent/lib/nap.py:process\n");
    }
    home.write("agent/lib/nap.py", "import time\ndef process(ctx):\n    time.sleep(0.5)\n");
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["output"]["parallel"] = json!(ids));
    let finished = turn(&home, 2048 - crate::IDLE_MIB);
    assert_eq!(finished.slots.iter().filter(|slot| slot.id.starts_with('s') && slot.status == "ok").count(), 401);
}

#[test]
fn sleeping_slots_leave_their_places_to_others() {
    let home = warm_home();
    home.config(|config| config["limits"]["live_instances"] = json!(1));
    // Each ends only once all eight are alive together.
    let meeting = "
        import time
        def process(ctx):
            ctx.state.session.set(ctx.slot_id, 1)
            while len(ctx.state.session.snapshot()) < 8:
                time.sleep(0.1)
    ";
    let ids: Vec<String> = (0..8).map(|number| format!("sleeper{number}")).collect();
    for id in &ids {
        home.slot_with("output", id, meeting, json!({"capabilities": ["state.session.read", "state.session.write"]}));
    }
    home.edit("agent/pipelines.yaml", |pipelines| {
        pipelines["output"] = json!({"serial": ["base_output"], "parallel": ids})
    });
    let finished = turn(&home, 256);
    assert_eq!(finished.slots.iter().filter(|slot| ids.contains(&slot.id) && slot.status == "ok").count(), 8);
}
