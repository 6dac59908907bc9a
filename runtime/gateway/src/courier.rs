//! Carries a turn's deliveries to a channel: a message is stored in the turn's own commit, and sent after it.

use std::collections::HashMap;
use std::sync::Arc;

use demiurge_agent::{Delivery, DeliveryKind};
use demiurge_store::{Result, Tx};
use parking_lot::Mutex;

use crate::hub::Hub;
use crate::message::{Outbound, Route};
use crate::records::OUTBOX;

pub struct Courier {
    pub hub: Arc<Hub>,
    pub channel: String,
    route: Mutex<Route>,
    /// Written to a commit, and waiting to hear that it is on disk.
    staged: Mutex<HashMap<usize, Outbound>>,
}

impl Courier {
    pub fn new(hub: &Arc<Hub>, channel: &str, route: Route) -> Self {
        Self { hub: hub.clone(), channel: channel.to_owned(), route: route.into(), staged: Mutex::default() }
    }

    pub fn route(&self) -> Route {
        self.route.lock().clone()
    }

    /// Sends the rest of the turn's deliveries in answer to a later message.
    pub fn redirect(&self, route: Route) {
        *self.route.lock() = route;
    }

    pub fn stage(&self, tx: &mut Tx<'_>, id: usize, delivery: &Delivery) -> Result<()> {
        let message = Outbound::of(&self.channel, &self.route(), delivery);
        tx.put(OUTBOX, (&self.hub.core, &message.id), &message)?;
        self.staged.lock().insert(id, message);
        Ok(())
    }

    pub fn committed(&self, id: usize) {
        if let Some(message) = self.staged.lock().remove(&id) {
            self.hub.outbox.post_stored(message);
        }
    }

    pub async fn deliver(&self, delivery: &Delivery) {
        let message = || Outbound::of(&self.channel, &self.route(), delivery);
        match delivery.kind {
            DeliveryKind::Progress if !self.hub.channels.manner(&self.channel).is_live => {}
            DeliveryKind::Progress | DeliveryKind::Notice => self.hub.outbox.post(message()),
            DeliveryKind::Message => store_and_send(&self.hub, message(), |_| Ok(())).await,
        }
    }

    pub fn say(&self, kind: DeliveryKind, text: impl Into<String>) {
        self.hub.outbox.post(Outbound::new(&self.channel, &self.route(), kind, text));
    }

    pub fn settle(&self) {
        self.hub.outbox.settle(&self.channel, &self.route());
    }
}

/// Commits a message together with `change`, and sends it. If the store is failing it is sent all the same.
pub async fn store_and_send(
    hub: &Hub,
    message: Outbound,
    change: impl FnOnce(&mut Tx<'_>) -> Result<()> + Send + 'static,
) {
    let (core, row) = (hub.core.clone(), message.clone());
    match hub.store().write(move |tx| change(tx).and_then(|()| tx.put(OUTBOX, (&core, &row.id), &row))).await {
        Ok(()) => hub.outbox.post_stored(message),
        Err(error) => {
            tracing::error!("cannot store a reply: {error}");
            hub.outbox.post(message);
        }
    }
}
