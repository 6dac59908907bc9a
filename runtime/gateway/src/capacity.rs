//! How much the gateway does at once, worked out from `limits` and the number of files that it may have open.
//!
//! Its share of `limits.memory` is in four equal parts: connections, request bodies, small messages and large ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use demiurge_surface::config::Limits;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// The messages that may wait in one conversation.
pub const MOST_WAITING: usize = 1000;
/// The most that is buffered of one connection, and so also the longest head of a request.
pub const READ_BUFFER: usize = 64 << 10;

/// For the store, the cache, the channels' own connections, and schedules.
const RESERVED_DESCRIPTORS: usize = 48;
/// A body or a message up to this size never waits behind a larger one.
const SMALL: usize = 32 << 10;
/// A body is copied as it is parsed and stored.
const BODY_COPIES: usize = 4;
/// A message is copied for its slots, the history, the trace and the request to the model.
const MESSAGE_COPIES: usize = 8;
const TURN_BYTES: usize = 64 << 10;
/// However much memory there is, anyone who can reach the port gets only this.
const MOST_FOR_STRANGERS: usize = 64 << 20;
/// More large messages than fit in this only compete for the CPU.
const MOST_FOR_LARGE_MESSAGES: usize = 512 << 20;
const WORTH_RETURNING: usize = 2 << 20;

pub struct Capacity {
    pub most_turns: usize,
    pub most_connections: usize,
    turns: Arc<Semaphore>,
    pub connections: Arc<Semaphore>,
    /// Fewer than `connections`, so that some connections can always be closed to let `/health` in.
    pub requests: Arc<Semaphore>,
    /// Asks the connection that has been idle longest to close.
    pub crowded: Notify,
    pub sends: Semaphore,
    bodies: Budget,
    strangers_bodies: Budget,
    small_messages: Budget,
    large_messages: Budget,
    /// The bytes that were released since memory was last returned to the system.
    released: Arc<AtomicUsize>,
}

/// Memory, with a permit for each KiB.
struct Budget {
    free: Arc<Semaphore>,
    total: usize,
}

/// A part of a budget, until it is dropped.
pub struct Reservation {
    permit: OwnedSemaphorePermit,
    released: Arc<AtomicUsize>,
}

impl Capacity {
    pub fn new(limits: &Limits, descriptors: usize) -> Self {
        heap::fix_thresholds();
        // A quarter is for connections and an eighth for sending. A turn needs one for the model and at times a file.
        let quarter = (descriptors.saturating_sub(RESERVED_DESCRIPTORS) / 4).clamp(2, 1 << 20);
        let part = limits.message_memory() / 4;
        let most_turns = limits.live_turns.get().min(quarter);
        let most_connections = limits.connections.get().min(quarter).min(part / (READ_BUFFER + SMALL)).max(2);
        let places = |count| Arc::new(Semaphore::new(count));
        Self {
            most_turns,
            most_connections,
            turns: places(most_turns),
            connections: places(most_connections),
            requests: places(most_connections * 3 / 4),
            crowded: Notify::new(),
            sends: Semaphore::new(quarter / 2),
            bodies: Budget::of(part / 2),
            strangers_bodies: Budget::of((part / 2).min(MOST_FOR_STRANGERS)),
            small_messages: Budget::of(part),
            large_messages: Budget::of(part.min(MOST_FOR_LARGE_MESSAGES)),
            released: Arc::default(),
        }
    }

    /// Waits until there is memory for a message of `size` bytes, and a place for its turn.
    pub async fn admit(&self, size: usize) -> (Reservation, OwnedSemaphorePermit) {
        let budget = if size <= SMALL { &self.small_messages } else { &self.large_messages };
        let memory = self.reserve(budget, size.saturating_mul(MESSAGE_COPIES).saturating_add(TURN_BYTES)).await;
        (memory, acquire(&self.turns, 1).await)
    }

    /// Waits until there is memory for a request's body. A small one is counted with its connection.
    pub async fn reserve_body(&self, size: usize, is_authenticated: bool) -> Option<Reservation> {
        if size <= SMALL {
            return None;
        }
        let budget = if is_authenticated { &self.bodies } else { &self.strangers_bodies };
        Some(self.reserve(budget, size.saturating_mul(BODY_COPIES)).await)
    }

    /// How long a connection may be idle before it is closed for a new one. It is short where there are few places,
    /// so that the 1,024 connections that the system queues are worked off in about a second.
    pub fn idle_grace(&self) -> Duration {
        Duration::from_millis(self.most_connections.clamp(50, 1000) as u64)
    }

    /// Returns freed memory to the system, if much has been freed. glibc would otherwise keep it for good.
    pub fn return_memory(&self) {
        if self.released.load(Ordering::Relaxed) >= WORTH_RETURNING {
            self.released.store(0, Ordering::Relaxed);
            tokio::task::spawn_blocking(heap::trim);
        }
    }

    /// What needs more than the whole budget takes all of it, and so runs alone.
    async fn reserve(&self, budget: &Budget, bytes: usize) -> Reservation {
        let permit = acquire(&budget.free, bytes.div_ceil(1024).min(budget.total) as u32).await;
        Reservation { permit, released: self.released.clone() }
    }
}

impl Budget {
    fn of(bytes: usize) -> Self {
        let total = (bytes / 1024).clamp(1, 1 << 28);
        Self { free: Arc::new(Semaphore::new(total)), total }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.released.fetch_add(self.permit.num_permits().saturating_mul(1024), Ordering::Relaxed);
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, count: u32) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_many_owned(count).await.expect("these semaphores are never closed")
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library has no way to ask this of the allocator")]
mod heap {
    use std::ffi::c_int;

    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;

    // SAFETY: these are glibc's signatures. Neither takes a pointer, and both lock the heaps that they touch.
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        safe fn malloc_trim(pad: usize) -> c_int;
    }

    /// glibc raises these with the largest block that it has seen, and each thread then keeps megabytes that
    /// [`trim`] does not reach.
    pub fn fix_thresholds() {
        mallopt(M_MMAP_THRESHOLD, 512 << 10);
        mallopt(M_TRIM_THRESHOLD, 1 << 20);
    }

    pub fn trim() {
        malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod heap {
    pub fn fix_thresholds() {}
    pub fn trim() {}
}
