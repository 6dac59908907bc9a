//! The turn: pipelines, prompt, tool loop, approvals, skills and children.
//!
//! Open a runtime with [`Runtime::builder`]. Chat, `run`, a channel, a schedule and a child agent all start a turn with
//! [`Runtime::turn`].
#![forbid(unsafe_code)]

// Each group imports only from itself and from the groups above it.
mod error;
mod front_end;
mod reply_stream;
mod report;
mod request;

mod approvals;
mod budgets;
mod callable;
mod catalog;
mod cores;
mod guarded;
mod history;
mod judge;
mod policy;
mod prices;
mod tasks;

mod compact;
mod fallbacks;
mod mcp;
mod mcp_report;
mod projects;
mod run_python;
mod runtime;
mod session_servers;

mod turn;
mod writers;

mod builder;
mod commands;
mod evolve;
mod explain;

pub use builder::Builder;
pub use commands::{COMMANDS, Command, CommandReply, Conversation, CoreCommand, Retry, help_topic};
pub use demiurge_ctx::{Artifact, ArtifactKind, Correction, Delivery, DeliveryKind, Status as SlotStatus};
pub use demiurge_surface::Home;
pub use demiurge_tools::Preview;
pub use error::Error;
pub use evolve::{Evolved, Goal};
pub use explain::{Explanation, HypotheticalCall, Prediction};
pub use front_end::{Approval, ApprovalRequest, FrontEnd, ToolActivity, Unattended};
pub use mcp_report::{ServedTool, ServerReport, ServerState};
pub use projects::OfferedProject;
pub use reply_stream::{Addition, ReplyStream};
pub use report::{CallReport, CutShort, SlotReport, TurnReport};
pub use request::{
    Attachment, AttachmentContent, Cause, ClientHistory, EarlierMessage, Mailbox, Marks, Sender, TurnRequest,
    new_session_id,
};
pub use runtime::{Runtime, Status};
pub use session_servers::SessionServers;
pub use tasks::{ReportedTasks, TaskReport};
pub use turn::direct::{Called, DirectCall, DirectTool};
pub use turn::links::with_plain_addresses;

/// Call this first in `main`, and exit with the code if it gives one. The runtime then starts the program again, under
/// limits, to compile native modules and to read PDFs. Without it, modules are compiled in place and no PDF is read.
pub fn serve_as_worker() -> Option<std::process::ExitCode> {
    demiurge_worker::serve(&[&demiurge_ctx::COMPILER, &demiurge_tools::media::PDF_READER])
}
