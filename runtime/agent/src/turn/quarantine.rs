//! A quarantined read: a child that has only `read` tools, and whose answer the host checks before the caller gets it.

use std::collections::HashSet;

use demiurge_grants::flow::Marks;
use jsonschema::Validator;
use serde_json::Value;

use crate::error::Error;
use crate::report::TurnReport;

const LARGEST_SCHEMA: usize = 64 << 10;

pub(super) struct Quarantine {
    schema: Value,
    validator: Validator,
}

impl Quarantine {
    pub fn new(schema: Value) -> Result<Self, Error> {
        let refuse = |why: &str| Error::Refused(format!("`quarantine` must be the JSON Schema of the answer: {why}"));
        if schema.as_object().is_none_or(|keywords| keywords.is_empty()) {
            return Err(refuse(r#"for example {"type": "boolean"}"#));
        }
        if schema.to_string().len() > LARGEST_SCHEMA {
            return Err(refuse("it may have 64 KiB at most"));
        }
        let validator = jsonschema::validator_for(&schema).map_err(|error| refuse(&error.to_string()))?;
        Ok(Self { schema, validator })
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
        let untrusted = std::mem::take(&mut marks.untrusted);
        let see = format!("`demiurge trace --session {}` shows more", report.session_id);
        if report.error.is_some() {
            return Err(format!("the quarantined child failed; {see}"));
        }
        let answer = parse(&report.response).filter(|answer| self.validator.is_valid(answer));
        let answer = answer.ok_or_else(|| format!("the quarantined child's answer does not fit the schema; {see}"))?;
        let mut words = HashSet::new();
        own_words(&self.schema, &mut words);
        if !is_made_of(&answer, &words) {
            marks.untrusted = untrusted;
        }
        Ok(answer)
    }
}

/// Models often put JSON in a code block, and answer with a bare word where the schema is an enum.
fn parse(reply: &str) -> Option<Value> {
    let reply = reply.trim();
    let fenced = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    let text = fenced.map_or(reply, |(_, body)| body.trim());
    serde_json::from_str(text).ok().or_else(|| (!text.is_empty()).then(|| text.into()))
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
