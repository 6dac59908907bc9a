//! File names that hold credentials, or that make other programs run code.

use std::path::Path;

const NAMES: &[&str] = &[
    ".aws",
    ".azure",
    ".core.git",
    ".demiurge",
    ".docker",
    ".git",
    ".git-credentials",
    ".gitconfig",
    ".gnupg",
    ".hg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".venv",
];
const PREFIXES: &[&str] = &[".env", "id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
const SUFFIXES: &[&str] = &[".key", ".p12", ".pem", ".pfx"];

/// Whether one file or folder name is out of a guest's reach, in any letter case.
pub fn is_sensitive_name(name: &str) -> bool {
    // File systems that ignore case also fold `ſ` to `s`, and some skip zero-width characters and trailing dots.
    let skipped = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let folded = if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        name.chars().filter(|c| !skipped(c)).flat_map(char::to_uppercase).collect::<String>().to_lowercase()
    };
    let name = folded.trim_end_matches(['.', ' ']);
    NAMES.contains(&name) || PREFIXES.iter().any(|p| name.starts_with(p)) || SUFFIXES.iter().any(|s| name.ends_with(s))
}

/// Whether any component of `path` is a sensitive name. Pass the path below the root that is being served.
pub fn is_sensitive_path(path: impl AsRef<Path>) -> bool {
    path.as_ref().iter().any(|name| is_sensitive_name(&name.to_string_lossy()))
}
