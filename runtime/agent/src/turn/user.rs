//! The person who watches a turn, if anyone does: what they are shown, and the questions that they are asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::{CancellationToken, DropGuardRef};

use crate::front_end::{Approval, ApprovalRequest, FrontEnd};

pub(super) struct User {
    pub front: Arc<dyn FrontEnd>,
    asking: Arc<Mutex<()>>,
    /// Fires when nobody is watching this turn any more.
    gone: CancellationToken,
    is_needed: AtomicBool,
}

impl User {
    pub fn new(front: Arc<dyn FrontEnd>) -> Self {
        Self { front, asking: Arc::default(), gone: CancellationToken::new(), is_needed: false.into() }
    }

    /// The user watches until the guard is dropped.
    pub fn watch(&self) -> DropGuardRef<'_> {
        self.gone.drop_guard_ref()
    }

    /// Hold this while asking, since a person answers one question at a time.
    pub async fn attention(&self) -> MutexGuard<'_, ()> {
        self.asking.lock().await
    }

    /// Records that the turn ended on a question, or wanted an approval that nobody could give.
    pub fn set_needed(&self) {
        self.is_needed.store(true, Ordering::Relaxed);
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed.load(Ordering::Relaxed)
    }

    pub fn front_for_child(&self) -> Arc<dyn FrontEnd> {
        Arc::new(ChildFront { front: self.front.clone(), asking: self.asking.clone(), gone: self.gone.clone() })
    }
}

/// A child says nothing to the user, but can ask for approval for as long as its caller's turn lasts.
struct ChildFront {
    front: Arc<dyn FrontEnd>,
    asking: Arc<Mutex<()>>,
    gone: CancellationToken,
}

#[async_trait]
impl FrontEnd for ChildFront {
    fn warn(&self, warning: &str) {
        if self.gone.is_cancelled() { tracing::warn!("{warning}") } else { self.front.warn(warning) }
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        let asking = async {
            let _asking = self.asking.lock().await;
            self.front.approve(request).await
        };
        self.gone.run_until_cancelled(asking).await.unwrap_or(Approval::Unavailable)
    }
}
