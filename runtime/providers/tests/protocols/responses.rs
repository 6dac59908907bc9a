//! Responses, as OpenAI's SDK describes it.

use axum::response::Response;
use demiurge_providers::{Finish, Message, Progress, Request, ToolDefinition, Usage};
use serde_json::{Map, Value, json};

use crate::server::*;

fn message(id: &str, text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content})
}

fn whole(output: Value) -> Response {
    answer(200, json!({"object": "response", "status": "completed", "error": null, "output": output}))
}

fn ok() -> Response {
    whole(json!([message("msg_0", "ok")]))
}

#[tokio::test]
async fn a_conversation_is_sent_with_its_tools_and_images_and_nothing_is_stored() {
    let server = Server::playing([ok()]).await;
    let messages = [
        Message::User { text: "see".into(), images: vec![picture()] },
        calling(call("a", "look", r#"{"at": 1}"#)),
        result("a", "A"),
        Message::assistant("Seen."),
        Message::user("and?"),
    ];
    let (options, tools) = (Map::new(), [ToolDefinition::new("look", "Looks.", &json!({}))]);
    let request = Request { system: "Soul.", turn_system: "Now.", tools: &tools, ..request(&messages, &options) };
    assert_eq!(server.responses().complete(request, &|_| ()).await.unwrap().text, "ok");

    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,UE5H", "detail": "auto"});
    let parameters = json!({"type": "object", "properties": {}});
    let expected = json!({
        "model": "m",
        "instructions": "Soul.\n\nNow.",
        "input": [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "see"}, image]},
            {"type": "function_call", "call_id": "a", "name": "look", "arguments": r#"{"at": 1}"#},
            {"type": "function_call_output", "call_id": "a", "output": "A"},
            {"type": "message", "role": "assistant", "content": "Seen."},
            {"type": "message", "role": "user", "content": "and?"},
        ],
        "tools": [{"type": "function", "name": "look", "description": "Looks.", "parameters": parameters, "strict": false}],
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
    });
    assert_eq!(server.body(0), expected);
    assert_eq!(server.seen.lock()[0].path, "/v1/responses");
}

#[tokio::test]
async fn a_stream_is_put_together_and_its_items_go_back_in_order() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let mut remark = message("msg_1", "Looking.");
    remark["phase"] = "commentary".into();
    let called = json!({"type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "arguments": "{}"});
    let done = |item: &Value| json!({"type": "response.output_item.done", "item": item});
    let text = |piece| json!({"type": "response.output_text.delta", "item_id": "msg_1", "delta": piece});
    let usage = json!({"input_tokens": 90, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 64, "cache_write_tokens": 2}});
    let stream = data(&[
        json!({"type": "response.created", "response": {"error": null}}),
        json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm."}),
        done(&reasoning),
        text("Look"),
        text("ing."),
        done(&remark),
        done(&called),
        json!({"type": "response.completed", "response": {"status": "completed", "output": [], "usage": usage}}),
    ]);
    let server = Server::playing([answer(200, stream), ok()]).await;
    let (reply, draft) = greet(&*server.responses()).await.unwrap();
    assert_eq!((&*reply.text, &*draft, &reply.tool_calls[..]), ("Looking.", "Looking.", &[call("a", "f", "{}")][..]));
    assert_eq!(
        reply.usage,
        Some(Usage { input_tokens: 90, output_tokens: 7, cache_read_tokens: 64, cache_write_tokens: 2 })
    );

    send(&*server.responses(), &[Message::user("hi"), replayed(reply), result("a", "A")]).await;
    assert_eq!(server.body(1)["input"].as_array().unwrap()[1..4], [reasoning, remark, called]);
}

#[tokio::test]
async fn reasoning_that_the_server_would_have_to_look_up_is_not_sent_back() {
    let bare = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": null});
    let server = Server::playing([whole(json!([bare, message("msg_1", "Hi.")])), ok()]).await;
    let reply = greet(&*server.responses()).await.unwrap().0;
    send(&*server.responses(), &[Message::user("hi"), replayed(reply), Message::user("and?")]).await;
    assert_eq!(server.body(1)["input"][1], json!({"type": "message", "role": "assistant", "content": "Hi."}));
}

#[tokio::test]
async fn options_written_for_chat_completions_are_translated_or_reported() {
    let server = Server::playing([ok()]).await;
    let options = json!({
        "max_tokens": 50,
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}},
        "verbosity": "low",
        "tool_choice": {"type": "function", "function": {"name": "look"}},
        "stream_options": {"include_usage": true},
        "temperature": 0.2,
        "seed": 7,
    });
    let (messages, tools) = ([Message::user("hi")], [ToolDefinition::new("look", "Looks.", &json!({}))]);
    let warned = parking_lot::Mutex::new(String::new());
    let watch = |progress: Progress| {
        if let Progress::Warning(warning) = progress {
            warned.lock().push_str(warning);
        }
    };
    let request = Request { tools: &tools, ..request(&messages, options.as_object().unwrap()) };
    server.responses().complete(request, &watch).await.unwrap();

    let mut body = server.body(0);
    body.as_object_mut()
        .unwrap()
        .retain(|name, _| !["model", "input", "tools", "stream", "store", "include"].contains(&&**name));
    let expected = json!({
        "max_output_tokens": 50,
        "reasoning": {"summary": "auto", "effort": "low"},
        "text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}, "verbosity": "low"},
        "tool_choice": {"type": "function", "name": "look"},
        "temperature": 0.2,
    });
    assert_eq!(body, expected);
    assert!(warned.lock().contains("does not have them: seed;"));
}

#[tokio::test]
async fn each_way_of_ending_early_is_told_apart() {
    let ended = |kind: &str, response| answer(200, data(&[json!({"type": kind, "response": response})]));
    let cut = |reason| {
        ended("response.incomplete", json!({"status": "incomplete", "incomplete_details": {"reason": reason}}))
    };
    let failed =
        |code| ended("response.failed", json!({"status": "failed", "error": {"code": code, "message": "No."}}));
    let overflow = json!({"type": "error", "code": "context_length_exceeded", "message": "Your input is large."});
    let answers = [
        cut("max_output_tokens"),
        cut("content_filter"),
        failed("server_error"),
        ok(),
        failed("invalid_prompt"),
        answer(200, data(&[overflow])),
    ];
    let provider = Server::playing(answers).await.responses();
    for expected in [Finish::Length, Finish::Filtered, Finish::Complete] {
        assert_eq!(greet(&*provider).await.unwrap().0.finish, expected);
    }
    assert!(greet(&*provider).await.unwrap_err().to_string().ends_with("No. [invalid_prompt]"));
    assert!(greet(&*provider).await.unwrap_err().is_context_too_long());
}
