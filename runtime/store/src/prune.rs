//! Deleting what has outlived its retention, in commits small enough that turns go on between them.

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::AUDIT;
use crate::table::key_bytes;
use crate::turns::TURNS;
use crate::{Order, Result, Session, SessionFilter, Store, TaskStatus, Tx, id_floor};

const BATCH: usize = 500;

/// How many of each kind were deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Pruned {
    pub sessions: usize,
    pub traces: usize,
    pub audit: usize,
    pub schedule_runs: usize,
}

impl Store {
    /// The sessions that were last used before `before`, oldest first.
    pub fn sessions_before(&self, before: Timestamp) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        self.read(|view| {
            view.scan_sessions(SessionFilter::default(), Order::Ascending, |session| {
                let old = session.updated < before;
                ids.extend(old.then_some(session.id));
                Ok(old)
            })
        })?;
        Ok(ids)
    }

    /// Deletes the session if `doomed` still says so and no turn or task is running in it, and answers whether it did.
    /// `remove_files` runs first, so that a crash between the two leaves no file without an owner.
    pub fn delete_idle_session(
        &self,
        id: &str,
        doomed: impl FnOnce(&Session) -> bool,
        remove_files: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let Some(_lock) = self.try_lock_session(id)? else { return Ok(false) };
        let (session, tasks) = self.read(|view| Ok((view.session(id)?, view.tasks(id)?)))?;
        if !session.as_ref().is_some_and(doomed) || tasks.iter().any(|task| task.status == TaskStatus::Running) {
            return Ok(false);
        }
        remove_files()?;
        let id = id.to_owned();
        self.write_blocking(move |tx| tx.delete_session(&id).map(|()| true))
    }

    /// Deletes the records and traces of the turns that began before `before`. Their messages stay.
    pub fn prune_traces(&self, before: Timestamp) -> Result<usize> {
        self.in_batches(move |tx| {
            let mut turns = Vec::new();
            tx.scan_between(TURNS, ((), id_floor("turn", before)), Order::Ascending, |turn| {
                turns.push(turn);
                Ok(turns.len() < BATCH)
            })?;
            turns.iter().try_for_each(|turn| tx.delete_turn(&turn.session, &turn.id))?;
            Ok(turns.len())
        })
    }

    pub fn prune_audit(&self, before: Timestamp) -> Result<usize> {
        let end = key_bytes(id_floor("a", before));
        self.in_batches(move |tx| tx.delete_range(AUDIT.name, &[], Some(&end), BATCH, |_, _, _| Ok(true)))
    }

    fn in_batches(&self, batch: impl Fn(&mut Tx<'_>) -> Result<usize> + Clone + Send + 'static) -> Result<usize> {
        let mut total = 0;
        loop {
            let count = self.write_blocking(batch.clone())?;
            total += count;
            if count < BATCH {
                return Ok(total);
            }
        }
    }
}
