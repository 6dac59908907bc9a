//! The host's own secrets: one private file in the runtime home, with the environment and `.env` behind it.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use demiurge_surface::Env;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const VALUE_LIMIT: usize = 64 << 10;

/// Looks secrets up by name, and keeps them. The file is read at each lookup, so a running gateway sees changes.
///
/// A name with a `/` is in a namespace, such as a package's, and is never looked up in the environment.
#[derive(Clone, Debug)]
pub struct Secrets {
    path: PathBuf,
    env: Arc<Env>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretOrigin {
    Store,
    /// The process's environment, or `.env`.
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
}

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    secrets: BTreeMap<String, String>,
}

impl Secrets {
    /// Nothing is read or created until it is needed.
    pub fn new(home: &Path, env: impl Into<Arc<Env>>) -> Self {
        Self { path: home.join("runtime").join("secrets.json"), env: env.into() }
    }

    pub fn get(&self, name: &str) -> Result<Option<SecretString>, SecretError> {
        Ok(self.find(name)?.map(|(value, _)| value))
    }

    /// The value, and where it came from.
    pub fn find(&self, name: &str) -> Result<Option<(SecretString, SecretOrigin)>, SecretError> {
        let stored = self.read()?.remove(name).map(|value| (value.into(), SecretOrigin::Store));
        let variable = || self.env.get(name).filter(|_| !name.contains('/'));
        Ok(stored.or_else(|| Some((variable()?.into(), SecretOrigin::Environment))))
    }

    /// The names in the store, in order.
    pub fn names(&self) -> Result<Vec<String>, SecretError> {
        Ok(self.read()?.into_keys().collect())
    }

    pub fn set(&self, name: &str, value: &str) -> Result<(), SecretError> {
        Self::check_name(name)?;
        match value.len() {
            0 => Err(SecretError::Empty(name.into())),
            1..=VALUE_LIMIT => self.change(|secrets| drop(secrets.insert(name.into(), value.into()))),
            _ => Err(SecretError::TooLong(name.into())),
        }
    }

    /// Whether the store held it.
    pub fn remove(&self, name: &str) -> Result<bool, SecretError> {
        Ok(self.read()?.contains_key(name) && self.change(|secrets| secrets.remove(name).is_some())?)
    }

    /// The faulty name is not quoted in the error: it may be a value typed in the wrong place.
    pub fn check_name(name: &str) -> Result<(), SecretError> {
        let (namespace, own) = name.rsplit_once('/').unwrap_or(("", name));
        let plain = own.bytes().all(|c| c.is_ascii_alphanumeric() || matches!(c, b'_' | b'-'));
        let fits = (1..=256).contains(&own.len()) && !namespace.contains(|c: char| c.is_control() || c == '=');
        if plain && fits { Ok(()) } else { Err(SecretError::Name) }
    }

    fn read(&self) -> Result<BTreeMap<String, String>, SecretError> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
            read => read.map_err(|error| self.fault(error))?,
        };
        // The parser's own message could quote a value.
        let damaged = |error: serde_json::Error| {
            self.fault(format!(
                "it is damaged at line {}; restore it, or delete it and set each secret again",
                error.line()
            ))
        };
        match serde_json::from_slice(&bytes).map_err(damaged)? {
            Stored { version: ..=FORMAT, secrets } => Ok(secrets),
            _ => Err(self.fault("a newer version of Demiurge wrote it; upgrade this one")),
        }
    }

    fn change<T>(&self, edit: impl FnOnce(&mut BTreeMap<String, String>) -> T) -> Result<T, SecretError> {
        let _held =
            demiurge_surface::files::lock(&self.path.with_extension("lock")).map_err(|error| self.fault(error))?;
        let mut stored = Stored { version: FORMAT, secrets: self.read()? };
        let outcome = edit(&mut stored.secrets);
        let text = serde_json::to_vec_pretty(&stored).map_err(|error| self.fault(error))?;
        demiurge_surface::files::replace(&self.path, text).map_err(|fault| self.fault(fault.message))?;
        Ok(outcome)
    }

    fn fault(&self, cause: impl ToString) -> SecretError {
        SecretError::File { path: self.path.clone(), cause: cause.to_string() }
    }
}
