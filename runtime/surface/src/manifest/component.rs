//! `slot.yaml` and `tool.yaml`.

use demiurge_grants::flow::{Effect, Labels, ResultLabel};
use demiurge_grants::{Capability, HistoryPolicy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApprovalPolicy, Choice, JsonObject, OutputPolicy, Risk, ToolDisplay};
use crate::Seconds;

/// A slot's `slot.yaml`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlotManifest {
    /// `module:function` in the slot's folder, or `path/from/the/core.py:function`.
    pub entrypoint: String,
    pub description: String,
    /// Has no effect on a slot.
    pub input_schema: JsonObject,
    /// What the slot's code may do.
    pub capabilities: Vec<Capability>,
    /// How long one call may run. Without it, `limits.call_timeout_seconds` applies.
    pub timeout_seconds: Option<Seconds>,
    pub failure_policy: FailurePolicy,
    /// Has no effect: `add_context` takes a `role`.
    pub default_placement: String,
    /// What the history keeps of a delivery that names no policy.
    pub history_policy: HistoryPolicy,
}

impl Default for SlotManifest {
    fn default() -> Self {
        Self {
            entrypoint: "module:process".into(),
            description: String::new(),
            input_schema: JsonObject::new(),
            capabilities: Vec::new(),
            timeout_seconds: None,
            failure_policy: FailurePolicy::Soft,
            default_placement: "pre_current_user".into(),
            history_policy: HistoryPolicy::Persist,
        }
    }
}

/// What a slot's failure does to the turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailurePolicy {
    /// It is reported, and the turn goes on.
    Soft,
    /// The turn fails.
    Hard,
}

/// An authored tool's `tool.yaml`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolManifest {
    /// `module:function` in the tool's folder, or `path/from/the/core.py:function`.
    pub entrypoint: String,
    /// Tells the model what the tool is for.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: JsonObject,
    pub risk: Risk,
    /// What the core must grant, in `agent.yaml`, before the tool can be called.
    pub capability: Option<Capability>,
    pub approval_policy: ApprovalPolicy,
    /// What a call does. It decides when `guarded` asks.
    pub effect: Effect,
    /// For `effect: send`, the arguments that say where it goes.
    pub recipients: Vec<String>,
    /// `trusted` if no stranger can have written any of the result.
    pub result: ResultLabel,
    /// Whether the result is private. Without it, a result is private if the call read the workspace.
    pub private: Option<bool>,
    /// How much of a call chat shows, while its own `tool_display` is `summary`.
    pub display_policy: Choice<ToolDisplay>,
    /// `content`, or `current_turn` for a result that later turns need not see.
    pub model_output_policy: Choice<OutputPolicy>,
    /// What the tool's code may do.
    pub capabilities: Vec<Capability>,
    /// How long one call may run. Without it, `limits.call_timeout_seconds` applies.
    pub timeout_seconds: Option<Seconds>,
}

impl ToolManifest {
    pub fn labels(&self) -> Labels {
        Labels { effect: self.effect, recipients: self.recipients.clone(), result: self.result, private: self.private }
    }
}

impl Default for ToolManifest {
    fn default() -> Self {
        Self {
            entrypoint: "module:execute".into(),
            description: String::new(),
            input_schema: JsonObject::new(),
            risk: Risk::Medium,
            capability: None,
            approval_policy: ApprovalPolicy::Prompt,
            effect: Effect::Change,
            recipients: Vec::new(),
            result: ResultLabel::Untrusted,
            private: None,
            display_policy: String::from("summary").into(),
            model_output_policy: String::from("content").into(),
            capabilities: Vec::new(),
            timeout_seconds: None,
        }
    }
}
