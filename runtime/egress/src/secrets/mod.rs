//! The host's own secrets: the store in the runtime home, with systemd's credentials, the environment and `.env` behind it.

mod file;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_surface::Env;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use self::file::StoreFile;
pub use self::source::Source;
use crate::encryption::{Identity, Recipient};

const VALUE_LIMIT: usize = 64 << 10;

/// Looks secrets up by name, and keeps them. The files are read at each lookup, so a running gateway sees changes.
///
/// A name with a `/` is in a namespace, such as a package's, and is looked up in the store alone.
#[derive(Clone)]
pub struct Secrets {
    file: Arc<StoreFile>,
    env: Arc<Env>,
    /// What each lookup gave, if this is [watching](Self::watching).
    seen: Option<Arc<Mutex<Seen>>>,
}

type Seen = BTreeMap<String, Option<SecretString>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretOrigin {
    /// The store, or a file or a command that it names.
    Store,
    /// One of systemd's credentials, the process's environment, or `.env`.
    Environment,
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("a secret's name has 1 to 256 letters, digits, `_` and `-`, as in `API_KEY`")]
    Name,
    #[error("the value of {0} is empty")]
    Empty(String),
    #[error("the value of {0} is over the limit of 64 KiB for a secret")]
    TooLong(String),
    #[error("cannot use the secret store {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("cannot get the secret {name} from {from}: {cause}")]
    Source { name: String, from: String, cause: String },
}

impl Secrets {
    /// Nothing is read or created until it is needed.
    pub fn new(home: &Path, env: impl Into<Arc<Env>>) -> Self {
        Self { file: Arc::new(StoreFile::of(home)), env: env.into(), seen: None }
    }

    /// The same secrets, for making something that keeps their values, such as a connection. [`Self::have_changed`] then
    /// says when that has to be made again.
    #[must_use]
    pub fn watching(&self) -> Self {
        Self { seen: Some(Arc::default()), ..self.clone() }
    }

    /// Whether a secret that was looked up while watching has since been set, replaced or removed.
    pub fn have_changed(&self) -> bool {
        let seen = self.seen.as_ref().map(|seen| seen.lock().clone()).unwrap_or_default();
        seen.iter().any(|(name, before)| {
            let now = self.look_up(name).ok().flatten();
            now.as_ref().map(|(value, _)| value.expose_secret()) != before.as_ref().map(ExposeSecret::expose_secret)
        })
    }

    pub fn get(&self, name: &str) -> Result<Option<SecretString>, SecretError> {
        Ok(self.find(name)?.map(|(value, _)| value))
    }

    /// The value, and where it came from.
    pub fn find(&self, name: &str) -> Result<Option<(SecretString, SecretOrigin)>, SecretError> {
        let found = self.look_up(name)?;
        if let Some(seen) = &self.seen {
            seen.lock().entry(name.into()).or_insert_with(|| found.as_ref().map(|(value, _)| value.clone()));
        }
        Ok(found)
    }

    fn look_up(&self, name: &str) -> Result<Option<(SecretString, SecretOrigin)>, SecretError> {
        let stored = self.file.read()?;
        if let Some(value) = stored.secrets.get(name) {
            return Ok(Some((value.as_str().into(), SecretOrigin::Store)));
        }
        if let Some(source) = stored.sources.get(name) {
            let value = stored.outputs.value(name, source).map_err(|cause| failed(name, source, cause))?;
            return Ok(Some((value, SecretOrigin::Store)));
        }
        if name.contains('/') {
            return Ok(None);
        }
        let credential = Self::check_name(name).ok().and_then(|()| self.env.credential(name)).map(Source::File);
        let value = match credential {
            Some(source) => Some(source.read().map_err(|cause| failed(name, &source, cause))?),
            None => self.env.latest(name).map(SecretString::from),
        };
        Ok(value.map(|value| (value, SecretOrigin::Environment)))
    }

    /// The names in the store, in order.
    pub fn names(&self) -> Result<Vec<String>, SecretError> {
        let stored = self.file.read()?;
        let mut names = Vec::from_iter(stored.secrets.keys().chain(stored.sources.keys()).cloned());
        names.sort();
        Ok(names)
    }

    /// Those of [`Self::names`] whose values are kept elsewhere.
    pub fn sources(&self) -> Result<BTreeMap<String, Source>, SecretError> {
        Ok(self.file.read()?.sources.clone())
    }

    pub fn set(&self, name: &str, value: &str) -> Result<(), SecretError> {
        Self::check_name(name)?;
        match value.len() {
            0 => Err(SecretError::Empty(name.into())),
            1..=VALUE_LIMIT => self.file.change(None, |stored| {
                stored.sources.remove(name);
                stored.secrets.insert(name.into(), value.into());
            }),
            _ => Err(SecretError::TooLong(name.into())),
        }
    }

    /// Has the secret come from `source`, which is tried first, so that a slip does not cost the value that works.
    pub fn set_source(&self, name: &str, source: Source) -> Result<(), SecretError> {
        Self::check_name(name)?;
        source.read().map_err(|cause| failed(name, &source, cause))?;
        self.file.change(None, |stored| {
            stored.secrets.remove(name);
            stored.sources.insert(name.into(), source);
        })
    }

    /// Whether the store held it.
    pub fn remove(&self, name: &str) -> Result<bool, SecretError> {
        let remove = || {
            self.file
                .change(None, |stored| stored.secrets.remove(name).is_some() | stored.sources.remove(name).is_some())
        };
        Ok(self.names()?.iter().any(|held| held == name) && remove()?)
    }

    pub fn is_encrypted(&self) -> Result<bool, SecretError> {
        Ok(self.file.read()?.is_encrypted)
    }

    /// Encrypts the store for `identity` and for `others`, in place of any keys that it had.
    pub fn encrypt(&self, identity: &Identity, others: &[Recipient]) -> Result<(), SecretError> {
        let others = others.iter().map(ToString::to_string).collect();
        self.file.change(Some(identity), |stored| (stored.is_encrypted, stored.recipients) = (true, others))
    }

    pub fn decrypt(&self) -> Result<(), SecretError> {
        self.file.change(None, |stored| (stored.is_encrypted, stored.recipients) = (false, Vec::new()))
    }

    /// The faulty name is not quoted in the error: it may be a value typed in the wrong place.
    pub fn check_name(name: &str) -> Result<(), SecretError> {
        let (namespace, own) = name.rsplit_once('/').unwrap_or(("", name));
        let plain = own.bytes().all(|c| c.is_ascii_alphanumeric() || matches!(c, b'_' | b'-'));
        let fits = (1..=256).contains(&own.len()) && !namespace.contains(|c: char| c.is_control() || c == '=');
        if plain && fits { Ok(()) } else { Err(SecretError::Name) }
    }
}

fn failed(name: &str, source: &Source, cause: String) -> SecretError {
    SecretError::Source { name: name.into(), from: source.to_string(), cause }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
