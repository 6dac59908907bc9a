//! Checking every chain from its first entry to its last, one entry in memory at a time.

use jiff::Timestamp;
use serde::Serialize;

use super::chain::{AuditHash, Link, OWN, WHOLE};
use super::{AuditEntry, UNCHAINED};
use crate::id::micros;
use crate::{Error, Order, Result, View};

/// An audit whose chains are all whole.
#[derive(Debug, Serialize)]
pub struct Verified {
    #[serde(flatten)]
    pub own: Chain,
    /// The chains that came with backups of other homes.
    pub restored: Vec<Chain>,
    /// How many entries are from before the audit was chained.
    pub unchained: u64,
}

#[derive(Debug, Serialize)]
pub struct Chain {
    pub head: AuditHash,
    pub entries: u64,
    /// How many entries retention has deleted from its beginning.
    pub pruned: u64,
    /// The time of its first entry.
    pub since: Option<Timestamp>,
    /// The number of the entry whose hash is the head that was asked about.
    pub given_head: Option<u64>,
}

/// How an entry breaks its chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("it does not match its hash, so it was changed")]
    Changed,
    #[error("it does not follow the entry before it, so one was changed, removed or put in")]
    Detached,
    #[error("it is not stored under its own number and time, so it was moved")]
    Moved,
    #[error("the entries before it are gone, and no entry records that retention deleted them")]
    CutOff,
}

impl View<'_> {
    /// Fails with [`Error::BrokenAudit`] at the first entry that breaks a chain. Each chain says whether it holds `head`.
    pub fn verify_audit(&self, head: Option<AuditHash>) -> Result<Verified> {
        let own = self.verify_chain(OWN, head)?;
        let restored =
            self.chains()?[1..].iter().map(|chain| self.verify_chain(*chain, head)).collect::<Result<_>>()?;
        let mut unchained = 0;
        self.scan(UNCHAINED, (), Order::Ascending, |_| {
            unchained += 1;
            Ok(true)
        })?;
        Ok(Verified { own, restored, unchained })
    }

    fn verify_chain(&self, number: u64, wanted: Option<AuditHash>) -> Result<Chain> {
        let broken = |seq, how| Error::BrokenAudit { seq, is_restored: number != OWN, how };
        let head = AuditHash::of_nothing();
        let chain = Chain { head, entries: 0, pruned: 0, since: None, given_head: (wanted == Some(head)).then_some(0) };
        let mut walk = Walk { chain, wanted, latest: 0, announced: 0 };
        self.scan_chain(number, 0..=*WHOLE.end(), Order::Ascending, |link| {
            walk.step(&link, &self.entry(&link)?).map_err(|how| broken(link.place.seq, how))?;
            Ok(true)
        })?;
        if walk.chain.pruned > walk.announced {
            return Err(broken(walk.chain.pruned + 1, Break::CutOff));
        }
        Ok(walk.chain)
    }
}

/// A chain as far as it has been checked.
struct Walk {
    chain: Chain,
    wanted: Option<AuditHash>,
    latest: u64,
    /// The last entry that the chain itself says retention has deleted.
    announced: u64,
}

impl Walk {
    fn step(&mut self, link: &Link<'_>, entry: &AuditEntry) -> Result<(), Break> {
        let (seq, Some(previous)) = (link.place.seq, entry.previous) else { return Err(Break::Detached) };
        if !link.matches_hash() {
            return Err(Break::Changed);
        }
        // An earlier time in the key would hide entries from a search by time.
        if entry.seq != Some(seq) || link.place.latest < self.latest.max(micros(entry.at)) {
            return Err(Break::Moved);
        }
        if self.chain.entries == 0 {
            self.chain.since = Some(entry.at);
            if seq > 1 {
                self.chain.pruned = seq - 1;
                self.reach(seq - 1, previous);
            }
        }
        if previous != self.chain.head || seq != self.chain.pruned + self.chain.entries + 1 {
            return Err(Break::Detached);
        }
        self.chain.entries += 1;
        self.latest = link.place.latest;
        self.announced = self.announced.max(entry.pruned_through.unwrap_or(0));
        self.reach(seq, link.hash);
        Ok(())
    }

    fn reach(&mut self, seq: u64, hash: AuditHash) {
        self.chain.head = hash;
        if self.wanted == Some(hash) {
            self.chain.given_head = Some(seq);
        }
    }
}
