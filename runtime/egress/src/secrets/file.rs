//! The secret store on disk: one private JSON file, which may be encrypted with age.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use demiurge_surface::{Home, files};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::SecretError;
use super::source::{Outputs, Source};
use crate::encryption::{self, Identity};

const FORMAT: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Stored {
    version: u32,
    #[serde(default)]
    pub secrets: BTreeMap<String, String>,
    /// The secrets whose values are kept elsewhere.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, Source>,
    /// The age keys that can open the file, beside the identity that writes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    #[serde(skip)]
    pub is_encrypted: bool,
    /// They go with this reading of the file, so any change of the store has the commands run again.
    #[serde(skip)]
    pub outputs: Outputs,
}

pub(super) struct StoreFile {
    home: PathBuf,
    path: PathBuf,
    /// Saves decrypting the same bytes again.
    last: Mutex<Option<(Version, Arc<Stored>)>>,
}

#[derive(PartialEq)]
struct Version {
    modified: SystemTime,
    bytes: Vec<u8>,
}

impl StoreFile {
    pub fn of(home: &Path) -> Self {
        Self { home: home.into(), path: home.join("runtime").join("secrets.json"), last: Mutex::default() }
    }

    pub fn read(&self) -> Result<Arc<Stored>, SecretError> {
        let Some(version) = self.version()? else { return Ok(Arc::default()) };
        let mut last = self.last.lock();
        if let Some((_, stored)) = last.as_ref().filter(|(known, _)| *known == version) {
            return Ok(stored.clone());
        }
        let stored = Arc::new(self.parse(&version.bytes, None)?);
        *last = Some((version, stored.clone()));
        Ok(stored)
    }

    /// With `identity`, that is what an encrypted file is written for, in place of the home's own.
    pub fn change<T>(
        &self,
        identity: Option<&Identity>,
        edit: impl FnOnce(&mut Stored) -> T,
    ) -> Result<T, SecretError> {
        let _held = files::lock(&self.path.with_extension("lock")).map_err(|error| self.fault(error))?;
        let mut stored = self.version()?.map(|file| self.parse(&file.bytes, identity)).transpose()?.unwrap_or_default();
        let outcome = edit(&mut stored);
        stored.version = FORMAT;
        let mut bytes = serde_json::to_vec_pretty(&stored).map_err(|error| self.fault(error))?;
        if stored.is_encrypted {
            let mut recipients =
                identity.map_or_else(|| self.identity().map(|own| own.recipients()), |given| Ok(given.recipients()))?;
            for text in &stored.recipients {
                recipients.push(encryption::recipient(text).map_err(|cause| self.fault(cause))?);
            }
            let encrypt = |plain: &[u8]| {
                let mut output = encryption::encrypting(&recipients, Vec::new())?;
                output.write_all(plain)?;
                output.finish()
            };
            bytes = encrypt(&bytes).map_err(|error| self.fault(error))?;
        }
        files::replace(&self.path, bytes).map_err(|fault| self.fault(fault.message))?;
        Ok(outcome)
    }

    fn version(&self) -> Result<Option<Version>, SecretError> {
        let read = || {
            let (mut file, mut bytes) = (File::open(&self.path)?, Vec::new());
            file.read_to_end(&mut bytes)?;
            Ok::<_, io::Error>(Version { modified: file.metadata()?.modified()?, bytes })
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.fault(error)),
        }
    }

    /// `given` is tried before the home's own identity, which opens the file while its key is being changed.
    fn parse(&self, bytes: &[u8], given: Option<&Identity>) -> Result<Stored, SecretError> {
        let (is_encrypted, mut plain) = (encryption::is_encrypted(bytes), Vec::new());
        if is_encrypted {
            let own = || self.identity()?.decrypting(bytes).map_err(|error| self.fault(error));
            let mut input = given.and_then(|given| given.decrypting(bytes).ok()).map_or_else(own, Ok)?;
            input.read_to_end(&mut plain).map_err(|error| self.fault(format!("its encryption is damaged: {error}")))?;
        }
        // The parser's own message could quote a value.
        let damaged = |error: serde_json::Error| {
            let line = error.line();
            self.fault(format!("it is damaged at line {line}; restore it, or delete it and set each secret again"))
        };
        let stored: Stored = serde_json::from_slice(if is_encrypted { &plain } else { bytes }).map_err(damaged)?;
        if stored.version > FORMAT {
            return Err(self.fault("a newer version of Demiurge wrote it; upgrade this one"));
        }
        Ok(Stored { is_encrypted, ..stored })
    }

    fn identity(&self) -> Result<Identity, SecretError> {
        Identity::of(&Home::at(&self.home)).map_err(|error| self.fault(format!("it is encrypted, and {error}")))
    }

    fn fault(&self, cause: impl ToString) -> SecretError {
        SecretError::File { path: self.path.clone(), cause: cause.to_string() }
    }
}
