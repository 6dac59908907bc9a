//! Sessions, state, tasks, queues and the audit, on redb.
//!
//! A [`Store`] is read through a [`View`] and changed through a [`Tx`]; each kind of record has a module that adds
//! its methods to those two. A turn goes [`Store::lock_session`], [`LockedSession::begin`], [`OpenTurn::finish`].
#![forbid(unsafe_code)]

mod artifacts;
mod audit;
mod copy;
mod error;
mod file;
mod folders;
mod guard;
mod id;
mod import;
mod locked_session;
mod locks;
mod marks;
mod messages;
mod models;
mod observer;
mod open_turn;
mod prune;
mod reminders;
pub mod schedule_log;
mod sessions;
mod state;
mod store;
mod table;
mod tasks;
mod trace;
mod turns;
mod tx;
mod usage;
mod view;
mod writer;

pub use artifacts::Artifact;
pub use audit::{AuditCursor, AuditEntry, AuditHash, AuditLine, Break, Chain, Verdict, Verified};
pub use error::{Error, Result};
pub use folders::TrustedFolder;
pub use guard::Panic;
pub use id::{check_session_id, id_floor, new_id};
pub use import::Import;
pub use locked_session::LockedSession;
pub use locks::Lock;
pub use marks::Voucher;
pub use messages::{Hit, Message, Role, Sent, Tail, ToolCall};
pub use models::{ModelPick, Outage};
pub use observer::{Observer, TurnObserver};
pub use open_turn::OpenTurn;
pub use prune::Pruned;
pub use reminders::{Reminder, ReturnAddress};
pub use sessions::{Session, SessionFilter, Summary, Todo};
pub use state::{Scope, StateLimits, StateOp, StatePath, change_in, find_in};
pub use store::Store;
pub use table::{Key, Table};
pub use tasks::{Task, TaskStatus};
pub use trace::{Activity, Event, Fragment};
pub use turns::{Turn, TurnStatus};
pub use tx::Tx;
pub use usage::{Tokens, Usage};
pub use view::{Order, View};

/// The format that this version writes. A new field with a default needs no new number; any other change does.
pub const FORMAT: u32 = 1;
