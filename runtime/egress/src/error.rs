//! Why a request was denied or failed. No text here holds a secret, or a URL's path or query, where one might be.

use std::{net::IpAddr, time::Duration};

use demiurge_grants::{Capability, Denial};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Denied(#[from] Denied),
    /// The request itself is malformed.
    #[error("{0}")]
    Invalid(String),
    #[error("{host} did not answer within {} s", .after.as_secs_f64())]
    TimedOut { host: String, after: Duration },
    #[error("the {what} is over the limit of {} for an HTTP body", demiurge_surface::Size::of(*.limit))]
    TooLarge { what: &'static str, limit: usize },
    #[error("{host} is still redirecting after the limit of {limit} redirects")]
    TooManyRedirects { host: String, limit: usize },
    /// The name did not resolve, or the connection or TLS failed.
    #[error("the request to {host} failed: {cause}")]
    Failed { host: String, cause: String },
    #[error(transparent)]
    Setup(#[from] SetupError),
}

/// What the policy refused. Nothing was sent to the host that it names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// This grant would allow it: `network.fetch:HOST` or `secret.use:NAME@HOST`.
    #[error("it needs the capability `{0}`")]
    Missing(Capability),
    /// A rule or the machine's policy denies the host, whatever was granted.
    #[error("{0}")]
    Banned(Box<Denial>),
    #[error(
        "{host} resolves to {address}, which is not a public address. To allow it, list `{host}` under \
         `network.private_hosts` in config.yaml"
    )]
    PrivateAddress { host: String, address: IpAddr },
    #[error("{address} is a link-local or reserved address, which is never reachable")]
    ForbiddenAddress { address: IpAddr },
    #[error("the secret {name} is sent only over HTTPS or to loopback, and this request to {host} is neither")]
    SecretInTheClear { name: String, host: String },
    #[error(
        "the placeholder of the secret {name} is in the request's {part}, and it is swapped only in headers and the \
         query. Code that must send it elsewhere needs `secret.bind:{name}`"
    )]
    SecretMisplaced { name: String, part: &'static str },
}

/// A `network` setting that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

/// What lies at the bottom of a client's error. The error's own text is vague, and quotes the whole URL.
pub fn cause(error: &reqwest::Error) -> String {
    let deepest = sources(error).last().map_or_else(|| "the request failed".to_owned(), ToString::to_string);
    if deepest.contains("UnknownIssuer") {
        "its certificate is from an unknown authority; for a private one, set `network.ca_file` in config.yaml".into()
    } else {
        deepest
    }
}

pub(crate) fn sources(error: &reqwest::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(std::error::Error::source(error), |error| error.source())
}
