use demiurge_harness::{Home, json, tree};

#[test]
fn a_new_slot_of_each_phase_is_in_its_pipeline_and_passes_its_test() {
    let home = Home::empty();
    for phase in ["bootstrap", "input", "output"] {
        home.ok(&["slot", "new", phase, &format!("my_{phase}")]);
        home.ok(&["slot", "test", &format!("my_{phase}")]);
    }
    let pipelines = home.yaml("agent/pipelines.yaml");
    assert_eq!(pipelines["bootstrap"]["serial"], json!(["session_context", "my_bootstrap"]));
    assert_eq!(pipelines["input"]["serial"], json!(["my_input", "base_input"]));
    assert_eq!(pipelines["output"]["serial"], json!(["base_output", "my_output"]));
    assert!(home.read("agent/pipelines.yaml").starts_with("# The order"));
    home.ok(&["init", "--check"]);
}

#[test]
fn a_new_slot_takes_part_in_the_next_turn() {
    let home = Home::new();
    home.ok(&["slot", "new", "input", "brief", "--after", "base_input"]);
    assert_eq!(home.yaml("agent/pipelines.yaml")["input"]["serial"], json!(["base_input", "brief"]));
    home.run("tl;dr why?");
    assert!(home.model.system(-1).contains("Answer in one sentence."));
}

#[test]
fn a_new_tool_passes_its_test_and_answers_the_model() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["slots"] = json!({}));
    home.ok(&["tool", "new", "count"]);
    home.ok(&["slot", "test", "count"]);
    home.model.call("count", json!({"text": "a b"}));
    home.run_with("count them", &["--approve", "count"]);
    assert_eq!(home.model.tool_result(), "2 words");
}

#[test]
fn new_never_overwrites_and_a_refusal_changes_nothing() {
    let home = Home::new();
    home.write("agent/input/draft/module.py", "# Mine, and not a slot yet.");
    let before = tree(&home.core);
    let refusals: [(&[&str], &str); 7] = [
        (&["slot", "new", "input", "draft"], "already exists"),
        (&["slot", "new", "output", "base_input"], "is taken by agent/input/base_input"),
        (&["slot", "new", "input", "../up"], "letters, digits"),
        (&["slot", "new", "inptu", "x"], "bootstrap, input, before_tool"),
        (&["slot", "new", "input", "x", "--before", "base_inpt"], "did you mean `base_input`?"),
        (&["tool", "new", "terminal"], "built-in tool"),
        (&["tool", "new", "a.b"], "cannot name a tool"),
    ];
    for (command, cause) in refusals {
        let said = home.refused(command);
        assert!(said.contains(cause), "{said}");
        assert_eq!(tree(&home.core), before, "{command:?}");
    }
}

#[test]
fn the_commands_that_package_new_prints_install_and_test_it() {
    let home = Home::new();
    for kind in ["bootstrap", "input", "output", "tool"] {
        let made = home.json(&["package", "new", &format!("my-{kind}"), "--kind", kind, "--dir", "mine"]);
        for command in made["next"].as_array().unwrap() {
            let words = shlex::split(command.as_str().unwrap()).unwrap();
            let output = home.program(demiurge_harness::binary()).args(&words[1..]).output().unwrap();
            assert!(output.status.success(), "{command}: {output:?}");
        }
    }
    assert_eq!(home.yaml("agent/pipelines.yaml")["input"]["serial"], json!(["my-input", "base_input"]));

    let before = tree(home.root.join("mine"));
    assert!(
        home.refused(&["package", "new", "my-input", "--kind", "tool", "--dir", "mine"]).contains("already exists")
    );
    assert_eq!(tree(home.root.join("mine")), before);
}
