//! Links the native modules of wheels into the interpreter.
//!
//! Each is a shared library in the `dylink.0` convention, compiled by a stranger for WASI or Emscripten. It shares the
//! interpreter's memory, so it can do whatever Python code in the same call can, and no more: its imports are met only
//! by the guest's own libraries, never by the host.

mod abi;
mod cost;
mod extend;
mod kit;
mod shared;
mod start;
mod symbols;

pub use extend::{Extended, Library, extend};
pub use kit::{kit, module_name};

use crate::graph::Item;

const LONGEST_NAME: usize = 200;

/// Why a native module cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is not WebAssembly that the sandbox runs: {}", shown(&.0.to_string()))]
    Invalid(#[from] wasmparser::Error),
    #[error("it is not a plain shared library: {0}")]
    Shape(&'static str),
    #[error("it is too large: native modules may have at most {most} {what}, alone and together")]
    TooLarge { what: &'static str, most: u64 },
    #[error("it has a function that is too large or has too many branches to compile in bounded time")]
    TooComplex,
    #[error("it imports `{}`, whose ABI is not known", shown(.0))]
    UnknownImport(String),
    #[error("it imports `{}`, which the sandbox does not have", shown(.0))]
    MissingImport(String),
    #[error("it imports `{}` with another type than the sandbox has", shown(.0))]
    WrongType(String),
}

/// A stranger's text, short and with no control characters.
fn shown(text: &str) -> String {
    text.chars()
        .take(LONGEST_NAME)
        .map(|one| if one.is_control() { char::REPLACEMENT_CHARACTER } else { one })
        .collect()
}

/// Whether a file of a wheel is named as a shared library is.
pub fn is_library(path: &str) -> bool {
    path.trim_end_matches(|one: char| one == '.' || one.is_ascii_digit()).ends_with(".so")
}

/// Checks all that can be known of a module without the interpreter and the other modules, in time linear in its size.
pub fn check(path: &str, bytes: &[u8]) -> Result<(), Refusal> {
    let mut library = shared::Shared::read(path, bytes, 0)?;
    // What it needs may be in another library of its wheel.
    if library.needed.is_empty() {
        let is_known = |name: &str| library.weak.contains(name) || library.abi.symbol(name).is_some();
        if let Some(name) = library.wanted().find(|name| !is_known(name)) {
            return Err(Refusal::UnknownImport(name.to_owned()));
        }
    }
    let anywhere = shared::Place { memory: 1 << 30, table: 1 << 30 };
    library.settle(anywhere, Item::Absent, |_, wanted| {
        Ok(if wanted.is_some() { Item::Absent } else { Item::Constant(0) })
    })?;
    Ok(())
}
