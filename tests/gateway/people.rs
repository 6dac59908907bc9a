//! What a core's commands and the built-in packages do when an operator and others share a channel.

use serde_json::json;

use crate::rig::*;

fn team() -> Hook {
    Hook::new(json!({"operators": ["boss"]}))
}

#[test]
fn a_command_is_for_operators_unless_it_says_otherwise() {
    let hook = team();
    for (name, manifest) in
        [("deploy", "description: Ships it."), ("hours", "{description: When., operator_only: false}")]
    {
        hook.home.write(
            format!("agent/commands/{name}/module.py"),
            "def run(ctx, text):\n    return f'{ctx.sender.id}: {1 / len(text)}'\n",
        );
        hook.home.write(format!("agent/commands/{name}/command.yaml"), manifest);
    }
    let _gateway = hook.start();
    assert_eq!(hook.ask("boss", "/deploy ab"), "boss: 0.5");
    assert_eq!(hook.ask("guest", "!deploy ab"), "Only an operator can use /deploy.");
    assert_eq!(hook.ask("guest", "!hours ab"), "guest: 0.5");
    assert!(hook.ask("boss", "/hours").contains("ZeroDivisionError"));
    assert!(!hook.ask("guest", "/hours").contains("ZeroDivisionError"));
    assert_holds(&hook.ask("boss", "/help"), &["`/deploy` Ships it.", "`/hours` When.", "/stop"]);
    assert!(!hook.ask("guest", "/help").contains("/deploy") && !hook.ask("guest", "/help deploy").contains("Ships"));
    assert_eq!(hook.home.model.count(), 0);
    assert!(hook.home.ok(&["audit", "--denied"]).contains("/deploy"));
}

#[test]
fn every_command_that_a_channel_lists_is_a_taken_name_or_can_be_replaced() {
    let hook = team();
    let _gateway = hook.start();
    let help = hook.ask("boss", "/help");
    let names: Vec<&str> =
        help.lines().filter_map(|line| line.strip_prefix("- `/")?.split([' ', '`']).next()).collect();
    assert!(names.contains(&"approve"), "{help}");
    for name in names {
        if demiurge_harness::REPLACEABLE_COMMANDS.contains(&name) {
            hook.home.ok(&["slot", "new", "command", name]);
            assert_eq!(hook.ask("boss", &format!("/{name} x")), hook.home.run(&format!("/{name} x")).sent()[0].1);
        } else {
            assert_holds(&hook.home.refused(&["slot", "new", "command", name]), &["taken by a built-in"]);
        }
    }
}

#[test]
fn what_is_saved_of_one_person_reaches_no_other() {
    let hook = team();
    let home = &hook.home;
    home.ok(&["package", "install", "memory_basic"]);
    home.ok(&["package", "install", "context_reseed", "--option", "mode=auto"]);
    let rule = json!({"sender": "others", "tool": "memory", "policy": "auto"});
    home.edit("agent.yaml", |core| core["approval"]["rules"] = json!([rule]));
    let _gateway = hook.start();
    let people = [("boss", "quince", "heron"), ("guest", "medlar", "egret"), ("../guest", "damson", "stork")];
    for (who, fruit, bird) in people {
        home.model.call("memory", json!({"target": "memory", "action": "add", "content": fruit}));
        hook.ask(who, bird);
    }
    for (who, ..) in people {
        hook.ask(who, "/new");
        hook.ask(who, "Hi");
        let told = home.model.system(-1);
        for (other, fruit, bird) in people {
            assert_eq!([told.contains(fruit), told.contains(bird)], [who == other; 2], "{who} of {other}: {told}");
        }
    }
    assert_eq!(home.read("memory/MEMORY.md"), "quince");
}
