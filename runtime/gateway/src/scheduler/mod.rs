//! Firing schedules on time. Each has a task that sleeps until it is due, so none can hold up another.

mod reminders;
mod run;
mod terminal;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use demiurge_store::schedule_log::{self as log, CLAIMS, Claim};
use demiurge_surface::{Core, Schedule};
use jiff::Timestamp;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::reminders::fire_reminders;
pub use self::run::run_now;
pub use self::terminal::Unseen;
use crate::Error;
use crate::outbox::Outbox;

/// A sleep does not count time in suspend or notice the clock being set, so none is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// When the clock is set back by less than this, the due times that come round again are not run twice.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);
/// So that many schedules with the same due time do not all call the model at once.
const RUNS_AT_ONCE: usize = 16;

pub(crate) struct Scheduler {
    outbox: Arc<Outbox>,
    core: watch::Sender<Arc<Core>>,
    places: Arc<Semaphore>,
    followed: HashSet<String>,
}

impl Scheduler {
    pub fn start(outbox: &Arc<Outbox>, core: &Arc<Core>) -> Result<Self, Error> {
        let hub = &outbox.hub;
        let places = Arc::new(Semaphore::new(RUNS_AT_ONCE));
        let mut scheduler =
            Self { outbox: outbox.clone(), core: watch::Sender::new(core.clone()), places, followed: HashSet::new() };
        // These include schedules that were deleted meanwhile, whose claims have to go.
        hub.store()
            .read(|view| view.all(CLAIMS, &hub.core))?
            .iter()
            .for_each(|claim| scheduler.follow(&claim.schedule));
        scheduler.reload(core);
        Ok(scheduler)
    }

    pub fn reload(&mut self, core: &Arc<Core>) {
        self.core.send_replace(core.clone());
        let enabled: Vec<_> = core.schedules.iter().filter(|schedule| schedule.manifest.enabled).collect();
        self.outbox.hub.health.update(|report| report.schedules = enabled.len());
        enabled.into_iter().for_each(|schedule| self.follow(&schedule.id));
    }

    fn follow(&mut self, id: &str) {
        if self.followed.insert(id.to_owned()) {
            let timer = Timer { outbox: self.outbox.clone(), id: id.to_owned(), places: self.places.clone() };
            self.outbox.hub.work.spawn(timer.keep_time(self.core.subscribe()));
        }
    }
}

struct Timer {
    outbox: Arc<Outbox>,
    id: String,
    places: Arc<Semaphore>,
}

impl Timer {
    async fn keep_time(self, mut cores: watch::Receiver<Arc<Core>>) {
        while !self.outbox.hub.stopping.is_cancelled() {
            let core = cores.borrow_and_update().clone();
            let outcome = match self.due(&core).await {
                Ok(Some(due)) if due <= Timestamp::now() => match Box::pin(self.fire(due, &cores)).await {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
                outcome => outcome,
            };
            let due = outcome.unwrap_or_else(|error| {
                tracing::error!("schedule {}: {error}", self.id);
                Some(Timestamp::now() + LONGEST_SLEEP)
            });
            drop(core);
            tokio::select! {
                () = sleep_until(due) => {}
                changed = cores.changed() => if changed.is_err() { return },
                () = self.outbox.hub.stopping.cancelled() => {}
            }
        }
    }

    /// When the schedule is next owed a run, once its claim agrees with the core.
    async fn due(&self, core: &Core) -> Result<Option<Timestamp>, Error> {
        let (store, key) = (self.outbox.hub.store(), (core.id.clone(), self.id.clone()));
        let stored = store.read(|view| view.get(CLAIMS, &key))?;
        let Some(Schedule { cron, .. }) = core.schedule(&self.id).filter(|schedule| schedule.manifest.enabled) else {
            // A file with a fault keeps its claim, so that mending it loses no run.
            let is_faulty =
                core.problems.iter().any(|fault| fault.path.file_stem().is_some_and(|stem| *stem == *self.id));
            if stored.is_some() && !is_faulty {
                store.write(move |tx| tx.delete(CLAIMS, key)).await?;
            }
            return Ok(None);
        };
        let claim = match stored.filter(|claim| claim.cron == cron.as_str()) {
            Some(claim) if claim.through > Timestamp::now() + CLOCK_TOLERANCE => {
                tracing::warn!(
                    "schedule {}: it is recorded as having run up to {}, which is in the future, so the clock is or \
                     was wrong; it now counts from the present",
                    self.id,
                    claim.through
                );
                let now = Timestamp::now();
                let claim = Claim { through: now, unfinished: claim.unfinished.map(|due| due.min(now)), ..claim };
                store.write(move |tx| tx.put(CLAIMS, key, &claim).map(|()| claim)).await?
            }
            Some(claim) => claim,
            None => {
                let claim = Claim {
                    schedule: self.id.clone(),
                    cron: cron.to_string(),
                    through: Timestamp::now(),
                    unfinished: None,
                };
                store.write(move |tx| tx.put(CLAIMS, key, &claim).map(|()| claim)).await?
            }
        };
        Ok(claim.due(cron, &self.outbox.hub.runtime.timezone().zone))
    }

    async fn fire(&self, due: Timestamp, cores: &watch::Receiver<Arc<Core>>) -> Result<(), Error> {
        let hub = &self.outbox.hub;
        let turn =
            async { (hub.store().lock(&log::lock_name(&hub.core, &self.id)).await, self.places.acquire().await) };
        let Some((lock, _place)) = hub.stopping.run_until_cancelled(turn).await else { return Ok(()) };
        let _lock = lock?;
        // The schedule may have been edited during the wait.
        let core = cores.borrow().clone();
        if self.due(&core).await? == Some(due)
            && let Some(schedule) = core.schedule(&self.id)
        {
            run::execute(&self.outbox, &core, schedule, Some(due), hub.abandon.child_token()).await?;
        }
        Ok(())
    }
}

/// Also returns when the clock is set back, since `due` was worked out from the wrong time.
async fn sleep_until(due: Option<Timestamp>) {
    let Some(due) = due else { return std::future::pending().await };
    let started = Timestamp::now();
    while let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now()))
        && Timestamp::now() >= started
    {
        tokio::time::sleep(left.clamp(Duration::from_millis(1), LONGEST_SLEEP)).await;
    }
}
