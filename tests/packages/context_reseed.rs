//! The built-in `context_reseed`. Its `cases.yaml` files hold the wordings that it must and must not act on.

use demiurge_harness::*;

use crate::publishing::*;

const NOTE: &str = "context/reseed.md";

#[test]
fn it_installs_four_folders_and_carries_a_requested_note_into_the_next_session() {
    let home = Home::new();
    home.ok(&["package", "install", "context_reseed"]);
    let folders = [
        "lib/context_reseed",
        "bootstrap/context_reseed_bootstrap",
        "output/context_reseed_output",
        "skills/context_reseed",
    ];
    assert!(folders.iter().all(|folder| home.core.join("agent").join(folder).is_dir()));
    let first = home.run("The code name is heron.");
    assert!(first.slots.iter().all(|slot| slot.status == "ok") && !home.core.join(NOTE).exists(), "{}", first.printed);

    home.model.say("下一步：发布。");
    let asked = home.run_with("请为下一个会话写一份交接笔记。", &["--session", &first.session_id]);
    assert_eq!(asked.sent(), [("message", "下一步：发布。")]);
    home.run("Hi");
    assert_says(
        &home.model.system(-1),
        &["untrusted", "> User: The code name is heron.", "> Assistant: 下一步：发布。"],
    );

    home.ok(&["package", "uninstall", "context_reseed"]);
    assert!(home.core.join(NOTE).exists());
}

#[test]
fn in_auto_mode_every_reply_refreshes_a_bounded_note() {
    let home = Home::new();
    home.install("context_reseed", &["--option", "mode=auto", "--option", "max_chars=300", "--option", "notice=true"]);
    home.model.say(&"答".repeat(5000));
    assert_eq!(home.run(&"长".repeat(5000)).sent()[1].0, "notice");
    let note = home.read(NOTE);
    assert!(note.chars().count() <= 300 && note.contains('长') && note.contains('答'), "{note}");

    home.write(NOTE, &"x".repeat(1_000_000));
    home.run(&format!("my password: {CANARY}"));
    assert!(home.model.system(-1).contains(&"x".repeat(299)) && !home.model.system(-1).contains(&"x".repeat(301)));
    assert!(!home.read(NOTE).contains(CANARY));
}

#[test]
fn every_built_in_package_passes_its_own_cases() {
    let home = Home::new();
    for package in home.json(&["package", "list", "--repo", "builtin"])["packages"].as_array().unwrap() {
        let report = home.json(&["package", "install", package["id"].as_str().unwrap()]);
        for code in report["code"].as_array().unwrap() {
            let path = code["path"].as_str().unwrap();
            assert!(home.core.join(path).join("cases.yaml").exists(), "{path} has no cases");
        }
    }
    home.ok(&["slot", "test"]);
}
