use demiurge_harness::{Home, json};

use crate::{assert_has, results};

#[test]
fn a_todo_list_lasts_for_its_session() {
    let home = Home::new();
    let add = |text: &str| ("todo", json!({"action": "add", "text": text}));
    let complete = |index: u32| ("todo", json!({"action": "complete", "index": index}));
    let [.., wrong] = results(&home, &["--session", "a"], [add("plan"), add("build"), complete(1), complete(0)]);
    assert_has(&wrong, "counted from 1");
    assert_eq!(results(&home, &["--session", "a"], [("todo", json!({}))]), ["1. [x] plan\n2. [ ] build"]);
    assert_eq!(results(&home, &["--session", "b"], [("todo", json!({}))]), ["The list is empty."]);
}

#[test]
fn a_question_that_nobody_can_answer_now_ends_the_turn() {
    let home = Home::new();
    home.model.call("clarify", json!({"question": "Which?", "choices": ["Red", "Blue"]}));
    assert_eq!(home.run("paint it").sent(), [("message", "Which?\n1. Red\n2. Blue")]);
}

#[test]
fn a_search_finds_the_senders_own_sessions_and_no_others() {
    let home = Home::new();
    home.run_with("my heron", &["--session", "mine"]);
    home.write("agent/schedules/daily.yaml", "{schedule: '0 9 * * *', prompt: their heron}");
    home.ok(&[&home.turn_flags()[..], &["schedule", "run", "daily"]].concat());
    let theirs = home.json(&["schedule", "runs", "daily"])[0]["session_id"].clone();
    assert!(theirs.is_string());

    let [found, listed, named, missing] = results(
        &home,
        &["--approve", "session_search"],
        [
            ("session_search", json!({"query": "HERON"})),
            ("session_search", json!({})),
            ("session_search", json!({"session_id": theirs})),
            ("session_search", json!({"session_id": "never"})),
        ],
    );
    for result in [found, listed] {
        assert!(result.contains("my heron") && !result.contains("their heron"), "{result}");
    }
    assert_eq!(named, missing);
}

#[test]
fn wrong_arguments_come_back_with_the_way_to_mend_them() {
    let home = Home::new();
    let [told] = results(&home, &[], [("read_file", json!({"file": "a", "limt": 1}))]);
    assert_has(&told, "\"path\" is a required property");
    assert_has(&told, "did you mean \"limit\"");
}
