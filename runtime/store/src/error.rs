//! What can go wrong in the store, worded for the person who has to mend it.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// It is `Clone` because one failed commit answers every writer that shared it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("no room is left to write {}, so this change was not saved; free some disk space and try again", .0.display())]
    Full(PathBuf),
    #[error("{} is not writable; mend its permissions, or choose another home with --home", .0.display())]
    ReadOnly(PathBuf),
    #[error("cannot use {}: {cause}", .path.display())]
    Io { path: PathBuf, cause: String },
    #[error(
        "the store {} is damaged ({cause}); bring back a backup with `demiurge restore`, \
         or move the file away to start with an empty history",
        .path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "the store {} has format {found}, but this version of Demiurge reads formats up to {}; upgrade Demiurge",
        .path.display(), crate::FORMAT
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is broken at entry {seq}: {how}", if *is_restored { "a restored audit" } else { "the audit" })]
    BrokenAudit { seq: u64, is_restored: bool, how: crate::Break },
    /// The closure that used the store panicked. Only its own change is lost.
    #[error("a bug in Demiurge stopped this read or change, and the store is as it was; please report it: {0}")]
    Bug(String),
    #[error("there is no {what} `{id}`")]
    NotFound { what: &'static str, id: String },
    /// The caller's data is refused, and the store is as it was.
    #[error("{0}")]
    Invalid(String),
    /// The caller's data is past the limit that the text names, and the store is as it was.
    #[error("{0}")]
    Limit(String),
}

impl Error {
    /// Tells a full or read-only disk from other failures.
    pub fn io(path: &Path, error: &io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::Full(path.into()),
            PermissionDenied | ReadOnlyFilesystem => Self::ReadOnly(path.into()),
            InvalidData | UnexpectedEof => Self::damaged(path, error),
            _ => Self::Io { path: path.into(), cause: error.to_string() },
        }
    }

    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn redb(path: &Path, error: impl Into<redb::Error>) -> Self {
        use redb::Error::*;
        match error.into() {
            Io(error) => Self::io(path, &error),
            // Only the thread whose write failed is told why. Any other that uses the store at that moment gets this.
            PreviousIo => {
                let cause = "a write has just failed, which most often means that no room is left; try again";
                Self::Io { path: path.into(), cause: cause.into() }
            }
            Corrupted(cause) => Self::damaged(path, cause),
            error @ (TableTypeMismatch(_) | TypeDefinitionChanged(_) | TableIsMultimap(_) | UpgradeRequired(_)) => {
                Self::damaged(path, error)
            }
            error => Self::Io { path: path.into(), cause: error.to_string() },
        }
    }

    /// Whether the file, the disk or the program is at fault, rather than the data that was to be read or stored.
    pub fn is_storage(&self) -> bool {
        !matches!(self, Self::NotFound { .. } | Self::Invalid(_) | Self::Limit(_))
    }
}
