//! The egress policy and the secret store. Every connection goes to a loopback server that the test started.

mod addresses;
mod placeholders;
mod requests;
mod routes;
mod server;
mod store;
