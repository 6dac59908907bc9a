//! Writing tables. Several writers share one redb transaction, so each keeps what it needs to undo its own part.

use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::guard::{Running, catch_bug, running};
use crate::table::{encode, key_bytes, past_prefix, with_checksum};
use crate::view::Source;
use crate::{Error, Key, Order, Result, Table, View};

/// One atomic change: all of it is stored or none. It reads as a [`View`] that sees its own writes.
///
/// Each kind of record adds its own writing methods to this type.
pub struct Tx<'t> {
    view: View<'t>,
    undo: Vec<Row>,
    changed: bool,
    /// Set once redb itself has failed, after which the shared transaction cannot be trusted.
    broken: Option<Error>,
}

struct Row {
    table: &'static str,
    key: Vec<u8>,
    stored: Option<Vec<u8>>,
}

impl<'t> Deref for Tx<'t> {
    type Target = View<'t>;

    fn deref(&self) -> &View<'t> {
        &self.view
    }
}

impl<'t> Tx<'t> {
    pub(crate) fn new(view: View<'t>) -> Self {
        Self { view, undo: Vec::new(), changed: false, broken: None }
    }

    pub fn put<T: Serialize>(&mut self, table: Table<T>, key: impl Key, record: &T) -> Result<()> {
        let key = key_bytes(key);
        let stored = Some(encode(&key, record)?);
        self.replace(Row { table: table.name, key, stored }).map(drop)
    }

    /// [`Tx::put`] for a record whose very bytes matter.
    pub(crate) fn put_json<T>(&mut self, table: Table<T>, key: impl Key, json: Vec<u8>) -> Result<()> {
        let key = key_bytes(key);
        let stored = Some(with_checksum(&key, json));
        self.replace(Row { table: table.name, key, stored }).map(drop)
    }

    /// Answers whether there was such a record.
    pub fn delete<T>(&mut self, table: Table<T>, key: impl Key) -> Result<bool> {
        self.replace(Row { table: table.name, key: key_bytes(key), stored: None })
    }

    /// Deletes every record whose key starts with `prefix`, and counts them.
    pub fn delete_all<T>(&mut self, table: Table<T>, prefix: impl Key) -> Result<usize> {
        let start = key_bytes(prefix);
        self.delete_range(table.name, &start, past_prefix(&start).as_deref(), usize::MAX, |_, _, _| Ok(true))
    }

    /// Deletes the records under `prefix` that `doomed` picks, up to `limit` of them, and counts them.
    pub fn delete_where<T: DeserializeOwned>(
        &mut self,
        table: Table<T>,
        prefix: impl Key,
        limit: usize,
        mut doomed: impl FnMut(&T) -> bool,
    ) -> Result<usize> {
        let start = key_bytes(prefix);
        self.delete_range(table.name, &start, past_prefix(&start).as_deref(), limit, |view, key, stored| {
            Ok(doomed(&view.decode(table, key, stored)?))
        })
    }

    pub(crate) fn delete_range(
        &mut self,
        table: &'static str,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
        mut doomed: impl FnMut(&View<'_>, &[u8], &[u8]) -> Result<bool>,
    ) -> Result<usize> {
        let mut keys = Vec::new();
        self.walk(table, start, end, Order::Ascending, &mut |key, stored| {
            if keys.len() < limit && doomed(&self.view, key, stored)? {
                keys.push(key.to_vec());
            }
            Ok(keys.len() < limit)
        })?;
        let count = keys.len();
        for key in keys {
            self.replace(Row { table, key, stored: None })?;
        }
        Ok(count)
    }

    /// Runs one writer's change, and takes back what it wrote if it fails or panics.
    pub(crate) fn isolated<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = self.broken.clone().map_or_else(|| catch_bug(|| change(self)), Err);
        let undo = std::mem::take(&mut self.undo);
        if outcome.is_ok() {
            self.changed |= !undo.is_empty();
        } else {
            for row in undo.iter().rev() {
                self.swap(row)?;
            }
        }
        outcome
    }

    /// Whether there is anything to commit.
    pub(crate) fn close(self) -> Result<bool> {
        self.broken.map_or(Ok(self.changed), Err)
    }

    fn replace(&mut self, row: Row) -> Result<bool> {
        let before = self.swap(&row)?;
        let existed = before.is_some();
        if before != row.stored {
            self.undo.push(Row { stored: before, ..row });
        }
        Ok(existed)
    }

    fn swap(&mut self, row: &Row) -> Result<Option<Vec<u8>>> {
        let Source::Write(tables) = &self.view.source else { unreachable!("a Tx is made only over a write") };
        let swapped = running(Running::Redb, || -> Result<_, redb::Error> {
            let shared = tables.open(row.table)?;
            let mut table = shared.borrow_mut();
            let before = match &row.stored {
                Some(stored) => table.insert(row.key.as_slice(), stored.as_slice())?,
                None => table.remove(row.key.as_slice())?,
            };
            Ok(before.map(|stored| stored.value().to_vec()))
        });
        swapped.map_err(|error| self.broken.get_or_insert(self.view.fault(error)).clone())
    }
}
