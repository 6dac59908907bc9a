//! What happens to a stored message: it starts a turn, waits for one, or is a command that acts at once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use demiurge_agent::{Approval, DeliveryKind};
use demiurge_store::{Result, Tx};
use demiurge_surface::config::BusyMode;
use parking_lot::Mutex;

use crate::approvals::Approvals;
use crate::capacity::MOST_WAITING;
use crate::commands::{self, Input};
use crate::exchange::Exchange;
use crate::hub::Hub;
use crate::inbox::{Arrival, Dispatch};
use crate::message::{Outbound, Outgoing};
use crate::outbox::Outbox;
use crate::records::{BINDINGS, Binding, INBOX, Party, Received, Ticket};

pub struct Conversations {
    pub outbox: Arc<Outbox>,
    approvals: Arc<Approvals>,
    /// The parties that are being answered, one turn at a time each. An idle one costs no memory.
    busy: Mutex<HashMap<Party, Busy>>,
}

struct Busy {
    current: Arc<Exchange>,
    waiting: VecDeque<Ticket>,
}

impl Dispatch for Conversations {
    fn start(self: Arc<Self>, received: Received, arrival: Arrival) {
        match commands::parse(&received.message) {
            Input::YesOrNo(approval) if self.approvals.is_waiting_for(&received.party()) => {
                self.decide(&received, approval, None);
            }
            Input::Message if self.hub().is_cores_command(&received.message.text) => {
                self.enqueue(received, arrival, false)
            }
            Input::Message | Input::YesOrNo(_) => self.enqueue(received, arrival, true),
            Input::QualifiedYesOrNo => {
                // On a live channel, the turn is interrupted or its sender is told that the message is queued.
                let is_live = self.outbox.channels.features(&received.channel).is_live;
                if !is_live && self.approvals.is_waiting_for(&received.party()) {
                    self.notify(&received, "The approval is still waiting. Answer with `/approve` or `/deny`.");
                }
                self.enqueue(received, arrival, true);
            }
            Input::Queued(_) => self.enqueue(received, arrival, false),
            Input::Aside(_) => {
                self.hub().health.update(|report| report.inbox += 1);
                self.hub().work.spawn(self.exchange(received.into()).run(None));
            }
            Input::Decide { approval, code } => self.decide(&received, approval, code.as_deref()),
            Input::ListApprovals => self.list_approvals(&received),
            Input::Stop => self.stop(&received),
            Input::Busy(chosen) => self.set_busy_mode(&received, chosen),
            Input::Unusable(advice) => self.answer(&received, advice),
        }
    }

    fn waiting(&self, party: &Party) -> usize {
        self.busy.lock().get(party).map_or(0, |busy| busy.waiting.len())
    }

    fn send(&self, outgoing: Outgoing) {
        self.outbox.queue(outgoing);
    }
}

impl Conversations {
    pub fn new(outbox: Arc<Outbox>) -> Arc<Self> {
        Arc::new(Self { outbox, approvals: Arc::default(), busy: Mutex::default() })
    }

    /// Whether the party is being answered.
    pub fn is_busy(&self, party: &Party) -> bool {
        self.busy.lock().contains_key(party)
    }

    fn hub(&self) -> &Hub {
        &self.outbox.hub
    }

    fn exchange(&self, ticket: Ticket) -> Arc<Exchange> {
        Exchange::new(&self.outbox, &self.approvals, ticket)
    }

    fn enqueue(self: &Arc<Self>, received: Received, arrival: Arrival, may_interrupt: bool) {
        let ticket = Ticket::from(received);
        let (received, party) = (&ticket.envelope, ticket.envelope.party());
        let mut parties = self.busy.lock();
        if parties.get(&party).is_some_and(|busy| busy.waiting.len() >= MOST_WAITING) {
            let refusal = format!("This message was not read: the limit is {MOST_WAITING} waiting for an answer.");
            return self.answer(received, refusal);
        }
        self.hub().health.update(|report| report.inbox += 1);
        let Some(Busy { current, waiting }) = parties.get_mut(&party) else {
            let current = self.exchange(ticket);
            parties.insert(party.clone(), Busy { current: current.clone(), waiting: VecDeque::new() });
            self.hub().work.spawn(self.clone().converse(party, current));
            return;
        };
        let is_live = self.outbox.channels.features(&party.channel).is_live;
        // A turn that has replied is about to end, so it is neither interrupted nor worth a notice.
        if arrival == Arrival::Fresh && !current.has_replied() && is_live {
            if may_interrupt && current.is_interruptible() && self.busy_mode(&party) == BusyMode::Interrupt {
                current.cancel.cancel();
            } else {
                self.notify(received, "Queued: I will get to this after the message that I am answering.");
            }
        }
        waiting.push_back(ticket);
    }

    /// Answers the party's messages in order, until none is left.
    async fn converse(self: Arc<Self>, party: Party, mut exchange: Arc<Exchange>) {
        loop {
            exchange.clone().run_when_admitted().await;
            if exchange.is_postponed() {
                return;
            }
            let mut parties = self.busy.lock();
            let Some(busy) = parties.get_mut(&party) else { return };
            let Some(next) = busy.waiting.pop_front() else { return drop(parties.remove(&party)) };
            exchange = self.exchange(next);
            busy.current = exchange.clone();
        }
    }

    fn decide(&self, received: &Received, approval: Approval, code: Option<&str>) {
        let party = received.party();
        let is_operator = self.outbox.channels.is_operator(&party.channel, &party.sender);
        if !matches!(approval, Approval::Refused(_)) && !is_operator {
            return self.answer(received, "Only an operator can approve.");
        }
        let Some(question) = self.approvals.take(&party, code, !is_operator) else {
            return self.answer(received, "No such approval is waiting. `/approvals` lists those that are.");
        };
        let said = question.acknowledgement(&approval);
        tracing::info!(
            "{}: {} answered an approval for {}: {said}",
            party.channel,
            party.sender,
            question.party.sender
        );
        let own_turn =
            self.busy.lock().get(&party).filter(|_| question.party == party).map(|busy| busy.current.clone());
        match own_turn {
            Some(exchange) => {
                let key = (self.hub().core.clone(), received.id.clone());
                self.hub().store().defer(move |tx| tx.delete(INBOX, key).map(drop));
                self.notify(received, &with_unread_files(said.into(), received));
                exchange.replies.redirect(received.message.route.clone());
            }
            None => self.answer(received, said),
        }
        question.decide(approval);
    }

    fn list_approvals(&self, received: &Received) {
        if !self.outbox.channels.is_operator(&received.channel, &received.message.sender) {
            return self.answer(received, "Only an operator can list approvals.");
        }
        let open = self.approvals.open_on(&received.channel);
        self.answer(received, if open.is_empty() { "No approval is waiting.".into() } else { open.join("\n\n") });
    }

    /// Cancels the party's turn, and drops the messages that were waiting for it.
    fn stop(&self, received: &Received) {
        let dropped = self.busy.lock().get_mut(&received.party()).map(|busy| {
            busy.current.cancel.cancel();
            std::mem::take(&mut busy.waiting)
        });
        let Some(dropped) = dropped else { return self.answer(received, "Nothing is running.") };
        self.hub().health.update(|report| report.inbox -= dropped.len());
        dropped.iter().for_each(|waiting| self.outbox.settle(&waiting.envelope.message.route));
        let said = if dropped.is_empty() {
            "Stopped.".into()
        } else {
            format!("Stopped, and dropped {} more.", dropped.len())
        };
        let core = self.hub().core.clone();
        self.answer_with(received, said, move |tx| {
            dropped.iter().try_for_each(|one| tx.delete(INBOX, (&core, &one.envelope.id)).map(drop))
        });
    }

    fn busy_mode(&self, party: &Party) -> BusyMode {
        let hub = self.hub();
        let binding = hub.store().read(|view| view.get(BINDINGS, party.key(&hub.core))).ok().flatten();
        binding.and_then(|binding| binding.busy_mode).unwrap_or(hub.runtime.config().channel.busy_mode)
    }

    fn set_busy_mode(&self, received: &Received, chosen: Option<BusyMode>) {
        let (party, core) = (received.party(), self.hub().core.clone());
        let said = match chosen.unwrap_or_else(|| self.busy_mode(&party)) {
            BusyMode::Interrupt => "A new message interrupts the answer in progress.",
            BusyMode::Queue => "A new message waits for the answer in progress.",
        };
        self.answer_with(received, said, move |tx| {
            let binding = tx.get(BINDINGS, party.key(&core))?.unwrap_or_default();
            tx.put(BINDINGS, party.key(&core), &Binding { busy_mode: chosen.or(binding.busy_mode), ..binding })
        });
    }

    fn notify(&self, received: &Received, text: &str) {
        self.outbox.post(Outbound::new(&received.channel, &received.message.route, DeliveryKind::Notice, text));
    }

    fn answer(&self, received: &Received, text: impl Into<String>) {
        self.answer_with(received, text, |_| Ok(()));
    }

    /// Answers a message without a turn. One commit takes it out of the inbox, makes `change` and stores the answer.
    fn answer_with(
        &self,
        received: &Received,
        text: impl Into<String>,
        change: impl FnOnce(&mut Tx<'_>) -> Result<()> + Send + 'static,
    ) {
        let (outbox, route) = (self.outbox.clone(), received.message.route.clone());
        let message =
            Outbound::new(&received.channel, &route, DeliveryKind::Message, with_unread_files(text.into(), received));
        let key = (self.hub().core.clone(), received.id.clone());
        self.hub().work.spawn(async move {
            outbox.store_and_post(message, move |tx| tx.delete(INBOX, key).and_then(|_| change(tx))).await;
            outbox.settle(&route);
        });
    }
}

fn with_unread_files(answer: String, command: &Received) -> String {
    commands::unread_files(&command.message).into_iter().fold(answer, |answer, note| format!("{answer}\n\n{note}"))
}
