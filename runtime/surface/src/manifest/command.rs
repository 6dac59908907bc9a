//! `command.yaml`.

use demiurge_grants::Capability;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Seconds;

/// A command's `command.yaml`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandManifest {
    /// `module:function` in the command's folder, or `path/from/the/core.py:function`.
    pub entrypoint: String,
    /// One line, for `/help`, completion and a channel's menu.
    pub description: String,
    /// What follows its name, such as `CITY [DAYS]`.
    pub usage: String,
    /// More about it, in Markdown, for `/help NAME`.
    pub help: String,
    /// `false` lets every sender that a channel admits use it.
    pub operator_only: bool,
    /// What the command's code may do.
    pub capabilities: Vec<Capability>,
    /// How long one call may run. Without it, `limits.call_timeout_seconds` applies.
    pub timeout_seconds: Option<Seconds>,
}

impl Default for CommandManifest {
    fn default() -> Self {
        Self {
            entrypoint: "module:run".into(),
            description: String::new(),
            usage: String::new(),
            help: String::new(),
            operator_only: true,
            capabilities: Vec::new(),
            timeout_seconds: None,
        }
    }
}
