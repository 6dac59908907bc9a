//! The interfaces of `wit/` that every guest has, since they open nothing: its code, its event loop and file locks.

use std::time::Duration;

use futures::FutureExt;
use wasmtime::Result;

use crate::state::{Expired, State};
use crate::wit::types::{Module, Refusal, RefusalKind};
use crate::wit::{files, modules, operations, types};
use crate::{Answer, embedded};

/// `flock` cannot be cancelled while it waits, so a lock that is held elsewhere is tried again this often.
const LOCK_RETRY: Duration = Duration::from_millis(2);
/// The imports of one call that are noted for its environment's snapshot, and the longest name among them.
const MOST_NOTED: usize = 8192;
const LONGEST_NOTED: usize = 256;

impl types::Host for State {
    /// A wait that the call's own clock cut short is a trap, so that the guest's frames can still be read.
    fn convert_refusal(&mut self, refusal: Refusal) -> Result<Refusal> {
        if refusal.kind == RefusalKind::TimedOut && self.clock.is_up() {
            return Err(Expired::default().into());
        }
        Ok(refusal)
    }
}

impl modules::Host for State {
    async fn authored(&mut self, name: String) -> Answer<Option<Module>> {
        let Some(program) = &self.program else { return Ok(None) };
        match (program.find(&name), &self.ctx) {
            (None, Some(ctx)) => ctx.missed_library(&name).map(|()| None),
            (found, _) => Ok(found),
        }
    }

    async fn standard(&mut self, name: String) -> Result<Option<Module>> {
        let found = embedded::standard_module(&name);
        // The guest asks here first for any module that it lacks and that is not the author's.
        if let Some(imported) = &mut self.imported
            && imported.len() < MOST_NOTED
            && name.len() <= LONGEST_NOTED
        {
            imported.push(name);
        }
        Ok(found)
    }

    async fn variables(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self.variables.clone())
    }
}

impl operations::Host for State {
    async fn wait(&mut self, nanoseconds: Option<u64>) -> Result<Option<Vec<u32>>> {
        let limit = nanoseconds.map_or(Duration::MAX, Duration::from_nanos);
        if !limit.is_zero()
            && self.idle(|operations| tokio::time::timeout(limit, operations.any()).boxed()).await.is_err()
        {
            return self.allow_grace().map(|()| None);
        }
        Ok(Some(self.operations.report()))
    }

    async fn cancel(&mut self, operation: u32) -> Result<()> {
        self.operations.cancel(operation);
        Ok(())
    }

    async fn give_up(&mut self, frames: String) -> Result<()> {
        Err(Expired(frames).into())
    }
}

impl files::Host for State {
    async fn lock(&mut self, inode: u64, mode: files::LockMode, wait: bool) -> Answer<bool> {
        loop {
            match self.files.try_lock(inode, mode) {
                Ok(false) if wait => self.clock.within(tokio::time::sleep(LOCK_RETRY)).await?,
                locked => return locked.map_err(|error| RefusalKind::Io.because(error)),
            }
        }
    }

    async fn last_refusal(&mut self) -> Result<Option<Refusal>> {
        Ok(self.files.take_refusal())
    }
}
