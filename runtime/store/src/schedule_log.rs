//! The stored record of a schedule: its claim on the clock, and its runs.

use demiurge_surface::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Order, Result, Store, Table, Tx};

/// By core and schedule.
pub const CLAIMS: Table<Claim> = Table::new("schedule_claims");
/// By core, schedule and number.
pub const RUNS: Table<Run> = Table::new("schedule_runs");

const KEPT_RUNS: u64 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub schedule: String,
    /// The expression that the rest is about. Another starts afresh, so that an edit fires nothing in the past.
    pub cron: String,
    /// Every due time up to this one has been taken.
    pub through: Timestamp,
    /// The due time of a run that was taken and has not ended.
    pub unfinished: Option<Timestamp>,
}

impl Claim {
    /// The earliest time that is owed a run. However many have passed, one run answers for them all.
    pub fn due(&self, cron: &Cron, zone: &TimeZone) -> Option<Timestamp> {
        self.unfinished.or_else(|| Some(cron.next_after(&self.through.to_zoned_datetime(zone.clone()))?.timestamp()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// Counted from 1 for each schedule.
    pub number: u64,
    pub status: RunStatus,
    /// Absent for a run that was started by hand.
    pub due: Option<Timestamp>,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub session_id: String,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Succeeded,
    Failed,
    /// It ended, but wanted an answer or an approval that nobody was there to give.
    NeedsUser,
    /// Its reply could not be sent.
    Undelivered,
    /// Its process ended first.
    Interrupted,
}

impl RunStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::NeedsUser => "needs_user",
            Self::Undelivered => "undelivered",
            Self::Interrupted => "interrupted",
        }
    }
}

/// The name of the lock that a run holds, so that no two of one schedule overlap in any process.
pub fn lock_name(core: &str, schedule: &str) -> String {
    format!("schedule:{core}:{schedule}")
}

/// The name of the lock that a core's gateway holds for as long as it runs. Without one, nothing fires.
pub fn gateway_lock(core: &str) -> String {
    format!("gateway:{core}")
}

/// Records the start of a run, and takes `due` if the clock started it. The caller holds the schedule's lock.
pub fn begin(tx: &mut Tx<'_>, core: &str, schedule: &str, due: Option<Timestamp>, session_id: String) -> Result<Run> {
    let (now, last) = (Timestamp::now(), tx.take(RUNS, (core, schedule), Order::Descending, 1)?.pop());
    let number = last.as_ref().map_or(1, |run| run.number + 1);
    if let Some(run) = last.filter(|run| run.status == RunStatus::Running) {
        tx.put(RUNS, (core, schedule, run.number), &Run { status: RunStatus::Interrupted, ..run })?;
    }
    if let Some(claim) = tx.get(CLAIMS, (core, schedule))?.filter(|_| due.is_some()) {
        tx.put(CLAIMS, (core, schedule), &Claim { through: now.max(claim.through), unfinished: due, ..claim })?;
    }
    let run = Run { number, status: RunStatus::Running, due, started: now, finished: None, session_id, error: None };
    tx.put(RUNS, (core, schedule, number), &run)?;
    tx.delete(RUNS, (core, schedule, number.saturating_sub(KEPT_RUNS)))?;
    Ok(run)
}

/// Records how a run ended. An interrupted one keeps its claim, and so runs again.
pub fn end(
    tx: &mut Tx<'_>,
    core: &str,
    schedule: &str,
    number: u64,
    status: RunStatus,
    error: Option<String>,
) -> Result<()> {
    let Some(run) = tx.get(RUNS, (core, schedule, number))?.filter(|run| run.finished.is_none()) else { return Ok(()) };
    if let Some(claim) =
        tx.get(CLAIMS, (core, schedule))?.filter(|_| run.due.is_some() && status != RunStatus::Interrupted)
    {
        tx.put(CLAIMS, (core, schedule), &Claim { unfinished: None, ..claim })?;
    }
    let (status, error) =
        if run.status == RunStatus::Undelivered { (run.status, run.error.clone()) } else { (status, error) };
    tx.put(RUNS, (core, schedule, number), &Run { status, error, finished: Some(Timestamp::now()), ..run })
}

pub fn mark_undelivered(tx: &mut Tx<'_>, core: &str, schedule: &str, number: u64, cause: String) -> Result<()> {
    let Some(run) = tx.get(RUNS, (core, schedule, number))? else { return Ok(()) };
    tx.put(RUNS, (core, schedule, number), &Run { status: RunStatus::Undelivered, error: Some(cause), ..run })
}

/// A schedule's latest runs, newest first.
pub fn runs(store: &Store, core: &str, schedule: &str, limit: usize) -> Result<Vec<Run>> {
    store.read(|view| {
        let mut runs = view.take(RUNS, (core, schedule), Order::Descending, limit)?;
        if let Some(run) = runs.first_mut().filter(|run| run.status == RunStatus::Running)
            && !view.is_locked(&lock_name(core, schedule))?
        {
            run.status = RunStatus::Interrupted;
        }
        Ok(runs)
    })
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn missed_times_make_one_run_which_is_owed_until_it_ends() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("store")).unwrap();
        let cron: Cron = "0 * * * *".parse().unwrap();
        let checks = move |tx: &mut Tx<'_>| {
            let due = |tx: &Tx<'_>| tx.get(CLAIMS, ("c", "s")).unwrap().unwrap().due(&cron, &TimeZone::UTC);
            let through = Timestamp::now() - SignedDuration::from_hours(500);
            tx.put(
                CLAIMS,
                ("c", "s"),
                &Claim { schedule: "s".into(), cron: cron.to_string(), through, unfinished: None },
            )?;
            let missed = due(tx);
            begin(tx, "c", "s", missed, "crashed".into())?;
            let after_crash = due(tx);
            let run = begin(tx, "c", "s", after_crash, "again".into())?;
            end(tx, "c", "s", run.number, RunStatus::Succeeded, None)?;
            Ok((missed, after_crash, due(tx), run.started))
        };
        let (missed, after_crash, next, started) = store.write_blocking(checks).unwrap();
        assert!(missed < Some(started) && after_crash == missed && next > Some(started));
        let statuses: Vec<_> = runs(&store, "c", "s", 9).unwrap().iter().map(|run| run.status).collect();
        assert_eq!(statuses, [RunStatus::Succeeded, RunStatus::Interrupted]);
    }
}
