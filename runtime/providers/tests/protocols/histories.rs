//! What is sent of a history that failed turns, other providers and output slots have left.

use demiurge_providers::{Image, Message};
use serde_json::{Value, json};

use crate::server::*;

fn roles(body: &Value) -> String {
    body["messages"].as_array().unwrap().iter().map(|message| &message["role"].as_str().unwrap()[..1]).collect()
}

#[tokio::test]
async fn the_user_speaks_first_and_only_after_the_assistant() {
    let server = Server::playing([saying("ok")]).await;
    let messages = [
        Message::assistant("A slot's greeting."),
        Message::user("failed at once"),
        Message::user("failed after a tool"),
        calling(call("a", "f", "{}")),
        result("a", ""),
        Message::user("got an empty reply"),
        Message::assistant(" \n"),
        Message::user(""),
    ];
    send(&*server.openai(), &messages).await;
    let body = server.body(0);
    assert_eq!(roles(&body), "uauauatauau");
    let is_blank = |message: &&Value| message["content"].as_str().is_some_and(|text| text.trim().is_empty());
    assert_eq!(body["messages"].as_array().unwrap().iter().find(is_blank), None);
}

#[tokio::test]
async fn two_replies_stay_two_until_the_server_refuses_them() {
    let messages = [Message::user("hi"), Message::assistant("One."), Message::assistant("Two."), Message::user("and?")];
    for refused in [refusal(500, "Conversation roles must alternate"), refusal(400, "Bad request")] {
        let server = Server::playing([saying("ok"), refused, saying("ok"), saying("ok")]).await;
        let provider = server.openai();
        for _ in 0..3 {
            send(&*provider, &messages).await;
        }
        assert_eq!([0, 1, 2, 3].map(|index| roles(&server.body(index))), ["uaau", "uaau", "uau", "uau"]);
        assert_eq!(server.body(3)["messages"][1]["content"], "One.\n\nTwo.");
    }
}

#[tokio::test]
async fn text_beside_a_call_is_left_out_for_a_server_that_refuses_it() {
    let refused = refusal(400, "Assistant message must have either content or tool_calls, but not both.");
    let server = Server::playing([refused, saying("ok")]).await;
    let both = Message::Assistant { text: "Looking.".into(), tool_calls: vec![call("a", "f", "{}")], reasoning: None };
    send(&*server.openai(), &[Message::user("hi"), both, result("a", "A")]).await;
    assert_eq!(
        [0, 1].map(|index| server.body(index)["messages"][1]["content"].take()),
        [json!("Looking."), json!(null)]
    );
}

#[tokio::test]
async fn a_call_by_any_name_or_none_is_sent_back_under_a_valid_one() {
    let long = "x".repeat(200);
    for name in ["", "read file", "functions.read_file<|channel|>", "读", "7z", &long] {
        let server = Server::playing([saying("ok")]).await;
        send(&*server.openai(), &[Message::user("hi"), calling(call("a", name, "{")), result("a", "No such tool.")])
            .await;
        let body = server.body(0);
        let sent = body["messages"][1]["tool_calls"][0]["function"]["name"].as_str().unwrap();
        let is_plain = sent.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        assert!(is_plain && sent.len() <= 64 && sent.starts_with(char::is_alphabetic), "{sent}");
    }
}

#[tokio::test]
async fn call_ids_from_another_provider_are_made_valid_and_distinct() {
    let long = "c".repeat(90);
    let mut messages = vec![Message::user("hi")];
    for id in ["fn.f:0", "fn.f:0", &long] {
        messages.extend([calling(call(id, "f", "{}")), result(id, "1")]);
    }
    messages.push(Message::user("and?"));
    let ids = |body: Value, call: &str, result: &str| -> Vec<String> {
        let id = |at: usize, path| body["messages"][at].pointer(path).unwrap().as_str().unwrap().to_owned();
        let ids = [1, 3, 5].map(|at| (id(at, call), id(at + 1, result)));
        assert!(ids.iter().all(|(call, result)| call == result) && ids[0] != ids[1], "{ids:?}");
        ids.map(|(call, _)| call).into()
    };
    let of_chat = |body| ids(body, "/tool_calls/0/id", "/tool_call_id");
    let is_short = |id: &String| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());

    let refused = refusal(400, "Tool call id was fn.f:0 but must be a-z, A-Z, 0-9, with a length of 9.");
    let claude = answer(200, json!({"content": [], "stop_reason": "end_turn"}));
    let server = Server::playing([refused, saying("ok"), saying("ok"), claude]).await;
    for provider in [server.openai(), server.preset("mistral"), server.anthropic()] {
        send(&*provider, &messages).await;
    }
    assert!(of_chat(server.body(0)).iter().all(|id| id.len() <= 40));
    assert!(of_chat(server.body(1)).iter().chain(&of_chat(server.body(2))).all(is_short));
    assert!(ids(server.body(3), "/content/0/id", "/content/0/tool_use_id").iter().all(is_short));
}

#[tokio::test]
async fn one_refused_picture_hides_no_others_and_is_not_sent_again() {
    let picture = |bytes: &[u8]| Image { media_type: "image/png".into(), bytes: bytes.into() };
    let server = Server::answering(|_, body| match body.to_string() {
        body if body.contains("base64,YmFk") => refusal(400, "Could not process the request"),
        _ => saying("ok"),
    })
    .await;
    let images = vec![picture(b"one"), picture(b"bad"), picture(b"two"), picture(b"bad2")];
    let (provider, messages) = (server.openai(), [Message::User { text: "see".into(), images }]);
    send(&*provider, &messages).await;
    let count = server.count();
    send(&*provider, &messages).await;
    assert_eq!((server.count(), server.body(count - 1)), (count + 1, server.body(count)));

    let sent = server.body(count)["messages"][0]["content"].to_string();
    assert!(sent.contains("base64,b25l") && sent.contains("base64,dHdv"), "{sent}");
    assert_eq!(sent.matches("The provider refused it").count(), 2);
}
