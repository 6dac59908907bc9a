use std::path::Path;

use demiurge_grants::{Lane, Phase};
use demiurge_surface::edit::{self, Place};
use demiurge_surface::manifest::PipelinesManifest;
use demiurge_surface::yaml;
use insta::assert_snapshot;
use serde_json::json;

fn path() -> &'static Path {
    Path::new("x.yaml")
}

const STYLES: [&str; 7] = [
    include_str!("../../../../builtin/agents/assistant/agent/pipelines.yaml"),
    "schema_version: 1\nbootstrap:\n  serial:\n  - first\ninput:\n  serial:\n  - base_input\n  parallel: []\n",
    "# top\nschema_version: 1  # one\n\ninput:\n    # why\n    serial:\n        # first\n        - a  # mine\n\n        - 'b'\n        # - off\n\n# end\n",
    "schema_version: 1\ninput: {serial: [a, b], parallel: []}\noutput:\n  serial: [ base_output ]  # last\n",
    "\u{feff}schema_version: 1\r\ninput:\r\n  serial:\r\n    - base_input # 注释\r\noutput:\r\n  serial: []\r\n",
    "---\noutput:\n  serial:\n    - base_output\nschema_version: 1",
    "schema_version: 1\noutput:\n  serial:\n    - base_output",
];

#[test]
fn removing_a_slot_that_was_inserted_gives_back_the_same_bytes() {
    let lanes = Phase::ALL.iter().flat_map(|&phase| Lane::ALL.iter().map(move |&lane| (phase, lane)));
    for (phase, lane) in lanes.filter(|&(phase, lane)| phase.refuses(lane).is_none()) {
        for text in STYLES {
            let ids = yaml::parse::<PipelinesManifest>("x", text).unwrap().ids(phase, lane).to_vec();
            let beside = ids.iter().zip(0..).flat_map(|(id, at)| [(Place::Before(id), at), (Place::After(id), at + 1)]);
            for (place, index) in beside.chain([(Place::First, 0), (Place::Last, ids.len())]) {
                let case = format!("{phase}.{lane} {place:?} in {text:?}");
                let with = edit::insert_slot(path(), text, phase, lane, "new", place)
                    .unwrap_or_else(|e| panic!("{case}: {e}"));
                assert_eq!(
                    yaml::parse::<PipelinesManifest>("x", &with).unwrap().ids(phase, lane)[index],
                    "new",
                    "{case}"
                );
                assert_eq!(with.matches('#').count(), text.matches('#').count(), "{case}");
                assert_eq!(
                    edit::remove_slot(path(), &with, phase, "new").unwrap(),
                    text,
                    "{case}, which gave {with:?}"
                );
            }
        }
    }
}

#[test]
fn a_comment_stays_with_the_slot_that_it_is_about() {
    let text = "schema_version: 1\ninput:\n  serial:\n    - a  # on a\n    # above b\n    - b\n";
    let with = edit::insert_slot(path(), text, Phase::Input, Lane::Serial, "new", Place::Before("b")).unwrap();
    assert_eq!(with, text.replace("    # above b", "    - new\n    # above b"));
}

#[test]
fn a_blank_lane_can_be_filled() {
    let with = edit::insert_slot(
        path(),
        "schema_version: 1\ninput:\n  serial: # none\noutput:\n",
        Phase::Input,
        Lane::Serial,
        "123",
        Place::Last,
    );
    let with = edit::insert_slot(path(), &with.unwrap(), Phase::Output, Lane::Serial, "null", Place::Last).unwrap();
    let pipelines: PipelinesManifest = yaml::parse("x", &with).unwrap();
    assert_eq!([Phase::Input, Phase::Output].map(|phase| pipelines.ids(phase, Lane::Serial)), [["123"], ["null"]]);
    assert!(with.contains("# none"), "{with}");
}

#[test]
fn a_place_that_does_not_exist_is_refused() {
    let insert = |id, place| edit::insert_slot(path(), STYLES[0], Phase::Input, Lane::Serial, id, place).unwrap_err();
    assert_snapshot!(insert("x", Place::After("base_inpt")), @"x.yaml: `x` is to go beside `base_inpt`, which is not in `input.serial`; did you mean `base_input`?");
    assert_snapshot!(insert("base_input", Place::Last), @"x.yaml: `base_input` is already in the input pipeline");
}

#[test]
fn setting_a_field_touches_nothing_else() {
    let text = "# mine\nproviders:\n  default: null  # chosen\n  custom: {}\n\nui: {stream: false}\n";
    let edited = edit::set(path(), text, &["providers", "default"], &"local").unwrap();
    let profile = json!({"base_url": "http://127.0.0.1/v1", "note": "a: b # c\nd"});
    let edited = edit::set(path(), &edited, &["providers", "custom", "local"], &profile).unwrap();
    let edited = edit::set(path(), &edited, &["limits", "daily_tokens"], &5).unwrap();
    assert_snapshot!(edited, @r#"
    # mine
    providers:
      default: local  # chosen
      custom:
        local:
          base_url: http://127.0.0.1/v1
          note: "a: b # c\nd"

    ui: {stream: false}
    limits:
      daily_tokens: 5
    "#);
    let edited = edit::remove(path(), &edited, &["providers", "custom", "local"]).unwrap();
    assert_eq!(edit::remove(path(), &edited, &["limits"]).unwrap(), text.replace("null", "local"));
}

#[test]
fn narrowing_a_list_keeps_the_comments_of_what_stays() {
    let text = "capabilities:\n  - fs.write\n  - state.core.read  # for the counter\n  - network.fetch\n";
    let edited = edit::set(path(), text, &["capabilities"], &["fs.read:workspace", "state.core.read"]).unwrap();
    assert_eq!(edited, "capabilities:\n  - fs.read:workspace\n  - state.core.read  # for the counter\n");
}

#[test]
fn a_file_without_content_can_be_set() {
    assert_eq!(edit::set(path(), "", &["a", "b"], &1).unwrap(), "a:\n  b: 1\n");
    assert_eq!(edit::set(path(), "# soon\n", &["a"], &1).unwrap(), "# soon\na: 1\n");
}

#[test]
fn an_edit_that_would_change_something_else_is_refused() {
    let text = "schema_version: 1\ninput:\n  serial: &both [a]\noutput:\n  serial: *both\n";
    let refusal = edit::insert_slot(path(), text, Phase::Input, Lane::Serial, "b", Place::Last).unwrap_err();
    assert!(refusal.to_string().contains("anchors and aliases"), "{refusal}");
    assert!(edit::set(path(), "a: 1\n", &["a", "b"], &2).unwrap_err().message.contains("`a` is not a mapping"));
}
