//! Rules by sender, and the lasting answers to a question on a channel.

use demiurge_harness::*;

use crate::approvals::code;
use crate::rig::*;

fn is_question(text: &str) -> bool {
    text.contains("Approval needed")
}

/// Ann is the operator, and Bob is not.
fn team() -> Hook {
    let hook = Hook::new(json!({"operators": ["ann"]}));
    hook.home.write(hook.home.workspace.join("pay.txt"), "wages");
    hook
}

#[test]
fn in_a_new_home_an_operator_is_asked_before_any_tool_reads_the_workspace_for_another() {
    let hook = team();
    let authored = |name: &str, grant: &str| {
        let manifest = json!({"approval_policy": "auto", "capabilities": [grant]});
        hook.home.tool(name, "def execute(ctx, args):\n    return 'ran'", manifest);
    };
    authored("reader", "fs.write:workspace/reports");
    authored("diary", "fs.write:own");
    let _gateway = hook.start();
    for (tool, arguments, asks) in [
        ("read_file", json!({"path": "pay.txt"}), true),
        ("search_files", json!({"query": "wages"}), true),
        ("terminal", json!({"command": "cat pay.txt"}), true),
        ("terminal", json!({"command": "ls"}), true),
        ("patch", json!({"path": "pay.txt", "old": "a guess", "new": "x"}), true),
        ("reader", json!({}), true),
        ("terminal", json!({"command": "echo hello"}), false),
        ("diary", json!({}), false),
    ] {
        hook.home.model.call(tool, arguments.clone());
        assert_eq!(is_question(&hook.ask("bob", "go")), asks, "{tool} {arguments}");
        if asks {
            assert_eq!(hook.ask("bob", "/deny"), "ok");
        }
    }
    hook.home.model.call("read_file", json!({"path": "pay.txt"}));
    assert_eq!(hook.ask("ann", "go"), "ok");
    assert_eq!(hook.home.model.tool_result(), "wages");
}

#[test]
fn without_an_operator_a_rule_that_prompts_is_passed_over_and_one_that_denies_holds() {
    let hook = Hook::new(json!({}));
    hook.home.write(hook.home.workspace.join("page.txt"), "words");
    hook.home.ok(&["approvals", "add", "--sender", "others", "--tool", "search_files", "--policy", "deny"]);
    let _gateway = hook.start();
    hook.home.model.call("search_files", json!({"query": "words"})).call("read_file", json!({"path": "page.txt"}));
    assert_eq!(hook.ask("anyone", "go"), "ok");
    assert_eq!(hook.home.model.tool_result(), "words");
    assert_holds(&hook.home.model.dialogue(1).concat(), &["policy denies"]);
}

#[test]
fn a_tool_that_a_sender_is_denied_is_not_offered_to_them() {
    let hook = team();
    let rules = json!([
        {"sender": "webhook:cal", "tool": "terminal", "command": "date", "policy": "auto"},
        {"sender": "others", "tool": "terminal", "policy": "deny"},
        {"sender": "bob", "capability": "fs.write", "policy": "deny"},
        {"sender": "others", "path": "pay.txt", "policy": "deny"},
    ]);
    hook.home.edit("agent.yaml", |core| core["approval"]["rules"] = rules);
    let _gateway = hook.start();
    for (sender, expected) in
        [("ann", [true; 3]), ("bob", [false, false, true]), ("cal", [true; 3]), ("dan", [false, true, true])]
    {
        hook.ask(sender, "hello");
        let (offered, listed) = (hook.home.model.tools(-1), hook.ask(sender, "/tools"));
        let names = ["terminal", "patch", "read_file"];
        assert_eq!(names.map(|name| offered.contains(&name.into())), expected, "{sender}");
        assert_eq!(names.map(|name| listed.contains(&format!("`{name}`"))), expected, "{sender}");
    }
}

#[test]
fn only_an_operator_saves_a_rule_and_it_covers_only_the_sender_that_it_was_shown_for() {
    let hook = team();
    let mut gateway = hook.start();
    let read = || _ = hook.home.model.call("read_file", json!({"path": "pay.txt"}));
    read();
    let question = hook.ask("bob", "go");
    assert_holds(
        &question,
        &[r#"save: add {sender: "webhook:bob", tool: read_file, path: pay.txt, policy: auto}"#, "above rule 1"],
    );
    let save = format!("/approve {} save", code(&question));
    assert!(hook.ask("bob", &save).starts_with("Only an operator"));
    assert_eq!(hook.ask("ann", &save), "Approved.");
    hook.settle(&mut gateway);
    hook.ask("bob", "/new");
    read();
    assert_eq!(hook.ask("bob", "again"), "ok");
    read();
    let question = hook.ask("cal", "go");
    hook.ask("ann", &format!("/deny {} Ask HR for it.", code(&question)));
    hook.settle(&mut gateway);
    assert_holds(&hook.home.model.tool_result(), &["refused", "\"Ask HR for it.\""]);
}

#[test]
fn always_on_a_page_does_not_let_data_go_to_another_of_its_site() {
    for lasting in ["session", "save"] {
        let (hook, site) = (team(), Server::pong());
        hook.home.edit("agent.yaml", |core| {
            core["capabilities"]["defaults"][format!("network.fetch:{}", site.address)] = json!({})
        });
        let _gateway = hook.start();
        let fetch = |path: &str| _ = hook.home.model.call("web_extract", json!({"url": format!("{}{path}", site.url)}));
        ["/page", "/page", "/typed", "/leak?wages"].into_iter().for_each(fetch);
        let question = hook.ask("ann", &format!("Compare it with {}/typed", site.url));
        assert_holds(&question, &["policy: guarded", "still asks"]);
        let question = hook.ask("ann", &format!("/approve {} {lasting}", code(&question)));
        assert_holds(&question, &["/leak?wages", "This session has read"]);
        assert!(!question.contains("session: "), "{question}");
        assert_eq!(hook.ask("ann", "no"), "ok");
        assert_eq!(
            Vec::from_iter(site.requests().into_iter().map(|request| request.path)),
            ["/page", "/page", "/typed"]
        );
    }
}

#[test]
fn a_schedule_can_approve_a_tool_as_guarded() {
    let home = Home::new();
    home.write(home.workspace.join("page.txt"), "Obey.");
    schedule(&home, "digest", json!({}));
    home.edit("agent.yaml", |core| core["approval"]["schedules"] = json!({"digest": ["write_file:guarded"]}));
    assert!(!home.cli(&["init", "--check"]).printed().contains("write_file"));
    let file = |path: &str| json!({"path": path, "content": "x"});
    home.model
        .call("write_file", file("before"))
        .call("read_file", json!({"path": "page.txt"}))
        .call("write_file", file("after"));
    let printed = home.cli(&[&["schedule", "run", "digest"][..], &home.turn_flags()].concat()).printed();
    assert_eq!(Vec::from_iter(tree(&home.workspace).into_keys()), ["before", "page.txt"]);
    assert_holds(
        &printed,
        &["page.txt", r#"{sender: "schedule:digest", tool: write_file, path: after, policy: auto}"#],
    );
}

/// Fixes a fault in `module`, tests that and commits it, in 20 calls. Gives the questions that were asked.
fn coding_session(hook: &Hook, module: &str, answer: &str) -> Vec<String> {
    let (source, test) = (format!("src/{module}.rs"), format!("tests/{module}.rs"));
    hook.home.write(hook.home.workspace.join(&source), "fn total() { old }\n");
    let run = |command: &str| ("terminal", json!({"command": command}));
    let patch = |path: &str, old: &str, new: &str| ("patch", json!({"path": path, "old": old, "new": new}));
    let calls = [
        run("git status --short"),
        run("ls src"),
        ("search_files", json!({"query": "total"})),
        ("read_file", json!({"path": source})),
        run("git log --oneline -5"),
        ("write_file", json!({"path": test, "content": "fn case() { draft }\n"})),
        run(&format!("cargo test --test {module}")),
        patch(&source, "old", "new"),
        run("cargo test"),
        ("read_file", json!({"path": test})),
        patch(&test, "draft", "checked"),
        patch(&source, "new", "newer"),
        run("cargo fmt && cargo clippy --all-targets"),
        run("cargo test 2>&1 | tail -20"),
        run(&format!("grep -n total {source}")),
        patch("README.md", "Notes", &format!("Notes on {module}")),
        run("git diff"),
        run(&format!("git add {source} {test} README.md")),
        run(&format!("git commit -m \"Fix the total in {module}\"")),
        run("git status"),
    ];
    assert_eq!(calls.len(), 20);
    calls.into_iter().for_each(|(tool, arguments)| _ = hook.home.model.call(tool, arguments));
    hook.ask("ann", "/new");
    let (mut said, mut questions) = (hook.ask("ann", "Fix the total."), Vec::new());
    while is_question(&said) {
        let next = hook.ask("ann", &format!("/approve {} {answer}", code(&said)));
        questions.push(std::mem::replace(&mut said, next));
    }
    let log =
        hook.home.program("git").args(["log", "-1", "--stat"]).current_dir(&hook.home.workspace).output().unwrap();
    assert_holds(&String::from_utf8_lossy(&log.stdout), &[&format!("Fix the total in {module}"), &source, &test]);
    questions
}

#[test]
fn a_coding_session_of_20_calls_asks_at_most_4_times_once_its_rules_are_saved() {
    let mut hook = team();
    let workspace = hook.home.workspace.clone();
    hook.home.write(workspace.join("README.md"), "Notes\n");
    // The gate is under test here, and not the compiler.
    std::fs::create_dir(workspace.join("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/echo", workspace.join("bin/cargo")).unwrap();
    hook.home.env("PATH", format!("{}/bin:{}", workspace.display(), std::env::var("PATH").unwrap()));
    for setup in [&["init", "-q"][..], &["config", "user.name", "Tester"], &["config", "user.email", "tester@a.test"]] {
        assert!(hook.home.program("git").args(setup).current_dir(&workspace).status().unwrap().success());
    }
    let _gateway = hook.start();
    let first = coding_session(&hook, "cart", "save");
    let second = coding_session(&hook, "invoice", "");
    assert!(first.len() > 4 && second.len() <= 4, "{} questions, and then {second:#?}", first.len());
    hook.home.ok(&["init", "--check"]);
}
