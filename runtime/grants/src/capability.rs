//! One capability: how it is written, and which others it covers.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::tables::Takes;
use crate::{Folder, HostPattern, Name, Root, nearest};

/// A name and what it is limited to, such as `fs.write:workspace/reports`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability {
    name: Name,
    target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// No colon.
    Bare,
    /// A state key, tool, core, skill, library, MCP server or variable.
    Named(Pattern),
    Folder(Folder),
    Host(HostPattern),
    Secret {
        name: String,
        host: HostPattern,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    Exact(String),
    /// Written with a trailing `*`.
    Prefix(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CapabilityError {
    #[error("unknown capability `{text}`{}", .nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default())]
    Unknown { text: String, nearest: Option<&'static str> },
    #[error("malformed capability `{text}`: {cause}")]
    Malformed { text: String, cause: String },
}

impl Capability {
    pub fn bare(name: Name) -> Capability {
        Capability { name, target: Target::Bare }
    }

    /// What using one state key, tool, core, skill, library, server or variable needs. A `*` in `target` is plain text.
    pub fn named(name: Name, target: impl Into<String>) -> Capability {
        Capability { name, target: Target::Named(Pattern::Exact(target.into())) }
    }

    /// `fs.read` or `fs.write` of one folder.
    pub fn folder(name: Name, folder: Folder) -> Capability {
        Capability { name, target: Target::Folder(folder) }
    }

    pub fn fetch(host: HostPattern) -> Capability {
        Capability { name: Name::NetworkFetch, target: Target::Host(host) }
    }

    pub fn secret_use(name: impl Into<String>, host: HostPattern) -> Capability {
        Capability { name: Name::SecretUse, target: Target::Secret { name: name.into(), host } }
    }

    pub fn name(&self) -> Name {
        self.name
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The same target under another name.
    pub fn renamed(&self, name: Name) -> Capability {
        Capability { name, target: self.target.clone() }
    }

    /// Whether `other` is a part of `self`, as a setting means it: a name alone stands for every target of that name.
    pub fn includes(&self, other: &Capability) -> bool {
        let is_whole = matches!(&self.target, Target::Bare)
            || matches!(&self.target, Target::Named(Pattern::Prefix(start)) if start.is_empty());
        self.name == other.name && (is_whole || self.covers(other))
    }

    pub fn overlaps(&self, other: &Capability) -> bool {
        self.includes(other) || other.includes(self)
    }

    /// Whether holding `self` allows all that `needed` does.
    ///
    /// Bare `network.fetch` does not cover a named host, since naming one can open a private address.
    pub fn covers(&self, needed: &Capability) -> bool {
        self.name.implies(needed.name)
            && match (&self.target, &needed.target) {
                (Target::Bare, Target::Bare) => true,
                (Target::Bare, Target::Named(_)) => self.name.takes() != Takes::Model,
                (Target::Named(Pattern::Prefix(start)), Target::Bare) => {
                    start.is_empty() && self.name.takes() == Takes::Model
                }
                (Target::Bare, Target::Folder(folder)) => folder.root() != Root::Own,
                (Target::Named(held), Target::Named(needed)) => held.covers(needed),
                (Target::Folder(held), Target::Folder(needed)) => held.contains(needed),
                (Target::Host(held), Target::Host(needed)) => held.covers(needed),
                (Target::Secret { name, host }, Target::Secret { name: needed, host: at }) => {
                    name == needed && host.covers(at)
                }
                _ => false,
            }
    }
}

impl Pattern {
    fn covers(&self, other: &Pattern) -> bool {
        match (self, other) {
            (Pattern::Prefix(prefix), Pattern::Exact(text) | Pattern::Prefix(text)) => text.starts_with(prefix),
            (Pattern::Exact(_), _) => self == other,
        }
    }
}

fn variable(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    match text.trim() {
        name if !name.is_empty() && name.chars().all(plain) => Ok(name.to_owned()),
        _ => Err("a secret is named in full, with letters, digits and underscores, and no wildcard".into()),
    }
}

fn target(name: Name, text: Option<&str>) -> Result<Target, String> {
    if text.is_some_and(|text| text.chars().any(char::is_control)) {
        return Err("it holds a control character".into());
    }
    match (name.takes(), text) {
        (_, Some("")) => Err("nothing follows the colon".into()),
        (Takes::SecretAtHost, _) => {
            let (name, host) = text.and_then(|text| text.split_once('@')).ok_or("write `secret.use:NAME@HOST`")?;
            Ok(Target::Secret { name: variable(name)?, host: HostPattern::parse(host.trim())? })
        }
        (Takes::Secret, _) => Ok(Target::Named(Pattern::Exact(variable(text.ok_or("write `secret.bind:NAME`")?)?))),
        (Takes::NameOf(_), None) => Err(format!("it needs a target: write `{name}:NAME`, or `{name}:*` for all")),
        (Takes::NameOf(_) | Takes::Model, Some("*")) => Ok(Target::Named(Pattern::Prefix(String::new()))),
        (_, None | Some("*")) => Ok(Target::Bare),
        (Takes::Nothing, Some(_)) => Err(format!("`{name}` takes no target")),
        (Takes::Folder, Some(text)) => Folder::parse(text).map(Target::Folder),
        (Takes::Host, Some(text)) => HostPattern::parse(text).map(Target::Host),
        (_, Some(text)) => match text.split_once('*') {
            None => Ok(Target::Named(Pattern::Exact(text.to_owned()))),
            Some((prefix, "")) => Ok(Target::Named(Pattern::Prefix(prefix.to_owned()))),
            Some(_) => Err("a `*` can only come last".into()),
        },
    }
}

impl FromStr for Capability {
    type Err = CapabilityError;

    fn from_str(text: &str) -> Result<Capability, CapabilityError> {
        let (written, scope) = text.split_once(':').map_or((text, None), |(name, scope)| (name, Some(scope.trim())));
        let name = Name::parse(written).ok_or_else(|| CapabilityError::Unknown {
            text: text.to_owned(),
            nearest: nearest(written.trim(), Name::ALL.iter().map(|name| name.as_str())),
        })?;
        let target =
            target(name, scope).map_err(|cause| CapabilityError::Malformed { text: text.to_owned(), cause })?;
        Ok(Capability { name, target })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Exact(text) => f.write_str(text),
            Pattern::Prefix(text) => write!(f, "{text}*"),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        match &self.target {
            Target::Bare => Ok(()),
            Target::Named(pattern) => write!(f, ":{pattern}"),
            Target::Folder(folder) => write!(f, ":{folder}"),
            Target::Host(host) => write!(f, ":{host}"),
            Target::Secret { name, host } => write!(f, ":{name}@{host}"),
        }
    }
}

impl Serialize for Capability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Capability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Capability, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl schemars::JsonSchema for Capability {
    fn schema_name() -> Cow<'static, str> {
        "Capability".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let names: Vec<&str> = Name::ALL.iter().map(|name| name.as_str()).collect();
        let pattern = format!("^({})(:.+)?$", names.join("|").replace('.', "\\."));
        schemars::json_schema!({ "type": "string", "pattern": pattern, "examples": names })
    }
}
