//! Turns a tree into a typed value. Serde stops at the first fault, so the entry at fault is left
//! out and the tree is read again, until what remains can be read.

use std::borrow::Cow;
use std::collections::HashSet;
use std::slice;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::error::{Error, Kind};
use super::node::{Node, Value};
use super::{Document, MOST_FAULTS};
use crate::{Fault, FaultKind};

pub(super) fn salvage<T: DeserializeOwned>(document: &Document, faults: &mut Vec<Fault>) -> Option<T> {
    let (mut left_out, before) = (HashSet::new(), faults.len());
    for _ in 0..MOST_FAULTS {
        let root = Reader { node: &document.root, text: &document.text, left_out: &left_out };
        let error = match T::deserialize(root) {
            Ok(value) => return Some(value),
            Err(error) => root.silence_if_reported(error),
        };
        if error.kind != Kind::Silent || (error.culprit.is_none() && faults.len() == before) {
            let keys: Vec<&str> = error.keys.iter().rev().map(String::as_str).collect();
            let message =
                if keys.is_empty() { error.message } else { format!("{}: {}", keys.join("."), error.message) };
            let line = error.culprit.map_or(document.root.line, |(_, line)| line);
            let entry = error.culprit.and_then(|(node, _)| document.root.keys_to(node));
            let kind = entry.map_or(FaultKind::Other, |keys| FaultKind::Entry(keys.into()));
            faults.push(Fault { hint: error.hint, kind, ..Fault::new(&document.path, message).line(line) });
        }
        left_out.insert(error.culprit?.0);
    }
    let message = format!("reading stopped at the limit of {MOST_FAULTS} faulty or blank entries");
    faults.push(Fault::new(&document.path, message));
    None
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    text: &'a str,
    left_out: &'a HashSet<*const Node>,
}

impl<'a> Reader<'a> {
    fn at(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    fn is_left_out(self, node: &Node) -> bool {
        self.left_out.contains(&std::ptr::from_ref(node))
    }

    /// A scalar as the author spelt it.
    fn spelling(self) -> Option<Cow<'a, str>> {
        let written = self.text.get(self.node.bytes.clone()).filter(|text| !text.is_empty()).map(Cow::from);
        match &self.node.value {
            Value::Text(text) => Some(text.into()),
            Value::Bool(value) => written.or_else(|| Some(value.to_string().into())),
            Value::Integer(value) => written.or_else(|| Some(value.to_string().into())),
            Value::Float(value) => written.or_else(|| Some(value.to_string().into())),
            Value::Null | Value::List(_) | Value::Map(_) => None,
        }
    }

    fn mismatch(self, expected: &str) -> Error {
        let mut error = Error::new(format!("expected {expected}, found {}", self.node.value.kind()));
        if matches!(self.node.value, Value::Null) {
            error.kind = Kind::Blank;
        }
        error
    }

    /// Silences a complaint that a field is missing when it is there, and was left out for a fault of its own.
    fn silence_if_reported(self, mut error: Error) -> Error {
        if let (None, Kind::Missing(field), Value::Map(entries)) = (error.culprit, error.kind, &self.node.value) {
            let faulty = |value: &Node| self.is_left_out(value) && !matches!(value.value, Value::Null);
            if entries.iter().any(|(key, value)| faulty(value) && self.at(key).spelling().as_deref() == Some(field)) {
                error.kind = Kind::Silent;
            }
        }
        error
    }

    fn blame(self, error: Error, line: usize) -> Error {
        let mut error = self.silence_if_reported(error);
        error.culprit.get_or_insert((self.node, line));
        error
    }

    fn entries(self, is_struct: bool) -> Result<Entries<'a>, Error> {
        let entries = match &self.node.value {
            Value::Map(entries) => entries.iter(),
            Value::Null => [].iter(),
            _ => return Err(self.mismatch("a mapping of `name: value` lines")),
        };
        Ok(Entries { reader: self, entries, current: None, is_struct })
    }

    fn whole<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = match &self.node.value {
            Value::Integer(number) => Some(*number),
            Value::Float(number) if number.fract() == 0.0 => Some(*number as i128),
            Value::Text(text) => text.trim().parse().ok(),
            _ => None,
        };
        match number.map(|number| (u64::try_from(number), i64::try_from(number))) {
            Some((Ok(number), _)) => visitor.visit_u64(number),
            Some((_, Ok(number))) => visitor.visit_i64(number),
            Some(_) => Err(Error::new("the number is too large")),
            None => Err(self.mismatch("a whole number")),
        }
    }

    fn fraction<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = match &self.node.value {
            Value::Integer(number) => Some(*number as f64),
            Value::Float(number) => Some(*number),
            Value::Text(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        };
        visitor.visit_f64(number.ok_or_else(|| self.mismatch("a number"))?)
    }

    fn string<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let hint =
            matches!(self.node.value, Value::Map(_)).then_some("a `: ` starts one, so drop the space or use quotes");
        visitor.visit_str(
            &self.spelling().ok_or_else(|| Error { hint: hint.map(str::to_owned), ..self.mismatch("text") })?,
        )
    }
}

macro_rules! read_as {
    ($how:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$how(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    read_as!(whole: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    read_as!(whole: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    read_as!(fraction: deserialize_f32 deserialize_f64);
    read_as!(string: deserialize_char deserialize_str deserialize_string deserialize_identifier);
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple tuple_struct ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Integer(_) => self.whole(visitor),
            Value::Float(value) => visitor.visit_f64(*value),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.spelling().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::List(items) => visitor.visit_seq(Items { reader: self, items: items.iter() }),
            Value::Null => visitor.visit_seq(Items { reader: self, items: [].iter() }),
            _ => Err(Error { hint: Some("write it as `[a, b]`, or as `- a` lines".into()), ..self.mismatch("a list") }),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(false)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(true)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if matches!(self.node.value, Value::Map(_)) {
            return visitor.visit_enum(MapAccessDeserializer::new(self.entries(false)?));
        }
        let written = self.spelling().ok_or_else(|| self.mismatch(&format!("one of `{}`", variants.join("`, `"))))?;
        let fold = |name: &str| name.trim().to_ascii_lowercase().replace('-', "_");
        let variant = variants.iter().copied().find(|variant| fold(variant) == fold(&written));
        visitor.visit_enum(variant.unwrap_or(&written).into_deserializer())
    }
}

struct Items<'a> {
    reader: Reader<'a>,
    items: slice::Iter<'a, Node>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(item) = self.items.find(|item| !self.reader.is_left_out(item)) else { return Ok(None) };
        let reader = self.reader.at(item);
        seed.deserialize(reader).map(Some).map_err(|error| reader.blame(error, item.line))
    }
}

struct Entries<'a> {
    reader: Reader<'a>,
    entries: slice::Iter<'a, (Node, Node)>,
    current: Option<&'a (Node, Node)>,
    is_struct: bool,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.current = self.entries.find(|(_, value)| !self.reader.is_left_out(value));
        let Some((key, value)) = self.current else { return Ok(None) };
        seed.deserialize(self.reader.at(key)).map(Some).map_err(|error| self.reader.at(value).blame(error, key.line))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (key, value) = self.current.ok_or_else(|| Error::new("a value has no name"))?;
        let reader = self.reader.at(value);
        seed.deserialize(reader).map_err(|mut error| {
            if self.is_struct && error.kind == Kind::Blank && error.culprit.is_none() {
                error.kind = Kind::Silent;
            }
            error.keys.extend(self.reader.at(key).spelling().map(Cow::into_owned));
            reader.blame(error, key.line)
        })
    }
}
