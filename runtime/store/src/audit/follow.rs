//! Reading the audit forwards, a few entries at a time, so that a slow reader keeps no snapshot of the store open.

use super::chain::{AuditHash, OWN, WHOLE, ascii_json};
use super::{AuditEntry, UNCHAINED};
use crate::{Error, Order, Result, View};

const BATCH: usize = 256;

/// How far a reader has come: through the entries from before the chain, and then along the home's own chain.
#[derive(Debug, Clone)]
pub struct AuditCursor(Position);

#[derive(Debug, Clone)]
enum Position {
    /// The next entry has this key or a later one.
    Unchained(Vec<u8>),
    BeforeChain,
    After {
        seq: u64,
        hash: AuditHash,
    },
}

/// An entry, with the very line that was hashed.
pub struct AuditLine {
    pub entry: AuditEntry,
    pub line: String,
}

impl AuditCursor {
    /// Before the oldest entry that is kept.
    pub fn start() -> Self {
        Self(Position::Unchained(Vec::new()))
    }
}

impl View<'_> {
    /// The cursor just after the entry with this hash, if the home's own chain has that entry or begins after it.
    pub fn audit_cursor(&self, after: AuditHash) -> Result<Option<AuditCursor>> {
        let mut found = (after == AuditHash::of_nothing()).then_some(0);
        self.scan_chain(OWN, WHOLE, Order::Descending, |link| {
            if link.hash == after {
                found = Some(link.place.seq);
            } else if self.entry(&link)?.previous == Some(after) {
                found = Some(link.place.seq - 1);
            }
            Ok(found.is_none())
        })?;
        Ok(found.map(|seq| AuditCursor(Position::After { seq, hash: after })))
    }

    /// The cursor before the newest `count` entries of the home's own chain.
    pub fn audit_tail(&self, count: u64) -> Result<AuditCursor> {
        let Some((last, _)) = self.last_link(OWN, WHOLE)? else { return Ok(AuditCursor(Position::BeforeChain)) };
        let before = self.last_link(OWN, 0..=last.seq.saturating_sub(count))?;
        Ok(AuditCursor(before.map_or(Position::BeforeChain, |(place, hash)| Position::After { seq: place.seq, hash })))
    }

    /// The next few entries, and none if there are no more yet. It moves the cursor past them.
    pub fn audit_after(&self, AuditCursor(position): &mut AuditCursor) -> Result<Vec<AuditLine>> {
        let mut lines = Vec::new();
        if let Position::Unchained(next) = position {
            self.walk(UNCHAINED.name, &next.clone(), None, Order::Ascending, &mut |key, stored| {
                let entry = self.decode(UNCHAINED, key, stored)?;
                lines.push(AuditLine { line: ascii_json(&entry)?, entry });
                *next = [key, &[0]].concat();
                Ok(lines.len() < BATCH)
            })?;
            if !lines.is_empty() {
                return Ok(lines);
            }
            *position = Position::BeforeChain;
        }
        let (seq, hash) = match *position {
            Position::After { seq, hash } => (seq, Some(hash)),
            _ => (0, None),
        };
        self.scan_chain(OWN, seq + 1..=*WHOLE.end(), Order::Ascending, |link| {
            lines.push(AuditLine { entry: self.entry(&link)?, line: link.line.into() });
            *position = Position::After { seq: link.place.seq, hash: link.hash };
            Ok(lines.len() < BATCH)
        })?;
        let continues_from = match lines.first() {
            Some(first) => first.entry.previous,
            None => Some(self.last_link(OWN, WHOLE)?.map_or_else(AuditHash::of_nothing, |(_, head)| head)),
        };
        if hash.is_some() && continues_from != hash {
            return Err(Error::Invalid(format!(
                "the audit no longer goes on from entry {seq}: the store was replaced, or retention has deleted \
                 entries that were not read yet"
            )));
        }
        Ok(lines)
    }
}
