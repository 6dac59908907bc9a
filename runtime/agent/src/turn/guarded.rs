//! A turn's side of the policy `guarded`: whom the operator has vouched for in its session.

use std::sync::Arc;

use demiurge_grants::flow::Effect;
use demiurge_store::Voucher;
use demiurge_tools::{Needs, ToolError};
use parking_lot::Mutex;

use super::Turn;
use crate::catalog::Entry;
pub(super) use crate::guarded::Attempt;
use crate::guarded::{MOST_DESTINATIONS, Vouched, concern, destinations};

/// What has come to vouch during a turn and its children, which the store may not have yet.
#[derive(Clone, Default)]
pub(super) struct Vouchers(Arc<Mutex<Vec<Voucher>>>);

impl Vouchers {
    pub fn add(&self, voucher: Voucher) {
        self.0.lock().push(voucher);
    }
}

impl Turn {
    pub(super) fn concern(
        &self,
        entry: &Entry,
        needs: &Needs,
        attempt: &Attempt<'_>,
    ) -> Result<Option<String>, ToolError> {
        concern(&entry.labels, needs, attempt, || self.vouched()).map_err(ToolError::failed)
    }

    /// A person has said yes to this call, so a later send to the same recipients need not ask.
    pub(super) fn vouch(&self, entry: &Entry, attempt: &Attempt<'_>) {
        if entry.labels.effect == Effect::Send {
            let approved = destinations(&entry.labels, attempt.arguments).into_iter().take(MOST_DESTINATIONS);
            self.keep_voucher(Voucher::Approved(approved.collect()));
        }
    }

    pub(super) fn keep_voucher(&self, voucher: Voucher) {
        self.record.vouch(self.root_session(), voucher.clone());
        self.vouchers.add(voucher);
    }

    pub(super) fn vouched(&self) -> demiurge_store::Result<Vouched<'_>> {
        let mut vouchers = self.vouchers.0.lock().clone();
        vouchers.extend(self.runtime.store().read(|view| view.vouchers(self.root_session()))?);
        Ok(Vouched::new(&self.core, vouchers))
    }
}
