//! Metrics for Prometheus, and spans over OTLP.
//!
//! Both are [observers](demiurge_store::Observer) of the events that a turn records for its trace, so nothing else in
//! the runtime knows of them, and a process that asks for neither pays nothing.
#![forbid(unsafe_code)]

mod collector;
mod labels;
mod metrics;
mod settings;
mod spans;

pub use metrics::{Load, Metrics};
pub use settings::{Settings, SettingsError};
pub use spans::Exporter;
