//! The built-in `budget`.

use demiurge_harness::*;

use crate::publishing::*;

#[test]
fn a_sender_gets_the_cheaper_model_and_then_none_in_whatever_session() {
    let home = Home::new();
    let options =
        ["--option", "daily_tokens=40", "--option", "cheaper_model=cheap", "--option", "cheaper_at_percent=50"];
    assert_says(&home.install("budget", &options), &["[model.choose:cheap]"]);
    home.ok(&["slot", "test"]);
    let replies = [(); 4].map(|()| home.run("Hello").sent()[0].1.to_owned());
    let models: Value = home.model.requests().iter().map(|request| request.json()["model"].clone()).collect();
    assert_eq!(models, json!(["m", "m", "cheap"]));
    assert_says(&replies[3], &["today's limit"]);

    home.ok(&["package", "upgrade", "budget", "--yes", "--option", "exempt_operators=true"]);
    assert_eq!(home.run("Hello").sent(), [("message", "ok")]);
}

#[test]
fn without_a_cheaper_model_it_cannot_choose_one() {
    let home = Home::new();
    assert!(!home.install("budget", &["--option", "daily_tokens=16"]).contains("model.choose"));
    for _ in 0..3 {
        assert!(home.run("Hello").ok);
    }
    assert_eq!((home.model.count(), &home.model.request(-1).json()["model"]), (2, &json!("m")));
}
