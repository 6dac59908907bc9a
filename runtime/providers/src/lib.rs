//! Model APIs behind one trait.
#![forbid(unsafe_code)]
