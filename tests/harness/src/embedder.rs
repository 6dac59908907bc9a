//! An OpenAI-compatible server of embeddings on loopback, for which texts with the same words are near each other.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use crate::{Home, Reply, Request, Server};

impl Home {
    /// Starts a server of vectors with this many dimensions, and makes it the home's `providers.embeddings`.
    pub fn embedder(&self, dimensions: usize) -> Server {
        self.embedder_with(move |request| embeddings(request, dimensions))
    }

    pub fn embedder_with(&self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let server = Server::new(answer);
        self.config(|config| {
            config["providers"]["custom"]["embedder"] = json!({"base_url": format!("{}/v1", server.url)});
            config["providers"]["embeddings"] = json!({"provider": "embedder", "model": "words"});
        });
        server
    }
}

/// The answer to a request for embeddings. Each text costs 10 tokens.
pub fn embeddings(request: &Request, dimensions: usize) -> Reply {
    let body = request.json();
    let texts = body["input"].as_array().expect("a request for embeddings has texts");
    let vectors = texts.iter().map(|text| vector(text.as_str().unwrap(), dimensions));
    let data: Value = vectors.enumerate().map(|(index, vector)| json!({"index": index, "embedding": vector})).collect();
    Reply::json(json!({"data": data, "usage": {"prompt_tokens": 10 * texts.len()}}))
}

/// The sum of a random vector for each different word, so that every dimension counts, as in a real model's.
fn vector(text: &str, dimensions: usize) -> Vec<i32> {
    let text = text.to_lowercase();
    let words: std::collections::BTreeSet<_> = text.split(|c: char| !c.is_alphanumeric()).collect();
    let mut sum = vec![0; dimensions];
    for word in words.into_iter().filter(|word| !word.is_empty()) {
        for (block, numbers) in sum.chunks_mut(8).enumerate() {
            let mut hasher = DefaultHasher::new();
            (word, block).hash(&mut hasher);
            numbers.iter_mut().zip(hasher.finish().to_le_bytes()).for_each(|(sum, byte)| *sum += i32::from(byte) - 128);
        }
    }
    sum
}
