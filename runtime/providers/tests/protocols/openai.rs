//! Chat Completions, as OpenAI documents it.

use demiurge_providers::{Finish, Message, Request, ToolDefinition, Usage};
use serde_json::{Map, json};

use crate::server::*;

#[tokio::test]
async fn a_conversation_is_sent_with_its_tools_images_and_options() {
    let server = Server::playing([saying("ok")]).await;
    let tool_calls = vec![call("a", "look", r#"{"at": 1}"#), call("b", "look", "{broken")];
    let shown = Message::Tool {
        call_id: "a".into(),
        name: "look".into(),
        text: "A".into(),
        is_error: false,
        images: vec![picture()],
    };
    let messages = [
        Message::User { text: "see".into(), images: vec![picture()] },
        Message::Assistant { text: String::new(), tool_calls, reasoning: None },
        shown,
        result("b", "B"),
    ];
    let options = json!({"temperature": 0.2, "model": "other", "messages": []});
    let tools = [ToolDefinition::new("look", "Looks.", &json!({}))];
    let request = Request {
        system: "Soul.",
        turn_system: "Now.",
        tools: &tools,
        ..request(&messages, options.as_object().unwrap())
    };
    server.openai().complete(request, &|_| ()).await.unwrap();

    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}});
    let called =
        |id, arguments| json!({"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}});
    let parameters = json!({"type": "object", "properties": {}});
    let expected = json!({
        "model": "m",
        "messages": [
            {"role": "system", "content": "Soul.\n\nNow."},
            {"role": "user", "content": [{"type": "text", "text": "see"}, image]},
            {"role": "assistant", "content": null, "tool_calls": [called("a", r#"{"at": 1}"#), called("b", "{}")]},
            {"role": "tool", "content": "A", "tool_call_id": "a"},
            {"role": "tool", "content": "B", "tool_call_id": "b"},
            {"role": "assistant", "content": "(The tools also returned pictures.)"},
            {"role": "user", "content": [{"type": "text", "text": "Images from the tool results above."}, image]},
        ],
        "tools": [{"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": parameters}}],
        "stream": true,
        "stream_options": {"include_usage": true},
        "temperature": 0.2,
    });
    assert_eq!(server.body(0), expected);
    let seen = &server.seen.lock()[0];
    assert_eq!(seen.path, "/v1/chat/completions");
    assert_eq!(seen.headers["authorization"], format!("Bearer {KEY}"));
}

#[tokio::test]
async fn text_interleaved_calls_and_usage_are_put_together() {
    let piece = |call| delta(json!({"tool_calls": [call]}));
    let usage = json!({"prompt_tokens": 90, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 64}});
    let server = Server::playing([completion(&[
        delta(json!({"role": "assistant", "content": "", "refusal": null})),
        delta(json!({"content": "One "})),
        delta(json!({"content": "moment."})),
        piece(json!({"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": ""}})),
        piece(json!({"index": 1, "id": "b", "type": "function", "function": {"name": "g", "arguments": ""}})),
        piece(json!({"index": 0, "function": {"arguments": "{\"x\":"}})),
        piece(json!({"index": 0, "function": {"arguments": "{}}"}})),
        finish("tool_calls"),
        json!({"choices": [], "usage": usage}),
    ])])
    .await;
    let (reply, draft) = greet(&*server.openai()).await.unwrap();
    assert_eq!((&*reply.text, &*draft), ("One moment.", "One moment."));
    assert_eq!(reply.tool_calls, [call("a", "f", r#"{"x":{}}"#), call("b", "g", "{}")]);
    assert_eq!(
        reply.usage,
        Some(Usage { input_tokens: 90, output_tokens: 7, cache_read_tokens: 64, cache_write_tokens: 0 })
    );
}

#[tokio::test]
async fn a_cut_or_filtered_reply_says_so() {
    let server = Server::playing([completion(&[finish("length")]), completion(&[finish("content_filter")])]).await;
    for expected in [Finish::Length, Finish::Filtered] {
        assert_eq!(greet(&*server.openai()).await.unwrap().0.finish, expected);
    }
}

#[tokio::test]
async fn a_thinking_models_notes_go_back_to_that_provider_alone() {
    let signature = json!({"google": {"thought_signature": "S"}});
    let thought = |text| {
        delta(
            json!({"reasoning_content": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]}),
        )
    };
    let calling = delta(json!({"tool_calls": [{"id": "a", "function": {"name": "f"}, "extra_content": signature}]}));
    let thinking = completion(&[thought("Let me "), thought("look."), calling, finish("tool_calls")]);
    let server = Server::playing([thinking, saying("ok"), saying("ok")]).await;
    let (reply, draft) = greet(&*server.openai()).await.unwrap();
    assert_eq!(draft, "");

    let (messages, options) = ([Message::user("hi"), replayed(reply), result("a", "A")], Map::new());
    server.openai().complete(request(&messages, &options), &|_| ()).await.unwrap();
    let sent = &server.body(1)["messages"][1];
    assert_eq!(sent["reasoning_content"], "Let me look.");
    assert_eq!(sent["reasoning_details"], json!([{"type": "reasoning.text", "index": 0, "text": "Let me look."}]));
    assert_eq!(sent["tool_calls"][0]["extra_content"], signature);

    let other = provider("openai", json!({"builtin": {"openai": {"base_url": server.url}}}));
    other.complete(request(&messages, &options), &|_| ()).await.unwrap();
    assert!(!server.body(2).to_string().contains("look."));
}

#[tokio::test]
async fn presets_ask_for_caching_in_their_own_way() {
    let server = Server::playing([saying("ok"), saying("ok")]).await;
    let (messages, options) = ([Message::user("hi")], json!({"max_tokens": 9}));
    let request =
        Request { model: "anthropic/claude", cache_key: "s1", ..request(&messages, options.as_object().unwrap()) };
    for id in ["openai", "openrouter"] {
        provider(id, json!({"builtin": {id: {"base_url": server.url}}})).complete(request, &|_| ()).await.unwrap();
    }
    let (openai, openrouter) = (server.body(0), server.body(1));
    assert_eq!((&openai["prompt_cache_key"], &openai["max_completion_tokens"]), (&json!("s1"), &json!(9)));
    assert_eq!((&openrouter["cache_control"], &openrouter["max_tokens"]), (&json!({"type": "ephemeral"}), &json!(9)));
    assert_eq!((openai.get("max_tokens"), openrouter.get("prompt_cache_key")), (None, None));
}

#[tokio::test]
async fn calls_share_connections() {
    let server = Server::playing((0..20).map(|_| saying("ok"))).await;
    let provider = server.openai();
    for _ in 0..20 {
        greet(&*provider).await.unwrap();
    }
    let peers: std::collections::HashSet<_> = server.seen.lock().iter().map(|seen| seen.peer).collect();
    assert!(peers.len() < 10, "{} connections", peers.len());
}
