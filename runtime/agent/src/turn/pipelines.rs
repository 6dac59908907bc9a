//! The three phases in which slots run, their lanes, and what a slot's failure does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_ctx::{Call, Outcome, Role, Section, Status};
use demiurge_grants::{Lane, Name, Phase};
use demiurge_providers::Message;
use demiurge_store::{Activity, Artifact, Fragment, Message as Stored};
use demiurge_surface::{Component, Pipeline};
use demiurge_tools::text::excerpt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::guest_host::GuestHost;
use super::prompt::{Prompt, paragraphs};
use super::{Turn, attachments};
use crate::error::Error;
use crate::report::SlotReport;
use crate::request::Cause;
use crate::tasks::TaskReport;

/// On a channel, a sender's next message cancels the turn. The one before it is still part of the conversation, but
/// reaches the history only through the input slots, so each has this long to finish.
const INPUT_GRACE: Duration = Duration::from_secs(5);

/// Parallel slots that are under way. Dropping the set stops them.
pub(super) type Background = JoinSet<Result<(), Error>>;

/// The slots of one turn, and what they work on.
pub(super) struct Slots {
    input: Pipeline,
    output: Pipeline,
    attachments: Vec<Artifact>,
    pub state: Mutex<SlotState>,
}

#[derive(Default)]
pub(super) struct SlotState {
    pub prompt: Prompt,
    /// The model's final text.
    pub response: Arc<str>,
    /// `ctx.result`.
    pub result: Option<Value>,
    pub reports: Vec<SlotReport>,
}

impl Slots {
    pub fn new(input: Pipeline, output: Pipeline, attachments: Vec<Artifact>, prompt: Prompt) -> Self {
        Self { input, output, attachments, state: Mutex::new(SlotState { prompt, ..SlotState::default() }) }
    }
}

/// Whether one of these slots may replace the user's text.
pub(super) fn may_rewrite<'a>(slots: impl IntoIterator<Item = &'a Arc<Component>>) -> bool {
    slots.into_iter().any(|slot| slot.grants().holds(Name::InputRewrite))
}

impl Turn {
    pub(super) async fn bootstrap(self: &Arc<Self>) -> Result<(), Error> {
        if self.origin.lineage.as_ref().is_some_and(|lineage| !lineage.use_bootstrap) {
            return Ok(());
        }
        let text = match self.runtime.store().read(|view| view.bootstrap(&self.info.session_id))? {
            Some(text) => text,
            None => {
                let mut fragments = Vec::new();
                for slot in &self.core.pipeline(Phase::Bootstrap).serial {
                    fragments.extend(self.slot(slot, Phase::Bootstrap, Lane::Serial).await?);
                }
                let text = paragraphs(fragments.iter().map(|fragment| fragment.text.as_str()));
                self.record.set_bootstrap(text.clone());
                text
            }
        };
        self.slots.state.lock().prompt.bootstrap = text;
        Ok(())
    }

    /// Runs the input slots, stores the user's message, and returns it as the model is to see it.
    pub(super) async fn input(self: &Arc<Self>, background: &mut Background) -> Result<Message, Error> {
        let asked = self.slots.state.lock().prompt.text.clone();
        // The report may be the turn's text already, so its marks are set before a slot runs.
        let report = self.runtime.store().read(|view| TaskReport::of(view, &self.info.session_id))?;
        report.iter().for_each(|report| self.record.mark(&report.tasks.marks()));
        self.lanes(&self.slots.input, Phase::Input, background).await?;
        if self.origin.is_typed {
            let prompt = &self.slots.state.lock().prompt;
            self.keep_typed(&prompt.original, &prompt.text);
        }
        let (images, unseen) = attachments::for_model(&self.slots.attachments, self.runtime.home());
        {
            let mut state = self.slots.state.lock();
            if state.prompt.user_message().0.is_empty() {
                if self.slots.attachments.is_empty() || !state.prompt.text.trim().is_empty() {
                    return Err(no_user_text(&state.reports));
                }
                state.prompt.add(Section::User, "(The message has attachments and no text.)".into(), true);
            }
            if let Some(note) = unseen {
                state.prompt.add(Section::System, note, false);
            }
        }
        let reported = report.map(|TaskReport { text, tasks }| {
            // The report that started the turn is its text already, unless more tasks have ended since.
            if self.origin.cause != Cause::TaskReport || *asked != text {
                self.slots.state.lock().prompt.add_before_user(text);
            }
            tasks
        });
        let (text, kept) = self.slots.state.lock().prompt.user_message();
        self.open_history();
        if !kept.is_empty() {
            let message = Stored::new(demiurge_store::Role::User, kept);
            self.record.push(Stored { attachments: self.slots.attachments.clone(), ..message });
        }
        // With the message that holds the report, or a crash during the model's call would lose it.
        if let Some(tasks) = reported {
            self.record.save_with(|tx| tasks.mark_reported(tx)).await?;
        }
        Ok(Message::User { text, images })
    }

    pub(super) async fn output(self: &Arc<Self>, response: String, background: &mut Background) -> Result<(), Error> {
        self.slots.state.lock().response = response.into();
        self.lanes(&self.slots.output, Phase::Output, background).await
    }

    /// Whether a cancellation may only mean that a sender on a channel wrote again.
    fn interruptible_by_sender(&self) -> bool {
        matches!(self.origin.cause, Cause::Person | Cause::TaskReport) && !self.origin.sender.is_local()
    }

    /// Runs the serial lane in order, with the parallel one beside it. The turn waits only for those parallel slots
    /// that can fail it.
    async fn lanes(
        self: &Arc<Self>,
        pipeline: &Pipeline,
        phase: Phase,
        background: &mut Background,
    ) -> Result<(), Error> {
        let mut hard = Background::new();
        let mut start_parallel = || {
            for slot in &pipeline.parallel {
                let set = if slot.fails_hard() { &mut hard } else { &mut *background };
                let (turn, slot) = (self.clone(), slot.clone());
                set.spawn(async move { turn.slot(&slot, phase, Lane::Parallel).await.map(drop) }.in_current_span());
            }
        };
        // Parallel slots must not see a text that is about to be redacted.
        let wait_for_rewrite = phase == Phase::Input && may_rewrite(&self.slots.input.serial);
        if !wait_for_rewrite {
            start_parallel();
        }
        for slot in &pipeline.serial {
            self.slot(slot, phase, Lane::Serial).await?;
        }
        if wait_for_rewrite {
            start_parallel();
        }
        hard.join_all().await.into_iter().collect()
    }

    /// Calls one slot, and returns what it added to the prompt if it succeeded.
    async fn slot(self: &Arc<Self>, slot: &Arc<Component>, phase: Phase, lane: Lane) -> Result<Vec<Fragment>, Error> {
        let since = Instant::now();
        let host = Arc::new(GuestHost::new(self.clone(), slot.clone(), lane));
        let span = tracing::debug_span!("slot", path = %slot.path);
        let outcome = self.call_guest(&host, Role::Slot(phase, lane), None).instrument(span.clone()).await?;
        let Outcome { status, error, printed, elapsed, .. } = outcome;
        let added = host.take_fragments();
        let status_word = match status {
            Status::Ok => "ok",
            Status::Failed => "failed",
            Status::Timeout => "timeout",
            Status::OutOfMemory => "out_of_memory",
        };
        tracing::debug!(parent: &span, status = %status_word, "the slot ended");
        let event = Activity::Slot {
            component: slot.path.clone(),
            phase: phase.to_string(),
            parallel: lane == Lane::Parallel,
            status: status_word.into(),
            error: error.clone(),
            prompt: if self.awaits_rewrite(slot) { withheld(&added) } else { added.clone() },
            printed,
        };
        self.record.event(since, event);
        let millis = elapsed.as_micros() as f64 / 1000.0;
        self.slots.state.lock().reports.push(SlotReport {
            id: slot.id.clone(),
            phase,
            status,
            error: error.clone(),
            millis,
        });
        if status == Status::Ok {
            return Ok(added);
        }
        let traceback = error.unwrap_or_else(|| status_word.into());
        if slot.fails_hard() {
            return Err(Error::Slot { phase, path: slot.path.clone(), traceback });
        }
        self.user.front.warn(&format!("{} failed, and the turn went on: {}", slot.path, one_line(&traceback)));
        Ok(Vec::new())
    }

    /// Whether a later slot may still redact what this one saw, so that the trace must not keep it.
    fn awaits_rewrite(&self, slot: &Component) -> bool {
        may_rewrite(self.slots.input.serial.iter().skip_while(|other| other.path != slot.path).skip(1))
    }

    /// Runs a slot or an authored tool in the sandbox.
    pub(super) async fn call_guest(
        &self,
        host: &Arc<GuestHost>,
        role: Role,
        arguments: Option<&Value>,
    ) -> Result<Outcome, Error> {
        let (text, response) = {
            let state = self.slots.state.lock();
            (state.prompt.text.clone(), state.response.clone())
        };
        let component = host.component();
        let call =
            Call { core: &self.core, component, role, turn: &self.info, text: &text, response: &response, arguments };
        let mut running = Box::pin(self.runtime.runner().call(call, host.clone()));
        let outcome = match (self.unless_cancelled(&mut running).await, role) {
            (Err(cancelled), Role::Slot(Phase::Bootstrap | Phase::Input, _)) if self.interruptible_by_sender() => {
                tokio::time::timeout(INPUT_GRACE, running).await.map_err(|_| cancelled)?
            }
            (outcome, _) => outcome?,
        };
        for denial in &outcome.unseen_denials {
            self.user.front.warn(&format!("{}: {denial}", component.path));
        }
        Ok(outcome)
    }
}

fn withheld(fragments: &[Fragment]) -> Vec<Fragment> {
    let note = |text: &str| format!("({} bytes, not recorded, since a later slot may redact them)", text.len());
    fragments.iter().map(|fragment| Fragment { role: fragment.role.clone(), text: note(&fragment.text) }).collect()
}

fn no_user_text(slots: &[SlotReport]) -> Error {
    let failure =
        slots.iter().filter(|slot| slot.phase == Phase::Input).find_map(|slot| Some((&slot.id, slot.error.as_ref()?)));
    let hint = match failure {
        Some((id, traceback)) => format!("the slot {id} failed:\n{traceback}"),
        None => "list `base_input` under `input.serial` in pipelines.yaml, or call \
                 `ctx.input.add_context(text, role=\"user\")` in another slot"
            .into(),
    };
    Error::NoUserText { hint }
}

/// A traceback's cause, and the innermost of its frames.
fn one_line(traceback: &str) -> String {
    let lines: Vec<&str> = traceback.lines().collect();
    let frame = lines.iter().rposition(|line| line.trim_start().starts_with("File \""));
    let after = &lines[frame.map_or(0, |at| at + 1)..];
    let cause =
        after.iter().skip_while(|line| line.starts_with(' ')).map(|line| line.trim()).collect::<Vec<_>>().join(" ");
    let place = frame.and_then(|at| {
        let (file, rest) = lines[at].trim_start().strip_prefix("File \"")?.split_once("\", line ")?;
        Some(format!(" ({}:{})", file.trim_start_matches("/core/"), rest.split(',').next()?))
    });
    format!("{}{}", excerpt(&cause, 600), place.unwrap_or_default())
}
