//! `ctx.model`: the requests that a slot or tool makes of the operator's provider, and what each is charged.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use demiurge_ctx::clients::model::{Completion, CompletionRequest, ModelHost};
use demiurge_ctx::{AnswerSchema, HostError, TokenUsage};
use demiurge_providers::{EMBEDDING_BATCH, Finish, Message, Model, Progress, Reply, Request};
use demiurge_store::{Activity, Tokens};
use serde_json::{Map, Value};
use tracing::Instrument;

use super::guest_host::GuestHost;
use crate::budgets::Reservation;
use crate::error::Error;
use crate::fallbacks::Lineup;
use crate::history::{MAX_TOKENS, spent, tokens};

/// A package's request always has a limit, since its budget could not hold one that has none.
const PACKAGE_MAX_TOKENS: u64 = 4096;
/// Options that another model may refuse, or that need more tokens than a short answer has.
const THINKING: [&str; 4] = ["thinking", "reasoning", "reasoning_effort", "verbosity"];

#[async_trait]
impl ModelHost for GuestHost {
    async fn complete(&self, request: CompletionRequest) -> Result<Completion, HostError> {
        let own = self.turn.model();
        let model = request.model.as_deref().map_or_else(|| own.clone(), |name| Arc::new(own.named(name)));
        // The fallbacks stand in for the turn's model, and not for one that the guest picked for a purpose.
        let (may_fall_back, lineup) = (model.is_same_as(&own), self.turn.lineup(model));
        let mut lineup = if may_fall_back { lineup.available().map_err(host_error)? } else { lineup };
        let schema = match request.schema.clone() {
            Some(schema) => Some(Arc::new(off_thread(move || AnswerSchema::new(&schema)).await??)),
            None => None,
        };
        let (mut messages, mut usage) = (vec![Message::user(&request.prompt)], Tokens::default());
        loop {
            let (reply, used) = match self.ask(&lineup, &request, &messages).await {
                Ok(answer) => answer,
                Err(error) => {
                    if may_fall_back && lineup.fall_back(&error).await.map_err(host_error)? {
                        continue;
                    }
                    return Err(host_error(error));
                }
            };
            usage += used;
            let usage = TokenUsage { input_tokens: usage.input, output_tokens: usage.output };
            let Some(schema) = schema.clone() else { return Ok(Completion { text: reply.text, data: None, usage }) };
            let answer = reply.text.clone();
            let misfit = match off_thread(move || schema.read(&answer)).await? {
                Ok(data) => return Ok(Completion { text: reply.text, data: Some(data), usage }),
                Err(misfit) => misfit,
            };
            if messages.len() > 1 {
                let cut = if reply.finish == Finish::Length { ", and was cut short; raise `max_tokens`" } else { "" };
                return Err(HostError::Failed(format!(
                    "the model was asked twice, and its answer does not fit the schema: {misfit}{cut}"
                )));
            }
            self.turn.note(format!(
                "an answer for {} did not fit its schema, so it is asked for again",
                self.component.path
            ));
            let again = format!("That answer does not fit the schema: {misfit}. Answer again, with the JSON alone.");
            messages.extend([Message::assistant(reply.text), Message::user(again)]);
        }
    }

    async fn embed(&self, texts: Vec<String>, model: Option<String>) -> Result<Vec<Vec<f64>>, HostError> {
        if let Some(index) = texts.iter().position(String::is_empty) {
            return Err(HostError::Invalid(format!("the text at index {index} is empty, and so has no embedding")));
        }
        let model = self.turn.runtime.0.providers.embedding_model(&self.turn.model(), model.as_deref());
        let model = model.map_err(|error| host_error(error.into()))?;
        let mut vectors = Vec::with_capacity(texts.len());
        while let Some(batch) = texts[vectors.len()..].chunks(EMBEDDING_BATCH).next() {
            match self.embed_leading(&model, batch).await {
                Ok(more) => vectors.extend(more),
                Err(Error::Provider(error)) if error.is_context_too_long() => {
                    return Err(HostError::Invalid(format!(
                        "the text at index {} is too long: {error}",
                        vectors.len()
                    )));
                }
                Err(Error::Provider(error)) if error.refusal().is_some() => {
                    return Err(HostError::Failed(format!(
                        "{error}; it was asked for embeddings from `{}`, and `providers.embeddings` in config.yaml \
                         chooses another provider or model",
                        model.name
                    )));
                }
                Err(error) => return Err(host_error(error)),
            }
        }
        Ok(vectors)
    }
}

impl GuestHost {
    async fn ask(
        &self,
        lineup: &Lineup,
        asked: &CompletionRequest,
        messages: &[Message],
    ) -> Result<(Reply, Tokens), Error> {
        let (model, mut options) = (&*lineup.model, lineup.options.clone());
        let own_limit = MAX_TOKENS.iter().find_map(|name| options.get(*name)?.as_u64());
        let limit = asked.max_tokens.map(u64::from).or(own_limit);
        let limit = limit.or(self.component.is_packaged().then_some(PACKAGE_MAX_TOKENS));
        let system = asked.system.as_deref().unwrap_or_default();
        let schema_bytes = asked.schema.as_ref().map_or(0, |schema| schema.to_string().len());
        let bytes = system.len() + schema_bytes + messages.iter().map(text_bytes).sum::<usize>();

        // No text has more tokens than bytes.
        let (input, most) = (tokens(bytes) as u64, (bytes as u64).saturating_add(limit.unwrap_or(0)));
        let mut meter = self.meter(model, Purpose::Completion, input, input + 1..=most.max(input + 1)).await?;
        let room = meter.reservation.as_ref().map(|reservation| reservation.tokens - input);
        let sent_limit = limit.map(|limit| room.map_or(limit, |room| room.min(limit)));

        // The core's format is for its own replies.
        options.shift_remove("response_format");
        if sent_limit != own_limit || model.name != self.turn.model().name {
            options.retain(|name, _| !THINKING.contains(&name.as_str()));
        }
        set_limit(&mut options, sent_limit);
        let request = Request { system, ..Request::new(&model.name, messages, &options) };
        let watch = |progress: Progress<'_>| meter.watch(progress);
        let call = match &asked.schema {
            Some(schema) => model.provider.complete_json(request, schema, &watch),
            None => model.provider.complete(request, &watch),
        };
        let outcome = self.turn.unless_cancelled(call).instrument(meter.span()).await?;
        let reply = outcome.map_err(|error| meter.failed(error))?;
        let mut used = spent(&request, &reply);
        if reply.usage.is_none() {
            used.input += tokens(schema_bytes) as u64;
        }
        meter.outcome = Outcome::Answered(used);

        match (reply.finish, &meter.reservation) {
            (Finish::Length, Some(reservation)) if sent_limit < limit => return Err(reservation.exhausted()),
            (Finish::Length, _) if asked.max_tokens.is_none() => self.turn.warn(format!(
                "the model's answer for {} was cut short at its token limit; `max_tokens=` raises that",
                self.component.path
            )),
            (Finish::Filtered, _) => return Err(Error::Declined),
            _ => {}
        }
        Ok((reply, used))
    }

    /// The vectors of as many of the leading texts as the server takes at once.
    async fn embed_leading(&self, model: &Model, texts: &[String]) -> Result<Vec<Vec<f64>>, Error> {
        let bytes = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
        let input = tokens(bytes(texts)) as u64;
        let mut meter = self.meter(model, Purpose::Embedding, input, input..=bytes(texts) as u64).await?;
        let watch = |progress: Progress<'_>| meter.watch(progress);
        let call = model.provider.embed(&model.name, texts, &watch);
        let outcome = self.turn.unless_cancelled(call).instrument(meter.span()).await?;
        let answer = outcome.map_err(|error| meter.failed(error))?;
        let input = answer.input_tokens.unwrap_or_else(|| tokens(bytes(&texts[..answer.vectors.len()])) as u64);
        meter.outcome = Outcome::Answered(Tokens { input, ..Tokens::default() });
        Ok(answer.vectors)
    }

    /// Checks the operator's ceiling and the package's budget, before one request of about `input` tokens.
    async fn meter<'a>(
        &'a self,
        model: &'a Model,
        purpose: Purpose,
        input: u64,
        wanted: RangeInclusive<u64>,
    ) -> Result<Meter<'a>, Error> {
        let runtime = &self.turn.runtime;
        runtime.check_ceiling()?;
        let reservation = self.turn.unless_cancelled(runtime.reserve(&self.component, wanted)).await??;
        let (since, written, outcome) = (Instant::now(), AtomicUsize::new(0), Outcome::Unfinished(None));
        Ok(Meter { host: self, model, purpose, since, reservation, input, written, outcome })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Completion,
    Embedding,
}

enum Outcome {
    Answered(Tokens),
    /// The model never began, so it cost nothing.
    Refused(String),
    /// It broke off with this error, or was cancelled.
    Unfinished(Option<String>),
}

/// One request. Dropping this records and charges it, so that a guest cannot escape the charge by giving up on it.
struct Meter<'a> {
    host: &'a GuestHost,
    model: &'a Model,
    purpose: Purpose,
    since: Instant,
    reservation: Option<Reservation>,
    /// An estimate of the request's tokens.
    input: u64,
    /// The bytes of answer that have arrived.
    written: AtomicUsize,
    outcome: Outcome,
}

impl Meter<'_> {
    fn span(&self) -> tracing::Span {
        tracing::debug_span!("model", provider = %self.model.provider_id, name = %self.model.name)
    }

    fn watch(&self, progress: Progress<'_>) {
        let turn = &self.host.turn;
        match progress {
            Progress::Text(text) => _ = self.written.fetch_add(text.len(), Ordering::Relaxed),
            Progress::Retrying { wait, reason } => turn.warn_of_retry(self.model, wait, reason),
            Progress::Adapting(note) => turn.note(note),
            Progress::Warning(warning) => turn.warn_once(warning.into()),
        }
    }

    fn failed(&mut self, error: demiurge_providers::Error) -> Error {
        let words = error.to_string();
        self.outcome = if error.may_have_cost() { Outcome::Unfinished(Some(words)) } else { Outcome::Refused(words) };
        error.into()
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let (used, error) = match &self.outcome {
            Outcome::Answered(used) => (*used, None),
            Outcome::Refused(error) => (Tokens::default(), Some(error.clone())),
            Outcome::Unfinished(error) => {
                let output = tokens(*self.written.get_mut()) as u64;
                let error = error.clone().unwrap_or_else(|| "it was cancelled".into());
                (Tokens { input: self.input, output, ..Tokens::default() }, Some(error))
            }
        };
        // Nobody knows how much the model thought before a request broke off, so all that was reserved stays charged.
        if let Some(reservation) = self.reservation.take().filter(|_| !matches!(self.outcome, Outcome::Unfinished(_))) {
            reservation.settle(used.total());
        }
        let (turn, component) = (&self.host.turn, &self.host.component.path);
        let (provider, model) = (self.model.provider_id.clone(), self.model.name.clone());
        if !matches!(self.outcome, Outcome::Refused(_)) {
            turn.record.charge(turn.runtime.today(), component, &model, used);
        }
        // Indexing takes many cheap tokens, which would swamp what `ctx.turn.usage` says of a turn.
        if self.purpose == Purpose::Completion {
            turn.record.count(used);
        }
        let caller = Some(component.clone());
        turn.record.event(self.since, Activity::Model { step: 0, caller, provider, model, tokens: used, error });
    }
}

/// Keeps the name under which the core sets the limit, since that is the one that its server knows.
fn set_limit(options: &mut Map<String, Value>, limit: Option<u64>) {
    let Some(limit) = limit else { return };
    let name = MAX_TOKENS.into_iter().find(|name| options.get(*name).is_some_and(Value::is_u64));
    options.retain(|name, _| !MAX_TOKENS.contains(&name.as_str()));
    options.insert(name.unwrap_or(MAX_TOKENS[0]).into(), limit.into());
}

fn text_bytes(message: &Message) -> usize {
    let (Message::User { text, .. } | Message::Assistant { text, .. } | Message::Tool { text, .. }) = message;
    text.len()
}

/// Compiling a schema or checking a long answer can take long enough to hold up other turns.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, HostError> {
    tokio::task::spawn_blocking(work).await.map_err(|stopped| HostError::Failed(stopped.to_string()))
}

fn host_error(error: Error) -> HostError {
    match &error {
        Error::Provider(cause) if cause.is_context_too_long() => HostError::Invalid(error.to_string()),
        _ => HostError::Failed(error.to_string()),
    }
}
