//! Asking for an answer that fits a JSON Schema, in each of the ways that a server may take.

use demiurge_surface::config::ApiMode;
use serde_json::{Map, Value, json};

use crate::protocol::items;

/// Every way says this in the system message. JSON mode demands the word, and a grammar alone does not tell the model
/// what the fields mean.
pub(crate) fn instruction(schema: &Value) -> String {
    format!("Answer with one JSON value and no other text. It must fit this JSON Schema:\n{schema}")
}

/// The request's options for each way of asking, the strictest first. The last relies on the instruction alone.
pub(crate) fn ways(api_mode: ApiMode, schema: &Value, options: &Map<String, Value>) -> Vec<Map<String, Value>> {
    let with = |name: &str, value: Value| {
        let mut options = options.clone();
        options.insert(name.into(), value);
        options
    };
    let mut ways = Vec::new();
    if api_mode == ApiMode::AnthropicMessages {
        let mut schema = schema.clone();
        if close(&mut schema) {
            let mut config = options.get("output_config").and_then(Value::as_object).cloned().unwrap_or_default();
            config.insert("format".into(), json!({"type": "json_schema", "schema": schema}));
            ways.push(with("output_config", config.into()));
        }
    } else {
        // A strict format would have to require every property. Responses translates these as it does a core's.
        let format = json!({"name": "answer", "schema": schema, "strict": false});
        ways.push(with("response_format", json!({"type": "json_schema", "json_schema": format})));
        if schema["type"] == "object" {
            ways.push(with("response_format", json!({"type": "json_object"})));
        }
    }
    ways.push(options.clone());
    ways
}

/// Anthropic demands `additionalProperties: false` of every object. This adds it, and answers whether the schema still
/// allows the answers that its author had in mind.
fn close(schema: &mut Value) -> bool {
    let is_object = schema["type"] == "object" || items(&schema["type"]).iter().any(|kind| kind == "object");
    if is_object {
        let is_listed = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_some());
        let is_open = schema.get("additionalProperties").is_some_and(|more| *more != false);
        if is_open || !schema["properties"].is_object() || !items(&schema["required"]).iter().all(is_listed) {
            return false;
        }
        schema["additionalProperties"] = false.into();
    }
    let mut keywords = schema.as_object_mut().into_iter().flatten();
    keywords.all(|(keyword, value)| match (keyword.as_str(), value) {
        ("properties" | "$defs" | "definitions", Value::Object(named)) => named.values_mut().all(close),
        ("anyOf" | "allOf" | "oneOf" | "prefixItems", Value::Array(listed)) => listed.iter_mut().all(close),
        ("items", inner) => close(inner),
        _ => true,
    })
}
