//! The store as a whole: checking it, copying it out, and taking a copy back in, all beside other writers.

use std::path::Path;

use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableHandle, WriteTransaction};

use crate::audit::chain::{CHAINS, Graft, Place, WHOLE};
use crate::file::create_database;
use crate::table::{key_bytes, verified, with_checksum};
use crate::view::{OpenTables, Source, definition};
use crate::{Error, Order, Result, SessionFilter, Store, View, reminders};

/// What has happened in the world stays recorded when a backup is restored. Otherwise a restore would erase the
/// audit, reset the day's spending, answer old messages again and fire schedules a second time.
const FORWARD_ONLY: &[&str] =
    &["audit", CHAINS.name, "policy", "usage", "usage_days", "seen", "cursors", "schedule_claims", "schedule_runs"];

/// A store in use has worked off what these held when the backup was made, and has newer entries to keep.
const QUEUES: &[&str] = &["inbox", "outbox", reminders::REMINDERS.name, reminders::QUEUE.name, reminders::UNSEEN.name];

impl Store {
    /// Reads the whole file and checks every page against its checksum.
    pub fn verify(&self) -> Result<()> {
        self.file().verify()
    }

    /// Writes the latest commit to a new, compact store at `path`.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        self.verify()?;
        let copy = create_database(path)?;
        let target = copy.begin_write().map_err(|error| Error::redb(path, error))?;
        self.file().using(|database| {
            let source = Side { path: self.path(), transaction: &database.begin_read().map_err(self.fault())? };
            source.names()?.iter().try_for_each(|name| source.add_missing(name, &target, path))
        })?;
        target.commit().map_err(|error| Error::redb(path, error))?;
        copy.close().map_err(|error| Error::redb(path, error))
    }

    /// Makes the sessions and state those of `backup`, in one commit that other processes see at once.
    pub fn restore_from(&self, backup: &Store) -> Result<()> {
        backup.verify()?;
        let in_use = !self.read(|view| view.sessions(SessionFilter::default(), 1))?.is_empty();
        let snapshot = backup.file().using(|database| database.begin_read().map_err(backup.fault()))?;
        let source = Side { path: backup.path(), transaction: &snapshot };
        self.file().using(|database| {
            let target = database.begin_write().map_err(self.fault())?;
            for table in target.list_tables().map_err(self.fault())?.collect::<Vec<_>>() {
                if !FORWARD_ONLY.contains(&table.name()) && !QUEUES.contains(&table.name()) {
                    target.delete_table(table).map_err(self.fault())?;
                }
            }
            let is_copied = |name: &&String| *name != CHAINS.name && !(in_use && QUEUES.contains(&name.as_str()));
            for name in source.names()?.iter().filter(is_copied) {
                source.add_missing(name, &target, self.path())?;
            }
            self.restore_chains(&backup.file().view(Source::Snapshot(&snapshot)), &target)?;
            target.commit().map_err(self.fault())
        })?;
        if in_use {
            let waiting = backup.read(|view| view.reminders_to_come())?;
            self.write_blocking(move |tx| waiting.iter().try_for_each(|reminder| tx.add_reminder(reminder)))?;
        }
        Ok(())
    }

    fn restore_chains(&self, backup: &View<'_>, target: &WriteTransaction) -> Result<()> {
        let grafts = self.file().view(Source::Write(OpenTables::new(target))).chains_to_restore(backup)?;
        let mut table = target.open_table(definition(CHAINS.name)).map_err(self.fault())?;
        for Graft { from, to, after } in grafts {
            backup.scan_chain(from, after + 1..=*WHOLE.end(), Order::Ascending, |link| {
                let key = key_bytes(Place { chain: to, ..link.place });
                let stored = with_checksum(&key, link.line.into());
                table.insert(key.as_slice(), stored.as_slice()).map(|_| true).map_err(self.fault())
            })?;
        }
        Ok(())
    }

    fn fault<E: Into<redb::Error>>(&self) -> impl Fn(E) -> Error {
        |error| Error::redb(self.path(), error)
    }
}

/// The store that is being copied from.
struct Side<'a> {
    path: &'a Path,
    transaction: &'a ReadTransaction,
}

impl Side<'_> {
    fn names(&self) -> Result<Vec<String>> {
        let tables = self.transaction.list_tables().map_err(|error| Error::redb(self.path, error))?;
        Ok(tables.map(|table| table.name().to_owned()).collect())
    }

    /// Copies the records of one table, but for those whose keys `target` already has.
    fn add_missing(&self, name: &str, target: &WriteTransaction, target_path: &Path) -> Result<()> {
        let from = self.transaction.open_table(definition(name)).map_err(|error| Error::redb(self.path, error))?;
        let mut to = target.open_table(definition(name)).map_err(|error| Error::redb(target_path, error))?;
        for entry in from.iter().map_err(|error| Error::redb(self.path, error))? {
            let (key, stored) = entry.map_err(|error| Error::redb(self.path, error))?;
            if verified(key.value(), stored.value()).is_none() {
                return Err(Error::damaged(self.path, format!("a record in `{name}` fails its checksum")));
            }
            let added = to.entry(key.value()).and_then(|entry| entry.or_insert(stored.value()).map(drop));
            added.map_err(|error| Error::redb(target_path, error))?;
        }
        Ok(())
    }
}
