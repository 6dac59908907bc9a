//! Channels and the scheduler.
//!
//! A message is stored in the inbox before it is acknowledged. The commit that ends its turn takes it out and puts
//! the reply in the outbox, where it stays until the service has it. So a crash can repeat work, but loses none.
//!
//! The way through is `channels` → `inbox` → `conversation` → `exchange` → `outbox` → `channels`. Each module imports
//! only from the rows above its own:
//!
//! | Modules | Own |
//! | --- | --- |
//! | `message`, `context`, `markup`, `fired`, `records`, `commands`, `question`, `error` | Data, and reading and writing text |
//! | `capacity`, `health`, `http`, `hub` | What all tasks share |
//! | `inbox` | Accepting and storing |
//! | `channel`, `backoff`, `api`, `listener` | The trait, and the HTTP that channels share |
//! | `channels` | Each service |
//! | `outbox` | Storing and sending |
//! | `approvals`, `contents`, `exchange` | One message's turn |
//! | `conversation`, `scheduler` | When turns start |
//! | `receivers`, `gateway` | Starting, reloading and stopping |

mod api;
mod approvals;
mod backoff;
mod capacity;
mod channel;
mod channels;
mod commands;
mod contents;
mod context;
mod conversation;
mod error;
mod exchange;
mod fired;
mod gateway;
mod health;
pub mod http;
mod hub;
mod inbox;
mod listener;
mod markup;
mod message;
mod metrics;
mod outbox;
mod question;
mod receivers;
mod records;
mod scheduler;

pub use error::Error;
pub use gateway::Gateway;
pub use markup::code_block;
pub use records::bind_imported;
pub use scheduler::{Unseen, run_now};

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::channels::email::authenticity::vouches_for;
    pub use crate::channels::email::letter::inbound as read_mail;
    pub use crate::channels::matrix::html::render as for_matrix;
    pub use crate::channels::openai::request::parse as read_completion;
    pub use crate::channels::slack::mrkdwn::{read as from_slack, render as for_slack};
    pub use crate::channels::telegram::entities::render as for_telegram;
    pub use crate::markup::split;
}
