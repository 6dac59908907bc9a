//! A tool's schema in the forms that providers accept. A form may allow more than the schema does, since every call
//! is still checked against the schema itself.

use serde_json::{Map, Value, json};

use crate::protocol::items;

/// Together these stop references that are recursive, or that multiply, from being inlined without end.
const DEEPEST: usize = 24;
const MOST_INLINED: usize = 256;

const TYPES: [&str; 7] = ["object", "array", "string", "integer", "number", "boolean", "null"];
const ALTERNATIVES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// From the most faithful to the most widely accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SchemaForm {
    /// Valid JSON Schema, with a plain object at its root and `items` in every array, as OpenAI and Anthropic demand.
    #[default]
    Standard,
    /// The part of OpenAPI's schemas that Gemini reads: no references, one type each, and few keywords.
    Simple,
    /// Only the names and types of the arguments. The tool's description holds the schema.
    Described,
}

type Schema = Map<String, Value>;

pub(crate) fn adapt(source: &Value, form: SchemaForm) -> Value {
    let mut adapter = Adapter { source, inlines: form != SchemaForm::Standard, inlining: Vec::new(), inlined: 0 };
    let mut root = adapter.root();
    match form {
        SchemaForm::Standard => {}
        SchemaForm::Simple => root = simple(&root),
        SchemaForm::Described => root = described(&simple(&root)),
    }
    root.entry("properties").or_insert(json!({}));
    root.into()
}

struct Adapter<'a> {
    source: &'a Value,
    /// Whether every reference is replaced by what it points to.
    inlines: bool,
    inlining: Vec<&'a str>,
    inlined: usize,
}

impl<'a> Adapter<'a> {
    /// The root takes no alternatives, so it gets the properties of all of them, and requires what they all require.
    fn root(&mut self) -> Schema {
        let mut root = self.flattened(self.source, 0);
        root.retain(|keyword, _| !matches!(keyword.as_str(), "enum" | "const" | "not" | "if" | "then" | "else"));
        root.insert("type".into(), "object".into());
        root
    }

    fn flattened(&mut self, source: &'a Value, depth: usize) -> Schema {
        let mut schema = self.standard(source, depth);
        schema.retain(|keyword, _| keyword != "$ref" && !ALTERNATIVES.contains(&keyword.as_str()));
        if depth > DEEPEST {
            return schema;
        }
        if let Some(target) = self.follow(source, |adapter, target| adapter.flattened(target, depth + 1)) {
            merge(&mut schema, target);
        }
        for keyword in ALTERNATIVES {
            let mut branches: Vec<_> =
                items(&source[keyword]).iter().map(|one| self.flattened(one, depth + 1)).collect();
            if keyword != "allOf" {
                let is_common = |name: &&Value| branches.iter().all(|branch| list(branch, "required").contains(name));
                let common = branches.iter().take(1).flat_map(|first| list(first, "required")).filter(is_common);
                let common: Value = common.cloned().collect();
                for branch in &mut branches {
                    branch.retain(|keyword, _| keyword == "properties");
                    branch.insert("required".into(), common.clone());
                }
                merge_alternatives(&mut branches);
            }
            branches.into_iter().for_each(|branch| merge(&mut schema, branch));
        }
        schema
    }

    /// Runs `adapt` on what this schema's `$ref` points to, unless that would never end.
    fn follow(&mut self, source: &'a Value, adapt: impl FnOnce(&mut Self, &'a Value) -> Schema) -> Option<Schema> {
        let pointer = source["$ref"].as_str()?.strip_prefix('#')?;
        let target = self.source.pointer(pointer)?;
        if self.inlining.contains(&pointer) || self.inlined >= MOST_INLINED {
            return Some(Schema::from_iter(types(&target["type"]).map(|kind| ("type".into(), kind))));
        }
        self.inlined += 1;
        self.inlining.push(pointer);
        let adapted = adapt(self, target);
        self.inlining.pop();
        Some(adapted)
    }

    /// One schema, with what is malformed mended or left out.
    fn standard(&mut self, source: &'a Value, depth: usize) -> Schema {
        let mut schema = Schema::new();
        let Some(keywords) = source.as_object().filter(|_| depth <= DEEPEST) else {
            // People write `"name": "string"` for `"name": {"type": "string"}`.
            return Schema::from_iter(types(source).map(|kind| ("type".into(), kind)));
        };
        for (keyword, value) in keywords {
            schema.extend(self.keyword(keyword, value, depth + 1).map(|value| (keyword.clone(), value)));
        }
        // Definitions keep their place. Anything else that a reference points to may have moved, or be missing.
        let reference = source["$ref"].as_str().unwrap_or_default();
        let is_definition = ["#/$defs/", "#/definitions/"].iter().any(|start| {
            reference.strip_prefix(start).is_some_and(|name| !name.contains('/'))
                && self.source.pointer(&reference[1..]).is_some()
        });
        if is_definition && !self.inlines {
            schema.insert("$ref".into(), reference.into());
        } else if let Some(target) = self.follow(source, |adapter, target| adapter.standard(target, depth + 1)) {
            merge(&mut schema, target);
        }
        // Before draft 4, a property said for itself that it is required.
        let properties = source["properties"].as_object().into_iter().flatten();
        let marked = properties.filter(|(_, property)| property["required"] == true).map(|(name, _)| name.as_str());
        merge(&mut schema, Schema::from_iter([("required".into(), marked.collect())]));
        if has_type(&schema, "array") {
            schema.entry("items").or_insert(json!({}));
        }
        schema
    }

    fn keyword(&mut self, keyword: &str, value: &'a Value, depth: usize) -> Option<Value> {
        let inlines = self.inlines;
        let mut each = |values: &'a [Value]| values.iter().map(|one| self.standard(one, depth)).collect::<Value>();
        match (keyword, value) {
            ("$ref" | "$schema" | "$id" | "id" | "additionalItems", _) => None,
            ("$defs" | "definitions", _) if inlines => None,
            ("type", _) => types(value),
            ("properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas", _) => {
                let named = value.as_object()?.iter();
                Some(named.map(|(name, one)| (name.clone(), self.standard(one, depth))).collect())
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", _) => {
                Some(each(value.as_array().filter(|all| !all.is_empty())?))
            }
            // A tuple, as it was written before draft 2020-12.
            ("items", Value::Array(tuple)) => (!tuple.is_empty()).then(|| json!({"anyOf": each(tuple)})),
            ("additionalProperties" | "unevaluatedProperties", Value::Bool(_)) => Some(value.clone()),
            ("items" | "additionalProperties" | "unevaluatedProperties" | "propertyNames" | "contains", _)
            | ("not" | "if" | "then" | "else", _) => Some(self.standard(value, depth).into()),
            ("required", _) => {
                let mut names = Schema::new();
                names.extend(value.as_array()?.iter().filter_map(|name| Some((name.as_str()?.into(), Value::Null))));
                Some(names.into_iter().map(|(name, _)| name).collect())
            }
            _ => is_well_formed(keyword, value).then(|| value.clone()),
        }
    }
}

/// Whether a keyword that holds no schema has the kind of value that it must.
fn is_well_formed(keyword: &str, value: &Value) -> bool {
    match keyword {
        "description" | "title" | "format" | "pattern" => value.is_string(),
        "enum" | "examples" => !items(value).is_empty(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => value.is_number(),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => value.is_u64(),
        "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" => value.is_boolean(),
        "default" | "const" => true,
        _ => !value.is_null(),
    }
}

/// A valid `type` for this one, which may be in capitals or hold Python's names.
fn types(written: &Value) -> Option<Value> {
    let known = |written: &Value| match written.as_str()?.to_lowercase().as_str() {
        "str" => Some("string"),
        "int" => Some("integer"),
        "float" | "double" => Some("number"),
        "bool" => Some("boolean"),
        "list" => Some("array"),
        "dict" => Some("object"),
        name => TYPES.into_iter().find(|known| *known == name),
    };
    let Some(several) = written.as_array() else { return known(written).map(Value::from) };
    let mut kinds = Vec::new();
    for kind in several.iter().map(known) {
        let kind = kind?;
        kinds.extend(Some(kind).filter(|kind| !kinds.contains(kind)));
    }
    (!kinds.is_empty()).then(|| kinds.into())
}

fn has_type(schema: &Schema, kind: &str) -> bool {
    schema.get("type").is_some_and(|written| written == kind || items(written).iter().any(|one| one == kind))
}

fn list<'a>(schema: &'a Schema, keyword: &str) -> &'a [Value] {
    schema.get(keyword).map_or(&[], items)
}

/// Adds what `more` says and `schema` does not.
fn merge(schema: &mut Schema, more: Schema) {
    for (keyword, value) in more {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("required", _, Value::Array(names)) if names.is_empty() => {}
            ("required", Some(Value::Array(own)), Value::Array(mut names)) => {
                names.retain(|name| !own.contains(name));
                own.append(&mut names);
            }
            ("properties", Some(Value::Object(own)), Value::Object(properties)) => {
                for (name, property) in properties {
                    own.entry(name).or_insert(property);
                }
            }
            (_, None, value) => drop(schema.insert(keyword, value)),
            _ => {}
        }
    }
}

/// Where alternatives differ about a property, as they do about the one that tells them apart, it may be either.
fn merge_alternatives(branches: &mut [Schema]) {
    let mut forms = Schema::new();
    let properties = branches.iter_mut().filter_map(|branch| branch.shift_remove("properties"));
    for (name, property) in properties.flat_map(|all| if let Value::Object(all) = all { all } else { Schema::new() }) {
        if let Value::Array(seen) = forms.entry(name).or_insert(json!([]))
            && !seen.contains(&property)
        {
            seen.push(property);
        }
    }
    for seen in forms.values_mut() {
        *seen = if let [only] = items(seen) { only.clone() } else { json!({"anyOf": seen}) };
    }
    if let Some(first) = branches.first_mut() {
        first.insert("properties".into(), forms.into());
    }
}

/// The [`SchemaForm::Simple`] of a standard schema that has no references.
fn simple(standard: &Schema) -> Schema {
    let simplified = |value: &Value| simple(value.as_object().unwrap_or(&Schema::new()));
    let mut schema = Schema::new();
    let kinds =
        standard.get("type").map_or(&[][..], |kind| kind.as_array().map_or(std::slice::from_ref(kind), |all| all));
    let kinds: Vec<_> = kinds.iter().filter(|kind| *kind != "null").collect();
    schema.extend(kinds.first().map(|kind| ("type".into(), (*kind).clone())));
    for (keyword, value) in standard {
        let kept = match keyword.as_str() {
            "description" | "required" | "minimum" | "maximum" | "minItems" | "maxItems" => value.clone(),
            "items" if kinds.first().is_some_and(|kind| *kind == "array") => simplified(value).into(),
            "properties" => {
                value.as_object().into_iter().flatten().map(|(name, one)| (name, simplified(one))).collect()
            }
            _ => continue,
        };
        schema.insert(keyword.clone(), kept);
    }
    list(standard, "allOf").iter().for_each(|part| merge(&mut schema, simplified(part)));

    let alternatives = list(standard, "anyOf").iter().chain(list(standard, "oneOf"));
    let mut alternatives: Vec<_> = alternatives.filter(|one| one["type"] != "null").map(simplified).collect();
    if alternatives.len() > 1 && !schema.contains_key("type") {
        // Gemini takes `anyOf` only where it stands alone.
        merge(&mut alternatives[0], schema);
        return Schema::from_iter([("anyOf".into(), alternatives.into())]);
    }
    if alternatives.len() == 1 {
        merge(&mut schema, alternatives.remove(0));
    }

    let allowed = standard.get("const").map_or(list(standard, "enum"), std::slice::from_ref);
    let allowed: Vec<_> = allowed.iter().filter(|value| !value.is_null()).cloned().collect();
    let implied = match allowed.first() {
        _ if schema.contains_key("properties") => "object",
        Some(Value::Number(_)) => "number",
        Some(Value::Bool(_)) => "boolean",
        _ => "string",
    };
    let is_text = *schema.entry("type").or_insert(implied.into()) == "string";
    if !allowed.is_empty() && is_text && allowed.iter().all(|value| value.as_str().is_some_and(|text| !text.is_empty()))
    {
        schema.insert("enum".into(), allowed.into());
    } else if !allowed.is_empty() {
        let about = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        schema.insert("description".into(), format!("{about} One of {}.", Value::from(allowed)).trim_start().into());
    }
    keep_known_required(&mut schema);
    schema
}

/// The [`SchemaForm::Described`] of a simple schema.
fn described(simple: &Schema) -> Schema {
    // Anthropic's rule for the name of an argument.
    let is_valid = |name: &str| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'))
    };
    let outline = |property: &Value| {
        let first = if property["anyOf"].is_array() { &property["anyOf"][0] } else { property };
        let kind =
            |schema: &Value| schema["type"].as_str().filter(|kind| *kind != "array").unwrap_or("string").to_owned();
        if first["type"] == "array" {
            json!({"type": "array", "items": {"type": kind(&first["items"])}})
        } else {
            json!({"type": kind(first)})
        }
    };
    let properties = simple.get("properties").and_then(Value::as_object).into_iter().flatten();
    let properties = properties.filter(|(name, _)| is_valid(name)).map(|(name, property)| (name, outline(property)));
    let mut schema = Schema::from_iter([("type".into(), "object".into()), ("properties".into(), properties.collect())]);
    schema.extend(simple.get("required").map(|names| ("required".into(), names.clone())));
    keep_known_required(&mut schema);
    schema
}

/// Gemini refuses a required name that is not among the properties.
fn keep_known_required(schema: &mut Schema) {
    let properties = schema.get("properties").unwrap_or(&Value::Null);
    let is_known = |name: &&Value| name.as_str().is_some_and(|name| properties.get(name).is_some());
    let known: Vec<_> = list(schema, "required").iter().filter(is_known).cloned().collect();
    if known.is_empty() {
        schema.shift_remove("required");
    } else {
        schema.insert("required".into(), known.into());
    }
}
