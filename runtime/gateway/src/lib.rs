//! Channels and the scheduler.
//!
//! A message is stored in the inbox before it is acknowledged. The commit that ends its turn takes it out and puts
//! the reply in the outbox, where it stays until the service has it. So a crash can repeat work, but loses none.
#![forbid(unsafe_code)]

mod api;
mod approvals;
mod backoff;
mod channel;
mod channels;
mod commands;
mod contents;
mod context;
mod conversation;
mod courier;
mod exchange;
mod gateway;
mod health;
mod hub;
mod inbox;
mod listener;
mod markup;
mod message;
mod outbox;
mod receivers;
mod records;
mod registry;
mod scheduler;

pub use gateway::Gateway;
pub use scheduler::run_now;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a gateway for the core `{0}` is already running in this home; stop it first")]
    AlreadyRunning(String),
    #[error("the core `{0}` has nothing to run; enable a channel in its agent.yaml, or add a schedule")]
    NothingToRun(String),
    /// What a channel's settings lack.
    #[error("{0}")]
    Channel(String),
    #[error("cannot serve the health route on {address}: {source}")]
    Health { address: std::net::SocketAddr, source: std::io::Error },
    #[error("a run of the schedule `{0}` is in progress, and runs never overlap; try again when it has ended")]
    Overlap(String),
    #[error(transparent)]
    Store(#[from] demiurge_store::Error),
}

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::channels::email::authenticity::vouches_for;
    pub use crate::channels::email::letter::inbound as read_mail;
    pub use crate::channels::matrix::html::render as for_matrix;
    pub use crate::channels::slack::mrkdwn::{read as from_slack, render as for_slack};
    pub use crate::channels::telegram::entities::render as for_telegram;
    pub use crate::markup::split;
}
