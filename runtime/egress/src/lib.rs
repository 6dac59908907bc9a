//! The one HTTP policy: which hosts and addresses a caller reaches, across redirects, and where its secrets may go.
//! Also the host's secret store, and clients for the services that the operator configured.
#![forbid(unsafe_code)]

mod address;
mod clients;
mod error;
mod exchange;
mod placeholder;
mod policy;
mod secrets;
mod tls;

pub use address::{AddressClass, classify};
pub use clients::Egress;
pub use error::{Denied, Error, SetupError, cause};
pub use exchange::{Request, Response};
pub use placeholder::{LentSecret, placeholder, spellings};
pub use policy::Access;
pub use secrets::{SecretError, SecretOrigin, Secrets};

/// The most bytes in the body of a request or a response, unless the caller sets another limit.
pub const BODY_LIMIT: usize = 64 << 20;
