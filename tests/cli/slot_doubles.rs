//! What `cases.yaml` stands in for, and trying a package before it is installed.

use demiurge_harness::{Home, json, tree};

/// Runs the cases of a new slot, which must all pass.
#[track_caller]
fn passes(home: &Home, phase: &str, capabilities: &[&str], code: &str, cases: &str) {
    let id = format!("tried_{phase}");
    home.slot_with(phase, &id, code, json!({"capabilities": capabilities}));
    home.write(format!("agent/{phase}/{id}/cases.yaml"), cases);
    home.ok(&["slot", "test", &id]);
}

#[test]
fn a_new_hook_passes_its_cases_and_can_be_run_by_hand() {
    let home = Home::new();
    for phase in ["before_tool", "after_tool"] {
        home.ok(&["slot", "new", phase, &format!("my_{phase}")]);
    }
    assert_eq!(home.json(&["slot", "test", "my_before_tool", "my_after_tool"])["passed"], 4);
    assert!(home.ok(&["slot", "run", "my_before_tool", "--arguments", r#"{"path": "a.lock"}"#]).contains("denied"));
    assert_eq!(home.json(&["slot", "run", "my_after_tool", "--result", "to a@b.test"])["replacement"], "to [address]");
    assert!(home.refused(&["slot", "run", "my_before_tool", "--tool", "terminal"]).contains("tool.observe:terminal"));
}

#[test]
fn a_hook_is_held_to_its_phase_and_to_the_tools_that_it_names() {
    let code = "
        def process(ctx):
            exec(ctx.turn.user_input.content)
    ";
    let cases = r#"
        cases:
          - name: rewrites
            given: {text: "ctx.call.rewrite({'by': ctx.call.caller}); ctx.call.ask(str(ctx.call.arguments))", call: {name: patch}}
            expect: {arguments: {by: model}, asked: "{'by': 'model'}"}
          - name: only watches another tool
            given: {text: "ctx.call.rewrite({})", call: {name: terminal}}
            expect: {error: {contains: "`- tool.rewrite:terminal`"}}
          - name: has no result yet
            given: {text: "assert ctx.call.result is None; ctx.call.replace('x')", call: {name: patch}}
            expect: {error: {contains: is for after_tool}}
          - name: asks for nothing if it fails
            given: {text: "ctx.call.rewrite({}); 1 / 0", call: {name: patch}}
            expect: {status: failed, arguments: null}
          - name: shows a notice
            given: {text: "ctx.output.notice('Seen.')"}
            expect: {sent: Seen.}
          - name: sends no message
            given: {text: "from demiurge._clients.delivery import DeliveryClient; DeliveryClient().send_text('Hi')"}
            expect: {error: {contains: no message}, sent: []}
    "#;
    let home = Home::new();
    passes(&home, "before_tool", &["tool.observe:*", "tool.rewrite:patch"], code, cases);
    // A guard that only its cases' tools reached would guard less.
    home.ok(&["slot", "test", "tried_before_tool", "--fix"]);
    assert!(home.read("agent/before_tool/tried_before_tool/slot.yaml").contains("tool.observe:*"));
}

#[test]
fn a_case_gives_the_sender_the_marks_and_the_usage() {
    let code = "
        def process(ctx):
            ctx.state.sender.set('seen', [ctx.sender.key, ctx.sender.operator, ctx.marks.untrusted])
            ctx.state.sender.delete('old')
            ctx.marks.add(private=True)
            ctx.input.use_model('cheap')
            ctx.input.reply(f'{ctx.turn.model} used {ctx.turn.usage.total_tokens}')
    ";
    let cases = "
        cases:
          - name: sees them
            given:
              sender: {channel: telegram, id: 7}
              marks: {untrusted: true}
              model: big
              usage: {input_tokens: 2, output_tokens: 3}
              state: {sender: {old: 1}}
            expect:
              state: {sender: {equals: {seen: ['telegram:7', false, true]}}}
              marks: {untrusted: true, private: true}
              model: cheap
              reply: big used 5
    ";
    passes(&Home::new(), "input", &["state.sender.write", "model.choose:cheap", "input.reply"], code, cases);
}

#[test]
fn a_case_answers_for_the_model() {
    let code = "
        async def process(ctx):
            answer = await ctx.model.complete('Name a fruit.', schema={'required': ['fruit']}, model=ctx.turn.metadata.get('model'))
            ctx.output.rewrite(answer.data['fruit'])
            ctx.result.set([ctx.output.response_text, *await ctx.model.embed(['a cat', 'a dog'])])
    ";
    let cases = "
        cases:
          - name: fits
            given: {completions: [{fruit: quince}], embeddings: {cat: [0.1, 1.5], '': [0.5, 0.5]}}
            expect:
              output: quince
              result: [quince, [0.1, 1.5], [0.5, 0.5]]
              model_calls: [{prompt: Name a fruit.}]
              embedded: [a cat, a dog]
          - name: does not fit
            given: {completions: [A quince.]}
            expect: {error: {contains: does not fit the schema}}
          - name: a bare grant opens no other model
            given: {metadata: {model: dear}}
            expect: {error: {contains: '`- model.call:dear`'}}
    ";
    let home = Home::new();
    passes(&home, "output", &["model.call", "model.embed", "output.rewrite"], code, cases);
    let any = "
        cases:
          - {name: its own, given: {completions: [{fruit: fig}]}, expect: {error: {contains: output.rewrite}}}
          - name: another
            given: {completions: [{fruit: fig}], metadata: {model: dear}}
            expect: {error: {contains: output.rewrite}, model_calls: [{model: dear}]}
    ";
    passes(&home, "output", &["model.call:*"], code, any);
}

#[test]
fn a_command_returns_text_a_prompt_or_nothing() {
    let home = Home::new();
    home.write("agent/commands/say/command.yaml", "description: Says.\ncapabilities: ['agents.run:reader']");
    let code = "
        async def run(ctx, text):
            if text == 'child':
                return str((await ctx.agents.run('reader', 'Spam?', quarantine={'type': 'boolean'})).result)
            return eval(text)
    ";
    home.write("agent/commands/say/module.py", code);
    let cases = r#"
        cases:
          - {name: text, given: {text: "'Hi'"}, expect: {content: Hi, prompt: null}}
          - {name: a prompt, given: {text: "{'prompt': 'Hi'}"}, expect: {content: null, prompt: Hi}}
          - {name: nothing, given: {text: None}, expect: {content: null, prompt: null}}
          - {name: anything else, given: {text: "[1]"}, expect: {error: {contains: not list}}}
          - name: a quarantined child
            given: {text: child, agents: {reader: {result: true}}}
            expect: {content: "True", agent_calls: [{quarantine: {type: boolean}}]}
    "#;
    home.write("agent/commands/say/cases.yaml", cases);
    assert_eq!(home.json(&["slot", "test", "say"])["passed"], 5);
}

#[test]
fn a_case_holds_binary_files() {
    let code = "
        def process(ctx):
            (ctx.input.workspace / 'turned').write_bytes(open(ctx.input.attachments[0]['path'], 'rb').read()[::-1])
    ";
    let cases = "
        cases:
          - name: turns the bytes around
            given: {binary_files: {session/a.bin: AP8B}, attachments: [a.bin]}
            expect: {binary_files: {workspace/turned: Af8A}}
    ";
    let home = Home::new();
    passes(&home, "input", &["fs.write:workspace"], code, cases);
    home.write("agent/input/tried_input/cases.yaml", "cases: [{name: bad, given: {binary_files: {own/a: '?'}}}]");
    assert!(home.refused(&["slot", "test", "tried_input"]).contains("`own/a`: it is not Base64"));
}

#[test]
fn a_case_can_import_the_homes_dependencies() {
    let home = Home::new();
    home.write(home.path.join("runtime/site-packages/greeting.py"), "WORD = 'Hello.'");
    let code = "import greeting\ndef process(ctx):\n    ctx.input.add_context(greeting.WORD)\n";
    passes(&home, "input", &[], code, "cases: [{name: imports, expect: {system: Hello.}}]");
}

#[test]
fn a_repositorys_folder_is_tested_without_installing_its_package() {
    let home = Home::new();
    for (id, kind) in [("hint", "input"), ("guard", "before_tool")] {
        home.ok(&["package", "new", id, "--kind", kind, "--dir", "mine"]);
    }
    home.edit(home.root.join("mine/packages/hint.yaml"), |recipe| {
        recipe["options"] = json!([{"id": "key", "type": "secret", "required": true}]);
    });
    let before = tree(&home.path);
    assert_eq!(home.json(&["slot", "test", "mine"])["passed"], 4);
    assert_eq!(home.json(&["slot", "test", "mine/input/hint"])["components"][0]["path"], "input/hint");
    assert_eq!(home.json(&["slot", "run", "mine/input/hint", "tl;dr"])["system"], json!(["Answer in one sentence."]));
    assert!(tree(&home.path) == before);

    let cases = home.write(home.root.join("mine/input/hint/cases.yaml"), "cases: [{name: a, given: {txet: hi}}]");
    home.write(home.root.join("mine/packages/broken.yaml"), "id: broken");
    let said = home.refused(&["slot", "test", "mine"]);
    assert!(said.contains(&format!("{}:1", cases.display())) && said.contains("broken.yaml"), "{said}");
    assert!(said.contains("2 passed, 2 failed"), "{said}");
}
