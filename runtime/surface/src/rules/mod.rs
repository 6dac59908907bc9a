//! `approval.rules`: what a rule is, what it is matched against, and how one is added to a file.

mod authored;
mod book;
mod call;
pub mod edit;
mod fit;
mod patterns;

use std::fmt;
use std::str::FromStr;

use demiurge_grants::{Capability, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::book::{Citation, Rulebook, Ruling};
pub use self::call::{Call, Command, Footprint, Invocation, Lifting, Touched};
use self::fit::Fit;
pub use self::patterns::{Commands, Hosts, Paths, Senders, Tools};
use crate::ApprovalPolicy;

/// The policy for the calls that meet all of its conditions.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// `operators`, `others`, or one sender as `CHANNEL:ID` or `ID`.
    #[serde(default, deserialize_with = "condition", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub sender: Option<Senders>,
    /// A tool's name, or the start of one and `*`.
    #[serde(default, deserialize_with = "condition", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub tool: Option<Tools>,
    /// A capability that the call uses.
    #[serde(default, deserialize_with = "condition", skip_serializing_if = "Option::is_none")]
    pub capability: Option<Capability>,
    /// The first words of a command.
    #[serde(default, deserialize_with = "condition", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub command: Option<Commands>,
    /// A file, a folder or a glob, from the workspace or absolute.
    #[serde(default, deserialize_with = "condition", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub path: Option<Paths>,
    /// `HOST`, `HOST:PORT` or `*.DOMAIN`.
    #[serde(default, deserialize_with = "condition", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub host: Option<Hosts>,
    pub policy: ApprovalPolicy,
}

/// Elsewhere a blank field takes its default, but a rule without one of its conditions would be a wider rule.
fn condition<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(reader: D) -> Result<Option<T>, D::Error> {
    let written = Option::<String>::deserialize(reader)?.filter(|text| !text.trim().is_empty());
    let written = written.ok_or_else(|| serde::de::Error::custom("this is blank; give it a value, or take it out"))?;
    written.trim().parse().map(Some).map_err(serde::de::Error::custom)
}

impl Rule {
    /// The rules that would give `policy` to this call and to those that are much like it, for the same sender.
    pub fn for_calls_like(call: &Call<'_>, policy: ApprovalPolicy) -> Vec<Self> {
        let sender = if call.sender.operator { Senders::Operators } else { Senders::One(call.sender.key()) };
        let mut rule = Self { sender: Some(sender), tool: Some(Tools::named(call.tool)), policy, ..Self::default() };
        let Footprint { commands, paths, host, .. } = call.footprint;
        if !commands.is_empty() {
            let starts = commands.iter().map(|command| Commands::starting(command.words.as_deref()?));
            let Some(starts) = starts.collect::<Option<Vec<_>>>() else { return vec![rule] };
            return starts.into_iter().map(|start| Self { command: Some(start), ..rule.clone() }).collect();
        }
        rule.path = paths.first().and_then(|path| Paths::around(path, call.lifting == Lifting::ByPath));
        rule.host = host.clone().map(Hosts);
        vec![rule]
    }

    /// Whether this rule matches every call that `later` does.
    pub fn hides(&self, later: &Self) -> bool {
        fn wider<T>(own: &Option<T>, theirs: &Option<T>, includes: impl Fn(&T, &T) -> bool) -> bool {
            own.as_ref().is_none_or(|own| theirs.as_ref().is_some_and(|theirs| includes(own, theirs)))
        }
        let tool = later.tool.clone().or_else(|| later.command.as_ref().map(|_| Tools::named("terminal")));
        // Only a rule that names such a path lifts the question about it, so a wider one leaves it to `later`.
        let is_unusual = later.path.as_ref().is_some_and(Paths::is_unusual) && self.path != later.path;
        // A `deny` of a capability, a path or a host also binds authored code, which a rule about calls does not.
        let binds_code = later.policy == ApprovalPolicy::Deny && later.names_a_resource() && !self.names_a_resource();
        wider(&self.sender, &later.sender, Senders::includes)
            && wider(&self.tool, &tool, Tools::includes)
            && wider(&self.capability, &later.capability, Capability::includes)
            && wider(&self.command, &later.command, Commands::includes)
            && wider(&self.path, &later.path, Paths::includes)
            && wider(&self.host, &later.host, |own, theirs| own.0.covers(&theirs.0))
            && !(is_unusual && self.policy < ApprovalPolicy::Prompt)
            && !(binds_code && later.tool.is_none())
    }

    /// Whether some call could meet the conditions of both rules. Where that is hard to tell, one could.
    pub fn overlaps(&self, other: &Self) -> bool {
        fn meet<T>(own: &Option<T>, theirs: &Option<T>, includes: impl Fn(&T, &T) -> bool) -> bool {
            own.as_ref().zip(theirs.as_ref()).is_none_or(|(own, theirs)| includes(own, theirs) || includes(theirs, own))
        }
        let is_file_rule = |rule: &Self| rule.path.is_some();
        meet(&self.sender, &other.sender, Senders::may_include)
            && (meet(&self.tool, &other.tool, Tools::includes) || is_file_rule(self) && is_file_rule(other))
            && meet(&self.command, &other.command, Commands::includes)
            && meet(&self.path, &other.path, Paths::may_include)
            && meet(&self.host, &other.host, |own, theirs| own.0.covers(&theirs.0))
            && other.tool_name().is_none_or(|tool| self.suits(tool))
            && self.tool_name().is_none_or(|tool| other.suits(tool))
    }

    /// The one tool that it names, if it does.
    pub fn tool_name(&self) -> Option<&str> {
        self.tool.as_ref()?.name()
    }

    /// False if this rule has a condition that no call of `tool` can meet, as far as the tool's name shows that.
    pub(crate) fn suits(&self, tool: &str) -> bool {
        (self.command.is_none() || tool == "terminal")
            && (crate::Toolset::reserving(tool).is_none()
                || (self.host.is_none() || tool == "web_extract")
                    && (self.path.is_none() || FILE_TOOLS.contains(&tool)))
    }

    fn names_a_resource(&self) -> bool {
        self.capability.is_some() || self.path.is_some() || self.host.is_some()
    }

    /// A rule that keeps `read_file` or `write_file` from a path would be worth little if another tool could go there.
    fn guards_a_path_from(&self) -> Option<Name> {
        match self.tool_name().filter(|_| self.path.is_some())? {
            "read_file" => Some(Name::FsRead),
            "write_file" => Some(Name::FsWrite),
            _ => None,
        }
    }
}

/// The built-in tools whose calls have paths.
const FILE_TOOLS: [&str; 6] = ["read_file", "search_files", "write_file", "patch", "terminal", "skill_manage"];

/// As it would be written on one line of `agent.yaml`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&demiurge_files::edit::in_brackets(&serde_json::to_value(self).map_err(|_| fmt::Error)?))
    }
}
