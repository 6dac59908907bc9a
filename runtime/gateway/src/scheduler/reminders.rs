//! Firing reminders. One for a channel becomes a message from its sender: the commit that takes its due time puts it in the
//! inbox, so it comes once whatever happens, in their session, and with the rights that they have by then.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use demiurge_store::{Reminder, ReturnAddress, Tx};
use jiff::Timestamp;

use super::terminal;
use crate::Error;
use crate::conversation::Conversations;
use crate::fired::Fired;
use crate::inbox::{Arrival, Dispatch};
use crate::message::Inbound;
use crate::records::{INBOX, Origin, Received};

/// The store is asked, since a chat in another process sets reminders too. With none due, that reads one row.
const INTERVAL: Duration = Duration::from_secs(1);
pub(super) const AFTER_FAILURE: Duration = Duration::from_secs(30);

pub async fn fire_reminders(conversations: &Arc<Conversations>) -> Infallible {
    loop {
        let fired = fire_due(conversations).await.inspect_err(|error| tracing::error!("reminders: {error}"));
        tokio::time::sleep(if fired.is_ok() { INTERVAL } else { AFTER_FAILURE }).await;
    }
}

async fn fire_due(conversations: &Arc<Conversations>) -> Result<(), Error> {
    let hub = &conversations.outbox.hub;
    for reminder in hub.store().read(|view| view.reminders_due(&hub.core, Timestamp::now()))? {
        match reminder.address.clone() {
            ReturnAddress::Terminal { session, workspace } => terminal::start(hub, reminder, session, workspace)?,
            ReturnAddress::Channel(address) => match serde_json::from_value(address) {
                Ok(origin) => to_channel(conversations, reminder, origin).await?,
                Err(_) => discard(conversations, reminder, "its address cannot be read").await?,
            },
        }
    }
    Ok(())
}

/// A reminder stays due while its channel is off, and while its conversation is busy, where `/stop` could drop it and
/// those that repeat could pile up.
async fn to_channel(conversations: &Arc<Conversations>, reminder: Reminder, origin: Origin) -> Result<(), Error> {
    let (hub, Origin { channel, message }) = (&conversations.outbox.hub, origin);
    let Some(ready) = conversations.outbox.channels.get(&channel).filter(|ready| ready.receives) else { return Ok(()) };
    if !ready.channel.reaches(&message) {
        return discard(conversations, reminder, "the channel no longer admits them there").await;
    }
    let (fired, text) = Fired::of(&reminder);
    let received =
        Received { reminder: Some(fired.into()), ..Received::new(channel, Inbound { text, ..message }.into()) };
    if conversations.is_busy(&received.party()) {
        return Ok(());
    }
    let zone = hub.runtime.timezone().zone.clone();
    let hand_over = move |tx: &mut Tx<'_>| {
        if !tx.take_reminder(&reminder, &zone)? {
            return Ok(None);
        }
        tx.put(INBOX, (&reminder.core, &received.id), &received)?;
        Ok(Some(received))
    };
    if let Some(received) = hub.store().write(hand_over).await? {
        conversations.clone().start(received, Arrival::Backlog);
    }
    Ok(())
}

async fn discard(conversations: &Conversations, reminder: Reminder, cause: &str) -> Result<(), Error> {
    tracing::warn!("deleted the reminder {} of {}, since {cause}", reminder.id, reminder.owner);
    Ok(conversations.outbox.hub.store().write(move |tx| tx.delete_reminder(&reminder)).await?)
}
