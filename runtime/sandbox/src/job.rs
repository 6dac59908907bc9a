//! Everything that one call is given.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::{Ctx, Interfaces, Mount, Source};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    /// In bytes, as are the rest.
    pub memory: usize,
    /// How much of what it prints is kept.
    pub output: usize,
    /// How much it may write to files.
    pub writes: u64,
}

/// The default has no interface that could be withheld, no mount but the standard library, and no variable.
#[derive(Default)]
pub struct Job {
    pub interfaces: Interfaces,
    pub mounts: Vec<Mount>,
    pub environment: Vec<(String, String)>,
    pub limits: Limits,
    /// How many parents the turn has.
    pub depth: usize,
    pub ctx: Option<Arc<dyn Ctx>>,
    /// Whether the modules that it imports join the snapshot of its libraries, as those of a core's own code do.
    pub notes_imports: bool,
    /// What the host functions of `interfaces` need.
    pub data: Option<Box<dyn Any + Send + Sync>>,
}

impl Job {
    /// The folder of its libraries.
    pub(crate) fn libraries(&self) -> Option<&Path> {
        self.mounts.iter().rev().find_map(|mount| match &mount.source {
            Source::Dependencies(folder) => Some(folder.as_path()),
            _ => None,
        })
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { time: Duration::from_secs(60), memory: 256 << 20, output: 0, writes: 0 }
    }
}
