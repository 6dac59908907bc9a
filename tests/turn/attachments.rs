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
fn a_slot_reads_an_attachment_without_a_grant() {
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
}

#[test]
fn short_text_is_in_the_prompt_however_it_was_saved_and_cannot_close_its_fence() {
    let home = Home::new();
    let utf16 = home.root.join("b.csv");
    std::fs::write(&utf16, b"\xfe\xff\0h\0\xe9").unwrap();
    let marked = file(&home, "a.md", "\u{feff}one\r\n```\r\ntwo\r\n");
    home.run_with("look", &["--attach", &marked, "--attach", utf16.to_str().unwrap()]);
    let said = home.model.dialogue(-1).concat();
    assert!(said.contains("\n````\none\n```\ntwo\n````\n") && said.contains("\n```\nhé\n```\n\nlook"), "{said}");
}

#[test]
fn text_in_an_older_encoding_is_given_with_a_warning_and_binary_is_not() {
    let home = Home::new();
    std::fs::write(home.workspace.join("a.csv"), b"quince;caf\xe9\r\n").unwrap();
    std::fs::write(home.workspace.join("b.bin"), b"medlar\x01\xe9").unwrap();
    home.model.call("read_file", json!({"path": "a.csv"}));
    home.run_with("look", &["--attach", "workspace/a.csv", "--attach", "workspace/b.bin"]);
    for told in [home.model.dialogue(0).concat(), home.model.tool_result()] {
        assert!(
            told.contains("quince;caf\u{fffd}") && told.contains("not UTF-8") && !told.contains("medlar"),
            "{told}"
        );
    }
}

#[test]
fn a_redactor_sees_the_text_of_an_attachment() {
    let home = Home::new();
    let code = "def process(ctx):\n    ctx.input.rewrite(ctx.input.raw_text.replace('hunter2', '***'))\n";
    home.slot_with("input", "redact", code, json!({"capabilities": ["input.rewrite"]}));
    home.run_with("look", &["--attach", &file(&home, "a.txt", "password hunter2")]);
    let request = home.model.request(-1).text();
    assert!(request.contains("password ***") && !request.contains("hunter2"));
}

#[test]
fn any_other_file_is_at_a_path_that_only_its_own_session_reads() {
    let home = Home::new();
    let long = file(&home, "long.txt", &format!("quince{}", " ".repeat(20_000)));
    home.run_with("look", &["--session", "own", "--attach", &long]);
    let said = home.model.dialogue(-1).concat();
    let path = said.rsplit('"').nth(1).unwrap();
    assert!(!said.contains("quince"), "{said}");
    let reads = |session, tool, arguments| {
        home.model.call(tool, arguments);
        home.run_with("go", &["--session", session, "--approve", tool]);
        home.model.tool_result().contains("quince")
    };
    assert!(!reads("own", "write_file", json!({"path": path, "content": "overwritten"})));
    for (session, may) in [("own", true), ("other", false)] {
        assert_eq!(reads(session, "read_file", json!({"path": path})), may);
        assert_eq!(reads(session, "search_files", json!({"path": path, "query": "uinc"})), may);
        assert_eq!(reads(session, "run_python", json!({"code": format!("open({path:?}).read(6)")})), may);
    }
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
    assert_eq!(home.model.request(-1).text().matches("cannot be shown as a picture").count(), 1);
}
