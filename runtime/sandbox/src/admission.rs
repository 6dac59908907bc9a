//! Bounds the live instances, and keeps busy guests off the threads that serve turns.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use futures::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use wasmtime::Result;

use crate::Interfaces;

/// A guest that can wait for a tool or a child agent takes a place among the parents of its own depth; any other,
/// among the leaves. So a guest only ever waits for places that its own kind cannot fill, and none can deadlock.
pub(crate) struct Admission {
    leaves: Arc<Semaphore>,
    parents: Vec<Arc<Semaphore>>,
    total: usize,
}

impl Admission {
    pub fn new(instances: usize, deepest: usize) -> Admission {
        let parents: Vec<usize> = (0..=deepest.min(16)).map(|depth| (instances >> (2 + depth)).max(1)).collect();
        let leaves = instances.saturating_sub(parents.iter().sum()).max(1);
        let places = |count| Arc::new(Semaphore::new(count));
        Admission {
            total: leaves + parents.iter().sum::<usize>(),
            leaves: places(leaves),
            parents: parents.into_iter().map(places).collect(),
        }
    }

    pub fn total(&self) -> u32 {
        self.total.try_into().unwrap_or(u32::MAX)
    }

    pub async fn enter(&self, interfaces: &Interfaces, depth: usize) -> Result<OwnedSemaphorePermit> {
        let is_parent = interfaces.0.iter().any(|interface| interface.nests);
        let places = self.parents.get(depth).filter(|_| is_parent).unwrap_or(&self.leaves);
        Ok(places.clone().acquire_owned().await?)
    }
}

static BUSY_GUESTS: LazyLock<Option<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().thread_name("busy-guest").enable_all().build().ok());

/// Polls `call` here until it ends or `is_busy` is set, and from then on among the other busy guests.
pub(crate) async fn run_fairly<T: Send + 'static>(mut call: BoxFuture<'static, T>, is_busy: &AtomicBool) -> Result<T> {
    let ended = std::future::poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Pending if is_busy.load(Ordering::Relaxed) => Poll::Ready(None),
        poll => poll.map(Some),
    });
    if let Some(outcome) = ended.await {
        return Ok(outcome);
    }
    match BUSY_GUESTS.as_ref() {
        Some(runtime) => Ok(AbortOnDropHandle::new(runtime.spawn(call)).await?),
        None => Ok(call.await),
    }
}
