//! Runs one slot or tool: turns its grants into interfaces, mounts and variables, and serves its `ctx`.
#![forbid(unsafe_code)]

mod answer_schema;
mod build;
mod call;
pub mod clients;
mod code;
mod error;
mod guest;
mod libraries;
mod missing;
mod mounts;
mod runner;
mod script;
mod secrets;
mod view;

pub use answer_schema::{AnswerSchema, Misfit};
pub use build::Build;
pub use call::{Call, CommandReply, MOST_NESTED, Outcome, Status, TurnInfo};
pub use clients::agents::{ChildHandle, ChildRequest, ChildResult};
pub use clients::artifact::{Artifact, ArtifactKind};
pub use clients::delivery::{Correction, Delivery, DeliveryKind, DeliveryOptions};
pub use clients::effects::{Effects, ToolCall};
pub use clients::prompt::Section;
pub use clients::turn::TokenUsage;
pub use clients::{Given, Host, Noted};
pub use demiurge_grants::{Role, Selection};
pub use demiurge_sandbox::{COMPILER, Clock, Pause, serve_as_compiler};
pub use demiurge_surface::ToolResult;
pub use error::{Error, HostError};
pub use guest::{AuditEvent, Auditor};
pub use runner::Runner;
pub use script::{Script, Scripted};
