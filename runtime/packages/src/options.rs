//! A recipe's options: their declarations, the operator's answers, and `${options.ID}` in a component.

use std::collections::BTreeMap;

use demiurge_grants::web_url;
use demiurge_surface::manifest::JsonObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Result, alternatives, refuse};

const LONGEST_VALUE: usize = 64 << 10;

/// A value that the operator can give when installing.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PackageOption {
    pub id: String,
    #[serde(rename = "type", default)]
    pub kind: OptionKind,
    /// The question that the interactive manager asks.
    #[serde(default)]
    pub prompt: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub default: Value,
    #[serde(default)]
    pub required: bool,
    /// The values of a `choice`.
    #[serde(default)]
    pub choices: Vec<Choice>,
    /// The least value of an `integer`.
    #[serde(default)]
    pub minimum: Option<i64>,
    /// Whether the host keeps the value and gives the package a placeholder. It is so for the type `secret`.
    #[serde(default)]
    pub secret: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OptionKind {
    #[default]
    String,
    Bool,
    Integer,
    Choice,
    Path,
    Url,
    Secret,
}

/// A value alone, or a mapping with a `value` and a `description`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
pub struct Choice {
    pub value: String,
    pub description: String,
}

impl TryFrom<Value> for Choice {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        let value = scalar_text(written.get("value").unwrap_or(&written));
        let description = written.get("description").and_then(scalar_text).unwrap_or_default();
        Ok(Self { value: value.ok_or("a choice is a value, or a mapping with a `value`")?, description })
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The host of a web address, with its port if it has one, as a grant names them.
pub(crate) fn host_of(address: &str) -> Option<String> {
    let url = web_url(address)?;
    Some(url[url::Position::BeforeHost..url::Position::AfterPort].to_owned())
}

impl PackageOption {
    pub fn is_secret(&self) -> bool {
        self.secret || self.kind == OptionKind::Secret
    }

    /// What is wrong with the declaration, as the end of a sentence about it.
    pub(crate) fn fault(&self) -> Option<String> {
        if self.id.is_empty() || !self.id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-')) {
            return Some("needs an id of letters, digits, `_` and `-`".into());
        }
        if self.kind == OptionKind::Choice && self.choices.is_empty() {
            return Some("is a choice, so it needs `choices`".into());
        }
        self.typed(&self.default).err().map(|expected| format!("has a default that is not {expected}"))
    }

    /// `given` as a value of the option's type, or what was expected. Nothing, or empty text, is null.
    pub fn typed(&self, given: &Value) -> Result<Value, String> {
        if given.is_null() || given == "" {
            return Ok(Value::Null);
        }
        let text = scalar_text(given).ok_or("a single value")?;
        if text.len() > LONGEST_VALUE {
            return Err("within the limit of 64 KiB".into());
        }
        let word = text.trim();
        match self.kind {
            OptionKind::String | OptionKind::Path => Ok(text.into()),
            OptionKind::Secret => Ok(if word.is_empty() { Value::Null } else { word.into() }),
            OptionKind::Url => web_url(word).map(|_| word.into()).ok_or("an http:// or https:// address".into()),
            OptionKind::Bool => match word.to_lowercase().as_str() {
                "true" | "yes" | "y" | "1" | "on" => Ok(true.into()),
                "false" | "no" | "n" | "0" | "off" => Ok(false.into()),
                _ => Err("`true` or `false`".into()),
            },
            OptionKind::Integer => {
                let number =
                    word.parse::<i64>().ok().filter(|number| self.minimum.is_none_or(|least| *number >= least));
                let least = self.minimum.map(|least| format!(" of at least {least}")).unwrap_or_default();
                number.map(Value::from).ok_or(format!("a whole number{least}"))
            }
            OptionKind::Choice => {
                let values = || self.choices.iter().map(|choice| choice.value.as_str());
                let found = values().find(|one| *one == word).or(values().find(|one| one.eq_ignore_ascii_case(word)));
                found.map(Value::from).ok_or(format!("one of `{}`", values().collect::<Vec<_>>().join("`, `")))
            }
        }
    }
}

/// A value for each option of a recipe, null where there is none.
#[derive(Clone, Default)]
pub(crate) struct Answers(pub BTreeMap<String, Value>);

impl Answers {
    /// Takes each option from `given`, else from what was `kept` from an earlier install, else from its default.
    pub fn resolve(
        package: &str,
        options: &[PackageOption],
        given: &[(String, String)],
        kept: &BTreeMap<String, Value>,
    ) -> Result<Self> {
        if let Some((id, _)) = given.iter().find(|(id, _)| options.iter().all(|option| option.id != *id)) {
            let others = alternatives(id, options.iter().map(|option| option.id.as_str()));
            refuse!("the package `{package}` has no option `{id}`{others}");
        }
        let mut answers = BTreeMap::new();
        for option in options {
            let id = &option.id;
            let typed_in = given.iter().rfind(|(name, _)| name == id).map(|(_, text)| Value::from(text.as_str()));
            if let (true, None, Some(placeholder)) = (option.is_secret(), &typed_in, kept.get(id)) {
                answers.insert(id.clone(), placeholder.clone());
                continue;
            }
            let chosen = typed_in.as_ref().or(kept.get(id)).filter(|value| !value.is_null() && *value != "");
            let value = match option.typed(chosen.unwrap_or(&option.default)) {
                Ok(Value::Null) if option.required => {
                    refuse!("the option `{id}` is required; pass `--option {id}=VALUE`")
                }
                Ok(value) => value,
                Err(expected) => refuse!("the option `{id}` must be {expected}; pass `--option {id}=VALUE`"),
            };
            answers.insert(id.clone(), value);
        }
        Ok(Self(answers))
    }

    /// Whether every option that `when` names has the value that it gives.
    pub fn satisfy(&self, options: &[PackageOption], when: &JsonObject) -> bool {
        when.iter().all(|(id, expected)| {
            options.iter().find(|option| option.id == *id).and_then(|option| option.typed(expected).ok()).as_ref()
                == self.0.get(id)
        })
    }

    /// Fills in the references in a config. One that is a whole value keeps its option's type.
    pub fn fill(&self, config: &Value) -> Value {
        match config {
            Value::Object(entries) => entries.iter().map(|(key, value)| (key.clone(), self.fill(value))).collect(),
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::String(text) => match split_reference(text) {
                Some(("", id, "")) => self.0.get(id).cloned().unwrap_or_default(),
                _ => fill_text(text, |id| self.text(id)).into(),
            },
            other => other.clone(),
        }
    }

    pub fn text(&self, id: &str) -> String {
        self.0.get(id).and_then(scalar_text).unwrap_or_default()
    }
}

/// What precedes the first `${options.ID}`, its id, and what follows it.
fn split_reference(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${options.")?;
    let (id, after) = rest.split_once('}')?;
    Some((before, id, after))
}

/// The ids of the options that `text` refers to.
pub(crate) fn references(text: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(split_reference(text), |(_, _, after)| split_reference(after)).map(|(_, id, _)| id)
}

/// Replaces each reference in one pass, so that a reference inside a value stays text.
pub(crate) fn fill_text(mut text: &str, value_of: impl Fn(&str) -> String) -> String {
    let mut filled = String::new();
    while let Some((before, id, after)) = split_reference(text) {
        filled += before;
        filled += &value_of(id);
        text = after;
    }
    filled + text
}

/// Lays `overlay` over `base`: mappings merge, and anything else replaces.
pub(crate) fn merge(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            overlay.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, overlay) => *base = overlay,
    }
}
