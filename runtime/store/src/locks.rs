//! Named locks that hold across processes and die with their holder.
//!
//! Each name is one byte of one file, so any number of them costs a single descriptor. The kernel cannot tell
//! the tasks of one process apart, so those queue on a mutex first.

use std::collections::HashMap;
use std::io;
use std::ops::Bound::Included;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};
use tokio::sync::OwnedMutexGuard;

use crate::{Error, Result};

const RETRY: Duration = Duration::from_millis(20);

type Queue = Arc<tokio::sync::Mutex<()>>;

pub(crate) struct Locks {
    path: PathBuf,
    /// Used only for its portable byte-range locks.
    file: FileBackend,
    /// The queue of each byte that is held or awaited here, and how many are in it.
    queues: Mutex<HashMap<u64, (Queue, usize)>>,
}

/// A named lock, held until it is dropped or its process ends.
#[must_use]
pub struct Lock {
    locks: Arc<Locks>,
    byte: u64,
    queue: Queue,
    first: Option<OwnedMutexGuard<()>>,
    held: bool,
}

impl Locks {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = demiurge_surface::files::private().open(path).map_err(|error| Error::io(path, &error))?;
        Ok(Self { path: path.into(), file: FileBackend::new(file), queues: Mutex::default() })
    }

    pub(crate) async fn lock(self: &Arc<Self>, name: &str) -> Result<Lock> {
        let mut lock = self.enqueue(name);
        lock.first = Some(lock.queue.clone().lock_owned().await);
        while !lock.try_file()? {
            tokio::time::sleep(RETRY).await;
        }
        Ok(lock)
    }

    pub(crate) fn try_lock(self: &Arc<Self>, name: &str) -> Result<Option<Lock>> {
        let mut lock = self.enqueue(name);
        lock.first = lock.queue.clone().try_lock_owned().ok();
        Ok((lock.first.is_some() && lock.try_file()?).then_some(lock))
    }

    /// Blocks the thread; for locks that are only ever held for a moment.
    pub(crate) fn wait_for(self: &Arc<Self>, name: &str) -> Result<Lock> {
        loop {
            match self.try_lock(name)? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    pub(crate) fn is_held(&self, name: &str) -> Result<bool> {
        let byte = byte_of(name);
        let queues = self.queues.lock();
        Ok(queues.contains_key(&byte)
            || self.file.query_lock_range(Included(byte), Included(byte)).map_err(|error| self.fault(error))?)
    }

    fn enqueue(self: &Arc<Self>, name: &str) -> Lock {
        let byte = byte_of(name);
        let mut queues = self.queues.lock();
        let (queue, length) = queues.entry(byte).or_default();
        *length += 1;
        Lock { locks: self.clone(), byte, queue: queue.clone(), first: None, held: false }
    }

    fn fault(&self, error: BackendError) -> Error {
        match error {
            BackendError::Io(error) => Error::io(&self.path, &error),
            _ => Error::io(&self.path, &io::Error::other("its file system has no byte-range locks")),
        }
    }
}

impl Lock {
    fn try_file(&mut self) -> Result<bool> {
        let byte = Included(self.byte);
        self.held = self.locks.file.try_lock_range(byte, byte).map_err(|error| self.locks.fault(error))?;
        Ok(self.held)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.held
            && let Err(error) = self.locks.file.unlock_range(Included(self.byte), Included(self.byte))
        {
            tracing::warn!("cannot release a lock: {}", self.locks.fault(error));
        }
        let mut queues = self.locks.queues.lock();
        match queues.get_mut(&self.byte) {
            Some((_, length)) if *length > 1 => *length -= 1,
            _ => _ = queues.remove(&self.byte),
        }
    }
}

/// Below 2^62, where redb's backend keeps bytes of its own.
fn byte_of(name: &str) -> u64 {
    let mut bytes = [0; 8];
    blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes) >> 2
}
