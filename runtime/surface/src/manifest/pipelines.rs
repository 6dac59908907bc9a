//! `pipelines.yaml`: the order of each phase's slots.

use demiurge_grants::{Lane, Phase};
use schemars::JsonSchema;
use serde::Deserialize;

use super::SchemaVersion;

/// A core's `pipelines.yaml`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["schema_version"]))]
pub struct PipelinesManifest {
    pub schema_version: SchemaVersion,
    pub bootstrap: BootstrapOrder,
    pub input: PhaseOrder,
    pub output: PhaseOrder,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BootstrapOrder {
    /// The slots that run once in a session, in order.
    pub serial: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PhaseOrder {
    /// The slots that run in order, and may change the turn.
    pub serial: Vec<String>,
    /// The slots that run in the background, and may not.
    pub parallel: Vec<String>,
}

impl PipelinesManifest {
    pub fn ids(&self, phase: Phase, lane: Lane) -> &[String] {
        match (phase, lane) {
            (Phase::Bootstrap, Lane::Serial) => &self.bootstrap.serial,
            (Phase::Bootstrap, Lane::Parallel) => &[],
            (Phase::Input, Lane::Serial) => &self.input.serial,
            (Phase::Input, Lane::Parallel) => &self.input.parallel,
            (Phase::Output, Lane::Serial) => &self.output.serial,
            (Phase::Output, Lane::Parallel) => &self.output.parallel,
        }
    }
}
