//! `ctx.model`. The provider, the budget and the check of an answer against its schema are behind [`ModelHost`].

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use demiurge_grants::{Capability, Name};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_sandbox::wit::{model_call, model_embed};
use demiurge_surface::policy::cite_limit;
use serde::Serialize;
use serde_json::{Map, Value};

use super::turn::{TokenUsage, TurnHost};
use crate::answer_schema::AnswerSchema;
use crate::error::HostError;
use crate::guest::{Guest, brief, parse};
use crate::script::{Script, double};
use crate::view::{Row, View, row};

const MOST_TEXTS: usize = 2048;

pub(super) fn rows<H: ModelHost + ?Sized>() -> Vec<Row> {
    vec![
        row!(H, model_call, Model).granted_by(Name::ModelCall),
        row!(H, model_embed, Model).granted_by(Name::ModelEmbed),
    ]
}

/// The futures are dropped if the guest cancels them or ends first.
#[async_trait]
pub trait ModelHost: TurnHost {
    async fn complete(&self, request: CompletionRequest) -> Result<Completion, HostError>;

    /// A vector for each text, in their order. There is at least one text.
    async fn embed(&self, texts: Vec<String>, model: Option<String>) -> Result<Vec<Vec<f64>>, HostError>;
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CompletionRequest {
    pub prompt: String,
    pub system: Option<String>,
    /// A JSON object, which may yet be no valid schema.
    pub schema: Option<Value>,
    /// `None` is the turn's own.
    pub model: Option<String>,
    pub max_tokens: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    pub text: String,
    /// The answer's value, if the request has a schema.
    pub data: Option<Value>,
    pub usage: TokenUsage,
}

impl<H: ModelHost + ?Sized> model_call::Host for View<'_, H> {
    async fn start(&mut self, request: model_call::Request) -> Answer<u32> {
        let model_call::Request { prompt, system, schema, model, max_tokens } = request;
        let (host, clock) = (self.host()?, self.clock());
        model.as_deref().map_or(Ok(()), check_name)?;
        need_model(&self.guest, model.as_deref(), &host.model_name())?;
        if prompt.trim().is_empty() {
            return Err(RefusalKind::Invalid.because("the prompt is empty"));
        }
        let bytes = admit(&self.guest, system.iter().chain(&schema).chain([&prompt]))?;
        let schema = schema.map(|schema| parse::<Map<_, _>>(&schema, "the schema").map(Value::Object)).transpose()?;
        let request = CompletionRequest { prompt, system, schema, model, max_tokens };
        self.start_operation(bytes, |answer: &model_call::Completion| 2 * answer.text.len(), async move {
            let _paused = clock.pause();
            let Completion { text, data, usage } = host.complete(request).await?;
            Ok(model_call::Completion { text, data: data.map(|data| data.to_string()), usage: usage.into() })
        })
    }

    async fn finish(&mut self, operation: u32) -> Answer<model_call::Completion> {
        self.instance.finish(operation).await
    }
}

impl<H: ModelHost + ?Sized> model_embed::Host for View<'_, H> {
    async fn start(&mut self, texts: Vec<String>, model: Option<String>) -> Answer<u32> {
        let guest = &self.guest;
        match (&model, Capability::bare(Name::ModelEmbed)) {
            (Some(name), _) => check_name(name).and_then(|()| guest.need(Name::ModelEmbed, name))?,
            (None, any) if guest.component.grants().allows(&any) => guest.used_named(any),
            (None, any) => return Err(guest.lacks(any, Name::ModelEmbed.as_str())),
        }
        if texts.len() > MOST_TEXTS {
            return Err(RefusalKind::Failed.because(format!("one request can embed at most {MOST_TEXTS} texts")));
        }
        let (bytes, host, clock) = (admit(guest, texts.iter())?, self.host()?, self.clock());
        self.start_operation(bytes, |packed: &Vec<Vec<u8>>| packed.iter().map(Vec::len).sum(), async move {
            let _paused = clock.pause();
            let vectors = if texts.is_empty() { Vec::new() } else { host.embed(texts, model).await? };
            let pack = |vector: Vec<f64>| vector.into_iter().flat_map(f64::to_le_bytes).collect::<Vec<u8>>();
            Ok(vectors.into_iter().map(pack).collect())
        })
    }

    async fn finish(&mut self, operation: u32) -> Answer<Vec<Vec<u8>>> {
        self.instance.finish(operation).await
    }
}

pub(super) fn check_name(name: &str) -> Answer<()> {
    if name.trim().is_empty() || brief(name) != name || name.contains(char::is_control) {
        return Err(RefusalKind::Invalid.because(format!("{:?} is not the name of a model", brief(name))));
    }
    Ok(())
}

/// Bare `model.call` opens the turn's own model, whatever its name is.
fn need_model(guest: &Guest, asked: Option<&str>, own: &str) -> Answer<()> {
    let (name, bare, grants) = (asked.unwrap_or(own), Capability::bare(Name::ModelCall), guest.component.grants());
    if name == own && grants.allows(&bare) {
        guest.used(bare, name);
        Ok(())
    } else if asked.is_none() && !grants.allows(&Capability::named(Name::ModelCall, name)) {
        Err(guest.lacks(bare, name))
    } else {
        guest.need(Name::ModelCall, name)
    }
}

/// Counts one request, and gives its size.
fn admit<'a>(guest: &Guest, texts: impl Iterator<Item = &'a String>) -> Answer<usize> {
    let (bytes, limit) = (texts.map(String::len).sum::<usize>(), guest.services.limits.call_context);
    if bytes > limit.bytes() {
        return Err(RefusalKind::Failed
            .because(format!("a model can be given at most {limit} ({})", cite_limit("call_context"))));
    }
    // A call's clock stands still while a model answers, so this is what ends a loop of requests.
    let most = guest.services.limits.call_model_requests;
    if guest.model_requests.fetch_add(1, Ordering::Relaxed) >= most {
        let why =
            format!("one call may make at most {most} requests to models ({})", cite_limit("call_model_requests"));
        return Err(RefusalKind::Failed.because(why));
    }
    Ok(bytes)
}

double! {
    given {
        /// What `ctx.model.complete` answers, as text or as JSON. They are given in turn, and the last one again.
        completions: Vec<Value>,
        /// Vectors for `ctx.model.embed`. A text gets that of the longest key which it contains, so `""` is for all others.
        embeddings: BTreeMap<String, Vec<f64>>,
    }
    noted {
        model_calls: Vec<CompletionRequest>,
        /// Each text that it asked a vector for.
        embedded: Vec<String>,
    }
}

#[async_trait]
impl ModelHost for Script {
    async fn complete(&self, request: CompletionRequest) -> Result<Completion, HostError> {
        let earlier = {
            let calls = &mut self.noted.lock().model.model_calls;
            calls.push(request.clone());
            calls.len() - 1
        };
        let answers = &self.given.model.completions;
        let text = match answers.get(earlier).or(answers.last()) {
            Some(Value::String(text)) => text.clone(),
            Some(data) => data.to_string(),
            None => return Err(HostError::Failed(self.unscripted("`ctx.model.complete`".into(), "completions"))),
        };
        let data = request.schema.map(|schema| fitting(&text, &schema)).transpose()?;
        Ok(Completion { text, data, ..Completion::default() })
    }

    async fn embed(&self, texts: Vec<String>, _model: Option<String>) -> Result<Vec<Vec<f64>>, HostError> {
        self.noted.lock().model.embedded.extend(texts.iter().cloned());
        let vector = |text: &String| {
            let fitting = self.given.model.embeddings.iter().filter(|(part, _)| text.contains(part.as_str()));
            let missing = || HostError::Failed(self.unscripted(format!("the text {:?}", brief(text)), "embeddings"));
            fitting.max_by_key(|(part, _)| part.len()).map(|(_, vector)| vector.clone()).ok_or_else(missing)
        };
        texts.iter().map(vector).collect()
    }
}

/// A scripted answer that does not fit is an error for the slot, as a real one is.
fn fitting(text: &str, schema: &Value) -> Result<Value, HostError> {
    let data = AnswerSchema::new(schema)?.read(text);
    data.map_err(|misfit| HostError::Failed(format!("the model's answer does not fit the schema: {misfit}")))
}
