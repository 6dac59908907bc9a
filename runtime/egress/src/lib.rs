//! The one HTTP policy: which hosts and addresses a caller reaches, across redirects, and where its secrets may go.
//! Also the proxy of native programs, the host's secret store, and clients for the services that the operator configured.
#![forbid(unsafe_code)]

mod clients;
mod dial;
pub mod encryption;
mod error;
mod exchange;
mod placeholder;
mod policy;
mod proxy;
mod secrets;
mod tls;

pub use clients::Egress;
pub use demiurge_grants::{AddressClass, classify};
pub use error::{Denied, Error, SetupError, cause};
pub use exchange::{MOST_REDIRECTS, Request, RequestSize, Response};
pub use placeholder::{LentSecret, placeholder, spellings};
pub use policy::Access;
pub use proxy::ProxyUser;
pub use secrets::{SecretError, SecretOrigin, Secrets, Source as SecretSource};

/// The most bytes in the body of a request or a response, unless the caller sets another limit.
pub const BODY_LIMIT: usize = 64 << 20;
