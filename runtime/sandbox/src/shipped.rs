//! Machine code that a program carries, so that its first start compiles nothing.
//!
//! It is a row of entries. Each has the hash of its name, the hash of its content, and that content, compressed.

use std::sync::OnceLock;

use blake3::{OUT_LEN, hash};
use wasmtime::{Engine, Result, ensure};

use crate::compiled::Compiled;

const COMPRESSION: i32 = 15;

static SHIPPED: OnceLock<&'static [u8]> = OnceLock::new();

/// Gives every sandbox of this process what [`crate::Sandbox::portable_code`] made. It is run as it is, so it must be part
/// of the program's own file. What does not fit this build or this processor is compiled again.
pub fn use_shipped_code(code: &'static [u8]) {
    SHIPPED.get_or_init(|| code);
}

pub(crate) fn is_present() -> bool {
    SHIPPED.get().is_some_and(|code| !code.is_empty())
}

/// The shipped module or component of this name, or else what `compile` makes.
pub(crate) fn or_compiled<T: Compiled>(engine: &Engine, name: &str, compile: impl FnOnce() -> Result<T>) -> Result<T> {
    match load(engine, SHIPPED.get().copied().unwrap_or_default(), name) {
        Some(Ok(found)) => return Ok(found),
        Some(Err(error)) => tracing::warn!("the machine code in this program is compiled again: {error:#}"),
        None => {}
    }
    compile()
}

pub(crate) fn entry(name: &str, code: &[u8]) -> Result<Vec<u8>> {
    let packed = zstd::bulk::compress(code, COMPRESSION)?;
    let length = u32::try_from(packed.len())?.to_le_bytes();
    Ok([hash(name.as_bytes()).as_bytes(), hash(code).as_bytes(), &length[..], &packed].concat())
}

fn load<T: Compiled>(engine: &Engine, mut entries: &[u8], name: &str) -> Option<Result<T>> {
    loop {
        let (named, rest) = entries.split_first_chunk::<OUT_LEN>()?;
        let (expected, rest) = rest.split_first_chunk::<OUT_LEN>()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (packed, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if hash(name.as_bytes()) == *named {
            return Some(unpack(engine, packed, expected));
        }
        entries = rest;
    }
}

fn unpack<T: Compiled>(engine: &Engine, packed: &[u8], expected: &[u8; OUT_LEN]) -> Result<T> {
    let code = zstd::decode_all(packed)?;
    ensure!(hash(&code) == *expected, "it fails its hash");
    T::load(engine, &code)
}

#[cfg(test)]
mod tests {
    use wasmtime::Module;

    use super::*;
    use crate::engine;

    const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

    fn loaded(entries: &[u8], name: &str) -> Option<Result<Module>> {
        load(&engine::unpooled().unwrap(), entries, name)
    }

    #[test]
    fn portable_code_is_found_by_its_name_and_fits_this_processor() {
        let code = engine::portable().unwrap().precompile_module(EMPTY_MODULE).unwrap();
        let entries = [entry("other", b"text").unwrap(), entry("code", &code).unwrap()].concat();
        loaded(&entries, "code").unwrap().unwrap();
        assert!(loaded(&entries, "absent").is_none());
        assert!(loaded(&entries[..entries.len() - 1], "code").is_none());
    }

    #[test]
    fn code_that_was_changed_or_made_for_other_settings_is_refused() {
        let code = engine::portable().unwrap().precompile_module(EMPTY_MODULE).unwrap();
        let mut changed = entry("code", &code).unwrap();
        changed[OUT_LEN] ^= 1;
        assert!(loaded(&changed, "code").unwrap().is_err());

        let uninterruptible = Engine::default().precompile_module(EMPTY_MODULE).unwrap();
        assert!(loaded(&entry("code", &uninterruptible).unwrap(), "code").unwrap().is_err());
    }
}
