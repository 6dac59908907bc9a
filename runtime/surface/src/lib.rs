//! An Agent Core and the runtime home on disk.
#![forbid(unsafe_code)]
