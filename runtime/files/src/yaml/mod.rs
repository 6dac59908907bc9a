//! Reading a YAML file that a person wrote into a typed value, with every fault and its line.
//!
//! Reading forgives what has one meaning: an empty list or mapping may be left blank, a blank field
//! takes its default, a choice may be in any letter case, and `8080` or `no` is text where text is wanted.

mod error;
mod node;
mod reader;
mod scalars;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::{Fault, Faults, files};
use node::Node;
pub use scalars::{Scalar, scalars};

/// Finding a fault costs a pass over the file, so the number reported for one file is bounded.
pub const MOST_FAULTS: usize = 100;

/// Reads and parses a file of at most 1 MiB.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Faults> {
    Document::read(path)?.value()
}

/// Parses `text`. The path only names it in faults.
pub fn parse<T: DeserializeOwned>(path: impl AsRef<Path>, text: &str) -> Result<T, Faults> {
    Document::parse(path, text)?.value()
}

/// A file of well-formed YAML, which remembers the line of each value for later checks.
#[derive(Debug)]
pub struct Document {
    path: PathBuf,
    text: String,
    root: Node,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        Self::parse(path, &files::read_exact(path)?)
    }

    pub fn parse(path: impl AsRef<Path>, text: &str) -> Result<Self, Fault> {
        let path = path.as_ref();
        if text.len() > files::MANIFEST_LIMIT {
            return Err(files::too_large(path));
        }
        let text = files::plain(text);
        Ok(Self { root: Node::parse(path, &text)?, path: path.to_owned(), text })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The document as a `T`, if it has no fault.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, Faults> {
        let mut faults = Vec::new();
        self.salvage(&mut faults).filter(|_| faults.is_empty()).ok_or(Faults(faults))
    }

    /// The document as a `T`, without the entries that are faulty, so that the rest can still be checked.
    /// It adds their faults to `faults`, and gives `None` if the `T` cannot do without them.
    pub fn salvage<T: DeserializeOwned>(&self, faults: &mut Vec<Fault>) -> Option<T> {
        reader::salvage(self, faults)
    }

    /// Whether the document is a mapping with this key.
    pub fn has(&self, key: &str) -> bool {
        self.root.child(key).is_some()
    }

    /// A fault at the line of `keys`, or of as many of them as are there. In a list, a key is an item's text.
    pub fn fault(&self, keys: &[&str], message: impl Into<String>) -> Fault {
        Fault::new(&self.path, message).line(self.root.line_of(keys))
    }

    /// A fault at the line of one item of the list under `keys`.
    pub fn fault_of_item(&self, keys: &[&str], index: usize, message: impl Into<String>) -> Fault {
        let list = keys.iter().try_fold(&self.root, |node, key| Some(node.child(key)?.0));
        match list.map(|list| &list.value) {
            Some(node::Value::List(items)) if index < items.len() => {
                Fault::new(&self.path, message).line(items[index].line)
            }
            _ => self.fault(keys, message),
        }
    }
}
