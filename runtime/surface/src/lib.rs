//! An Agent Core and the runtime home on disk: their files as types, and the loader that checks them.
//!
//! Its types hold those of `demiurge-files` and `demiurge-consent`, so it exports both for the crates that follow.
#![forbid(unsafe_code)]

pub mod channels;
mod check;
mod component;
pub mod config;
mod core;
mod cron;
pub mod edit;
mod env;
mod home;
mod load;
pub mod manifest;
mod names;
mod narrow;
pub mod policy;
mod project;
pub mod rules;
mod schedule;
mod scratch;
mod seed;
mod session_files;
mod skill;
mod slash;
mod tool_result;
mod toolset;
mod trust;
mod units;
mod watch;
mod workspace;
mod zone;

pub use self::core::{Core, McpServer, Pipeline, Roots};
pub use component::{Component, Entrypoint, Role};
pub use config::{Config, Limits};
pub use cron::{Cron, CronError};
pub use demiurge_consent as consent;
pub use demiurge_files::{Change, Fault, FaultKind, Faults, HomeLock, files, yaml};
pub use env::Env;
pub use home::{Home, create_private_dir, expand_tilde, real_path};
pub use load::{Loader, Report};
pub use manifest::{ApprovalPolicy, Risk};
pub use names::{ID_RULE, is_folder_name, is_valid_id, plain_tool_name};
pub use policy::Policy;
pub use project::{Instructions, LoadedProject, Project};
pub use schedule::{Schedule, ScheduleTarget};
pub use scratch::scratch_dir;
pub use seed::Templates;
pub use session_files::{ATTACHMENT, SECRET_COPY, is_attachment, is_secret_copy};
pub use skill::{Skill, SkillFile};
pub use slash::Slash;
pub use tool_result::ToolResult;
pub use toolset::Toolset;
pub use trust::Trust;
pub use units::{Seconds, Secret, Size};
pub use workspace::Workspace;
pub use zone::{UnknownZone, Zone};
