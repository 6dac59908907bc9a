//! `/new`, `/sessions`, `/resume` and `/compact`. A sender reaches only the sessions that they began.

use std::fmt::Write;

use demiurge_store::{Session, SessionFilter};
use demiurge_tools::text::counted;

use super::{CommandReply, Invocation, Outcome, inline};
use crate::error::Error;
use crate::request::new_session_id;

const LISTED: usize = 10;
const MOST_LISTED: usize = 100;

/// The new session keeps nothing but what `/model` chose.
pub(super) async fn new(call: Invocation<'_>) -> Outcome {
    let session = new_session_id();
    if let Some(pick) = call.runtime.model_pick(&call.at.session)? {
        let session = session.clone();
        call.runtime.store().write(move |tx| tx.set_model_pick(&session, Some(&pick))).await?;
    }
    Ok(CommandReply { switch_to: Some(session), ..CommandReply::from("Started a new session.") })
}

pub(super) async fn list(call: Invocation<'_>) -> Outcome {
    let count = match call.args {
        "" => LISTED,
        count => count
            .parse()
            .ok()
            .filter(|count| (1..=MOST_LISTED).contains(count))
            .ok_or_else(|| Error::Refused(format!("give a count from 1 to {MOST_LISTED}, as in `/sessions 20`")))?,
    };
    listing(call, count)
}

fn listing(call: Invocation<'_>, count: usize) -> Outcome {
    let sessions = recent(call, count)?;
    if sessions.is_empty() {
        return Ok("There are no sessions yet.".into());
    }
    let mut text = String::new();
    for (session, number) in sessions.iter().zip(1..) {
        let when = session.updated.to_zoned_datetime(call.runtime.timezone().zone.clone()).strftime("%Y-%m-%d %H:%M");
        let current = if session.id == call.at.session { ", current" } else { "" };
        let turns = counted(session.turns, "turn", "turns");
        _ = writeln!(
            text,
            "{number}. {} ({when}, {turns}{current}) `{}`",
            inline(&session.title, 40),
            session.id.replace('`', "'")
        );
    }
    Ok(format!("{text}\nGo on with one by `/resume NUMBER`.").into())
}

pub(super) async fn resume(call: Invocation<'_>) -> Outcome {
    let wanted = call.args.trim_matches('`');
    if wanted.is_empty() {
        return listing(call, LISTED);
    }
    let sender = &call.at.sender;
    let named = call.runtime.store().read(|view| view.session(wanted))?;
    let found = match (named.filter(|session| sender.is_local() || session.owner == sender.key()), wanted.parse()) {
        (None, Ok(number @ 1..=MOST_LISTED)) => recent(call, number)?.into_iter().nth(number - 1),
        (named, _) => named,
    };
    // Another's session is refused in the same words as one that does not exist.
    let session = found.ok_or_else(|| Error::Refused("you have no such session; `/sessions` lists yours".into()))?;
    if session.core != call.at.core.id {
        return Err(Error::Refused(format!("that session belongs to the core `{}`", session.core)));
    }
    let text = format!("Resumed: {}", inline(&session.title, 60));
    Ok(CommandReply { switch_to: Some(session.id), ..CommandReply::from(text) })
}

pub(super) async fn compact(call: Invocation<'_>) -> Outcome {
    let compacting = call.runtime.compact(&call.at.core, &call.at.session, call.args, &call.at.front);
    Ok(match call.at.cancel.run_until_cancelled(compacting).await.ok_or(Error::Cancelled)?? {
        0 => "There is not enough history to summarize yet.".into(),
        count => format!("A summary now stands in for {count} older messages. They stay in the stored history.").into(),
    })
}

fn recent(call: Invocation<'_>, count: usize) -> Result<Vec<Session>, Error> {
    let owner = call.at.sender.key();
    let filter = SessionFilter { owner: Some(&owner), core: Some(&call.at.core.id), top_level: true };
    Ok(call.runtime.store().read(|view| view.sessions(filter, count))?)
}
