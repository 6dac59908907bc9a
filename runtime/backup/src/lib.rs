//! A whole home as one file, and back, while other processes go on using the home.
#![forbid(unsafe_code)]

mod backup;
mod restore;

use std::io;
use std::path::{Path, PathBuf};

pub use backup::{Backup, Extras};
pub use restore::Unpacked;

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] demiurge_store::Error),
    #[error(transparent)]
    Lock(#[from] demiurge_surface::Fault),
    #[error("cannot use {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not a whole Demiurge backup: {cause}", file.display())]
    NotABackup { file: PathBuf, cause: io::Error },
    #[error("cannot open {}: {cause}", file.display())]
    Encrypted { file: PathBuf, cause: demiurge_egress::encryption::EncryptionError },
    #[error("{} was made by a newer Demiurge; upgrade to restore it", .0.display())]
    Newer(PathBuf),
}

impl Error {
    /// A failure to write, for which the store has the advice: a full disk, or a read-only one.
    fn io(path: &Path, error: &io::Error) -> Self {
        demiurge_store::Error::io(path, error).into()
    }
}
