use demiurge_harness::Home;
use serde_json::json;

use crate::column;

#[test]
fn tokens_add_up_by_day_core_model_and_session() {
    let home = Home::new();
    assert!(home.ok(&["usage"]).contains("No model has been called"));
    home.run_with("one", &["--session", "small"]);
    let one = home.json(&["usage"])["total"]["total"].as_u64().unwrap();
    home.model.call("tools_list", json!({}));
    home.run_with("two", &["--session", "big"]);

    let usage = home.json(&["usage"]);
    assert!(one > 0);
    assert_eq!(column(&usage["sessions"], "name"), ["big", "small"]);
    assert_eq!(column(&usage["sessions"], "total"), [2 * one, one]);
    assert_eq!(column(&usage["cores"], "calls"), [3]);
    assert_eq!(column(&usage["days"], "total").iter().filter_map(|total| total.as_u64()).sum::<u64>(), 3 * one);
    assert_eq!(home.json(&["usage", "--session", "small"])["total"]["calls"], 1);
    assert_eq!(home.json(&["usage", "--core", "other"])["total"]["calls"], 0);
    assert_eq!(home.json(&["usage", "--since", "2999-01-01"])["total"]["calls"], 0);

    home.config(|config| config["limits"] = json!({"daily_tokens": 5_000_000}));
    let table = home.ok(&["usage", "--by", "Session"]);
    assert!(table.contains("big") && !table.contains("assistant") && table.contains("of 5,000,000 tokens"), "{table}");
}

#[test]
fn a_time_is_taken_as_people_type_it_or_refused_with_examples() {
    let home = Home::new();
    for since in ["7d", "7D", " 2 weeks ago ", "1h30m", "2026-03-01", "2026-03-01 09:30", "2026-03-01T09:30:00Z"] {
        home.ok(&["usage", "--since", since]);
    }
    for since in ["last tuesday", "", "99999999999d", "2026-02-30"] {
        let output = home.cli(&["usage", "--since", since]);
        assert!(output.code == 2 && output.stderr.contains("such as 2h"), "{output}");
    }
}
