//! The stored form of the host's record: which paths are a package's, and what the operator consented to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use demiurge_grants::flow::Labels;
use demiurge_grants::{Grants, Phase};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Signature, Signer};

/// The kinds of component, in the order in which they are installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Lib,
    Slot(Phase),
    Tool,
    Command,
    Skill,
    Core,
    Mcp,
    Schedule,
}

impl Kind {
    /// The name in a recipe, which is also the kind's folder in a repository.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lib => "lib",
            Self::Slot(phase) => phase.as_str(),
            Self::Tool => "tool",
            Self::Command => "command",
            Self::Skill => "skill",
            Self::Core => "core",
            Self::Mcp => "mcp",
            Self::Schedule => "schedule",
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let slots = Phase::ALL.iter().copied().map(Self::Slot);
        let rest = [Self::Tool, Self::Command, Self::Skill, Self::Core, Self::Mcp, Self::Schedule];
        [Self::Lib].into_iter().chain(slots).chain(rest)
    }

    /// The name of its manifest, for a kind whose code the host calls.
    pub fn manifest(self) -> Option<&'static str> {
        match self {
            Self::Slot(_) => Some("slot.yaml"),
            Self::Tool => Some("tool.yaml"),
            Self::Command => Some("command.yaml"),
            _ => None,
        }
    }

    pub fn phase(self) -> Option<Phase> {
        if let Self::Slot(phase) = self { Some(phase) } else { None }
    }

    pub fn is_slot(self) -> bool {
        self.phase().is_some()
    }

    /// Whether a component of this kind is one YAML file rather than a folder.
    pub fn is_file(self) -> bool {
        matches!(self, Self::Mcp | Self::Schedule)
    }
}

static KINDS: LazyLock<Vec<&str>> = LazyLock::new(|| Kind::all().map(Kind::as_str).collect());

impl Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = String::deserialize(deserializer)?;
        let name = written.trim().replace('-', "_");
        let kind = Self::all().find(|kind| kind.as_str().eq_ignore_ascii_case(&name));
        kind.ok_or_else(|| serde::de::Error::unknown_variant(&written, KINDS.as_slice()))
    }
}

impl JsonSchema for Kind {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Kind".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": KINDS.as_slice()})
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Names one installed package.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PackageRef {
    /// The core that it was installed into.
    pub core: String,
    /// The alias of the repository that it came from.
    pub repository: String,
    pub id: String,
}

impl fmt::Display for PackageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.repository, self.id)
    }
}

/// One installed package.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackageRecord {
    pub package: PackageRef,
    pub components: Vec<ComponentRecord>,
    /// What each slot, tool and MCP server may do, by its path under `agents/`. One that is absent may do nothing.
    #[serde(default)]
    pub consents: BTreeMap<String, Consent>,
    /// Grants that the operator added with `--grant`. Each of the package's slots and tools holds them.
    #[serde(default)]
    pub added: Grants,
    /// What the operator withheld with `--deny`, kept so that an upgrade withholds it too.
    #[serde(default)]
    pub denied: Grants,
    /// The options that the operator chose, secrets aside.
    #[serde(default)]
    pub options: BTreeMap<String, Value>,
    #[serde(default)]
    pub secrets: Vec<SecretRecord>,
    /// The daily budget of tokens that its recipe asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daily_tokens: Option<u64>,
    /// The wheels that its recipe's `dependencies` resolved to. Its code sees these in place of the operator's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wheels: Vec<WheelRecord>,
    /// False for a package that was found in a core, until the operator approves it.
    pub approved: bool,
    #[serde(default)]
    pub trust: TrustLevel,
    /// Absent for a package that was found in a core, or installed before the host kept this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceRecord>,
    /// Whether the operator approved its files as they were found, so that no repository or signature vouches for them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub edited: bool,
}

/// Where an installed package came from, and who signed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The repository's folder, or its address without any password. The built-in one has neither.
    pub location: Option<String>,
    pub commit: Option<String>,
    /// The SHA-256 of its recipe.
    pub recipe: String,
    pub signer: Option<Signer>,
    /// It is kept so that it can be judged again whenever the list of signers changes.
    pub signature: Option<Signature>,
}

/// One of a package's own libraries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WheelRecord {
    pub name: String,
    pub version: String,
    pub file: String,
    pub sha256: String,
}

/// The name of the environment that holds exactly these wheels, if there are any.
pub fn environment_of(wheels: &[WheelRecord]) -> Option<String> {
    let listed: Vec<_> = wheels.iter().map(|wheel| [&wheel.file, &wheel.sha256]).collect();
    (!wheels.is_empty()).then(|| crate::hash_bytes(serde_json::json!(listed).to_string().as_bytes()))
}

/// How a package stands with the marks on a session. It is settled when the operator consents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrustLevel {
    /// Its record was written before sessions had marks, and it works as it did then.
    #[default]
    PredatesMarks,
    /// From the built-in repository, or one that the operator trusts.
    Trusted,
    Untrusted,
}

/// One folder or file of a package, as it was when the operator consented.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComponentRecord {
    pub id: String,
    pub kind: Kind,
    /// Its path under `agents/`, with forward slashes.
    pub path: String,
    /// The hash of each file, by its path inside the component; the empty path for a component that is one file.
    pub files: BTreeMap<String, String>,
}

/// What one slot, tool or MCP server was allowed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consent {
    #[serde(default)]
    pub granted: Grants,
    /// Asked for and refused. Still asking for these is not a fault.
    #[serde(default)]
    pub withheld: Grants,
    /// Whether a tool's `approval_policy: auto` holds.
    #[serde(default)]
    pub auto_approval: bool,
    /// Whether a tool's `approval_policy: guarded` holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guarded: bool,
    /// The labels that a tool gave itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
    /// For an MCP server, the [`server_hash`](crate::server_hash) of the declaration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// For an MCP server, the secrets and variables that it may be handed. Version 0.1.0 did not record them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<BTreeSet<String>>,
}

/// A `secret` option whose value the host keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretRecord {
    pub option: String,
    /// Its name in the host's secret store.
    pub key: String,
    /// What the package's config holds in its place.
    pub placeholder: String,
}

/// The whole of `runtime/consent.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    #[serde(default)]
    pub packages: Vec<PackageRecord>,
    /// The last signer that the operator accepted for each `REPOSITORY/ID`. It outlasts the package.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub signers: BTreeMap<String, Signer>,
}

/// Whether `path` is `folder` or lies inside it. Both have forward slashes.
pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
