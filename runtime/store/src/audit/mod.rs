//! The audit: which component, for which sender, did or was denied what, to which target, in which turn.

pub(crate) mod chain;
mod follow;
mod policy;
mod verify;

use demiurge_grants::Sender;
use demiurge_surface::{Home, Policy};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::chain::AuditHash;
use self::chain::{OWN, WHOLE};
pub use self::follow::{AuditCursor, AuditLine};
pub use self::verify::{Break, Chain, Verified};
use crate::id::micros;
use crate::trace::clip;
use crate::{Order, Result, Store, Table, Tx, View, id_floor};

/// The entries that versions without the chain wrote, by id, which is also by time.
pub(crate) const UNCHAINED: Table<AuditEntry> = Table::new("audit");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A grant or a standing policy covered it.
    Allowed,
    /// A person said yes.
    Approved,
    /// No grant covered it, or a guard or a policy forbade it.
    Denied,
    /// It needed a person's yes and did not get one.
    Refused,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Refused => "refused",
        }
    }

    pub fn is_stop(self) -> bool {
        matches!(self, Self::Denied | Self::Refused)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub core: String,
    pub session: Option<String>,
    pub turn: Option<String>,
    pub sender: String,
    /// A path in the core, such as `agent/input/hint`; `model`; or `operator` for a command.
    pub component: String,
    /// A capability, such as `network.fetch` or `tool.call:terminal`, or a command, such as `package.install`.
    pub action: String,
    /// The path, address, key or command line that it was aimed at. Never a secret.
    pub target: String,
    pub verdict: Verdict,
    /// Why, where that is not plain.
    #[serde(default)]
    pub detail: Option<String>,
    /// The marks that the session had at that moment.
    #[serde(default)]
    pub marks: Vec<String>,
    /// For a request, the size of its address, headers and body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_sent: Option<u64>,
    /// For `audit.prune`, the number of the last entry that retention deletes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pruned_through: Option<u64>,
    /// Its number in the chain, the hash of the entry before it, and its own. The store sets these three.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<AuditHash>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<AuditHash>,
}

impl AuditEntry {
    /// [`crate::OpenTurn::audit`] fills in the core, session, turn, sender and marks.
    pub fn new(
        component: impl Into<String>,
        action: impl Into<String>,
        target: impl Into<String>,
        verdict: Verdict,
    ) -> Self {
        Self {
            at: Timestamp::now(),
            core: String::new(),
            session: None,
            turn: None,
            sender: String::new(),
            component: component.into(),
            action: action.into(),
            target: target.into(),
            verdict,
            detail: None,
            marks: Vec::new(),
            bytes_sent: None,
            pruned_through: None,
            seq: None,
            previous: None,
            hash: None,
        }
    }

    /// Something that the operator did by a command, such as `secret.set` to the name of a secret.
    pub fn by_operator(action: impl Into<String>, target: impl Into<String>) -> Self {
        Self { sender: Sender::local().key(), ..Self::new("operator", action, target, Verdict::Allowed) }
    }

    pub fn of_core(self, core: impl Into<String>) -> Self {
        Self { core: core.into(), ..self }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Gives it the id, session, core and sender of the turn in which it happened.
    pub fn place_in(&mut self, turn: &crate::Turn) {
        (self.turn, self.session) = (Some(turn.id.clone()), Some(turn.session.clone()));
        (self.core, self.sender) = (turn.core.clone(), turn.sender.clone());
    }

    /// The same act, which `cause` has stopped.
    pub fn denied(self, cause: impl ToString) -> Self {
        Self { verdict: Verdict::Denied, ..self.with_detail(cause.to_string()) }
    }

    /// Adds this to the audit of a home whose store the caller does not have open. It blocks until that is on disk.
    pub fn record(self, home: &Home) -> Result<()> {
        let store = Store::open(home.store_path())?;
        store.audit_policy(&Policy::load())?;
        store.write_blocking(|tx| tx.audit(self))
    }

    pub(crate) fn clip(&mut self) {
        [&mut self.action, &mut self.target].into_iter().chain(&mut self.detail).for_each(clip);
    }
}

impl View<'_> {
    /// Visits the entries from `since` on, for as long as `visit` answers `true`: those of the home's own chain, then
    /// those that came with backups, then those from before the chain, and of each the newest first.
    pub fn scan_audit(&self, since: Timestamp, mut visit: impl FnMut(AuditEntry) -> Result<bool>) -> Result<()> {
        let mut wants_more = true;
        for chain in self.chains()? {
            self.scan_chain(chain, WHOLE, Order::Descending, |link| {
                let entry = self.entry(&link)?;
                wants_more = entry.at < since || visit(entry)?;
                Ok(wants_more && link.place.latest >= micros(since))
            })?;
            if !wants_more {
                return Ok(());
            }
        }
        self.scan_between(UNCHAINED, (id_floor("a", since), "b"), Order::Descending, visit)
    }
}

impl Tx<'_> {
    pub fn audit(&mut self, mut entry: AuditEntry) -> Result<()> {
        entry.clip();
        self.extend_chain(OWN, entry)
    }
}
