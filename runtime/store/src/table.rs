//! The stored form of tables: keys that sort as their parts do, and checksummed JSON records.
//!
//! Records are JSON so that they can gain fields. redb checks its own pages only while it repairs a file, so
//! each record carries a checksum that every read verifies.

use std::marker::PhantomData;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// serde_json reads no deeper, so a deeper record could be written but never read.
const DEEPEST_RECORD: usize = 127;

/// A named table of records of type `T`. It comes into being with its first record.
pub struct Table<T> {
    pub(crate) name: &'static str,
    record: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, record: PhantomData }
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Table<T> {}

/// Text, a number or a tuple of them. The leading parts of a tuple are a prefix of it, and `()` of every key.
pub trait Key {
    fn write(&self, out: &mut Vec<u8>);
}

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}
}

impl Key for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Key for str {
    /// UTF-8 stops short of 0xff, so adding one to each byte frees zero to end the text, and keeps the order.
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.bytes().map(|byte| byte + 1));
        out.push(0);
    }
}

impl Key for String {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_str().write(out);
    }
}

/// A key as a scan found it.
#[derive(Clone)]
pub(crate) struct RawKey(pub(crate) Vec<u8>);

impl Key for RawKey {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }
}

impl<K: Key + ?Sized> Key for &K {
    fn write(&self, out: &mut Vec<u8>) {
        (**self).write(out);
    }
}

macro_rules! tuple_key {
    ($($part:ident $index:tt),+) => {
        impl<$($part: Key),+> Key for ($($part,)+) {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$index.write(out);)+
            }
        }
    };
}

tuple_key!(A 0, B 1);
tuple_key!(A 0, B 1, C 2);
tuple_key!(A 0, B 1, C 2, D 3);

pub(crate) fn key_bytes(key: impl Key) -> Vec<u8> {
    let mut out = Vec::with_capacity(48);
    key.write(&mut out);
    out
}

/// The first key that is past every key with this prefix, if there is one.
pub(crate) fn past_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

pub(crate) fn encode(key: &[u8], record: &impl Serialize) -> Result<Vec<u8>> {
    let mut stored = Vec::with_capacity(512);
    serde_json::to_writer(&mut stored, record)
        .map_err(|error| Error::Invalid(format!("cannot store this: {error}")))?;
    if depth(&stored) > DEEPEST_RECORD {
        return Err(Error::Limit(format!("a stored value is limited to {DEEPEST_RECORD} levels of nesting")));
    }
    Ok(with_checksum(key, stored))
}

pub(crate) fn with_checksum(key: &[u8], mut json: Vec<u8>) -> Vec<u8> {
    json.extend(checksum(key, &json));
    json
}

/// The record's JSON, if its checksum holds.
pub(crate) fn verified<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    stored.split_last_chunk().filter(|(json, sum)| checksum(key, json) == **sum).map(|(json, _)| json)
}

pub(crate) fn decode<T: DeserializeOwned>(file: &Path, table: &str, key: &[u8], stored: &[u8]) -> Result<T> {
    let damaged = |why: &str| Error::damaged(file, format!("a record in `{table}` {why}"));
    let json = verified(key, stored).ok_or_else(|| damaged("fails its checksum"))?;
    serde_json::from_slice(json).map_err(|error| damaged(&format!("is unreadable: {error}")))
}

fn checksum(key: &[u8], json: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(json);
    hasher.finalize().to_le_bytes()
}

/// How deeply the arrays and objects of well-formed JSON nest.
pub(crate) fn depth(json: &[u8]) -> usize {
    let (mut level, mut deepest, mut quoted) = (0, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => {
                level += 1;
                deepest = deepest.max(level);
            }
            b']' | b'}' if !quoted => level -= 1,
            _ => {}
        }
    }
    deepest
}
