//! Why a package operation did not happen.

use demiurge_surface::consent::{ConsentError, SignatureError};
use demiurge_surface::{Fault, Faults};

use crate::text::inert;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whichever it is, nothing was changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A recipe, a manifest or a core is faulty.
    #[error(transparent)]
    Faults(#[from] Faults),
    #[error(transparent)]
    Record(#[from] ConsentError),
    #[error("the package's libraries cannot be installed: {0}")]
    Libraries(#[from] crate::wheels::Error),
    #[error(transparent)]
    Signature(#[from] SignatureError),
    /// What cannot be done, and each of the reasons on a line of its own.
    #[error("{}:{}", .0, listed(.1))]
    Several(&'static str, Vec<String>),
    /// The policy, or a signature that does not match, forbids it. The audit is told of these.
    #[error("{}", inert(.0))]
    Barred(String),
    /// As [`Self::Several`], where that is so for some of the reasons.
    #[error("{}:{}", .0, listed(.1))]
    SeveralBarred(&'static str, Vec<String>),
    /// What was asked for cannot be done. The message may quote a package, so it is kept to one inert line.
    #[error("{}", inert(.0))]
    Refused(String),
}

impl Error {
    /// Whether the policy or a signature is the cause.
    pub fn is_barred(&self) -> bool {
        matches!(self, Self::Barred(_) | Self::SeveralBarred(..) | Self::Libraries(crate::wheels::Error::Forbidden(_)))
    }
}

fn listed(reasons: &[String]) -> String {
    reasons.iter().map(|reason| format!("\n  {}", inert(reason))).collect()
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Faults(fault.into())
    }
}

/// Returns an [`Error::Refused`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Refused(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// The end of a message about an unknown `name`: the nearest valid one, or else all of them.
pub(crate) fn alternatives<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let hint = Fault::new("", "").suggest(name, valid).hint;
    hint.map(|hint| format!("; {hint}")).unwrap_or_default()
}
