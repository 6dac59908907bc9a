//! The time that one call has left.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Answer;
use crate::wit::types::RefusalKind;

/// How often a stopped clock is looked at again.
const RECHECK: Duration = Duration::from_millis(50);

/// Runs from the start of a call, except while the guest is idle and a [`Pause`] is held.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<Account>>);

struct Account {
    left: Duration,
    settled: Instant,
    pauses: usize,
    idle: bool,
}

/// While it lives, the guest's waiting does not count. Its computing still does.
pub struct Pause(Clock);

impl Account {
    fn is_stopped(&self) -> bool {
        self.idle && self.pauses > 0
    }
}

impl Clock {
    pub fn start(limit: Duration) -> Clock {
        Clock(Arc::new(Mutex::new(Account { left: limit, settled: Instant::now(), pauses: 0, idle: false })))
    }

    pub fn pause(&self) -> Pause {
        self.settle(|account| account.pauses += 1);
        Pause(self.clone())
    }

    /// Waits for `work` until the call's time runs out. Passing that refusal on ends the call.
    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Answer<T> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            () = self.runs_out() => Err(RefusalKind::TimedOut.because("the call's time is up")),
        }
    }

    pub(crate) fn set_idle(&self, idle: bool) {
        self.settle(|account| account.idle = idle);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.0.lock().idle
    }

    pub(crate) fn is_up(&self) -> bool {
        self.settle(|account| account.left.is_zero())
    }

    pub(crate) async fn runs_out(&self) {
        loop {
            match self.settle(|account| (account.left, account.is_stopped())) {
                (Duration::ZERO, _) => return,
                (left, stopped) => tokio::time::sleep(if stopped { left.max(RECHECK) } else { left }).await,
            }
        }
    }

    fn settle<T>(&self, then: impl FnOnce(&mut Account) -> T) -> T {
        let (mut account, now) = (self.0.lock(), Instant::now());
        if !account.is_stopped() {
            account.left = account.left.saturating_sub(now - account.settled);
        }
        account.settled = now;
        then(&mut account)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.settle(|account| account.pauses -= 1);
    }
}
