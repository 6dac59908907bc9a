//! What a channel is made from: its credentials, and the way to the network.

use std::path::PathBuf;

use demiurge_agent::Runtime;
use demiurge_egress::{Egress, Secrets};
use demiurge_grants::web_url;
use demiurge_surface::channels::Credential;
use secrecy::ExposeSecret;
use url::Url;

/// Why a channel cannot be made from its settings.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("`{field}` is missing; run `demiurge secret set {name}`, or set that variable")]
    SecretNotSet { field: &'static str, name: String },
    #[error("`{0}` is missing; name a secret or a variable in `{0}_env`")]
    SecretNotNamed(&'static str),
    #[error("`{0}` must be an address that starts with https:// or http://")]
    NotHttp(&'static str),
    #[error(transparent)]
    Egress(#[from] demiurge_egress::SetupError),
    #[error("{0}")]
    Invalid(String),
}

impl From<&str> for SetupError {
    fn from(cause: &str) -> Self {
        Self::Invalid(cause.into())
    }
}

#[derive(Clone)]
pub struct Setup {
    pub egress: Egress,
    secrets: Secrets,
    ca_file: Option<PathBuf>,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    ReceiveAndSend,
    /// For a schedule's replies. `Channel::receive` is never called.
    SendOnly,
}

/// The name of a secret or a variable, as a `_env` setting gives it.
type Name = Option<String>;

impl Setup {
    pub fn of(runtime: &Runtime, secrets: &Secrets, purpose: Purpose) -> Self {
        let (egress, ca_file) = (runtime.egress().clone(), runtime.config().network.ca_file.clone());
        Self { egress, secrets: secrets.clone(), ca_file, purpose }
    }

    /// The value of the named secret or variable, or else the one written in the settings.
    pub fn credential(&self, name: &Name, written: &Option<Credential>) -> Result<Option<Credential>, SetupError> {
        let named = name.as_deref().map(|name| self.secrets.get(name.trim())).transpose();
        let named = named.map_err(|error| SetupError::Invalid(error.to_string()))?;
        let named = named.flatten().map(|secret| Credential::from(secret.expose_secret().to_owned()));
        Ok([named, written.clone()].into_iter().flatten().find(|value| !value.expose().is_empty()))
    }

    pub fn required(
        &self,
        field: &'static str,
        name: &Name,
        written: &Option<Credential>,
    ) -> Result<Credential, SetupError> {
        self.credential(name, written)?.ok_or_else(|| match name.clone() {
            Some(name) => SetupError::SecretNotSet { field, name },
            None => SetupError::SecretNotNamed(field),
        })
    }

    /// A credential that only receiving needs. A channel that only sends gets an empty one, which admits nobody.
    pub fn for_receiving(
        &self,
        field: &'static str,
        name: &Name,
        written: &Option<Credential>,
    ) -> Result<Credential, SetupError> {
        match self.purpose {
            Purpose::ReceiveAndSend => self.required(field, name, written),
            Purpose::SendOnly => Ok(String::new().into()),
        }
    }

    /// The content of `network.ca_file`, for a library that makes its own TLS settings.
    pub fn extra_authorities(&self) -> Result<Option<Vec<u8>>, SetupError> {
        let read = self.ca_file.as_ref().map(std::fs::read).transpose();
        read.map_err(|error| SetupError::Invalid(format!("cannot read `network.ca_file`: {error}")))
    }
}

/// An API's address from the settings.
pub fn base_url(field: &'static str, written: &str) -> Result<Url, SetupError> {
    web_url(written.trim()).ok_or(SetupError::NotHttp(field))
}
