//! `demiurge audit --follow`.

use std::time::Duration;

use demiurge_store::{AuditCursor, AuditEntry};

use super::{DEFAULT_LIMIT, Query, show};
use crate::error::{CommandError, CommandResult};
use crate::records::Records;
use crate::ui::Ui;

/// Other processes write the store too, and nothing tells a reader when they have.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn run(
    ui: &Ui,
    records: &Records,
    query: &Query,
    is_wanted: impl Fn(&AuditEntry) -> bool,
) -> CommandResult {
    let mut cursor = start(ui, records, query)?;
    while !ui.is_output_closed() {
        // The read has ended before anything is printed, so a reader that stalls holds up nobody else.
        let mut batch = records.store.read(|view| view.audit_after(&mut cursor))?;
        if batch.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        batch.retain(|next| is_wanted(&next.entry));
        if ui.is_json() {
            batch.iter().for_each(|next| ui.json_line(&next.line));
        } else {
            show(ui, records, &batch.into_iter().map(|next| next.entry).collect::<Vec<_>>());
        }
    }
    Ok(())
}

/// A program gets everything unless it says where to start, and a person only the newest.
fn start(ui: &Ui, records: &Records, query: &Query) -> CommandResult<AuditCursor> {
    if let Some(after) = query.after {
        return records.store.read(|view| view.audit_cursor(after))?.ok_or_else(|| {
            CommandError::failed(format!("no entry has the hash {after}")).hint(
                "retention may have deleted it, or the audit was changed; without --after, all that is kept is shown",
            )
        });
    }
    match query.limit.or((!ui.is_json() && query.since.is_none()).then_some(DEFAULT_LIMIT)) {
        Some(limit) => Ok(records.store.read(|view| view.audit_tail(limit as u64))?),
        None => Ok(AuditCursor::start()),
    }
}
