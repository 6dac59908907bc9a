//! The life of one instance: made fresh, given one call, and thrown away.

use std::sync::Arc;

use futures::future::BoxFuture;
use wasmtime::{Result, Store};

use crate::admission::Place;
use crate::state::State;
use crate::wit::exports::demiurge::ctx::entry;
use crate::wit::{Guest, GuestPre};

const FIRST_TICKS: u64 = 4;

pub(crate) struct Instance {
    pub store: Store<State>,
    guest: Guest,
    /// Last, so that the place is given up only after the store has left the pool.
    pub place: Arc<Place>,
}

impl Instance {
    pub async fn new(component: &GuestPre<State>, state: State, place: Arc<Place>) -> Result<Instance> {
        let mut store = Store::new(component.engine(), state);
        store.limiter(|state| state);
        store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
        store.set_epoch_deadline(u64::MAX / 2);
        let guest = component.instantiate_async(&mut store).await?;
        Ok(Instance { store, guest, place })
    }

    /// An error is a trap. Only an instance that makes a snapshot is called more than once.
    pub async fn call<T>(
        &mut self,
        export: impl for<'a> FnOnce(&'a entry::Guest, &'a mut Store<State>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        // An ordinary call is not interrupted, so a thread finishes it before it takes up another instance.
        self.store.set_epoch_deadline(FIRST_TICKS);
        export(self.guest.demiurge_ctx_entry(), &mut self.store).await
    }
}
