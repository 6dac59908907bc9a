//! Who is being answered and who is waiting: one turn at a time for each party, and `busy_mode` for the rest.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use demiurge_agent::DeliveryKind;
use demiurge_store::{Result, Tx};
use demiurge_surface::config::BusyMode;
use parking_lot::Mutex;

use crate::commands::{self, Action};
use crate::courier::store_and_send;
use crate::exchange::Exchange;
use crate::hub::Hub;
use crate::message::Outbound;
use crate::records::{BINDINGS, INBOX, Party, Received};

const MOST_WAITING: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// Its sender has just written it, and may be interrupting.
    Fresh,
    /// It takes its turn in silence: it is left from before a restart, came in a batch, or reports a task.
    Backlog,
}

/// The parties that have a turn running. An idle one costs no memory.
#[derive(Default)]
pub struct Conversations(Mutex<HashMap<Party, Busy>>);

struct Busy {
    current: Arc<Exchange>,
    waiting: VecDeque<Received>,
}

impl Conversations {
    pub fn current(&self, party: &Party) -> Option<Arc<Exchange>> {
        self.0.lock().get(party).map(|busy| busy.current.clone())
    }

    /// Cancels the party's turn, and takes away the messages that were waiting for it.
    pub fn stop(&self, party: &Party) -> Option<VecDeque<Received>> {
        let mut parties = self.0.lock();
        let busy = parties.get_mut(party)?;
        busy.current.cancel.cancel();
        Some(std::mem::take(&mut busy.waiting))
    }

    fn next(&self, hub: &Arc<Hub>, party: &Party) -> Option<Arc<Exchange>> {
        let mut parties = self.0.lock();
        let busy = parties.get_mut(party)?;
        let Some(received) = busy.waiting.pop_front() else {
            parties.remove(party);
            return None;
        };
        busy.current = Exchange::new(hub, received);
        Some(busy.current.clone())
    }
}

/// Starts on a message that is in the inbox.
pub fn dispatch(hub: &Arc<Hub>, mut received: Received, arrival: Arrival) {
    let may_interrupt = match commands::interpret(hub, &mut received) {
        Action::Done => return,
        Action::Aside => {
            hub.health.update(|report| report.inbox += 1);
            hub.work.spawn(Exchange::new(hub, received).run());
            return;
        }
        Action::Queue => false,
        Action::Converse => true,
    };
    let party = received.party();
    let mut parties = hub.conversations.0.lock();
    match parties.get_mut(&party) {
        None => {
            hub.health.update(|report| report.inbox += 1);
            let current = Exchange::new(hub, received);
            parties.insert(party.clone(), Busy { current: current.clone(), waiting: VecDeque::new() });
            hub.work.spawn(converse(hub.clone(), party, current));
        }
        Some(busy) if busy.waiting.len() >= MOST_WAITING => {
            let refusal = format!("This message was not read: the limit is {MOST_WAITING} waiting for an answer.");
            answer(hub, &received, refusal, |_| Ok(()));
        }
        Some(busy) => {
            // A reply that is out leaves only tidying up to wait for, which is not worth a word.
            if arrival == Arrival::Fresh && !busy.current.has_replied() && hub.channels.manner(&party.channel).is_live {
                if may_interrupt && busy.current.is_interruptible() && busy_mode(hub, &party) == BusyMode::Interrupt {
                    busy.current.cancel.cancel();
                } else {
                    let notice = "Queued: I will get to this after the message that I am answering.";
                    hub.outbox.post(Outbound::new(
                        &party.channel,
                        &received.message.route,
                        DeliveryKind::Notice,
                        notice,
                    ));
                }
            }
            hub.health.update(|report| report.inbox += 1);
            busy.waiting.push_back(received);
        }
    }
}

async fn converse(hub: Arc<Hub>, party: Party, first: Arc<Exchange>) {
    let mut next = Some(first);
    while let Some(exchange) = next {
        tokio::select! {
            _ = hub.work.spawn(exchange.clone().run()) => {}
            () = exchange.lingering() => {}
        }
        if exchange.is_postponed() {
            return;
        }
        next = hub.conversations.next(&hub, &party);
    }
}

pub fn busy_mode(hub: &Hub, party: &Party) -> BusyMode {
    let binding = hub.store().read(|view| view.get(BINDINGS, party.key(&hub.core))).ok().flatten();
    binding.and_then(|binding| binding.busy_mode).unwrap_or(hub.runtime.config().channel.busy_mode)
}

/// Answers a message without a turn: it leaves the inbox, `change` is made and the answer stored, in one commit.
pub fn answer(
    hub: &Arc<Hub>,
    received: &Received,
    text: impl Into<String>,
    change: impl FnOnce(&mut Tx<'_>) -> Result<()> + Send + 'static,
) {
    let (channel, route) = (received.channel.clone(), received.message.route.clone());
    let (message, key) =
        (Outbound::new(&channel, &route, DeliveryKind::Message, text), (hub.core.clone(), received.id.clone()));
    let owned = hub.clone();
    hub.work.spawn(async move {
        store_and_send(&owned, message, move |tx| tx.delete(INBOX, key).and_then(|_| change(tx))).await;
        owned.outbox.settle(&channel, &route);
    });
}
