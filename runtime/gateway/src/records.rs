//! What the gateway keeps in the store for its channels. Every key starts with the core's id.

use demiurge_store::{Result, Table, Tx};
use demiurge_surface::config::BusyMode;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::message::{FileSource, Inbound, InboundFile, Outbound};

/// Messages that are acknowledged and not yet answered, by id.
pub const INBOX: Table<Received> = Table::new("inbox");
/// Messages that are not yet sent, by id.
pub const OUTBOX: Table<Outbound> = Table::new("outbox");
/// When each message arrived, by channel and the service's id for it.
pub const SEEN: Table<Timestamp> = Table::new("seen");
/// By channel.
pub const CURSORS: Table<Cursor> = Table::new("cursors");
/// By channel: unfinished work that the service will not send again, such as an invitation to a room.
pub const PENDING: Table<serde_json::Value> = Table::new("pending");
/// By channel, conversation and sender.
pub const BINDINGS: Table<Binding> = Table::new("bindings");
/// By session: the conversation that it belongs to, where its background tasks are reported.
pub const ORIGINS: Table<Origin> = Table::new("origins");

/// Longer than any of the services goes on sending a message again.
const SEEN_FOR: SignedDuration = SignedDuration::from_hours(72);
/// What a file counts as before it has been fetched.
const USUAL_FILE: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Received {
    pub id: String,
    pub channel: String,
    pub message: Inbound,
    #[serde(default)]
    pub context: Context,
    /// Whether the host wrote it, to report background tasks that have ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_task_report: bool,
}

/// What is kept in memory of a message that waits. The rest is read from the store when its turn starts.
pub struct Ticket {
    /// Without its text, files, metadata and context.
    pub envelope: Received,
    /// About how many bytes those are.
    pub size: usize,
}

impl From<Received> for Ticket {
    fn from(mut envelope: Received) -> Self {
        use std::mem::take;
        let file_size = |file: InboundFile| match file.source {
            FileSource::Base64(data) => data.len(),
            FileSource::Remote(_) => USUAL_FILE,
        };
        let message = &mut envelope.message;
        let size = take(&mut message.text).len()
            + take(&mut message.files).into_iter().map(file_size).sum::<usize>()
            // Parsed JSON is several times as large as its text.
            + serde_json::Value::Object(take(&mut message.metadata)).to_string().len() * 4
            + take(&mut envelope.context).notes.iter().map(String::len).sum::<usize>();
        Self { envelope, size }
    }
}

/// How far a channel has read.
#[derive(Serialize, Deserialize)]
pub struct Cursor {
    /// The account or mailbox that the position is in. It means nothing in another.
    pub scope: String,
    pub position: String,
}

/// One person in one place. Each has their own session there, so that nobody continues another's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Party {
    pub channel: String,
    pub conversation: String,
    pub sender: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub session: Option<String>,
    /// What `/busy` chose.
    pub busy_mode: Option<BusyMode>,
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub channel: String,
    pub message: Inbound,
}

impl Received {
    pub fn party(&self) -> Party {
        let Inbound { conversation, sender, .. } = &self.message;
        Party { channel: self.channel.clone(), conversation: conversation.clone(), sender: sender.clone() }
    }

    /// Makes `session` the one that this message's sender continues in this place.
    pub fn bind(&self, tx: &mut Tx<'_>, core: &str, session: &str) -> Result<()> {
        let party = self.party();
        let binding = tx.get(BINDINGS, party.key(core))?.unwrap_or_default();
        if binding.session.as_deref() == Some(session) {
            return Ok(());
        }
        if let Some(earlier) = &binding.session {
            tx.delete(ORIGINS, (core, earlier))?;
        }
        tx.put(BINDINGS, party.key(core), &Binding { session: Some(session.to_owned()), ..binding })?;
        let mut message = Inbound {
            conversation: party.conversation,
            sender: party.sender,
            sender_name: self.message.sender_name.clone(),
            route: self.message.route.clone(),
            ..Inbound::default()
        };
        message.route.waiter = None;
        tx.put(ORIGINS, (core, session), &Origin { channel: party.channel, message })
    }
}

impl Party {
    pub fn key<'a>(&'a self, core: &'a str) -> (&'a str, &'a str, &'a str, &'a str) {
        (core, &self.channel, &self.conversation, &self.sender)
    }
}

/// Forgets the ids of messages that no service will send again.
pub fn prune(tx: &mut Tx<'_>, core: &str) -> Result<()> {
    let oldest = Timestamp::now() - SEEN_FOR;
    tx.delete_where(SEEN, core, usize::MAX, |arrived| *arrived < oldest).map(drop)
}

/// A write that changes nothing of use, to learn whether the store takes writes.
pub fn probe(tx: &mut Tx<'_>, core: &str) -> Result<()> {
    tx.put(SEEN, (core, "", "probe"), &Timestamp::now())
}
