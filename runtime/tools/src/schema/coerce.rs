//! Reads what a model wrote in quotes, such as `"3"` or `"[1]"`, as the value that the schema wants in that place.
//!
//! A string is changed only where the schema allows no string. Whatever is unclear is left for the validator.

use std::cell::Cell;

use regex::Regex;
use serde_json::Value;

/// A schema may refer to itself, and its unions may multiply, so the work on one call is bounded.
const MOST_STEPS: usize = 2_000_000;
const MOST_NESTING: usize = 32;

/// The ways in which a value can fit. Each is a list of schemas that must all hold, apart from their `$ref`, `allOf`,
/// `anyOf` and `oneOf`, which are already worked in.
type Alternatives<'s> = Vec<Vec<&'s Value>>;

struct Walk<'s> {
    root: &'s Value,
    steps_left: Cell<usize>,
}

pub(super) fn coerce(schema: &Value, args: &mut Value) {
    let walk = Walk { root: schema, steps_left: Cell::new(MOST_STEPS) };
    if let Some(alternatives) = walk.alternatives(schema, 0) {
        walk.visit(alternatives, args, 0);
    }
}

impl<'s> Walk<'s> {
    fn visit(&self, mut alternatives: Alternatives<'s>, value: &mut Value, depth: usize) {
        let fits = |schemas: &Vec<&Value>, value: &Value| schemas.iter().all(|schema| takes_type(schema, value));
        if let Some(text) = value.as_str()
            && !alternatives.iter().any(|schemas| fits(schemas, value))
            && let Some(read) = unquoted(text).filter(|read| alternatives.iter().any(|schemas| fits(schemas, read)))
        {
            *value = read;
        }
        alternatives.retain(|schemas| fits(schemas, value));
        let is_meant = |schemas: &Vec<&Value>| schemas.iter().all(|schema| could_describe(schema, value));
        if alternatives.iter().any(is_meant) {
            alternatives.retain(is_meant);
        }
        let descend = |inner: &mut Value, part: &dyn Fn(&'s Value) -> Option<&'s Value>| {
            let may_change = depth < MOST_NESTING && (inner.is_string() || inner.is_array() || inner.is_object());
            if let Some(alternatives) = may_change.then(|| self.below(&alternatives, part)).flatten() {
                self.visit(alternatives, inner, depth + 1);
            }
        };
        match value {
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, inner)| descend(inner, &|schema| property(schema, name)));
            }
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, inner)| descend(inner, &|schema| item(schema, index)));
            }
            _ => {}
        }
    }

    /// The alternatives for one field or item, whose schema `part` finds in that of its parent.
    fn below(
        &self,
        alternatives: &Alternatives<'s>,
        part: &dyn Fn(&'s Value) -> Option<&'s Value>,
    ) -> Option<Alternatives<'s>> {
        self.spend(alternatives.len())?;
        let mut all = Vec::new();
        for schemas in alternatives {
            let mut parts = schemas.iter().filter_map(|schema| part(schema));
            all.extend(
                parts.try_fold(vec![Vec::new()], |so_far, part| self.both(so_far, self.alternatives(part, 0)?))?,
            );
        }
        Some(all)
    }

    fn alternatives(&self, schema: &'s Value, nesting: usize) -> Option<Alternatives<'s>> {
        self.spend(1).filter(|()| nesting < MOST_NESTING)?;
        if *schema == false {
            return Some(Vec::new());
        }
        let list = |keyword: &str| schema[keyword].as_array();
        let referred = schema["$ref"].as_str().and_then(|target| self.root.pointer(target.strip_prefix('#')?));
        let mut all = vec![vec![schema]];
        for part in referred.into_iter().chain(list("allOf").into_iter().flatten()) {
            all = self.both(all, self.alternatives(part, nesting + 1)?)?;
        }
        for branches in ["anyOf", "oneOf"].into_iter().filter_map(list) {
            let either: Option<Vec<_>> = branches.iter().map(|branch| self.alternatives(branch, nesting + 1)).collect();
            all = self.both(all, either?.concat())?;
        }
        Some(all)
    }

    fn both(&self, left: Alternatives<'s>, right: Alternatives<'s>) -> Option<Alternatives<'s>> {
        let mut joined = Vec::new();
        for (left, right) in left.iter().flat_map(|left| right.iter().map(move |right| (left, right))) {
            self.spend(1 + left.len() + right.len())?;
            joined.push([&left[..], &right[..]].concat());
        }
        Some(joined)
    }

    fn spend(&self, steps: usize) -> Option<()> {
        let left = self.steps_left.get().checked_sub(steps);
        self.steps_left.set(left.unwrap_or(0));
        left.map(drop)
    }
}

/// The value that `text` spells in JSON, or in Python's `True` and `False`.
fn unquoted(text: &str) -> Option<Value> {
    let text = text.trim();
    let read: Value =
        serde_json::from_str(text).ok().or_else(|| text.to_ascii_lowercase().parse::<bool>().ok().map(Value::Bool))?;
    // A whole number too long for 64 bits would be rounded.
    let is_rounded = read.is_f64() && !text.contains(['.', 'e', 'E']);
    (!is_rounded).then_some(read)
}

/// Whether `schema` allows values of the type that `value` has.
pub(super) fn takes_type(schema: &Value, value: &Value) -> bool {
    let is_named = |name: &Value| match name.as_str() {
        Some("string") => value.is_string(),
        Some("number") => value.is_number(),
        Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        Some("null") => value.is_null(),
        _ => true,
    };
    let is_alike = |other: &Value| std::mem::discriminant(other) == std::mem::discriminant(value);
    schema["type"].as_array().map_or_else(|| is_named(&schema["type"]), |names| names.iter().any(is_named))
        && schema["enum"].as_array().is_none_or(|choices| choices.iter().any(is_alike))
        && schema.get("const").is_none_or(is_alike)
}

/// Tells the branches of a union of objects apart: by the fields that they require, and by a tag such as `"kind": "a"`.
fn could_describe(schema: &Value, value: &Value) -> bool {
    let Some(fields) = value.as_object() else { return true };
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_other_tag = |(name, field): (&String, &Value)| {
        let own = &schema["properties"][name];
        let tags = own["enum"].as_array().map(Vec::as_slice).or(own.get("const").map(std::slice::from_ref));
        field.is_string() && tags.is_some_and(|tags| tags.iter().all(|tag| tag.is_string() && tag != field))
    };
    required.all(|name| fields.contains_key(name)) && !fields.iter().any(is_other_tag)
}

fn property<'s>(schema: &'s Value, name: &str) -> Option<&'s Value> {
    let by_pattern = || {
        let mut patterns = schema["patternProperties"].as_object()?.iter();
        patterns
            .find(|(pattern, _)| Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(name)))
            .map(|(_, own)| own)
    };
    schema["properties"].get(name).or_else(by_pattern).or(schema.get("additionalProperties"))
}

fn item(schema: &Value, index: usize) -> Option<&Value> {
    match &schema["items"] {
        // Before draft 2020-12, this is how a tuple was written.
        Value::Array(tuple) => tuple.get(index).or(schema.get("additionalItems")),
        _ => schema["prefixItems"].get(index).or(schema.get("items")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What becomes of `written` as the field `x`, whose schema is `schema`.
    fn read(schema: Value, written: Value) -> Value {
        let node =
            json!({"properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}, "type": "object"});
        let root = json!({"properties": {"x": schema}, "$defs": {"node": node, "loop": {"$ref": "#/$defs/loop"}}});
        let mut args = json!({"x": written});
        coerce(&root, &mut args);
        args["x"].take()
    }

    #[test]
    fn text_is_read_as_the_type_that_its_place_wants() {
        let integer = json!({"type": "integer"});
        for (schema, written, wanted) in [
            (json!({"type": "number"}), json!(" -2.5"), json!(-2.5)),
            (json!({"type": "boolean"}), json!("False"), json!(false)),
            (json!({"type": ["integer", "null"]}), json!("null"), json!(null)),
            (json!({"enum": [1, 2]}), json!("2"), json!(2)),
            (json!({"anyOf": [integer, {"type": "null"}]}), json!("3"), json!(3)),
            (json!({"allOf": [{"minimum": 1}, integer]}), json!("3"), json!(3)),
            (json!({"type": "array", "items": integer}), json!("[\"1\", 2]"), json!([1, 2])),
            (json!({"prefixItems": [{"type": "string"}], "items": integer}), json!(["1", "2"]), json!(["1", 2])),
            (json!({"items": [integer]}), json!(["1", "2"]), json!([1, "2"])),
            (json!({"additionalProperties": integer}), json!({"a": "1"}), json!({"a": 1})),
            (json!({"patternProperties": {"^n": integer}}), json!({"n": "1", "s": "1"}), json!({"n": 1, "s": "1"})),
            (json!({"$ref": "#/$defs/node"}), json!({"next": "{\"n\": \"1\"}"}), json!({"next": {"n": 1}})),
        ] {
            assert_eq!(read(schema.clone(), written), wanted, "{schema}");
        }
    }

    #[test]
    fn text_stays_where_a_string_is_allowed_or_its_meaning_is_not_plain() {
        for (schema, written) in [
            (json!({}), "3"),
            (json!({"type": ["integer", "string"]}), "3"),
            (json!({"anyOf": [{"type": "array"}, {"type": "string"}]}), "[1]"),
            (json!({"type": "integer"}), "3.5"),
            (json!({"type": "integer"}), "007"),
            (json!({"type": "integer"}), "123456789012345678901234567890"),
            (json!({"type": "number"}), "1,5"),
            (json!({"type": "boolean"}), "1"),
            (json!({"$ref": "#/$defs/loop"}), "3"),
            (json!({"$ref": "elsewhere.json"}), "3"),
        ] {
            assert_eq!(read(schema.clone(), json!(written)), written, "{schema}");
        }
    }

    #[test]
    fn the_branch_of_a_union_is_chosen_by_its_tag() {
        let branch = |tag, kind| json!({"properties": {"tag": {"const": tag}, "value": {"type": kind}}});
        let union = json!({"oneOf": [branch("name", "string"), branch("count", "integer")]});
        assert_eq!(read(union.clone(), json!({"tag": "count", "value": "3"}))["value"], 3);
        assert_eq!(read(union, json!({"tag": "name", "value": "3"}))["value"], "3");
    }

    #[test]
    fn unions_that_multiply_without_end_are_given_up() {
        let either = json!({"anyOf": [{"type": "integer"}, {"type": "number"}]});
        assert_eq!(read(json!({"allOf": vec![either; 64]}), json!("3")), "3");
    }
}
