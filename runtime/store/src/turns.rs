//! The record of each turn, and the mending of one that a crash left open.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::messages::close_tool_calls;
use crate::{Order, Result, Table, Tokens, Tx, View, new_id};

/// By id, which is also by time.
pub(crate) const TURNS: Table<Turn> = Table::new("turns");
/// Turn ids by `(session, id)`.
pub(crate) const BY_SESSION: Table<String> = Table::new("turns_by_session");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnStatus {
    Running,
    Completed,
    Failed,
    Cancelled,
    /// Its process ended first.
    Interrupted,
}

impl TurnStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: String,
    pub session: String,
    /// Its place in the session, from 1.
    pub number: u64,
    pub core: String,
    /// The revision of the agents tree that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The key of whoever it ran for.
    pub sender: String,
    /// The turn that started this one as a child agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub status: TurnStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<Timestamp>,
    /// The marks that the session had when the turn ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// How many times it called the model.
    #[serde(default)]
    pub steps: u32,
    #[serde(default)]
    pub tokens: Tokens,
    /// See [`crate::Store::process`].
    #[serde(default)]
    pub process: String,
}

impl Turn {
    /// A turn that starts now. [`crate::LockedSession::begin`] fills in its session, number and core.
    pub fn new(sender: impl Into<String>) -> Self {
        Self {
            id: new_id("turn"),
            session: String::new(),
            number: 0,
            core: String::new(),
            revision: None,
            sender: sender.into(),
            parent: None,
            status: TurnStatus::Running,
            error: None,
            started: Timestamp::now(),
            finished: None,
            marks: Vec::new(),
            steps: 0,
            tokens: Tokens::default(),
            process: String::new(),
        }
    }
}

impl View<'_> {
    pub fn turn(&self, id: &str) -> Result<Option<Turn>> {
        self.get(TURNS, id)?.map(|turn| self.as_it_stands(turn)).transpose()
    }

    /// Visits the turns of one session, or of all, by the time they began, for as long as `visit` answers `true`.
    pub fn scan_turns(
        &self,
        session: Option<&str>,
        order: Order,
        mut visit: impl FnMut(Turn) -> Result<bool>,
    ) -> Result<()> {
        match session {
            Some(session) => self.scan(BY_SESSION, session, order, |id| self.turn(&id)?.map_or(Ok(true), &mut visit)),
            None => self.scan(TURNS, (), order, |turn| visit(self.as_it_stands(turn)?)),
        }
    }

    /// A turn whose process has gone is interrupted, although that is written only when its session is next used.
    fn as_it_stands(&self, mut turn: Turn) -> Result<Turn> {
        if turn.status == TurnStatus::Running && !self.is_locked(&turn.process)? {
            turn.status = TurnStatus::Interrupted;
        }
        Ok(turn)
    }
}

impl Tx<'_> {
    /// Marks the session's open turn as interrupted and answers its open tool calls. The caller holds its lock.
    pub(crate) fn mend(&mut self, session: &str) -> Result<()> {
        let Some(mut session) = self.session(session)? else { return Ok(()) };
        let Some(id) = session.open_turn.take() else { return Ok(()) };
        let messages = self.last_messages_of(&session.id, &id)?;
        for result in close_tool_calls(&messages) {
            self.append(&mut session, result)?;
        }
        if let Some(turn) = self.get(TURNS, &id)? {
            self.put(TURNS, &id, &Turn { status: TurnStatus::Interrupted, ..turn })?;
        }
        self.put_session(&session)
    }

    pub(crate) fn delete_turns(&mut self, session: &str) -> Result<()> {
        self.all(BY_SESSION, session)?.iter().try_for_each(|id| self.delete_turn(session, id))
    }

    /// Deletes the turn's record and trace, but not its messages.
    pub(crate) fn delete_turn(&mut self, session: &str, id: &str) -> Result<()> {
        self.delete(TURNS, id)?;
        self.delete(BY_SESSION, (session, id))?;
        self.delete_all(crate::trace::EVENTS, id).map(drop)
    }
}
