//! A tool as a model is told of it, under a name and a schema that the server accepts.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, value::RawValue};

use crate::schema::{self, SchemaForm};

const LONGEST_NAME: usize = 64;

/// Each form is serialised once, when it is first sent. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct ToolDefinition(Arc<Definition>);

#[derive(Debug)]
struct Definition {
    name: String,
    sent_name: String,
    description: String,
    schema: Box<RawValue>,
    /// The description and the schema, by [`SchemaForm`].
    forms: [OnceLock<[Box<RawValue>; 2]>; 3],
}

pub(crate) struct SentTool<'a> {
    pub name: &'a str,
    pub description: &'a RawValue,
    pub schema: &'a RawValue,
}

impl ToolDefinition {
    pub fn new(name: &str, description: &str, input_schema: &Value) -> Self {
        Self(Arc::new(Definition {
            name: name.into(),
            sent_name: sent_name(name).into_owned(),
            description: description.into(),
            schema: raw(input_schema),
            forms: Default::default(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// About how many bytes it adds to a request, for fitting the history to a budget.
    pub fn size(&self) -> usize {
        self.0.name.len() + self.0.description.len() + self.0.schema.get().len()
    }

    pub(crate) fn sent_name(&self) -> &str {
        &self.0.sent_name
    }

    pub(crate) fn sent(&self, form: SchemaForm) -> SentTool<'_> {
        let Definition { sent_name, description, schema, forms, .. } = &*self.0;
        let [description, schema] = forms[form as usize].get_or_init(|| {
            let description = match form {
                SchemaForm::Described => format!("{description}\n\nIts arguments follow this JSON Schema: {schema}"),
                _ => description.clone(),
            };
            let adapted = schema::adapt(&serde_json::from_str(schema.get()).unwrap_or_default(), form);
            [raw(&description.into()), raw(&adapted)]
        });
        SentTool { name: sent_name, description, schema }
    }
}

fn raw(value: &Value) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("a JSON value serialises")
}

/// The name itself if every provider takes it. Any other is cleaned, and ends in a hash so that no two become one.
/// A history needs this as much as a definition does, since a model may call a tool by any name, or by none.
pub(crate) fn sent_name(name: &str) -> Cow<'_, str> {
    const HASH_DIGITS: usize = 6;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && name.len() <= LONGEST_NAME && name.chars().all(is_plain) {
        return name.into();
    }
    let cleaned = name.chars().map(|c| if is_plain(c) { c } else { '_' });
    let start = if starts_well { "" } else { "tool_" };
    let start: String = start.chars().chain(cleaned).take(LONGEST_NAME - HASH_DIGITS - 1).collect();
    format!("{start}_{}", &blake3::hash(name.as_bytes()).to_hex()[..HASH_DIGITS]).into()
}
