//! `approval` in `agent.yaml`: which tool calls need a person's yes.

use std::fmt;

use demiurge_grants::Capability;
use demiurge_grants::vouch::Known;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happens to a tool call before it runs. The later is the stricter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalPolicy {
    Auto,
    /// It runs unasked, unless the session has read untrusted text and the call could do harm.
    Guarded,
    #[default]
    Prompt,
    Deny,
}

/// How much harm a tool call could do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Low,
    #[default]
    Medium,
    High,
    Critical,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// The policy where no other entry applies.
    pub default: Option<ApprovalPolicy>,
    /// By a tool's name.
    pub tools: IndexMap<String, ApprovalPolicy>,
    /// By the capability that a tool needs.
    pub capabilities: IndexMap<Capability, ApprovalPolicy>,
    /// By a call's risk.
    pub risks: IndexMap<Risk, ApprovalPolicy>,
    /// The recipients and links that a `guarded` tool may send to unasked, whatever the session has read.
    pub known: Vec<Known>,
    /// By a schedule's id, the tools that its runs may call without anyone being asked.
    pub schedules: IndexMap<String, Vec<String>>,
}

impl Approval {
    /// The policy that this block sets for a call: by its tool, else its capability, else its risk, else the default.
    pub fn policy(&self, tool: &str, capability: Option<&Capability>, risk: Risk) -> Option<ApprovalPolicy> {
        let by_capability = |needed: &Capability| {
            let wider = self.capabilities.iter().filter(|(key, _)| key.name() == needed.name() && key.covers(needed));
            self.capabilities.get(needed).or_else(|| wider.map(|(_, policy)| policy).max())
        };
        let set = self.tools.get(tool).or_else(|| capability.and_then(by_capability)).or_else(|| self.risks.get(&risk));
        set.copied().or(self.default)
    }
}

impl fmt::Display for ApprovalPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
