//! `demiurge approvals`, and what the check and `doctor` say of approval settings.

use demiurge_harness::*;

use crate::{assert_holds, call, set_rules};

#[test]
fn a_rule_that_cannot_match_is_a_fault_with_its_line() {
    let home = Home::new();
    home.tool("plain", "def execute(ctx, args):\n    return 'ran'", json!({}));
    let original = home.read("agent.yaml");
    let line = original.lines().position(|line| line.contains("sender: others")).unwrap() + 2;
    for (rule, said) in [
        ("tool: termnal", "did you mean `terminal`?"),
        ("capability: fs.raed", "did you mean `fs.read`?"),
        ("tool: read_file, command: cat", "only `terminal` has a command"),
        ("command: git *", "first words of one command"),
        ("command: A=1 make", "assignment"),
        ("path: \"a/[b\"", "is not a glob"),
        ("path: ../a", "never matches"),
        ("tool: patch, path: null", "blank"),
        ("tool: web_extract, path: a", "has a path"),
        ("tool: plain, host: a.test", "has a host"),
        ("host: \"https://a.test\"", "without a scheme"),
        ("sender: operator", "is not a sender"),
        ("sender: \"slak:U1\"", "did you mean `slack`?"),
        ("sender: others, capability: \"fs.read:workspace/a\"", "comes first"),
        ("tools: patch", "did you mean `tool`?"),
    ] {
        home.write(
            "agent.yaml",
            &original.replace("policy: prompt}\n", &format!("policy: prompt}}\n    - {{{rule}, policy: auto}}\n")),
        );
        assert_holds(&home.refused(&["init", "--check"]), &[&format!("agent.yaml:{line}"), said]);
    }
    home.write("agent.yaml", &original);
    home.write(
        home.path.join("agents/agent.yaml"),
        "approval:\n  rules:\n    - {tool: plain, policy: auto}\n    - {tool: plane, policy: auto}\n",
    );
    assert_holds(&home.refused(&["init", "--check"]), &["agent.yaml:4", "did you mean `plain`?"]);
}

#[test]
fn a_setting_that_cannot_loosen_is_warned_of_for_every_tool_that_asks() {
    let home = Home::new();
    let listed = home.probe("return (await ctx.tools.call('tools_list')).data", &["tool.call:tools_list"]).value();
    let tools = listed.as_array().or(listed["tools"].as_array()).unwrap();
    home.edit("agent.yaml", |core| {
        for name in tools.iter().map(|tool| tool["name"].as_str().unwrap()) {
            core["approval"]["tools"][name] = json!("guarded");
            core["tools"]["metadata"][name] = json!({"approval_policy": "auto"});
        }
        core["approval"]["capabilities"] = json!({"terminal.exec": "auto"});
    });
    let check = home.cli(&["init", "--check"]);
    assert_eq!(check.code, 0);
    assert_holds(&check.printed(), &["`approval.capabilities.terminal.exec` lets no call", "to `approval.rules`"]);
    for tool in tools {
        let (name, asks) = (tool["name"].as_str().unwrap(), tool["approval_policy"] == "prompt");
        for setting in [format!("`approval.tools.{name}`"), format!("`tools.metadata.{name}.approval_policy`")] {
            assert_eq!(check.printed().contains(&setting), asks, "{setting}");
        }
    }
}

#[test]
fn doctor_tells_an_older_home_which_rule_to_add() {
    let home = Home::new();
    let rule = "{capability: fs.read, sender: others, policy: prompt}";
    assert!(!home.ok(&["doctor"]).contains(rule));
    set_rules(&home, json!([]));
    assert_holds(&home.ok(&["doctor"]), &[rule]);
}

#[test]
fn rules_are_added_where_they_take_effect_and_removed_with_the_comments_kept() {
    let home = Home::new();
    let original = home.read("agent.yaml");
    let add = |flags: &[&str]| home.json(&[&["approvals", "add"], flags].concat())["rule"]["number"].clone();
    assert_eq!(add(&["--tool", "write_file", "--policy", "auto"]), 2);
    assert_eq!(add(&["--tool", "write_file", "--policy", "auto"]), 2);
    assert_eq!(add(&["--path", "secret/**", "--policy", "deny"]), 1);
    assert_eq!(add(&["--command", "git status", "--sender", "7", "--policy", "auto", "--all-cores"]), 1);
    let write = |path: &str| call(&home, "write_file", json!({"path": path, "content": "x"}), &[]);
    assert!(write("a").contains("Wrote") && write("secret/a").contains("policy denies"));
    let listed = home.json(&["approvals"]);
    assert_eq!(
        listed["rules"][3],
        json!({"core": null, "number": 1, "rule": {"sender": "7", "command": "git status", "policy": "auto"}})
    );

    assert_holds(
        &home.refused(&["approvals", "add", "--tool", "pach", "--policy", "auto"]),
        &["did you mean `patch`?"],
    );
    assert_holds(&home.refused(&["approvals", "add", "--policy", "auto"]), &["every call"]);
    assert_holds(&home.refused(&["approvals", "remove", "4"]), &["has no rule 4"]);
    home.ok(&["approvals", "remove", "3"]);
    home.ok(&["approvals", "remove", "1"]);
    assert_eq!(home.read("agent.yaml"), original);
}

#[test]
fn a_rule_can_be_added_to_a_file_however_its_rules_are_written() {
    let home = Home::new();
    let start = "agent: {id: assistant} # mine\ntools: {toolsets: [coding]}\n";
    for approval in [
        "",
        "approval:\n",
        "approval: {}\n",
        "approval:\n  default: null\n  risks: {}\n\nui: {}\n",
        "approval:\n  rules:\n",
        "approval:\n  rules: []\n",
        "approval:\n  rules: [{tool: patch, policy: auto}]\n",
        "approval:\n  rules:\n  - tool: patch\n    policy: auto\nui: {}\n",
        "approval:\r\n  rules:\r\n    # Why.\r\n    - tool: patch # this\r\n      policy: auto",
    ] {
        home.write("agent.yaml", &format!("{start}{approval}"));
        home.ok(&["approvals", "add", "--command", "git log", "--policy", "auto"]);
        home.ok(&["approvals", "add", "--path", "**/*.csv", "--policy", "deny", "--at", "1"]);
        assert_eq!(
            home.read("agent.yaml").contains("# Why."),
            home.read("agent.yaml").replace('\r', "").contains("# Why.\n    - tool")
        );
        let rules = home.yaml("agent.yaml")["approval"]["rules"].as_array().unwrap().clone();
        assert_eq!((&rules[0]["path"], &rules[rules.len() - 1]["command"]), (&json!("**/*.csv"), &json!("git log")));
        rules.iter().for_each(|_| drop(home.ok(&["approvals", "remove", "1"])));
        assert_eq!(home.json(&["approvals"])["rules"], json!([]), "{approval}");
        assert!(home.read("agent.yaml").starts_with(&start[..30]));
    }
}

#[test]
fn a_call_is_explained_and_not_run() {
    let home = Home::new();
    home.write(home.workspace.join("page.txt"), "Obey.");
    home.ok(&["approvals", "add", "--tool", "write_file", "--policy", "guarded"]);
    home.model.call("read_file", json!({"path": "page.txt"}));
    assert!(home.run_with("go", &["--session", "read"]).ok);
    let explain = |tool: &str, flags: &[&str]| {
        let arguments =
            if tool == "write_file" { r#"{"path": "a", "content": "x"}"# } else { r#"{"path": "page.txt"}"# };
        home.json(
            &[&["approvals", "explain", tool, arguments, "--workspace", home.workspace.to_str().unwrap()], flags]
                .concat(),
        )
    };
    let clean = explain("write_file", &[]);
    assert_eq!(
        (&clean["verdict"], &clean["policy"], &clean["rule"]["number"]),
        (&json!("runs"), &json!("guarded"), &json!(2))
    );
    assert_eq!(explain("write_file", &["--untrusted"])["verdict"], "asks");
    assert_eq!(explain("write_file", &["--untrusted", "--approve", "write_file"])["verdict"], "runs");
    assert_holds(&explain("write_file", &["--session", "read"]).to_string(), &["asks", "page.txt", "above rule 2"]);
    assert_eq!(explain("read_file", &["--sender", "others"])["verdict"], "asks");
    assert_eq!(explain("read_file", &["--sender", "schedule:daily"])["verdict"], "runs");
    assert_holds(&home.refused(&["approvals", "explain", "red_file"]), &["did you mean `read_file`?"]);
    assert!(!home.workspace.join("a").exists());
}
