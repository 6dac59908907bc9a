//! Reminders: the runs that a sender asked for in a conversation, and that go back to it.
//!
//! They are records and not files of the core, because each is one sender's own, with their address and their words.

use std::path::PathBuf;

use demiurge_grants::flow::Marks;
use demiurge_surface::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Order, Result, Table, Tx, View};

/// By core, owner and id.
pub(crate) const REMINDERS: Table<Reminder> = Table::new("reminders");
/// By core, due time, owner and id: those that are enabled, so that finding what is due reads no others.
pub(crate) const QUEUE: Table<Queued> = Table::new("reminder_queue");
/// By core and id: the replies that wait for a chat to show them. The gateway owns the records.
pub(crate) const UNSEEN: Table<UnseenReply> = Table::new("unseen_reminders");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reminder {
    pub core: String,
    /// The sender, as `CHANNEL:ID`. Each has ids of their own.
    pub owner: String,
    pub id: String,
    pub prompt: String,
    pub due: Timestamp,
    /// The crontab expression of one that repeats.
    pub cron: Option<String>,
    pub enabled: bool,
    /// Those of the sessions that wrote it.
    pub marks: Marks,
    pub address: ReturnAddress,
}

/// How to get back to a conversation later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReturnAddress {
    Terminal {
        session: String,
        workspace: PathBuf,
    },
    /// Only the gateway reads this. It may hold a credential, such as a callback's address.
    Channel(serde_json::Value),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Queued {
    due: Timestamp,
    owner: String,
    id: String,
}

/// As much of such a record as it takes to delete it with its session.
#[derive(Serialize, Deserialize)]
pub(crate) struct UnseenReply {
    id: String,
    session: String,
}

impl Reminder {
    fn key(&self) -> (&str, &str, &str) {
        (&self.core, &self.owner, &self.id)
    }

    fn queue_key(&self) -> (&str, u64, &str, &str) {
        (&self.core, self.due.as_millisecond().try_into().unwrap_or(0), &self.owner, &self.id)
    }

    /// When it is next due after now, if it repeats.
    pub fn next(&self, zone: &TimeZone) -> Option<Timestamp> {
        let cron: Cron = self.cron.as_ref()?.parse().ok()?;
        Some(cron.next_after(&Timestamp::now().to_zoned_datetime(zone.clone()))?.timestamp())
    }
}

impl View<'_> {
    pub fn reminder(&self, core: &str, owner: &str, id: &str) -> Result<Option<Reminder>> {
        self.get(REMINDERS, (core, owner, id))
    }

    /// The reminders of one sender, or of all, with the next one first.
    pub fn reminders(&self, core: &str, owner: Option<&str>) -> Result<Vec<Reminder>> {
        let mut found = match owner {
            Some(owner) => self.all(REMINDERS, (core, owner))?,
            None => self.all(REMINDERS, core)?,
        };
        found.sort_by_key(|reminder| reminder.due);
        Ok(found)
    }

    /// Those of every core that repeat, or whose one time has not passed.
    pub(crate) fn reminders_to_come(&self) -> Result<Vec<Reminder>> {
        let (mut all, now) = (self.all(REMINDERS, ())?, Timestamp::now());
        all.retain(|reminder| reminder.cron.is_some() || reminder.due > now);
        Ok(all)
    }

    /// The enabled reminders that are due by this time, with the earliest first.
    pub fn reminders_due(&self, core: &str, by: Timestamp) -> Result<Vec<Reminder>> {
        let mut found = Vec::new();
        self.scan(QUEUE, core, Order::Ascending, |queued| {
            if queued.due <= by {
                found.extend(self.reminder(core, &queued.owner, &queued.id)?);
            }
            Ok(queued.due <= by)
        })?;
        Ok(found)
    }

    /// The reminder as it is now, unless it has been moved, disabled or deleted since this copy was read.
    pub fn still_due(&self, copy: &Reminder) -> Result<Option<Reminder>> {
        Ok(self.get(REMINDERS, copy.key())?.filter(|stored| stored.enabled && stored.due == copy.due))
    }
}

impl Tx<'_> {
    pub fn put_reminder(&mut self, reminder: &Reminder) -> Result<()> {
        self.delete_reminder(reminder)?;
        if reminder.enabled {
            let queued = Queued { due: reminder.due, owner: reminder.owner.clone(), id: reminder.id.clone() };
            self.put(QUEUE, reminder.queue_key(), &queued)?;
        }
        self.put(REMINDERS, reminder.key(), reminder)
    }

    /// Stores it, unless its owner has one of that id.
    pub(crate) fn add_reminder(&mut self, reminder: &Reminder) -> Result<()> {
        if self.get(REMINDERS, reminder.key())?.is_some() { Ok(()) } else { self.put_reminder(reminder) }
    }

    pub(crate) fn delete_unseen_replies(&mut self, core: &str, session: &str) -> Result<()> {
        for reply in self.all(UNSEEN, core)?.iter().filter(|reply| reply.session == session) {
            self.delete(UNSEEN, (core, &reply.id))?;
        }
        Ok(())
    }

    /// Deletes whatever is stored under this reminder's owner and id.
    pub fn delete_reminder(&mut self, reminder: &Reminder) -> Result<()> {
        if let Some(stored) = self.get(REMINDERS, reminder.key())? {
            self.delete(QUEUE, stored.queue_key())?;
            self.delete(REMINDERS, stored.key())?;
        }
        Ok(())
    }

    /// Takes a reminder's due time, and with it every other that has passed. It answers whether that was still to take.
    pub fn take_reminder(&mut self, copy: &Reminder, zone: &TimeZone) -> Result<bool> {
        let Some(reminder) = self.still_due(copy)? else { return Ok(false) };
        match reminder.next(zone) {
            Some(due) => self.put_reminder(&Reminder { due, ..reminder })?,
            None => self.delete_reminder(&reminder)?,
        }
        Ok(true)
    }
}
