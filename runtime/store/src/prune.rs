//! Deleting what has outlived its retention, in commits small enough that turns go on between them.

use std::num::NonZeroU32;
use std::{fmt, fs, io};

use demiurge_surface::Home;
use demiurge_surface::config::Retention;
use jiff::Timestamp;
use serde::Serialize;

use crate::audit::UNCHAINED;
use crate::audit::chain::{CHAINS, WHOLE};
use crate::id::micros;
use crate::schedule_log::RUNS;
use crate::table::{RawKey, key_bytes};
use crate::turns::TURNS;
use crate::{
    AuditEntry, Error, Order, Result, Scope, SessionFilter, Store, Table, TaskStatus, Tx, check_session_id, id_floor,
};

/// When the last upkeep began.
const UPKEEP: Table<Timestamp> = Table::new("meta");

const DAY: i64 = 24 * 60 * 60;
const BATCH: usize = 500;
const SESSIONS_A_COMMIT: usize = 32;

/// How many of each kind were deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Pruned {
    pub sessions: usize,
    pub traces: usize,
    pub audit: usize,
    pub schedule_runs: usize,
}

impl fmt::Display for Pruned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sessions, traces, audit, schedule_runs } = self;
        write!(f, "sessions: {sessions}, traces: {traces}, audit entries: {audit}, schedule runs: {schedule_runs}")
    }
}

impl Store {
    /// Once a day, whichever process calls first, checks the whole file and applies `retention`. It blocks.
    pub fn upkeep(&self, home: &Home, retention: &Retention) -> Result<()> {
        let now = Timestamp::now();
        let Some(_lock) = self.try_lock("upkeep")? else { return Ok(()) };
        let last = self.read(|view| view.get(UPKEEP, "upkeep"))?;
        if last.is_some_and(|last| (0..DAY).contains(&(now.as_second() - last.as_second()))) {
            return Ok(());
        }
        self.verify()?;
        let pruned = self.prune(home, retention, now)?;
        tracing::debug!("the store is whole, and retention deleted {pruned}");
        self.write_blocking(move |tx| tx.put(UPKEEP, "upkeep", &now))
    }

    /// Deletes what `retention` no longer keeps at `now`. It blocks.
    pub fn prune(&self, home: &Home, retention: &Retention, now: Timestamp) -> Result<Pruned> {
        let cutoff =
            |days: NonZeroU32| Timestamp::from_second((now.as_second() - i64::from(days.get()) * DAY).max(0)).ok();
        let mut pruned = Pruned::default();
        if let Some(before) = retention.sessions_days.and_then(cutoff) {
            pruned.sessions = self.prune_sessions(home, before)?;
        }
        if let Some(before) = retention.traces_days.and_then(cutoff) {
            pruned.traces = self.prune_traces(before)?;
        }
        if let Some(before) = retention.audit_days.and_then(cutoff) {
            pruned.audit = self.prune_audit(before)?;
        }
        if let Some(before) = retention.schedule_runs_days.and_then(cutoff) {
            pruned.schedule_runs = self.prune_runs(before)?;
        }
        if pruned != Pruned::default() {
            let entry = AuditEntry::by_operator("home.prune", "").with_detail(format!("retention deleted {pruned}"));
            self.write_blocking(|tx| tx.audit(entry))?;
        }
        Ok(pruned)
    }

    /// Deletes the session with its files, and answers `false` if a turn or a task is running in it. It blocks.
    pub fn delete_session(&self, home: &Home, id: &str) -> Result<bool> {
        self.read(|view| view.existing_session(id))?;
        Ok(self.delete_idle(home, &[id.into()], Timestamp::MAX)? == 1)
    }

    fn prune_sessions(&self, home: &Home, before: Timestamp) -> Result<usize> {
        let mut ids = Vec::new();
        self.read(|view| {
            view.scan_sessions(SessionFilter::default(), Order::Ascending, |session| {
                let old = session.updated < before;
                ids.extend(old.then_some(session.id));
                Ok(old)
            })
        })?;
        ids.chunks(SESSIONS_A_COMMIT).map(|ids| self.delete_idle(home, ids, before)).sum()
    }

    fn delete_idle(&self, home: &Home, ids: &[String], before: Timestamp) -> Result<usize> {
        let (mut locks, mut doomed) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(lock) = self.try_lock_session(id)? else { continue };
            let (session, tasks) = self.read(|view| Ok((view.session(id)?, view.tasks(id)?)))?;
            let busy = tasks.iter().any(|task| task.status == TaskStatus::Running);
            if busy || session.is_none_or(|session| session.updated >= before) {
                continue;
            }
            // Files go first, so that a crash in between leaves none that nothing names.
            check_session_id(id)?;
            let folder = home.session_files(id);
            match fs::remove_dir_all(&folder) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(Error::io(&folder, &error)),
                _ => {}
            }
            locks.push(lock);
            doomed.push(id.clone());
        }
        self.write_blocking(move |tx| doomed.iter().try_for_each(|id| tx.delete_session(id)))?;
        Ok(locks.len())
    }

    /// Deletes the records and traces of the turns that began before `before`. Their messages stay.
    fn prune_traces(&self, before: Timestamp) -> Result<usize> {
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

    /// A chain only ever loses its beginning, so an old entry stays for as long as a newer one is before it.
    fn prune_audit(&self, before: Timestamp) -> Result<usize> {
        let mut total = self.delete_between(UNCHAINED, key_bytes(()), key_bytes(id_floor("a", before)))?;
        for chain in self.read(|view| view.chains())? {
            let mut last_old = None;
            self.read(|view| {
                view.scan_chain(chain, WHOLE, Order::Ascending, |link| {
                    let is_old = link.place.latest < micros(before);
                    last_old = is_old.then_some((link.place.seq, link.hash)).or(last_old);
                    Ok(is_old)
                })
            })?;
            if let Some((through, hash)) = last_old {
                self.write_blocking(move |tx| tx.announce_pruning(chain, through, hash))?;
                total += self.delete_between(CHAINS, key_bytes(chain), key_bytes((chain, through + 1)))?;
            }
        }
        Ok(total)
    }

    fn delete_between(&self, table: Table<AuditEntry>, start: Vec<u8>, end: Vec<u8>) -> Result<usize> {
        self.in_batches(move |tx| tx.delete_range(table.name, &start, Some(&end), BATCH, |_, _, _| Ok(true)))
    }

    /// The last run of each schedule stays, since the next is numbered from it.
    fn prune_runs(&self, before: Timestamp) -> Result<usize> {
        let mut doomed = Vec::new();
        self.read(|view| {
            let mut schedule = Vec::new();
            view.walk(RUNS.name, &[], None, Order::Descending, &mut |key, stored| {
                let of = &key[..key.len().saturating_sub(size_of::<u64>())];
                if of != schedule {
                    schedule = of.to_vec();
                } else if view.decode(RUNS, key, stored)?.started < before {
                    doomed.push(RawKey(key.to_vec()));
                }
                Ok(true)
            })
        })?;
        for keys in doomed.chunks(BATCH).map(<[_]>::to_vec) {
            self.write_blocking(move |tx| keys.iter().try_for_each(|key| tx.delete(RUNS, key).map(drop)))?;
        }
        Ok(doomed.len())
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

impl Tx<'_> {
    /// Deletes the session and all that is its own. Its usage and its entries in the audit stay, since they are
    /// the operator's records. The caller holds its lock, and removes its files.
    fn delete_session(&mut self, id: &str) -> Result<()> {
        self.delete_session_record(id)?;
        self.delete_all(crate::messages::MESSAGES, id)?;
        self.delete_all(crate::artifacts::ARTIFACTS, id)?;
        self.delete_all(crate::tasks::TASKS, id)?;
        self.delete_turns(id)?;
        self.clear_state(&Scope::Session(id.into()))
    }
}
