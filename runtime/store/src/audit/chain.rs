//! The chain: each entry is stored as a line of JSON that names the hash of the one before, and ends in its own.
//!
//! An entry takes its place inside the commit that stores it, so the order is the same for all processes whatever
//! their clocks say. The hash is that of the stored bytes, so fields that are added later break no earlier entry.

use std::fmt::{self, Write};
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::AuditEntry;
use crate::id::micros;
use crate::table::{key_bytes, past_prefix, verified};
use crate::{Error, Key, Order, Result, Table, Tx, View};

/// By [`Place`].
pub(crate) const CHAINS: Table<AuditEntry> = Table::new("audit_chains");

/// The chain that the home adds to. Any other came with a backup: see [`View::chains_to_restore`].
pub(crate) const OWN: u64 = 0;
pub(crate) const WHOLE: RangeInclusive<u64> = 1..=u64::MAX - 1;

const BEFORE_HASH: &str = r#","hash":""#;
const AFTER_HASH: &str = r#""}"#;

/// The SHA-256 of an entry, which stands for all the entries before it too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AuditHash([u8; 32]);

impl AuditHash {
    /// What the first entry of a chain follows.
    pub(crate) fn of_nothing() -> Self {
        Self(Sha256::digest(b"").into())
    }

    /// `fields` is an entry's line up to its own hash, which is a JSON object that lacks its last brace.
    fn of(fields: &str) -> Self {
        Self(Sha256::new().chain_update(fields).chain_update("}").finalize().into())
    }
}

impl FromStr for AuditHash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim_start_matches('\u{feff}').trim(), &mut bytes)
            .map_err(|_| Error::Invalid("the hash of an entry is 64 hexadecimal digits".into()))?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for AuditHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for AuditHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for AuditHash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AuditHash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// An entry's key.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub chain: u64,
    pub seq: u64,
    /// The latest time of this entry and all before it, in microseconds. Unlike their own times it never goes back,
    /// so a search by time knows where it can stop.
    pub latest: u64,
}

impl Key for Place {
    fn write(&self, out: &mut Vec<u8>) {
        (self.chain, self.seq, self.latest).write(out);
    }
}

/// One stored entry.
pub(crate) struct Link<'a> {
    pub place: Place,
    pub line: &'a str,
    /// The hash that the line ends in.
    pub hash: AuditHash,
    fields: &'a str,
}

impl<'a> Link<'a> {
    fn read(key: &[u8], stored: &'a [u8]) -> Option<Self> {
        let ([chain, seq, latest], []) = key.as_chunks::<8>() else { return None };
        let [chain, seq, latest] = [*chain, *seq, *latest].map(u64::from_be_bytes);
        let line = str::from_utf8(verified(key, stored)?).ok()?;
        let (fields, hash) = line.strip_suffix(AFTER_HASH)?.rsplit_once(BEFORE_HASH)?;
        Some(Self { place: Place { chain, seq, latest }, line, hash: hash.parse().ok()?, fields })
    }

    pub fn matches_hash(&self) -> bool {
        AuditHash::of(self.fields) == self.hash
    }
}

impl View<'_> {
    /// Visits the entries of `chain` that have these numbers, for as long as `visit` answers `true`.
    pub(crate) fn scan_chain(
        &self,
        chain: u64,
        numbers: RangeInclusive<u64>,
        order: Order,
        mut visit: impl FnMut(Link<'_>) -> Result<bool>,
    ) -> Result<()> {
        let (start, end) = (key_bytes((chain, *numbers.start())), key_bytes((chain, numbers.end().saturating_add(1))));
        self.walk(CHAINS.name, &start, Some(&end), order, &mut |key, stored| {
            let damaged = || Error::damaged(self.path, "an entry of the audit was changed, and fails its checksum");
            visit(Link::read(key, stored).ok_or_else(damaged)?)
        })
    }

    /// The place and the hash of the last entry of `chain` among these numbers.
    pub(crate) fn last_link(&self, chain: u64, numbers: RangeInclusive<u64>) -> Result<Option<(Place, AuditHash)>> {
        let mut last = None;
        self.scan_chain(chain, numbers, Order::Descending, |link| {
            last = Some((link.place, link.hash));
            Ok(false)
        })?;
        Ok(last)
    }

    /// The home's own chain, even if that is empty, and then the restored ones.
    pub(crate) fn chains(&self) -> Result<Vec<u64>> {
        let (mut chains, mut last) = (Vec::new(), Some(OWN));
        while let Some(chain) = last.take() {
            chains.push(chain);
            let Some(past) = past_prefix(&key_bytes(chain)) else { break };
            self.walk(CHAINS.name, &past, None, Order::Ascending, &mut |key, _| {
                last = key.first_chunk().copied().map(u64::from_be_bytes);
                Ok(false)
            })?;
        }
        Ok(chains)
    }

    pub(crate) fn entry(&self, link: &Link<'_>) -> Result<AuditEntry> {
        serde_json::from_str(link.line).map_err(|error| {
            Error::damaged(self.path, format!("entry {} of the audit is unreadable: {error}", link.place.seq))
        })
    }

    /// Where the chains of `backup` go in this store. A chain that shares its entries with one of ours is the same
    /// chain, and adds only what is newer. Any other is kept whole beside ours, so that the heads of both still verify.
    pub(crate) fn chains_to_restore(&self, backup: &View<'_>) -> Result<Vec<Graft>> {
        let ours = self.chains()?;
        let (mut grafts, mut unused) = (Vec::<Graft>::new(), ours.last().unwrap_or(&OWN) + 1);
        'theirs: for from in backup.chains()? {
            let Some((their_last, _)) = backup.last_link(from, WHOLE)? else { continue };
            for &to in &ours {
                let after = self.last_link(to, WHOLE)?.map_or(0, |(place, _)| place.seq);
                let shared = after.min(their_last.seq);
                let hash = |view: &View<'_>, chain| {
                    view.last_link(chain, shared..=shared).map(|link| link.map(|(_, hash)| hash))
                };
                let our_hash = hash(self, to)?;
                let is_same = after == 0 || (our_hash.is_some() && our_hash == hash(backup, from)?);
                if is_same && grafts.iter().all(|graft| graft.to != to) {
                    grafts.push(Graft { from, to, after });
                    continue 'theirs;
                }
            }
            grafts.push(Graft { from, to: unused, after: 0 });
            unused += 1;
        }
        Ok(grafts)
    }
}

/// The entries of a backup's chain `from` that come after the number `after`, which belong in the chain `to`.
pub(crate) struct Graft {
    pub from: u64,
    pub to: u64,
    pub after: u64,
}

impl Tx<'_> {
    pub(crate) fn extend_chain(&mut self, chain: u64, entry: AuditEntry) -> Result<()> {
        let start = || (Place { chain, seq: 0, latest: 0 }, AuditHash::of_nothing());
        let (last, previous) = self.last_link(chain, WHOLE)?.unwrap_or_else(start);
        let place = Place { chain, seq: last.seq + 1, latest: last.latest.max(micros(entry.at)) };
        let mut line = ascii_json(&AuditEntry { seq: Some(place.seq), previous: Some(previous), hash: None, ..entry })?;
        line.pop();
        let hash = AuditHash::of(&line);
        _ = write!(line, "{BEFORE_HASH}{hash}{AFTER_HASH}");
        self.put_json(CHAINS, place, line.into_bytes())
    }

    /// Records in `chain` that its entries up to this one are about to be deleted. Without that record, a chain that
    /// lacks its beginning does not verify.
    pub(crate) fn announce_pruning(&mut self, chain: u64, through: u64, hash: AuditHash) -> Result<()> {
        let entry = AuditEntry::by_operator("audit.prune", hash.to_string())
            .with_detail(format!("retention deletes the entries up to number {through}"));
        self.extend_chain(chain, AuditEntry { pruned_through: Some(through), ..entry })
    }
}

/// In printable ASCII alone, a line passes through any terminal or log shipper with its bytes unchanged.
pub(super) fn ascii_json(entry: &AuditEntry) -> Result<String> {
    let json = serde_json::to_string(entry).map_err(|error| Error::Invalid(format!("cannot store this: {error}")))?;
    let mut ascii = String::with_capacity(json.len() + 96);
    for character in json.chars() {
        match character {
            ' '..='~' => ascii.push(character),
            _ => character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(ascii, "\\u{unit:04x}")),
        }
    }
    Ok(ascii)
}
