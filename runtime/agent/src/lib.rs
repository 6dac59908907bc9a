//! The turn: pipelines, prompt, tool loop, approvals, skills and children.
//!
//! Chat, `run`, a channel, a schedule and a child agent all start a turn with [`Runtime::turn`].
#![forbid(unsafe_code)]

mod children;
mod commands;
mod compact;
mod cores;
mod error;
mod evolve;
mod front_end;
mod gate;
mod history;
mod report;
mod request;
mod runtime;
mod spending;
mod task_report;
mod tasks;
mod turn;

pub use commands::{COMMANDS, Command, CommandReply, Conversation};
pub use demiurge_ctx::{Artifact, ArtifactKind, Delivery, DeliveryKind, Status as SlotStatus};
pub use demiurge_tools::Preview;
pub use error::Error;
pub use evolve::{Evolved, Goal};
pub use front_end::{Approval, ApprovalRequest, FrontEnd, ToolActivity, Unattended};
pub use gate::{ServedTool, ServerReport, ServerState};
pub use report::{SlotReport, TurnReport};
pub use request::{Attachment, AttachmentContent, Mailbox, Sender, TurnRequest};
pub use runtime::{Options, Runtime, Status};
pub use task_report::TaskReport;

pub fn new_session_id() -> String {
    demiurge_store::new_id("session")
}
