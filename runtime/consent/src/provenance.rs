//! `packages.yaml`: where a core's packages came from. It can mark a path as a package's, and never grants anything.

use std::collections::BTreeMap;
use std::path::Path;

use demiurge_files::{Fault, yaml};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{ConsentError, Kind, PackageRef};

pub const PROVENANCE_FILE: &str = "packages.yaml";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub schema_version: u32,
    #[serde(default)]
    pub installed: Vec<ProvenanceEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProvenanceEntry {
    pub package_id: String,
    #[serde(default)]
    pub repository_alias: String,
    #[serde(default)]
    pub components: Vec<ProvenanceComponent>,
    /// The options, with `<redacted>` for each secret that is set.
    #[serde(default)]
    pub options: BTreeMap<String, Value>,
    /// Notes for people, such as the commit and the time, kept as they are.
    #[serde(flatten)]
    pub notes: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvenanceComponent {
    pub kind: Kind,
    #[serde(default)]
    pub component_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_core_id: Option<String>,
    #[serde(flatten)]
    pub notes: Map<String, Value>,
}

impl Provenance {
    /// Reads the file in a core's folder. A core without one has no entries.
    pub fn read(core_dir: &Path) -> Result<Self, ConsentError> {
        let path = core_dir.join(PROVENANCE_FILE);
        let empty = Self { schema_version: 1, installed: Vec::new() };
        if !path.try_exists().map_err(|error| Fault::io(&path, "read", &error))? {
            return Ok(empty);
        }
        match yaml::read::<Option<Self>>(&path) {
            Ok(parsed) => Ok(parsed.unwrap_or(empty)),
            Err(faults) => Err(ConsentError::Provenance(faults)),
        }
    }
}

impl ProvenanceEntry {
    pub fn package(&self, core: &str) -> PackageRef {
        PackageRef { core: core.to_owned(), repository: self.repository_alias.clone(), id: self.package_id.clone() }
    }
}

impl ProvenanceComponent {
    /// Its path under `agents/`, unless the entry names a place that no component can have.
    pub fn path(&self, core: &str) -> Option<String> {
        let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['/', '\\']);
        match self.kind {
            Kind::Core => self.target_core_id.clone().filter(|id| plain(id) && id != core),
            _ => {
                let target = self.target.as_deref()?;
                (target.contains('/') && target.split('/').all(plain)).then(|| format!("{core}/{target}"))
            }
        }
    }
}
