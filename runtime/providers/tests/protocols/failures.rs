//! Refusals, retries, silence and cancellation.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use axum::{body::Body, response::Response};
use demiurge_providers::{Message, Progress};
use futures::{StreamExt, stream};
use serde_json::{Map, json};
use tokio::sync::{Notify, oneshot};

use crate::server::*;

fn busy(retry_after: &str) -> Response {
    let mut response = answer(429, json!({"error": {"message": "Slow down."}}));
    response.headers_mut().insert("retry-after", retry_after.parse().unwrap());
    response
}

async fn complaint(response: Response) -> String {
    let server = Server::playing([response]).await;
    let error = greet(&*server.openai()).await.unwrap_err();
    assert_eq!(server.count(), 1, "{error}");
    format!("{error}")
}

#[tokio::test]
async fn a_refusal_shows_its_reason_and_not_the_key() {
    let error = json!({"message": format!("Incorrect API key provided: {KEY}.\u{1b}[2J"), "code": "invalid_api_key"});
    let said = complaint(answer(401, json!({"error": error}))).await;
    assert!(
        said.contains("(HTTP 401): Incorrect API key provided: [key].") && said.contains("invalid_api_key"),
        "{said}"
    );
    assert!(!said.contains(KEY) && !said.contains('\u{1b}'), "{said}");

    let long = complaint(answer(403, format!("{}{KEY}{}", "é".repeat(590), "é".repeat(9000)))).await;
    assert!(long.chars().count() < 700 && !long.contains("sk-test"), "{long}");
}

#[tokio::test]
async fn a_reason_is_found_in_each_shape_of_error() {
    let bodies = [
        answer(400, json!({"error": "No such model."})),
        answer(400, json!([{"error": {"code": 400, "message": "No such model."}}])),
        answer(404, json!({"detail": "No such model."})),
        answer(200, json!({"error": {"code": 400, "message": "No such model."}})),
        answer(200, "error: {\"code\":400,\"message\":\"No such model.\"}\n\n"),
    ];
    for body in bodies {
        let said = complaint(body).await;
        assert!(said.contains("): No such model."), "{said}");
    }
}

#[tokio::test]
async fn a_wrapped_error_shows_the_reason_inside_it() {
    let inner = json!({"error": {"message": "prompt is too long"}});
    let errors = [
        json!({"message": "Provider returned error", "metadata": {"raw": inner.to_string(), "provider_name": "Acme"}}),
        json!({"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}),
        json!({"message": inner.to_string(), "status": "INVALID_ARGUMENT"}),
        json!({"type": "request_fail", "upstream_error": inner}),
    ];
    for error in errors {
        for status in [400, 502, 200] {
            let server = Server::playing([answer(status, json!({"error": error}))]).await;
            let error = greet(&*server.openai()).await.unwrap_err();
            assert!(error.is_context_too_long() && error.to_string().contains(": prompt is too long"), "{error}");
        }
    }
}

#[tokio::test]
async fn keep_alives_count_as_life_but_not_for_ever() {
    let ticking = |tick: &'static str, count: usize| {
        let ticks = stream::repeat(tick.to_owned()).take(count).then(async |tick| {
            tokio::time::sleep(Duration::from_millis(20)).await;
            tick
        });
        let reply = data(&[delta(json!({"content": "ok"})), finish("stop")]);
        Response::new(Body::from_stream(ticks.chain(stream::iter([reply])).map(Ok::<_, Infallible>)))
    };
    let outcomes = [": PROCESSING\n\n", "\n", "data: {\"type\": \"ping\"}\n\n"].map(async |tick| {
        let server = Server::playing([ticking(tick, 75), ticking(tick, usize::MAX)]).await;
        let provider = server.custom("openai-chat", json!({"timeout_seconds": 1}));
        assert_eq!(greet(&*provider).await.unwrap().0.text, "ok");
        let error = greet(&*provider).await.unwrap_err().to_string();
        assert!(error.contains("only keep-alives for 10 s"), "{error}");
    });
    futures::future::join_all(outcomes).await;
}

#[tokio::test]
async fn a_web_page_is_not_taken_for_a_reply() {
    for body in ["<html>Sign in</html>", r#"{"status": "ok"}"#] {
        assert!(complaint(answer(200, body)).await.contains("check its base_url"));
    }
}

#[tokio::test]
async fn a_retry_waits_as_long_as_the_server_asks() {
    let in_three_seconds = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    let server = Server::playing([busy("1"), saying("ok")]).await;
    greet(&*server.openai()).await.unwrap();
    let waited = server.seen.lock().iter().map(|seen| seen.at).collect::<Vec<_>>();
    assert!(waited[1] - waited[0] >= Duration::from_secs(1));

    let date = in_three_seconds();
    greet(&*Server::playing([busy(&date), saying("ok")]).await.openai()).await.unwrap();
    assert!(SystemTime::now() >= httpdate::parse_http_date(&date).unwrap());
}

#[tokio::test]
async fn what_waiting_cannot_mend_is_not_retried() {
    assert!(complaint(busy("86400")).await.contains("asks to wait 86400 s"));
    let broke = json!({"error": {"message": "No credit.", "code": "insufficient_quota"}});
    assert!(complaint(answer(429, broke)).await.contains("No credit."));
}

#[tokio::test]
async fn retries_end_at_their_limit() {
    let server = Server::playing([busy("0"), busy("-1"), answer(503, "")]).await;
    let error = greet(&*server.custom("openai-chat", json!({"max_retries": 2}))).await.unwrap_err();
    assert!(error.to_string().ends_with("Service Unavailable (tried 3 times)"), "{error}");
}

#[tokio::test]
async fn half_a_reply_is_thrown_away_and_asked_for_again() {
    let half = data(&[delta(json!({"content": "Hal"}))]);
    let faulty = half.clone() + &data(&[json!({"error": {"message": "Upstream died."}})]);
    let server = Server::playing([answer(200, half), answer(200, faulty), saying("Whole")]).await;
    let (reply, draft) = greet(&*server.openai()).await.unwrap();
    assert_eq!((&*reply.text, &*draft), ("Whole", "Whole"));
}

#[tokio::test]
async fn silence_ends_at_the_timeout_and_names_the_setting() {
    for start in [String::new(), data(&[delta(json!({"content": "a"}))])] {
        let server = Server::playing([stalling(start, ())]).await;
        let error = greet(&*server.custom("openai-chat", json!({"timeout_seconds": 0.2}))).await.unwrap_err();
        assert!(error.to_string().contains("sent nothing for 0.2 s; providers.timeout_seconds"), "{error}");
    }
}

#[tokio::test]
async fn text_is_shown_as_it_arrives_and_a_dropped_call_closes_its_connection() {
    let (alive, closed) = oneshot::channel::<()>();
    let server = Server::playing([stalling(data(&[delta(json!({"content": "a"}))]), alive)]).await;
    let (provider, shown) = (server.openai(), Notify::new());
    let (messages, options, watch) = ([Message::user("hi")], Map::new(), |_: Progress| shown.notify_one());
    tokio::select! {
        outcome = provider.complete(request(&messages, &options), &watch) => panic!("{outcome:?}"),
        () = shown.notified() => {}
    }
    assert!(tokio::time::timeout(Duration::from_secs(60), closed).await.is_ok());
}

#[tokio::test]
async fn a_prompt_that_is_too_long_is_told_from_other_refusals() {
    let reasons = [
        ("This model's maximum context length is 8192 tokens.", true),
        ("prompt is too long: 210000 tokens > 200000 maximum", true),
        ("the request exceeds the available context size", true),
        ("Prompt exceeds max length", true),
        ("tokens in request more than max tokens allowed", true),
        ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)", true),
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens", true),
        ("Please reduce the length of the messages or completion", true),
        ("prompt token count of 9 exceeds the limit of 8", true),
        ("Current length is 9000 while limit is 8192", true),
        ("ThrottlingException: Too many tokens, please wait before trying again.", false),
        ("temperature is too high", false),
    ];
    for (message, expected) in reasons {
        let server = Server::playing([answer(400, json!({"error": {"message": message}}))]).await;
        assert_eq!(greet(&*server.openai()).await.unwrap_err().is_context_too_long(), expected, "{message}");
    }
}
