//! The daily budget of tokens that each package has for `ctx.model`.
//!
//! Before a request is sent, the most that it could use is charged in the store, and the rest is given back when it
//! ends. So requests that run at once, in any process, cannot each spend what is left.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use demiurge_store::Store;
use demiurge_surface::Component;
use demiurge_surface::consent::Origin;
use jiff::civil::Date;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::error::Error;
use crate::runtime::Runtime;

/// By package, a lock that each of its requests shares while it is under way.
#[derive(Default)]
pub(crate) struct Budgets(Mutex<HashMap<String, Arc<RwLock<()>>>>);

/// Tokens that have been charged to a package ahead of a request. Unless it is settled, all of them stay charged.
pub(crate) struct Reservation {
    pub tokens: u64,
    budget: Budget,
    store: Store,
    _under_way: OwnedRwLockReadGuard<()>,
}

#[derive(Clone)]
struct Budget {
    /// `REPOSITORY/ID`, which is one budget in however many cores the package is.
    package: String,
    id: String,
    day: Date,
    tokens: u64,
}

impl Runtime {
    /// Reserves the most of `wanted` that the component's package has left. The operator's own code has no budget.
    pub(crate) async fn reserve(
        &self,
        component: &Component,
        wanted: RangeInclusive<u64>,
    ) -> Result<Option<Reservation>, Error> {
        let Origin::Package(package) = component.origin() else { return Ok(None) };
        let tokens = self.config().limits.package_budget(&package.id, component.authority.daily_tokens);
        let budget = Budget { package: package.to_string(), id: package.id.clone(), day: self.today(), tokens };
        let lock = self.0.budgets.0.lock().entry(budget.package.clone()).or_default().clone();
        let store = self.store().clone();

        let shared = lock.clone().read_owned().await;
        if let Some(tokens) = budget.take(&store, *wanted.end()..=*wanted.end()).await? {
            return Ok(Some(Reservation { tokens, budget, store, _under_way: shared }));
        }
        // The requests under way will give back what they do not use, so this one waits for them and takes what is left.
        drop(shared);
        let alone = lock.write_owned().await;
        let tokens = budget.take(&store, wanted).await?.ok_or_else(|| budget.exhausted())?;
        Ok(Some(Reservation { tokens, budget, store, _under_way: alone.downgrade() }))
    }
}

impl Budget {
    async fn take(&self, store: &Store, wanted: RangeInclusive<u64>) -> Result<Option<u64>, Error> {
        let Self { package, day, tokens, .. } = self.clone();
        Ok(store.write(move |tx| tx.reserve_tokens(day, &package, tokens, wanted)).await?)
    }

    fn exhausted(&self) -> Error {
        Error::Budget { package: self.id.clone(), tokens: self.tokens }
    }
}

impl Reservation {
    /// The error for an answer that was cut short because this was all that was left.
    pub fn exhausted(&self) -> Error {
        self.budget.exhausted()
    }

    /// The store applies changes in order, so the next reservation sees this one.
    pub fn settle(self, used: u64) {
        let (Budget { package, day, .. }, reserved) = (self.budget, self.tokens);
        self.store.defer(move |tx| tx.settle_tokens(day, &package, reserved, used));
    }
}
