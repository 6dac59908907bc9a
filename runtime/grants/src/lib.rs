//! Capability names, matching and denials.
#![forbid(unsafe_code)]
