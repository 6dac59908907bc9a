use std::collections::BTreeMap;

use demiurge_surface::files::MANIFEST_LIMIT;
use demiurge_surface::manifest::{FailurePolicy, McpManifest, SlotManifest};
use demiurge_surface::yaml::parse;
use insta::assert_snapshot;
use serde_json::{Value, json};

fn faults<T: serde::de::DeserializeOwned + std::fmt::Debug>(text: &str) -> String {
    parse::<T>("x.yaml", text).unwrap_err().to_string()
}

#[test]
fn every_fault_of_a_file_is_reported_with_its_line_and_the_nearest_name() {
    let text = "failure: soft\nhistory_policy: persits\ncapabilities:\n  - fs.read\n  - state.sesion.read\n  - tool.call\n\
                timeout_seconds: -1\ninput_schema: [a]\n";
    assert_snapshot!(faults::<SlotManifest>(text), @r"
    x.yaml:1: unknown field `failure`; did you mean `failure_policy`?
    x.yaml:2: history_policy: unknown value `persits`; did you mean `persist`?
    x.yaml:5: capabilities: unknown capability `state.sesion.read`; did you mean `state.session.read`?
    x.yaml:6: capabilities: malformed capability `tool.call`: it needs a target: write `tool.call:NAME`, or `tool.call:*` for all
    x.yaml:7: timeout_seconds: expected a number of seconds above 0, and at most a year's
    x.yaml:8: input_schema: expected a mapping of `name: value` lines, found a list
    ");
}

#[test]
fn what_has_one_meaning_is_forgiven() {
    let slot: SlotManifest =
        parse("x", "entrypoint:\ndescription: 1.10\ncapabilities:\nfailure_policy: ' HARD'\ntimeout_seconds: '2'")
            .unwrap();
    assert_eq!((slot.entrypoint.as_str(), slot.description.as_str()), ("module:process", "1.10"));
    assert_eq!((slot.failure_policy, slot.timeout_seconds.unwrap().duration().as_secs()), (FailurePolicy::Hard, 2));

    let server: McpManifest =
        parse("x", "# 注释\nenabled: No\nargs: [8080, off, 0x1F, 007, True, &a 1e3, *a]").unwrap();
    assert!(!server.enabled);
    assert_eq!(server.args, ["8080", "off", "0x1F", "007", "True", "1e3", "1e3"]);
}

#[test]
fn an_empty_file_has_every_default() {
    for text in ["", "\n", "# nothing yet\n", "---\n", "{}", "\u{feff}"] {
        assert_eq!(parse::<SlotManifest>("x", text).unwrap(), SlotManifest::default(), "{text:?}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "description: |\n  两行\n  of text\ncapabilities:\n  - fs.read\ntimeout_seconds: 1.50\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parse::<SlotManifest>("x", &windows).unwrap(), parse("x", text).unwrap());
}

#[test]
fn anchors_and_merges_work() {
    let value: Value = parse("x", "a: &base {x: 1, y: no}\nb:\n  <<: *base\n  x: 2\n").unwrap();
    assert_eq!(value["b"], json!({"x": 2, "y": "no"}));
}

#[test]
fn broken_syntax_is_reported_at_its_line() {
    for (text, line) in
        [("a: 1\nb: c: d\n", 2), ("a: 1\nb: 2\na: 3\n", 3), ("a:\n\t- x\n", 2), ("a: 1\nb: */5 * * * *\n", 2)]
    {
        let said = faults::<Value>(text);
        assert!(said.starts_with(&format!("x.yaml:{line}: this is not valid YAML: ")), "{said}");
    }
}

#[test]
fn the_usual_slips_get_a_hint() {
    let slips = [
        ("description: */5 * * * *", "put the value in quotes"),
        ("description: Use when: asked", "put the value in quotes"),
        (r#"description: "C:\Users""#, "use single quotes"),
        ("capabilities:\n\t- fs.read", "not tabs"),
        ("description:\u{a0}x\ncapabilities: []", "line 1 has a no-break"),
        ("```yaml\ndescription: x\n```", "Markdown fence"),
        ("entrypoint: a:b\ndescription：说明\ncapabilities: []", "full-width"),
        ("capabilities:\n  - tool.call: todo", "drop the space"),
    ];
    for (text, hint) in slips {
        let said = faults::<SlotManifest>(text);
        assert!(said.contains(hint), "{said}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_not_quoted() {
    let said = faults::<BTreeMap<String, Vec<String>>>("key: sk-secret");
    assert!(said.contains("expected a list, found text") && !said.contains("sk-secret"), "{said}");
}

#[test]
fn control_characters_in_a_fault_are_spelt_out() {
    let said = faults::<SlotManifest>("\"a\\e[2J\\nb\": 1");
    assert!(said.contains(r"a\u{1b}[2J\nb") && !said.contains(char::is_control), "{said}");
}

#[test]
fn the_manifest_limit_is_exact() {
    let text = format!("description: {}", "x".repeat(MANIFEST_LIMIT - "description: ".len()));
    assert!(parse::<SlotManifest>("x", &text).is_ok());
    assert!(faults::<SlotManifest>(&(text + "x")).contains("manifest limit of 1 MiB"));
}

#[test]
fn aliases_and_nesting_stop_at_a_limit() {
    let mut laughs = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        laughs += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    }
    let copies = format!("a: &a {}\nb: [{}]", "x".repeat(500_000), ["*a"; 90].join(","));
    for text in [laughs, copies, "[".repeat(100_000), "- ".repeat(100_000)] {
        let said = faults::<Value>(&text);
        assert!(said.contains("limit"), "{said}");
    }
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let text: String = (0..5_000).map(|n| format!("field{n}: 1\n")).collect();
    let said = faults::<SlotManifest>(&text);
    assert_eq!(said.lines().count(), 101);
    assert!(said.ends_with("reading stopped at the limit of 100 faulty or blank entries"));
}
