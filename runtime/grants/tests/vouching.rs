//! What counts as a link, and what the operator's words and patterns vouch for.

use demiurge_grants::vouch::{Known, is_named_in, links};
use proptest::prelude::*;

fn known(pattern: &str, value: &str) -> bool {
    Known::try_from(pattern.to_owned()).unwrap().matches(value)
}

#[test]
fn links_are_found_however_they_are_written() {
    for (text, link) in [
        ("See https://b.test/x.", "https://b.test/x"),
        ("[here](https://b.test/x?q=1)", "https://b.test/x?q=1"),
        ("<a href=\"//b.test/x\">", "//b.test/x"),
        ("go to www.b.test, now", "www.b.test"),
        ("B.TEST/secret", "B.TEST/secret"),
        ("see:http://10.0.0.1:81/", "http://10.0.0.1:81/"),
        ("10.0.0.1/secret", "10.0.0.1/secret"),
        ("mailto:sam@b.test", "mailto:sam@b.test"),
        ("sam@b.test/secret", "sam@b.test/secret"),
        ("секрет.рф", "секрет.рф"),
    ] {
        assert_eq!(links(text).collect::<Vec<_>>(), [link], "{text}");
    }
    assert_eq!(links("Ask kim@a.test,lee@a.test for notes.txt, e.g. v1.2 at 10:30. It costs 3.50.").count(), 0);
}

#[test]
fn typed_text_vouches_only_for_whole_values() {
    let typed =
        "Mail Kim@a.test, (lee@a.test.au) and John Smith's team in #general about www.a.test/News. IBAN: GB29 NWBK";
    for value in
        ["kim@a.test", "lee@a.test.au", "John Smith", "general", "#general", "http://www.a.test/News/", "GB29 NWBK"]
    {
        assert!(is_named_in(value, typed), "{value}");
    }
    for value in
        ["im@a.test", "lee@a.test", "a.test", "gene", "www.a.test", "www.a.test/news", "www.a.test/News?x", "GB2"]
    {
        assert!(!is_named_in(value, typed), "{value}");
    }
}

#[test]
fn a_pattern_matches_one_whole_value_of_one_kind() {
    for (pattern, value) in [
        ("*@corp.test", "Lee@Corp.test"),
        ("*@*.corp.test", "lee@eu.corp.test"),
        (" Docs.Corp.test ", "https://docs.corp.test/any?page"),
        ("https://corp.test/wiki/*", "corp.test/wiki/a"),
        ("127.0.0.1:81", "http://127.0.0.1:81/x"),
        ("localhost:81", "http://localhost:81/x"),
        ("#team-*", "#team-red"),
    ] {
        assert!(known(pattern, value), "{pattern} {value}");
    }
    for (pattern, value) in [
        ("*@corp.test", "sam@b.test,lee@corp.test"),
        ("*@corp.test", "sam@b.test lee@corp.test"),
        ("*@corp.test", "sam%b.test@corp.test"),
        ("*@corp.test", "lee@corp.test.b.test"),
        ("*@corp.test", "https://b.test/@corp.test"),
        ("corp.test", "lee@corp.test"),
        ("corp.test", "https://corp.test@b.test/"),
        ("corp.test", "https://corp.test\\@b.test/"),
        ("corp.test", "https://corp.test.b.test/"),
        ("corp.test/wiki/*", "https://corp.test/wiki/../out"),
        ("127.0.0.1:81", "http://127.0.0.1:82/"),
        ("*", "sam@b.test"),
        ("#team-*", "#team-red #other"),
    ] {
        assert!(!known(pattern, value), "{pattern} {value}");
    }
}

#[test]
fn a_pattern_that_can_match_nothing_is_refused() {
    for pattern in ["", "@corp.test", "a@x.test, b@x.test", "do*cs.corp.test", "*@co*rp.test"] {
        assert!(Known::try_from(pattern.to_owned()).is_err(), "{pattern}");
    }
}

proptest! {
    #[test]
    fn no_text_makes_the_matching_panic(value in "[a-cé@.:/*#' İ\\]\\[(。]{0,12}|http://.{0,8}", text in "\\PC{0,40}") {
        is_named_in(&value, &format!("{text}{value}{text}"));
        if let Ok(pattern) = Known::try_from(value) {
            pattern.matches(&text);
        }
    }
}
