//! Settings that take one of a few words. They have always loaded with any text, so a wrong word is only warned of.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::ToolDisplay;

pub trait Words: Copy + 'static {
    const WORDS: &[(&str, Self)];
}

/// Which turns see a tool's result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputPolicy {
    Content,
    CurrentTurn,
}

impl Words for OutputPolicy {
    const WORDS: &[(&str, Self)] = &[("content", Self::Content), ("current_turn", Self::CurrentTurn)];
}

impl Words for ToolDisplay {
    const WORDS: &[(&str, Self)] = &[("quiet", Self::Quiet), ("summary", Self::Summary), ("full", Self::Full)];
}

/// One of `T`'s words, as it was written.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "String", bound = "")]
pub struct Choice<T>(String, PhantomData<T>);

impl<T> From<String> for Choice<T> {
    fn from(written: String) -> Self {
        Self(written, PhantomData)
    }
}

impl<T: Words> Choice<T> {
    /// What it says in any letter case and with `-` or a space for `_`, or else what it is a misspelling of.
    pub fn value(&self) -> Option<T> {
        self.closest().map(|(_, value)| value)
    }

    /// What the check says of it, unless it is one of the words.
    pub(crate) fn warning(&self) -> Option<String> {
        let effect = match self.closest() {
            Some((word, _)) if word == self.normalized() => return None,
            Some((word, _)) => format!("it is taken for `{word}`"),
            None => "it has no effect".into(),
        };
        let words: Vec<_> = T::WORDS.iter().map(|(word, _)| *word).collect();
        Some(format!("`{}` is not one of {}, so {effect}", self.0, words.join(", ")))
    }

    fn normalized(&self) -> String {
        self.0.trim().to_lowercase().replace(['-', ' '], "_")
    }

    fn closest(&self) -> Option<(&'static str, T)> {
        let (written, words) = (self.normalized(), T::WORDS.iter().map(|(word, _)| *word));
        let found =
            words.clone().find(|word| *word == written).or_else(|| demiurge_grants::nearest(&written, words))?;
        T::WORDS.iter().find(|(word, _)| *word == found).copied()
    }
}

impl<T: Words> JsonSchema for Choice<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Choice".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": T::WORDS.iter().map(|(word, _)| *word).collect::<Vec<_>>()})
    }
}
