//! All that one call did, in the shape that `slot run --json` prints and a case's `expect` describes.

use std::collections::BTreeMap;

use demiurge_ctx::{ArtifactKind, DeliveryKind, Status};
use demiurge_grants::{Grants, HistoryPolicy};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::case::{Field, State};
use crate::pattern::{self, Mismatch};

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

/// What the call asked of its host.
#[derive(Debug, Default, Serialize)]
pub struct Effects {
    pub bootstrap: Vec<String>,
    pub system: Vec<String>,
    pub user: Vec<String>,
    pub rewrite: Option<String>,
    pub skills: Vec<String>,
    /// The text of each delivery that the user would see.
    pub sent: Vec<String>,
    pub deliveries: Vec<Sent>,
    pub result: Option<Value>,
    pub tool_calls: Vec<ToolCall>,
    pub agent_calls: Vec<AgentCall>,
    pub requests: Vec<Request>,
    pub denials: Vec<String>,
    /// Each tool, child or address that was asked for and has no scripted answer.
    pub unscripted: Vec<String>,
    /// The narrowest capabilities that allow what was done.
    pub used: Grants,
    /// What it asked `ctx.capability` about, and held.
    pub checked: Grants,
}

#[derive(Debug, Serialize)]
pub struct Sent {
    pub kind: DeliveryKind,
    pub text: String,
    pub artifacts: Vec<SentFile>,
    pub history_policy: HistoryPolicy,
    pub history_text: String,
    pub visible: bool,
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct SentFile {
    pub kind: ArtifactKind,
    pub filename: String,
    pub media_type: String,
    pub url: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct AgentCall {
    pub core: String,
    pub text: String,
    pub context: Vec<String>,
    pub spawned: bool,
}

#[derive(Debug, Serialize)]
pub struct Request {
    pub method: String,
    pub url: String,
    /// By names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The body's value, if it is JSON.
    pub json: Option<Value>,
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
