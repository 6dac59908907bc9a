//! What one call may take and give.

use demiurge_harness::{Home, SlotReport, json};

use crate::{MIB, assert_names, probe, turn, warm_home};

const STATE: &[&str] = &["state.core.read", "state.core.write"];

#[track_caller]
fn input_slot(home: &Home, statement: &str, mib: usize) -> SlotReport {
    home.slot("input", "greedy", &format!("def process(ctx):\n    {statement}\n"));
    turn(home, mib).slots.into_iter().find(|slot| slot.id == "greedy").unwrap()
}

#[test]
fn memory() {
    let home = warm_home();
    assert_eq!(input_slot(&home, "b'x' * (225 << 20)", 256).error, "");
    for statement in ["b'x' * (1 << 30)", "[b'x' * size for size in [1 << 20] * 100_000]"] {
        assert_names(&input_slot(&home, statement, 256).error, "limits.call_memory");
    }
}

#[test]
fn a_manifest_sets_the_time() {
    let home = warm_home();
    for (statement, status) in [("time.sleep(1)", "ok"), ("time.sleep(10**6)", "timeout"), ("10**10**8", "timeout")] {
        let code = format!("import time\ndef process(ctx):\n    {statement}\n");
        home.slot_with("input", "slow", &code, json!({"timeout_seconds": 3}));
        assert_eq!(turn(&home, 256).slot("slow").status, status);
    }
}

#[test]
fn context() {
    let home = warm_home();
    home.config(|config| config["limits"]["context_tokens"] = json!(1_000_000));
    assert_eq!(input_slot(&home, "ctx.input.add_context('x' * ((1 << 20) - 100))", 32).error, "");
    assert!(home.model.system(-1).len() > MIB - 100);
    assert_names(&input_slot(&home, "ctx.input.add_context('x' * (100 << 20))", 320).error, "limits.call_context");
    assert_names(&input_slot(&home, "while True: ctx.input.add_context('x')", 32).error, "limits.call_context");
}

#[test]
fn printed_output() {
    let home = warm_home();
    let shown = |statement: &str| {
        home.slot("input", "loud", &format!("def process(ctx):\n    {statement}\n"));
        crate::capped(crate::start_turn(&home, &["-v", "hello"]), 16).stderr
    };
    let whole = shown("print('y' * 65_000)");
    assert!(whole.contains(&"y".repeat(65_000)) && !whole.contains("limits.call_output"));
    assert_names(&shown("for _ in range(500): print('y' * (1 << 20))"), "limits.call_output");
}

#[test]
fn deliveries() {
    let home = warm_home();
    home.slot("input", "chatty", "def process(ctx):\n    for _ in range(256): ctx.input.notice('n')\n");
    assert_eq!(turn(&home, 16).sent().iter().filter(|sent| **sent == ("notice", "n")).count(), 256);
    assert_names(&input_slot(&home, "while True: ctx.input.notice('n')", 16).error, "limits.call_deliveries");
    assert_names(&input_slot(&home, "ctx.input.notice('n' * (100 << 20))", 320).error, "limits.call_context");
}

#[test]
fn a_state_value() {
    let home = warm_home();
    let set = |value: &str, mib| probe(&home, &format!("ctx.state.core.set('k', {value})"), STATE, mib);
    set("'x' * ((1 << 20) - 100)", 32).value();
    assert_names(&set("'x' * (60 << 20)", 320).error("RuntimeError"), "limits.state_value");
    assert_names(&set("[0] * 2_000_000", 64).error("RuntimeError"), "limits.state_value");
    assert_eq!(probe(&home, "return len(ctx.state.core.get('k'))", STATE, 32).value(), MIB - 100);
}

#[test]
fn a_state_scope() {
    let home = warm_home();
    let fill = |keys: &str| format!("for key in {keys}: ctx.state.core.set(f'k{{key}}', 'x' * ((1 << 20) - 100))");
    probe(&home, &fill("range(63)"), STATE, 64).value();
    assert_names(&probe(&home, &fill("range(63, 100_000)"), STATE, 64).error("RuntimeError"), "limits.state_scope");
    assert_eq!(probe(&home, "return len(ctx.state.core.get('k62'))", STATE, 64).value(), MIB - 100);
}

/// The guests' share of this is under 1 GiB, whatever the machine.
fn with_little_memory() -> Home {
    let home = warm_home();
    home.config(|config| config["limits"]["memory"] = json!("1 GiB"));
    home
}

#[test]
fn the_memory_of_all_guests() {
    let home = with_little_memory();
    let ids: Vec<String> = (0..12).map(|number| format!("hog{number}")).collect();
    for id in &ids {
        home.write(format!("agent/output/{id}/slot.yaml"), "entrypoint: agent/lib/hog.py:process\n");
    }
    home.write(
        "agent/lib/hog.py",
        "import time\ndef process(ctx):\n    held = b'x' * (150 << 20)\n    time.sleep(3)\n",
    );
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["output"]["parallel"] = json!(ids));
    let finished = turn(&home, 1024 - crate::IDLE_MIB);
    let hogs = finished.slots.iter().filter(|slot| slot.id.starts_with("hog"));
    let (held, refused): (Vec<_>, Vec<_>) = hogs.partition(|slot| slot.status == "ok");
    assert!(!held.is_empty() && !refused.is_empty() && finished.slot("base_output").status == "ok");
    refused.iter().for_each(|slot| assert_names(&slot.error, "(limits.memory)"));
}

#[test]
fn a_child_runs_while_its_parent_holds_all_the_memory_that_is_shared() {
    let home = with_little_memory();
    home.config(|config| config["limits"]["call_memory"] = json!("2 GiB"));
    let body = "
        held = []
        try:
            while True:
                held.append(bytes(1 << 20))
        except MemoryError:
            held.pop()
        return [len(held), (await ctx.agents.run('assistant', 'Go.')).content]
    ";
    let found = probe(&home, body, &["agents.run:assistant"], 1024).value();
    assert!(found[0].as_u64().is_some_and(|mib| (100..1024).contains(&mib)) && found[1] != "", "{found}");
}
