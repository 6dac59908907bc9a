//! Reminders that were set at the terminal. Each runs in the session that set it, and its reply waits in the store until a
//! chat shows it.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_agent::{Approval, ApprovalRequest, Delivery, DeliveryKind, FrontEnd, Mailbox, TurnReport, TurnRequest};
use demiurge_store::{Order, Reminder, Store, Table, Tx, new_id};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::reminders::AFTER_FAILURE;
use crate::Error;
use crate::fired::Fired;
use crate::hub::Hub;

/// By core and id.
const UNSEEN: Table<Unseen> = Table::new("unseen_reminders");
/// Older ones are left to their sessions, so that a reminder which repeats cannot bury the next chat.
const MOST_UNSEEN: usize = 50;

/// Something that a reminder sent, and that no chat has shown yet.
#[derive(Serialize, Deserialize)]
pub struct Unseen {
    id: String,
    pub reminder: String,
    pub session: String,
    pub sent: Timestamp,
    pub delivery: Delivery,
}

impl Unseen {
    /// Oldest first.
    pub fn all(store: &Store, core: &str) -> demiurge_store::Result<Vec<Self>> {
        store.read(|view| view.all(UNSEEN, core))
    }

    /// Says whether it was still waiting, so that only one of several chats shows it.
    pub async fn claim(&self, store: &Store, core: &str) -> demiurge_store::Result<bool> {
        let key = (core.to_owned(), self.id.clone());
        store.write(move |tx| tx.delete(UNSEEN, key)).await
    }
}

struct Run {
    hub: Arc<Hub>,
    reminder: Reminder,
    session: String,
    fired: Fired,
    /// The notice that it is late, until that is stored ahead of the first reply.
    notice: Mutex<Option<String>>,
}

/// Starts the reminder's turn, unless that is under way. It stays due until the commit that ends the turn.
pub(super) fn start(hub: &Arc<Hub>, reminder: Reminder, session: String, workspace: PathBuf) -> Result<(), Error> {
    let Some(lock) = hub.store().try_lock(&format!("reminder:{}:{}", hub.core, reminder.id))? else { return Ok(()) };
    let Some(reminder) = hub.store().read(|view| view.still_due(&reminder))? else { return Ok(()) };
    let (fired, text) = Fired::of(&reminder);
    let mut request = TurnRequest::new(hub.runtime.core(Some(&hub.core))?, text);
    // The user is better served by a reminder without their folder than by none.
    request.workspace = Some(workspace).filter(|folder| folder.is_dir());
    (request.session, request.is_chat, request.cancel) = (Some(session.clone()), true, hub.abandon.child_token());
    let notice = fired.shape(&mut request, hub.runtime.timezone(), hub.started).into();
    let run = Arc::new(Run { hub: hub.clone(), reminder, session, fired, notice });
    request.mailbox = Some(run.clone());
    hub.work.spawn(async move {
        let _lock = lock;
        // If it was the store that failed, the reminder is still due, and would otherwise call the model every second.
        if !run.hub.runtime.turn(request, run.clone()).await.ok {
            run.hub.stopping.run_until_cancelled(tokio::time::sleep(AFTER_FAILURE)).await;
        }
    });
    Ok(())
}

impl Run {
    fn keep(&self, tx: &mut Tx<'_>, delivery: Delivery) -> demiurge_store::Result<()> {
        let (core, notice) = (&self.hub.core, self.notice.lock().take());
        for delivery in notice.map(|text| Delivery::text(DeliveryKind::Notice, text)).into_iter().chain([delivery]) {
            let (reminder, session) = (self.reminder.id.clone(), self.session.clone());
            let unseen = Unseen { id: new_id("unseen"), reminder, session, sent: Timestamp::now(), delivery };
            tx.put(UNSEEN, (core, &unseen.id), &unseen)?;
        }
        let newest_first = tx.take(UNSEEN, core, Order::Descending, 2 * MOST_UNSEEN)?;
        newest_first.iter().skip(MOST_UNSEEN).try_for_each(|old| tx.delete(UNSEEN, (core, &old.id)).map(drop))
    }
}

impl Mailbox for Run {
    fn enqueue(&self, tx: &mut Tx<'_>, _id: usize, delivery: &Delivery) -> demiurge_store::Result<()> {
        self.keep(tx, delivery.clone())
    }

    fn committed(&self, _id: usize) {}

    fn finish(&self, tx: &mut Tx<'_>, report: &TurnReport) -> demiurge_store::Result<()> {
        if report.cancelled {
            return Ok(());
        }
        if let Some(cause) = &report.error {
            self.warn(cause);
            self.keep(tx, Delivery::text(DeliveryKind::Message, format!("{}\n\n{cause}", self.fired.apology())))?;
        }
        tx.take_reminder(&self.reminder, &self.hub.runtime.timezone().zone).map(drop)
    }
}

#[async_trait]
impl FrontEnd for Run {
    fn warn(&self, warning: &str) {
        tracing::warn!("reminder {}: {warning}", self.reminder.id);
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        self.warn(&request.refusal());
        Approval::Unavailable
    }
}
