//! A quarantined read: a child that has only `read` tools, and whose answer the host checks before the caller gets it.

use std::collections::HashSet;

use demiurge_ctx::AnswerSchema;
use demiurge_grants::flow::Marks;
use serde_json::Value;

use crate::error::Error;
use crate::report::TurnReport;

pub(super) struct Quarantine {
    schema: Value,
    check: AnswerSchema,
}

impl Quarantine {
    pub fn new(schema: Value) -> Result<Self, Error> {
        let refuse = |why: &str| Error::Refused(format!("`quarantine` must be the JSON Schema of the answer: {why}"));
        if schema.as_object().is_none_or(|keywords| keywords.is_empty()) {
            return Err(refuse(r#"for example {"type": "boolean"}"#));
        }
        let check = AnswerSchema::new(&schema).map_err(|error| refuse(&error.to_string()))?;
        Ok(Self { schema, check })
    }

    /// What the child is told.
    pub fn instruction(&self) -> String {
        format!(
            "Your final reply must be one JSON value and nothing else. It must fit this JSON Schema:\n{}",
            self.schema
        )
    }

    /// The child's answer, or why there is none in words that hold nothing of the child's. `marks` are the child's, and
    /// are left untrusted only if the answer has text of its own.
    pub fn release(&self, report: &TurnReport, marks: &mut Marks) -> Result<Value, String> {
        // A source is named by a path, which what the child read may have chosen.
        let untrusted = std::mem::take(&mut marks.untrusted);
        *marks = Marks::new("what a quarantined child read", false, marks.is_private());
        let see = format!("`demiurge trace --session {}` shows more", report.session_id);
        if report.error.is_some() {
            return Err(format!("the quarantined child failed; {see}"));
        }
        // Models answer with a bare word where the schema asks for a string.
        let as_string = |_| self.check.read(&Value::from(report.response.trim()).to_string());
        let answer = self.check.read(&report.response).or_else(as_string);
        let answer = answer.map_err(|_| format!("the quarantined child's answer does not fit the schema; {see}"))?;
        let mut words = HashSet::new();
        own_words(&self.schema, &mut words);
        if !is_made_of(&answer, &words) {
            marks.untrusted = untrusted;
        }
        Ok(answer)
    }
}

/// The names of the schema's properties, and its choices. The caller wrote them, so hearing one back tells it nothing new.
fn own_words<'a>(schema: &'a Value, words: &mut HashSet<&'a str>) {
    let members = match schema {
        Value::Object(members) => members,
        Value::Array(items) => return items.iter().for_each(|item| own_words(item, words)),
        _ => return,
    };
    for (keyword, value) in members {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(names)) => words.extend(names.keys().map(String::as_str)),
            ("enum" | "required", Value::Array(choices)) => words.extend(choices.iter().filter_map(Value::as_str)),
            ("const", Value::String(only)) => drop(words.insert(only)),
            _ => {}
        }
        own_words(value, words);
    }
}

fn is_made_of(answer: &Value, words: &HashSet<&str>) -> bool {
    match answer {
        Value::Null | Value::Bool(_) | Value::Number(_) => true,
        Value::String(text) => words.contains(text.as_str()),
        Value::Array(items) => items.iter().all(|item| is_made_of(item, words)),
        Value::Object(members) => {
            members.iter().all(|(key, value)| words.contains(key.as_str()) && is_made_of(value, words))
        }
    }
}
