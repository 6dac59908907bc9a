//! Seeded, generated input for the parsers that are our own.

use std::path::Path;

use demiurge_surface::manifest::{AgentManifest, McpManifest};
use demiurge_surface::{Config, Cron, Entrypoint, Env, Size, Skill, edit, yaml};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config as Runs, RngSeed};
use serde_json::Value;

/// Set `PROPTEST_CASES` for a longer run.
fn runs() -> Runs {
    Runs { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Runs::default() }
}

const PIECES: [&str; 30] = [
    "\n",
    "\r\n",
    "  ",
    "\t",
    ": ",
    "- ",
    "#",
    "[",
    "]",
    "{",
    "}",
    ",",
    "&a ",
    "*a",
    "<<: ",
    "!!str ",
    "? ",
    "|",
    "\"",
    "'",
    "\\",
    "---\n",
    "null",
    "-1",
    "1e999",
    "99999999999999999999",
    "世",
    "\u{feff}",
    "\0",
    "=",
];

/// A real file, with pieces of syntax put in and spans cut out.
fn damaged(text: &'static str) -> impl Strategy<Value = String> {
    prop::collection::vec((any::<Index>(), 0..12usize, select(&PIECES[..])), 1..6).prop_map(move |edits| {
        let mut characters: Vec<char> = text.chars().collect();
        for (place, cut, piece) in edits {
            let start = place.index(characters.len() + 1);
            characters.splice(start..(start + cut).min(characters.len()), piece.chars());
        }
        characters.into_iter().collect()
    })
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        prop::collection::vec(select(&PIECES[..]), 0..6).prop_map(|pieces| pieces.concat()),
        "\\PC{0,12}",
        "[a-z:/.@* ]{0,9}"
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        text().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<Option<bool>>().prop_map(Value::from)
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        let list = prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from);
        prop_oneof![list, prop::collection::vec(("[a-z][a-z.:/]{0,4}[a-z]", inner), 0..3).prop_map(Value::from_iter)]
    })
}

const KEYS: [&[&str]; 4] =
    [&["providers", "default"], &["providers", "custom", "x"], &["new", "key"], &["flow", "key"]];
const AGENT: &str = include_str!("../../../../builtin/agents/assistant/agent.yaml");
const CONFIG: &str = include_str!("../../../../builtin/config.yaml");

proptest! {
    #![proptest_config(runs())]

    #[test]
    fn a_damaged_manifest_loads_or_has_a_fault_on_one_of_its_lines(text in prop_oneof![damaged(AGENT), damaged(CONFIG)]) {
        let path = Path::new("x");
        let results = [yaml::parse::<AgentManifest>(path, &text).err(), Config::parse(path, &text).err(), McpManifest::parse(path, &text).err()];
        for faults in results.into_iter().flatten() {
            let lines = text.matches(['\n', '\r']).count() + 2;
            prop_assert!(!faults.0.is_empty() && faults.0.iter().all(|fault| fault.line.is_none_or(|line| (1..=lines).contains(&line))));
        }
    }

    #[test]
    fn any_value_can_be_set_and_keeps_the_comments(value in value(), keys in select(&KEYS[..])) {
        let text = format!("{CONFIG}flow: {{a: 1}}\n");
        let edited = edit::set(Path::new("x"), &text, keys, &value).unwrap();
        let read: Value = yaml::parse("x", &edited).unwrap();
        prop_assert_eq!(keys.iter().fold(&read, |read, key| &read[key]), &value);
        prop_assert!(text.lines().filter(|line| line.contains('#')).all(|comment| edited.contains(comment)));
    }

    #[test]
    fn an_edit_of_a_damaged_file_is_right_or_refused(text in damaged(AGENT)) {
        if let Ok(edited) = edit::set(Path::new("x"), &text, &["tools", "toolsets"], &["a", "schedule"]) {
            prop_assert_eq!(&yaml::parse::<Value>("x", &edited).unwrap()["tools"]["toolsets"], &serde_json::json!(["a", "schedule"]));
        }
    }

    #[test]
    fn a_stored_variable_reads_back(value in text(), other in damaged("A=1\nB=\"two\" # note\nexport C='three'\n")) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(".env");
        std::fs::write(&path, other).unwrap();
        let was_readable = Env::load(&path).is_ok();
        Env::store(&path, "STORED", &value).unwrap();
        let stored = Env::load(&path).ok().map(|env| env.get("STORED").unwrap_or_default() == value);
        prop_assert_eq!(stored, was_readable.then_some(true));
    }

    #[test]
    fn an_entrypoint_never_leaves_the_core(written in "(\\.\\.|\\.|/|\\\\|data|agent|世|x|\\.py|:f| ){0,9}") {
        if let Ok(entrypoint) = Entrypoint::parse(&written, "agent/input/x") {
            prop_assert!(entrypoint.file.split('/').all(|part| !["", ".", ".."].contains(&part)) && !entrypoint.file.starts_with("data/"));
        }
    }

    #[test]
    fn a_skills_body_is_the_end_of_its_file(text in damaged("---\nname: 名\ndescription: d\n---\n# 标题\nBody.\n")) {
        if let Ok(skill) = Skill::parse("id", Path::new("x"), &text) {
            prop_assert!(skill.content.trim_end().ends_with(skill.body()) && !skill.name.is_empty());
        }
    }

    #[test]
    fn a_size_reads_back_as_it_is_shown(count in 1..1usize << 20, shift in 0..32) {
        let size = Size::of(count << shift);
        prop_assert_eq!(Size::try_from(size.to_string()), Ok(size));
    }

    #[test]
    fn due_times_only_move_forward(
        fields in prop::collection::vec(prop_oneof![4 => "\\*|[0-7]|\\*/[0-9]|[0-3]-[2-7]|[1-5],[0-9]", 1 => "[0-9*/,LW#?世-]{1,4}"], 5),
        second in 1_700_000_000..1_900_000_000i64,
        zone in select(&["UTC", "America/New_York", "Australia/Lord_Howe", "America/Santiago"][..]),
    ) {
        if let Ok(cron) = fields.join(" ").parse::<Cron>() {
            let mut time = jiff::Timestamp::from_second(second).unwrap().to_zoned_datetime(TimeZone::get(zone).unwrap());
            for _ in 0..4 {
                let next = cron.next_after(&time).unwrap();
                prop_assert!(next > time && next.second() == 0);
                time = next;
            }
        }
    }
}
