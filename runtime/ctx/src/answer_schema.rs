//! The JSON Schema that a guest gives for a model's answer. The host runs the check, outside the sandbox's limits, so
//! a schema that could fetch something or take unbounded time is refused before it is compiled.

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::Value;

use crate::error::HostError;

/// The values in a schema, with each `$ref` counted as all that it points to. A check visits each at most once for
/// each value of the answer.
const MOST_VALUES: usize = 5000;
const DEEPEST: usize = 64;
/// What a regular expression counts as, since compiling one takes far longer than any other keyword.
const PATTERN_VALUES: usize = 50;
const LARGEST_PATTERN: usize = 1 << 20;
const MOST_FAULTS: usize = 5;
/// Explaining a misfit gathers every fault first, and there can be one for each value of the schema and byte of the
/// answer. Past this product of the two, the answer is only said not to fit.
const MOST_TO_EXPLAIN: usize = 1 << 20;

/// These change what a `$ref` points to, or have the validator check other keywords again.
const UNSUPPORTED: [&str; 4] = ["$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];
const ONLY_AT_THE_ROOT: [&str; 2] = ["$id", "$schema"];

pub struct AnswerSchema {
    validator: Validator,
    values: usize,
}

/// Why an answer does not fit, in words that the model can act on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misfit(String);

impl AnswerSchema {
    pub fn new(schema: &Value) -> Result<Self, HostError> {
        let unusable = |why: String| HostError::Invalid(format!("the schema cannot be used: {why}"));
        let mut schema = schema.clone();
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|keyword, _| !ONLY_AT_THE_ROOT.contains(&keyword.as_str()));
        }
        let mut measure = Measure { root: &schema, values: 0 };
        measure.visit(&schema, 0).map_err(unusable)?;
        // This engine of regular expressions never backtracks.
        let patterns = PatternOptions::regex().size_limit(LARGEST_PATTERN);
        let options = jsonschema::options().offline().with_draft(Draft::Draft202012).with_pattern_options(patterns);
        let validator = options.build(&schema).map_err(|error| unusable(short(&error.to_string())))?;
        Ok(Self { validator, values: measure.values })
    }

    /// The value in an answer. A model that is held to no format often puts it in a code fence or after a sentence.
    pub fn read(&self, answer: &str) -> Result<Value, Misfit> {
        let fenced = answer.split("```").nth(1).map(|block| block.strip_prefix("json").unwrap_or(block));
        let outermost = |close: char, open: char| answer.get(answer.find(open)?..=answer.rfind(close)?);
        let mut brackets = [outermost('}', '{'), outermost(']', '[')];
        brackets.sort_by_key(|part| std::cmp::Reverse(part.map(str::len)));
        let mut parts = [Some(answer), fenced].into_iter().chain(brackets).flatten();
        let value: Value =
            parts.find_map(|part| serde_json::from_str(part).ok()).ok_or_else(|| Misfit("it is not JSON".into()))?;
        if self.validator.is_valid(&value) {
            return Ok(value);
        }
        if self.values.saturating_mul(answer.len()) > MOST_TO_EXPLAIN {
            return Err(Misfit("it is JSON of another shape".into()));
        }
        let faults = self.validator.iter_errors(&value).take(MOST_FAULTS);
        let faults = faults.map(|fault| short(format!("{} {}", fault.instance_path(), fault.masked()).trim()));
        Err(Misfit(faults.collect::<Vec<_>>().join("; ")))
    }
}

fn short(text: &str) -> String {
    text.chars().take(300).collect()
}

struct Measure<'a> {
    root: &'a Value,
    values: usize,
}

impl<'a> Measure<'a> {
    fn visit(&mut self, value: &'a Value, depth: usize) -> Result<(), String> {
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(format!("with its references written out, it has more than {MOST_VALUES} values"));
        }
        if depth > DEEPEST {
            return Err(format!("it refers to itself, or nests more than {DEEPEST} deep"));
        }
        for (keyword, inner) in value.as_object().into_iter().flatten() {
            match (keyword.as_str(), inner) {
                ("$ref", Value::String(reference)) => {
                    let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
                    let target = pointer.and_then(|pointer| self.root.pointer(pointer)).ok_or_else(|| {
                        format!("`{}` does not point to a part of it, as `#/$defs/NAME` would", short(reference))
                    })?;
                    self.visit(target, depth + 1)?;
                }
                ("pattern", Value::String(_)) => self.values += PATTERN_VALUES,
                ("patternProperties", Value::Object(patterns)) => self.values += PATTERN_VALUES * patterns.len(),
                (keyword, _) if UNSUPPORTED.contains(&keyword) || ONLY_AT_THE_ROOT.contains(&keyword) => {
                    return Err(format!("`{keyword}` is not supported here"));
                }
                _ => {}
            }
            self.visit(inner, depth + 1)?;
        }
        value.as_array().into_iter().flatten().try_for_each(|item| self.visit(item, depth + 1))
    }
}
