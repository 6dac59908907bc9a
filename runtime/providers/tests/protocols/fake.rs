//! The fake provider and its scripts.

use demiurge_providers::{Error, Fake, Message, Provider, Request, ToolDefinition};
use serde_json::{Map, json};

use crate::server::*;

fn scripted(text: &str) -> Result<Fake, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Fake::from_file(file.path())
}

#[tokio::test]
async fn it_lists_the_tools_when_asked_and_acknowledges_the_result() {
    let (fake, options, tools) = (Fake::default(), Map::new(), [ToolDefinition::new("tools_list", "", &json!({}))]);
    let mut messages = vec![Message::user("use tools_list")];
    assert_eq!(fake.complete(request(&messages, &options), &|_| ()).await.unwrap().text, "[fake] use tools_list");

    let reply = fake.complete(Request { tools: &tools, ..request(&messages, &options) }, &|_| ()).await.unwrap();
    assert_eq!(reply.tool_calls, [call("fake_tool_call_1", "tools_list", "{}")]);
    messages.extend([replayed(reply), result("fake_tool_call_1", "[]")]);
    let reply = fake.complete(Request { tools: &tools, ..request(&messages, &options) }, &|_| ()).await.unwrap();
    assert_eq!(reply.text, "[fake] tool result received: []");
}

#[tokio::test]
async fn a_script_in_either_form_plays_and_then_it_echoes() {
    let steps = json!([{"tool_calls": [{"name": "f", "arguments": {"x": 1}}, {"name": "g", "id": "mine"}]}, {"content": "done"}]);
    for text in [steps.to_string(), format!("\u{feff}{:#}", json!({"responses": steps})).replace('\n', "\r\n")] {
        let fake = scripted(&text).unwrap();
        assert_eq!(
            greet(&fake).await.unwrap().0.tool_calls,
            [call("fake_tool_call_1", "f", r#"{"x":1}"#), call("mine", "g", "{}")]
        );
        assert_eq!(greet(&fake).await.unwrap().1, "done");
        assert_eq!(greet(&fake).await.unwrap().1, "[fake] hi");
    }
}

#[test]
fn a_faulty_script_is_reported_with_its_line() {
    let error = scripted("[\n{\"contnet\": \"x\"}]").unwrap_err().to_string();
    assert!(error.contains("`contnet`") && error.contains("line 2"), "{error}");
    assert!(Fake::from_file("no-such-script.json".as_ref()).unwrap_err().to_string().contains("no-such-script.json"));
}
