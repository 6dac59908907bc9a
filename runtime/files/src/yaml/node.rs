//! The untyped tree of a YAML file, with the place of each value, built within a budget.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use crate::Fault;

#[derive(Debug)]
pub(super) struct Node {
    pub line: usize,
    /// Where a scalar is spelt, so that `1.10` can be read as text without becoming `1.1`.
    pub bytes: Range<usize>,
    pub value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn parse(path: &Path, text: &str) -> Result<Self, Fault> {
        // Without aliases, a file within the manifest limit stays far inside these.
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_nodes: 250_000,
                max_total_scalar_bytes: 8 << 20,
                max_recorded_anchor_bytes: 8 << 20,
            },
            strict_booleans: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
            emit_comments: false,
        };
        serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let cause = error.render_with_formatter(&UserMessageFormatter);
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            let mut fault = match error.budget_breach() {
                Some(_) => {
                    Fault::new(path, format!("the YAML is past the limit on nesting, values and aliases: {cause}"))
                }
                None => Fault::new(path, format!("this is not valid YAML: {cause}")),
            };
            fault.line = error.location().map(|place| place.line() as usize).filter(|&line| line > 0);
            let mistake = fault.line.and_then(|line| text.lines().nth(line - 1)).and_then(likely_mistake);
            fault.hint = odd_space(text).or(mistake.map(str::to_owned));
            fault
        })
    }

    /// The value under `key` or the item that reads `key`, and its line.
    pub fn child(&self, key: &str) -> Option<(&Node, usize)> {
        let named = |node: &Node| match &node.value {
            Value::Text(text) => text == key,
            Value::Integer(number) => key.parse::<i128>() == Ok(*number),
            _ => false,
        };
        match &self.value {
            Value::Map(entries) => entries.iter().find(|(name, _)| named(name)).map(|(name, value)| (value, name.line)),
            // Of two equal items, the later is the one at fault.
            Value::List(items) => items.iter().rfind(|item| named(item)).map(|item| (item, item.line)),
            _ => None,
        }
    }

    /// The keys that lead from here to `target`. The items of a list share their keys.
    pub fn keys_to(&self, target: *const Node) -> Option<Vec<String>> {
        match &self.value {
            _ if std::ptr::eq(self, target) => Some(Vec::new()),
            Value::List(items) => items.iter().find_map(|item| item.keys_to(target)),
            Value::Map(entries) => entries.iter().find_map(|(key, value)| {
                let mut keys = value.keys_to(target)?;
                keys.insert(0, if let Value::Text(text) = &key.value { text.clone() } else { String::new() });
                Some(keys)
            }),
            _ => None,
        }
    }

    pub fn line_of(&self, keys: &[&str]) -> usize {
        let (mut node, mut line) = (self, self.line);
        for key in keys {
            let Some(found) = node.child(key) else { break };
            (node, line) = found;
        }
        line
    }
}

/// Text pasted from a page brings spaces that YAML takes for letters, and the parser trips only on a later line.
fn odd_space(text: &str) -> Option<String> {
    let is_odd = |rest: &str| rest.trim_start_matches([' ', '-']).starts_with(['\u{a0}', '\u{3000}']);
    let index =
        text.lines().position(|line| is_odd(line) || line.split_once(':').is_some_and(|(_, value)| is_odd(value)))?;
    Some(format!("line {} has a no-break or full-width space where a plain one belongs", index + 1))
}

/// What a person most often meant by a line that does not parse.
fn likely_mistake(line: &str) -> Option<&'static str> {
    let value = line.split_once(": ").map_or_else(|| line.trim_start_matches([' ', '-']), |(_, value)| value.trim());
    if line.trim_start_matches(' ').starts_with('\t') {
        Some("indent with spaces, not tabs")
    } else if line.starts_with("```") {
        Some("remove the Markdown fence")
    } else if line.contains('：') && !line.contains(':') {
        Some("write `: ` in place of the full-width `：`")
    } else if value.starts_with('"') && value.contains('\\') {
        Some("a backslash inside double quotes is an escape, so use single quotes")
    } else if value.starts_with(['*', '@', '%', '`'])
        || (value.contains(": ") && !value.starts_with(['{', '[', '"', '\'']))
    {
        Some("put the value in quotes")
    } else {
        None
    }
}

impl Value {
    /// What this is, for a message. The value itself is never quoted, since it may be a secret.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Bool(_) => "true or false",
            Self::Integer(_) => "a number",
            Self::Float(_) => "a fraction",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "a mapping",
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, defined } = Spanned::<Value>::deserialize(deserializer)?;
        let start = defined.span().byte_offset().unwrap_or(0) as usize;
        let length = defined.span().byte_len().unwrap_or(0) as usize;
        Ok(Self { line: (referenced.line() as usize).max(1), bytes: start..start + length, value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}
