//! One step's call to the model: fitting the request, and asking again when it is refused or comes back empty.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_ctx::DeliveryKind;
use demiurge_providers::{Finish, Message, Model, Progress, Refusal, Reply, Request};
use demiurge_store::{Activity, Summary};
use tracing::Instrument;

use super::Turn;
use super::prompt::paragraphs;
use crate::catalog::Catalog;
use crate::compact::{self, SMALLEST_PART_TOKENS, Summarizer};
use crate::error::Error;
use crate::fallbacks::Lineup;
use crate::history::{Window, input_tokens, request_tokens, spent};

/// How often one step is tried again with less history, after a provider finds it too long.
const MOST_SHRINKS: u32 = 6;
/// A conversation shorter than this has nothing worth leaving out, so it need not wait to learn the model's window.
const WORTH_FITTING_TOKENS: usize = 1024;

/// A session from before summaries were written unasked can be very long. It catches up over several turns.
const MOST_SUMMARY_PARTS: usize = 4;

/// The same request would most likely get the same empty reply.
const ASK_AGAIN: &str = "(Your reply was empty. Please answer now.)";

/// What one turn sends to the model.
pub(super) struct Conversation {
    lineup: Lineup,
    /// How the system message starts, before the summary.
    preamble: String,
    summary: Summary,
    /// Cleared by a summary that fails, so that the turn's other steps do not pay for the same failure.
    may_summarize: bool,
    system: String,
    turn_system: String,
    catalog: Arc<Catalog>,
    pub window: Window,
    /// The tokens that are left for messages.
    budget: usize,
}

impl Conversation {
    fn join_system(&mut self) {
        self.system = paragraphs([self.preamble.as_str(), &compact::for_prompt(&self.summary.text)]);
    }
}

impl Turn {
    /// The models that may answer in place of `chosen`.
    pub(super) fn lineup(&self, chosen: Arc<Model>) -> Lineup {
        Lineup::at(&self.runtime, &self.core, &self.user.front, chosen)
    }

    pub(super) async fn conversation(
        self: &Arc<Self>,
        catalog: Arc<Catalog>,
        message: Message,
    ) -> Result<Conversation, Error> {
        let (store, session) = (self.runtime.store(), self.record.session());
        let derived = self.runtime.0.cores.derived(&self.core);
        let (preamble, turn_system) = {
            let prompt = &mut self.slots.state.lock().prompt;
            let bootstrap = std::mem::take(&mut prompt.bootstrap);
            (paragraphs([derived.preamble.as_str(), &self.project().prompt(), &bootstrap]), prompt.turn_system())
        };
        let mut sent = Conversation {
            lineup: self.lineup(self.model()).available()?,
            preamble,
            summary: store.read(|view| view.summary(&session.id))?.unwrap_or_default(),
            may_summarize: false,
            system: String::new(),
            turn_system,
            catalog,
            window: Window::default(),
            budget: usize::MAX,
        };
        sent.join_system();
        if self.runtime.config().debug.show_system_prompt {
            let system = paragraphs([sent.system.as_str(), &sent.turn_system]);
            self.user.front.warn(&format!("the system message is:\n{system}"));
        }
        self.set_budget(&mut sent).await?;
        let most_turns = self.runtime.config().limits.context_turns;
        // A client that keeps the history sends all of it again next time, so a summary would be paid for each time.
        sent.may_summarize = self.core.manifest.runtime.auto_compact
            && !self.record.brought_history()
            && most_turns > 0
            && sent.budget >= SMALLEST_PART_TOKENS
            && self.runtime.0.failed_summaries.may_try(session);
        let (home, after, budget) = (self.runtime.home().root(), sent.summary.through, sent.budget);
        sent.window =
            Window::read(home, session.messages, most_turns, |cost| self.record.earlier(after, budget, cost))?;
        sent.window.push(message);
        self.fit(&mut sent).await?;
        if sent.window.leaves_out_turns() {
            let count = sent.window.messages().len();
            self.note(format!("the oldest turns were left out to fit the budget; {count} messages were sent"));
        }
        Ok(sent)
    }

    /// Whether the model's words are shown before they have passed the output slots.
    pub(super) fn shows_drafts(&self) -> bool {
        self.runtime.config().ui.stream && !self.slots.rewrite_reply() && !self.slots.may_alter_drafts
    }

    async fn fit(self: &Arc<Self>, sent: &mut Conversation) -> Result<(), Error> {
        self.set_budget(sent).await?;
        let most_turns = self.runtime.config().limits.context_turns;
        // The summary takes room of its own, which can crowd out one more turn.
        while sent.may_summarize
            && let Some(through) = sent.window.to_summarize(sent.budget, most_turns)
        {
            Box::pin(self.summarize(sent, through)).await?;
            self.set_budget(sent).await?;
        }
        sent.window.fit(sent.budget);
        Ok(())
    }

    /// Has a summary stand in for the messages up to `through`. If that fails, they stay stored for a later try.
    async fn summarize(self: &Arc<Self>, sent: &mut Conversation, through: u64) -> Result<(), Error> {
        let (runtime, session) = (&self.runtime, self.record.session());
        let mut summarizer =
            Summarizer { runtime, session, lineup: &mut sent.lineup, focus: "", turn: Some(&self.record) };
        let outcome = self.unless_cancelled(summarizer.extend(&mut sent.summary, through, MOST_SUMMARY_PARTS)).await?;
        runtime.0.failed_summaries.record(session, outcome.is_err());
        sent.may_summarize = sent.summary.through == through;
        sent.window.summarized(sent.summary.through);
        sent.join_system();
        let notice = match outcome {
            Ok(()) => "This conversation has grown long, so its older turns were summarized. All of it stays stored.",
            Err(error) => {
                self.warn(format!("the older turns were not summarized: {error}"));
                "This conversation has grown long, and its older turns could not be summarized. The model goes without \
                 them for now. They stay stored, and a later turn or /compact tries again."
            }
        };
        if self.user.front.attach_notice(notice) {
            self.note(notice);
            return Ok(());
        }
        self.notify(notice.into()).await
    }

    /// Tells the user something at once. A child agent has nobody to tell.
    async fn notify(self: &Arc<Self>, notice: String) -> Result<(), Error> {
        if self.origin.is_child() {
            self.note(notice);
            return Ok(());
        }
        self.say(DeliveryKind::Notice, notice);
        self.flush().await
    }

    /// Lowers the budget to what `limits.context_tokens` and the model's window leave beside the system message.
    async fn set_budget(&self, sent: &mut Conversation) -> Result<(), Error> {
        let look_up = sent.window.tokens() > WORTH_FITTING_TOKENS;
        let window = self.unless_cancelled(sent.lineup.model.context_window(look_up)).await?;
        if let Some(warning) = &window.warning {
            self.warn_once(warning.clone());
        }
        let limit = self.runtime.config().limits.context_tokens.get();
        let allowed = input_tokens(limit, &window, &sent.lineup.options);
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
            model: &sent.lineup.model.name,
            system: &sent.system,
            turn_system: &sent.turn_system,
            messages: sent.window.messages(),
            tools: sent.catalog.definitions(),
            options: &sent.lineup.options,
            cache_key: &self.info.session_id,
        }
    }

    /// One step. An empty reply is asked for once more, and may then still be empty.
    pub(super) async fn ask_model(self: &Arc<Self>, sent: &mut Conversation, step: u32) -> Result<Reply, Error> {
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

    /// A request that the provider cannot serve goes to a fallback.
    /// A request that is refused for its length is made again with less history. One that is refused for what it says
    /// is made again without the earlier turns that got no reply, since one of those may be refused for ever.
    async fn accepted_reply(self: &Arc<Self>, sent: &mut Conversation, step: u32) -> Result<Reply, Error> {
        let mut shrinks = 0;
        loop {
            if let Some(news) = self.runtime.0.announced.news(&self.info.session_id, &sent.lineup) {
                self.notify(news).await?;
            }
            let error = match self.complete(&sent.lineup.model, self.request(sent), step).await {
                Ok(reply) if reply.finish == Finish::Filtered && is_empty(&reply) => Error::Declined,
                Err(error @ Error::Provider(_)) => error,
                outcome => return outcome,
            };
            self.user.front.draft_reset();
            let refusal = if let Error::Provider(error) = &error { error.refusal() } else { None };
            let is_about_content = matches!(error, Error::Declined) || refusal.is_some_and(Refusal::is_about_content);
            if sent.lineup.fall_back(&error).await? {
                self.fit(sent).await?;
            } else if refusal.is_some_and(Refusal::is_overflow) {
                if shrinks < MOST_SHRINKS && self.shrink(sent).await? {
                    shrinks += 1;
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

    /// Fits the messages into half of what they take now, and says whether they got any shorter.
    async fn shrink(self: &Arc<Self>, sent: &mut Conversation) -> Result<bool, Error> {
        let before = sent.window.tokens();
        sent.budget = before / 2;
        self.fit(sent).await?;
        sent.budget = sent.window.tokens() * 3 / 2;
        Ok(sent.window.tokens() < before)
    }

    pub(super) fn warn_of_retry(&self, model: &Model, wait: Duration, reason: &str) {
        let (provider, wait) = (&model.provider_id, wait.as_secs_f64());
        self.warn(format!("provider `{provider}` {reason}; trying again in {wait:.1} s"));
    }

    async fn complete(&self, model: &Model, request: Request<'_>, step: u32) -> Result<Reply, Error> {
        self.runtime.check_ceiling()?;
        let streams = self.shows_drafts();
        let watch = |progress: Progress<'_>| match progress {
            Progress::Text(text) if streams => self.user.front.draft(text),
            Progress::Text(_) => {}
            Progress::Retrying { wait, reason } => {
                self.user.front.draft_reset();
                self.warn_of_retry(model, wait, reason);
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
