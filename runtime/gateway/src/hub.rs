//! What the parts of one core's gateway share.

use std::collections::HashMap;
use std::sync::Arc;

use demiurge_agent::Runtime;
use demiurge_store::Store;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::capacity::Capacity;
use crate::health::Health;
use crate::message::Outgoing;

pub struct Hub {
    pub runtime: Runtime,
    pub core: String,
    pub started: Timestamp,
    pub health: Health,
    pub capacity: Arc<Capacity>,
    /// The requests that are held open for their replies, by `Route::waiter`.
    pub waiters: Mutex<HashMap<String, Waiter>>,
    /// Turns, and the commits that lead to them.
    pub work: TaskTracker,
    /// HTTP requests that are being answered. Once it is closed, no further one is read.
    pub requests: TaskTracker,
    /// Cancelled at a signal to stop. No new message is accepted after that.
    pub stopping: CancellationToken,
    /// Cancelled when the time to drain is up. Turns then stop, and their messages are left for the next start.
    pub abandon: CancellationToken,
}

#[derive(Default)]
pub struct Waiter {
    pub replies: Vec<Outgoing>,
    /// Cancelled when the response is complete. Later replies are sent like any other.
    pub settled: CancellationToken,
}

impl Hub {
    /// Whether `text` invokes one of the core's own commands, or one of its skills.
    pub fn is_cores_command(&self, text: &str) -> bool {
        text.starts_with(['/', '!'])
            && self.runtime.core(Some(&self.core)).is_ok_and(|core| core.slash_in(text).is_some())
    }

    pub fn new(runtime: Runtime, core: &str, descriptors: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity: Arc::new(Capacity::new(&runtime.config().limits, descriptors)),
            waiters: Mutex::default(),
            runtime,
            core: core.to_owned(),
            started: Timestamp::now(),
            health: Health::default(),
            work: TaskTracker::new(),
            requests: TaskTracker::new(),
            stopping: CancellationToken::new(),
            abandon: CancellationToken::new(),
        })
    }

    pub fn store(&self) -> &Store {
        self.runtime.store()
    }
}
