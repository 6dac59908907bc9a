//! Embeddings, by the `/embeddings` route that OpenAI defined and most other servers offer.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Error, Failure, Progress, Refusal, Watch, connection::Connection, protocol::items, refusal};

/// The most texts in one request. Gemini takes 100, and a local server may stall on many more.
pub const EMBEDDING_BATCH: usize = 64;
const MOST_DIMENSIONS: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Embeddings {
    /// One for each of the leading texts, in their order.
    pub vectors: Vec<Vec<f64>>,
    /// `None` when the server reported none, as Gemini does.
    pub input_tokens: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Embedder {
    /// By model, the size of batch that a server took after it refused a larger one.
    batches: Mutex<HashMap<String, usize>>,
}

impl Embedder {
    pub async fn embed(
        &self,
        connection: &Connection,
        model: &str,
        texts: &[String],
        watch: &Watch<'_>,
    ) -> Result<Embeddings, Error> {
        connection.retrying(watch, || self.attempt(connection, model, texts, watch)).await
    }

    /// Halves the batch until the server takes it. A text that is too long thus ends up alone, and is refused alone.
    async fn attempt(
        &self,
        connection: &Connection,
        model: &str,
        texts: &[String],
        watch: &Watch<'_>,
    ) -> Result<Embeddings, Failure> {
        let mut size = self.batches.lock().get(model).copied().unwrap_or(EMBEDDING_BATCH).min(texts.len());
        let mut is_servers_limit = false;
        loop {
            // No `encoding_format` is named, since Gemini refuses `base64` and some proxies refuse `float`.
            let body = json!({"model": model, "input": &texts[..size]});
            let answer = connection.json(connection.url("/embeddings"), Some(body), connection.timeout).await;
            match answer.and_then(|answer| read(&answer, size)) {
                Err(Failure::Refused(refusal)) if size > 1 && may_be_size(&refusal) => {
                    is_servers_limit = refusal.is_about_content() && !refusal.is_overflow();
                    size /= 2;
                    let provider = &connection.provider;
                    watch(Progress::Adapting(&format!("provider `{provider}` refused a batch; {size} texts are sent")));
                }
                outcome => {
                    if is_servers_limit && outcome.is_ok() {
                        self.batches.lock().insert(model.into(), size);
                    }
                    return outcome;
                }
            }
        }
    }
}

/// LM Studio answers a batch that is too large with a bare 500.
fn may_be_size(refusal: &Refusal) -> bool {
    let signs = ["batch", "too many", "at most", "maximum", "per request", "larger than"];
    refusal.status == 500 || refusal.is_overflow() || refusal.is_about_content() && refusal.mentions(&signs)
}

fn read(answer: &Value, count: usize) -> Result<Embeddings, Failure> {
    if let Some(failure) = refusal::reported_failure(answer) {
        return Err(failure);
    }
    let malformed = |what: &str| Failure::Malformed(what.into());
    let data = items(&answer["data"]);
    if data.len() != count {
        return Err(malformed(&format!("{} embeddings for {count} texts", data.len())));
    }
    // Gemini leaves out an index of 0, and some servers leave out all or give 0 for each. Those keep their order.
    let mut ordered: Vec<_> = data.iter().map(|item| (item["index"].as_u64().unwrap_or(0), item)).collect();
    ordered.sort_by_key(|(index, _)| *index);
    let is_unnumbered = ordered.iter().all(|(index, _)| *index == 0);
    if !is_unnumbered && ordered.iter().zip(0_u64..).any(|((index, _), place)| *index != place) {
        return Err(malformed("embeddings whose indexes do not match the texts"));
    }
    let vectors: Option<Vec<_>> = ordered.iter().map(|(_, item)| vector(&item["embedding"])).collect();
    let vectors = vectors.ok_or_else(|| malformed("an embedding that is not a list of numbers"))?;
    if vectors.iter().any(|vector| vector.len() != vectors[0].len()) {
        return Err(malformed("embeddings of different lengths"));
    }
    let counts = ["prompt_tokens", "total_tokens"].into_iter().filter_map(|name| answer["usage"][name].as_u64());
    Ok(Embeddings { vectors, input_tokens: counts.max().filter(|tokens| *tokens > 0) })
}

/// A list of numbers, or little-endian floats of four bytes each in base64.
fn vector(embedding: &Value) -> Option<Vec<f64>> {
    let vector: Vec<f64> = match embedding {
        Value::String(text) => {
            let bytes = BASE64_STANDARD.decode(text).ok()?;
            let (words, []) = bytes.as_chunks::<4>() else { return None };
            words.iter().map(|word| f64::from(f32::from_le_bytes(*word))).collect()
        }
        numbers => items(numbers).iter().map(Value::as_f64).collect::<Option<_>>()?,
    };
    let is_sound = (1..=MOST_DIMENSIONS).contains(&vector.len()) && vector.iter().all(|number| number.is_finite());
    is_sound.then_some(vector)
}
