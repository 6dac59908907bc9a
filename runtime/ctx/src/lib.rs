//! Runs one slot or tool: turns its grants into interfaces, mounts and variables, and serves its `ctx`.
#![forbid(unsafe_code)]

mod build;
mod call;
mod code;
mod guest;
mod host;
mod interfaces;
mod mounts;
mod runner;
mod secrets;
mod sent;

pub use build::Build;
pub use call::{Call, Outcome, Role, Scene, SceneSender, Status};
pub use demiurge_sandbox::{Clock, Excuse};
pub use host::*;
pub use runner::{Error, Runner};
pub use sent::{Artifact, ArtifactKind, Delivery, DeliveryKind};
