//! Links the guest's core modules statically.
//!
//! componentize-py leaves a dozen shared libraries that meet only when they are instantiated. wasmtime would then resolve
//! 1,800 imports and fill a table of 5,700 functions for every call. One module has no imports of its own functions,
//! calls them directly, and fills its table on demand.
//!
//! The memory is a module of its own, so that a change to our Python leaves the interpreter's machine code in the cache.
#![forbid(unsafe_code)]

mod code;
mod component;
mod graph;
mod memory;

use wasm_encoder::reencode;
use wasmparser::Validator;

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the guest is not valid WebAssembly: {0}")]
    Input(#[from] wasmparser::Error),
    #[error("cannot link the guest: {0}")]
    Unsupported(String),
    #[error("cannot make the object at {address:#x} immortal: {cause}")]
    NotAnObject { address: u32, cause: &'static str },
    #[error("a bug in the linker made the guest invalid: {0}")]
    Output(wasmparser::Error),
}

impl From<&str> for Error {
    fn from(what: &str) -> Self {
        Self::Unsupported(what.into())
    }
}

impl<E: std::fmt::Display> From<reencode::Error<E>> for Error {
    fn from(error: reencode::Error<E>) -> Self {
        Self::Unsupported(error.to_string())
    }
}

/// Links the component `guest`. `immortal` lists the addresses, of four bytes each, of the Python objects in its
/// snapshot that no call will count references to.
pub fn link(guest: &[u8], immortal: &[u8]) -> Result<Vec<u8>> {
    // What follows looks indices and names up without checking them.
    Validator::new().validate_all(guest)?;
    let graph = graph::Graph::read(guest)?;
    let linked = component::rewrite(guest, &graph, &memory::module(&graph, immortal)?, &code::merge(&graph)?)?;
    Validator::new().validate_all(&linked).map_err(Error::Output)?;
    Ok(linked)
}
