//! The record of what was asked for and which exact files answer it.

use std::path::Path;

use demiurge_surface::consent::WheelRecord;
use pep508_rs::PackageName;
use pep508_rs::pep440_rs::Version;
use serde::{Deserialize, Serialize};

use super::{Result, at};

const FILE: &str = "demiurge-lock.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    format: u32,
    /// The requirements that the operator added.
    pub requested: Vec<String>,
    /// By name.
    pub packages: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub name: PackageName,
    pub version: Version,
    pub file: String,
    pub sha256: String,
    /// Whether the operator added it, and not only another package.
    pub requested: bool,
    pub required_by: Vec<String>,
    /// Optional native modules that its wheel has and the environment does not.
    pub left_out: Vec<String>,
    /// Its native modules, which are WebAssembly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub native: Vec<String>,
}

impl Lock {
    pub(super) fn new(requested: Vec<String>, packages: Vec<Pin>) -> Self {
        Self { format: FORMAT, requested, packages }
    }

    pub fn pin(&self, name: &PackageName) -> Option<&Pin> {
        self.packages.iter().find(|pin| pin.name == *name)
    }

    /// The wheels that `other` does not have.
    pub fn without(&self, other: &Self) -> Vec<&Pin> {
        let is_own = |pin: &&Pin| other.pin(&pin.name).is_none_or(|theirs| theirs.sha256 != pin.sha256);
        self.packages.iter().filter(is_own).collect()
    }

    /// The wheels as the record of consent holds them.
    pub(crate) fn records(&self) -> Vec<WheelRecord> {
        let record = |pin: &Pin| WheelRecord {
            name: pin.name.to_string(),
            version: pin.version.to_string(),
            file: pin.file.clone(),
            sha256: pin.sha256.clone(),
        };
        self.packages.iter().map(record).collect()
    }

    pub(super) fn is_in(folder: &Path) -> bool {
        folder.join(FILE).is_file()
    }

    pub(super) fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(Self::new(Vec::new(), Vec::new()));
        }
        let bytes = std::fs::read(&path).map_err(at(&path))?;
        if serde_json::from_slice(&bytes).is_ok_and(|file: Versioned| file.format > FORMAT) {
            return Err(at(&path)("a newer version of Demiurge wrote it; upgrade this one"));
        }
        let damaged = |error| format!("it is damaged ({error}); delete its folder and add the libraries again");
        serde_json::from_slice(&bytes).map_err(damaged).map_err(at(&path))
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        let text = serde_json::to_vec_pretty(self).map_err(at(&path))?;
        demiurge_surface::files::replace(&path, text).map_err(|fault| at(&path)(fault.message))
    }
}
