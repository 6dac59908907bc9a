//! Identifiers that sort by the time they were made, and the rule for those that people choose.

use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;

use crate::{Error, Result};

const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const LONGEST_SESSION_ID: usize = 200;

/// `PREFIX_`, the microsecond and 25 random bits, such as `turn_1k4c9w2m7qe3x8ab`.
///
/// Within a process each one sorts after the last, so it also serves as a position in a queue.
pub fn new_id(prefix: &str) -> String {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = micros(Timestamp::now());
    let time = LAST.fetch_max(now, Ordering::Relaxed).max(now);
    let time = LAST.fetch_add(1, Ordering::Relaxed).max(time);
    format!("{prefix}_{}{}", base32(time, 11), base32(rand::random(), 5))
}

/// What every identifier made at `time` or later sorts after, and every earlier one before.
pub fn id_floor(prefix: &str, time: Timestamp) -> String {
    format!("{prefix}_{}", base32(micros(time).min((1 << 55) - 1), 11))
}

pub(crate) fn micros(time: Timestamp) -> u64 {
    u64::try_from(time.as_microsecond()).unwrap_or(0)
}

fn base32(number: u64, width: usize) -> String {
    (0..width).rev().map(|place| char::from(DIGITS[(number >> (5 * place)) as usize % 32])).collect()
}

/// A session's id also names its folder, so it has to be one plain path component.
pub fn check_session_id(id: &str) -> Result<()> {
    if id.len() > LONGEST_SESSION_ID {
        return Err(Error::Limit(format!("a session id is limited to {LONGEST_SESSION_ID} bytes")));
    }
    if id.is_empty() || id.starts_with('.') || id.contains(|c: char| c == '/' || c == '\\' || c.is_control()) {
        return Err(Error::Invalid(format!(
            "{id:?} cannot be a session id; choose a name without slashes that does not start with a dot"
        )));
    }
    Ok(())
}
