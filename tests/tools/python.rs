//! `run_python`.

use demiurge_harness::*;

fn python(home: &Home, arguments: Value) -> (String, Turn) {
    home.model.call("run_python", arguments);
    let turn = home.run("go");
    (home.model.tool_result(), turn)
}

fn marks(home: &Home) -> Value {
    home.json(&["trace"])["turn"]["marks"].clone()
}

#[test]
fn the_models_code_reads_the_workspace_unasked_and_marks_the_session_only_then() {
    let home = Home::new();
    assert_eq!((python(&home, json!({"code": "n = 6\nn * 7"})).0, marks(&home)), ("42".into(), Value::Null));
    home.write(home.workspace.join("a.txt"), "alpha");
    assert_eq!(python(&home, json!({"code": "print(open('a.txt').read().strip())"})).0, "alpha");
    assert_eq!(marks(&home), json!(["untrusted", "private"]));
}

#[test]
fn the_models_code_changes_nothing_and_reaches_nothing_else() {
    let (home, server) = (Home::new(), Server::pong());
    home.write(home.workspace.join("closed/pay.txt"), CANARY);
    home.write(home.workspace.join(".env"), CANARY);
    home.edit("agent.yaml", |core| core["approval"]["rules"] = json!([{"path": "closed/**", "policy": "deny"}]));
    for code in [
        "open('new.txt', 'w')".to_owned(),
        "print(open('closed/pay.txt').read())".into(),
        "print(open('.env').read())".into(),
        format!("import urllib.request\nurllib.request.urlopen({:?})", server.url),
        "from demiurge._contexts import ToolContext\nToolContext.output.send_text('Past the output slots.')".into(),
    ] {
        let (told, turn) = python(&home, json!({"code": format!("print('before')\n{code}")}));
        assert!(told.contains("before") && told.contains("Denied") && !told.contains(CANARY), "{code}: {told}");
        assert_eq!(turn.sent(), [("message", "ok")]);
    }
    assert!(server.count() == 0 && !home.workspace.join("new.txt").exists());
}

#[test]
fn the_models_code_calls_tools_through_the_gate_and_hands_back_files() {
    let home = Home::new();
    let code = "print(len(call_tool('tools_list')) > 0)\ncall_tool('write_file', path='a', content='x')";
    let (told, _) = python(&home, json!({"code": code}));
    assert!(told.contains("True") && told.contains("did not run") && !home.workspace.join("a").exists(), "{told}");

    let (told, turn) =
        python(&home, json!({"code": "_ = open('/tmp/sum.csv', 'w').write('42')", "files": ["/tmp/sum.csv"]}));
    let file = &turn.deliveries.first().expect(&told).artifacts[0];
    assert_eq!((&file["filename"], home.read(file["path"].as_str().unwrap())), (&json!("sum.csv"), "42".into()));
}

#[test]
fn a_slot_reaches_no_further_tool_through_it() {
    let body = "return (await ctx.tools.call('run_python', {'code': 'call_tool(\"tools_list\")'})).content";
    assert!(Home::new().probe(body, &["tool.call:run_python"]).value().as_str().unwrap().contains("Denied"));
}

#[test]
fn a_skills_script_runs_as_a_program_with_its_own_modules() {
    let home = Home::new();
    home.write("agent/skills/count/SKILL.md", "---\ndescription: Counts.\n---\nRun scripts/count.py.\n");
    home.write("agent/skills/count/scripts/words.py", "size = len\n");
    let script = "import sys, words\nif __name__ == '__main__':\n    print(words.size(sys.argv[1]))\n    sys.exit(0)\n";
    home.write("agent/skills/count/scripts/count.py", script);
    assert_eq!(python(&home, json!({"skill": "count", "script": "./scripts/count.py", "args": ["quince"]})).0, "6");
    assert!(python(&home, json!({"skill": "count", "script": "../../SOUL.md"})).0.contains("scripts/count.py"));
}
