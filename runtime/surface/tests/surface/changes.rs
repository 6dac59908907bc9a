use std::fs::{self, File};

use crate::Scratch;

const CODE: &str = "agent/input/base_input/module.py";

fn home() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("agent.yaml", "agent: {id: assistant}\nslots: {tools: kit, soul: PROMPT.md}\n");
    scratch.write("agent/lib/words/deep/shout.py", "1");
    scratch.write("hooks.py", "");
    scratch.component("output/hooked", "entrypoint: hooks.py:sign");
    scratch
}

#[test]
fn any_change_to_what_a_core_is_loaded_from_is_noticed() {
    let written = [
        CODE,
        "agent.yaml",
        "packages.yaml",
        "PROMPT.md",
        "hooks.py",
        "kit/new/tool.yaml",
        "agent/lib/words/deep/shout.py",
        "agent/lib/words/deep/new.py",
        "agent/skills/new.md",
        "agent/schedules/new.yaml",
        "../agent.yaml",
        "../../runtime/consent.json",
    ];
    for path in written {
        let scratch = home();
        let core = scratch.core();
        assert!(core.is_current());
        scratch.write(path, "2");
        assert!(!core.is_current(), "{path}");
    }
    for path in [CODE, "agent/lib/words/deep/shout.py", "agent/SOUL.md", "../agent.yaml"] {
        let scratch = home();
        let core = scratch.core();
        fs::remove_file(scratch.path(path)).unwrap();
        assert!(!core.is_current(), "{path}");
    }
}

#[test]
fn an_edit_of_the_same_size_and_time_is_noticed() {
    let scratch = Scratch::new();
    for round in 0..50 {
        scratch.write(CODE, format!("a = {round:02}"));
        let (core, modified) = (scratch.core(), scratch.path(CODE).metadata().unwrap().modified().unwrap());
        scratch.write(CODE, format!("b = {round:02}"));
        File::options().write(true).open(scratch.path(CODE)).unwrap().set_modified(modified).unwrap();
        assert!(!core.is_current(), "round {round}");
    }
}

#[test]
fn data_and_other_cores_do_not_count() {
    let scratch = home();
    let core = scratch.core();
    for path in ["memory/MEMORY.md", "context/note.md", "data/x", "../other/agent.yaml", "../../workspace/x"] {
        scratch.write(path, "1");
    }
    assert!(core.is_current());
}
