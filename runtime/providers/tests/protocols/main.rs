//! The providers, against loopback servers that answer as the services' documentation and real servers do.

mod anthropic;
mod bent;
mod failures;
mod fake;
mod openai;
mod selection;
mod server;
