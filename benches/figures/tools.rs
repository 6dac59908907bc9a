//! What a flood from the terminal costs the host, and what it costs to see that a core is unchanged.

use std::sync::mpsc;

use demiurge_harness::{Home, Step, json};
use demiurge_revisions::Revisions;

use crate::measure::{figure, median_of, memory_mib, millis};

pub fn run() {
    terminal_flood();
    unchanged_core();
}

fn terminal_flood() {
    let home = Home::new();
    assert!(home.run("warm the cache").ok);
    let ((reached, told), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    home.model.call("terminal", json!({"command": "yes | head -c 1000000000", "timeout_seconds": 600}));
    // The model keeps the host waiting after the command, so that its peak can still be read.
    home.model.then(Step::custom(move |request| {
        reached.send(request.text()).unwrap();
        let _ = released.recv();
        Step::text("done").reply(request)
    }));
    let running = home.spawn(&[&home.turn_flags()[..], &["run", "flood", "--approve", "terminal"]].concat());
    assert!(told.recv().unwrap().contains("It printed 1000000000 bytes"));
    figure("peak memory of the host, with a command that prints 1 GB", memory_mib(running.pid(), "VmHWM"), "MiB");
    drop(release);
    running.finish();
}

fn unchanged_core() {
    let home = Home::new();
    for number in 0..100 {
        home.slot("input", &format!("slot_{number}"), "def process(ctx): pass\n");
    }
    home.ok(&["core", "save"]);
    let home = demiurge_surface::Home::at(&home.path);
    let (core, revisions) = (home.load_core("assistant").unwrap(), Revisions::of(&home));
    let each_turn = median_of(1000, || assert!(core.is_current() && revisions.current().is_some()));
    millis("a turn confirms that a core of 100 slots is unchanged", each_turn);
    millis(
        "a new process confirms that it is saved",
        median_of(50, || assert!(revisions.save(None).unwrap().is_none())),
    );
}
