use std::fs;

use demiurge_harness::{CANARY, Home, tree};
use serde_json::json;

use crate::column;

fn backup(home: &Home, flags: &[&str]) -> String {
    home.json(&[&["backup"], flags].concat())["file"].as_str().unwrap().into()
}

#[test]
fn a_backup_becomes_a_working_home_elsewhere_with_secrets_only_when_asked() {
    let home = Home::new();
    let code = r#"
        from pathlib import Path
        def process(ctx):
            tally = Path(ctx.data_dir) / "tally"
            with tally.open("a") as file:
                file.write("x")
            ctx.output.notice(tally.read_text())
    "#;
    home.slot_with("output", "tally", code, json!({"capabilities": ["fs.write:own"]}));
    home.write(home.path.join(".env"), &format!("KEY={CANARY}\n"));
    home.write(home.path.join("workspace/draft.txt"), "draft");
    home.run_with("remember me", &["--session", "a"]);

    let plain = Home::empty();
    plain.ok(&["restore", &backup(&home, &["plain.tar.zst"])]);
    assert!(!tree(&plain.path).values().any(|bytes| String::from_utf8_lossy(bytes).contains(CANARY)));
    assert!(!plain.path.join("workspace/draft.txt").exists());
    // Its config.yaml names the first home's model.
    assert!(plain.run_with("still there?", &["--session", "a"]).sent().contains(&("notice", "xx")));
    assert_eq!(home.model.dialogue(-1).len(), 3);

    let (whole, inside) = (Home::empty(), home.path.join("workspace"));
    whole.ok(&["restore", &backup(&home, &[inside.to_str().unwrap(), "--with-secrets", "--with-workspace"])]);
    assert!(whole.read(whole.path.join(".env")).contains(CANARY));
    assert_eq!(tree(whole.path.join("workspace")).into_keys().collect::<Vec<_>>(), ["draft.txt"]);
}

#[test]
fn backups_into_a_folder_get_names_of_their_own_however_soon_they_follow() {
    let home = Home::new();
    let files = [&["kept/"][..], &["kept/"], &["kept/", "--force"], &["kept/"]].map(|flags| backup(&home, flags));
    assert!(files.is_sorted_by(|earlier, later| earlier < later), "{files:?}");
}

#[test]
fn nothing_is_overwritten_unasked_and_what_is_replaced_is_kept() {
    let home = Home::new();
    home.run_with("before", &["--session", "a"]);
    let file = backup(&home, &["b.tar.zst"]);
    assert!(home.refused(&["backup", &file]).contains("--force"));
    home.run_with("after", &["--session", "b"]);
    home.write("agent/SOUL.md", "Edited.");
    home.write(home.path.join(".env"), "KEY=newer\n");
    assert!(home.refused(&["restore", &file]).contains("--yes"));
    assert_eq!(home.read("agent/SOUL.md"), "Edited.");

    let kept = home.json(&["restore", &file, "--yes"])["replaced"].as_str().unwrap().to_owned();
    assert_eq!(column(&home.json(&["sessions", "list"])["sessions"], "id"), ["a"]);
    assert_ne!(home.read("agent/SOUL.md"), "Edited.");
    assert_eq!(home.read(home.path.join(".env")), "KEY=newer\n");
    assert_eq!(home.json(&["usage"])["total"]["calls"], 2);
    assert_eq!(home.read(format!("{kept}/agents/assistant/agent/SOUL.md")), "Edited.");
    let mut replaced = Home::empty();
    replaced.path = kept.into();
    assert!(replaced.ok(&["sessions", "list"]).contains("after"));
}

#[test]
fn a_file_that_is_not_a_whole_backup_changes_nothing() {
    let home = Home::new();
    home.run("hi");
    let file = backup(&home, &["b.tar.zst"]);
    home.write("agent/SOUL.md", "Edited.");
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 40] ^= 1;
    for bytes in [&[][..], b"just text", &whole[..whole.len() / 2], &whole[..whole.len() - 2], &flipped] {
        fs::write(&file, bytes).unwrap();
        let said = home.refused(&["restore", &file, "--yes"]);
        assert!(said.contains("not a whole Demiurge backup"), "{said}");
    }
    assert_eq!(home.read("agent/SOUL.md"), "Edited.");
    assert!(!tree(home.path.join("runtime")).keys().any(|path| path.contains(".restore")));
}

#[test]
fn a_name_that_ends_in_a_slash_is_a_folder_even_if_it_is_new() {
    let home = Home::new();
    home.ok(&["backup", "backups/"]);
    assert_eq!(std::fs::read_dir(home.root.join("backups")).unwrap().count(), 1);
}
