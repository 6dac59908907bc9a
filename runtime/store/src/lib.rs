//! Sessions, state, tasks, queues and the audit, on redb.
#![forbid(unsafe_code)]
