//! A tool's JSON Schema, and the check of a call's arguments against it.

mod coerce;

use std::sync::{Arc, OnceLock};

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{ToolError, text};

const MAX_FAULTS: usize = 8;

/// The schema of a tool's arguments. It is compiled when the tool is first called.
#[derive(Clone, Debug)]
pub struct Schema {
    json: Value,
    validator: Arc<OnceLock<Result<Validator, String>>>,
    /// Whether the tool checks its arguments itself, so that a call can go ahead though the schema does not compile.
    is_rechecked: bool,
}

impl Schema {
    /// Takes any schema. One that names no type gets `object`, which is all that providers accept.
    pub fn new(json: Value) -> Self {
        let mut fields = match json {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.entry("type").or_insert_with(|| json!("object"));
        fields.entry("properties").or_insert_with(|| json!({}));
        Self { json: Value::Object(fields), validator: Arc::default(), is_rechecked: false }
    }

    /// The schema of an MCP server's tool, which the operator cannot mend. The arguments of such a tool are an object,
    /// whatever it says.
    pub fn of_server(mut json: Value) -> Self {
        if let Some(fields) = json.as_object_mut() {
            fields.insert("type".into(), json!("object"));
            fields.retain(|keyword, value| keyword != "properties" || value.is_object());
        }
        Self { is_rechecked: true, ..Self::new(json) }
    }

    /// An object with these properties and no others.
    pub fn object(properties: Value, required: &[&str]) -> Self {
        let mut json = json!({"type": "object", "properties": properties, "additionalProperties": false});
        if !required.is_empty() {
            json["required"] = json!(required);
        }
        Self::new(json)
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Reads arguments as a model wrote them, then checks them. No text at all means no arguments, and
    /// `"3"` means 3 where the schema wants a number.
    pub fn parse(&self, raw: &str) -> Result<Value, ToolError> {
        if raw.trim().is_empty() {
            return self.check(Value::Null);
        }
        let mut args: Value = serde_json::from_str(raw).map_err(|error| {
            ToolError::Invalid(format!("The arguments are not valid JSON: {error}. {}", self.usage()))
        })?;
        if self.validator().is_ok_and(|validator| validator.is_valid(&args)) {
            return Ok(args);
        }
        coerce::coerce(&self.json, &mut args);
        self.check(args)
    }

    /// Returns the arguments if they fit, and otherwise an error that lists what to mend.
    ///
    /// Models write `null` for an optional parameter that they mean to leave out, so such a
    /// parameter is dropped unless the schema accepts it.
    pub fn check(&self, args: Value) -> Result<Value, ToolError> {
        let mut args = if args.is_null() { json!({}) } else { args };
        let validator = match self.validator() {
            Err(_) if self.is_rechecked => {
                let takes = |name: &str, value: &Value| coerce::takes_type(&self.json["properties"][name], value);
                if let Some(fields) = args.as_object_mut() {
                    fields.retain(|name, value| !value.is_null() || self.requires(name) || takes(name, value));
                }
                return Ok(args);
            }
            compiled => compiled?,
        };
        if validator.is_valid(&args) {
            return Ok(args);
        }
        if let Some(fields) = args.as_object_mut() {
            fields.retain(|name, value| !value.is_null() || self.requires(name));
        }
        let faults: Vec<String> = validator.iter_errors(&args).take(MAX_FAULTS).map(|e| self.describe(&e)).collect();
        if faults.is_empty() {
            return Ok(args);
        }
        Err(ToolError::Invalid(format!("Invalid arguments:\n- {}\n{}", faults.join("\n- "), self.usage())))
    }

    fn validator(&self) -> Result<&Validator, ToolError> {
        let compiled = self.validator.get_or_init(|| jsonschema::validator_for(&self.json).map_err(|e| e.to_string()));
        compiled.as_ref().map_err(|cause| {
            ToolError::Failed(format!("This tool cannot be called until its author mends its input schema: {cause}"))
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.json["properties"].as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str))
    }

    fn requires(&self, name: &str) -> bool {
        self.json["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name))
    }

    fn usage(&self) -> String {
        let mark = |name| if self.requires(name) { format!("{name} (required)") } else { name.to_owned() };
        let names: Vec<String> = self.names().map(mark).collect();
        if names.is_empty() {
            return "Call the tool again with one JSON object.".to_owned();
        }
        format!("Call the tool again with one JSON object. Its parameters: {}.", names.join(", "))
    }

    fn describe(&self, error: &ValidationError<'_>) -> String {
        let place = error.instance_path().to_string().trim_start_matches('/').replace('/', ".");
        let fault = match error.kind() {
            ValidationErrorKind::AdditionalProperties { unexpected } if place.is_empty() => {
                let names: Vec<String> = unexpected.iter().take(MAX_FAULTS).map(|name| self.unknown(name)).collect();
                names.join("; ")
            }
            // The value may be a whole file, which the model need not read back.
            _ => error.masked_with(text::excerpt(&error.instance().to_string(), 60).into_owned()).to_string(),
        };
        let line = if place.is_empty() { fault } else { format!("{place}: {fault}") };
        text::excerpt(&line, 400).into_owned()
    }

    fn unknown(&self, name: &str) -> String {
        let name = text::head(name, 60);
        match demiurge_grants::nearest(name, self.names()) {
            Some(known) => format!("there is no parameter \"{name}\" (did you mean \"{known}\"?)"),
            None => format!("there is no parameter \"{name}\""),
        }
    }
}

/// Turns checked arguments into a tool's own type.
pub fn arguments<T: DeserializeOwned>(mut args: Value) -> Result<T, ToolError> {
    // JSON Schema counts 5.0 as an integer, and serde does not.
    for value in args.as_object_mut().into_iter().flat_map(Map::values_mut) {
        if let Some(number) = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0) {
            *value = json!(number as i64);
        }
    }
    serde_json::from_value(args).map_err(|error| ToolError::Invalid(format!("Invalid arguments: {error}.")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Schema {
        Schema::object(json!({"path": {"type": "string"}, "limit": {"type": "integer", "minimum": 1}}), &["path"])
    }

    #[test]
    fn every_fault_is_named_with_the_parameters() {
        let message = schema().parse(r#"{"pth": "a", "limit": "nine"}"#).unwrap_err().to_string();
        for part in ["did you mean \"path\"", "limit: \"nine\" is not of type \"integer\"", "path (required), limit"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn broken_json_says_where_it_breaks() {
        assert!(schema().parse("{\"path\": ").unwrap_err().to_string().contains("line 1 column 9"));
    }

    #[test]
    fn null_stands_for_an_omitted_parameter() {
        assert_eq!(schema().parse(r#"{"path": "a", "limit": null}"#), Ok(json!({"path": "a"})));
        assert!(schema().parse(r#"{"path": null}"#).is_err());
        assert_eq!(Schema::new(json!({})).parse(" "), Ok(json!({})));
    }

    #[test]
    fn a_huge_wrong_value_is_not_echoed() {
        let error = schema().check(json!({"path": "a", "limit": "字".repeat(100_000)})).unwrap_err();
        assert!(error.to_string().len() < 600);
    }

    #[test]
    fn a_number_in_quotes_is_taken_from_a_model_and_not_from_code() {
        assert_eq!(schema().parse(r#"{"path": "1", "limit": "9"}"#), Ok(json!({"path": "1", "limit": 9})));
        assert_eq!(schema().parse(r#""{\"path\": \"a\"}""#), Ok(json!({"path": "a"})));
        assert!(schema().parse(r#"{"path": "a", "limit": "0"}"#).is_err());
        assert!(schema().check(json!({"path": "a", "limit": "9"})).is_err());
    }

    #[test]
    fn a_servers_schema_that_refers_to_itself_ends() {
        let endless = json!({"properties": {"a": {"$ref": "#/properties/a"}}, "allOf": [{"$ref": "#"}]});
        assert_eq!(Schema::of_server(endless).parse(r#"{"a": "1"}"#), Ok(json!({"a": "1"})));
    }

    #[test]
    fn a_broken_schema_fails_the_call() {
        for broken in [json!({"type": "objekt"}), json!({"$ref": "other.json"})] {
            assert!(matches!(Schema::new(broken).check(json!({})), Err(ToolError::Failed(_))));
        }
    }
}
