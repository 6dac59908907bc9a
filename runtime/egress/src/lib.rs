//! The one HTTP policy: hosts, addresses, redirects and secrets.
#![forbid(unsafe_code)]
