//! Records of the files that a session received or sent. Their bytes are files beside the store.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Result, Table, Tx, View};

/// By `(session, id)`.
pub(crate) const ARTIFACTS: Table<Artifact> = Table::new("artifacts");

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Artifact {
    pub id: String,
    /// `image`, `audio`, `video` or `file`.
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    /// Where its bytes are. Relative to the home, if it is to be found after the home has moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

impl View<'_> {
    pub fn artifact(&self, session: &str, id: &str) -> Result<Option<Artifact>> {
        self.get(ARTIFACTS, (session, id))
    }

    pub fn artifacts(&self, session: &str) -> Result<Vec<Artifact>> {
        self.all(ARTIFACTS, session)
    }
}

impl Tx<'_> {
    pub fn put_artifact(&mut self, session: &str, artifact: &Artifact) -> Result<()> {
        self.put(ARTIFACTS, (session, &artifact.id), artifact)
    }
}
