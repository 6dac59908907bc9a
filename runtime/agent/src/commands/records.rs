//! `/trace`, `/events` and `/packages`: what a session's turns did, and what is installed.

use demiurge_store::{Activity, Event, Order, Turn};
use demiurge_surface::consent::Ledger;

use super::{Invocation, Outcome, inline};
use crate::error::Error;

const LISTED: usize = 20;
const MOST_LISTED: usize = 100;
/// How far back `/events` looks for events of a rare type.
const SEARCHED_TURNS: usize = 200;
const TYPES: [&str; 7] = ["slot", "model", "tool", "child", "delivery", "denial", "note"];

pub(super) async fn trace(call: Invocation<'_>) -> Outcome {
    let (store, sender) = (call.runtime.store(), &call.at.sender);
    let turn = match call.args.trim_matches('`') {
        "" | "last" => latest_turns(call, 1)?.pop(),
        id => store.read(|view| view.turn(id))?.filter(|turn| sender.is_local() || turn.sender == sender.key()),
    };
    let turn = turn.ok_or_else(|| Error::Refused("you have no such turn".into()))?;
    let events = store.read(|view| view.events(&turn.id))?;
    let mut lines = vec![format!("`{}`: {}, {} tokens\n", turn.id, turn.status.as_str(), turn.tokens.total())];
    lines.extend(events.iter().take(MOST_LISTED).map(|event| describe(event).1));
    if events.len() > MOST_LISTED {
        lines.push(format!("- and {} more, which `demiurge trace` shows", events.len() - MOST_LISTED));
    }
    lines.extend(turn.error.map(|error| format!("\nIt failed: {}", inline(&error, 600))));
    Ok(lines.join("\n").into())
}

pub(super) async fn events(call: Invocation<'_>) -> Outcome {
    let (mut wanted, mut count) = (None, LISTED);
    for word in call.args.split_whitespace() {
        match (word.parse(), TYPES.into_iter().find(|name| name.eq_ignore_ascii_case(word))) {
            (Ok(given @ 1..=MOST_LISTED), _) => count = given,
            (_, Some(name)) => wanted = Some(name),
            _ => {
                let usage = format!("give a count from 1 to {MOST_LISTED}, or one of the types {}", TYPES.join(", "));
                return Err(Error::Refused(usage));
            }
        }
    }
    let mut lines = Vec::new();
    for turn in latest_turns(call, SEARCHED_TURNS)? {
        if lines.len() < count {
            let events = call.runtime.store().read(|view| view.events(&turn.id))?;
            let found =
                events.iter().rev().map(describe).filter(|(kind, _)| wanted.is_none_or(|wanted| wanted == *kind));
            lines.extend(found.take(count - lines.len()).map(|(_, line)| line));
        }
    }
    lines.reverse();
    Ok(if lines.is_empty() { "This session has no such events.".into() } else { lines.join("\n").into() })
}

pub(super) async fn packages(call: Invocation<'_>) -> Outcome {
    if !call.args.is_empty() {
        return Err(Error::Refused(
            "packages are changed with `demiurge package`, which shows what each can do".into(),
        ));
    }
    let ledger = Ledger::load(call.runtime.home().root()).map_err(|error| Error::Refused(error.to_string()))?;
    let installed = ledger.packages.iter().filter(|record| record.package.core == call.at.core.id);
    let lines: Vec<_> = installed.map(|record| format!("- {}", inline(&record.package.to_string(), 200))).collect();
    Ok(if lines.is_empty() { "This core has no packages.".into() } else { lines.join("\n").into() })
}

/// The latest first.
pub(super) fn latest_turns(call: Invocation<'_>, count: usize) -> Result<Vec<Turn>, Error> {
    let mut turns = Vec::new();
    call.runtime.store().read(|view| {
        view.scan_turns(Some(&call.at.session), Order::Descending, |turn| {
            turns.push(turn);
            Ok(turns.len() < count)
        })
    })?;
    Ok(turns)
}

/// An event's type, and a line on it.
fn describe(event: &Event) -> (&'static str, String) {
    let outcome = |error: &Option<String>| {
        error.as_deref().map_or("ok", |text| text.trim().lines().last().unwrap_or("failed")).to_owned()
    };
    let (kind, what, detail) = match &event.what {
        Activity::Slot { component, error, .. } => ("slot", component, outcome(error)),
        Activity::Model { model, error, .. } => ("model", model, outcome(error)),
        Activity::Tool { name, arguments, is_error, .. } => {
            ("tool", name, format!("{}{arguments}", if *is_error { "failed on " } else { "" }))
        }
        Activity::Child { core, error, .. } => ("child", core, outcome(error)),
        Activity::Delivery { kind, text, .. } => ("delivery", kind, text.clone()),
        Activity::Denial { component, action, target } => ("denial", component, format!("{action} {target}")),
        Activity::Note { text } => return ("note", format!("- note: {}", inline(text, 200))),
    };
    (kind, format!("- {kind} {} ({} ms): {}", inline(what, 80), event.micros / 1000, inline(&detail, 120)))
}
