//! What only the running turn can supply to a tool: its catalog, the person, children and background tasks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use demiurge_grants::Sender;
use demiurge_grants::flow::Marks;
pub use demiurge_grants::{Selection, TaskStatus};
use demiurge_store::ReturnAddress;
use demiurge_surface::rules::Footprint;
use demiurge_surface::{ApprovalPolicy, Risk, Schedule};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::native::Auditor;
use crate::{FileEdit, Needs, ToolError};

/// The turn, as a tool sees it. Tasks are those of the turn's session: any other id is unknown. The session takes the
/// marks of each task that a tool is given.
#[async_trait]
pub trait TurnHost: Send + Sync {
    /// The tools that the model sees in this turn.
    fn catalog(&self) -> Vec<CatalogEntry>;

    /// Puts a question to the person. `None` means that nobody can answer within this turn.
    async fn clarify(&self, question: &str, choices: &[String]) -> Option<String>;

    /// Sends a copy of `file` to the conversation that the turn answers.
    async fn send_file(&self, name: &str, file: std::fs::File) -> Result<(), ToolError>;

    /// Whether the caller could read this with `read_file`, and nobody would be asked.
    fn may_read(&self, _file: Footprint) -> bool {
        false
    }

    /// Hears that a file tool is about to write a file of the workspace. After an error it does not.
    async fn will_edit(&self, _edit: &FileEdit) -> Result<(), ToolError> {
        Ok(())
    }

    /// Hears that the file has been written.
    async fn edited(&self, _edit: Arc<FileEdit>) {}

    /// Shows the last lines that a running call of `tool` has printed, in place of those shown before.
    fn show_output(&self, _tool: &str, _lines: &str) {}

    /// Starts a child agent as a background task. The host checks `agents.spawn:CORE` and the limits on children.
    async fn delegate(&self, child: Delegation) -> Result<TaskInfo, ToolError>;

    /// Registers a background task and runs its work, which may outlive the turn.
    async fn start_task(&self, task: NewTask) -> Result<TaskInfo, ToolError>;

    /// The session's tasks, oldest first.
    async fn tasks(&self) -> Result<Vec<TaskInfo>, ToolError>;

    async fn task(&self, id: &str) -> Result<Option<TaskInfo>, ToolError>;

    /// Cancels a task, and returns it once it has stopped.
    async fn cancel_task(&self, id: &str) -> Result<Option<TaskInfo>, ToolError>;

    /// Returns a task when it ends, or as it stands after `timeout`. An end reported here is not announced again.
    async fn wait_task(&self, id: &str, timeout: Duration) -> Result<Option<TaskInfo>, ToolError>;

    /// Records that this call is about to write a skill or a schedule's prompt, which then has the session's marks.
    async fn record_writer(&self, text: &str) -> Result<(), ToolError>;

    /// Gives the session the marks of a schedule whose prompt the result will show.
    fn read_schedule(&self, schedule: &Schedule) -> Result<(), ToolError>;

    /// Who the call is made for, and how they can be reached later.
    fn asker(&self) -> Asker;

    /// Gives the session the marks of stored text that the result will show.
    fn mark(&self, marks: &Marks);

    /// Tells the operator, and not a channel's sender.
    fn warn(&self, warning: &str);

    /// What the operator's settings would make of the paths that a call of `tool` comes upon, if they restrict any.
    fn screen(&self, tool: &str) -> Option<Screen>;

    /// The hosts that the rules deny to the programs that `tool` starts.
    fn network_bans(&self, tool: &str) -> Vec<demiurge_grants::Ban>;

    /// Takes a call of `tool` through its approval again, as `to` with these arguments, if that is under stricter rules.
    async fn approve_redirect(&self, tool: &str, from: &Needs, to: &Needs, arguments: Value) -> Result<(), ToolError>;

    /// The value of one of the host's secrets. Tools ask only after the gate has checked `secret.bind:NAME`.
    fn secret(&self, name: &str) -> Option<String>;

    /// Audits under this turn what a program does after the gate has let it start.
    fn auditor(&self) -> Auditor;
}

/// What a reminder keeps of the turn that sets it.
#[derive(Clone, Debug, Default)]
pub struct Asker {
    pub sender: Sender,
    /// The session's, with those of whoever makes the call.
    pub marks: Marks,
    pub address: Option<ReturnAddress>,
    /// Whether they are in the chat or on a channel, where `run` is a single command.
    pub is_in_conversation: bool,
}

/// Gives the policy that rules and denied capabilities put on a footprint, which is `auto` where they put none.
pub type Screen = Box<dyn Fn(Footprint) -> ApprovalPolicy + Send + Sync>;

/// One visible tool, with the core's overrides applied.
#[derive(Clone, Debug, Serialize)]
pub struct CatalogEntry {
    pub name: String,
    pub description: String,
    /// `builtin`, `authored` or `mcp`.
    pub source: &'static str,
    pub capability: Option<String>,
    pub risk: Risk,
    pub approval_policy: ApprovalPolicy,
}

/// A request for a child agent.
#[derive(Clone, Debug)]
pub struct Delegation {
    pub goal: String,
    /// `None` is the caller's own core.
    pub core_id: Option<String>,
    /// Whether the child starts from a copy of the parent's conversation.
    pub fork: bool,
    /// Whether the parent's session is told when the child ends.
    pub notify: bool,
    /// A depth limit lower than the host's.
    pub max_depth: Option<u32>,
    pub tools: Selection,
    pub input_slots: Selection,
    pub output_slots: Selection,
    pub use_bootstrap: bool,
    /// The JSON Schema of its answer, if it is to have only `read` tools.
    pub quarantine: Option<Value>,
}

/// Background work. It must end soon after its token is cancelled; its summary is bounded.
pub type TaskWork = Box<dyn FnOnce(CancellationToken) -> BoxFuture<'static, TaskOutcome> + Send>;

/// A background task that has yet to start.
pub struct NewTask {
    pub kind: TaskKind,
    /// One line that says what the task is, such as the command.
    pub title: String,
    /// Whether the session is told when the task ends.
    pub notify: bool,
    pub work: TaskWork,
}

/// How background work ended.
#[derive(Clone, Debug)]
pub struct TaskOutcome {
    pub status: TaskStatus,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskKind {
    #[serde(rename = "terminal.exec")]
    Terminal,
    #[serde(rename = "evolver.run")]
    Evolver,
    #[serde(rename = "agent.spawn")]
    Agent,
}

/// A task as the model may see it.
#[derive(Clone, Debug, Serialize)]
pub struct TaskInfo {
    pub task_id: String,
    pub kind: TaskKind,
    pub status: TaskStatus,
    pub title: String,
    /// What it came to; empty while it runs.
    pub summary: String,
}
