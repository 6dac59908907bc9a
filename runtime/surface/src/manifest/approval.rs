//! `approval` in `agent.yaml`: which tool calls need a person's yes.

use std::fmt;
use std::sync::Arc;

use demiurge_grants::Capability;
use demiurge_grants::vouch::Known;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules::Rule;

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
    /// The first that matches a call gives its policy, unless another entry here denies it.
    pub rules: Arc<Vec<Rule>>,
    /// By a schedule's id, the tools that its runs may call without anyone being asked: `TOOL` or `TOOL:guarded`.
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

    /// Whether an entry of `capabilities` denies a file or a host that a call of `tool` would use.
    pub fn denies(&self, tool: &str, used: &Capability) -> bool {
        let is_denied =
            |(key, policy): (&Capability, &ApprovalPolicy)| *policy == ApprovalPolicy::Deny && key.includes(used);
        self.capabilities.iter().any(is_denied)
            && !self.tools.contains_key(tool)
            && self.capabilities.get(used).is_none_or(|policy| *policy == ApprovalPolicy::Deny)
    }
}

/// The tool that `--approve` or a schedule's list names, and the policy that it then has in place of a question.
pub fn approved_ahead(written: &str) -> (&str, ApprovalPolicy) {
    match written.trim().rsplit_once(':') {
        Some((tool, policy)) if policy.trim().eq_ignore_ascii_case("guarded") => (tool.trim(), ApprovalPolicy::Guarded),
        _ => (written.trim(), ApprovalPolicy::Auto),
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
