//! The turn: pipelines, prompt, tool loop, approvals, skills and children.
//!
//! Open a runtime with [`Runtime::builder`]. Chat, `run`, a channel, a schedule and a child agent all start a turn with
//! [`Runtime::turn`].
#![forbid(unsafe_code)]

// Each group imports only from itself and from the groups above it.
mod error;
mod front_end;
mod report;
mod request;

mod approvals;
mod budgets;
mod catalog;
mod cores;
mod guarded;
mod history;
mod judge;
mod tasks;

mod compact;
mod mcp;
mod mcp_report;
mod run_python;
mod runtime;

mod turn;
mod writers;

mod builder;
mod commands;
mod evolve;
mod explain;

pub use builder::Builder;
pub use commands::{COMMANDS, Command, CommandReply, Conversation, CoreCommand, help_topic};
pub use demiurge_ctx::{Artifact, ArtifactKind, Correction, Delivery, DeliveryKind, Status as SlotStatus};
pub use demiurge_surface::Home;
pub use demiurge_tools::Preview;
pub use error::Error;
pub use evolve::{Evolved, Goal};
pub use explain::{Explanation, Fate, Supposition};
pub use front_end::{Approval, ApprovalRequest, FrontEnd, ToolActivity, Unattended};
pub use mcp_report::{ServedTool, ServerReport, ServerState};
pub use report::{SlotReport, TurnReport};
pub use request::{Attachment, AttachmentContent, Cause, Mailbox, Marks, Sender, TurnRequest, new_session_id};
pub use runtime::{Runtime, Status};
pub use tasks::{ReportedTasks, TaskReport};
