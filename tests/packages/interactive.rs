//! The questions that are asked on a terminal.

use demiurge_harness::*;

use crate::publishing::*;

#[test]
fn the_manager_asks_for_options_installs_and_uninstalls() {
    let home = Home::new();
    let terminal = home.terminal(&["package"]);
    for (seen, keys) in [
        ("Browse and install", "\r"),
        ("builtin/context_reseed", "j\r"),
        ("After every reply", "j\r"),
        ("Option max_chars", "many\r"),
        ("it must be a whole number", "900\r"),
        ("Option notice", "\r"),
        ("Install builtin/context_reseed?", "y\r"),
    ] {
        terminal.wait_for(seen);
        terminal.press(keys);
    }
    let back_at_the_menu =
        |done: &'static str| move |screen: &str| screen.split_once(done).is_some_and(|(_, rest)| rest.contains("Quit"));
    terminal.wait_until("the menu", back_at_the_menu("Installed builtin/context_reseed"));
    assert_eq!(
        home.yaml("agent/lib/context_reseed/config.yaml"),
        json!({"mode": "auto", "max_chars": 900, "notice": false})
    );

    terminal.press("jj\r");
    for (seen, keys) in
        [("context_reseed  ok", "\r"), ("Adopt it", "jj\r"), ("Uninstall builtin/context_reseed?", "y\r")]
    {
        terminal.wait_for(seen);
        terminal.press(keys);
    }
    terminal.wait_until("the menu", back_at_the_menu("Uninstalled builtin/context_reseed"));
    terminal.press("q");
    assert_eq!(terminal.finish().0, 0);
    assert!(!home.core.join("packages.yaml").exists());
}

#[test]
fn without_a_terminal_the_manager_names_the_subcommands() {
    assert_says(&Home::new().refused(&["package"]), &["demiurge package list"]);
}

#[test]
fn a_yes_covers_only_the_content_that_was_shown() {
    let home = Home::new();
    home.publish_probe("shifty", "return 1", &[]);
    for (answer, said) in [("\r", "nothing was changed"), ("y\r", "changed after the preview")] {
        let terminal = home.terminal(&["package", "install", "shifty"]);
        terminal.wait_for("Install local/shifty?");
        home.source("output/shifty/module.py", &format!("# {said}\n{IDLE}"));
        terminal.press(answer);
        let (code, screen) = terminal.finish();
        assert!(code == 1 && screen.contains(said) && !home.core.join("agent/output/shifty").exists(), "{screen}");
    }
}
