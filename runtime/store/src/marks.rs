//! What is kept of where text came from: a session's marks, what vouches in it, and the marks of what the model wrote.

use demiurge_grants::flow::Marks;
use serde::{Deserialize, Serialize};

use crate::{Order, Result, Session, Table, Tx, View, new_id};

const MARKS: Table<Marks> = Table::new("marks");
/// By `(session, id)`, which is also by time.
const VOUCHERS: Table<Voucher> = Table::new("vouchers");
/// By `(core, digest)`: the marks of the session that wrote a skill or a schedule's prompt.
const WRITERS: Table<Marks> = Table::new("writers");
/// By `(session, package)`: whether the operator has let the package into the private session.
const ADMISSIONS: Table<bool> = Table::new("admissions");

/// How far back a recipient is looked for, so that the search does not grow with the history.
const MOST_VOUCHERS: usize = 500;
const MOST_VOUCHER_BYTES: usize = 256 << 10;

/// Something by which the operator has named recipients.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voucher {
    Typed(String),
    /// The recipients and links of a call that they said yes to.
    Approved(Vec<String>),
}

/// A session that has messages and no record of its marks is from before they were kept.
fn unrecorded(session: &Session) -> Marks {
    if session.messages > 0 { Marks::unknown() } else { Marks::default() }
}

impl View<'_> {
    pub fn marks(&self, session: &Session) -> Result<Marks> {
        Ok(self.get(MARKS, &session.id)?.unwrap_or_else(|| unrecorded(session)))
    }

    /// The session's latest vouchers, newest first.
    pub fn vouchers(&self, session: &str) -> Result<Vec<Voucher>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        self.scan(VOUCHERS, session, Order::Descending, |voucher| {
            bytes += match &voucher {
                Voucher::Typed(text) => text.len(),
                Voucher::Approved(values) => values.iter().map(String::len).sum(),
            };
            found.push(voucher);
            Ok(found.len() < MOST_VOUCHERS && bytes < MOST_VOUCHER_BYTES)
        })?;
        Ok(found)
    }

    pub fn admission(&self, session: &str, package: &str) -> Result<Option<bool>> {
        self.get(ADMISSIONS, (session, package))
    }

    /// The marks of whoever wrote the text with this digest, unless that was the operator.
    pub fn writer(&self, core: &str, digest: &str) -> Result<Option<Marks>> {
        self.get(WRITERS, (core, digest))
    }
}

impl Tx<'_> {
    pub fn add_marks(&mut self, session: &str, more: &Marks) -> Result<()> {
        let marks = match self.get(MARKS, session)? {
            Some(marks) => marks,
            None => self.session(session)?.as_ref().map(unrecorded).unwrap_or_default(),
        };
        self.put(MARKS, session, &marks.with(more))
    }

    pub fn add_voucher(&mut self, session: &str, voucher: &Voucher) -> Result<()> {
        self.put(VOUCHERS, (session, new_id("voucher")), voucher)
    }

    pub fn set_admission(&mut self, session: &str, package: &str, is_admitted: bool) -> Result<()> {
        self.put(ADMISSIONS, (session, package), &is_admitted)
    }

    pub fn add_writer(&mut self, core: &str, digest: &str, marks: &Marks) -> Result<()> {
        let marks = self.writer(core, digest)?.unwrap_or_default().with(marks);
        self.put(WRITERS, (core, digest), &marks)
    }

    pub(crate) fn delete_marks(&mut self, session: &str) -> Result<()> {
        self.delete(MARKS, session)?;
        self.delete_all(ADMISSIONS, session)?;
        self.delete_all(VOUCHERS, session).map(drop)
    }
}
