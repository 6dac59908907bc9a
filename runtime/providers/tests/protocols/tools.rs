//! Tools' names and schemas, as each provider must be sent them.

use demiurge_providers::{Error, Message, Provider, Reply, Request, ToolDefinition};
use serde_json::{Map, Value, json};

use crate::server::*;

async fn offer(provider: &dyn Provider, tools: &[ToolDefinition]) -> Result<Reply, Error> {
    provider.complete(Request { tools, ..request(&[Message::user("hi")], &Map::new()) }, &|_| ()).await
}

async fn sent_to(preset: &str, schema: Value) -> Value {
    let server = Server::playing([saying("ok")]).await;
    offer(&*server.preset(preset), &[ToolDefinition::new("f", "", &schema)]).await.unwrap();
    server.body(0)["tools"][0]["function"]["parameters"].take()
}

#[tokio::test]
async fn a_sound_schema_is_sent_as_it_is() {
    let node =
        json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}, "additionalProperties": false});
    let schema = json!({
        "type": "object",
        "properties": {"type": {"anyOf": [{"const": 1}, {"type": "null"}], "default": null}, "items": {"$ref": "#/$defs/node"}},
        "required": ["type"],
        "$defs": {"node": node},
    });
    assert_eq!(sent_to("groq", schema.clone()).await, schema);
}

#[tokio::test]
async fn alternatives_at_the_root_become_one_object() {
    let shape = |kind: &str, size: &str| json!({"properties": {"kind": {"const": kind}, size: {"type": "number"}}, "required": ["kind", size]});
    let schema = json!({
        "oneOf": [{"$ref": "#/definitions/circle"}, shape("square", "side")],
        "allOf": [{"properties": {"id": {"type": "string"}}, "required": ["id"]}],
        "not": {"required": ["x"]},
        "definitions": {"circle": shape("circle", "radius")},
    });
    let mut sent = sent_to("groq", schema).await;
    sent.as_object_mut().unwrap().shift_remove("definitions");
    let kind = json!({"anyOf": [{"const": "circle"}, {"const": "square"}]});
    let properties =
        json!({"id": {"type": "string"}, "kind": kind, "radius": {"type": "number"}, "side": {"type": "number"}});
    assert_eq!(sent, json!({"type": "object", "properties": properties, "required": ["id", "kind"]}));
}

#[tokio::test]
async fn what_is_malformed_is_mended_or_left_out() {
    let schema = json!({"$schema": "http://json-schema.org/draft-04/schema#", "required": null, "properties": {
        "tags": {"type": ["array", "null"]},
        "name": {"type": "STRING", "required": true, "description": null},
        "size": {"type": "int", "minimum": 0, "exclusiveMinimum": true},
        "pair": {"type": "array", "items": [{"type": "number"}, "string"]},
        "lost": {"$ref": "#/$defs/gone", "type": "any"},
        "same": {"$ref": "#/properties/tags"},
    }});
    let tags = json!({"type": ["array", "null"], "items": {}});
    let expected = json!({"type": "object", "required": ["name"], "properties": {
        "tags": tags,
        "name": {"type": "string"},
        "size": {"type": "integer", "minimum": 0},
        "pair": {"type": "array", "items": {"anyOf": [{"type": "number"}, {"type": "string"}]}},
        "lost": {},
        "same": tags,
    }});
    assert_eq!(sent_to("groq", schema).await, expected);
}

#[tokio::test]
async fn gemini_gets_only_the_keywords_that_it_reads() {
    let schema = json!({
        "additionalProperties": false,
        "required": ["level", "absent"],
        "properties": {
            "level": {"enum": [1, 2]},
            "mode": {"const": "fast"},
            "note": {"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}], "description": "A note."},
            "list": {"type": "array"},
            "tree": {"$ref": "#/$defs/tree"},
        },
        "$defs": {"tree": {"type": "object", "properties": {"left": {"$ref": "#/$defs/tree"}}}},
    });
    let expected = json!({"type": "object", "required": ["level"], "properties": {
        "level": {"type": "number", "description": "One of [1,2]."},
        "mode": {"type": "string", "enum": ["fast"]},
        "note": {"type": "string", "description": "A note."},
        "list": {"type": "array", "items": {"type": "string"}},
        "tree": {"type": "object", "properties": {"left": {"type": "object"}}},
    }});
    assert_eq!(sent_to("gemini", schema).await, expected);
}

#[tokio::test]
async fn references_that_multiply_do_not_blow_a_schema_up() {
    let level = |n: usize| {
        let next = (0..10).map(|key| (key.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)})));
        (n.to_string(), json!({"type": "object", "properties": next.collect::<Value>()}))
    };
    let schema = json!({"$ref": "#/$defs/0", "$defs": (0..30).map(level).collect::<Value>()});
    assert!(sent_to("gemini", schema).await.to_string().len() < 200_000);
}

#[tokio::test]
async fn a_schema_that_is_still_refused_moves_into_its_tools_description() {
    let server = Server::answering(|_, body| match body["tools"][1]["function"]["parameters"].to_string() {
        schema if schema.contains("$filter") => {
            refusal(400, "tools.1.custom.input_schema.properties: Property keys should match pattern")
        }
        _ => saying("ok"),
    })
    .await;
    let sound = json!({"type": "object", "properties": {"n": {"type": "integer", "multipleOf": 2}}});
    let odd = json!({"properties": {"$filter": {"type": "string"}, "top": {"type": "integer"}}});
    let (provider, tools) =
        (server.openai(), [ToolDefinition::new("a", "", &sound), ToolDefinition::new("b", "Lists.", &odd)]);
    offer(&*provider, &tools).await.unwrap();
    let count = server.count();
    offer(&*provider, &tools).await.unwrap();
    assert_eq!(server.count(), count + 1, "it is remembered");

    let sent = &server.body(count)["tools"];
    assert_eq!(sent[0]["function"]["parameters"], sound);
    assert_eq!(sent[1]["function"]["parameters"]["properties"], json!({"top": {"type": "integer"}}));
    assert!(sent[1]["function"]["description"].as_str().unwrap().contains("$filter"));
}

#[tokio::test]
async fn a_name_that_providers_refuse_is_changed_on_the_way_out_and_back() {
    let server = Server::answering(|_, body| {
        let function = json!({"name": body["tools"][0]["function"]["name"]});
        completion(&[delta(json!({"tool_calls": [{"id": "a", "function": function}]})), finish("tool_calls")])
    })
    .await;
    let tools = ["notes.add", "notes_add"].map(|name| ToolDefinition::new(name, "", &json!({})));
    assert_eq!(offer(&*server.openai(), &tools).await.unwrap().tool_calls[0].name, "notes.add");
    let names = [0, 1].map(|at| server.body(0)["tools"][at]["function"]["name"].to_string());
    assert!(!names[0].contains('.') && names[0] != names[1], "{names:?}");
}

#[tokio::test]
async fn too_many_tools_gives_advice() {
    let reasons = [
        "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length 140 instead.",
        "'tools' : maximum number of items is 128",
        "At most 512 function declarations can be specified.",
        "Maximum tools limit reached. 250 tools have been provided but the maximum is 200.",
    ];
    for reason in reasons {
        let server = Server::playing([refusal(400, reason)]).await;
        let error = offer(&*server.openai(), &[ToolDefinition::new("f", "", &json!({}))]).await.unwrap_err();
        assert!(error.to_string().contains("`tools.include`"), "{error}");
    }
}
