//! The life of one instance: made fresh, given one call, and thrown away.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::{Result, Store};

use crate::Job;
use crate::state::{Expired, State};
use crate::wit::exports::demiurge::ctx::entry;
use crate::wit::{Guest, GuestPre};

/// A guest that is blocked in a WASI call sees no tick, so it is dropped this long after its time is up.
const OVERRUN: Duration = Duration::from_millis(500);
const SPARES_OF_ONE_KIND: usize = 2;

pub(crate) struct Instance {
    pub store: Store<State>,
    guest: Guest,
}

/// A derived component, and the instances of it that were made ahead and have never run.
pub(crate) struct Variant {
    pub pre: GuestPre<State>,
    spares: Mutex<Vec<(Instance, OwnedSemaphorePermit)>>,
}

impl Variant {
    pub fn new(pre: GuestPre<State>) -> Arc<Variant> {
        Arc::new(Variant { pre, spares: Mutex::default() })
    }

    pub async fn instance(&self, job: Job) -> Result<Instance> {
        let spare = self.spares.lock().pop();
        match spare {
            Some((mut instance, _)) => {
                *instance.store.data_mut() = State::new(job);
                Ok(instance)
            }
            None => self.instantiate(job).await,
        }
    }

    pub async fn add_spare(&self, place: OwnedSemaphorePermit) {
        if self.spares.lock().len() < SPARES_OF_ONE_KIND
            && let Ok(instance) = self.instantiate(Job::default()).await
        {
            self.spares.lock().push((instance, place));
        }
    }

    async fn instantiate(&self, job: Job) -> Result<Instance> {
        let mut store = Store::new(self.pre.engine(), State::new(job));
        store.limiter(|state| state);
        store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
        store.set_epoch_deadline(u64::MAX / 2);
        let guest = self.pre.instantiate_async(&mut store).await?;
        Ok(Instance { store, guest })
    }
}

impl Instance {
    /// Makes the instance's one call. An error is a trap.
    pub async fn call<T>(
        &mut self,
        export: impl for<'a> FnOnce(&'a entry::Guest, &'a mut Store<State>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        // The next tick may be a moment away, so a short call is not interrupted by it.
        self.store.set_epoch_deadline(2);
        let clock = self.store.data().clock.clone();
        let overrun = async {
            clock.runs_out().await;
            tokio::time::sleep(OVERRUN).await;
        };
        tokio::select! {
            biased;
            outcome = export(self.guest.demiurge_ctx_entry(), &mut self.store) => outcome,
            () = overrun => Err(Expired::default().into()),
        }
    }
}
