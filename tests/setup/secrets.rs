//! The secret store, from the command line.

use demiurge_harness::{CANARY, Home, json};

#[test]
fn a_stored_secret_is_used_by_name_and_never_shown() {
    let home = Home::new();
    let set = home.cli_with_input(&["secret", "set", "MOCK_KEY"], format!("\u{feff}{CANARY}\r\n"));
    assert_eq!(set.printed(), "Stored MOCK_KEY.\n");
    assert_eq!(home.json(&["secret", "list"]), json!({"ok": true, "secrets": ["MOCK_KEY"]}));
    home.run("hello");
    assert_eq!(home.model.request(-1).header("authorization"), Some(&*format!("Bearer {CANARY}")));

    assert!(home.refused(&["secret", "remove", "MOCK_KY"]).contains("did you mean `MOCK_KEY`"));
    home.ok(&["secret", "remove", "MOCK_KEY"]);
    home.run("hello");
    assert_eq!(home.model.request(-1).header("authorization"), Some("Bearer mock-key"));
}

#[test]
fn a_value_in_the_wrong_place_is_refused_and_not_repeated() {
    let home = Home::new();
    for arguments in [&["KEY", CANARY][..], &[&format!("KEY={CANARY}")], &[&format!("{CANARY}!")], &["KEY"]] {
        assert!(!home.refused(&[&["secret", "set"], arguments].concat()).contains(CANARY));
    }
    assert!(home.cli_with_input(&["secret", "set", "KEY"], "x".repeat(70_000)).printed().contains("limit of 64 KiB"));
    assert_eq!(home.json(&["secret", "list"])["secrets"], json!([]));
}
