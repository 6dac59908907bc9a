//! One turn at a time in a session, across processes.

use demiurge_grants::flow::Marks;
use jiff::Timestamp;

use crate::{Lock, OpenTurn, Result, Session, Store, Turn, View, check_session_id};

/// A session in which nobody else can run a turn, in any process, until this is dropped.
pub struct LockedSession {
    store: Store,
    lock: Lock,
    stored: Option<Session>,
    marks: Marks,
}

impl Store {
    /// Waits until the session is free, and mends its last turn if that was never finished.
    /// The session need not exist yet.
    pub async fn lock_session(&self, id: &str) -> Result<LockedSession> {
        check_session_id(id)?;
        let lock = self.lock(&lock_name(id)).await?;
        let mut found = self.read(|view| with_marks(view, id))?;
        if found.as_ref().is_some_and(|(session, _)| session.open_turn.is_some()) {
            let id = id.to_owned();
            found = self.write(move |tx| tx.mend(&id).and_then(|()| with_marks(tx, &id))).await?;
        }
        let (stored, marks) = found.unzip();
        Ok(LockedSession { store: self.clone(), lock, stored, marks: marks.unwrap_or_default() })
    }

    /// The session's lock, unless a turn is running in it.
    pub fn try_lock_session(&self, id: &str) -> Result<Option<Lock>> {
        self.try_lock(&lock_name(id))
    }
}

fn with_marks(view: &View<'_>, id: &str) -> Result<Option<(Session, Marks)>> {
    view.session(id)?.map(|session| view.marks(&session).map(|marks| (session, marks))).transpose()
}

fn lock_name(session: &str) -> String {
    format!("session:{session}")
}

impl LockedSession {
    /// The session, if it exists. Check its owner and core before beginning a turn.
    pub fn session(&self) -> Option<&Session> {
        self.stored.as_ref()
    }

    /// Begins `turn` in `session`, which is the stored one or a new one with the locked id.
    /// Nothing waits for the disk: the beginning is deferred.
    pub fn begin(self, mut session: Session, mut turn: Turn) -> OpenTurn {
        session.turns += 1;
        session.updated = Timestamp::now();
        session.open_turn = Some(turn.id.clone());
        turn.session.clone_from(&session.id);
        turn.core.clone_from(&session.core);
        turn.number = session.turns;
        turn.process = self.store.process().into();
        OpenTurn::new(self.store, self.lock, session, turn, self.marks)
    }
}
