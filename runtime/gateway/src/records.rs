//! What the gateway keeps in the store for its channels. Every key starts with the core's id.

use demiurge_store::{Result, Session, Table, Tx, new_id};
use demiurge_surface::config::BusyMode;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::context::{Context, Incoming};
use crate::fired::Fired;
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
    /// Set if the host wrote it for one of the sender's reminders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reminder: Option<Box<Fired>>,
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
    /// Whether the session was imported, and so has no [`Origin`] until its next message.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_imported: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub channel: String,
    pub message: Inbound,
}

impl Received {
    pub fn new(channel: String, Incoming { message, context }: Incoming) -> Self {
        Self { id: new_id("in"), channel, message, context, is_task_report: false, reminder: None }
    }

    pub fn party(&self) -> Party {
        let Inbound { conversation, sender, .. } = &self.message;
        Party { channel: self.channel.clone(), conversation: conversation.clone(), sender: sender.clone() }
    }

    /// Makes `session` the one that this message's sender continues in this place.
    pub fn bind(&self, tx: &mut Tx<'_>, core: &str, session: &str) -> Result<()> {
        let party = self.party();
        let binding = tx.get(BINDINGS, party.key(core))?.unwrap_or_default();
        if binding.session.as_deref() == Some(session) && !binding.is_imported {
            return Ok(());
        }
        if let Some(earlier) = &binding.session {
            tx.delete(ORIGINS, (core, earlier))?;
        }
        tx.put(
            BINDINGS,
            party.key(core),
            &Binding { session: Some(session.to_owned()), is_imported: false, ..binding },
        )?;
        tx.put(ORIGINS, (core, session), &self.origin())
    }

    /// Who sent this and where, for a message that the host writes in their name later.
    pub fn origin(&self) -> Origin {
        let Party { channel, conversation, sender } = self.party();
        let (sender_name, mut route) = (self.message.sender_name.clone(), self.message.route.clone());
        route.waiter = None;
        Origin { channel, message: Inbound { conversation, sender, sender_name, route, ..Inbound::default() } }
    }
}

impl Party {
    pub fn key<'a>(&'a self, core: &'a str) -> (&'a str, &'a str, &'a str, &'a str) {
        (core, &self.channel, &self.conversation, &self.sender)
    }
}

/// Has the owner of an imported session go on with it in its conversation, unless they have begun another there.
pub fn bind_imported(tx: &mut Tx<'_>, session: &Session) -> Result<()> {
    let (Some((channel, sender)), Some(conversation)) = (session.owner.split_once(':'), &session.conversation) else {
        return Ok(());
    };
    let party = Party { channel: channel.into(), conversation: conversation.clone(), sender: sender.into() };
    let binding = tx.get(BINDINGS, party.key(&session.core))?.unwrap_or_default();
    if binding.session.is_some() {
        return Ok(());
    }
    tx.put(
        BINDINGS,
        party.key(&session.core),
        &Binding { session: Some(session.id.clone()), is_imported: true, ..binding },
    )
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
