//! `demiurge slot test`.

use demiurge_harness::{CANARY, Home, json};
use insta::assert_snapshot;

const COUNTER: &str = "
    def process(ctx):
        count = ctx.state.session.get('count', 0) + 1
        ctx.state.session.set('count', count)
        ctx.input.add_context(f'Turn {count}.')
";

fn counter(cases: &str) -> Home {
    let home = Home::new();
    home.slot("input", "counter", COUNTER);
    let manifest = "# Counts turns.\ncapabilities:\n  - state.session.read:count\n  - state.session.write\n  - fs.read\nfailure_policy: hard # on purpose\n";
    home.write("agent/input/counter/slot.yaml", manifest);
    home.write("agent/input/counter/cases.yaml", cases);
    home
}

#[test]
fn a_failing_case_shows_what_was_expected_beside_what_happened() {
    let home = counter(
        "
        cases:
          - name: starts at one
            expect: {system: [Turn 1.]}
          - name: goes on
            given: {state: {session: {count: 4}}}
            expect: {system: [Turn 4.], state: {session: {count: 4}}}
    ",
    );
    let manifest = home.read("agent/input/counter/slot.yaml");
    assert_snapshot!(home.snapshot(&["slot", "test", "counter", "--fix"]), @r#"
    agent/input/counter
      ✓ starts at one
      ✗ goes on
        FIELD                EXPECTED   ACTUAL
        system[0]            "Turn 4."  "Turn 5."
        state.session.count  4          5

    1 passed, 1 failed
    [exit 1]
    "#);
    assert_eq!(home.read("agent/input/counter/slot.yaml"), manifest);
    assert_eq!(home.json(&["slot", "test", "--case", "STARTS at"])["passed"], 1);
    assert_eq!(home.json(&["slot", "run", "counter", "--case", "goes on"])["system"], json!(["Turn 5."]));
}

#[test]
fn grants_are_set_against_their_use_and_fix_narrows_the_manifest() {
    let home = counter("cases: [{name: counts, expect: {system: Turn 1.}}]");
    assert_snapshot!(home.snapshot(&["slot", "test", "counter"]), @r"
    agent/input/counter
      ✓ counts
      grant state.session.read:count  used
      grant state.session.write       used only as state.session.write:count
      grant fs.read                   not used
      `demiurge slot test counter --fix` narrows the manifest.

    1 passed
    ");
    assert!(home.ok(&["slot", "test", "counter", "--fix"]).contains("Narrowed agent/input/counter/slot.yaml"));
    assert_snapshot!(home.read("agent/input/counter/slot.yaml"), @r"
    # Counts turns.
    capabilities:
      - state.session.read:count
      - state.session.write:count
    failure_policy: hard # on purpose
    ");
    assert!(!home.ok(&["slot", "test", "counter"]).contains("--fix"));
    assert!(home.run("hi").ok);
}

#[test]
fn tools_children_http_files_config_and_secrets_are_scripted() {
    let mut home = Home::new();
    home.env("SIGNING_KEY", CANARY);
    let code = "
        import json, os, urllib.request, yaml
        from pathlib import Path
        async def process(ctx):
            config = yaml.safe_load(Path(__file__).with_name('config.yaml').read_text())
            pages = [json.load(urllib.request.urlopen('https://api.test/v1/page', b'{}')) for _ in range(3)]
            todo = await ctx.tools.call('todo', {'action': 'list'})
            child = await ctx.agents.run('assistant', ctx.history.recent_messages(1)[0].content)
            note = ctx.output.workspace / 'notes/a.txt'
            note.write_text(note.read_text() + ''.join(f.read_text() for f in ctx.data_dir.iterdir()))
            ctx.result.set({'pages': pages, 'config': config, 'key': os.environ.get('SIGNING_KEY')})
            ctx.output.send_text(f'{todo.content} {child.content}')
    ";
    let grants =
        ["network.fetch", "tool.call:*", "agents.run:assistant", "fs.write", "fs.write:own", "secret.bind:SIGNING_KEY"];
    home.slot_with("output", "busy", code, json!({"capabilities": grants}));
    home.write("agent/output/busy/config.yaml", "tone: dry\nsize: 1\n");
    home.write(
        "agent/output/busy/cases.yaml",
        "
        schema_version: 1
        cases:
          - name: uses everything
            given:
              history: [{role: user, content: earlier}]
              files: {workspace/notes/a.txt: one, own/kept: mine}
              config: {size: 2}
              secrets: {SIGNING_KEY: pretend}
              tools: {todo: nothing}
              agents: {assistant: {content: summary}}
              http: [{url: 'https://api.test/v1/', json: 1}, {url: 'https://api.test/', method: post, json: 2}]
            expect:
              sent: [nothing summary]
              result: {pages: [1, 2, 2], config: {tone: dry, size: 2}, key: pretend}
              files: {workspace/notes/a.txt: onemine}
              tool_calls: [{name: todo, arguments: {action: list}}]
              agent_calls: [{core: assistant, text: earlier}]
              requests: {contains: {method: POST, url: {matches: /page$}}}
          - name: starts from a clean slate
            given:
              history: [{role: user, content: x}]
              files: {workspace/notes/a.txt: '', own/empty: ''}
              tools: {todo: ''}
              agents: {assistant: ''}
              http: [{url: 'https://api.test/', body: '0'}]
            expect:
              result: {config: {size: 1}, key: null}
              files: {workspace/notes/a.txt: '', own/kept: null}
    ",
    );
    home.ok(&["slot", "test", "busy", "--fix"]);
    let narrowed = [
        "network.fetch:api.test",
        "tool.call:todo",
        "agents.run:assistant",
        "fs.write:workspace/notes",
        "fs.read:own",
        "secret.bind:SIGNING_KEY",
    ];
    assert_eq!(home.yaml("agent/output/busy/slot.yaml")["capabilities"], json!(narrowed));
    assert_eq!(home.model.count(), 0);
}

#[test]
fn a_call_with_no_scripted_answer_fails_the_case_even_if_the_slot_shrugs() {
    let home = Home::new();
    home.slot_with(
        "input",
        "asks",
        "async def process(ctx):\n    await ctx.tools.call('todo')\n",
        json!({"capabilities": ["tool.call:todo"]}),
    );
    home.write("agent/input/asks/cases.yaml", "cases: [{name: asks}]");
    assert!(home.refused(&["slot", "test", "asks"]).contains("the tool `todo` has no scripted answer"));
}

#[test]
fn a_script_does_not_stand_in_for_a_grant() {
    let home = Home::new();
    home.slot(
        "input",
        "fetch",
        "import urllib.request\ndef process(ctx):\n    urllib.request.urlopen('https://api.test/')\n",
    );
    home.write(
        "agent/input/fetch/cases.yaml",
        "
        cases:
          - name: is denied
            given: {http: [{url: 'https://api.test/'}]}
            expect: {status: failed, error: {contains: network.fetch}, requests: []}
    ",
    );
    home.ok(&["slot", "test", "fetch"]);
}

#[test]
fn a_faulty_file_of_cases_fails_with_its_cause() {
    let home = counter("");
    for (cases, cause) in [
        ("cases:\n  - name: a\n    expect:\n      sytem: [x]\n", "did you mean `system`?"),
        ("cases:\n  - name: a\n    given:\n      txt: x\n", "cases.yaml:4"),
        ("schema_version: 2\ncases: []\n", "schema_version: 1"),
        ("cases: [{name: a}, {name: a}]", "the same name"),
        ("cases: [{name: a, given: {files: {workspace/../../escape: x}}}]", "without `..`"),
        ("cases: [{name: a, given: {files: {core/agent/lib/x.py: x}}}]", "core/memory"),
        ("cases: [{name: a, given: {attachments: [a.wav]}}]", "session/a.wav"),
        ("cases: []", "no cases"),
    ] {
        home.write("agent/input/counter/cases.yaml", cases);
        let said = home.refused(&["slot", "test", "counter"]);
        assert!(said.contains(cause), "{cause} is not in:\n{said}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let home = counter("");
    let cases = "\u{feff}cases:\r\n  - name: counts\r\n    expect:\r\n      system:\r\n        - Turn 1.\r\n";
    std::fs::write(home.core.join("agent/input/counter/cases.yaml"), cases).unwrap();
    assert_eq!(home.json(&["slot", "test", "counter"])["passed"], 1);
}

#[test]
fn fix_leaves_a_manifest_alone_if_the_cases_would_not_pass_under_it() {
    let home = Home::new();
    // Only a grant to write creates the folder, which this slot does no more than list.
    let code = "def process(ctx):\n    list(ctx.data_dir.iterdir())\n";
    home.slot_with("input", "lister", code, json!({"capabilities": ["fs.write:own"]}));
    home.write("agent/input/lister/cases.yaml", "cases: [{name: lists}]");
    assert!(home.ok(&["slot", "test", "lister", "--fix"]).contains("Not narrowed"));
    assert_eq!(home.yaml("agent/input/lister/slot.yaml")["capabilities"], json!(["fs.write:own"]));
}
