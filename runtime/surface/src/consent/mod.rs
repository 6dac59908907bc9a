//! The host's own record of packages: which paths are a package's, and what the operator consented to.
//!
//! The record is `runtime/consent.json`, outside `agents/`, so nothing that edits a core can change it. The loader asks
//! [`CoreConsent`] what each slot, tool and MCP server may do.

mod authority;
mod digest;
mod journal;
mod ledger;
mod ownership;
mod provenance;
mod record;

use std::io;
use std::path::{Path, PathBuf};

pub use authority::{Authority, Libraries, Origin, Request, SecretOption};
pub use digest::{MARKER, file_hashes, hash_bytes, is_litter, server_hash};
pub use journal::{Change, PackageLock, settle, try_settle};
pub use ownership::{CoreConsent, Problem};
pub use provenance::{PROVENANCE_FILE, Provenance, ProvenanceComponent, ProvenanceEntry};
pub use record::{ComponentRecord, Consent, Kind, Ledger, PackageRecord, PackageRef, SecretRecord, is_within};

/// Why the record could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum ConsentError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} is damaged ({cause}). Restore it from a backup, or delete it and run `demiurge package approve` for each package",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("{0}. Mend the file or delete it: it only says where packages came from")]
    Provenance(crate::Faults),
    #[error("{} has format {found}, and this Demiurge reads format {known}. Upgrade Demiurge", path.display())]
    Newer { path: PathBuf, found: u32, known: u32 },
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> ConsentError {
    move |cause| ConsentError::Io { action, path: path.to_owned(), cause }
}
