//! The tick that lets a running guest be interrupted, and the return of memory when no guest runs.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmtime::Result;

use crate::pool::Pool;

pub(crate) const TICK: Duration = Duration::from_millis(5);
/// Longer than the gaps between the calls of one phase, or of a busy gateway.
const QUIET: Duration = Duration::from_millis(200);
/// With more calls than this at once, the pool is replaced once none has come for [`REST`].
const BURST: usize = 4;
const REST: Duration = Duration::from_secs(2);

/// Advances the engine's epoch while any call runs, and sleeps while none does.
pub(crate) struct Ticker {
    calls: Arc<Calls>,
    thread: Thread,
}

#[derive(Default)]
struct Calls {
    begun: AtomicUsize,
    ended: AtomicUsize,
    /// Since the pool was new.
    most_at_once: AtomicUsize,
}

pub(crate) struct Ticking(Arc<Calls>);

impl Ticker {
    /// Ticks for as long as `current` exists, whose pools have room for `instances`.
    pub fn start(current: Weak<Mutex<Arc<Pool>>>, instances: u32) -> Result<Ticker> {
        let calls = Arc::<Calls>::default();
        let seen = calls.clone();
        let tick = move || {
            let pool = || current.upgrade().map(|current| current.lock().clone());
            while let Some(()) = pool().map(|pool| pool.engine.increment_epoch()) {
                let ended = seen.ended.load(SeqCst);
                if seen.wait_for_more_than(ended, QUIET) {
                    thread::sleep(TICK);
                    continue;
                }
                pool().iter().for_each(|pool| pool.release());
                if seen.most_at_once.load(SeqCst) > BURST && !seen.wait_for_more_than(ended, REST) {
                    current.upgrade().iter().for_each(|current| seen.replace_pool(current, instances, ended));
                }
                seen.wait_for_more_than(ended, Duration::from_secs(60));
            }
        };
        Ok(Ticker { calls, thread: thread::Builder::new().name("epoch".into()).spawn(tick)?.thread().clone() })
    }

    pub fn during_call(&self) -> Ticking {
        let begun = self.calls.begun.fetch_add(1, SeqCst) + 1;
        self.calls.most_at_once.fetch_max(begun.saturating_sub(self.calls.ended.load(SeqCst)), SeqCst);
        self.thread.unpark();
        Ticking(self.calls.clone())
    }
}

impl Calls {
    /// Only the current pool is ticked, so it stays if more than `count` calls have begun by the time the next is ready.
    fn replace_pool(&self, current: &Mutex<Arc<Pool>>, instances: u32, count: usize) {
        let used = current.lock().clone();
        let fresh = used.fresh(instances).inspect_err(|error| tracing::debug!("the used pool is kept: {error:#}"));
        let mut current = current.lock();
        if self.begun.load(SeqCst) == count {
            self.most_at_once.store(0, SeqCst);
            if let Ok(fresh) = fresh {
                *current = Arc::new(fresh);
            }
        }
    }

    /// Whether more than `count` calls have begun, now or within `patience`.
    fn wait_for_more_than(&self, count: usize, patience: Duration) -> bool {
        let until = Instant::now() + patience;
        while self.begun.load(SeqCst) == count {
            let Some(left) = until.checked_duration_since(Instant::now()) else { return false };
            thread::park_timeout(left);
        }
        true
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}
