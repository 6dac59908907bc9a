//! Why a call could not be made, and why the host did not do what a call asked.

use demiurge_egress::SecretError;
use demiurge_sandbox::wit::types::{Refusal, RefusalKind};
use demiurge_surface::{Fault, Faults};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sandbox(#[from] demiurge_sandbox::Error),
    #[error("{0}")]
    Files(Faults),
    #[error(transparent)]
    Secret(#[from] SecretError),
}

impl From<Faults> for Error {
    fn from(faults: Faults) -> Error {
        Error::Files(faults)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        Error::Files(Faults(vec![fault]))
    }
}

/// Why the host did not do what a guest asked. The guest gets it as a Python exception.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// The arguments are wrong: `ValueError`.
    #[error("{0}")]
    Invalid(String),
    /// It could not be done, or is past a limit: `RuntimeError`.
    #[error("{0}")]
    Failed(String),
    /// The operator has not allowed it: `CapabilityDenied`.
    #[error("{0}")]
    Denied(String),
}

impl From<HostError> for Refusal {
    fn from(error: HostError) -> Refusal {
        match error {
            HostError::Invalid(message) => RefusalKind::Invalid.because(message),
            HostError::Failed(message) => RefusalKind::Failed.because(message),
            HostError::Denied(message) => RefusalKind::Denied.because(message),
        }
    }
}

impl From<demiurge_store::Error> for HostError {
    fn from(error: demiurge_store::Error) -> HostError {
        match error {
            demiurge_store::Error::Invalid(why) => HostError::Invalid(why),
            error => HostError::Failed(error.to_string()),
        }
    }
}
