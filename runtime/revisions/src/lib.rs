//! Git history of the agents tree, and evolve runs.
#![forbid(unsafe_code)]
