//! The YAML files of an agents tree, as types. The loader and the JSON Schemas both come from these.

mod agent;
mod approval;
mod choice;
mod command;
mod component;
mod mcp;
pub(crate) mod model_options;
mod pipelines;
mod schedule;
mod template;

pub use agent::{
    AgentManifest, CapabilitySettings, Dependencies, Fallback, FallbackModel, GrantList, Identity, ModelSettings,
    RootSettings, RuntimeSettings, ToolDisplay, ToolMetadata, ToolSettings, UiSettings,
};
pub use approval::{Approval, ApprovalPolicy, Risk, approved_ahead};
pub use choice::{Choice, OutputPolicy, Words};
pub use command::CommandManifest;
pub use component::{FailurePolicy, SlotManifest, ToolManifest};
pub use demiurge_files::JsonObject;
pub use mcp::{McpManifest, ToolFilter, Transport};
pub use model_options::FIXED_OPTIONS;
pub use pipelines::PipelinesManifest;
pub use schedule::{ScheduleDelivery, ScheduleManifest, ScheduleModules};
pub use template::{Piece, Template};

/// The version of a file's format. There is only version 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "u64")]
#[schemars(extend("const" = 1))]
pub struct SchemaVersion;

impl TryFrom<u64> for SchemaVersion {
    type Error = String;

    fn try_from(version: u64) -> Result<Self, String> {
        if version == 1 { Ok(Self) } else { Err(format!("this Demiurge reads version 1, not {version}")) }
    }
}
