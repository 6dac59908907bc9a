//! `/undo` and `/diff`: what the file tools have changed in this session.

use std::fmt::Write;
use std::path::Path;

use demiurge_store::Verdict;
use demiurge_tools::journal::{self, Difference, Journal, Undone};
use demiurge_tools::text::{bounded, fenced};

use super::{Invocation, Outcome, inline};
use crate::error::Error;

/// Of all the diffs together. The files that come after that are only named.
const MOST_DIFF_CHARS: usize = 60_000;
const LONGEST_NAME: usize = 200;

pub(super) async fn undo(call: Invocation<'_>) -> Outcome {
    let (store, session) = (call.runtime.store(), call.at.session.clone());
    if !call.args.is_empty() {
        return Err(Error::Refused("it takes no words; use it again to go back another turn".into()));
    }
    let _idle = call.at.cancel.run_until_cancelled(store.lock_session(&session)).await.ok_or(Error::Cancelled)??;
    let undone = with_journal(call, |journal| journal.undo()).await?;
    if undone.is_empty() {
        return Ok("There is no edit by write_file or patch to undo in this session.".into());
    }
    let mut lines: Vec<String> = undone.iter().map(line).collect();
    let changed: Vec<&str> =
        undone.iter().filter(|file| file.outcome.has_changed_file()).map(|file| file.name.as_str()).collect();
    changed.iter().for_each(|name| call.audit("undo", name, Verdict::Allowed));
    if !changed.is_empty() {
        let news =
            format!("[The user has undone your latest edits of {changed:?}. Read a file again before you change it.]");
        store.write(move |tx| tx.add_news(&session, news)).await?;
    }
    if undone.iter().any(|file| !file.outcome.is_whole()) {
        lines.push("\n`/diff` shows what is left. Another `/undo` goes on to the turn before.".into());
    }
    Ok(lines.join("\n").into())
}

fn line(Undone { name, outcome }: &Undone) -> String {
    let name = inline(name, LONGEST_NAME);
    match outcome {
        journal::Outcome::Restored => format!("- Restored {name}"),
        journal::Outcome::Removed => format!("- Removed {name}, which was new"),
        journal::Outcome::Changed => format!("- Left {name} alone, because it has changed since"),
        journal::Outcome::Partly => {
            format!("- Restored {name} only in part, because something else changed it between the turn's edits")
        }
        journal::Outcome::Failed(cause) => format!("- Could not restore {name}: {}", inline(cause, 300)),
    }
}

pub(super) async fn diff(call: Invocation<'_>) -> Outcome {
    let wanted = call.args.trim_matches(['`', '"', '\'']).trim_start_matches('@').trim_start_matches("./").to_owned();
    let text = with_journal(call, move |journal| {
        let is_wanted = |name: &Path| wanted == "." || name.starts_with(&wanted);
        Ok(journal.differences(is_wanted)?.fold(String::new(), show))
    })
    .await?;
    Ok(match (text.trim(), call.args) {
        ("", "") => "write_file and patch have changed nothing in this session.".into(),
        ("", _) => "write_file and patch have changed nothing there; `/diff` alone shows every file.".into(),
        (text, _) => text.into(),
    })
}

fn show(mut text: String, Difference { name, diff, is_overtaken }: Difference) -> String {
    let (name, room) = (inline(&name, LONGEST_NAME), MOST_DIFF_CHARS.saturating_sub(text.len()));
    _ = match diff.as_deref() {
        None => {
            writeln!(text, "{name} was edited. It is not shown, since it may hold credentials or its copy is gone.\n")
        }
        Some("") => writeln!(text, "{name} was created, and is empty.\n"),
        Some(_) if room == 0 => writeln!(text, "{name} was edited too; `/diff PATH` shows it.\n"),
        Some(diff) => writeln!(text, "{}\n", fenced("diff", &bounded(diff, room))),
    };
    if is_overtaken {
        _ = writeln!(text, "Something else changed {name} after that.\n");
    }
    text
}

async fn with_journal<T: Send + 'static>(
    call: Invocation<'_>,
    work: impl FnOnce(&Journal) -> std::io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    demiurge_store::check_session_id(&call.at.session)?;
    let journal = Journal::of(call.runtime.home(), &call.at.session);
    let done = tokio::task::spawn_blocking(move || work(&journal)).await.unwrap_or_else(|stopped| Err(stopped.into()));
    done.map_err(|error| Error::Refused(format!("the record of the session's edits cannot be used: {error}")))
}
