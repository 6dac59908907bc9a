//! The body of a Responses request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::options;
use crate::{
    Image,
    history::Entry,
    protocol::{Prepared, Protocol, with_options},
    reasoning::{Part, in_order},
};

pub(crate) struct Responses {
    pub provider: String,
}

impl Protocol for Responses {
    type Draft = super::reply::Output;

    fn body(&self, call: &Prepared<'_>) -> serde_json::Result<Vec<u8>> {
        let request = call.request;
        let mut fields = Map::new();
        fields.insert("stream".into(), true.into());
        fields.insert("store".into(), false.into());
        fields.insert("include".into(), json!(["reasoning.encrypted_content"]));
        if self.provider == "openai" {
            fields.extend(call.prompt_cache_key().map(|key| ("prompt_cache_key".into(), key)));
        }
        let fields = with_options(fields, &options::translated(request.options), call);
        // A strict tool, which is the default here, would have to list every property as required.
        let tools = call.tools.iter().map(|tool| Tool {
            r#type: "function",
            name: tool.name,
            description: tool.description,
            parameters: tool.schema,
            strict: false,
        });
        let mut input = Vec::with_capacity(call.history.len());
        call.history.iter().for_each(|entry| add_items(entry, &mut input));
        call.to_body(fields, tools, Conversation { instructions: request.whole_system(), input })
    }

    fn unsent_options(&self, options: &Map<String, Value>) -> Option<String> {
        options::unsent(options)
    }
}

fn add_items<'a>(entry: &'a Entry<'a>, input: &mut Vec<Item<'a>>) {
    match entry {
        Entry::User { text, images } => {
            input.push(Item::Message { role: "user", content: content(text, images), fields: &Value::Null });
        }
        Entry::Tool { call_id, text, images, .. } => {
            input.push(Item::FunctionCallOutput { call_id, output: content(text, images) });
        }
        Entry::Assistant { text, calls, reasoning } => {
            input.extend(in_order(*reasoning, text, calls).into_iter().map(|part| match part {
                Part::Thought(item) => Item::Reasoning(item),
                // A message with an id is sent in the form in which it came.
                Part::Text(text, fields) if fields["id"].is_string() => {
                    let part = json!({"type": "output_text", "text": text, "annotations": []});
                    Item::Message { role: "assistant", content: Content::Parts(vec![part]), fields }
                }
                Part::Text(text, fields) => Item::Message { role: "assistant", content: Content::Text(text), fields },
                Part::Call(call, fields) => {
                    Item::FunctionCall { call_id: &call.id, name: &call.name, arguments: call.arguments.get(), fields }
                }
            }));
            // Reasoning is refused unless what it led to follows it.
            while input.pop_if(|last| matches!(last, Item::Reasoning(_))).is_some() {}
        }
    }
}

fn content<'a>(text: &'a str, images: &[&Image]) -> Content<'a> {
    if images.is_empty() {
        return Content::Text(text);
    }
    let text = (!text.is_empty()).then(|| json!({"type": "input_text", "text": text}));
    let images =
        images.iter().map(|image| json!({"type": "input_image", "image_url": image.data_url(), "detail": "auto"}));
    Content::Parts(text.into_iter().chain(images).collect())
}

#[derive(Serialize)]
struct Conversation<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: Cow<'a, str>,
    input: Vec<Item<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'a str,
        content: Content<'a>,
        #[serde(flatten)]
        fields: &'a Value,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
        #[serde(flatten)]
        fields: &'a Value,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Content<'a>,
    },
    #[serde(untagged)]
    Reasoning(&'a Value),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
struct Tool<'a> {
    r#type: &'a str,
    name: &'a str,
    description: &'a RawValue,
    parameters: &'a RawValue,
    strict: bool,
}
