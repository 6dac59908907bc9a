//! Sessions: who owns each, what it remembers besides its messages, and the lists of them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::id::micros;
use crate::{Error, Order, Result, Table, Tx, View, check_session_id};

const SESSIONS: Table<Session> = Table::new("sessions");
/// Session ids by `(updated, id)`, and by `(owner, updated, id)`.
const BY_TIME: Table<String> = Table::new("sessions_by_time");
const BY_OWNER: Table<String> = Table::new("sessions_by_owner");
// These are apart from the session because it is rewritten in every turn, and they are long.
const BOOTSTRAPS: Table<String> = Table::new("bootstraps");
const SUMMARIES: Table<Summary> = Table::new("summaries");
const TODOS: Table<Vec<Todo>> = Table::new("todos");
/// Where the gateway notes who began a session and where, by `(core, session)`.
const ORIGINS: Table<()> = Table::new("origins");

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub core: String,
    /// Who may read and resume it: the key of the sender who began it.
    pub owner: String,
    /// `cli`, `schedule` or a channel's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// The key of the conversation on that channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The session whose turn started this one as a child agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The start of its first message, unless something else was set.
    #[serde(default)]
    pub title: String,
    pub created: Timestamp,
    pub updated: Timestamp,
    #[serde(default)]
    pub turns: u64,
    /// How many messages it has, which is also the `seq` of the last.
    #[serde(default)]
    pub messages: u64,
    /// The turn that has begun and not finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_turn: Option<String>,
    /// What has happened between turns, which the model is told with the next message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub news: Vec<String>,
}

impl Session {
    pub fn new(id: impl Into<String>, core: impl Into<String>, owner: impl Into<String>) -> Self {
        let now = Timestamp::now();
        Self {
            id: id.into(),
            core: core.into(),
            owner: owner.into(),
            channel: None,
            conversation: None,
            parent: None,
            title: String::new(),
            created: now,
            updated: now,
            turns: 0,
            messages: 0,
            open_turn: None,
            news: Vec::new(),
        }
    }
}

/// What stands in for the older messages in a request. The messages themselves stay stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub text: String,
    /// The `seq` of the last message that it covers.
    pub through: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub text: String,
    pub done: bool,
}

/// Which sessions to list or search. The default is every one.
#[derive(Debug, Clone, Copy, Default)]
pub struct SessionFilter<'a> {
    pub owner: Option<&'a str>,
    pub core: Option<&'a str>,
    /// Leaves out the sessions of child agents.
    pub top_level: bool,
}

impl View<'_> {
    pub fn session(&self, id: &str) -> Result<Option<Session>> {
        self.get(SESSIONS, id)
    }

    /// The session, or [`Error::NotFound`].
    pub fn existing_session(&self, id: &str) -> Result<Session> {
        self.session(id)?.ok_or_else(|| Error::NotFound { what: "session", id: id.into() })
    }

    /// Up to `limit` sessions, the most recently used first.
    pub fn sessions(&self, filter: SessionFilter<'_>, limit: usize) -> Result<Vec<Session>> {
        let mut found = Vec::new();
        self.scan_sessions(filter, Order::Descending, |session| {
            found.push(session);
            Ok(found.len() < limit)
        })?;
        found.truncate(limit);
        Ok(found)
    }

    /// Visits sessions in the order of their last use, for as long as `visit` answers `true`.
    pub fn scan_sessions(
        &self,
        filter: SessionFilter<'_>,
        order: Order,
        mut visit: impl FnMut(Session) -> Result<bool>,
    ) -> Result<()> {
        let each = |id: String| {
            let session = self.existing_session(&id)?;
            let wanted =
                filter.core.is_none_or(|core| core == session.core) && !(filter.top_level && session.parent.is_some());
            if wanted { visit(session) } else { Ok(true) }
        };
        match filter.owner {
            Some(owner) => self.scan(BY_OWNER, owner, order, each),
            None => self.scan(BY_TIME, (), order, each),
        }
    }

    /// The session's bootstrap text, which may be empty; `None` until bootstrap has run.
    pub fn bootstrap(&self, session: &str) -> Result<Option<String>> {
        self.get(BOOTSTRAPS, session)
    }

    pub fn summary(&self, session: &str) -> Result<Option<Summary>> {
        self.get(SUMMARIES, session)
    }

    pub fn todos(&self, session: &str) -> Result<Vec<Todo>> {
        Ok(self.get(TODOS, session)?.unwrap_or_default())
    }
}

impl Tx<'_> {
    /// Adds to the session's [`Session::news`]. The caller holds its lock.
    pub fn add_news(&mut self, session: &str, news: String) -> Result<()> {
        let Some(mut session) = self.session(session)? else { return Ok(()) };
        session.news.push(news);
        self.put_session(&session)
    }

    /// Creates or replaces the session's record.
    pub fn put_session(&mut self, session: &Session) -> Result<()> {
        check_session_id(&session.id)?;
        let before = self.session(&session.id)?;
        if before.as_ref().is_none_or(|before| (before.updated, &before.owner) != (session.updated, &session.owner)) {
            if let Some(before) = before {
                self.unlist(&before)?;
            }
            self.put(BY_TIME, (micros(session.updated), &session.id), &session.id)?;
            self.put(BY_OWNER, (&session.owner, micros(session.updated), &session.id), &session.id)?;
        }
        self.put(SESSIONS, &session.id, session)
    }

    pub fn set_bootstrap(&mut self, session: &str, text: String) -> Result<()> {
        self.put(BOOTSTRAPS, session, &text)
    }

    pub fn set_summary(&mut self, session: &str, summary: &Summary) -> Result<()> {
        self.put(SUMMARIES, session, summary)
    }

    pub fn set_todos(&mut self, session: &str, todos: Vec<Todo>) -> Result<()> {
        self.put(TODOS, session, &todos)
    }

    /// Deletes the records that this module keeps of a session.
    pub(crate) fn delete_session_record(&mut self, id: &str) -> Result<()> {
        let session = self.existing_session(id)?;
        self.unlist(&session)?;
        self.delete(SESSIONS, id)?;
        self.delete(BOOTSTRAPS, id)?;
        self.delete(SUMMARIES, id)?;
        self.delete(TODOS, id)?;
        self.set_model_pick(id, None)?;
        self.delete_marks(id)?;
        self.delete_unseen_replies(&session.core, id)?;
        self.delete(ORIGINS, (&session.core, id)).map(drop)
    }

    fn unlist(&mut self, session: &Session) -> Result<()> {
        self.delete(BY_TIME, (micros(session.updated), &session.id))?;
        self.delete(BY_OWNER, (&session.owner, micros(session.updated), &session.id)).map(drop)
    }
}
