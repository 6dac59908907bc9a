//! Comparing what a case expects with what happened.

use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value};

const OPERATORS: [&str; 4] = ["contains", "lacks", "matches", "equals"];

/// One place where the two differ.
#[derive(Debug, PartialEq, Serialize)]
pub struct Mismatch {
    /// Such as `state.session.count` or `sent[1]`.
    pub at: String,
    pub expected: Value,
    pub actual: Value,
}

fn operators(pattern: &Value) -> Option<&Map<String, Value>> {
    pattern.as_object().filter(|map| !map.is_empty() && map.keys().all(|key| OPERATORS.contains(&key.as_str())))
}

/// Finds what is wrong with a pattern itself.
pub(crate) fn check(pattern: &Value) -> Result<(), String> {
    match (operators(pattern), pattern) {
        (Some(operators), _) => operators.iter().try_for_each(|(operator, operand)| match operator.as_str() {
            "matches" => Regex::new(&text(operand)).map(drop).map_err(|error| {
                let cause = error.to_string();
                format!(
                    "`{}` is not a regular expression ({})",
                    text(operand),
                    cause.lines().last().unwrap_or_default()
                )
            }),
            "equals" => Ok(()),
            _ => check(operand),
        }),
        (None, Value::Object(members)) => members.values().try_for_each(check),
        (None, Value::Array(items)) => items.iter().try_for_each(check),
        _ => Ok(()),
    }
}

pub(crate) fn compare(at: &str, expected: &Value, actual: &Value, found: &mut Vec<Mismatch>) {
    let holds = match (operators(expected), expected, actual) {
        (Some(operators), ..) => operators.iter().all(|(operator, operand)| applies(operator, operand, actual)),
        (None, Value::Object(wanted), Value::Object(members)) if !wanted.is_empty() => {
            // A record leaves out the sender's state while that is empty.
            let absent = if at == "state" { Value::Object(Map::new()) } else { Value::Null };
            for (key, expected) in wanted {
                compare(&format!("{at}.{key}"), expected, members.get(key).unwrap_or(&absent), found);
            }
            true
        }
        (None, Value::Array(wanted), Value::Array(items)) if wanted.len() == items.len() => {
            for (index, (expected, actual)) in wanted.iter().zip(items).enumerate() {
                compare(&format!("{at}[{index}]"), expected, actual, found);
            }
            true
        }
        (None, Value::Number(wanted), Value::Number(number)) if wanted.is_f64() != number.is_f64() => {
            wanted.as_f64() == number.as_f64()
        }
        _ => expected == actual,
    };
    if !holds {
        found.push(Mismatch { at: at.to_owned(), expected: expected.clone(), actual: actual.clone() });
    }
}

fn applies(operator: &str, operand: &Value, actual: &Value) -> bool {
    let each = || operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice).iter();
    match operator {
        "contains" => each().all(|part| contains(actual, part)),
        "lacks" => !each().any(|part| contains(actual, part)),
        "matches" => Regex::new(&text(operand)).is_ok_and(|regex| any_text(actual, &|text| regex.is_match(text))),
        _ => operand == actual,
    }
}

fn contains(actual: &Value, part: &Value) -> bool {
    let fits = |item: &Value| {
        let mut found = Vec::new();
        compare("", part, item, &mut found);
        found.is_empty()
    };
    match (part, actual) {
        (Value::Object(_), Value::Array(items)) => items.iter().any(fits),
        (Value::Object(_), _) => fits(actual),
        _ => any_text(actual, &|whole| whole.contains(&text(part))),
    }
}

/// Whether `test` holds for any text, key or number within `value`.
fn any_text(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => items.iter().any(|item| any_text(item, test)),
        Value::Object(members) => members.iter().any(|(key, member)| test(key) || any_text(member, test)),
        scalar => test(&text(scalar)),
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn differences(expected: Value, actual: Value) -> Vec<String> {
        let mut found = Vec::new();
        compare("x", &expected, &actual, &mut found);
        found.into_iter().map(|mismatch| mismatch.at).collect()
    }

    #[test]
    fn a_mapping_checks_its_own_keys_and_an_empty_one_means_empty() {
        assert_eq!(
            differences(json!({"a": 1.0, "b": {"c": 2}, "d": null}), json!({"a": 1, "b": {"c": 3}, "e": 0})),
            ["x.b.c"]
        );
        assert_eq!(differences(json!({}), json!({"a": 1})), ["x"]);
        assert_eq!(differences(json!({"equals": {"a": 1}}), json!({"a": 1, "b": 2})), ["x"]);
    }

    #[test]
    fn a_list_must_match_in_length_and_order() {
        assert_eq!(differences(json!(["a", "b"]), json!(["b", "a"])), ["x[0]", "x[1]"]);
        assert_eq!(differences(json!(["a"]), json!(["a", "b"])), ["x"]);
        assert_eq!(differences(json!([1]), json!(["1"])), ["x[0]"]);
    }

    #[test]
    fn operators_look_inside_text_and_lists() {
        let sent = json!(["Saved 3 notes", {"kind": "notice", "text": "done"}]);
        for (pattern, holds) in [
            (json!({"contains": ["notes", 3], "lacks": "error"}), true),
            (json!({"contains": ["notes", "absent"]}), false),
            (json!({"lacks": ["absent", "done"]}), false),
            (json!({"contains": {"kind": "notice"}}), true),
            (json!({"contains": {"kind": "message"}}), false),
            (json!({"matches": "^Saved \\d+"}), true),
            (json!({"matches": "^\\d+"}), false),
        ] {
            assert_eq!(differences(pattern.clone(), sent.clone()).is_empty(), holds, "{pattern}");
        }
        assert_eq!(differences(json!({"contains": "null"}), Value::Null), ["x"]);
    }

    #[test]
    fn a_broken_regular_expression_is_a_fault_of_the_case() {
        assert!(check(&json!([{"text": {"matches": "("}}])).unwrap_err().contains("not a regular expression"));
    }
}
