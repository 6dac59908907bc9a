//! Serde's complaints about a value, put in an author's words.

use std::fmt;

use serde::de::{self, Expected, Unexpected};

use super::node::Node;
use crate::fault::suggestion;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub kind: Kind,
    /// The innermost entry at fault: the node to leave out, and the line to report.
    pub culprit: Option<(*const Node, usize)>,
    /// The keys that lead to it, innermost first.
    pub keys: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Invalid,
    /// Nothing was written where a scalar belongs.
    Blank,
    Missing(&'static str),
    /// Not worth reporting: a blank field that has a default, or the result of a fault already reported.
    Silent,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, kind: Kind::Invalid, culprit: None, keys: Vec::new() }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        match found {
            Unexpected::Str(_) => Self::new(format!("expected {expected}, found text")),
            Unexpected::Unit => Self::new(format!("expected {expected}, found nothing")),
            _ => Self::new(format!("expected {expected}, found {found}")),
        }
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let range = match expected.to_string().as_str() {
            "u16" => "a whole number from 0 to 65535",
            "a nonzero u16" => "a whole number from 1 to 65535",
            "u32" | "u64" | "usize" => "a whole number of 0 or more",
            "a nonzero u32" | "a nonzero u64" | "a nonzero usize" => "a whole number of 1 or more",
            _ => return Self::invalid_type(found, expected),
        };
        Self::new(format!("this is out of range: expected {range}"))
    }

    fn unknown_variant(name: &str, valid: &'static [&'static str]) -> Self {
        Self { hint: suggestion(name, valid.iter().copied()), ..Self::new(format!("unknown value `{name}`")) }
    }

    fn unknown_field(name: &str, valid: &'static [&'static str]) -> Self {
        Self { hint: suggestion(name, valid.iter().copied()), ..Self::new(format!("unknown field `{name}`")) }
    }

    fn missing_field(name: &'static str) -> Self {
        Self { kind: Kind::Missing(name), ..Self::new(format!("the field `{name}` is required")) }
    }
}
