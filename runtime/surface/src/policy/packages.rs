//! What the policy says of a package: before it is installed, and each time that a core with it is loaded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::places::{BUILTIN, Place};
use super::{Forbidden, Policy};
use crate::consent::{ComponentRecord, PackageRecord, Signature, SignatureError, Signer, hash_bytes};

/// A list of signers can have dates in it, so a signature that it accepted is not taken on trust for long.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// Why the policy keeps a package from being installed, or from running. It completes "It is refused, since …".
#[derive(Debug, thiserror::Error)]
pub enum Barred {
    #[error(transparent)]
    Unlisted(#[from] Forbidden),
    #[error("it is not signed, and the policy {} admits only signed packages", .0.display())]
    Unsigned(PathBuf),
    #[error("its files are not the ones that were signed, and the policy {} admits only signed packages", .0.display())]
    Edited(PathBuf),
    #[error("{cause} (see `packages.{key}` in the policy {})", policy.display())]
    Signature { cause: Box<SignatureError>, key: &'static str, policy: PathBuf },
}

/// The signatures that were lately found good, by their hashes. Each check starts a program, and a command may load a
/// core several times.
#[derive(Debug, Default)]
pub(super) struct Accepted(Mutex<HashMap<String, (Instant, Option<Signer>)>>);

impl Policy {
    /// Whether it could keep any package from running.
    pub fn restricts_packages(&self) -> bool {
        self.layers.iter().any(|one| one.signers.is_some() || one.revoked.is_some() || one.repositories.is_some())
    }

    /// Judges the signature of a package that is not built in. If signers are listed, it gives the signer by name.
    pub fn admit_signature(&self, signature: Option<&Signature>) -> Result<Option<Signer>, Barred> {
        let Some(signature) = signature else {
            return self.signers().next().map_or(Ok(None), |list| Err(Barred::Unsigned(list.policy.clone())));
        };
        let id = hash_bytes(serde_json::json!(signature).to_string().as_bytes());
        let accepted = || self.accepted.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = accepted().get(&id).filter(|(at, _)| at.elapsed() < KEPT_FOR).cloned();
        if let Some((_, signer)) = known {
            return Ok(signer);
        }
        let barred =
            |cause, key, policy: &Path| Barred::Signature { cause: Box::new(cause), key, policy: policy.to_owned() };
        for list in self.revoked_keys() {
            let checked = signature.expect_unrevoked(&list.path, &list.content);
            checked.map_err(|cause| barred(cause, "revoked", &list.policy))?;
        }
        let mut signer = None;
        for list in self.signers() {
            let listed = signature.signer_among(&list.path, &list.content);
            signer.get_or_insert(listed.map_err(|cause| barred(cause, "signers", &list.policy))?);
        }
        accepted().insert(id, (Instant::now(), signer.clone()));
        Ok(signer)
    }

    /// Whether an installed package may run, with its files as they are in the agents tree `agents`.
    pub fn admit_installed(&self, record: &PackageRecord, agents: &Path) -> Result<(), Barred> {
        if !self.restricts_packages() {
            return Ok(());
        }
        let source = record.source.as_ref();
        let place = match source.and_then(|source| source.location.as_deref()) {
            Some(location) => Place::address(location).or_else(|| Place::folder(Path::new(location))),
            None => record.is_built_in().then(|| Place::Name(BUILTIN.into())),
        };
        let unknown = || "its repository, which was not recorded,".to_owned();
        let what = || place.as_ref().map_or_else(unknown, |place| format!("the repository {place}"));
        self.check("packages.repositories", |layer| &layer.repositories, place.as_slice(), what)?;
        // The built-in packages are a part of the program that enforces the policy.
        if !record.is_built_in() {
            self.admit_signature(source.and_then(|source| source.signature.as_ref()))?;
        }
        let is_intact =
            |one: &ComponentRecord| one.kind.hash_files(&agents.join(&one.path)).is_ok_and(|found| found == one.files);
        match self.signers().next() {
            Some(list) if record.edited || !record.components.iter().all(is_intact) => {
                Err(Barred::Edited(list.policy.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Ask before a wheel is installed from a file, which no index vouches for.
    pub fn check_wheel_file(&self, file: &Path) -> Result<(), Forbidden> {
        self.check("packages.indexes", |layer| &layer.indexes, &[], || format!("the file {}", file.display()))
    }
}
