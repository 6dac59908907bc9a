//! Why a package operation did not happen.

use demiurge_surface::consent::ConsentError;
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
    /// What was asked for cannot be done. The message may quote a package, so it is kept to one inert line.
    #[error("{}", inert(.0))]
    Refused(String),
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
