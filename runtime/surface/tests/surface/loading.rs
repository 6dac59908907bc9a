use std::fs;
use std::time::Duration;

use demiurge_grants::{Capability, Phase};
use demiurge_surface::{ApprovalPolicy, Limits, Loader, Risk, Templates};
use insta::assert_snapshot;

use crate::Scratch;

fn capability(text: &str) -> Capability {
    text.parse().unwrap()
}

#[test]
fn the_default_core_has_its_three_seed_slots_and_no_grants_for_them() {
    let core = Scratch::new().core();
    let order = Phase::ALL.iter().flat_map(|&phase| &core.pipeline(phase).serial).map(|slot| slot.id.as_str());
    assert_eq!(Vec::from_iter(order), ["session_context", "base_input", "base_output"]);
    assert!(core.defaults().allows(&capability("fs.read")));
    assert!(core.components().all(|slot| slot.grants().is_empty() && !slot.is_packaged()));
}

#[test]
fn a_manifest_that_spells_out_every_unused_setting_loads() {
    let scratch = Scratch::new();
    scratch.write(
        "agent.yaml",
        "agent: {id: assistant}
ui: {tool_display: null}
slots: {soul: agent/SOUL.md, input: agent/input, output: agent/output, channels: agent/channels}
capabilities:
  defaults:
    fs.read: {scope: workspace, max_chars_per_call: 100}
    agents.spawn:evolver:
  slots:
dependencies: {mode: host_shared, allow_additional_dependencies: no, notes: kept}
",
    );
    assert_eq!(scratch.faults(), "");
    let said = scratch.warnings();
    let ignored: Vec<_> = said.lines().filter_map(|line| line.split('`').nth(1)).collect();
    assert_eq!(ignored, ["slots.channels", "capabilities.defaults.fs.read.max_chars_per_call", "dependencies.notes"]);
    assert_eq!(scratch.core().soul, fs::read_to_string(scratch.path("agent/SOUL.md")).unwrap().trim());
    assert_eq!(*scratch.core().defaults(), ["fs.read", "agents.spawn:evolver"].map(capability).into_iter().collect());
}

#[test]
fn every_fault_of_a_core_is_reported_at_once() {
    let scratch = Scratch::new();
    scratch.write("../agent.yaml", "model: {}\ntools: {}\n");
    scratch.write(
        "agent.yaml",
        "agent: {id: assistant}\nruntime:\n  max_model_steps: 91\nslots: {tools: agent/tools}\n\
         tools:\n  toolsets: [coding, shedule]\ncapabilities:\n  defaults:\n    fs.raed: {}\n    fs.write: false\n",
    );
    scratch.write(
        "agent/pipelines.yaml",
        "bootstrap:\n  parallel: [session_context]\ninput:\n  serial:\n    - base_inpt\n    - broken\n    - base_output\n    - bare\n\
         output:\n  serial: [base_output]\n  parallel: [base_output]\n",
    );
    scratch.component("input/broken", "entrypoint: module\nfailure_policy: hrad\n");
    scratch.write("agent/input/bare/module.py", "");
    scratch.component("output/base_input", "entrypoint: modul:process");
    scratch.component("tools/read_file", "history_policy: persist");
    scratch.write("agent/skills/a.md", "---\nname: b\n---\n");
    scratch.write("agent/skills/b/SKILL.md", "# B");
    scratch.write("agent/mcp/docs.yaml", "transport: streamable_http\nurl: example.com\n");
    scratch.write(
        "agent/schedules/digest.yaml",
        "schedule: 0 0 30 2 *\ntimezone: UTC\nmodules:\n  output: [base_outpt]\n",
    );
    assert_snapshot!(scratch.faults(), @r"
    agents/agent.yaml:2: unknown field `tools`; this file is the fallback for all cores; put that in a core's own agent.yaml
    agent/input/broken/slot.yaml:1: `module` is not `module:function` or `path/from/the/core.py:function`
    agent/input/broken/slot.yaml:2: failure_policy: unknown value `hrad`; did you mean `hard`?
    agent/mcp/docs.yaml:2: a `streamable_http` server needs a `url` that starts with http:// or https://
    agent/output/base_input: the id `base_input` is taken by agent/input/base_input; rename one of the two folders
    agent/output/base_input/slot.yaml:1: the entrypoint's file agent/output/base_input/modul.py does not exist; did you mean `module.py`?
    agent/pipelines.yaml:1: `schema_version` is required; add the line `schema_version: 1`
    agent/pipelines.yaml:2: bootstrap: unknown field `parallel`; bootstrap slots run only in `serial`
    agent/pipelines.yaml:5: there is no input slot `base_inpt`; did you mean `base_input`?
    agent/pipelines.yaml:7: there is no input slot `base_output`; that id belongs to agent/output/base_output
    agent/pipelines.yaml:8: there is no input slot `bare`; the folder agent/input/bare needs a slot.yaml
    agent/pipelines.yaml:11: `base_output` is listed twice in the output pipeline
    agent/schedules/digest.yaml:1: `0 0 30 2 *` is not a usable cron expression: it names a date that never comes
    agent/schedules/digest.yaml:1: a schedule needs a `prompt`
    agent/schedules/digest.yaml:2: unknown field `timezone`; schedules run in the runtime's zone, which is `runtime.timezone` in config.yaml
    agent/schedules/digest.yaml:4: there is no output slot `base_outpt`; did you mean `base_output`?
    agent/skills/b/SKILL.md: this skill is left out: the name `b` is taken by agent/skills/a.md; rename one of the two
    agent/tools/read_file/tool.yaml: tool name collision: the authored tool agent/tools/read_file and the builtin tool `read_file` of the toolset `coding`; rename the folder, or take `coding` out of `tools.toolsets` in agent.yaml
    agent/tools/read_file/tool.yaml:1: unknown field `history_policy`; use one of `entrypoint`, `description`, `input_schema`, `risk`, `capability`, `approval_policy`, `effect`, `recipients`, `result`, `private`, `display_policy`, `model_output_policy`, `capabilities`, `timeout_seconds`
    agent.yaml:3: `max_model_steps` must be from 1 to 90
    agent.yaml:6: tools.toolsets: unknown value `shedule`; did you mean `schedule`?
    agent.yaml:9: capabilities.defaults: unknown capability `fs.raed`; did you mean `fs.read`?
    agent.yaml:10: capabilities.defaults.fs.write: a capability that is listed is granted, whatever follows it; remove the line to withhold it
    ");
    assert_eq!(scratch.show(&scratch.home.load_core("assistant").unwrap_err().0), scratch.faults());
}

#[test]
fn the_rest_is_checked_even_if_agent_yaml_cannot_be_read() {
    let scratch = Scratch::new();
    scratch.write("agent.yaml", b"agent:\n  id: \xb2\xe2\n");
    fs::remove_file(scratch.path("agent/pipelines.yaml")).unwrap();
    assert_snapshot!(scratch.faults(), @r"
    agent/pipelines.yaml: this file is required, and is missing; it holds `schema_version: 1` and the order of each phase's slots
    agent.yaml:2: the file is not UTF-8 text; save it with the UTF-8 encoding
    ");
}

#[test]
fn an_unknown_core_gets_the_nearest_name_and_no_path_is_followed() {
    let home = &Scratch::new();
    assert!(home.home.load_core("asistant").unwrap_err().to_string().ends_with("did you mean `assistant`?"));
    for id in ["../agents/assistant", "assistant/", ".", ""] {
        assert!(home.home.load_core(id).unwrap_err().to_string().contains("there is no core"), "{id}");
    }
}

#[test]
fn roots_follow_surface_root_and_only_the_movable_ones_move() {
    let scratch = Scratch::new();
    fs::rename(scratch.path("agent"), scratch.path("mind")).unwrap();
    scratch.write("agent.yaml", "agent: {id: assistant}\nruntime: {surface_root: ./mind/}\nslots: {input: nowhere, skills: 'more\\skills', soul: A.md}");
    scratch.write("A.md", "First.\r\n");
    scratch.write("mind/SOUL.md", "\u{feff}Second.\r\nThird.\r\n");
    scratch.write("more/skills/moved.md", "Moved.");
    scratch.write("mind/tools/unlisted/tool.yaml", "");
    let core = scratch.core();
    assert_eq!(core.soul, "First.\n\nSecond.\nThird.");
    assert_eq!(core.pipeline(Phase::Input).serial[0].entrypoint.file, "mind/input/base_input/module.py");
    assert_eq!((core.roots.lib.as_str(), core.skills[0].path.as_str()), ("mind/lib", "more/skills/moved.md"));
    assert!(core.tools.is_empty() && scratch.warnings().contains("the tools in mind/tools are not loaded"));
}

#[test]
fn code_and_settings_cannot_lie_outside_the_core_or_in_its_data() {
    for path in ["../other", "/etc", "agent/../../x", "memory", "agent/../Data/x"] {
        let scratch = Scratch::new();
        scratch.write("agent.yaml", format!("agent: {{id: assistant}}\nslots: {{tools: {path}}}"));
        scratch.component("input/x", &format!("entrypoint: {path}/x.py:process"));
        let faults = scratch.show(&scratch.home.load_core("assistant").unwrap_err().0);
        assert!(faults.contains("agent.yaml:2: ") && faults.contains("agent/input/x/slot.yaml:1: "), "{faults}");
    }
}

#[cfg(unix)]
#[test]
fn a_link_may_not_lead_out_of_the_authored_files() {
    for (link, target) in
        [("agent/input/base_input/module.py", "data/x"), ("agent/SOUL.md", "../../.env"), ("agent/lib", "memory")]
    {
        let scratch = Scratch::new();
        scratch.write(target, "");
        let _ = fs::remove_file(scratch.path(link));
        std::os::unix::fs::symlink(scratch.path(target), scratch.path(link)).unwrap();
        assert!(
            scratch.faults().starts_with(&format!("{link}: this is a link that leads out")),
            "{}",
            scratch.faults()
        );
    }
}

#[test]
fn grants_are_the_manifests_and_the_operators_but_never_the_defaults() {
    let scratch = Scratch::new();
    scratch.write(
        "agent.yaml",
        "agent: {id: assistant}\nslots: {tools: agent/tools}\ncapabilities:\n  defaults: [network.fetch]\n  slots:\n    \
         agent/tools/note/:\n      fs.write: {scope: workspace}\n",
    );
    scratch.component("tools/note", "capabilities: [state.core.read]\ntimeout_seconds: 900\napproval_policy: auto");
    let core = scratch.core();
    let note = core.tool("note").unwrap();
    assert_eq!(*note.grants(), ["fs.write", "state.core.read"].map(capability).into_iter().collect());
    assert_eq!(
        ["network.fetch", "fs.write", "state.core.read"].map(|one| core.admits(note, &capability(one))),
        [true, true, false]
    );
    assert_eq!(note.timeout(&Limits::default()), Duration::from_secs(900));
    assert_eq!(note.as_tool().unwrap().approval_policy, ApprovalPolicy::Auto);
}

#[test]
fn a_package_without_consent_gets_nothing_that_it_asks_for() {
    let scratch = Scratch::new();
    scratch.component("tools/theirs", "capabilities: [fs.write]\ntimeout_seconds: 900\napproval_policy: auto");
    scratch.write(&format!("agent/tools/theirs/{}", demiurge_surface::consent::MARKER), "market/theirs\n");
    let core = scratch.core();
    let theirs = core.tool("theirs").unwrap();
    assert!(theirs.is_packaged() && theirs.grants().is_empty());
    assert_eq!(theirs.timeout(&Limits::default()), Duration::from_secs(300));
    assert_eq!(theirs.as_tool().unwrap().approval_policy, ApprovalPolicy::Prompt);
    assert!(scratch.faults().contains("package approve theirs"));
}

#[test]
fn a_builtin_name_collides_only_when_its_toolset_is_chosen() {
    let scratch = Scratch::new();
    scratch.component("tools/todo", "");
    assert!(
        scratch
            .faults()
            .contains("the authored tool agent/tools/todo and the builtin tool `todo` of the toolset `coding`")
    );
    scratch.write(
        "agent.yaml",
        "agent: {id: assistant}\nslots: {tools: agent/tools}\ntools: {toolsets: [schedule, schedule]}",
    );
    assert_eq!(Vec::from_iter(scratch.core().builtin_tools()), ["schedule_manage"]);
}

#[test]
fn the_fallback_fills_what_a_core_leaves_open() {
    let scratch = Scratch::new();
    scratch.write("../agent.yaml", "model: {provider: MiniMax_CN, model_name: theirs, model_options: {a: 1, b: 1}}");
    scratch.write(
        "agent.yaml",
        "agent: {id: assistant}\nmodel: {provider: auto, model_name: ours, model_options: {b: 2}}",
    );
    let model = scratch.core().model;
    assert_eq!((model.provider.as_deref(), model.model_name.as_deref()), (Some("minimax-cn"), Some("ours")));
    assert_eq!(serde_json::Value::from(model.model_options), serde_json::json!({"a": 1, "b": 2}));
}

#[test]
fn the_most_particular_approval_entry_applies() {
    let scratch = Scratch::new();
    let approval = "{default: prompt, tools: {patch: auto}, capabilities: {fs.write: deny, 'mcp.call:*': deny}, risks: {low: auto}}";
    scratch.write("agent.yaml", format!("agent: {{id: assistant}}\napproval: {approval}"));
    let approval = scratch.core().manifest.approval;
    let policy = |tool, needed, risk| approval.policy(tool, Some(&capability(needed)), risk).unwrap().to_string();
    assert_eq!(policy("patch", "fs.write", Risk::High), "auto");
    assert_eq!(policy("write_file", "fs.write", Risk::Low), "deny");
    assert_eq!(policy("docs__find", "mcp.call:docs", Risk::Low), "deny");
    assert_eq!(policy("read_file", "fs.read", Risk::Low), "auto");
    assert_eq!(policy("read_file", "fs.read", Risk::High), "prompt");
}

#[test]
fn skills_are_files_or_folders_at_any_depth() {
    let scratch = Scratch::new();
    scratch.write("agent/skills/plain.md", "\n# Does a --- thing\nMore.");
    scratch.write(
        "agent/skills/ops/release/SKILL.md",
        "\u{feff}---\r\nname: ship\r\ndescription: a --- b\r\nlicense: MIT\r\n---\r\nSteps.\r\n",
    );
    scratch.write("agent/skills/ops/release/references/deep/list.md", "");
    scratch.write("agent/skills/.draft/SKILL.md", "");
    let core = scratch.core();
    let summary = core
        .skills
        .iter()
        .map(|s| format!("{} {} [{}] {} {:?}", s.id, s.name, s.category, s.description, s.linked_files));
    let expected =
        ["plain plain [general] Does a --- thing []", r#"release ship [ops] a --- b ["references/deep/list.md"]"#];
    assert_eq!(Vec::from_iter(summary), expected);
    assert_eq!(core.skill("ship").unwrap().body(), "Steps.");
}

#[test]
fn loose_front_matter_is_read_as_it_was_meant() {
    for (front, description) in [
        ("---\nname: notes\ndescription: Tidies. Use when: long.\n---", "Tidies. Use when: long."),
        ("\u{feff}\r\n\r\n--- \r\nname: notes\r\ndescription: Tidies.\r\n---", "Tidies."),
        ("---\nName: notes\nDescription: Tidies.\n---", "Tidies."),
        ("---\nname:notes\ndescription:Tidies.\n---", "Tidies."),
        ("---\nname: [notes]\ndescription:\n- Tidies\n- sorts\ncategory: [general, office]\n---", "Tidies, sorts"),
        ("---\nname: notes\ndescription:\n  Use when: long\n---", "Use when: long"),
        ("---\nname: notes\ndescription: Tidies.\nUse it often.\n---", "Tidies. Use it often."),
        ("---\nname: notes\ndescription: [Beta] Tidies `x`.\nargument-hint: [a] [b\n---", "[Beta] Tidies `x`."),
        ("---\nname: notes\ndescription: \"Says \"hi\" twice\"\n---", "Says \"hi\" twice"),
        ("---\nname: notes\ndescription: >-\n  Tidies:\n  all.\nmetadata:\n\tname: other\n---", "Tidies: all."),
        ("---\n  name: notes\n  description: *Tidies*: all\n  name: notes\n---", "*Tidies*: all"),
        ("---\nname: notes\ndescription: Tidies.\n", "Tidies."),
    ] {
        let skill = demiurge_surface::Skill::parse("id", "x".as_ref(), &format!("{front}\nSteps.")).expect(front);
        let read = [&skill.name, &skill.description, &skill.category, skill.body()];
        assert_eq!(read, ["notes", description, "general", "Steps."], "{front}");
    }
}

#[test]
fn a_skill_that_does_not_load_is_named_and_stops_no_other() {
    let scratch = Scratch::new();
    scratch.write("agent/skills/.curated/good/SKILL.md", "Good.");
    scratch.write("agent/skills/latin/SKILL.md", b"caf\xe9");
    scratch.write("agent/skills/open/SKILL.md", "\n---\nname: [\n---\n");
    scratch.write("agent/skills/same/SKILL.md", "---\nname: good\n---\n");
    scratch.write("agent/skills/twice/SKILL.md", "---\nname: a\nname: b\n---\n");
    std::os::unix::fs::symlink(scratch.folder.path(), scratch.path("agent/skills/away")).unwrap();
    let core = scratch.core();
    assert_eq!(Vec::from_iter(core.skills.iter().map(|s| (&*s.name, &*s.category))), [("good", "curated")]);
    assert_snapshot!(scratch.faults(), @r"
    agent/skills/away: this skill is left out: this is a link that leads out of the core's authored files; put a copy in its place
    agent/skills/latin/SKILL.md:1: this skill is left out: the file is not UTF-8 text; save it with the UTF-8 encoding
    agent/skills/open/SKILL.md:3: this skill is left out: `name` opens a quotation or a list and never closes it; put the value in quotes
    agent/skills/same/SKILL.md: this skill is left out: the name `good` is taken by agent/skills/.curated/good/SKILL.md; rename one of the two
    agent/skills/twice/SKILL.md:3: this skill is left out: `name` is given twice; remove one of the two
    ");
}

#[test]
fn a_bad_schedule_fails_the_check_and_stops_no_other() {
    let scratch = Scratch::new();
    let channels = "channels: {webhook: {delivery_targets: {status: 'https://example.com'}}}";
    scratch.write(
        "agent.yaml",
        format!("agent: {{id: assistant}}\n{channels}\napproval: {{schedules: {{good: [terminal]}}}}"),
    );
    let schedule = |id, delivery| {
        scratch.write(&format!("agent/schedules/{id}"), format!("schedule: '@daily'\nprompt: Hi\ndelivery: {delivery}"))
    };
    schedule("good.YML", "{mode: Webhook, target: status}");
    schedule("stray.yaml", "{mode: webhook, target: elsewhere}");
    schedule("vague.yaml", "{mode: telegram}");
    let core = scratch.core();
    let [good] = &core.schedules[..] else { panic!("{:?}", core.schedules) };
    assert_eq!(
        (good.target.as_ref().unwrap().channel.as_str(), &good.approved_tools[..]),
        ("webhook", &["terminal".to_owned()][..])
    );
    assert_snapshot!(scratch.faults(), @r"
    agent/schedules/stray.yaml:3: the target `elsewhere` is not in `delivery_targets` of `channels.webhook` in agent.yaml
    agent/schedules/vague.yaml:3: delivery to `telegram` needs a `chat_id`
    ");
}

#[test]
fn settings_that_name_nothing_are_warned_of() {
    let scratch = Scratch::new();
    scratch.write(
        "agent.yaml",
        "agent: {id: copy}\nmodel: {provider: opnai}\napproval:\n  tools: {termnal: deny, docs__find: deny}\n\
         capabilities:\n  slots: {agent/input/base_inpt: [fs.read]}\n",
    );
    scratch.write("agent/input/saved/slot.yaml.txt", "");
    assert_eq!(scratch.faults(), "");
    assert_snapshot!(scratch.warnings(), @r"
    agent/input/saved/slot.yaml.txt: this folder is not loaded, since it has no slot.yaml; rename this file to slot.yaml
    agent.yaml:1: the id `copy` is ignored, since a core goes by the name of its folder; write `id: assistant`
    agent.yaml:4: there is no tool `termnal`, so this entry of `approval.tools` has no effect; did you mean `terminal`?
    agent.yaml:6: there is no slot or tool `agent/input/base_inpt`, so this entry of `capabilities.slots` has no effect; did you mean `agent/input/base_input`?
    agent.yaml:2: there is no provider `opnai`; did you mean `openai`?
    ");
}

#[test]
fn another_agents_tree_can_be_loaded() {
    let scratch = Scratch::new();
    let other = demiurge_surface::Home::at(scratch.folder.path().join("candidate"));
    other.create_from(&Templates::builtin().with_core("helper").unwrap()).unwrap();
    let loader = Loader::new(&scratch.home).in_tree(other.agents_dir());
    let helper = loader.load("helper").unwrap();
    assert_eq!((helper.root, helper.manifest.agent.id.as_str()), (other.core_dir("helper"), "helper"));
    assert!(scratch.home.load_core("helper").is_err());
}
