//! Embeddings, as OpenAI, Gemini, DashScope and llama.cpp answer and refuse them.

use base64::{Engine, prelude::BASE64_STANDARD};
use demiurge_providers::{Embeddings, Error, Fake, Overrides, Provider};
use demiurge_surface::manifest::ModelSettings;
use serde_json::{Value, json};

use crate::server::*;

async fn embed(provider: &dyn Provider, texts: &[&str]) -> Result<Embeddings, Error> {
    provider.embed("e", &texts.iter().map(|&text| text.into()).collect::<Vec<_>>(), &|_| ()).await
}

/// The length of each text, as its vector.
fn lengths(body: &Value) -> axum::response::Response {
    let texts = body["input"].as_array().unwrap().iter().enumerate();
    let data = texts.map(|(index, text)| json!({"index": index, "embedding": [text.as_str().unwrap().len()]}));
    answer(200, json!({"data": data.collect::<Value>()}))
}

#[tokio::test]
async fn vectors_come_in_the_order_of_the_texts_however_they_are_numbered_or_written() {
    let packed = BASE64_STANDARD.encode(2.0_f32.to_le_bytes());
    let shapes = [
        json!([{"index": 1, "embedding": [2.0]}, {"index": 0, "embedding": [0.1]}]),
        json!([{"embedding": [0.1]}, {"index": 1, "embedding": packed}]),
        json!([{"embedding": [0.1]}, {"embedding": [2]}]),
    ];
    let server =
        Server::playing(shapes.map(|data| answer(200, json!({"data": data, "usage": {"total_tokens": 7}})))).await;
    for provider in [server.openai(), server.responses(), server.preset("gemini")] {
        let expected = Embeddings { vectors: vec![vec![0.1], vec![2.0]], input_tokens: Some(7) };
        assert_eq!(embed(&*provider, &["a", "b"]).await.unwrap(), expected);
    }
    assert_eq!(server.body(0), json!({"model": "e", "input": ["a", "b"]}));
    assert_eq!(server.seen.lock()[0].path, "/v1/embeddings");
}

#[tokio::test]
async fn an_answer_that_does_not_match_the_texts_is_an_error() {
    let shapes = [
        (json!([{"index": 0, "embedding": [1]}]), "1 embeddings for 2 texts"),
        (json!([{"index": 1, "embedding": [1]}, {"index": 1, "embedding": [1]}]), "indexes"),
        (json!([{"embedding": [1]}, {"embedding": [1, 2]}]), "different lengths"),
        (json!([{"embedding": [1]}, {"embedding": [null]}]), "not a list of numbers"),
        (json!([{"embedding": [1]}, {"embedding": "AAA="}]), "not a list of numbers"),
    ];
    for (data, cause) in shapes {
        let server = Server::playing([answer(200, json!({"data": data}))]).await;
        let error = embed(&*server.openai(), &["a", "b"]).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_batch_shrinks_to_what_the_server_takes_and_stays_so() {
    let server = Server::answering(|_, body| match body["input"].as_array().unwrap().len() {
        ..=10 => lengths(body),
        _ => refusal(400, "batch size is invalid, it should not be larger than 10."),
    })
    .await;
    let provider = server.openai();
    for requests in [4, 5] {
        assert_eq!(embed(&*provider, &["a"; 100]).await.unwrap().vectors.len(), 8);
        assert_eq!(server.count(), requests);
    }
}

#[tokio::test]
async fn a_text_that_is_too_long_is_refused_alone_and_not_tried_again() {
    let server = Server::answering(|_, body| match body.to_string().contains("long") {
        true => refusal(500, "input (702 tokens) is too large to process. increase the physical batch size"),
        false => lengths(body),
    })
    .await;
    let provider = server.openai();
    assert_eq!(embed(&*provider, &["a", "bb", "long", "c"]).await.unwrap().vectors, [[1.0], [2.0]]);
    assert!(embed(&*provider, &["long", "c"]).await.unwrap_err().is_context_too_long());
    assert_eq!(server.count(), 4);
    assert_eq!(embed(&*provider, &["a"; 4]).await.unwrap().vectors.len(), 4);
}

#[tokio::test]
async fn a_provider_without_embeddings_says_how_to_name_another() {
    let server = Server::playing([]).await;
    let error = embed(&*server.anthropic(), &["a"]).await.unwrap_err().to_string();
    assert!(error.contains("providers.embeddings") && server.count() == 0, "{error}");

    let chosen = |provider: &str, settings: Value, named: Option<&str>| {
        let flags = Overrides { provider: Some(provider.into()), model: Some("m".into()), fake_script: None };
        let providers = providers(settings, flags);
        let model = providers.embedding_model(&providers.model(&ModelSettings::default()).unwrap(), named);
        model.map_or_else(|error| error.to_string(), |model| format!("{} {}", model.provider_id, model.name))
    };
    assert!(chosen("deepseek", json!({}), None).contains("providers.embeddings"));
    assert_eq!(chosen("openai", json!({}), None), "openai text-embedding-3-small");
    assert_eq!(chosen("anthropic", json!({"embeddings": {"provider": "Mistral"}}), None), "mistral mistral-embed");
    let set = json!({"embeddings": {"provider": "ollama", "model": "set"}});
    assert_eq!(chosen("anthropic", set.clone(), None), "ollama set");
    assert_eq!(chosen("anthropic", set, Some("named")), "ollama named");
}

#[tokio::test]
async fn the_fake_provider_puts_texts_with_the_same_words_near_each_other() {
    let vectors = embed(&Fake::default(), &["Feed the cat", "cat, feed!", "rent is due"]).await.unwrap().vectors;
    let cosine = |other: usize| vectors[0].iter().zip(&vectors[other]).map(|(a, b)| a * b).sum::<f64>();
    assert!(cosine(1) > 0.8 && cosine(2) < 0.4);
}
