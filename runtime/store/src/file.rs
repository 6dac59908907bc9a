//! The redb file: opening it, its format version, and carrying on after the disk or the file has failed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_surface::files;
use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{ConcurrencyMode, Database, ReadableDatabase};

use crate::guard::{catch_bug, catch_damage};
use crate::locks::Locks;
use crate::view::{OpenTables, Source};
use crate::{Error, FORMAT, Result, Table, Tx, View};

const META: Table<u32> = Table::new("meta");

/// The kernel caches the file as well, so this only has to hold what one commit touches.
const CACHE_BYTES: usize = 2 << 20;

/// Checking a file of this size takes a few milliseconds. A larger one is checked by the daily upkeep.
const VERIFIED_ON_OPEN: u64 = 8 << 20;

pub(crate) struct StoreFile {
    pub(crate) path: PathBuf,
    pub(crate) locks: Arc<Locks>,
    /// redb refuses everything after one I/O error, so a failure empties this and the next use opens it afresh.
    database: Mutex<Option<Opened>>,
}

struct Opened {
    database: Arc<Database>,
    inode: u64,
}

#[cfg(unix)]
fn inode(metadata: &fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(metadata)
}

/// Elsewhere a file that is open cannot be replaced.
#[cfg(not(unix))]
fn inode(_: &fs::Metadata) -> u64 {
    0
}

impl StoreFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).map_err(|error| Error::io(folder, &error))?;
        }
        let locks = Arc::new(Locks::open(&path.with_extension("lock"))?);
        let file = Self { path: path.into(), locks, database: Mutex::new(None) };
        let _opening = file.locks.wait_for("opening")?;
        if !path.exists() {
            file.create()?;
        }
        match file.read(|view| view.get(META, "format"))? {
            Some(found) if found > FORMAT => Err(Error::Newer { path: path.into(), found }),
            Some(_) => Ok(file),
            None => Err(Error::damaged(path, "it records no format")),
        }
    }

    /// Builds the file under another name, so that one which is there but empty is known to be damaged.
    fn create(&self) -> Result<()> {
        let draft = self.path.with_extension("new");
        let database = create_database(&draft)?.into();
        let opened = Opened { database, inode: inode(&draft.metadata().map_err(|error| Error::io(&draft, &error))?) };
        let new = Self { path: draft.clone(), locks: self.locks.clone(), database: Mutex::new(Some(opened)) };
        new.write(|tx| tx.isolated(|tx| tx.put(META, "format", &FORMAT)))??;
        drop(new);
        let folder = self.path.parent().filter(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        fs::rename(&draft, &self.path)
            .and_then(|()| fs::File::open(folder)?.sync_all())
            .map_err(|error| Error::io(&self.path, &error))
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.using(|database| {
            let snapshot = database.begin_read().map_err(|error| Error::redb(&self.path, error))?;
            catch_bug(|| look(&self.view(Source::Snapshot(&snapshot))))
        })
    }

    /// One durable commit of whatever `fill` writes.
    pub(crate) fn write<T>(&self, fill: impl FnOnce(&mut Tx<'_>) -> T) -> Result<T> {
        self.using(|database| {
            let transaction = database.begin_write().map_err(|error| Error::redb(&self.path, error))?;
            let mut tx = Tx::new(self.view(Source::Write(OpenTables::new(&transaction))));
            let filled = fill(&mut tx);
            if tx.close()? {
                transaction.commit().map_err(|error| Error::redb(&self.path, error))?;
            }
            Ok(filled)
        })
    }

    /// Checks every page of the tables against its checksum.
    pub(crate) fn verify(&self) -> Result<()> {
        // A read-only handle holds up no writer. It needs the writable one to be open, which vouches for the header.
        self.using(|_| {
            let checked = builder().set_check_integrity_on_open(true).open_read_only(&self.path);
            checked.map(drop).map_err(|error| Error::redb(&self.path, error))
        })
    }

    pub(crate) fn view<'t>(&'t self, source: Source<'t>) -> View<'t> {
        View { path: &self.path, locks: &self.locks, source }
    }

    pub(crate) fn using<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let outcome = catch_damage(&self.path, || work(&*self.database()?));
        if outcome.as_ref().is_err_and(|error| error.is_storage() && !matches!(error, Error::Bug(_))) {
            self.close();
        }
        outcome
    }

    fn database(&self) -> Result<Arc<Database>> {
        let mut slot = self.database.lock();
        let metadata = self.path.metadata().map_err(|error| Error::io(&self.path, &error))?;
        // A restore sets a damaged file aside. What was written to that one afterwards would be lost.
        if let Some(opened) = slot.as_ref().filter(|opened| opened.inode == inode(&metadata)) {
            return Ok(opened.database.clone());
        }
        let database = builder().set_check_integrity_on_open(metadata.len() <= VERIFIED_ON_OPEN).open(&self.path);
        let database = database.map_err(|error| Error::redb(&self.path, error))?;
        Ok(slot.insert(Opened { database: database.into(), inode: inode(&metadata) }).database.clone())
    }

    fn close(&self) {
        let database = self.database.lock().take();
        // Closing writes to the file, and so can meet the same damage again.
        _ = catch_damage(&self.path, || {
            drop(database);
            Ok(())
        });
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        self.close();
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE_BYTES);
    builder
}

/// A new, empty database at `path`, in place of whatever was there.
pub(crate) fn create_database(path: &Path) -> Result<Database> {
    let file = files::private().truncate(true).open(path).map_err(|error| Error::io(path, &error))?;
    builder().create_with_backend(FileBackend::new(file)).map_err(|error| Error::redb(path, error))
}
