//! The Git history of the agents tree, and the evolve runs that propose changes to it.
//!
//! [`Revisions`] saves and lists. Every switch to other content, a promotion or a rollback, is a [`Proposal`] first.
#![forbid(unsafe_code)]

mod authority;
mod error;
mod gates;
mod git;
mod history;
mod proposal;
mod run;
mod secrets;
mod tree;

pub use authority::AuthorityChange;
pub use error::{Error, Result};
pub use gates::{Gate, located};
pub use git::{Revision, git_program, short};
pub use history::{Edits, Revisions};
pub use proposal::{Proposal, Review, TrialHome};
pub use run::Run;
pub use secrets::looks_secret;
pub use tree::{ChangeKind, FileChange};

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::secrets::{fill, mask};
}
