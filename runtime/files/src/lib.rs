//! Files that people write: what is wrong with one and where, reading YAML, edits that keep an author's comments, and
//! the lock under which a home's files are changed. It knows nothing of what the files mean.
#![forbid(unsafe_code)]

pub mod edit;
mod fault;
pub mod files;
mod lock;
pub mod yaml;

pub use fault::{Fault, FaultKind, Faults};
pub use lock::{Change, HomeLock};

/// A JSON object that the host passes on without reading.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;
