//! Reading tables: one consistent moment of the store, from a snapshot or from inside a write.

use std::cell::RefCell;
use std::ops::Bound;
use std::path::Path;
use std::rc::Rc;

use redb::{ReadTransaction, ReadableTable, TableDefinition, TableError, WriteTransaction};
use serde::de::DeserializeOwned;

use crate::guard::{Running, running};
use crate::locks::Locks;
use crate::table::{decode, key_bytes, past_prefix};
use crate::{Error, Key, Result, Table};

pub(crate) type Bytes = &'static [u8];
pub(crate) type WritableTable<'t> = Rc<RefCell<redb::Table<'t, Bytes, Bytes>>>;

pub(crate) fn definition(name: &str) -> TableDefinition<'_, Bytes, Bytes> {
    TableDefinition::new(name)
}

/// The direction of a scan, by key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

/// The store at one moment. Each kind of record adds its own reading methods to this type.
pub struct View<'t> {
    pub(crate) path: &'t Path,
    pub(crate) locks: &'t Locks,
    pub(crate) source: Source<'t>,
}

pub(crate) enum Source<'t> {
    Snapshot(&'t ReadTransaction),
    Write(OpenTables<'t>),
}

/// redb lets a write open each table once at a time, so they stay open until the commit.
pub(crate) struct OpenTables<'t> {
    transaction: &'t WriteTransaction,
    tables: RefCell<Vec<(&'static str, WritableTable<'t>)>>,
}

impl<'t> OpenTables<'t> {
    pub(crate) fn new(transaction: &'t WriteTransaction) -> Self {
        Self { transaction, tables: RefCell::default() }
    }

    pub(crate) fn open(&self, name: &'static str) -> Result<WritableTable<'t>, TableError> {
        let mut tables = self.tables.borrow_mut();
        if let Some((_, table)) = tables.iter().find(|(open, _)| *open == name) {
            return Ok(table.clone());
        }
        let table = Rc::new(RefCell::new(self.transaction.open_table(definition(name))?));
        tables.push((name, table.clone()));
        Ok(table)
    }
}

/// Evaluates `$body` with `$table` bound to the table, of either of redb's two types, or gives `$absent`.
macro_rules! with_table {
    ($view:expr, $name:expr, $absent:expr, |$table:ident| $body:expr) => {
        running(Running::Redb, || match &$view.source {
            Source::Snapshot(transaction) => match transaction.open_table(definition($name)) {
                Ok($table) => $body,
                Err(TableError::TableDoesNotExist(_)) => $absent,
                Err(error) => Err($view.fault(error)),
            },
            Source::Write(tables) => {
                let shared = tables.open($name).map_err(|error| $view.fault(error))?;
                let $table = shared.borrow();
                $body
            }
        })
    };
}

impl View<'_> {
    pub fn get<T: DeserializeOwned>(&self, table: Table<T>, key: impl Key) -> Result<Option<T>> {
        let key = key_bytes(key);
        with_table!(self, table.name, Ok(None), |open| {
            let stored = open.get(key.as_slice()).map_err(|error| self.fault(error))?;
            stored.map(|stored| self.decode(table, &key, stored.value())).transpose()
        })
    }

    /// Visits the records whose keys start with `prefix`, for as long as `visit` answers `true`.
    pub fn scan<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        prefix: impl Key,
        order: Order,
        mut visit: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let start = key_bytes(prefix);
        let end = past_prefix(&start);
        self.walk(table.name, &start, end.as_deref(), order, &mut |key, stored| visit(self.decode(table, key, stored)?))
    }

    /// Like [`View::scan`], over the keys from `start` up to but not including `end`.
    pub fn scan_between<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        (start, end): (impl Key, impl Key),
        order: Order,
        mut visit: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let (start, end) = (key_bytes(start), key_bytes(end));
        self.walk(table.name, &start, Some(&end), order, &mut |key, stored| visit(self.decode(table, key, stored)?))
    }

    /// Every record whose key starts with `prefix`, in ascending order.
    pub fn all<T: DeserializeOwned>(&self, table: Table<T>, prefix: impl Key) -> Result<Vec<T>> {
        self.take(table, prefix, Order::Ascending, usize::MAX)
    }

    /// The first `limit` records of a scan.
    pub fn take<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        prefix: impl Key,
        order: Order,
        limit: usize,
    ) -> Result<Vec<T>> {
        let mut records = Vec::new();
        if limit > 0 {
            self.scan(table, prefix, order, |record| {
                records.push(record);
                Ok(records.len() < limit)
            })?;
        }
        Ok(records)
    }

    /// Whether any process holds the lock of this name right now.
    pub fn is_locked(&self, name: &str) -> Result<bool> {
        self.locks.is_held(name)
    }

    pub(crate) fn walk(
        &self,
        name: &'static str,
        start: &[u8],
        end: Option<&[u8]>,
        order: Order,
        visit: &mut RawVisitor<'_>,
    ) -> Result<()> {
        if end.is_some_and(|end| end <= start) {
            return Ok(());
        }
        let bounds = (Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded));
        with_table!(self, name, Ok(()), |open| {
            let mut range = open.range(bounds).map_err(|error| self.fault(error))?;
            while let Some(entry) = if order == Order::Ascending { range.next() } else { range.next_back() } {
                let (key, stored) = entry.map_err(|error| self.fault(error))?;
                let (key, stored) = (key.value(), stored.value());
                if !running(Running::Caller, || visit(key, stored))? {
                    break;
                }
            }
            Ok(())
        })
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, table: Table<T>, key: &[u8], stored: &[u8]) -> Result<T> {
        running(Running::Caller, || decode(self.path, table.name, key, stored))
    }

    pub(crate) fn fault(&self, error: impl Into<redb::Error>) -> Error {
        Error::redb(self.path, error)
    }
}

type RawVisitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<bool> + 'a;
