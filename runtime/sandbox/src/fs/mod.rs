//! The file system that a guest sees: one tree of mounts, served by the host.
//!
//! The guest holds paths, never the host's folder handles. Each operation resolves its path in the guest's own tree,
//! links included, and is judged by the mount that it ends in. Nothing is opened until it is used.

mod actions;
mod database;
mod mount;
mod open;
mod resolve;
mod wasi;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

pub use mount::{Mount, Source, normalized};
use parking_lot::Mutex;
pub(crate) use wasi::{FilesView, HasFiles};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use crate::wit::types::Refusal;
use crate::{Barrier, Ctx, FileUse};

const READ_FILE: FileUse = FileUse { writing: false, is_folder: false };
const READ_FOLDER: FileUse = FileUse { writing: false, is_folder: true };
const WRITE_FILE: FileUse = FileUse { writing: true, is_folder: false };
const WRITE_FOLDER: FileUse = FileUse { writing: true, is_folder: true };

const MOST_OPEN_FILES: usize = 64;

type Outcome<T> = Result<T, ErrorCode>;

pub(crate) struct Files {
    database_locks: Vec<database::DatabaseLock>,
    mounts: Vec<Mount>,
    scratch: Option<tempfile::TempDir>,
    open: Vec<Weak<open::OpenFile>>,
    account: Arc<Account>,
}

/// What the call may still write, and whom to tell of what it does.
struct Account {
    bytes_left: AtomicU64,
    last_refusal: Mutex<Option<Refusal>>,
    ctx: Option<Arc<dyn Ctx>>,
}

impl Files {
    pub fn new(mounts: Vec<Mount>, quota: u64, ctx: Option<Arc<dyn Ctx>>) -> Files {
        let account = Account { bytes_left: quota.into(), last_refusal: Mutex::default(), ctx };
        Files { database_locks: Vec::new(), mounts, scratch: None, open: Vec::new(), account: Arc::new(account) }
    }

    pub fn take_refusal(&self) -> Option<Refusal> {
        self.account.last_refusal.lock().take()
    }
}

impl Account {
    fn used(&self, path: &Path, how: FileUse) {
        self.ctx.as_ref().inspect(|ctx| ctx.used_file(path, how));
    }

    fn admit(&self, path: &Path, how: FileUse, deep: bool) -> Outcome<()> {
        let Some(Err(refusal)) = self.ctx.as_ref().map(|ctx| ctx.admit_file(path, how, deep)) else { return Ok(()) };
        *self.last_refusal.lock() = Some(refusal);
        Err(ErrorCode::Access)
    }

    fn refuse(&self, path: &Path, how: FileUse, barrier: Barrier) -> ErrorCode {
        *self.last_refusal.lock() = self.ctx.as_ref().map(|ctx| ctx.refused_file(path, how, barrier));
        if barrier == Barrier::Quota { ErrorCode::Quota } else { ErrorCode::Access }
    }

    fn charge(&self, path: &Path, bytes: u64) -> Outcome<()> {
        let charged =
            self.bytes_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes));
        charged.map(drop).map_err(|_| self.refuse(path, WRITE_FILE, Barrier::Quota))
    }
}
