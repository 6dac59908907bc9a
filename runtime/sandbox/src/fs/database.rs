//! SQLite's locks, made to end with the call.
//!
//! WASI has no file locks, so SQLite locks `NAME` by making the folder `NAME.lock`, and takes a folder that is already
//! there for another's lock. Here the lock is an `flock` on that folder, which the system releases however its holder
//! ends. A folder that nobody holds was left behind, and is taken over; SQLite then rolls back what was left half done.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::open::Status;
use super::resolve::Entry;
use super::{Files, MOST_OPEN_FILES, Outcome, WRITE_FOLDER};

const HEADER: [u8; 16] = *b"SQLite format 3\0";

/// Dropping it removes the folder, and only then lets go of it.
pub(super) struct DatabaseLock {
    /// In the guest's tree.
    path: PathBuf,
    parent: Dir,
    name: OsString,
    folder: File,
}

impl Files {
    /// Whether `path` is the lock of a database that this call has open.
    pub(super) fn is_database_lock(&mut self, path: &Path) -> bool {
        let Some(database) = path.to_str().and_then(|path| path.strip_suffix(".lock")) else { return false };
        let Ok(Status { inode, .. }) = self.status(database.into(), false) else { return false };
        // A new database has no header until its first transaction ends.
        let mut start = [0; HEADER.len()];
        self.open_file(inode).is_some_and(|open| open.file.read_at(&mut start, 0).is_ok())
            && (start == HEADER || start == [0; HEADER.len()])
    }

    /// Fails as making a folder that exists does, if another holds the lock. It costs nothing of the quota, since
    /// SQLite takes it for every statement.
    pub(super) fn lock_database(&mut self, path: PathBuf) -> Outcome<()> {
        let (_, Entry { parent, name, .. }) = self.changeable(path.clone(), WRITE_FOLDER)?;
        if self.database_locks.len() >= MOST_OPEN_FILES {
            return Err(ErrorCode::InsufficientMemory);
        }
        match parent.create_dir(&name) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        // Its holder may remove it at any of these steps, and SQLite tries again after a moment.
        let folder = parent.open_dir_nofollow(&name).and_then(|folder| folder.open("."));
        let folder = folder.map_err(|_| ErrorCode::Exist)?.into_std();
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(ErrorCode::Exist),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let lock = DatabaseLock { path, parent, name, folder };
        if !lock.is_in_place() {
            return Err(ErrorCode::Exist);
        }
        self.database_locks.push(lock);
        Ok(())
    }

    /// Whether this call held a lock at `path`.
    pub(super) fn unlock_database(&mut self, path: &Path) -> bool {
        let held = self.database_locks.iter().position(|lock| lock.path == path);
        held.map(|index| self.database_locks.swap_remove(index)).is_some()
    }
}

impl DatabaseLock {
    fn is_in_place(&self) -> bool {
        let named = self.parent.symlink_metadata(&self.name).ok().zip(Metadata::from_file(&self.folder).ok());
        named.is_some_and(|(named, held)| Status::of(&named).inode == Status::of(&held).inode)
    }
}

impl Drop for DatabaseLock {
    fn drop(&mut self) {
        if self.is_in_place() {
            // A folder that stays is taken over by the next call.
            let _ = self.parent.remove_dir(&self.name);
        }
    }
}
