//! Seeded properties of capability matching and path scopes.

use demiurge_grants::{Capability, Denial, Folder, Grants, HostPattern, Name, Remedy, is_sensitive_name};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn capability(text: &str) -> Capability {
    text.parse().unwrap()
}

/// Drawn from few enough words that many of them overlap.
fn any_capability() -> impl Strategy<Value = Capability> {
    let written = prop_oneof![
        r"fs\.(read|write)(:(own|(workspace|session|core/memory)(/(a|ab)){0,2}))?",
        r"state\.core\.(read|write)(:[ab]{1,2}\*?)?",
        r"tool\.call:([ab]{1,2}\*?|\*)",
        r"network\.fetch(:(\*\.)?(a\.|ba\.){0,2}test(:(80|443))?)?",
        r"secret\.use:[AB]@(\*\.)?(a\.)?test(:443)?",
    ];
    written.prop_map(|text| capability(&text))
}

fn any_grants() -> impl Strategy<Value = Grants> {
    prop::collection::vec(any_capability(), 0..8).prop_map(Grants::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn covering_is_a_partial_order(all in prop::collection::vec(any_capability(), 12)) {
        for a in &all {
            prop_assert!(a.covers(a));
            for b in all.iter().filter(|b| a.covers(b)) {
                prop_assert!(a == b || !b.covers(a));
                prop_assert!(all.iter().all(|c| !b.covers(c) || a.covers(c)));
            }
        }
    }

    #[test]
    fn what_two_sets_share_is_allowed_by_both(a in any_grants(), b in any_grants(), needed in any_capability()) {
        prop_assert!(!a.within(&b).allows(&needed) || (a.allows(&needed) && b.allows(&needed)));
        prop_assert_eq!(a.within(&a).allows(&needed), a.allows(&needed));
    }

    #[test]
    fn any_text_is_refused_or_reads_back_as_itself(text in r"(fs\.write|network\.fetch|secret\.use|tool\.call|\PC{0,6}):?[ -~é\\]{0,16}") {
        if let Ok(parsed) = text.parse::<Capability>() {
            prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
    }

    #[test]
    fn a_scope_never_leaves_its_root_or_names_a_sensitive_folder(text in r"workspace([/\\](a|\.|\.\.|\.git|\.ENV|)){0,5}") {
        if let Ok(folder) = Folder::parse(&text) {
            prop_assert!(folder.below().iter().all(|name| name == "a"));
        }
    }

    #[test]
    fn a_scope_holds_whole_names_only(above in r"(/(a|ab)){0,3}", below in r"(/(a|ab)){0,3}") {
        let folder = |path: &str| Folder::parse(&format!("workspace{path}")).unwrap();
        prop_assert_eq!(folder(&above).contains(&folder(&below)), format!("{below}/").starts_with(&format!("{above}/")));
    }
}

#[test]
fn a_host_matches_in_any_spelling_and_a_wildcard_only_below_its_domain() {
    let matches = |pattern, url: &str| HostPattern::parse(pattern).unwrap().matches(&url.parse().unwrap());
    assert!(matches("API.Example.com", "https://api.example.com./v1"));
    assert!(matches("127.0.0.1:80", "http://0x7f.1/") && matches("[::1]", "http://[0::1]:9/"));
    assert!(matches("*.example.com", "https://a.b.example.com/"));
    for url in ["https://example.com/", "https://badexample.com/", "https://a.example.com@other.test/"] {
        assert!(!matches("*.example.com", url), "{url}");
    }
    assert!(!matches("example.com:443", "http://example.com/"));
}

#[test]
fn a_bare_grant_reaches_neither_the_own_folder_nor_a_named_host() {
    assert!(capability(" FS.Write ").covers(&capability("fs.read: core/memory/")));
    assert!(!capability("fs.write").covers(&capability("fs.read:own")));
    assert!(!capability("network.fetch").covers(&capability("network.fetch:localhost")));
    assert!(!capability("tool.call:a").covers(&Capability::named(Name::ToolCall, "a*")));
}

#[test]
fn a_malformed_grant_says_what_to_write() {
    for (text, advice) in [
        ("state.sesion.read", "did you mean `state.session.read`?"),
        ("tool.call", "`tool.call:NAME`"),
        ("fs.read:/etc", "starts with workspace"),
        ("fs.write:core/agent", "only core/context"),
        ("network.fetch:https://example.com", "without a scheme"),
        ("secret.use:KEY", "`secret.use:NAME@HOST`"),
        ("secret.bind:*", "no wildcard"),
    ] {
        let error = text.parse::<Capability>().unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_sensitive_name_is_known_in_the_forms_that_file_systems_fold() {
    assert!([".Git", ".git.", ".g\u{200c}it", ".ſſh", ".env.local", "server.PEM"].into_iter().all(is_sensitive_name));
    assert!(![".gitignore", "environment", ".demiurge-tts"].into_iter().any(is_sensitive_name));
}

#[test]
fn a_target_that_a_guest_chose_stays_one_word_of_the_command() {
    let needed = Capability::named(Name::StateCoreRead, "x; echo $(id)");
    let denial = Denial { needed, remedy: Remedy::Package { package: "notes".into(), core: "assistant".into() } };
    assert!(denial.to_string().ends_with("--grant 'state.core.read:x; echo $(id)'`"), "{denial}");
}
