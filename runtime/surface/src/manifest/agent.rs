//! `agent.yaml`: a core's own, and the fallback beside the cores.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroUsize;

use demiurge_grants::flow::{Effect, Labels, ResultLabel};
use demiurge_grants::{Capability, Grants};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Approval, ApprovalPolicy, Choice, JsonObject, OutputPolicy, Risk, SchemaVersion};
use crate::Toolset;
use crate::channels::Channels;
use crate::units::trimmed;

/// A core's `agent.yaml`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["agent"]))]
pub struct AgentManifest {
    pub schema_version: SchemaVersion,
    pub agent: Identity,
    pub runtime: RuntimeSettings,
    pub model: ModelSettings,
    pub ui: UiSettings,
    pub channels: Channels,
    pub slots: RootSettings,
    pub tools: ToolSettings,
    pub approval: Approval,
    pub capabilities: CapabilitySettings,
    pub dependencies: Dependencies,
}

/// `agents/agent.yaml`, which holds what all cores share. It is not a core.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fallback {
    pub model: ModelSettings,
    pub ui: UiSettings,
    pub approval: Approval,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["id"]))]
pub struct Identity {
    /// The name of the core's folder.
    pub id: String,
    pub summary: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimeSettings {
    /// The folder of `SOUL.md`, `pipelines.yaml`, the slots and `lib`.
    pub surface_root: String,
    /// The most requests to the model in one turn.
    #[schemars(range(min = 1, max = 90))]
    pub max_model_steps: u32,
    /// Whether the oldest turns are summarized when they no longer fit a request. Otherwise they are left out.
    pub auto_compact: bool,
    /// The workspace when the command line and the environment choose none. A relative path starts at the core.
    #[serde(deserialize_with = "trimmed")]
    pub workspace: Option<String>,
}

impl RuntimeSettings {
    pub const MOST_MODEL_STEPS: u32 = 90;
}

impl Default for RuntimeSettings {
    fn default() -> Self {
        Self {
            surface_root: "agent".into(),
            max_model_steps: Self::MOST_MODEL_STEPS,
            auto_compact: true,
            workspace: None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// A provider's id, `fake`, or `auto` to leave the choice to the fallback and then `config.yaml`.
    #[serde(deserialize_with = "trimmed")]
    pub provider: Option<String>,
    #[serde(deserialize_with = "trimmed")]
    pub model_name: Option<String>,
    /// Sent with each request, such as `temperature`.
    #[serde(deserialize_with = "super::model_options::deserialize")]
    pub model_options: JsonObject,
    /// How many tokens the model can read. Without it, the server is asked, or a table of known models.
    pub context_window: Option<NonZeroUsize>,
    /// The models that take over, in this order, when the provider is down or its quota is gone.
    pub fallbacks: Option<Vec<FallbackModel>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a fallback, such as `{provider: openai, model_name: gpt-5.5}`")]
pub struct FallbackModel {
    /// A provider's id. Without it, the provider of the model that this one stands in for.
    #[serde(default, deserialize_with = "trimmed")]
    pub provider: Option<String>,
    /// Without it, the provider's usual model.
    #[serde(default, deserialize_with = "trimmed")]
    pub model_name: Option<String>,
    /// Laid over the core's `model_options`, where `null` removes one.
    #[serde(default, deserialize_with = "super::model_options::deserialize", skip_serializing)]
    pub model_options: JsonObject,
    /// How many tokens this model can read.
    #[serde(default, skip_serializing)]
    pub context_window: Option<NonZeroUsize>,
}

impl fmt::Display for FallbackModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, provider) = (self.model_name.as_deref(), self.provider.as_deref());
        write!(f, "{} from {}", name.unwrap_or("the usual model"), provider.unwrap_or("the same provider"))
    }
}

impl ModelSettings {
    /// These settings over `fallback`. The provider is `None` if neither names one but `auto`.
    pub fn over(&self, fallback: &Self) -> Self {
        let providers = [&self.provider, &fallback.provider].into_iter().flatten();
        Self {
            provider: providers.map(|id| id.to_lowercase().replace('_', "-")).find(|id| id != "auto"),
            model_name: self.model_name.clone().or_else(|| fallback.model_name.clone()),
            model_options: fallback.model_options.clone().into_iter().chain(self.model_options.clone()).collect(),
            // The fallback's window is that of the fallback's model.
            context_window: self.context_window.or(fallback.context_window.filter(|_| {
                self.model_name.is_none() || fallback.model_name.is_none() || self.model_name == fallback.model_name
            })),
            fallbacks: self.fallbacks.clone().or_else(|| fallback.fallbacks.clone()),
        }
    }

    pub fn fallbacks(&self) -> &[FallbackModel] {
        self.fallbacks.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UiSettings {
    pub tool_display: Option<ToolDisplay>,
}

/// How much of a tool call a person is shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolDisplay {
    Quiet,
    #[default]
    Summary,
    Full,
}

/// Where the movable parts of the surface lie, from the core's folder.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RootSettings {
    /// A prompt that goes before `<surface_root>/SOUL.md`.
    #[serde(deserialize_with = "trimmed")]
    pub soul: Option<String>,
    /// The folder of authored tools. Without it, none are loaded.
    #[serde(deserialize_with = "trimmed")]
    pub tools: Option<String>,
    #[serde(deserialize_with = "trimmed")]
    pub skills: Option<String>,
    #[serde(deserialize_with = "trimmed")]
    pub schedules: Option<String>,
    #[serde(deserialize_with = "trimmed")]
    pub mcp: Option<String>,
    /// Has no effect: this folder always lies in `surface_root`.
    pub bootstrap: Option<String>,
    /// Has no effect: this folder always lies in `surface_root`.
    pub input: Option<String>,
    /// Has no effect: this folder always lies in `surface_root`.
    pub output: Option<String>,
    /// Has no effect: this folder always lies in `surface_root`.
    pub lib: Option<String>,
    /// Has no effect: channels are set under `channels`.
    pub channels: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSettings {
    /// The sets of built-in tools that the model is offered.
    pub toolsets: Vec<Toolset>,
    /// Changes to single tools, by name.
    pub metadata: IndexMap<String, ToolMetadata>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolMetadata {
    pub risk: Option<Risk>,
    pub capability: Option<Capability>,
    pub approval_policy: Option<ApprovalPolicy>,
    /// This and the next three are the tool's labels, as in `tool.yaml`.
    pub effect: Option<Effect>,
    pub recipients: Option<Vec<String>>,
    pub result: Option<ResultLabel>,
    pub private: Option<bool>,
    pub model_output_policy: Option<Choice<OutputPolicy>>,
    pub display_policy: Option<Choice<ToolDisplay>>,
    /// `false` hides the tool from the model and from slots.
    pub enabled: Option<bool>,
}

impl ToolMetadata {
    /// The tool's own labels, with those that are set here in their place.
    pub fn labels(&self, own: &Labels) -> Labels {
        Labels {
            effect: self.effect.unwrap_or(own.effect),
            recipients: self.recipients.as_ref().unwrap_or(&own.recipients).clone(),
            result: self.result.unwrap_or(own.result),
            private: self.private.or(own.private),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CapabilitySettings {
    /// What the model's tools and MCP servers may do. It never reaches authored code.
    pub defaults: GrantList,
    /// More grants for single slots and tools, by a folder such as `agent/output/archive`.
    pub slots: IndexMap<String, GrantList>,
}

/// Capabilities written as a list, or as the keys of a mapping whose values are notes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GrantList(pub Grants);

impl<'de> Deserialize<'de> for GrantList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for GrantList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping of capabilities")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(capability) = list.next_element()? {
            self.0.insert(capability);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(capability) = map.next_key()? {
            map.next_value::<Note>()?;
            self.0.insert(capability);
        }
        Ok(self)
    }
}

/// What follows a capability in a mapping. It changes nothing, so `false` must not pass for a refusal.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Note;

impl TryFrom<serde_json::Value> for Note {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let word = value.as_str().unwrap_or_default().to_ascii_lowercase();
        if value == false || ["no", "off", "deny"].contains(&word.as_str()) {
            return Err("a capability that is listed is granted, whatever follows it; remove the line to withhold it");
        }
        Ok(Self)
    }
}

impl JsonSchema for GrantList {
    fn schema_name() -> Cow<'static, str> {
        "GrantList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let capability = generator.subschema_for::<Capability>();
        json_schema!({"type": ["array", "object", "null"], "items": capability, "propertyNames": capability})
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dependencies {
    /// `host_shared`: all guests share the one environment that `demiurge deps` keeps.
    pub mode: String,
    /// A note for reviewers. A core never installs anything itself.
    pub allow_additional_dependencies: bool,
}

impl Default for Dependencies {
    fn default() -> Self {
        Self { mode: "host_shared".into(), allow_additional_dependencies: false }
    }
}
