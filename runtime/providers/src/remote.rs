//! A call to a model over HTTP, in any protocol: timeouts, retries, and asking again in a form that the server takes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use demiurge_surface::config::ApiMode;
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    ContextWindow, Embeddings, Error, Failure, Finish, Image, Message, Progress, Provider, Reasoning, Refusal, Reply,
    Request, Usage, Watch,
    connection::Connection,
    context_window::{self, Windows},
    embeddings::Embedder,
    error::KEEP_ALIVE_TIMEOUTS,
    protocol::{Draft, Prepared, Protocol, Stage},
    quirks::{Quirks, Replay, Workaround, is_about_images},
    structured,
    think_tags::ThinkFilter,
};

/// How long to wait for the usage and the end of the stream once the model has stopped.
const TRAILER_WAIT: Duration = Duration::from_secs(5);
/// How often one call is changed and sent again. Several tools' schemas may each take two tries.
const MOST_WORKAROUNDS: usize = 16;
/// Past this many, the refused pictures are forgotten, and found again if they are still being sent.
const MOST_REFUSED_IMAGES: usize = 1024;
/// The same for the schemas whose answers a server takes only in a plainer way.
const MOST_REFUSED_SCHEMAS: usize = 1024;

pub(crate) struct Remote<P> {
    connection: Connection,
    api_mode: ApiMode,
    protocol: P,
    /// By model, with what its refusals have taught this process.
    quirks: Mutex<HashMap<String, Arc<Quirks>>>,
    /// By the hash of a model and a schema, how many ways of asking for such an answer were refused.
    refused_ways: Mutex<HashMap<blake3::Hash, usize>>,
    windows: Windows,
    embedder: Embedder,
}

#[async_trait::async_trait]
impl<P: Protocol> Provider for Remote<P> {
    async fn complete(&self, request: Request<'_>, watch: &Watch<'_>) -> Result<Reply, Error> {
        self.warn_of_options(request, watch);
        self.connection.retrying(watch, || self.attempt(request, watch)).await
    }

    async fn complete_json(&self, request: Request<'_>, schema: &Value, watch: &Watch<'_>) -> Result<Reply, Error> {
        self.warn_of_options(request, watch);
        let instruction = structured::instruction(schema);
        let system = request.whole_system();
        let request = Request { system: &system, turn_system: &instruction, ..request };
        self.connection.retrying(watch, || self.attempt_json(request, schema, watch)).await
    }

    async fn embed(&self, model: &str, texts: &[String], watch: &Watch<'_>) -> Result<Embeddings, Error> {
        if self.api_mode == ApiMode::AnthropicMessages {
            return Err(Error::NoEmbeddings { provider: self.connection.provider.clone() });
        }
        self.embedder.embed(&self.connection, model, texts, watch).await
    }

    async fn models(&self) -> Result<Vec<String>, Error> {
        context_window::model_names(&self.connection).await.map_err(|failure| self.connection.error(failure, 1))
    }

    async fn context_window(&self, model: &str, look_up: bool) -> ContextWindow {
        self.windows.of(&self.connection, model, look_up).await
    }
}

impl<P: Protocol> Remote<P> {
    pub(crate) fn new(connection: Connection, api_mode: ApiMode, protocol: P) -> Self {
        let (quirks, refused_ways, windows, embedder) = Default::default();
        Self { connection, api_mode, protocol, quirks, refused_ways, windows, embedder }
    }

    fn warn_of_options(&self, request: Request<'_>, watch: &Watch<'_>) {
        if let Some(warning) = self.protocol.unsent_options(request.options) {
            watch(Progress::Warning(&warning));
        }
    }

    /// Asks in the strictest way that the server takes. Servers word the refusal of a format or a schema in too many
    /// ways to tell it from others, so any refusal of the request's content moves on to the next.
    async fn attempt_json(&self, request: Request<'_>, schema: &Value, watch: &Watch<'_>) -> Result<Reply, Failure> {
        let key = blake3::hash(format!("{}\n{schema}", request.model).as_bytes());
        let ways = structured::ways(self.api_mode, schema, request.options);
        let known = self.refused_ways.lock().get(&key).copied().unwrap_or(0);
        let (mut way, mut is_lasting) = (known, true);
        loop {
            match self.attempt(Request { options: &ways[way], ..request }, watch).await {
                Err(Failure::Refused(refusal))
                    if way + 1 < ways.len() && refusal.may_be_form() && !refusal.is_overflow() =>
                {
                    // A 500 may as well be a passing fault.
                    (way, is_lasting) = (way + 1, is_lasting && refusal.status != 500);
                    let provider = &self.connection.provider;
                    watch(Progress::Adapting(&format!(
                        "provider `{provider}` {refusal}; it is asked for JSON in a plainer way"
                    )));
                }
                outcome => {
                    if way > known && is_lasting && outcome.is_ok() {
                        let mut refused = self.refused_ways.lock();
                        if refused.len() >= MOST_REFUSED_SCHEMAS {
                            refused.clear();
                        }
                        refused.insert(key, way);
                    }
                    return outcome;
                }
            }
        }
    }

    fn quirks(&self, model: &str) -> Arc<Quirks> {
        let known = || Arc::new(Quirks::known(self.api_mode, &self.connection.provider, model));
        self.quirks.lock().entry(model.into()).or_insert_with(known).clone()
    }

    /// Sends the request, and after each refusal that a change might answer, sends it again with that change. The
    /// changes are remembered only if the server then replies.
    async fn attempt(&self, request: Request<'_>, watch: &Watch<'_>) -> Result<Reply, Failure> {
        let (mut quirks, mut probing) = (self.quirks(request.model), Usage::default());
        let mut workarounds = 0;
        let mut reply = loop {
            let failure = match self.exchange(request, &quirks, watch).await {
                Ok(reply) => break reply,
                Err(failure) => self.connection.cleaned(failure),
            };
            workarounds += 1;
            let refusal = match &failure {
                Failure::Refused(refusal) if refusal.may_be_form() => refusal,
                _ => return Err(failure),
            };
            if workarounds > MOST_WORKAROUNDS {
                return Err(failure);
            }
            let (provider, images) = (&self.connection.provider, suspected_images(refusal, &request, &quirks));
            quirks = if let Some(Workaround { quirks, change }) = self.workaround(refusal, request, &quirks) {
                watch(Progress::Adapting(&format!("provider `{provider}` {refusal}; it is sent again {change}")));
                quirks.into()
            } else if !images.is_empty() {
                let refused = Box::pin(self.refused_images(&images, request.model, &quirks, &mut probing)).await;
                let change = match images.len() {
                    1 => "without its picture".into(),
                    all => format!("without {} of its {all} pictures", refused.len()),
                };
                watch(Progress::Warning(&format!("provider `{provider}` {refusal}; it is sent again {change}")));
                let mut quirks = Quirks::clone(&quirks);
                quirks.refused_images.extend(refused.iter().map(|image| image.hash()));
                quirks.into()
            } else {
                return Err(failure);
            };
        };
        if workarounds > 0 {
            let mut learnt = Arc::unwrap_or_clone(quirks);
            learnt.without_reasoning = false;
            if learnt.refused_images.len() > MOST_REFUSED_IMAGES {
                learnt.refused_images.clear();
            }
            self.quirks.lock().insert(request.model.into(), learnt.into());
            reply.usage.iter_mut().for_each(|usage| *usage += probing);
        }
        Ok(reply)
    }

    fn workaround(&self, refusal: &Refusal, request: Request<'_>, quirks: &Quirks) -> Option<Workaround> {
        let body = |quirks: &Quirks| self.body(&Prepared::new(&self.connection.provider, request, quirks));
        let refused = body(quirks);
        quirks.workarounds(refusal, &request).into_iter().find(|workaround| body(&workaround.quirks) != refused)
    }

    /// A refusal seldom says which picture it means, so each is tried alone. If each passes, there were too many, and
    /// the older half goes.
    async fn refused_images<'a>(
        &self,
        images: &[&'a Image],
        model: &str,
        quirks: &Quirks,
        spent: &mut Usage,
    ) -> Vec<&'a Image> {
        let (mut refused, options) = (Vec::new(), Map::from_iter([("max_tokens".into(), Value::from(16))]));
        for &image in images.iter().filter(|_| images.len() > 1) {
            let messages = [Message::User { text: "Reply with ok.".into(), images: vec![image.clone()] }];
            match self.exchange(Request::new(model, &messages, &options), quirks, &|_| ()).await {
                Ok(reply) => *spent += reply.usage.unwrap_or_default(),
                Err(Failure::Refused(refusal)) if may_be_images(&refusal) => refused.push(image),
                Err(_) => {}
            }
        }
        if refused.is_empty() { images[..images.len().div_ceil(2)].to_vec() } else { refused }
    }

    fn body(&self, call: &Prepared<'_>) -> Bytes {
        self.protocol.body(call).expect("a request holds only text and JSON").into()
    }

    async fn exchange(&self, request: Request<'_>, quirks: &Quirks, watch: &Watch<'_>) -> Result<Reply, Failure> {
        let (body, origin) = {
            let call = Prepared::new(&self.connection.provider, request, quirks);
            (self.body(&call), call.origin)
        };
        let filter = Mutex::new(ThinkFilter::default());
        let watch = |progress: Progress<'_>| match progress {
            Progress::Text(piece) => filter.lock().push(piece, |text| watch(Progress::Text(text))),
            other => watch(other),
        };
        let mut reply = self.read(body, &watch).await?;

        reply.text.drain(..reply.text.len() - ThinkFilter::answer(&reply.text).len());
        if reply.finish == Finish::Filtered {
            (reply.tool_calls, reply.reasoning) = (Vec::new(), None);
        }
        for call in &mut reply.tool_calls {
            if let Some(tool) = request.tools.iter().find(|tool| tool.sent_name() == call.name) {
                call.name = tool.name().into();
            }
        }
        let is_wanted = quirks.reasoning != Replay::WithToolCalls || !reply.tool_calls.is_empty();
        let notes = reply.reasoning.take().filter(|_| is_wanted).map(|reasoning| reasoning.notes);
        // Even a reply with no reasoning records that the earlier was refused, so that it is not sent again.
        let notes = notes.or(quirks.without_reasoning.then_some(Value::Null));
        reply.reasoning = notes.map(|notes| Reasoning { origin, notes });
        Ok(reply)
    }

    async fn read(&self, body: Bytes, watch: &Watch<'_>) -> Result<Reply, Failure> {
        let longest = self.connection.timeout.saturating_mul(KEEP_ALIVE_TIMEOUTS);
        let opened = timeout(longest, self.connection.ask_model(body)).await;
        let mut events = opened.map_err(|_| Failure::Stalled(longest))??;
        let (mut draft, mut stage, mut advanced) = (P::Draft::default(), Stage::Writing, Instant::now());
        while stage != Stage::Ended {
            let wait = if stage == Stage::Stopped { TRAILER_WAIT } else { longest };
            let next = match advanced.checked_add(wait) {
                Some(deadline) => timeout_at(deadline, events.next()).await,
                None => Ok(events.next().await),
            };
            stage = match (next, stage) {
                (Ok(Some(Ok(event))), _) => {
                    let is_keep_alive = event.is_keep_alive();
                    let reached = draft.add(event, watch)?;
                    if !is_keep_alive || reached != stage {
                        advanced = Instant::now();
                    }
                    reached
                }
                (_, Stage::Stopped) => Stage::Ended,
                (Ok(Some(Err(failure))), _) => return Err(failure),
                (Ok(None), _) => return Err(Failure::Interrupted("the stream ended before the model did".into())),
                (Err(_), _) => return Err(Failure::Stalled(longest)),
            };
        }
        // Only a connection whose body was read to its end can serve the next call.
        tokio::spawn(timeout(TRAILER_WAIT, async move { while let Some(Ok(_)) = events.next().await {} }));
        Ok(draft.into_reply())
    }
}

/// The pictures that were sent, oldest first, if they may be what was refused.
fn suspected_images<'a>(refusal: &Refusal, request: &Request<'a>, quirks: &Quirks) -> Vec<&'a Image> {
    let sent = request.messages.iter().flat_map(Message::images).filter(|image| !quirks.refuses(image));
    if may_be_images(refusal) { sent.collect() } else { Vec::new() }
}

/// A server without vision may only say that it expected a string.
fn may_be_images(refusal: &Refusal) -> bool {
    is_about_images(refusal) || refusal.is_about_content() && !refusal.is_overflow() && !refusal.is_about_tool_count()
}
