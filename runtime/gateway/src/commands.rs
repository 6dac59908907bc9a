//! The commands that only a channel has. They act at once, also in the middle of a turn.

use std::sync::Arc;

use demiurge_agent::{Approval, COMMANDS, DeliveryKind};
use demiurge_surface::config::BusyMode;

use crate::channel::Manner;
use crate::conversation::{answer, busy_mode};
use crate::hub::Hub;
use crate::message::Outbound;
use crate::records::{BINDINGS, Binding, INBOX, Received};

/// Name, arguments and summary.
const OWN: [(&str, &str, &str); 6] = [
    ("stop", "", "Cancel the answer in progress and the messages behind it"),
    ("queue", " TEXT", "Send a message without interrupting"),
    ("busy", " [interrupt|queue]", "Choose what a message does during an answer"),
    ("approve", " [CODE] [session]", "Let a tool call run (operators)"),
    ("deny", " [CODE]", "Refuse a tool call"),
    ("approvals", "", "List the tool calls that are waiting (operators)"),
];

/// Shared commands that only report, and so need not wait for a turn to end.
const ASIDES: [&str; 7] = ["help", "status", "sessions", "tools", "skills", "skill", "tasks"];

pub enum Action {
    /// It was a command, and has been answered.
    Done,
    /// It runs beside any turn.
    Aside,
    /// It waits for its turn.
    Queue,
    /// It waits or interrupts, as `busy_mode` says.
    Converse,
}

/// Every command's name and summary, for a service that shows a menu.
pub fn menu() -> impl Iterator<Item = (&'static str, &'static str)> {
    let shared = COMMANDS.iter().map(|command| (command.name, command.summary));
    shared.chain(OWN.iter().map(|(name, _, summary)| (*name, *summary)))
}

/// What to add to the shared answer to `text`, if that was `/help`.
pub fn more_help(text: &str, manner: Manner) -> String {
    if text.split_whitespace().next() != Some("/help") {
        return String::new();
    }
    let lines: String =
        OWN.iter().map(|(name, arguments, summary)| format!("\n- `/{name}{arguments}` {summary}")).collect();
    let prefix = if manner.command_prefix == '!' {
        "\n\nIf your app keeps `/` for itself, write `!help` and so on."
    } else {
        ""
    };
    lines + prefix
}

/// Carries out a command of ours. A shared one is left in its usual spelling, and other text as it is.
pub fn interpret(hub: &Arc<Hub>, received: &mut Received) -> Action {
    let text = received.message.text.clone();
    let (word, rest) = text.split_once(char::is_whitespace).map_or((&*text, ""), |(word, rest)| (word, rest.trim()));
    let word = word.to_lowercase();
    let Some(name) = word.strip_prefix(['/', '!']).filter(|name| menu().any(|(known, _)| known == *name)) else {
        let approval = match word.trim_end_matches(['.', '!']) {
            "yes" | "y" => Approval::Once,
            "no" | "n" => Approval::Refused,
            _ => return Action::Converse,
        };
        if !rest.is_empty() || !hub.approvals.is_waiting_for(&received.party()) {
            return Action::Converse;
        }
        decide(hub, received, approval, "");
        return Action::Done;
    };
    match name {
        "approve" => decide(hub, received, Approval::Once, rest),
        "deny" => decide(hub, received, Approval::Refused, rest),
        "approvals" => answer(hub, received, open_questions(hub, received), |_| Ok(())),
        "stop" => stop(hub, received),
        "busy" => busy(hub, received, rest),
        "queue" if rest.is_empty() => answer(hub, received, "Write the message after `/queue`.", |_| Ok(())),
        "queue" => {
            received.message.text = rest.to_owned();
            return Action::Queue;
        }
        shared => {
            received.message.text = format!("/{shared} {rest}").trim_end().to_owned();
            return if ASIDES.contains(&shared) { Action::Aside } else { Action::Queue };
        }
    }
    Action::Done
}

fn decide(hub: &Arc<Hub>, received: &Received, approval: Approval, arguments: &str) {
    // Only the first line counts: a mail has a signature below it.
    let arguments = arguments.lines().next().unwrap_or_default().to_lowercase();
    let (lasting, codes): (Vec<_>, Vec<_>) = arguments.split_whitespace().partition(|word| *word == "session");
    let party = received.party();
    let is_operator = hub.channels.is_operator(&party.channel, &party.sender);
    if approval != Approval::Refused && !is_operator {
        return answer(hub, received, "Only an operator can approve.", |_| Ok(()));
    }
    let Some(question) = hub.approvals.take(&party, codes.first().copied(), !is_operator) else {
        return answer(hub, received, "No such approval is waiting. `/approvals` lists those that are.", |_| Ok(()));
    };
    let (approval, said) = match approval {
        Approval::Refused => (approval, "Denied."),
        _ => (if lasting.is_empty() { Approval::Once } else { Approval::Session }, "Approved."),
    };
    tracing::info!("{}: {} answered an approval for {}: {said}", party.channel, party.sender, question.party.sender);
    match hub.conversations.current(&party).filter(|_| question.party == party) {
        Some(exchange) => {
            let (route, key) = (&received.message.route, (hub.core.clone(), received.id.clone()));
            hub.store().defer(move |tx| tx.delete(INBOX, key).map(drop));
            hub.outbox.post(Outbound::new(&party.channel, route, DeliveryKind::Notice, said));
            exchange.courier.redirect(route.clone());
        }
        None => answer(hub, received, said, |_| Ok(())),
    }
    question.decide(approval);
}

fn open_questions(hub: &Hub, received: &Received) -> String {
    if !hub.channels.is_operator(&received.channel, &received.message.sender) {
        return "Only an operator can list approvals.".into();
    }
    let open = hub.approvals.open_on(&received.channel);
    if open.is_empty() { "No approval is waiting.".into() } else { open.join("\n\n") }
}

fn stop(hub: &Arc<Hub>, received: &Received) {
    let Some(dropped) = hub.conversations.stop(&received.party()) else {
        return answer(hub, received, "Nothing is running.", |_| Ok(()));
    };
    hub.health.update(|report| report.inbox -= dropped.len());
    dropped.iter().for_each(|waiting| hub.outbox.settle(&waiting.channel, &waiting.message.route));
    let said =
        if dropped.is_empty() { "Stopped.".into() } else { format!("Stopped, and dropped {} more.", dropped.len()) };
    let core = hub.core.clone();
    answer(hub, received, said, move |tx| {
        dropped.iter().try_for_each(|one| tx.delete(INBOX, (&core, &one.id)).map(drop))
    });
}

fn busy(hub: &Arc<Hub>, received: &Received, argument: &str) {
    let (party, core) = (received.party(), hub.core.clone());
    let chosen = match argument.to_lowercase().as_str() {
        "" => None,
        "interrupt" => Some(BusyMode::Interrupt),
        "queue" => Some(BusyMode::Queue),
        _ => return answer(hub, received, "Write `/busy interrupt` or `/busy queue`.", |_| Ok(())),
    };
    let said = match chosen.unwrap_or_else(|| busy_mode(hub, &party)) {
        BusyMode::Interrupt => "A new message interrupts the answer in progress.",
        BusyMode::Queue => "A new message waits for the answer in progress.",
    };
    answer(hub, received, said, move |tx| {
        let binding = tx.get(BINDINGS, party.key(&core))?.unwrap_or_default();
        tx.put(BINDINGS, party.key(&core), &Binding { busy_mode: chosen.or(binding.busy_mode), ..binding })
    });
}
