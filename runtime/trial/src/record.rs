//! All that one call did, in the shape that `slot run --json` prints and a case's `expect` describes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use demiurge_ctx::{Effects, Noted, Status};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::pattern::{self, Mismatch};

#[derive(Debug, Serialize)]
pub struct Record {
    pub status: Status,
    pub error: Option<String>,
    #[serde(flatten)]
    pub noted: Noted,
    /// Empty unless the call ended well, since a turn acts on them only then.
    #[serde(flatten)]
    pub effects: Effects,
    #[serde(flatten)]
    pub left: Left,
    pub millis: f64,
}

/// What the call left behind, and what it returned.
#[derive(Debug, Default, Serialize)]
pub struct Left {
    /// Each file that is there after the call, as text.
    pub files: BTreeMap<String, String>,
    /// Those of them that are not UTF-8, in Base64.
    pub binary_files: BTreeMap<String, String>,
    /// What a tool or a command returned.
    pub content: Option<String>,
    pub is_error: Option<bool>,
    pub data: Option<Value>,
    /// The pictures of a tool's result, in Base64.
    pub images: Vec<String>,
    /// What a command returned for the model to answer.
    pub prompt: Option<String>,
    pub printed: String,
}

/// A record with nothing in it, from which the names of the fields are taken.
static BLANK: LazyLock<Value> = LazyLock::new(|| {
    let (noted, effects, left) = Default::default();
    json!(Record { status: Status::Ok, error: None, noted, effects, left, millis: 0.0 })
});

static FIELDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    BLANK.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).filter(|name| *name != "millis").collect()
});

/// A field of a run's record that a case can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field(&'static str);

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let found = FIELDS.iter().copied().find(|field| *field == name);
        found.map(Field).ok_or_else(|| serde::de::Error::unknown_variant(&name, FIELDS.as_slice()))
    }
}

impl schemars::JsonSchema for Field {
    fn schema_name() -> Cow<'static, str> {
        "Field".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "enum": FIELDS.as_slice() })
    }
}

impl Record {
    /// Where the call differs from what was expected of it.
    pub fn mismatches(&self, expect: &IndexMap<Field, Value>) -> Vec<Mismatch> {
        let actual = json!(self);
        let mut found = Vec::new();
        if !expect.contains_key(&Field("status")) && !expect.contains_key(&Field("error")) {
            pattern::compare("status", &json!(Status::Ok), &actual["status"], &mut found);
        }
        for (&Field(name), expected) in expect {
            let expected = match (expected, &actual[name]) {
                (Value::Null, Value::Array(_)) => &json!([]),
                (Value::String(only), Value::Array(_)) => &json!([only]),
                _ => expected,
            };
            pattern::compare(name, expected, &actual[name], &mut found);
        }
        found
    }
}
