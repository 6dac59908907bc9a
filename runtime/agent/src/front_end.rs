//! What a turn needs from whoever started it: somewhere to show things, and someone to ask.

use async_trait::async_trait;
use demiurge_ctx::Delivery;
use demiurge_surface::manifest::ToolDisplay;
use demiurge_tools::Preview;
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

    fn tool_started(&self, _call: &ToolActivity<'_>) {}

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
    /// What else the person should know, such as that confinement is not enforced.
    pub warnings: Vec<String>,
    /// Whether [`Approval::Session`] may be offered.
    pub rememberable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    Once,
    /// This call and those like it, from the same asker, for the rest of the session.
    Session,
    Refused,
    /// Nobody could be asked, or nobody answered in time. It is a refusal.
    Unavailable,
}
