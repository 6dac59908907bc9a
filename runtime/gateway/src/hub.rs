//! What the parts of one core's gateway share.

use std::sync::Arc;

use demiurge_agent::Runtime;
use demiurge_store::Store;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::approvals::Approvals;
use crate::conversation::Conversations;
use crate::health::Health;
use crate::outbox::{Outbox, Patience};
use crate::registry::Registry;

pub struct Hub {
    pub runtime: Runtime,
    pub core: String,
    pub channels: Arc<Registry>,
    pub outbox: Arc<Outbox>,
    pub conversations: Conversations,
    pub approvals: Approvals,
    pub health: Arc<Health>,
    /// Turns, and the commits that lead to them.
    pub work: TaskTracker,
    /// HTTP requests that are being answered.
    pub requests: TaskTracker,
    /// Nothing new is taken in.
    pub stopping: CancellationToken,
    /// The time to drain is up: turns are cancelled, and their messages left for the next start.
    pub abandon: CancellationToken,
}

impl Hub {
    pub fn new(runtime: Runtime, core: &str, patience: Patience) -> Arc<Self> {
        let (channels, health) = (Arc::<Registry>::default(), Arc::<Health>::default());
        Arc::new(Self {
            outbox: Outbox::new(runtime.store().clone(), core, channels.clone(), health.clone(), patience),
            runtime,
            core: core.to_owned(),
            channels,
            conversations: Conversations::default(),
            approvals: Approvals::default(),
            health,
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
