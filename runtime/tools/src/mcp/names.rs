//! Tool names that every provider takes: letters, digits, `_` and `-`, at most 64 of them, with no digit or `-` first.

use demiurge_surface::consent::hash_bytes;

use crate::text;

pub const NAME_CHARS: usize = 64;
const HASH_CHARS: usize = 8;

/// `name` in those characters, with `kind` in front unless it starts with a letter. It may still be too long.
pub fn plain(name: &str, kind: &str) -> String {
    let name = name.trim().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("{kind}-{name}") }
}

/// `shared`, ending in a hash of the tool's `own` name, so that the result depends on no other tool and on no order.
pub fn distinct(shared: &str, own: &str) -> String {
    let hash = hash_bytes(own.as_bytes());
    format!("{}-{}", text::head(shared, NAME_CHARS - HASH_CHARS - 1), text::head(&hash, HASH_CHARS))
}
