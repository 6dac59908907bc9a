//! One step's call to the model: fitting the request, and asking again when it is refused or comes back empty.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_providers::{Finish, Message, Model, Progress, Refusal, Reply, Request};
use demiurge_store::Activity;
use tracing::Instrument;

use super::Turn;
use super::prompt::paragraphs;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::history::{Window, input_tokens, request_tokens, spent};

/// How often one step is tried again with less history, after a provider finds it too long.
const MOST_SHRINKS: u32 = 6;
/// A conversation shorter than this has nothing worth leaving out, so it need not wait to learn the model's window.
const WORTH_FITTING_TOKENS: usize = 1024;

/// The same request would most likely get the same empty reply.
const ASK_AGAIN: &str = "(Your reply was empty. Please answer now.)";

/// What one turn sends to the model.
pub(super) struct Conversation {
    model: Arc<Model>,
    system: String,
    turn_system: String,
    catalog: Arc<Catalog>,
    pub window: Window,
    /// The tokens that are left for messages.
    budget: usize,
}

impl Turn {
    pub(super) async fn conversation(&self, catalog: Arc<Catalog>, message: Message) -> Result<Conversation, Error> {
        let summary = self.runtime.store().read(|view| view.summary(&self.info.session_id))?;
        let recalled = summary.as_ref().map(|summary| crate::compact::for_prompt(&summary.text)).unwrap_or_default();
        let derived = self.runtime.0.cores.derived(&self.core);
        let (system, turn_system) = {
            let prompt = &mut self.slots.state.lock().prompt;
            let bootstrap = std::mem::take(&mut prompt.bootstrap);
            (paragraphs([derived.preamble.as_str(), &bootstrap, &recalled]), prompt.turn_system())
        };
        if self.runtime.config().debug.show_system_prompt {
            self.user.front.warn(&format!("the system message is:\n{}", paragraphs([system.as_str(), &turn_system])));
        }
        let mut sent = Conversation {
            model: self.model(),
            system,
            turn_system,
            catalog,
            window: Window::default(),
            budget: usize::MAX,
        };
        self.set_budget(&mut sent).await?;
        let (home, after) = (self.runtime.home().root(), summary.map_or(0, |summary| summary.through));
        let most_turns = self.runtime.config().limits.context_turns;
        sent.window = Window::read(&self.record, home, after, sent.budget, most_turns)?;
        sent.window.push(message);
        self.fit(&mut sent).await?;
        if sent.window.cut {
            let count = sent.window.messages().len();
            self.note(format!("the oldest turns were left out to fit the budget; {count} messages were sent"));
        }
        Ok(sent)
    }

    /// Whether the model's words are shown before they have passed the output slots.
    pub(super) fn shows_drafts(&self) -> bool {
        self.runtime.config().ui.stream && !self.slots.rewrite_reply()
    }

    async fn fit(&self, sent: &mut Conversation) -> Result<(), Error> {
        self.set_budget(sent).await?;
        sent.window.fit(sent.budget);
        Ok(())
    }

    /// Lowers the budget to what `limits.context_tokens` and the model's window leave beside the system message.
    async fn set_budget(&self, sent: &mut Conversation) -> Result<(), Error> {
        let look_up = sent.window.tokens() > WORTH_FITTING_TOKENS;
        let window = self.unless_cancelled(sent.model.context_window(look_up)).await?;
        if let Some(warning) = &window.warning {
            self.warn_once(warning.clone());
        }
        let limit = self.runtime.config().limits.context_tokens.get();
        let allowed = input_tokens(limit, &window, &self.core.model.model_options);
        let fixed = request_tokens(&Request { messages: &[], ..self.request(sent) });
        let room = allowed.saturating_sub(fixed);
        if room < WORTH_FITTING_TOKENS.min(allowed / 2) {
            let bound =
                if allowed < limit { "the model's context window" } else { "limits.context_tokens in config.yaml" };
            let warning = format!(
                "the system message and the tools leave little or no room for the conversation within {bound} \
                 ({allowed} tokens), so the model forgets earlier turns; shorten SOUL.md, offer fewer skills or tools, \
                 or allow more tokens"
            );
            self.warn_once(warning);
        }
        // The estimate is about a quarter too high for English and JSON, so a window that looks full has that much left.
        let least = if allowed < limit { (allowed / 4).min(limit.saturating_sub(fixed)) } else { 0 };
        sent.budget = sent.budget.min(room.max(least));
        Ok(())
    }

    fn request<'a>(&'a self, sent: &'a Conversation) -> Request<'a> {
        Request {
            model: &sent.model.name,
            system: &sent.system,
            turn_system: &sent.turn_system,
            messages: sent.window.messages(),
            tools: sent.catalog.definitions(),
            options: &self.core.model.model_options,
            cache_key: &self.info.session_id,
        }
    }

    /// One step. An empty reply is asked for once more, and may then still be empty.
    pub(super) async fn ask_model(&self, sent: &mut Conversation, step: u32) -> Result<Reply, Error> {
        if step > 1 {
            self.fit(sent).await?;
        }
        let reply = self.accepted_reply(sent, step).await?;
        if !is_empty(&reply) {
            return Ok(reply);
        }
        self.note("the model's reply was empty, so it is asked once more");
        self.user.front.draft_reset();
        sent.window.push(Message::user(ASK_AGAIN));
        self.accepted_reply(sent, step).await
    }

    /// A request that is refused for its length is made again with less history. One that is refused for what it says
    /// is made again without the earlier turns that got no reply, since one of those may be refused for ever.
    async fn accepted_reply(&self, sent: &mut Conversation, step: u32) -> Result<Reply, Error> {
        let mut shrinks = 0;
        loop {
            let error = match self.complete(self.request(sent), step).await {
                Ok(reply) if reply.finish == Finish::Filtered && is_empty(&reply) => Error::Declined,
                Err(error @ Error::Provider(_)) => error,
                outcome => return outcome,
            };
            self.user.front.draft_reset();
            let refusal = if let Error::Provider(error) = &error { error.refusal() } else { None };
            let is_about_content = matches!(error, Error::Declined) || refusal.is_some_and(Refusal::is_about_content);
            if refusal.is_some_and(Refusal::is_overflow) {
                if shrinks < MOST_SHRINKS && sent.window.fit(sent.window.tokens() / 2) {
                    shrinks += 1;
                    sent.budget = sent.window.tokens() * 3 / 2;
                    let advice = "the model's context is smaller than limits.context_tokens in config.yaml, so requests \
                                  are sent again with less history; set model.context_window in agent.yaml, or use /compact";
                    self.warn_once(advice.into());
                } else if sent.window.drop_images() {
                    self.warn(format!("the request is sent again with fewer pictures, since {error}"));
                } else {
                    return Err(error);
                }
            } else if is_about_content && sent.window.drop_unanswered_turns() {
                self.warn(format!("the request is sent again without the earlier turns that failed, since {error}"));
            } else {
                return Err(error);
            }
        }
    }

    pub(super) fn warn_of_retry(&self, model: &Model, wait: Duration, reason: &str) {
        let (provider, wait) = (&model.provider_id, wait.as_secs_f64());
        self.warn(format!("provider `{provider}` {reason}; trying again in {wait:.1} s"));
    }

    async fn complete(&self, request: Request<'_>, step: u32) -> Result<Reply, Error> {
        self.runtime.check_ceiling()?;
        let (streams, model) = (self.shows_drafts(), self.model());
        let watch = |progress: Progress<'_>| match progress {
            Progress::Text(text) if streams => self.user.front.draft(text),
            Progress::Text(_) => {}
            Progress::Retrying { wait, reason } => {
                self.user.front.draft_reset();
                self.warn_of_retry(&model, wait, reason);
            }
            Progress::Adapting(note) => {
                self.user.front.draft_reset();
                self.note(note);
            }
            Progress::Warning(warning) => {
                self.warn_once(warning.into());
                self.note(warning);
            }
        };
        let since = Instant::now();
        let span = tracing::debug_span!("model", provider = %model.provider_id, name = %model.name, step);
        let outcome = self.unless_cancelled(model.provider.complete(request, &watch)).instrument(span.clone()).await;
        let outcome = outcome.and_then(|outcome| Ok(outcome?));
        let tokens = outcome.as_ref().map(|reply| spent(&request, reply)).unwrap_or_default();
        tracing::debug!(parent: &span, ok = outcome.is_ok(), tokens = tokens.total(), "the model call ended");
        let provider = model.provider_id.clone();
        let error = outcome.as_ref().err().map(Error::to_string);
        self.record
            .event(since, Activity::Model { step, caller: None, provider, model: model.name.clone(), tokens, error });
        let reply = outcome?;
        self.record.spend(self.runtime.today(), &model.name, tokens);
        match reply.finish {
            Finish::Length => self
                .warn("the model's reply was cut short at its token limit; raise `max_tokens` in model_options".into()),
            Finish::Filtered if !is_empty(&reply) => {
                self.warn("the provider's content filter stopped the model's reply".into());
            }
            Finish::Complete | Finish::Filtered => {}
        }
        Ok(reply)
    }
}

pub(super) fn is_empty(reply: &Reply) -> bool {
    reply.tool_calls.is_empty() && reply.text.trim().is_empty()
}
