//! Tool names that every provider takes: letters, digits, `_` and `-`, at most 64 of them, with no digit or `-` first.

use demiurge_surface::consent::hash_bytes;

use crate::text;

pub const NAME_CHARS: usize = 64;
const HASH_CHARS: usize = 8;

/// `shared`, ending in a hash of the tool's `own` name, so that the result depends on no other tool and on no order.
pub fn distinct(shared: &str, own: &str) -> String {
    let hash = hash_bytes(own.as_bytes());
    format!("{}-{}", text::head(shared, NAME_CHARS - HASH_CHARS - 1), text::head(&hash, HASH_CHARS))
}
