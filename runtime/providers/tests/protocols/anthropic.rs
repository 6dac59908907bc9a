//! Messages, as Anthropic documents it.

use axum::response::Response;
use demiurge_providers::{Finish, Message, Request, ToolDefinition, Usage};
use serde_json::{Map, Value, json};

use crate::server::*;

fn events(events: &[Value]) -> Response {
    let framed = events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    answer(200, framed.collect::<String>())
}

fn whole(text: &str) -> Response {
    answer(200, json!({"type": "message", "content": [{"type": "text", "text": text}], "stop_reason": "max_tokens"}))
}

#[tokio::test]
async fn a_conversation_is_sent_with_its_tools_images_options_and_cache_breakpoints() {
    let server = Server::playing([whole("ok")]).await;
    let tool_calls = vec![call("a", "look", r#"{"at": 1}"#), call("b", "look", "[]")];
    let messages = [
        Message::User { text: "see".into(), images: vec![picture()] },
        Message::Assistant { text: " ".into(), tool_calls, reasoning: None },
        result("a", "A"),
        Message::Tool { call_id: "b".into(), name: "look".into(), text: String::new(), is_error: true, images: vec![] },
        Message::assistant(""),
        Message::user("and?"),
    ];
    let (options, tools) = (json!({"max_tokens": 50}), [ToolDefinition::new("look", "Looks.", &json!({}))]);
    let request = Request {
        system: "Soul.",
        turn_system: "Now.",
        tools: &tools,
        ..request(&messages, options.as_object().unwrap())
    };
    let reply = server.anthropic().complete(request, &|_| ()).await.unwrap();
    assert_eq!((&*reply.text, reply.finish), ("ok", Finish::Length));

    let cached = json!({"type": "ephemeral"});
    let expected = json!({
        "model": "m",
        "system": [{"type": "text", "text": "Soul.", "cache_control": cached}, {"type": "text", "text": "Now."}],
        "messages": [
            {"role": "user", "content": [
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}},
                {"type": "text", "text": "see"},
            ]},
            {"role": "assistant", "content": [
                {"type": "tool_use", "id": "a", "name": "look", "input": {"at": 1}},
                {"type": "tool_use", "id": "b", "name": "look", "input": {}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "A"}], "is_error": false},
                {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "(no output)"}], "is_error": true},
            ]},
            {"role": "assistant", "content": [{"type": "text", "text": "(No reply is recorded here.)"}]},
            {"role": "user", "content": [{"type": "text", "text": "and?", "cache_control": cached}]},
        ],
        "tools": [{"name": "look", "description": "Looks.", "input_schema": {"type": "object", "properties": {}}}],
        "stream": true,
        "max_tokens": 50,
    });
    assert_eq!(server.body(0), expected);
    let seen = &server.seen.lock()[0];
    assert_eq!(seen.path, "/v1/messages");
    assert_eq!([&seen.headers["x-api-key"], &seen.headers["anthropic-version"]], [KEY, "2023-06-01"]);
}

#[tokio::test]
async fn a_stream_is_put_together_and_its_thinking_is_sent_back() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let more = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let usage = json!({"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1});
    let stream = events(&[
        json!({"type": "message_start", "message": {"content": [], "stop_reason": null, "usage": usage}}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        more(0, json!({"type": "thinking_delta", "thinking": "Hm."})),
        more(0, json!({"type": "signature_delta", "signature": "S"})),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "ping"}),
        start(1, json!({"type": "text", "text": ""})),
        more(1, json!({"type": "text_delta", "text": "Looking."})),
        start(2, json!({"type": "tool_use", "id": "t1", "name": "f", "input": {}})),
        more(2, json!({"type": "input_json_delta", "partial_json": "{\"x\""})),
        more(2, json!({"type": "input_json_delta", "partial_json": ": 1}"})),
        start(3, json!({"type": "tool_use", "id": "t2", "name": "g", "input": {}})),
        more(3, json!({"type": "input_json_delta", "partial_json": ""})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 42}}),
        json!({"type": "message_stop"}),
    ]);
    let server = Server::playing([stream, whole("ok")]).await;
    let (reply, draft) = greet(&*server.anthropic()).await.unwrap();
    assert_eq!((&*reply.text, &*draft), ("Looking.", "Looking."));
    assert_eq!(reply.tool_calls, [call("t1", "f", r#"{"x": 1}"#), call("t2", "g", "{}")]);
    assert_eq!(
        reply.usage,
        Some(Usage { input_tokens: 123, output_tokens: 42, cache_read_tokens: 100, cache_write_tokens: 20 })
    );

    let messages = [Message::user("hi"), replayed(reply), result("t1", "1"), result("t2", "2")];
    server.anthropic().complete(request(&messages, &Map::new()), &|_| ()).await.unwrap();
    assert_eq!(
        server.body(1)["messages"][1]["content"][0],
        json!({"type": "thinking", "thinking": "Hm.", "signature": "S"})
    );
}

#[tokio::test]
async fn an_overload_is_retried_before_or_during_the_stream() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let server = Server::playing([answer(529, &overloaded), events(&[overloaded]), whole("ok")]).await;
    assert_eq!(greet(&*server.anthropic()).await.unwrap().0.text, "ok");
}

#[tokio::test]
async fn max_tokens_leaves_room_for_thinking_unless_the_server_refuses_that_much() {
    let too_many = refusal(400, "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens");
    let server = Server::playing([too_many, whole("ok"), whole("ok")]).await;
    greet(&*server.anthropic()).await.unwrap();
    let options = json!({"thinking": {"type": "enabled", "budget_tokens": 40_000}});
    server.anthropic().complete(request(&[Message::user("hi")], options.as_object().unwrap()), &|_| ()).await.unwrap();
    assert_eq!([0, 1, 2].map(|index| server.body(index)["max_tokens"].clone()), [32_000, 8192, 48_192]);
}

#[tokio::test]
async fn a_null_cache_control_turns_caching_off() {
    let server = Server::playing([whole("ok")]).await;
    let options = json!({"cache_control": null});
    server.anthropic().complete(request(&[Message::user("hi")], options.as_object().unwrap()), &|_| ()).await.unwrap();
    assert!(!server.body(0).to_string().contains("cache_control"));
}

#[tokio::test]
async fn each_way_of_writing_the_base_url_finds_the_endpoint() {
    let routes =
        [("", "/v1/messages"), ("/anthropic/", "/anthropic/v1/messages"), ("/v2/messages?x=1", "/v2/messages?x=1")];
    for (base, expected) in routes {
        let server = Server::playing([whole("ok")]).await;
        greet(&*provider("minimax", json!({"builtin": {"minimax": {"base_url": server.url.clone() + base}}})))
            .await
            .unwrap();
        assert_eq!(server.seen.lock()[0].path, expected);
    }
}
