//! `model_options` that were written for Chat Completions, in the form that Responses takes.

use serde_json::{Map, Value, json};

/// The options of Chat Completions that Responses has no field for, and would refuse.
const UNSUPPORTED: [&str; 12] = [
    "audio",
    "frequency_penalty",
    "function_call",
    "functions",
    "logit_bias",
    "logprobs",
    "modalities",
    "prediction",
    "presence_penalty",
    "seed",
    "stop",
    "web_search_options",
];

/// An option in the protocol's own form wins over one that is translated.
pub(super) fn translated(options: &Map<String, Value>) -> Map<String, Value> {
    let mut options = options.clone();
    options.retain(|name, _| !UNSUPPORTED.contains(&name.as_str()));
    let mut take = |name: &str| options.shift_remove(name).filter(|value| !value.is_null());
    let (limit, older_limit) = (take("max_completion_tokens"), take("max_tokens"));
    let nested = [
        ("reasoning", "effort", take("reasoning_effort")),
        ("text", "format", take("response_format").map(|format| flattened(format, "json_schema"))),
        ("text", "verbosity", take("verbosity")),
    ];
    let choice = take("tool_choice").map(|choice| flattened(choice, "function"));
    // Usage is always reported.
    let streaming = take("stream_options").and_then(|given| given.get("include_obfuscation").cloned());

    if let Some(limit) = limit.or(older_limit) {
        options.entry("max_output_tokens").or_insert(limit);
    }
    for (parent, name, value) in nested {
        let Some(value) = value else { continue };
        if let Value::Object(parent) = options.entry(parent).or_insert(json!({})) {
            parent.entry(name).or_insert(value);
        }
    }
    options.extend(choice.map(|choice| ("tool_choice".into(), choice)));
    options.extend(streaming.map(|given| ("stream_options".into(), json!({"include_obfuscation": given}))));
    options
}

/// Chat Completions nests the details of a format or a tool choice under its type's name.
fn flattened(mut value: Value, nested: &str) -> Value {
    if let Some(fields) = value.as_object_mut()
        && let Some(Value::Object(details)) = fields.shift_remove(nested)
    {
        fields.extend(details);
    }
    value
}

pub(super) fn unsent(options: &Map<String, Value>) -> Option<String> {
    let is_set = |name: &&str| options.get(*name).is_some_and(|value| !value.is_null());
    let names: Vec<_> = UNSUPPORTED.into_iter().filter(is_set).collect();
    (!names.is_empty()).then(|| {
        format!(
            "these model_options are not sent, since the Responses API does not have them: {}; remove them, or set \
             the provider's `api_mode` to openai-chat in config.yaml",
            names.join(", ")
        )
    })
}
