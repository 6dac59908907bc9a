//! What a turn needs from whoever started it: somewhere to show things, and someone to ask.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_ctx::Delivery;
use demiurge_surface::manifest::ToolDisplay;
use demiurge_tools::{Needs, Preview, Rewrite};
use serde_json::Value;

use crate::report::TurnReport;

/// A chat, `run`, a channel or a schedule. Every method has a default that suits nobody watching.
///
/// All text here may come from a model or a guest. A turn asks one question at a time, and drops the future of a
/// question when it is cancelled.
#[async_trait]
pub trait FrontEnd: Send + Sync {
    /// More of the model's reply. A draft is transient: the next delivery or tool call replaces it.
    fn draft(&self, _text: &str) {}

    /// The draft so far is void, because the request to the model is being made again.
    fn draft_reset(&self) {}

    /// Called in order, and for a `message` only once it is durable.
    async fn deliver(&self, _delivery: &Delivery) {}

    /// Keeps a notice to send as a part of the next message. With `false`, it is delivered by itself instead.
    fn attach_notice(&self, _notice: &str) -> bool {
        false
    }

    fn tool_started(&self, _call: &ToolActivity<'_>) {}

    /// The last lines that the call which has started has printed so far. They replace those given before.
    fn tool_output(&self, _lines: &str) {}

    fn tool_finished(&self, _call: &ToolActivity<'_>, _output: &str, _is_error: bool) {}

    /// The turn's last commit is on disk, and what it sent has been delivered. Parallel slots may still be running.
    fn ended(&self, _report: &TurnReport) {}

    /// One line for the operator, such as a soft failure. It is not meant for a channel's senders.
    fn warn(&self, _warning: &str) {}

    async fn approve(&self, _request: &ApprovalRequest) -> Approval {
        Approval::Unavailable
    }

    /// The user's answer. With `None` the turn ends, and the question is its reply.
    async fn clarify(&self, _question: &str, _choices: &[String]) -> Option<String> {
        None
    }
}

/// A front end for turns that nobody watches.
pub struct Unattended;

impl FrontEnd for Unattended {}

/// A tool call as it is shown.
#[derive(Debug, Clone, Copy)]
pub struct ToolActivity<'a> {
    pub name: &'a str,
    pub arguments: &'a Value,
    /// One line on what the call does, such as a command or a path.
    pub summary: &'a str,
    /// The tool's `display_policy`.
    pub display: ToolDisplay,
    /// What it does to a file, if it may run and that is known ahead.
    pub rewrite: Option<&'a Rewrite>,
}

/// A tool call that waits for a person.
#[derive(Debug, Clone)]
pub struct ApprovalRequest {
    pub tool: String,
    /// In words: `the model`, `agent/output/x`, or `the model of evolver, started by agent/output/x`.
    pub asker: String,
    /// One line on what the call does.
    pub summary: String,
    pub preview: Preview,
    pub rewrite: Option<Arc<Rewrite>>,
    /// What else the person should know, such as that confinement is not enforced.
    pub warnings: Vec<String>,
    /// What [`Approval::Session`] would cover, in words. Without it, that answer is not offered.
    pub always: Option<String>,
    /// What [`Approval::Saved`] would do, in words. Without it, that answer is not offered.
    pub save: Option<String>,
    /// Whether nothing that is given ahead of the turn, such as `--approve`, can stand in for an answer.
    pub is_forced: bool,
    /// Whole sentences on what would let the call run unasked, for a front end that has nobody to ask.
    pub remedy: Option<String>,
}

impl ApprovalRequest {
    /// A question whose yes holds for this one call.
    pub fn new(tool: &str, asker: String, needs: &Needs) -> Self {
        let Needs { summary, preview, rewrite, warnings, .. } = needs.clone();
        let (always, save, remedy) = Default::default();
        Self { tool: tool.into(), asker, summary, preview, rewrite, warnings, always, save, is_forced: false, remedy }
    }

    /// Whether `answer` is among those that this question offers.
    pub fn offers(&self, answer: &Approval) -> bool {
        match answer {
            Approval::Session => self.always.is_some(),
            Approval::Saved => self.save.is_some(),
            _ => true,
        }
    }

    /// For the operator, where there is nobody to ask: why it asked, and what would have let the call run.
    pub fn refusal(&self) -> String {
        let first = format!("refused `{}` to {}, since it needs approval.", self.tool, self.asker);
        self.warnings.iter().chain(&self.remedy).fold(first, |all, sentence| format!("{all} {sentence}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Approval {
    Once,
    /// Yes, and for the rest of the session to what [`ApprovalRequest::always`] says.
    Session,
    /// Yes, and do what [`ApprovalRequest::save`] says. Only an operator may give this answer.
    Saved,
    /// With the person's reason, which the caller is told.
    Refused(Option<String>),
    /// Nobody could be asked, or nobody answered in time. It is a refusal.
    Unavailable,
}

impl Approval {
    pub fn is_yes(&self) -> bool {
        matches!(self, Self::Once | Self::Session | Self::Saved)
    }

    /// A no, with whatever was typed after it.
    pub fn refused_with(reason: &str) -> Self {
        let reason = reason.trim_start_matches([',', ':', '.', '!', '-', ' ']).trim();
        Self::Refused((!reason.is_empty()).then(|| reason.to_owned()))
    }
}
