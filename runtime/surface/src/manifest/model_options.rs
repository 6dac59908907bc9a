//! `model.model_options`. They are sent on as JSON, where `"0.2"` is not `0.2`, so the types of the usual ones are known.

use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};

use super::JsonObject;

/// The fields that carry the conversation or ask for several answers. No option can set them.
pub const FIXED_OPTIONS: [&str; 7] = ["model", "messages", "input", "system", "instructions", "tools", "n"];

#[derive(Clone, Copy)]
enum Type {
    Number,
    Boolean,
    /// Text, or content of the author's own, such as a schema.
    AsWritten,
}

/// An option has the same type at any depth, as `max_tokens` has under `reasoning`.
fn type_of(name: &str) -> Option<Type> {
    Some(match name {
        "temperature" | "top_p" | "top_k" | "top_a" | "min_p" | "typical_p" | "seed" | "random_seed"
        | "top_logprobs" | "max_tool_calls" | "thinking_budget" | "num_ctx" | "num_predict" | "logit_bias" => {
            Type::Number
        }
        _ if name.ends_with("_tokens") && !name.ends_with("special_tokens") || name.ends_with("_penalty") => {
            Type::Number
        }
        "stream"
        | "store"
        | "logprobs"
        | "parallel_tool_calls"
        | "enable_thinking"
        | "include_usage"
        | "enabled"
        | "include_thoughts"
        | "safe_prompt"
        | "strict" => Type::Boolean,
        "stop" | "stop_sequences" | "user" | "metadata" | "safety_identifier" | "prompt_cache_key" | "schema"
        | "name" | "prediction" | "grammar" => Type::AsWritten,
        _ => return None,
    })
}

fn number(text: &str) -> Option<Value> {
    let text = text.trim();
    text.parse::<i64>().map(Value::from).ok().or_else(|| Number::from_f64(text.parse().ok()?).map(Value::from))
}

fn boolean(text: &str) -> Option<Value> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true.into()),
        "false" | "no" | "off" => Some(false.into()),
        _ => None,
    }
}

/// Visits each text that stands where text is not known to belong, with its keys and the type that does.
fn visit_texts(
    options: &mut JsonObject,
    above: &[&str],
    inherited: Option<Type>,
    visit: &mut impl FnMut(&[&str], Option<Type>, &mut Value),
) {
    for (name, value) in options {
        let keys = [above, &[name.as_str()]].concat();
        match (type_of(name).or(inherited), value) {
            (Some(Type::AsWritten), _) => {}
            (wanted, Value::Object(inner)) => visit_texts(inner, &keys, wanted, visit),
            (wanted, text @ Value::String(_)) => visit(&keys, wanted, text),
            _ => {}
        }
    }
}

/// Reads the options, with a quoted number or boolean as such where the option is known to take one.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<JsonObject, D::Error> {
    let mut options = JsonObject::deserialize(deserializer)?;
    visit_texts(&mut options, &[], None, &mut |_, wanted, value| {
        let typed = value.as_str().and_then(|text| match wanted? {
            Type::Number => number(text),
            Type::Boolean => boolean(text),
            Type::AsWritten => None,
        });
        if let Some(typed) = typed {
            *value = typed;
        }
    });
    Ok(options)
}

/// The keys of each option that will not be sent as its author probably meant, and why.
pub(crate) fn warnings(options: &JsonObject) -> Vec<(Vec<String>, String)> {
    let fixed = options.iter().filter(|(name, value)| FIXED_OPTIONS.contains(&name.as_str()) && !value.is_null());
    let fixed = fixed
        .map(|(name, _)| (vec![name.clone()], format!("`{name}` cannot be set as an option, so this has no effect")));
    let mut found: Vec<_> = fixed.collect();
    visit_texts(&mut options.clone(), &[], None, &mut |keys, wanted, value| {
        let text = value.as_str().unwrap_or_default();
        let advice = match wanted {
            Some(Type::Number) => "but takes a number, such as `0.2` or `2000`",
            Some(Type::Boolean) => "but takes `true` or `false`",
            None if number(text).is_some() => "so drop the quotes if the server wants a number",
            None if boolean(text).is_some() => "so write `true` or `false` without quotes if the server wants that",
            _ => return,
        };
        let message = format!("the option `{}` is sent as text, {advice}", keys.join("."));
        found.push((keys.iter().map(|&key| key.to_owned()).collect(), message));
    });
    found
}
