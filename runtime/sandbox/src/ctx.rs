//! What the sandbox asks of whoever starts a call.

use std::path::Path;

use crate::wit::types::{Refusal, RefusalKind};

pub type Answer<T> = Result<T, Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileUse {
    pub writing: bool,
    /// Whether the guest treats the path as a folder.
    pub is_folder: bool,
}

/// What stood in the way of a file operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// The path is in a mount that is closed, or not writable.
    Ungranted,
    /// The path is in no mount.
    Outside,
    Sensitive,
    Link,
    Quota,
}

/// Words and audits what the sandbox itself allows or refuses.
pub trait Ctx: Send + Sync {
    /// An import found nothing. It is refused if a library of that name is hidden from the guest.
    fn missed_library(&self, name: &str) -> Answer<()>;
    /// The guest called an interface that its component lacks, and was ended. Gives the cause to report.
    fn called_absent(&self, interface: &str) -> String;
    /// Refuses a path that a mount opens, if a setting denies it all the same. With `deep`, what is under it counts too.
    fn admit_file(&self, path: &Path, how: FileUse, deep: bool) -> Answer<()>;
    fn used_file(&self, path: &Path, how: FileUse);
    fn refused_file(&self, path: &Path, how: FileUse, barrier: Barrier) -> Refusal;
}

impl RefusalKind {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { kind: self, message: message.to_string() }
    }
}
