//! A server's result as a [`ToolResult`]. Each block is read by itself, so one that cannot be used costs no other.

use serde_json::{Value, json};

use crate::{ToolResult, media, text};

const UNKNOWN_BLOCK_CHARS: usize = 4000;

/// One block of a result.
struct Block {
    /// Its text, or else a note such as `[image image/png]`.
    text: String,
    /// What the model reads, where that is more than `text`.
    for_model: Option<String>,
    image: Option<Vec<u8>>,
}

pub(super) fn converted(server: &str, tool: &str, result: &Value) -> ToolResult {
    let sent = match &result["content"] {
        Value::Array(blocks) => &blocks[..],
        // The first drafts of the protocol had `toolResult` in place of `content`.
        Value::Null => result.get("toolResult").map(std::slice::from_ref).unwrap_or_default(),
        block => std::slice::from_ref(block),
    };
    let blocks: Vec<Block> = sent.iter().map(Block::read).collect();
    let texts: Vec<&str> = blocks.iter().map(|block| block.text.as_str()).collect();
    let mut told: Vec<String> =
        blocks.iter().map(|block| block.for_model.as_ref().unwrap_or(&block.text).clone()).collect();
    let (mut content, mut data) = (texts.join("\n"), json!({"mcpServer": server, "mcpTool": tool}));
    if let Some(structured) = result.get("structuredContent") {
        data["structuredContent"] = structured.clone();
        // The protocol asks a server to repeat this as text. Some send nothing, and some only a summary.
        if content.trim().is_empty() {
            content = structured.to_string();
            told = vec![content.clone()];
        } else if !is_repeated(structured, &texts)
            && !wrapped(structured).is_some_and(|inner| *inner == result["content"])
        {
            let encoded: Vec<&str> = sent.iter().filter_map(payload).filter(|data| !data.is_empty()).collect();
            let mut structured = structured.clone();
            drop_payloads(&mut structured, &encoded);
            told.push(structured.to_string());
        }
    }
    ToolResult {
        is_error: result["isError"] == true || result["isError"] == "true",
        model_output: Some(told.join("\n")).filter(|told| *told != content),
        images: blocks.into_iter().filter_map(|block| block.image).collect(),
        ..ToolResult::text(content).with_data(data)
    }
}

/// Whether `texts` already say all that `structured` does, so that the model would read it twice.
fn is_repeated(structured: &Value, texts: &[&str]) -> bool {
    let spells = |text: &str, value: &Value| value == text || text.parse::<Value>().is_ok_and(|read| read == *value);
    let is_said = |value: &Value| {
        let item_by_item = |items: &Vec<Value>| {
            items.len() == texts.len() && texts.iter().zip(items).all(|(text, item)| spells(text, item))
        };
        texts.iter().any(|text| spells(text, value)) || value.as_array().is_some_and(item_by_item)
    };
    structured.is_null() || *structured == json!({}) || is_said(structured) || wrapped(structured).is_some_and(is_said)
}

/// The SDKs put a result that is not an object under one key, as in `{"result": 3}`.
fn wrapped(structured: &Value) -> Option<&Value> {
    structured
        .get("result")
        .or(structured.get("content"))
        .filter(|_| structured.as_object().is_some_and(|all| all.len() == 1))
}

/// A second copy of a block's bytes would fill the model's context with base64.
fn drop_payloads(value: &mut Value, encoded: &[&str]) {
    match value {
        Value::String(text) if encoded.contains(&text.as_str()) => *text = "[the data of a block above]".into(),
        Value::Array(items) => items.iter_mut().for_each(|item| drop_payloads(item, encoded)),
        Value::Object(fields) => fields.values_mut().for_each(|field| drop_payloads(field, encoded)),
        _ => {}
    }
}

/// A block's bytes, in base64.
fn payload(block: &Value) -> Option<&str> {
    block["data"].as_str().or(block["resource"]["blob"].as_str())
}

/// Some servers send their base64 as a `data:` URL.
fn decoded(data: &str) -> Option<Vec<u8>> {
    let data = data.split_once(";base64,").map_or(data, |(_, data)| data);
    media::from_base64(data).ok().filter(|bytes| !bytes.is_empty())
}

impl Block {
    fn read(block: &Value) -> Self {
        let part = block.get("resource").unwrap_or(block);
        // A server that writes every field of one struct sends an empty `text` beside a block's bytes.
        let text = part["text"].as_str().filter(|text| !text.is_empty() || payload(block).is_none_or(str::is_empty));
        if let Some(text) = text.or(block.as_str()) {
            let for_model = part["uri"].as_str().map(|uri| format!("[resource {uri}]\n{text}"));
            return Self { text: text.to_owned(), for_model, image: None };
        }
        let words =
            [&block["type"], &part["mimeType"], &part["name"], &part["uri"]].into_iter().filter_map(Value::as_str);
        let label = words.collect::<Vec<_>>().join(" ");
        let noted = |for_model| Self { text: format!("[{label}]"), for_model, image: None };
        let left_out = |why: &str| noted(Some(format!("[{label}: left out, since {why}]")));
        let unusable = || left_out("only text and pictures can be passed on");
        let is_image =
            block["type"] == "image" || part["mimeType"].as_str().is_some_and(|kind| kind.starts_with("image/"));
        match (block["type"].as_str(), payload(block).map(decoded)) {
            (Some("audio"), _) => unusable(),
            (Some("image" | "resource"), Some(None)) => left_out("its data is empty or not base64"),
            (Some("image" | "resource"), Some(image)) if is_image => Self { image, ..noted(None) },
            (Some("resource"), Some(Some(bytes))) => match String::from_utf8(bytes) {
                Ok(text) if !text.contains('\0') => noted(Some(format!("[{label}]\n{text}"))),
                _ => unusable(),
            },
            (Some("resource_link"), _) => {
                let about: Vec<_> =
                    [&block["title"], &block["description"]].into_iter().filter_map(Value::as_str).collect();
                noted((!about.is_empty()).then(|| format!("[{label}] {}", about.join(": "))))
            }
            _ => {
                let whole = text::bounded(&block.to_string(), UNKNOWN_BLOCK_CHARS).into_owned();
                noted(Some(format!("[a block of an unknown form] {whole}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(texts: &[&str], structured: Value) -> String {
        let content: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        crate::for_model(&converted("s", "t", &json!({"content": content, "structuredContent": structured}))).into()
    }

    #[test]
    fn structured_content_is_told_once() {
        assert_eq!(told(&["Found 1."], json!({"id": 7})), "Found 1.\n{\"id\":7}");
        assert_eq!(told(&[], json!({"id": 7})), "{\"id\":7}");
        assert_eq!(told(&["{\n \"b\": 1, \"a\": 2}"], json!({"a": 2, "b": 1})), "{\n \"b\": 1, \"a\": 2}");
        assert_eq!(told(&["hello"], json!({"result": "hello"})), "hello");
        assert_eq!(told(&["1", "2"], json!({"result": [1, 2]})), "1\n2");
    }

    #[test]
    fn a_picture_is_taken_in_each_form_and_its_bytes_stay_out_of_the_text() {
        let content = json!([
            {"type": "image", "mimeType": "image/png", "data": "b25lIQ==", "text": ""},
            {"type": "image", "data": "data:image/png;base64,dHdv\nIQ"},
            {"type": "image", "mimeType": "image/png", "data": "not base64!"},
            {"type": "resource", "resource": {"uri": "file:///a.png", "mimeType": "image/png", "blob": "dGhyZWU="}},
        ]);
        let result =
            converted("s", "t", &json!({"content": content, "structuredContent": {"png": "b25lIQ==", "n": 1}}));
        assert_eq!(result.images, [&b"one!"[..], b"two!", b"three"]);
        let told = crate::for_model(&result);
        assert!(told.contains("not base64") && told.contains("\"n\":1") && !told.contains("b25l"), "{told}");
    }
}
