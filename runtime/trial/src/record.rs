//! All that one call did, in the shape that `slot run --json` prints and a case's `expect` describes.

use std::collections::BTreeMap;

use demiurge_ctx::Status;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::pattern::{self, Mismatch};
use crate::script::{Effects, Field, State};

#[derive(Debug, Serialize)]
pub struct Record {
    pub status: Status,
    pub error: Option<String>,
    #[serde(flatten)]
    pub effects: Effects,
    /// As it was after the call.
    pub state: State,
    /// Each file that is there after the call, as text.
    pub files: BTreeMap<String, String>,
    /// What a tool returned.
    pub content: Option<String>,
    pub is_error: Option<bool>,
    pub data: Option<Value>,
    pub printed: String,
    pub millis: f64,
}

impl Record {
    /// Where the call differs from what was expected of it.
    pub fn mismatches(&self, expect: &IndexMap<Field, Value>) -> Vec<Mismatch> {
        let actual = json!(self);
        let mut found = Vec::new();
        if !expect.contains_key(&Field::Status) && !expect.contains_key(&Field::Error) {
            pattern::compare("status", &json!(Status::Ok), &actual["status"], &mut found);
        }
        for (field, expected) in expect {
            let field = json!(field);
            let name = field.as_str().unwrap_or_default();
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
