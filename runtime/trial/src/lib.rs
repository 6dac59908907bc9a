//! Trying one slot or tool without a turn: it runs in the real sandbox, in a scratch copy of its core, against a
//! script. Its cases are checked here, and the grants that it uses are set beside those that it declares.
#![forbid(unsafe_code)]

mod case;
mod incremental;
mod narrow;
mod pattern;
mod record;
mod repository;
mod stage;
mod suite;

use std::io;

use demiurge_surface::{Fault, Faults};

pub use case::{CASES_FILE, Case, Cases};
pub use demiurge_ctx::Given;
pub use incremental::{IncrementalBuild, has_cases};
pub use narrow::{GrantUse, Verdict};
pub use pattern::Mismatch;
pub use record::{Field, Record};
pub use repository::{Source, Sources};
pub use stage::{Reach, Stage};
pub use suite::{CaseReport, Fix, SuiteReport};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Faults(#[from] Faults),
    #[error("cannot prepare the scratch copy of the core: {0}")]
    Scratch(#[from] io::Error),
    #[error(transparent)]
    Package(#[from] demiurge_packages::Error),
    #[error("{0}")]
    Given(String),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Faults(fault.into())
    }
}
