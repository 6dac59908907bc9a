//! Why a runtime could not be opened, or a turn or a command failed.

use demiurge_grants::Phase;
use demiurge_surface::policy::capped;
use demiurge_surface::{Fault, Faults, UnknownZone};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Faults(#[from] Faults),
    #[error(transparent)]
    Zone(#[from] UnknownZone),
    #[error(transparent)]
    Revisions(#[from] demiurge_revisions::Error),
    #[error(transparent)]
    Store(#[from] demiurge_store::Error),
    #[error(transparent)]
    Provider(#[from] demiurge_providers::Error),
    #[error("the {phase} slot {path} failed, and its failure_policy is hard\n{traceback}")]
    Slot { phase: Phase, path: String, traceback: String },
    #[error("/{name} failed\n{traceback}")]
    Command { name: String, traceback: String },
    #[error("no input slot added user text, so there is nothing to send to the model; {hint}")]
    NoUserText { hint: String },
    #[error(
        "{spent} tokens have been used today, which reaches the ceiling of {ceiling}; \
         wait until tomorrow, or raise limits.daily_tokens in config.yaml{cap}",
        cap = capped("daily_tokens")
    )]
    Ceiling { spent: u64, ceiling: u64 },
    #[error(
        "the package `{package}` has too little left of its daily budget of {tokens} tokens for this request; \
         wait until tomorrow, or set limits.package_budgets.{package} in config.yaml{cap}",
        cap = capped("package_daily_tokens")
    )]
    Budget { package: String, tokens: u64 },
    #[error("the model, or its provider's content filter, declined to answer; put the message another way")]
    Declined,
    #[error("the child agent `{core}` failed: {cause}")]
    Child { core: String, cause: String },
    #[error("no child agent was started: child agents {0}")]
    ChildLimit(String),
    /// What was asked cannot be done. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
    #[error("the turn was cancelled")]
    Cancelled,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Faults(Faults(vec![fault]))
    }
}

/// `; did you mean …?`, or nothing when no name is close.
pub(crate) fn suggestion<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    demiurge_grants::nearest(name, valid).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}
