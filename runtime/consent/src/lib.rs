//! The host's own record of packages: which paths are a package's, and what the operator consented to.
//!
//! The record is `runtime/consent.json`, outside `agents/`, so nothing that edits a core can change it. The loader asks
//! [`CoreConsent`] what each slot, tool and MCP server may do.
#![forbid(unsafe_code)]

mod authority;
mod digest;
mod ledger;
mod ownership;
mod provenance;
mod record;
mod signature;

use std::path::PathBuf;

use demiurge_files::{Fault, Faults};

pub use authority::{Authority, Libraries, Origin, Request, SecretOption};
pub use digest::{MARKER, file_hashes, hash_bytes, is_litter, server_hash};
pub use ledger::{add_grant, settle, try_settle};
pub use ownership::{CoreConsent, Problem, ServerRequest};
pub use provenance::{PROVENANCE_FILE, Provenance, ProvenanceComponent, ProvenanceEntry};
pub use record::{
    ComponentRecord, Consent, Kind, Ledger, PackageRecord, PackageRef, SecretRecord, SourceRecord, TrustLevel,
    WheelRecord, environment_of, is_within,
};
pub use signature::{Signature, SignatureError, Signer};

/// Why the record could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum ConsentError {
    #[error(transparent)]
    File(#[from] Fault),
    #[error(
        "{} is damaged ({cause}). Restore it from a backup, or delete it and run `demiurge package approve` for each package",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("{0}. Mend the file or delete it: it only says where packages came from")]
    Provenance(Faults),
    #[error("{} has format {found}, and this Demiurge reads format {known}. Upgrade Demiurge", path.display())]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("the host has no consent for `{0}`; run `demiurge package approve {id} --core {core}`", id = .0.id, core = .0.core)]
    NotInstalled(PackageRef),
}
