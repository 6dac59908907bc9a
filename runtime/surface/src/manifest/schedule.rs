//! A schedule's file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::trimmed;

/// One file in the `schedules` folder. The time zone is the runtime's, so there is no field for it.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["schedule", "prompt"]))]
pub struct ScheduleManifest {
    pub enabled: bool,
    /// A crontab expression: minute, hour, day of the month, month, day of the week.
    pub schedule: String,
    /// The whole message of each run, which starts a new session.
    pub prompt: String,
    pub modules: ScheduleModules,
    pub delivery: ScheduleDelivery,
}

/// The slots that a run uses in place of the core's pipelines.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduleModules {
    pub input: Vec<String>,
    pub output: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduleDelivery {
    /// `local`, which only records the run, or a kind of channel.
    pub mode: String,
    /// The name under `channels`, where it is not the mode.
    #[serde(deserialize_with = "trimmed", skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// Where to deliver, on any channel but Telegram.
    #[serde(deserialize_with = "trimmed", skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Where to deliver on Telegram.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_id: Option<i64>,
}

impl Default for ScheduleManifest {
    fn default() -> Self {
        let (schedule, prompt, modules, delivery) = Default::default();
        Self { enabled: true, schedule, prompt, modules, delivery }
    }
}

impl Default for ScheduleModules {
    fn default() -> Self {
        Self { input: vec!["base_input".into()], output: vec!["base_output".into()] }
    }
}

impl Default for ScheduleDelivery {
    fn default() -> Self {
        Self { mode: "local".into(), channel: None, target: None, chat_id: None }
    }
}
