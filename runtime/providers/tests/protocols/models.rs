//! A server's models, and their context windows.

use std::sync::atomic::{AtomicBool, Ordering};

use demiurge_providers::WindowSource;
use serde_json::{Value, json};

use crate::server::*;

async fn listing(models: Value) -> Server {
    Server::answering(move |path, _| match path {
        "/v1/models" => answer(200, json!({"data": models})),
        "/props" => answer(200, json!({"default_generation_settings": {"n_ctx": 8192}})),
        _ => answer(404, ""),
    })
    .await
}

#[tokio::test]
async fn the_window_is_found_where_each_server_lists_it_and_is_asked_for_once() {
    let fields = ["context_length", "context_window", "max_context_length", "max_model_len", "max_input_tokens"];
    let listed = fields.map(|field| json!([{"id": "other", field: 1}, {"id": "m", field: 8192}]));
    let llama_cpp = json!([{"id": "file.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131_072}}]);
    for models in listed.into_iter().chain([llama_cpp]) {
        let server = listing(models).await;
        let provider = server.openai();
        assert_eq!((provider.context_window("m", false).await.known, server.count()), (None, 0));
        assert_eq!(provider.context_window("m", true).await.known, Some((8192, WindowSource::Server)));
        let asked = server.count();
        assert_eq!(provider.context_window("m", true).await, provider.context_window("m", false).await);
        assert_eq!(server.count(), asked);
    }
}

#[tokio::test]
async fn the_table_serves_where_the_server_does_not_say() {
    let provider = listing(json!([{"id": "models/b"}, {"id": "a"}])).await.openai();
    assert_eq!(provider.models().await.unwrap(), ["a", "b"]);
    assert_eq!(provider.context_window("openai/GPT-4o-mini", true).await.known, Some((128_000, WindowSource::Table)));
    assert_eq!(provider.context_window("a", true).await.known, None);
}

#[tokio::test]
async fn ollamas_small_window_is_found_before_the_first_request_and_warned_of() {
    for (tokens, is_warned) in [(4096, true), (65_536, false)] {
        let loaded = AtomicBool::new(false);
        let server = Server::answering(move |path, _| match path {
            "/api/generate" => answer(200, json!({"done": !loaded.swap(true, Ordering::Relaxed)})),
            "/api/ps" if loaded.load(Ordering::Relaxed) => {
                answer(200, json!({"models": [{"name": "m:latest", "context_length": tokens}]}))
            }
            "/api/ps" => answer(200, json!({"models": []})),
            _ => answer(404, ""),
        })
        .await;
        let window = server.preset("ollama").context_window("m", false).await;
        assert_eq!(window.known, Some((tokens, WindowSource::Server)));
        assert_eq!(window.warning.is_some_and(|warning| warning.contains("OLLAMA_CONTEXT_LENGTH")), is_warned);
    }
}
