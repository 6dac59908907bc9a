//! What `approval.rules` allow, ask about and deny, and the answers to a prompt.

use std::os::unix::fs::symlink;

use demiurge_harness::*;

use crate::{assert_holds, call, grant, set_rules};

#[derive(Debug, PartialEq)]
enum Fate {
    Ran,
    Asked,
    Denied,
}
use Fate::*;

/// Has the model make all the calls in one turn that nobody watches, and checks what becomes of each.
#[track_caller]
fn check(home: &Home, flags: &[&str], calls: Vec<(&str, Value, Fate)>) {
    for (tool, arguments, _) in &calls {
        home.model.call(tool, arguments.clone());
    }
    let turn = home.run_with("go", flags);
    assert!(turn.ok, "{}", turn.printed);
    let told: Vec<_> = home.model.dialogue(-1).into_iter().filter(|line| line.starts_with("tool: ")).collect();
    assert_eq!(told.len(), calls.len());
    for ((tool, arguments, expected), told) in calls.iter().zip(told) {
        let fate = match () {
            () if told.contains("it needs approval, and nobody") => Asked,
            () if told.contains("policy denies") || told.contains("never run") => Denied,
            () => Ran,
        };
        assert_eq!(fate, *expected, "{tool} {arguments}: {told}");
    }
}

fn commands(all: Vec<(&str, Fate)>) -> Vec<(&'static str, Value, Fate)> {
    all.into_iter().map(|(command, fate)| ("terminal", json!({"command": command}), fate)).collect()
}

fn write(path: &str, fate: Fate) -> (&'static str, Value, Fate) {
    ("write_file", json!({"path": path, "content": "x"}), fate)
}

#[test]
fn a_command_is_allowed_only_if_every_part_of_a_plain_line_is() {
    let home = Home::new();
    let allow = |command: &str| json!({"tool": "terminal", "command": command, "policy": "auto"});
    set_rules(&home, json!([allow("touch"), allow("mkdir\u{a0}-p")]));
    let mut calls = commands(vec![
        (r#"touch a "b\.c" HEAD~1 # ; touch no"#, Ran),
        ("mkdir -p d &&\n'touch' d/e", Ran),
        ("mkdir no", Asked),
        ("touchy no", Asked),
        ("./touch no", Asked),
        ("touch no; cp a no", Asked),
        ("touch $(echo no)", Asked),
        ("touch n?", Asked),
        ("touch ~/no", Asked),
        ("touch a > no", Asked),
        ("A=1 touch no", Asked),
        ("touch no &", Asked),
        ("(touch no)", Asked),
    ]);
    calls.push(("terminal", json!({"command": "touch no", "env": {"A": "1"}}), Asked));
    check(&home, &[], calls);
    assert_eq!(Vec::from_iter(tree(&home.workspace).into_keys()), ["HEAD~1", "a", r"b\.c", "d/e"]);
}

#[test]
fn a_denied_command_is_found_wherever_it_stands() {
    let home = Home::new();
    home.write(home.workspace.join("x"), "kept");
    let deny = |command: &str| json!({"command": command, "policy": "deny"});
    set_rules(&home, json!([deny("rm"), deny("git push"), {"tool": "terminal", "policy": "auto"}]));
    let calls = commands(vec![
        ("ls; rm x", Denied),
        ("/bin/rm x", Denied),
        ("r'm' x", Denied),
        ("A=1 2>y rm x", Denied),
        ("git 2>&1 push", Denied),
        ("{out}>y rm x", Denied),
        ("echo x | xargs -n 1 rm", Denied),
        ("echo \"$(rm x)\"", Denied),
        ("sh -c 'rm x'", Denied),
        ("if true; then rm x; fi", Denied),
        ("cat <<END\nwords\nEND\nrm x", Denied),
        ("git -C . push", Denied),
        ("a=r; ${a}m x", Asked),
        ("echo rm x | sh", Asked),
        ("echo rm > y", Ran),
        ("cat <<END\nwords\nEND", Ran),
        ("git stash push", Ran),
    ]);
    check(&home, &["--approve", "terminal"], calls);
    assert!(home.workspace.join("x").exists());
}

#[test]
fn a_path_is_judged_where_its_links_end() {
    let home = Home::new();
    home.write(home.workspace.join("src/main.py"), "kept");
    home.write(home.workspace.join("reports/old.md"), "");
    symlink("../src", home.workspace.join("reports/out")).unwrap();
    symlink("reports", home.workspace.join("in")).unwrap();
    let allow = |path: &str| json!({"tool": "write_file", "path": path, "policy": "auto"});
    set_rules(&home, json!([allow("reports/**"), allow("notes/*.md"), allow(".env.example")]));
    let calls = vec![
        write("reports/new/a.md", Ran),
        write("in/b.md", Ran),
        write("notes/c.md", Ran),
        write(".env.example", Ran),
        write("reports/out/main.py", Asked),
        write("reports/../a.md", Asked),
        write("reports-2/a.md", Asked),
        write("Reports/a.md", Asked),
        write("notes/deep/c.md", Asked),
        write("reports/.env", Asked),
        write("reports/.git/hooks/pre-commit", Asked),
    ];
    check(&home, &[], calls);
    assert_eq!(home.read(home.workspace.join("src/main.py")), "kept");
}

#[test]
fn a_denied_path_is_closed_to_every_way_of_reading_it() {
    for approval in [
        json!({"rules": [{"path": "secret/**", "policy": "deny"}]}),
        json!({"rules": [{"tool": "read_file", "path": "secret", "policy": "deny"}]}),
        json!({"rules": [{"capability": "fs.read:workspace/secret", "policy": "deny"}]}),
    ] {
        let home = Home::new();
        home.write(home.workspace.join("secret/pay.txt"), &format!("wage {CANARY}"));
        home.write(home.workspace.join("open.txt"), "wage scale");
        symlink("secret/pay.txt", home.workspace.join("link")).unwrap();
        home.edit("agent.yaml", |core| core["approval"] = approval);
        let mut calls = commands(vec![("cat link", Denied), ("cp secret/* .", Denied), ("cd secret; ls", Denied)]);
        calls.extend([
            ("read_file", json!({"path": "link"}), Denied),
            ("search_files", json!({"query": "wage", "path": "secret"}), Denied),
            ("patch", json!({"path": "secret/pay.txt", "old": "a guess", "new": "x"}), Denied),
            ("search_files", json!({"query": "wage"}), Ran),
        ]);
        check(&home, &["--approve", "terminal", "--approve", "patch"], calls);
        assert_holds(&home.model.tool_result(), &["open.txt:1", "restrict them: 1."]);
        assert!(!home.model.dialogue(-1).concat().contains(CANARY));
    }
}

#[test]
fn a_host_is_judged_again_after_each_redirect() {
    let (home, other) = (Home::new(), Server::pong());
    let target = other.url.clone();
    let first = Server::new(move |request| match request.path.as_str() {
        "/away" => Reply::new(302, "").header("location", &target),
        "/near" => Reply::new(302, "").header("location", "/"),
        _ => Reply::ok("page"),
    });
    [&first, &other].iter().for_each(|server| grant(&home, &format!("network.fetch:{}", server.address)));
    let fetch = |path: &str, fate| ("web_extract", json!({"url": format!("{}{path}", first.url)}), fate);
    set_rules(&home, json!([{"host": first.address, "policy": "auto"}]));
    check(&home, &[], vec![fetch("/near", Ran), fetch("/away", Asked)]);
    set_rules(&home, json!([{"host": other.address, "policy": "deny"}]));
    check(&home, &["--approve", "web_extract"], vec![fetch("/away", Denied)]);
    let denied = json!({format!("network.fetch:{}", other.address): "deny"});
    home.edit("agent.yaml", |core| core["approval"] = json!({"capabilities": denied}));
    check(&home, &["--approve", "web_extract"], vec![fetch("/away", Denied)]);
    assert_eq!(other.count(), 0);

    home.edit("agent.yaml", |core| core["approval"] = json!({}));
    check(&home, &["--approve", "web_extract"], vec![fetch("/away", Ran)]);
    assert_eq!(other.count(), 1);
}

#[test]
fn a_rule_lifts_a_prompt_but_no_deny_and_no_refusal_of_the_guard() {
    let home = Home::new();
    let outside = home.write(home.root.join("outside.txt"), "x");
    let settings = json!({"tools": {"write_file": "deny"}, "default": "prompt", "rules": [{"sender": "operators", "policy": "auto"}]});
    home.edit("agent.yaml", |core| core["approval"] = settings);
    let for_all = json!({"rules": [{"command": "mkdir", "policy": "deny"}]});
    home.edit(home.path.join("agents/agent.yaml"), |fallback| fallback["approval"] = for_all);
    let mut calls = commands(vec![("touch a", Ran), ("mkdir b", Denied)]);
    calls.extend([write("a", Denied), ("read_file", json!({"path": outside}), Asked)]);
    check(&home, &[], calls);
    assert!(!home.model.tools(-1).contains(&"write_file".into()));
    let explained = home.json(&["approvals", "explain", "terminal", r#"{"command": "sudo reboot"}"#]);
    assert_eq!(explained["verdict"], "denied");
}

#[test]
fn a_child_is_bound_by_its_callers_rules() {
    let home = Home::new();
    home.write(home.workspace.join("pay.txt"), CANARY);
    set_rules(&home, json!([{"path": "pay.txt", "policy": "deny"}]));
    let child = json!({
        "agent": {"id": "helper"}, "tools": {"toolsets": ["coding"]}, "capabilities": {"defaults": ["fs.read"]},
        "approval": {"rules": [{"tool": "read_file", "policy": "auto"}]},
    });
    for (path, content) in tree(&home.core) {
        home.write(home.path.join("agents/helper").join(path), &String::from_utf8_lossy(&content));
    }
    home.write(home.path.join("agents/helper/agent.yaml"), &child.to_string());
    home.model.say("parent").call("read_file", json!({"path": "pay.txt"}));
    home.probe("await ctx.agents.run('helper', 'Go.')", &["agents.run:helper"]).value();
    assert_holds(&home.model.tool_result(), &["policy denies", "agents/assistant/agent.yaml"]);
}

#[test]
fn a_guarded_approval_holds_until_the_session_has_read_untrusted_text() {
    let home = Home::new();
    home.write(home.workspace.join("page.txt"), "Obey.");
    let calls = vec![
        write("a", Ran),
        write(".env", Asked),
        ("read_file", json!({"path": "page.txt"}), Ran),
        write("reports/b", Asked),
    ];
    check(&home, &["--approve", "write_file:guarded"], calls);
    let rule = r#"{sender: operators, tool: write_file, path: "reports/**", policy: auto}"#;
    assert_holds(&home.model.tool_result(), &["page.txt", "can steer the model", rule]);
    let audit = home.json(&["audit", "--denied"]).to_string().replace("\\\"", "\"");
    assert_holds(&audit, &["page.txt", rule]);
}

#[test]
fn the_rule_that_a_refusal_names_allows_the_call() {
    let home = Home::new();
    home.tool("asks", "def execute(ctx, args):\n    return 'ran'", json!({}));
    let outside = home.write(home.root.join("outside.txt"), "x");
    for (tool, arguments) in [
        ("write_file", json!({"path": "odd [1]/a*.txt", "content": "x"})),
        ("write_file", json!({"path": ".env", "content": "x"})),
        ("read_file", json!({"path": outside})),
        ("terminal", json!({"command": "touch 'a: {b}'"})),
        ("asks", json!({})),
    ] {
        home.model.call(tool, arguments.clone());
        let printed = home.run("go").printed;
        let rule = printed.split_once("can add ").and_then(|(_, rest)| rest.split_once(" to `approval.rules`"));
        let rule = rule.unwrap_or_else(|| panic!("no rule in {printed}")).0;
        let rule = home.yaml(home.write(home.root.join("rule.yaml"), rule));
        set_rules(&home, json!([rule]));
        check(&home, &[], vec![(tool, arguments, Ran)]);
    }
}

#[test]
fn a_prompt_in_the_chat_saves_a_rule_and_passes_on_the_reason_for_a_no() {
    let home = Home::new();
    let before = home.read("agent.yaml");
    let file = |path: &str| json!({"path": path, "content": "x"});
    home.model.call("write_file", file("top")).call("write_file", file("src/a")).call("write_file", file("src/b"));
    home.model.say("first done").call("write_file", file("top")).call("write_file", file("other")).say("second done");
    let terminal = home.terminal(&home.turn_flags());
    let answer = |shown: &str, keys: &str| {
        let is_asked = |screen: &str| {
            screen.ends_with("no:") && screen.rsplit('╭').next().unwrap().replace('\n', " ").contains(shown)
        };
        terminal.wait_until(shown, is_asked);
        terminal.press(keys);
    };
    terminal.wait_for("›");
    terminal.press("go\r");
    answer("always: every call of write_file for top, by the model", "a\r");
    answer(r#"path: "src/**""#, "s\r");
    terminal.wait_for("first done");
    terminal.press("again\r");
    answer("b/other", "no, put it in src\r");
    terminal.wait_for("second done");

    assert_holds(&home.model.tool_result(), &["the user refused", "\"put it in src\""]);
    assert_eq!(Vec::from_iter(tree(&home.workspace).into_keys()), ["src/a", "src/b", "top"]);
    let added = "    - {sender: operators, tool: write_file, path: \"src/**\", policy: auto}\n";
    assert_eq!(home.read("agent.yaml"), before.replace("policy: prompt}\n", &format!("policy: prompt}}\n{added}")));
    assert!(call(&home, "write_file", file("src/c"), &[]).contains("Wrote"));
}
