//! Serving HTTP within the operator's limits, and checking who calls. Channels and `mcp serve` share it.

mod access;
mod refusal;
mod server;

pub use self::access::{Site, header, header_tokens, same_token};
pub use self::refusal::Refusal;
pub use self::server::{Busy, Caller, Connection, Listener, Post};
