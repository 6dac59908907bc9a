//! What can be put in the guest's tree.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Mount {
    /// An absolute path in the guest. The longest that a path starts with serves it, and of equals the last.
    pub at: PathBuf,
    pub source: Source,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// The host's `base`, or what is `below` it without passing a link. Sensitive names in it are out of reach.
    /// A writable one is created when it is first used.
    Host { base: PathBuf, below: Vec<String>, writable: bool },
    /// Installed libraries: read-only, and whole, since they ship files such as `cacert.pem`.
    Dependencies(PathBuf),
    /// A read-only file.
    Bytes(Arc<[u8]>),
    /// A writable folder that is made inside this one when it is first used, and removed with the call.
    Scratch(PathBuf),
    /// A folder that exists, but that the guest lacks the grant to enter.
    Closed,
}

impl Mount {
    pub fn new(at: impl Into<PathBuf>, source: Source) -> Mount {
        Mount { at: at.into(), source }
    }
}

impl Source {
    pub fn read_only(base: PathBuf) -> Source {
        Source::Host { base, below: Vec::new(), writable: false }
    }
}

/// `path` as seen from the absolute `folder`, with `.` and `..` worked out from the text alone.
pub fn normalized(folder: &Path, path: &Path) -> PathBuf {
    let mut result = folder.to_owned();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(result.pop()),
            Component::CurDir => {}
            other => result.push(other),
        }
    }
    result
}
