//! `docs/tutorial.md`, followed as a reader would.

use demiurge_harness::{Home, follow_page, repository};

#[test]
fn the_tutorial_works_as_written() {
    let mut home = Home::empty();
    follow_page(&mut home, &std::fs::read_to_string(repository("docs/tutorial.md")).unwrap());
    assert!(home.root.join("tutorial/home/agents/assistant/packages.yaml").is_file());
}
