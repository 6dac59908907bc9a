//! The hashes that bind consent to content.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::Value;
use walkdir::WalkDir;

/// A file that the installer leaves in each of a package's folders. It travels with a rename, a copy or a rollback,
/// and can only take authority away: a marked folder that the record does not know holds no grants.
pub const MARKER: &str = ".package";

/// Whether a file or folder is left by tools and so is no part of a component.
pub fn is_litter(name: &str) -> bool {
    matches!(name, MARKER | "__pycache__" | ".git" | ".DS_Store" | ".mypy_cache" | ".ruff_cache" | ".pytest_cache")
        || name.ends_with(".pyc")
        || name.ends_with(".pyo")
}

pub fn hash_bytes(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

/// Hashes each file under `path`, by its relative path; `path` itself, if it is a file, has the empty one.
/// Top-level folders named in `skip` are passed over. A link is hashed as its target's name, and never followed.
pub fn file_hashes(path: &Path, skip: &[&str]) -> io::Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    let entries = WalkDir::new(path).into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(is_litter(&name) || entry.depth() == 1 && skip.contains(&&*name))
    });
    for entry in entries {
        let entry = entry?;
        let hash = if entry.file_type().is_symlink() {
            format!("link:{}", std::fs::read_link(entry.path())?.display())
        } else if entry.file_type().is_file() {
            blake3::Hasher::new().update_reader(File::open(entry.path())?)?.finalize().to_hex().to_string()
        } else {
            continue;
        };
        let inside = entry.path().strip_prefix(path).unwrap_or(entry.path());
        let parts: Vec<_> = inside.iter().map(|part| part.to_string_lossy()).collect();
        hashes.insert(parts.join("/"), hash);
    }
    Ok(hashes)
}

/// Hashes the parts of an MCP declaration that say what it runs, where it connects and who is asked first.
/// Timeouts, tool filters and `enabled` can change without fresh consent.
pub fn server_hash(declaration: &Value) -> String {
    const REACH: [&str; 10] =
        ["transport", "command", "args", "env", "cwd", "url", "headers", "risk", "approval_policy", "capability"];
    let reach: Value = REACH.iter().map(|key| declaration.get(key).cloned().unwrap_or_default()).collect();
    hash_bytes(reach.to_string().as_bytes())
}
