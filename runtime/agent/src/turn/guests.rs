//! One call of a slot, an authored tool or a command, and what the trace keeps of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_ctx::{Call, Effects, Outcome, Role, Status};
use demiurge_grants::{Lane, Phase};
use demiurge_store::{Activity, Fragment};
use demiurge_tools::text::excerpt;
use serde_json::Value;
use tracing::Instrument;

use super::Turn;
use super::guest_host::GuestHost;
use crate::error::Error;
use crate::report::SlotReport;
use crate::request::Cause;

/// On a channel, a sender's next message cancels the turn. The one before it is still part of the conversation, but
/// reaches the history only through the input slots, so each has this long to finish.
const INPUT_GRACE: Duration = Duration::from_secs(5);

/// How a slot's call ended. Unless it ended well, it has added and asked for nothing.
pub(super) struct SlotOutcome {
    pub status: Status,
    pub error: String,
    pub added: Vec<Fragment>,
    pub effects: Effects,
}

impl Turn {
    /// Calls a slot and records that. `may_be_redacted` says that it sees text which it or a later slot may yet
    /// replace, so that nothing it could have copied from there is kept.
    pub(super) async fn run_slot(
        &self,
        host: &Arc<GuestHost>,
        phase: Phase,
        may_be_redacted: bool,
    ) -> Result<SlotOutcome, Error> {
        let (since, slot) = (Instant::now(), &host.component);
        let span = tracing::debug_span!("slot", path = %slot.path);
        let outcome = self.call_guest(host, Role::Slot(phase, host.lane), None).instrument(span.clone()).await?;
        let Outcome { status, mut error, mut printed, elapsed, .. } = outcome;
        tracing::debug!(parent: &span, status = %status.as_str(), "the slot ended");
        let added = host.take_fragments();
        let mut prompt = added.clone();
        // A hook that fails withholds the result that it saw.
        if may_be_redacted || (phase == Phase::AfterTool && status != Status::Ok) {
            let texts = prompt.iter_mut().map(|fragment| &mut fragment.text).chain([&mut printed]);
            for text in texts.filter(|text| !text.is_empty()) {
                *text = format!("({} bytes, not recorded, since a later slot may redact them)", text.len());
            }
            // What an input slot sees is the sender's own text, and they may need to hear what is wrong with it.
            if status == Status::Failed && phase != Phase::Input {
                error = error.as_deref().map(without_message);
            }
        }
        let (component, parallel) = (slot.path.clone(), host.lane == Lane::Parallel);
        let (phase_name, status_name) = (phase.to_string(), status.as_str().into());
        let event = Activity::Slot {
            component,
            phase: phase_name,
            parallel,
            status: status_name,
            error: error.clone(),
            prompt,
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
            return Ok(SlotOutcome { status, error: String::new(), added, effects: host.take_effects() });
        }
        let error = error.unwrap_or_else(|| status.as_str().into());
        if matches!(phase, Phase::BeforeTool | Phase::AfterTool) {
            self.warn_of(&slot.path, status, &error, "so its call was stopped");
        }
        Ok(SlotOutcome { status, error, added: Vec::new(), effects: Effects::default() })
    }

    /// Tells the operator that a slot failed or was skipped, and what came of that.
    pub(super) fn warn_of(&self, path: &str, status: Status, error: &str, consequence: &str) {
        self.user.front.warn(&match status {
            Status::Skipped => format!("{path} was skipped, {consequence}: {error}"),
            _ => format!("{path} failed, {consequence}: {}", one_line(error)),
        });
    }

    /// Runs authored code in the sandbox, unless the session is private and its package may not see that.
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
        let (core, component) = (&host.core, &*host.component);
        if let Some(refusal) = Box::pin(self.private_refusal(&component.trust, &component.path)).await? {
            return Ok(Outcome::skipped(refusal));
        }
        let (turn, nesting) = (&self.info, host.nesting());
        let call = Call { core, component, role, turn, text: &text, response: &response, arguments, nesting };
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

    /// Whether a cancellation may only mean that a sender on a channel wrote again.
    fn interruptible_by_sender(&self) -> bool {
        matches!(self.origin.cause, Cause::Person | Cause::TaskReport) && !self.origin.sender.is_local()
    }
}

/// The innermost frame of a traceback's last exception, and the lines from that exception's name on.
fn cause(traceback: &str) -> (Option<&str>, Vec<&str>) {
    let lines: Vec<&str> = traceback.lines().collect();
    let frame = lines.iter().rposition(|line| line.trim_start().starts_with("File \""));
    let after = lines[frame.map_or(0, |at| at + 1)..].iter().copied().skip_while(|line| line.starts_with(' '));
    (frame.map(|at| lines[at]), after.collect())
}

/// Where an exception was raised and its class, without its message.
fn without_message(traceback: &str) -> String {
    let (frame, lines) = cause(traceback);
    let class = lines.first().and_then(|line| line.split([':', ' ']).next()).unwrap_or_default();
    let frame = frame.map(|frame| format!("{frame}\n")).unwrap_or_default();
    format!("{frame}{class}: (its message may quote text that was to be redacted; `demiurge slot run` shows it)")
}

fn one_line(traceback: &str) -> String {
    let (frame, lines) = cause(traceback);
    let cause = lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" ");
    let place = frame.and_then(|frame| {
        let (file, rest) = frame.trim_start().strip_prefix("File \"")?.split_once("\", line ")?;
        Some(format!(" ({}:{})", file.trim_start_matches("/core/"), rest.split(',').next()?))
    });
    format!("{}{}", excerpt(&cause, 600), place.unwrap_or_default())
}
