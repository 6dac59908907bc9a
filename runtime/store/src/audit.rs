//! The audit: which component, for which sender, did or was denied what, to which target, in which turn.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::trace::clip;
use crate::{Order, Result, Table, Tx, View, id_floor, new_id};

/// By id, which is also by time.
pub(crate) const AUDIT: Table<AuditEntry> = Table::new("audit");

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
        }
    }

    pub(crate) fn clip(&mut self) {
        [&mut self.action, &mut self.target].into_iter().chain(&mut self.detail).for_each(clip);
    }
}

impl View<'_> {
    /// Visits the entries written at `since` or later, newest first, for as long as `visit` answers `true`.
    pub fn scan_audit(&self, since: Timestamp, visit: impl FnMut(AuditEntry) -> Result<bool>) -> Result<()> {
        self.scan_between(AUDIT, (id_floor("a", since), "b"), Order::Descending, visit)
    }
}

impl Tx<'_> {
    pub fn audit(&mut self, mut entry: AuditEntry) -> Result<()> {
        entry.clip();
        self.put(AUDIT, new_id("a"), &entry)
    }
}
