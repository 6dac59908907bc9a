//! Sessions that took place in another program.

use crate::{Message, Result, Session, Summary, Table, Tx, View};

/// By session: how many of its records have been read. It outlives the session, so that one which was deleted here
/// does not come back.
const IMPORTED: Table<usize> = Table::new("imported_sessions");

/// What is new of one such session.
pub struct Import {
    pub session: Session,
    /// Each names its turn, of which no other record is kept, as after retention has deleted a trace.
    pub messages: Vec<Message>,
    /// A summary's text, and the id of the last message that it covers.
    pub summary: Option<(String, String)>,
    /// How many of its records have been read, these included.
    pub records: usize,
}

impl View<'_> {
    /// The [`Import::records`] of the session's last import.
    pub fn imported(&self, session: &str) -> Result<Option<usize>> {
        self.get(IMPORTED, session)
    }
}

impl Tx<'_> {
    /// Adds the messages to the session, which is created if need be. The caller holds its lock.
    pub fn import(&mut self, import: Import) -> Result<()> {
        let Import { session: theirs, messages, summary, records } = import;
        let mut session = match self.session(&theirs.id)? {
            Some(ours) => Session { updated: ours.updated.max(theirs.updated), ..ours },
            None => theirs,
        };
        session.turns += messages.chunk_by(|a, b| a.turn == b.turn).count() as u64;
        for message in messages {
            let ends_summary = summary.as_ref().filter(|(_, last)| *last == message.id);
            self.append(&mut session, message)?;
            if let Some((text, _)) = ends_summary {
                self.set_summary(&session.id, &Summary { text: text.clone(), through: session.messages })?;
            }
        }
        self.put_session(&session)?;
        // Nothing says where its text came from.
        self.add_marks(&session.id, &demiurge_grants::flow::Marks::unknown())?;
        self.put(IMPORTED, &session.id, &records)
    }
}
