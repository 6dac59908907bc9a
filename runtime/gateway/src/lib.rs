//! Channels and the scheduler.
#![forbid(unsafe_code)]
