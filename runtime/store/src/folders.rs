//! The folders whose instructions and skills the operator trusts.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::table::RawKey;
use crate::{AuditEntry, Result, Table, Tx, View};

/// By path.
const TRUSTED: Table<TrustedFolder> = Table::new("trusted_folders");

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrustedFolder {
    /// With links resolved. The folders inside it are not trusted with it, since anything may be cloned there.
    pub path: PathBuf,
    pub since: Timestamp,
}

fn key(path: &Path) -> RawKey {
    RawKey(path.as_os_str().as_encoded_bytes().to_vec())
}

impl View<'_> {
    pub fn trusted_folder(&self, path: &Path) -> Result<Option<TrustedFolder>> {
        self.get(TRUSTED, key(path))
    }

    pub fn trusted_folders(&self) -> Result<Vec<TrustedFolder>> {
        self.all(TRUSTED, ())
    }
}

impl AuditEntry {
    /// The entry for [`Tx::set_trust`].
    pub fn of_trust(folder: &Path, is_trusted: bool) -> Self {
        Self::by_operator(if is_trusted { "folder.trust" } else { "folder.untrust" }, folder.to_string_lossy())
    }
}

impl Tx<'_> {
    /// Trusts the folder as it now is, or ends that trust, and audits it. Answers `false` if there was none to end.
    pub fn set_trust(&mut self, folder: &Path, is_trusted: bool, entry: AuditEntry) -> Result<bool> {
        if is_trusted {
            self.put(TRUSTED, key(folder), &TrustedFolder { path: folder.to_owned(), since: Timestamp::now() })?;
        } else if !self.delete(TRUSTED, key(folder))? {
            return Ok(false);
        }
        self.audit(entry).map(|()| true)
    }
}
