//! One call of a slot or tool: what goes in, and what comes out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use demiurge_grants::{Role, Sender};
use demiurge_surface::{Component, Core, ToolResult};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How many slots and tools may wait for one another in a chain, each for a tool call of its own.
pub const MOST_NESTED: usize = 4;

/// What all the calls of one turn have in common.
#[derive(Clone, Debug, Default)]
pub struct TurnInfo {
    pub session_id: String,
    pub turn_id: String,
    pub core_revision: String,
    /// `ctx.turn.sender`.
    pub sender: Sender,
    /// `ctx.turn.metadata`.
    pub metadata: Map<String, Value>,
    /// `ctx.input.attachments`: objects of `id`, `filename`, `media_type`, `path`, `size_bytes` and the like.
    pub attachments: Vec<Value>,
    /// An absolute path without links.
    pub workspace: PathBuf,
    /// False for a workspace that overlaps the runtime home or the cache, which no guest may reach.
    pub mount_workspace: bool,
    /// Where attachments arrive: an absolute path. It need not exist.
    pub session_dir: PathBuf,
    /// Where the host keeps its copies of sent files, outside `session_dir`. It need not exist.
    pub artifact_dir: PathBuf,
    /// How many parents the turn has.
    pub depth: usize,
    /// The cores of those parents, whose rules bind this turn too.
    pub callers: Vec<Arc<Core>>,
}

pub struct Call<'a> {
    pub core: &'a Arc<Core>,
    pub component: &'a Component,
    pub role: Role,
    pub turn: &'a Arc<TurnInfo>,
    /// The user's text, after any rewrite.
    pub text: &'a str,
    /// The model's final text, for an output slot.
    pub response: &'a str,
    /// A tool's arguments, or a command's text as a string.
    pub arguments: Option<&'a Value>,
    /// How many calls of this turn wait for this one: at most [`MOST_NESTED`].
    pub nesting: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Failed,
    Timeout,
    OutOfMemory,
    /// It was not run, since its package is kept out of private sessions.
    Skipped,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandReply {
    /// To be shown to the sender.
    Text(String),
    /// To be answered by the model.
    Prompt(String),
}

/// How a call ended. Its texts come from the guest, so they may hold control characters.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub status: Status,
    /// A Python traceback of the author's frames, whose last line is the cause.
    pub error: Option<String>,
    /// What a tool returned.
    pub returned: Option<ToolResult>,
    /// What a command returned.
    pub command: Option<CommandReply>,
    /// What it printed, which is in the log already.
    pub printed: String,
    /// Denials that `error` does not show, since the guest caught them. The operator should still hear of them.
    pub unseen_denials: Vec<String>,
    pub elapsed: Duration,
}

impl Outcome {
    pub fn skipped(why: String) -> Self {
        let (returned, command, printed, unseen_denials, elapsed) = Default::default();
        Self { status: Status::Skipped, error: Some(why), returned, command, printed, unseen_denials, elapsed }
    }
}
