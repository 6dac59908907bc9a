//! Which of a model's reasoning is sent back.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::response::Response;
use demiurge_providers::{Finish, Message, Provider, Request, ToolDefinition};
use serde_json::{Map, Value, json};

use crate::server::*;

fn blocks(body: &Value) -> Vec<&Value> {
    body["messages"].as_array().unwrap().iter().flat_map(|message| message["content"].as_array().unwrap()).collect()
}

fn thoughts(body: &Value) -> usize {
    blocks(body).iter().filter(|block| block["type"] == "thinking").count()
}

/// Signs each thinking block over the system message, the tools and every block before it, and refuses any other.
fn claude(_: &str, body: &Value) -> Response {
    let mut seal = DefaultHasher::new();
    (body["system"][0]["text"].to_string(), body["tools"].to_string()).hash(&mut seal);
    for block in blocks(body) {
        if block["type"] == "thinking" && block["signature"].as_str() != Some(&seal.finish().to_string()) {
            return refusal(400, "messages.1.content.0: Invalid `signature` in `thinking` block.");
        }
        [&block["text"], &block["content"], &block["input"], &block["signature"]].map(Value::to_string).hash(&mut seal);
    }
    let thinking = json!({"type": "thinking", "thinking": "", "signature": seal.finish().to_string()});
    answer(200, json!({"content": [thinking, {"type": "text", "text": "ok"}], "stop_reason": "end_turn"}))
}

/// Holds one more turn, and stores its reasoning as a session does.
async fn turn(provider: &dyn Provider, history: &mut Vec<Message>, system: &str, tools: &[ToolDefinition]) {
    history.push(Message::user(format!("turn {}", history.len())));
    let options = Map::new();
    let mut reply = provider.complete(Request { system, tools, ..request(history, &options) }, &|_| ()).await.unwrap();
    reply.reasoning = serde_json::from_str(&serde_json::to_string(&reply.reasoning).unwrap()).unwrap();
    history.push(replayed(reply));
}

#[tokio::test]
async fn claude_gets_back_just_the_thinking_whose_prefix_is_unchanged() {
    let server = Server::answering(claude).await;
    let (provider, mut history) = (server.anthropic(), Vec::new());
    let tools = [ToolDefinition::new("new", "", &json!({}))];
    for (system, tools) in
        [("A", &[][..]), ("A", &[]), ("B", &[]), ("B", &[]), ("A", &[]), ("A", &tools), ("A", &tools)]
    {
        turn(&*provider, &mut history, system, tools).await;
    }
    history.drain(..2);
    for _ in 0..2 {
        turn(&*provider, &mut history, "A", &tools).await;
    }
    let sent: Vec<_> = (0..server.count()).map(|index| thoughts(&server.body(index))).collect();
    assert_eq!(sent, [0, 1, 0, 1, 2, 0, 1, 0, 1], "no request is refused");
}

#[tokio::test]
async fn thinking_that_is_refused_is_left_out_from_then_on() {
    let server = Server::answering(claude).await;
    let mut history = Vec::new();
    turn(&*server.anthropic(), &mut history, "A", &[]).await;
    let Message::Assistant { reasoning, .. } = &mut history[1] else { unreachable!() };
    let mut stored = serde_json::to_value(&*reasoning).unwrap();
    stored["notes"][0]["signature"] = "of another account".into();
    *reasoning = serde_json::from_value(stored).unwrap();
    for _ in 0..3 {
        turn(&*server.anthropic(), &mut history, "A", &[]).await;
    }
    let sent: Vec<_> = (0..server.count()).map(|index| thoughts(&server.body(index))).collect();
    assert_eq!(sent, [0, 1, 0, 1, 2]);
}

#[tokio::test]
async fn thinking_stored_by_the_first_release_is_read_and_left_out() {
    let stored = json!({"provider": "local", "notes": [{"type": "thinking", "thinking": "", "signature": "S"}]});
    let reasoning = Some(serde_json::from_value(stored).unwrap());
    let earlier = Message::Assistant { text: String::new(), tool_calls: vec![call("a", "f", "{}")], reasoning };
    let server = Server::answering(claude).await;
    send(&*server.anthropic(), &[Message::user("hi"), earlier, result("a", "A")]).await;
    assert_eq!((server.count(), thoughts(&server.body(0))), (1, 0));
}

#[tokio::test]
async fn claudes_blocks_go_back_in_their_order() {
    let thinking = |n: u8| json!({"type": "thinking", "thinking": "", "signature": n.to_string()});
    let used = |id| json!({"type": "tool_use", "id": id, "name": "f", "input": {}});
    let text = |text| json!({"type": "text", "text": text});
    let redacted = json!({"type": "redacted_thinking", "data": "D"});
    let content = json!([thinking(1), text("一."), used("a"), redacted, thinking(2), text("Two."), used("b")]);
    let whole = || answer(200, json!({"content": content, "stop_reason": "tool_use"}));
    let server = Server::playing([whole(), whole()]).await;
    let reply = greet(&*server.anthropic()).await.unwrap().0;
    send(&*server.anthropic(), &[Message::user("hi"), replayed(reply), result("a", "A"), result("b", "B")]).await;
    assert_eq!(server.body(1)["messages"][1]["content"], content);
}

#[tokio::test]
async fn a_reply_that_was_refused_or_filtered_has_no_tool_calls() {
    let used = json!({"type": "tool_use", "id": "a", "name": "f", "input": {}});
    let refused = answer(200, json!({"content": [{"type": "text", "text": "Fir"}, used], "stop_reason": "refusal"}));
    let calling = delta(json!({"tool_calls": [{"id": "a", "function": {"name": "f"}}]}));
    let server = Server::playing([refused, completion(&[calling, finish("content_filter")])]).await;
    for provider in [server.anthropic(), server.openai()] {
        let reply = greet(&*provider).await.unwrap().0;
        assert_eq!((reply.finish, &*reply.text, reply.tool_calls.len()), (Finish::Filtered, "", 0));
    }
}

#[tokio::test]
async fn deepseek_gets_reasoning_with_every_message_and_others_only_beside_tool_calls() {
    let thinking = || completion(&[delta(json!({"reasoning_content": "Hm.", "content": "Hi."})), finish("stop")]);
    let demand = refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.");
    let server = Server::playing([thinking(), saying("ok"), thinking(), demand, saying("ok")]).await;
    for provider in [server.preset("deepseek"), server.openai()] {
        let reply = replayed(greet(&*provider).await.unwrap().0);
        send(&*provider, &[Message::user("hi"), reply, Message::assistant("A slot's."), Message::user("and?")]).await;
    }
    let sent = |index| [1, 2].map(|at| server.body(index)["messages"][at]["reasoning_content"].clone());
    assert_eq!([1, 3, 4].map(sent), [[json!("Hm."), json!(" ")], [json!(null), json!(null)], [json!(" "), json!(" ")]]);
}

#[tokio::test]
async fn gemini_is_told_which_calls_it_did_not_sign() {
    let server = Server::playing([saying("ok")]).await;
    send(&*server.preset("gemini"), &[Message::user("hi"), calling(call("a", "f", "{}")), result("a", "A")]).await;
    let extra = &server.body(0)["messages"][1]["tool_calls"][0]["extra_content"];
    assert_eq!(extra["google"]["thought_signature"], "skip_thought_signature_validator");
}

#[tokio::test]
async fn a_leading_think_block_is_neither_shown_nor_kept() {
    let pieces = ["<thi", "nk>Two and two.</th", "ink>\n\n", "Four."].map(|piece| delta(json!({"content": piece})));
    let server = Server::playing([completion(&[&pieces[..], &[finish("stop")]].concat())]).await;
    let (reply, draft) = greet(&*server.openai()).await.unwrap();
    assert_eq!((&*reply.text, &*draft, reply.reasoning), ("Four.", "Four.", None));
}
