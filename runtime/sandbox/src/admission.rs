//! Bounds the live instances, and keeps those that wait or compute for long out of the way of the others.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use wasmtime::Result;

use crate::memory::{Budget, Reservation};
use crate::{Interfaces, Program};

/// What an instance is counted as until it grows past [`PREPAID_GROWTH`]. Much of it is shared with the others.
const INSTANCE_BYTES: usize = 12 << 20;
/// More than an ordinary call allocates, so that it runs even while others have taken all the memory that is shared.
pub(crate) const PREPAID_GROWTH: usize = 4 << 20;
/// Each costs address space, and a little time when the process starts.
const MOST_WAITING: usize = 384;
/// How long a call keeps its place before it is looked at, and between two looks.
const PATIENCE: Duration = Duration::from_millis(50);

/// A guest that can wait for a tool or a child agent takes a place among the parents of its own depth; any other,
/// among the leaves. So a guest only ever waits for places that its own kind cannot fill, and none can deadlock.
/// The memory of each place is set aside from the start, so that this holds for memory too.
pub(crate) struct Admission {
    leaves: Arc<Semaphore>,
    parents: Vec<Arc<Semaphore>>,
    /// Where a call that sleeps or waits for the network goes, to leave its place to the next.
    waiting: Arc<Semaphore>,
    /// How many of the leaves one slot or tool can fill.
    share: usize,
    total: usize,
    /// What the places leave for guests to grow into, for those that wait, and for their requests and responses.
    pub memory: Arc<Budget>,
}

/// How many calls have a place at one moment, and how many places there are.
#[derive(Debug, Clone, Copy)]
pub struct Instances {
    pub live: usize,
    pub most: usize,
}

/// What keeps one instance admitted.
pub(crate) struct Place(Mutex<Permits>);

#[expect(dead_code, reason = "they are held to be dropped")]
enum Permits {
    Running(OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
    Waiting(OwnedSemaphorePermit, Reservation),
}

impl Admission {
    pub fn new(instances: usize, deepest: usize, memory: usize) -> Admission {
        let instances = instances.min((memory / 8 / INSTANCE_BYTES).max(8));
        let parents: Vec<usize> = (0..=deepest.min(16)).map(|depth| (instances >> (2 + depth)).max(1)).collect();
        let leaves = instances.saturating_sub(parents.iter().sum()).max(1);
        let running = leaves + parents.iter().sum::<usize>();
        let shared = memory.saturating_sub(running * INSTANCE_BYTES);
        let waiting = (shared / 4 * 3 / INSTANCE_BYTES).min(MOST_WAITING);
        let places = |count| Arc::new(Semaphore::new(count));
        Admission {
            leaves: places(leaves),
            parents: parents.into_iter().map(places).collect(),
            waiting: places(waiting),
            share: (leaves * 3 / 4).max(1),
            total: running + waiting,
            memory: Budget::new(shared, None),
        }
    }

    pub fn total(&self) -> u32 {
        self.total.try_into().unwrap_or(u32::MAX)
    }

    pub fn instances(&self) -> Instances {
        let places = self.parents.iter().chain([&self.leaves, &self.waiting]);
        let free: usize = places.map(|places| places.available_permits()).sum();
        Instances { live: self.total.saturating_sub(free), most: self.total }
    }

    pub async fn enter(&self, interfaces: &Interfaces, depth: usize, program: Option<&Program>) -> Result<Arc<Place>> {
        let is_parent = interfaces.0.iter().any(|interface| interface.nests);
        let parents = self.parents.get(depth).filter(|_| is_parent);
        let own = program.filter(|_| parents.is_none());
        let share = match own.map(|own| own.share.get_or_init(|| Arc::new(Semaphore::new(self.share)))) {
            Some(share) => Some(share.clone().acquire_owned().await?),
            None => None,
        };
        let place = parents.unwrap_or(&self.leaves).clone().acquire_owned().await?;
        Ok(Arc::new(Place(Mutex::new(Permits::Running(place, share)))))
    }

    /// Moves a call to the waiting places, once it is seen to wait and there is room. It stays there until it ends.
    ///
    /// `libraries` is the size of those in its snapshot. Their pages are shared, but it may have written to any of them.
    pub async fn free_when(&self, place: &Place, libraries: usize, is_waiting: impl Fn() -> bool) -> Infallible {
        loop {
            tokio::time::sleep(PATIENCE).await;
            if is_waiting()
                && let Ok(permit) = self.waiting.clone().acquire_owned().await
                && let Ok(memory) = self.memory.reserve(INSTANCE_BYTES + libraries)
            {
                *place.0.lock() = Permits::Waiting(permit, memory);
                break;
            }
        }
        std::future::pending().await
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
