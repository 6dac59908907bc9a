//! Files that come with a message.

use demiurge_harness::*;
use serde_json::{Value, json};

const GIF: &str = "GIF89a";

fn file(home: &Home, name: &str, content: &str) -> String {
    let path = home.root.join(name);
    std::fs::write(&path, content).unwrap();
    path.to_string_lossy().into_owned()
}

/// The data addresses of the pictures in the latest request.
fn pictures(home: &Home) -> Vec<Value> {
    let messages = home.model.messages(-1);
    let parts = messages.iter().filter_map(|message| message["content"].as_array()).flatten();
    parts.filter(|part| part["type"] == "image_url").map(|part| part["image_url"]["url"].clone()).collect()
}

#[test]
fn a_slot_reads_an_attachment_without_a_grant_and_the_model_hears_its_name() {
    let home = Home::new();
    let read = "
        def process(ctx):
            for a in ctx.input.attachments:
                with open(a['path'], encoding='utf-8') as f:
                    ctx.input.notice(f\"{a['filename']} {a['kind']} {a['media_type']} {a['size_bytes']} {f.read()}\")
    ";
    home.slot("input", "reader", read);
    let turn = home.run_with("look", &["--attach", &file(&home, "笔记.txt", "héllo")]);
    assert_eq!(turn.sent()[0], ("notice", "笔记.txt file text/plain 6 héllo"), "{}", turn.printed);
    assert!(home.model.system(-1).contains("笔记.txt"));
    assert_eq!(home.model.dialogue(-1), ["user: look"]);
}

#[test]
fn a_picture_is_sent_as_what_its_bytes_are_in_its_turn_and_the_next() {
    let home = Home::new();
    let turn = home.run_with("what is this?", &["--attach", &file(&home, "cat.jpg", GIF)]);
    assert_eq!(pictures(&home), ["data:image/gif;base64,R0lGODlh"]);
    home.run_with("and its colour?", &["--session", &turn.session_id]);
    assert_eq!(pictures(&home), ["data:image/gif;base64,R0lGODlh"]);
}

#[test]
fn a_model_without_vision_still_answers() {
    let home = Home::new();
    home.model
        .then(Step::custom(|_| Reply::json(json!({"error": {"message": "image input is not supported"}})).status(400)));
    let turn = home.run_with("what is this?", &["--attach", &file(&home, "cat.gif", GIF)]);
    assert_eq!((turn.code, home.model.count(), pictures(&home).len()), (0, 2, 0));
    assert!(turn.printed.contains("image input is not supported"), "{}", turn.printed);
}

#[test]
fn a_message_may_be_an_attachment_alone() {
    let home = Home::new();
    let turn = home.run_with("", &["--attach", &file(&home, "cat.gif", GIF)]);
    assert_eq!((turn.code, pictures(&home).len()), (0, 1), "{}", turn.printed);
}

#[test]
fn an_attachment_past_the_limit_is_refused_by_the_limits_name() {
    let home = Home::new();
    home.config(|config| config["limits"]["artifact"] = json!(1024));
    let turn = home.run_with("look", &["--attach", &file(&home, "big.bin", &"x".repeat(1025))]);
    assert!(
        turn.code == 1 && turn.error.contains("big.bin") && turn.error.contains("limits.artifact"),
        "{}",
        turn.printed
    );
    assert!(tree(home.path.join("runtime/session-files")).is_empty());
}

#[test]
fn a_file_that_is_a_picture_only_by_its_name_is_named_to_the_model() {
    let home = Home::new();
    home.run_with("look", &["--attach", &file(&home, "page.png", "<html>"), "--attach", &file(&home, "cat", GIF)]);
    assert_eq!(pictures(&home).len(), 1);
    assert!(home.model.system(-1).contains(r#"["page.png"]"#));
}
