//! The providers, against loopback servers that answer as the services' documentation and real servers do.

mod anthropic;
mod bent;
mod embeddings;
mod failures;
mod fake;
mod histories;
mod models;
mod openai;
mod reasoning;
mod responses;
mod selection;
mod server;
mod structured;
mod tools;
