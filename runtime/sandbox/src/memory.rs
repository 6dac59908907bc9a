//! Counts the memory of all guests together, and what the host holds for each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::wit::types::{Refusal, RefusalKind};

/// The limit that a request for memory would have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exceeded {
    #[error("the requests and results that are waiting exceed limits.call_memory")]
    Call,
    #[error("the slots and tools that are running have used up their share of memory (limits.memory)")]
    AllGuests,
}

impl From<Exceeded> for Refusal {
    fn from(exceeded: Exceeded) -> Refusal {
        RefusalKind::Failed.because(exceeded)
    }
}

/// Bytes that are still free. Nobody waits for them, since guests that hold some and wait for more could deadlock.
pub(crate) struct Budget {
    free: AtomicUsize,
    /// The budget of all guests, if this is the budget of one call.
    parent: Option<Arc<Budget>>,
}

/// Bytes taken from a budget, and given back when this is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize, parent: Option<Arc<Budget>>) -> Arc<Budget> {
        Arc::new(Budget { free: AtomicUsize::new(bytes), parent })
    }

    /// As yet of no bytes.
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation, Exceeded> {
        let mut reservation = self.reservation();
        reservation.grow_to(bytes).map(|()| reservation)
    }

    fn take(&self, bytes: usize) -> Result<(), Exceeded> {
        let taken = self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(bytes));
        let Some(parent) = &self.parent else { return taken.map(drop).map_err(|_| Exceeded::AllGuests) };
        taken.map_err(|_| Exceeded::Call)?;
        parent.take(bytes).inspect_err(|_| _ = self.free.fetch_add(bytes, Ordering::Relaxed))
    }

    fn give_back(&self, bytes: usize) {
        self.free.fetch_add(bytes, Ordering::Relaxed);
        if let Some(parent) = &self.parent {
            parent.give_back(bytes);
        }
    }
}

impl Reservation {
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Exceeded> {
        if bytes > self.bytes {
            self.budget.take(bytes - self.bytes)?;
            self.bytes = bytes;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_takes_nothing_and_a_drop_gives_all_back() {
        let all = Budget::new(100, None);
        let (first, second) = (Budget::new(80, Some(all.clone())), Budget::new(80, Some(all.clone())));
        let held = first.reserve(60).unwrap();
        assert_eq!(first.reserve(30).err(), Some(Exceeded::Call));
        assert_eq!(second.reserve(50).err(), Some(Exceeded::AllGuests));
        drop(held);
        assert!(second.reserve(80).is_ok() && all.reserve(100).is_ok());
    }
}
