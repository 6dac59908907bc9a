//! A wheel's native module, linked into a small guest.

#[path = "../../../runtime/sandbox/tests/linker/guest.rs"]
mod guest;

use std::sync::LazyLock;

use demiurge_linker::Error;
use demiurge_linker::native::{Library, check, extend};

static GUEST: LazyLock<(Vec<u8>, Vec<u8>, Vec<u8>)> = LazyLock::new(guest::parts);

/// The bytes are a module as text, so that seeds can be read. After a zero byte come changes to its binary form, of three
/// bytes each: a place and a value. What is not such text is taken as the binary form itself.
pub fn library(bytes: &[u8]) {
    let (text, changes) = bytes.split_at(bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len()));
    let mut module = bytes.to_vec();
    if let Ok(assembled) = wat::parse_str(crate::text(text)) {
        module = assembled;
        for [low, high, value] in changes.get(1..).unwrap_or_default().as_chunks::<3>().0 {
            let place = usize::from(u16::from_le_bytes([*low, *high])) % module.len();
            module[place] = *value;
        }
    }
    let (kit, memory, _) = &*GUEST;
    for path in ["a-emscripten.so", "a-wasi.so"] {
        match extend(kit, memory, &[Library { name: "a", path, bytes: &module }]) {
            Err(Error::Output(error)) => panic!("the linker made an invalid module: {error}"),
            Err(_) => drop(check(path, &module)),
            Ok(extended) => {
                let imports = wasmparser::Parser::new(0).parse_all(&extended.code).find_map(|part| match part {
                    Ok(wasmparser::Payload::ImportSection(imports)) => Some(imports.count()),
                    _ => None,
                });
                assert_eq!(imports, Some(1), "the small guest imports only its memory");
            }
        }
    }
}
