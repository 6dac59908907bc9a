//! What the parts of one core's gateway share.

use std::sync::Arc;

use demiurge_agent::Runtime;
use demiurge_store::Store;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::health::Health;

pub struct Hub {
    pub runtime: Runtime,
    pub core: String,
    pub health: Health,
    /// Turns, and the commits that lead to them.
    pub work: TaskTracker,
    /// HTTP requests that are being answered.
    pub requests: TaskTracker,
    /// Cancelled at a signal to stop. No new message is accepted after that.
    pub stopping: CancellationToken,
    /// Cancelled when the time to drain is up. Turns then stop, and their messages are left for the next start.
    pub abandon: CancellationToken,
}

impl Hub {
    pub fn new(runtime: Runtime, core: &str) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            core: core.to_owned(),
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
