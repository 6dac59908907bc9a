//! Links the guest's core modules statically.
//!
//! componentize-py leaves a dozen shared libraries that meet only when they are instantiated. wasmtime would then resolve
//! 1,800 imports and fill a table of 5,700 functions for every call. One module has no imports of its own functions,
//! calls them directly, and needs no table.
//!
//! The memory is a module of its own, so that a change to our Python leaves the interpreter's machine code in the cache.
//!
//! The build script calls [`link`]. The host calls [`native::extend`] to link the same again with the modules of wheels.
#![forbid(unsafe_code)]

mod code;
mod component;
mod dispatch;
mod glue;
mod graph;
mod memory;
pub mod native;
mod unwinding;

use wasm_encoder::reencode;
use wasmparser::Validator;

pub use graph::sections;
pub use memory::module as memory_module;

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the guest is not valid WebAssembly: {0}")]
    Input(#[from] wasmparser::Error),
    #[error("cannot link the guest: {0}")]
    Unsupported(String),
    #[error("the native module {} cannot be used: {refusal}", path.escape_debug())]
    Refused { path: String, refusal: native::Refusal },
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
    let mut graph = graph::Graph::read(guest)?;
    glue::add(&mut graph, glue::Addresses::default())?;
    let memory = memory::module(memory::image(&graph)?, immortal)?;
    let linked = component::rewrite(guest, &graph, &memory, &code::merge(&graph, code::table(&graph)?)?)?;
    Validator::new().validate_all(&linked).map_err(Error::Output)?;
    Ok(linked)
}
