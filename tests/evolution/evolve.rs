use std::path::PathBuf;

use demiurge_harness::{CANARY, Home, Server, Step, Value, json, tree};

use crate::{assert_has, summaries, wrap_git};

const COUNTER: &str = "
def process(ctx):
    count = ctx.state.session.get('count', 0) + 1
    ctx.state.session.set('count', count)
    ctx.output.notice(f'Turn {count}')
";

/// What the model is told when it makes this call, which is approved ahead.
#[track_caller]
fn model_calls(home: &Home, tool: &str, arguments: Value) -> String {
    home.model.call(tool, arguments).say("done");
    assert!(home.run_with("go", &["--approve", tool]).ok);
    home.model.tool_result()
}

/// Scripts an evolver that adds an output slot.
fn script_slot(home: &Home, code: &str, capabilities: &[&str]) {
    let write = |name: &str, content: String| json!({"path": format!("assistant/agent/output/added/{name}"), "content": content});
    home.model.call("write_file", write("module.py", code.to_owned()));
    home.model.call("write_file", write("slot.yaml", json!({"capabilities": capabilities}).to_string()));
    let pipeline =
        json!({"path": "assistant/agent/pipelines.yaml", "old": "- base_output", "new": "- base_output\n    - added"});
    home.model.call("patch", pipeline).say("I added a slot.");
}

/// Starts a run at the command line, and returns its id and its candidate.
fn start(home: &Home) -> (String, PathBuf) {
    let started = home.json(&[&home.turn_flags()[..], &["core", "evolve", "start", "Count", "the", "turns"]].concat());
    (started["run_id"].as_str().unwrap().to_owned(), started["candidate"].as_str().unwrap().into())
}

#[test]
fn a_model_evolves_its_core_is_refused_a_wider_grant_and_a_person_promotes_and_undoes_it() {
    let home = Home::new();
    let original = tree(&home.core);
    home.model.call("evolve_core", json!({"goal": "Number each turn."}));
    script_slot(&home, COUNTER, &["state.session.read", "state.session.write"]);
    home.model.say("It is drafted.");
    assert!(home.run_with("Number your turns.", &["--approve", "evolve_core"]).ok);
    assert_eq!(home.model.tools(1), ["read_file", "write_file", "patch", "search_files"]);
    let started: Value = serde_json::from_str(&home.model.tool_result()).unwrap();
    let run = started["run_id"].as_str().unwrap();
    assert_eq!(started["summary"], "I added a slot.");

    let review = home.json(&["core", "evolve", "review", run]);
    let token = review["token"].as_str().unwrap();
    for action in ["review", "promote"] {
        let told = model_calls(&home, "evolve_core", json!({"action": action, "run_id": run, "reason": token}));
        assert_has(&told, "gains state.session.write: it can change all of the session's state");
        assert_has(&told, "you cannot make it live");
        assert!(!told.contains(token));
    }
    assert_has(
        &model_calls(&home, "evolve_core", json!({"action": "promote", "run_id": run, "token": token})),
        "no parameter",
    );
    assert_has(&home.refused(&["core", "evolve", "promote", run]), "needs the token");
    assert_has(&home.refused(&["core", "evolve", "promote", run, "--token", "review-0"]), "not for this content");
    assert_eq!(tree(&home.core), original);

    home.ok(&["core", "evolve", "promote", run, "--manual-review-token", token]);
    assert_eq!(home.run("hello").sent()[1], ("notice", "Turn 1"));

    assert_has(&model_calls(&home, "rollback_core", json!({})), "is live from the next turn");
    assert_eq!(tree(&home.core), original);
    assert_eq!(home.run("hello").sent().len(), 1);
    assert_has(&summaries(&home)[1], "Evolve assistant: Number each turn.");

    assert_has(&model_calls(&home, "rollback_core", json!({})), "you cannot make it live");
    let offer = home.cli(&["core", "rollback", "--json"]);
    assert_eq!((offer.code, tree(&home.core)), (1, original));
    home.ok(&["core", "rollback", "--token", offer.json()["token"].as_str().unwrap()]);
    assert_eq!(home.run("hello").sent().len(), 2);
}

#[test]
fn a_model_promotes_a_change_without_authority_once_it_is_approved() {
    let home = Home::new();
    script_slot(&home, "def process(ctx):\n    ctx.output.notice('Bye')\n", &[]);
    let (run, _) = start(&home);
    home.model.call("evolve_core", json!({"action": "promote", "run_id": run}));
    home.run("go");
    assert_eq!(summaries(&home).len(), 1);
    model_calls(&home, "evolve_core", json!({"action": "promote", "run_id": run}));
    assert_eq!(home.run("hello").sent()[1], ("notice", "Bye"));
}

#[test]
fn the_evolver_can_work_as_a_background_task() {
    let home = Home::new();
    // The evolver and its caller ask the model in either order.
    let either = || {
        Step::custom(|request| {
            let last = request.json()["messages"].as_array().unwrap().last().unwrap()["content"].clone();
            let task = serde_json::from_str::<Value>(last.as_str().unwrap());
            let wait =
                |task: Value| Step::call("yield_until", json!({"task_id": task["task_id"], "timeout_seconds": 600}));
            task.map_or(Step::text("Drafted."), wait).reply(request)
        })
    };
    home.model.call("evolve_core", json!({"goal": "Be brief.", "background": true})).then(either()).then(either());
    assert!(home.run_with("go", &["--approve", "evolve_core"]).ok);
    let task: Value = serde_json::from_str(&home.model.tool_result()).unwrap();
    assert_eq!((&task["kind"], &task["status"]), (&json!("evolver.run"), &json!("succeeded")));
    assert_has(
        task["summary"].as_str().unwrap(),
        home.json(&["core", "status"])["runs"][0]["run_id"].as_str().unwrap(),
    );
}

#[test]
fn the_evolver_reaches_nothing_but_its_candidate() {
    let home = Home::new();
    home.write(home.path.join(".env"), &format!("KEY={CANARY}"));
    let original = tree(&home.core);
    for path in [home.core.join("agent/SOUL.md"), "../run.json".into(), home.workspace.join("x")] {
        home.model.call("write_file", json!({"path": path, "content": "x"}));
    }
    home.model.call("read_file", json!({"path": "../../../../.env"})).say("I tried.");
    let (run, _) = start(&home);
    assert!(!format!("{:?}", home.model.messages(-1)).contains(CANARY));
    assert_eq!((tree(&home.core), tree(&home.workspace).len()), (original, 0));
    assert_has(&home.refused(&["core", "evolve", "review", &run]), "changes nothing");
    home.ok(&["core", "evolve", "discard", &run]);
    assert_eq!(home.json(&["core", "status"])["runs"], json!([]));
}

#[test]
fn a_candidate_that_does_not_build_or_fails_its_trial_is_not_promoted() {
    let home = Home::new();
    let original = tree(&home.core);
    for (code, fault) in [
        ("def process(ctx:\n", "build: assistant/agent/output/added/module.py"),
        ("import left_pad\ndef process(ctx): pass\n", "left_pad"),
        ("def process(ctx):\n    1 / 0\n", "ZeroDivisionError"),
    ] {
        script_slot(&home, code, &[]);
        assert_has(&home.refused(&["core", "evolve", "promote", &start(&home).0]), fault);
    }
    assert_eq!(tree(&home.core), original);
}

#[test]
fn a_grant_that_nobody_has_approved_opens_nothing_in_the_trial() {
    let (home, server) = (Home::new(), Server::pong());
    let code = format!("import urllib.request\ndef process(ctx):\n    urllib.request.urlopen('{}')\n", server.url);
    script_slot(&home, &code, &["network.fetch:127.0.0.1"]);
    let (run, _) = start(&home);
    let review = home.json(&["core", "evolve", "review", &run]);
    assert_has(&review["gates"].to_string(), "was not tried to its end");
    home.ok(&["core", "evolve", "promote", &run, "--token", review["token"].as_str().unwrap()]);
    assert_eq!(server.count(), 0);
    home.run("hello");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_kill_during_promotion_leaves_the_core_as_it_was_or_as_it_was_to_be() {
    let mut home = Home::new();
    let (run, candidate) = start(&home);
    for number in 0..200 {
        home.write(candidate.join(format!("assistant/agent/skills/s{number}.md")), "A skill.\n");
    }
    let (old, new) = (tree(&home.core), tree(candidate.join("assistant")));
    let first = home.core.join("agent/skills/s0.md");

    let mut promotion = home.spawn(&["core", "evolve", "promote", &run]);
    while !first.exists() && promotion.is_alive() {
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    promotion.kill();
    assert!(home.run("hello").ok);
    assert!([&old, &new].contains(&&tree(&home.core)));

    // The other place to be killed: with the files in place, and Git not yet told.
    let (run, candidate) = start(&home);
    home.write(candidate.join("assistant/agent/SOUL.md"), "Promoted.\n");
    let soul = home.core.join("agent/SOUL.md");
    wrap_git(&mut home, &format!("grep -q Promoted '{}' && kill -s KILL $PPID && exit 1", soul.display()));
    home.spawn(&["core", "evolve", "promote", &run]).finish();
    wrap_git(&mut home, "");
    assert!(home.run("hello").ok);
    assert_eq!(tree(&home.core), tree(candidate.join("assistant")));
    assert_eq!(home.json(&["core", "status"])["dirty"], false);
}

#[test]
fn a_person_evolves_and_rolls_back_in_the_chat_and_the_model_never_sees_the_token() {
    let home = Home::new();
    script_slot(&home, COUNTER, &["state.session.read", "state.session.write"]);
    let chat = |lines: String| home.cli_with_input(&home.turn_flags(), lines).printed();
    let word = |text: &str, start: &str| {
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
        words.find(|word| word.starts_with(start)).unwrap_or_else(|| panic!("no {start} in:\n{text}")).to_owned()
    };
    let run = word(&chat("/evolve review how turns are numbered\n".into()), "evolve-");
    let token = word(&chat(format!("/evolve promote {run}\n")), "review-");
    assert_eq!(summaries(&home).len(), 1);

    let printed =
        chat(format!("/evolve review {run}\n/evolve promote {run} {token}\none\n/versions\n/rollback\ntwo\n"));
    assert!(
        printed.contains("Turn 1") && printed.contains("Evolve assistant: review how") && !printed.contains("Turn 2"),
        "{printed}"
    );
    assert!(!format!("{:?}", home.model.messages(-1)).contains(&token));
}

#[test]
fn any_change_to_the_rules_needs_the_operators_token() {
    let home = Home::new();
    let mut rules = json!([{"tool": "terminal", "policy": "auto"}, {"tool": "patch", "policy": "auto"}]);
    let mut moved = rules.clone();
    // Every field keeps its values, and in their order.
    (rules[0]["sender"], moved[1]["sender"]) = ("operators".into(), "operators".into());
    home.edit("agent.yaml", |core| core["approval"]["rules"] = rules);
    let (run, candidate) = start(&home);
    home.edit(candidate.join("assistant/agent.yaml"), |core| core["approval"]["rules"] = moved);
    let told = model_calls(&home, "evolve_core", json!({"action": "promote", "run_id": run}));
    assert_has(&told, "approval.rules gains {tool: terminal, policy: auto}");
    assert_has(&told, "you cannot make it live");
}

#[test]
fn a_command_that_every_sender_could_use_needs_a_person() {
    let home = Home::new();
    for (name, content) in
        [("module.py", "def run(ctx, text):\n    return text\n"), ("command.yaml", "operator_only: false")]
    {
        home.model
            .call("write_file", json!({"path": format!("assistant/agent/commands/echo/{name}"), "content": content}));
    }
    let (run, _) = start(&home);
    assert_has(&home.ok(&["core", "evolve", "review", &run]), "agent/commands/echo can be used by every sender");
    assert_has(&home.refused(&["core", "evolve", "promote", &run]), "needs the token");
}
