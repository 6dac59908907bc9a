//! What compatible servers really send.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use demiurge_providers::Reply;
use serde_json::{Value, json};

use crate::server::*;

async fn heard(response: Response) -> Reply {
    greet(&*Server::playing([response]).await.openai()).await.unwrap().0
}

#[tokio::test]
async fn every_framing_of_a_stream_gives_the_same_text() {
    let clean = data(&[delta(json!({"content": "你好"})), delta(json!({"content": "!"})), finish("stop")]);
    let framings = [
        clean.clone(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("data: ", "data:"),
        clean.replace("\n\n", "\n") + "data: [DONE]",
        clean.trim_end().to_owned(),
        format!("\n\n: PROCESSING\n\ndata: ping\n\nid: 1\nnovel: x\n{clean}data: [DONE]\n\ndata: {{junk"),
        data(&[json!({"choices": [], "prompt_filter_results": []}), json!({"choices": null, "error": null})]) + &clean,
        data(&[delta(json!({"content": [{"type": "text", "text": "你好!"}]}))]) + "data: [DONE]\n\n",
        format!("\n{:#}", json!({"choices": [{"message": {"content": "你好!", "tool_calls": null}}]})),
    ];
    for framing in framings {
        let bytes = framing.clone().into_bytes().into_iter().map(|byte| Ok::<_, Infallible>(vec![byte]));
        assert_eq!(
            heard(Response::new(Body::from_stream(futures::stream::iter(bytes)))).await.text,
            "你好!",
            "{framing}"
        );
        assert_eq!(heard(answer(200, &framing)).await.text, "你好!", "{framing}");
    }
}

#[tokio::test]
async fn every_shape_of_tool_call_gives_the_same_two_calls() {
    let piece = |index: Value, id: Value, name: Value, arguments: Value| {
        delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    let (one, two) = (r#"{"n":1}"#, r#"{"n":2}"#);
    let shapes = [
        ("no index", json!([[null, "a", "f", one], [null, "b", "f", two]])),
        ("one index for all", json!([[0, "a", "f", one], [0, "b", "f", "{\"n\""], [0, null, null, ":2}"]])),
        ("no index or id", json!([[null, "", "f", one], [null, "", "f", two]])),
        ("one id for all", json!([[0, "a", "f", one], [1, "a", "f", two]])),
        (
            "repeated id and name",
            json!([[1, "a", "f", "{\"n\""], [1, "a", "f", ":1}"], [2, "b", "f", two], [2, "", "", ""]]),
        ),
        ("a new id for each piece", json!([[0, "a", "f", "{\"n\""], [0, "x", null, ":1}"], [1, "b", "f", two]])),
        ("objects for arguments", json!([[0, "a", "f", {"n": 1}], [1, "b", "f", {"n": 2}]])),
        ("an empty object first", json!([[0, "a", "f", "{}"], [0, null, null, one], [1, "b", "f", two]])),
    ];
    for (shape, pieces) in shapes {
        let pieces =
            pieces.as_array().unwrap().iter().map(|p| piece(p[0].clone(), p[1].clone(), p[2].clone(), p[3].clone()));
        let calls = heard(completion(&pieces.chain([finish("stop")]).collect::<Vec<_>>())).await.tool_calls;
        let made: Vec<_> = calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(made, [("f", one), ("f", two)], "{shape}");
        assert!(!calls[0].id.is_empty() && calls[0].id != calls[1].id, "{shape}");
    }
}

#[tokio::test]
async fn usage_is_found_where_other_providers_put_it() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 5});
    let last = json!({"choices": [{"delta": {}, "finish_reason": "stop", "usage": usage}], "usage": null});
    assert_eq!(heard(completion(&[last])).await.usage.map(|usage| usage.cache_read_tokens), Some(5));
    assert_eq!(heard(saying("ok")).await.usage, None);
}

#[tokio::test]
async fn a_server_that_refuses_stream_options_is_asked_without_them_from_then_on() {
    let refusal =
        answer(422, json!({"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]}));
    let server = Server::playing([refusal, saying("1"), saying("2")]).await;
    let provider = server.openai();
    for expected in ["1", "2"] {
        assert_eq!(greet(&*provider).await.unwrap().0.text, expected);
    }
    assert_eq!([0, 1, 2].map(|index| server.body(index).get("stream_options").is_some()), [true, false, false]);
}

#[tokio::test]
async fn a_finished_reply_counts_though_its_stream_stays_open() {
    let server = Server::playing([stalling(data(&[delta(json!({"content": "ok"})), finish("stop")]), ())]).await;
    assert_eq!(greet(&*server.openai()).await.unwrap().0.text, "ok");
}
