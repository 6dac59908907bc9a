//! The phases that every turn goes through, their lanes, and what a slot's failure does.

use std::sync::Arc;

use demiurge_ctx::{Section, Status};
use demiurge_grants::{Lane, Name, Phase};
use demiurge_providers::Message;
use demiurge_store::{Artifact, Message as Stored};
use demiurge_surface::{Component, Core, Pipeline};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::guest_host::GuestHost;
use super::guests::SlotOutcome;
use super::prompt::{Prompt, paragraphs};
use super::{Turn, attachments};
use crate::error::Error;
use crate::report::{CutShort, SlotReport};
use crate::request::Cause;
use crate::tasks::TaskReport;

/// Parallel slots that are under way. Dropping the set stops them.
pub(super) type Background = JoinSet<Result<(), Error>>;

/// The slots of one turn, and what they work on.
pub(super) struct Slots {
    input: Pipeline,
    output: Pipeline,
    attachments: Vec<Artifact>,
    /// Whether the front end cannot take a draft back, and these slots might not send it as it is.
    pub may_alter_drafts: bool,
    pub state: Mutex<SlotState>,
}

#[derive(Default)]
pub(super) struct SlotState {
    pub prompt: Prompt,
    /// The model's final text.
    pub response: Arc<str>,
    pub cut_short: Option<CutShort>,
    /// What the first input slot to answer in the model's place said.
    pub reply: Option<String>,
    /// `ctx.result`.
    pub result: Option<Value>,
    pub reports: Vec<SlotReport>,
}

impl Slots {
    pub fn new(
        input: Pipeline,
        output: Pipeline,
        attachments: Vec<Artifact>,
        prompt: Prompt,
        may_alter_drafts: bool,
    ) -> Self {
        Self {
            input,
            output,
            attachments,
            may_alter_drafts,
            state: Mutex::new(SlotState { prompt, ..SlotState::default() }),
        }
    }

    /// Whether the model's text must pass a slot before anyone sees it.
    pub fn rewrite_reply(&self) -> bool {
        self.output.serial.iter().any(|slot| rewrites_reply(slot))
    }
}

pub(super) fn rewrites_reply(slot: &Component) -> bool {
    slot.phase() == Some(Phase::Output) && slot.grants().holds(Name::OutputRewrite)
}

/// Whether the first output slot does nothing but send the model's text, as the default `base_output` does. Any slot may
/// send another text or none, with no grant that would show it, so only that code is trusted to.
pub(super) fn sends_reply_first(core: &Core, output: &Pipeline) -> bool {
    let first = output.serial.first().filter(|slot| !slot.is_packaged() && slot.entrypoint.function == "process");
    let Some(source) = first.and_then(|slot| std::fs::read_to_string(core.root.join(&slot.entrypoint.file)).ok())
    else {
        return false;
    };
    let is_code =
        |line: &&str| !line.is_empty() && !line.starts_with('#') && *line != "from demiurge.sdk import OutputContext";
    let code: Vec<&str> =
        source.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim).filter(is_code).collect();
    matches!(
        code[..],
        [
            "def process(ctx):" | "def process(ctx: OutputContext) -> None:",
            "ctx.output.send_text(ctx.output.response_text)"
        ]
    )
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
                    fragments.extend(self.slot(slot, Phase::Bootstrap, Lane::Serial).await?.added);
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
        if let Some(typed) = &self.origin.typed {
            self.keep_typed(typed, &self.slots.state.lock().prompt.text);
        }
        let (images, paths) = attachments::for_model(&self.slots.attachments, self.runtime.home());
        {
            let mut state = self.slots.state.lock();
            if state.prompt.user_message().0.is_empty() && state.reply.is_none() {
                if self.slots.attachments.is_empty() || !state.prompt.text.trim().is_empty() {
                    return Err(no_user_text(&state.reports));
                }
                state.prompt.add(Section::User, "(The message has attachments and no text.)".into(), true);
            }
            state.prompt.add(Section::User, paths, true);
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
            let sent = self.slots.state.lock().prompt.sent(&kept);
            let message = Stored { sent, ..Stored::new(demiurge_store::Role::User, kept) };
            self.record.push(Stored { attachments: self.slots.attachments.clone(), ..message });
        }
        // With the message that holds the report, or a crash during the model's call would lose it.
        if let Some(tasks) = reported {
            self.record.save_with(|tx| tasks.mark_reported(tx)).await?;
        }
        Ok(Message::User { text, images })
    }

    /// The slots that rewrite the reply run first, wherever the pipeline lists them, so that no other sees the raw text.
    pub(super) async fn output(self: &Arc<Self>, response: String, background: &mut Background) -> Result<(), Error> {
        self.slots.state.lock().response = response.into();
        let (rewriters, serial): (Vec<_>, _) =
            self.slots.output.serial.iter().cloned().partition(|slot| rewrites_reply(slot));
        for slot in &rewriters {
            let ran = self.slot(slot, Phase::Output, Lane::Serial).await;
            let state = &mut *self.slots.state.lock();
            match ran {
                Ok(SlotOutcome { status: Status::Ok, effects, .. }) => {
                    state.response = effects.output.map_or(state.response.clone(), Arc::from);
                }
                stopped => {
                    state.response = Arc::default();
                    return stopped.map(drop);
                }
            }
        }
        self.lanes(&Pipeline { serial, parallel: self.slots.output.parallel.clone() }, Phase::Output, background).await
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

    /// Calls one slot of a pipeline, and does what it asked of the turn.
    async fn slot(self: &Arc<Self>, slot: &Arc<Component>, phase: Phase, lane: Lane) -> Result<SlotOutcome, Error> {
        let host = Arc::new(GuestHost::new(self.clone(), slot.clone(), lane));
        let later = self.slots.input.serial.iter().skip_while(|other| other.path != slot.path).skip(1);
        let mut ran = self.run_slot(&host, phase, may_rewrite(later) || rewrites_reply(slot)).await?;
        if ran.status != Status::Ok {
            let guards = [Name::InputRewrite, Name::InputReply].into_iter().any(|name| slot.grants().holds(name));
            if slot.fails_hard() || (ran.status == Status::Skipped && guards) {
                return Err(Error::Slot { phase, path: slot.path.clone(), traceback: ran.error });
            }
            let consequence = if rewrites_reply(slot) { "so no reply was sent" } else { "and the turn went on" };
            self.warn_of(&slot.path, ran.status, &ran.error, consequence);
        }
        if let Some(name) = ran.effects.model.take() {
            self.note(format!("{} chose the model {name}", slot.path));
            let chosen = self.model().named(&name);
            *self.model.lock() = Arc::new(chosen);
        }
        if let Some(reply) = ran.effects.reply.take() {
            self.note(format!("{} answered in the model's place", slot.path));
            self.slots.state.lock().reply.get_or_insert(reply);
        }
        Ok(ran)
    }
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
