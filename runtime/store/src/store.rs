//! The handle through which everything reads, writes and locks.

use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::oneshot;

use crate::file::StoreFile;
use crate::writer::{When, Writer};
use crate::{Error, Lock, Observer, Result, Turn, TurnObserver, Tx, View, new_id};

/// An open store. Clones share one file and one writer; dropping the last commits what was deferred.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    writer: Writer,
    file: Arc<StoreFile>,
    process: String,
    observers: RwLock<Vec<Arc<dyn Observer>>>,
    _alive: Lock,
}

impl Store {
    /// Opens the store in this file, beside any other process that has it open, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = Arc::new(StoreFile::open(path.as_ref())?);
        let process = new_id("process");
        let alive = file.locks.wait_for(&process)?;
        let writer = Writer::start(file.clone())?;
        Ok(Self(Arc::new(Inner { writer, file, process, observers: RwLock::default(), _alive: alive })))
    }

    pub fn path(&self) -> &Path {
        &self.0.file.path
    }

    /// The name of a lock that is held for as long as this store is open. A record of work in progress that
    /// carries it can later be told from one that a crash left behind, with [`View::is_locked`].
    pub fn process(&self) -> &str {
        &self.0.process
    }

    /// Reads the latest commit. It waits for no commit, so a look-up is fit for an async task; give a scan of a
    /// whole table to `spawn_blocking`.
    pub fn read<T>(&self, look: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.0.file.read(look)
    }

    /// Makes one atomic change, and resolves once it is on disk. If `change` fails, none of it is kept.
    ///
    /// Changes are applied in the order of these calls, even if the future is dropped. `change` runs on the
    /// writer's thread while every other writer waits, so it should only read and write.
    pub fn write<T, C>(&self, change: C) -> impl Future<Output = Result<T>> + Send + use<T, C>
    where
        T: Send + 'static,
        C: FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        self.write_then(change, |_| ())
    }

    /// [`Store::write`], with something to do after the commit whether or not the future is still there.
    pub(crate) fn write_then<T, C, A>(
        &self,
        change: C,
        after: A,
    ) -> impl Future<Output = Result<T>> + Send + use<T, C, A>
    where
        T: Send + 'static,
        C: FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        A: FnOnce(&Result<T>) + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.0.writer.submit(When::Now, change, move |outcome| {
            after(&outcome);
            _ = sender.send(outcome);
        });
        let file = self.0.file.clone();
        async move { receiver.await.unwrap_or_else(|_| Err(writer_gone(&file.path))) }
    }

    /// [`Store::write`] for code that is not async.
    pub fn write_blocking<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.0.writer.submit(When::Now, change, move |outcome| _ = sender.send(outcome));
        receiver.recv().unwrap_or_else(|_| Err(writer_gone(self.path())))
    }

    /// Makes a change that costs no commit of its own: it shares the next one, or is written within 50 ms.
    /// Until then no read sees it and a crash loses it. A failure is logged.
    pub fn defer(&self, change: impl FnOnce(&mut Tx<'_>) -> Result<()> + Send + 'static) {
        self.0.writer.submit(When::Soon, change, |outcome| {
            if let Err(error) = outcome {
                tracing::error!("{error}");
            }
        });
    }

    /// Has `observer` hear of the turns that begin from now on, through this store or a clone of it.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        self.0.observers.write().push(observer);
    }

    pub(crate) fn observers_of(&self, turn: &Turn) -> Vec<Box<dyn TurnObserver>> {
        self.0.observers.read().iter().filter_map(|observer| observer.clone().began(turn)).collect()
    }

    pub(crate) fn file(&self) -> &StoreFile {
        &self.0.file
    }

    pub(crate) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    /// Resolves once everything deferred so far is written. It costs no commit if nothing was.
    pub async fn flush(&self) -> Result<()> {
        self.write(|_| Ok(())).await
    }

    /// Waits for the lock of this name, which one holder in all processes has at a time.
    pub async fn lock(&self, name: &str) -> Result<Lock> {
        self.0.file.locks.lock(name).await
    }

    /// The lock of this name, unless someone holds it.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        self.0.file.locks.try_lock(name)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}

fn writer_gone(path: &Path) -> Error {
    Error::Io { path: path.into(), cause: "its writer has stopped".into() }
}
