//! What a slot or tool sends to the user.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Something to show the user. Its text comes from a guest or a model, so it may hold control characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub kind: DeliveryKind,
    /// The text, or the caption of the artifacts.
    pub text: String,
    pub artifacts: Vec<Artifact>,
    /// The slot's `delivery_metadata`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryKind {
    Message,
    Progress,
    Notice,
}

/// A file that goes with a delivery: the host's own copy at `path`, or a `url` for the receiver to fetch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub kind: ArtifactKind,
    pub filename: String,
    pub media_type: String,
    pub path: Option<PathBuf>,
    pub url: Option<String>,
    pub summary: Option<String>,
    /// The slot's `artifact_metadata`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArtifactKind {
    Image,
    Audio,
    Video,
    File,
}
