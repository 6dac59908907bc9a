//! Runs what the linker makes.
//!
//! These tests are not in the linker's crate, because the build script uses that crate. With wasmtime among its
//! dev-dependencies, Cargo would give `cargo test` other features than `cargo build`, and compile wasmtime twice.

mod guest;
mod interpreter;
mod native;
