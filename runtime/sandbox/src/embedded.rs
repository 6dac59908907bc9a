//! What the binary carries: the guest, its standard library, and the SDK's source for editors.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::LazyLock;

use crate::wit::types::Module;

/// A hash of the guest.
pub(crate) const GUEST_ID: &str = include_str!(concat!(env!("OUT_DIR"), "/id"));
static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest.wasm.zst"));
/// A hash of all that decides how native modules are linked.
pub(crate) const KIT_ID: &str = env!("DEMIURGE_GUEST_SOURCE");
static KIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kit.zst"));
static INDEX: &str = include_str!(concat!(env!("OUT_DIR"), "/files.index"));
static PACK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/files.pack"));

static FILES: LazyLock<BTreeMap<&str, &[u8]>> = LazyLock::new(|| {
    let mut rest = PACK;
    let entry = |line: &'static str| {
        let (length, name) = line.split_once(' ')?;
        Some((name, rest.split_off(..length.parse().ok()?)?))
    };
    INDEX.lines().filter_map(entry).collect()
});

pub(crate) fn guest() -> std::io::Result<Vec<u8>> {
    zstd::decode_all(GUEST)
}

/// What the linker needs to add native modules to the guest.
pub(crate) fn kit() -> std::io::Result<Vec<u8>> {
    zstd::decode_all(KIT)
}

/// A file by its path without the leading slash, such as `python/csv.pyc`.
pub(crate) fn read(path: &str) -> Option<Vec<u8>> {
    zstd::decode_all(*FILES.get(path)?).ok()
}

/// The names in a folder, each with whether it is a folder itself. There are none if it does not exist.
pub(crate) fn list(folder: &str) -> BTreeSet<(&'static str, bool)> {
    let start = format!("{folder}/");
    let files: &BTreeMap<&'static str, _> = &FILES;
    let from = (Bound::Included(start.as_str()), Bound::Unbounded);
    let below = files.range::<str, _>(from).map_while(|(path, _)| path.strip_prefix(&start));
    below.map(|path| path.split_once('/').map_or((path, false), |(name, _)| (name, true))).collect()
}

/// Where a standard module's source would be, each with whether that makes it a package.
fn places(name: &str) -> [(String, bool); 2] {
    let stem = format!("python/{}", name.replace('.', "/"));
    [(format!("{stem}/__init__.py"), true), (format!("{stem}.py"), false)]
}

pub(crate) fn has_standard_module(name: &str) -> bool {
    !name.contains('/') && places(name).iter().any(|(path, _)| FILES.contains_key(format!("{path}c").as_str()))
}

pub(crate) fn standard_module(name: &str) -> Option<Module> {
    places(name).into_iter().find_map(|(path, is_package)| {
        Some(Module { code: read(&format!("{path}c"))?, path: format!("/{path}"), is_package, compiled: true })
    })
}

/// The SDK's source and the bindings that it imports, by relative path, for type checkers.
pub fn sdk_files() -> impl Iterator<Item = (&'static str, String)> {
    FILES.keys().filter_map(|path| Some((path.strip_prefix("sdk/")?, String::from_utf8(read(path)?).ok()?)))
}
