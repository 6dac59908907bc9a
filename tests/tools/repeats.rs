//! A model that makes the same failing call again and again.

use demiurge_harness::{Home, Value, json};

use crate::{assert_has, results};

const APPROVED: &[&str] = &["--approve", "terminal", "--approve", "write_file"];

fn failing() -> (&'static str, Value) {
    ("terminal", json!({"command": "echo ran >> runs; exit 1"}))
}

fn runs(home: &Home) -> usize {
    home.read(home.workspace.join("runs")).lines().count()
}

#[test]
fn the_fourth_try_is_not_run_and_a_model_that_goes_on_loses_its_turn() {
    let home = Home::new();
    for _ in 0..20 {
        home.model.call(failing().0, failing().1);
    }
    let turn = home.run_with("go", APPROVED);
    assert_has(&turn.response, "kept repeating a call");
    assert_has(&home.model.tool_result(), "already failed 3 times");
    assert_eq!((runs(&home), home.model.take_requests().len()), (3, 6));
}

#[test]
fn a_test_may_fail_between_edits_for_as_long_as_it_takes() {
    let home = Home::new();
    let edit = || ("write_file", json!({"path": "a.txt", "content": "x"}));
    results(&home, APPROVED, std::array::from_fn::<_, 12, _>(|at| if at % 3 == 2 { edit() } else { failing() }));
    assert_eq!(runs(&home), 8);
}
