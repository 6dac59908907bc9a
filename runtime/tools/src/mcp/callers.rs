//! Whose call a server is serving, so that the hosts it asks for are audited under that turn.

use std::sync::Arc;

use demiurge_store::{AuditEntry, Store};
use parking_lot::Mutex;

use crate::native::Auditor;

/// The calls that one server has in hand.
pub(super) struct Callers {
    core: String,
    store: Store,
    calling: Mutex<Vec<Auditor>>,
}

/// Counts as a call in hand until it is dropped.
pub(super) struct Calling<'a>(&'a Callers, Auditor);

impl Callers {
    pub(super) fn new(core: &str, store: Store) -> Arc<Self> {
        Arc::new(Self { core: core.to_owned(), store, calling: Mutex::default() })
    }

    pub(super) fn enter(&self, caller: Auditor) -> Calling<'_> {
        self.calling.lock().push(caller.clone());
        Calling(self, caller)
    }

    /// Between calls, or during several, no turn can be named, and the entry has the core alone.
    pub(super) fn auditor(self: &Arc<Self>) -> Auditor {
        let callers = self.clone();
        Arc::new(move |entry: AuditEntry| {
            let calling = callers.calling.lock().clone();
            if let [caller] = &calling[..] {
                return caller(entry);
            }
            let entry = AuditEntry { core: callers.core.clone(), ..entry };
            callers.store.defer(move |tx| tx.audit(entry));
        })
    }
}

impl Drop for Calling<'_> {
    fn drop(&mut self) {
        self.0.calling.lock().retain(|caller| !Arc::ptr_eq(caller, &self.1));
    }
}
