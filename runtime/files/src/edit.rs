//! Edits to YAML text that keep the author's comments, order, line endings and byte-order mark.
//!
//! Each takes the file's text and returns the new text, which is parsed again and must mean exactly what was asked.
//! The path only names the file in a fault.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;
use yaml_edit::{Mapping, Sequence, YamlFile, YamlNode};

use crate::{Fault, JsonObject, files, yaml};

/// Sets the value under `keys`, adding the mappings that lead to it.
pub fn set(path: &Path, text: &str, keys: &[&str], value: &impl Serialize) -> Result<String, Fault> {
    let value = serde_json::to_value(value).map_err(|error| Fault::new(path, error.to_string()))?;
    change(path, text, |root| {
        let mut place = root;
        for (depth, key) in keys.iter().enumerate() {
            if place.is_null() {
                *place = JsonObject::new().into();
            }
            let mapping =
                place.as_object_mut().ok_or_else(|| format!("`{}` is not a mapping", keys[..depth].join(".")))?;
            place = mapping.entry(*key).or_insert(Value::Null);
        }
        *place = value;
        Ok(())
    })
}

/// Removes the entry under `keys`, if it is there.
pub fn remove(path: &Path, text: &str, keys: &[&str]) -> Result<String, Fault> {
    change(path, text, |root| {
        if let Some((last, parents)) = keys.split_last()
            && let Some(Value::Object(parent)) = parents.iter().try_fold(root, |value, key| value.get_mut(key))
        {
            parent.shift_remove(*last);
        }
        Ok(())
    })
}

/// Lets `edit` change the file's value, and touches only the text of what it changed.
pub fn change(path: &Path, text: &str, edit: impl FnOnce(&mut Value) -> Result<(), String>) -> Result<String, Fault> {
    let old: JsonObject = parse(path, text)?;
    let mut new = Value::Object(old.clone());
    edit(&mut new).map_err(|cause| Fault::new(path, cause))?;
    let rewritten = new.as_object().and_then(|new| {
        let edited =
            if *new == old { text.to_owned() } else { in_plain_form(text, |plain| rewrite(plain, &old, new))? };
        (parse::<JsonObject>(path, &edited).ok()? == *new).then_some(edited)
    });
    rewritten.ok_or_else(|| {
        Fault::new(path, "the file cannot be edited without changing something else in it")
            .hint("write out the anchors and aliases around the entry, or make the change by hand")
    })
}

/// If the value under `keys` is a list written as `- item` lines, how many other keys its mapping has.
pub fn keys_beside_block_list(text: &str, [parent, key]: [&str; 2]) -> Option<usize> {
    let mapping = YamlFile::parse(&files::plain(text)).tree().document()?.get_mapping(parent)?;
    mapping.get_sequence(key).filter(|list| !list.is_flow_style()).map(|_| mapping.len() - 1)
}

/// The value of a text that is about to be edited, or its first fault.
pub fn parse<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T, Fault> {
    yaml::parse(path, text).map_err(|faults| faults.into_iter().next().unwrap_or_else(|| Fault::new(path, "bad YAML")))
}

/// Edits `text` without its byte-order mark and with a `\n` at the end of every line, and then puts it back as it was.
fn in_plain_form(text: &str, edit: impl FnOnce(&str) -> Option<String>) -> Option<String> {
    let mark = if text.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let mut plain = files::plain(text);
    let open_ended = !plain.is_empty() && !plain.ends_with('\n');
    if open_ended {
        plain.push('\n');
    }
    let edited = edit(&plain)?;
    let edited = if open_ended { edited.strip_suffix('\n').unwrap_or(&edited) } else { &edited };
    Some(mark.to_owned() + &edited.replace('\n', if text.contains("\r\n") { "\r\n" } else { "\n" }))
}

fn rewrite(text: &str, old: &JsonObject, new: &JsonObject) -> Option<String> {
    let file: YamlFile = text.parse().ok()?;
    match file.document().and_then(|document| document.as_mapping()) {
        Some(root) => update_mapping(&root, old, new).map(|()| file.to_string()),
        // The file has only comments, if anything.
        None => Some(text.to_owned() + &serde_saphyr::to_string(new).ok()?),
    }
}

fn update_mapping(mapping: &Mapping, old: &JsonObject, new: &JsonObject) -> Option<()> {
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (mapping.get(key), old.get(key), value) {
            (Some(YamlNode::Mapping(inner)), Some(Value::Object(old)), Value::Object(new)) if !old.is_empty() => {
                update_mapping(&inner, old, new)?;
            }
            (Some(YamlNode::Sequence(list)), Some(Value::Array(old)), Value::Array(new)) => {
                update_list(&list, old, new)?
            }
            _ => mapping.set(key, node(value, mapping.is_flow_style())?),
        }
    }
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        mapping.remove(key);
    }
    Some(())
}

/// Items that stay keep their text, and with it their comments.
fn update_list(list: &Sequence, old: &[Value], new: &[Value]) -> Option<()> {
    let mut items: Vec<&Value> = old.iter().collect();
    let has_brackets = matches!(list.get(0), Some(YamlNode::Mapping(first)) if first.is_flow_style());
    for (index, wanted) in new.iter().enumerate() {
        while items.get(index).is_some_and(|item| *item != wanted) && items[index..].contains(&wanted) {
            items.remove(index);
            list.remove(index);
        }
        if items.get(index) != Some(&wanted) {
            items.insert(index, wanted);
            list.insert(index, node(wanted, list.is_flow_style() || wanted.is_object() && has_brackets)?);
        }
    }
    for last in (new.len()..items.len()).rev() {
        // Removing the last of `[ a, b ]` would take the space before the bracket with it, so `a` takes its place.
        let text = list.to_string();
        if last > 0 && text.trim_end().ends_with(" ]") && list.is_flow_style() && !text.trim_end().contains('\n') {
            list.set(last, list.get(last - 1)?);
            list.remove(last - 1);
        } else {
            list.remove(last);
        }
    }
    Some(())
}

/// `value` as syntax. Inside brackets it is JSON, unless it is one plain word.
fn node(value: &Value, in_brackets: bool) -> Option<YamlNode> {
    let is_word = value.as_str().is_some_and(|text| text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)));
    let text = if in_brackets && !is_word {
        format!("value: {}\n", if value.is_object() { self::in_brackets(value) } else { value.to_string() })
    } else {
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: false };
        serde_saphyr::to_string_with_options(&serde_json::json!({ "value": value }), options).ok()?
    };
    text.parse::<YamlFile>().ok()?.document()?.get("value")
}

/// `value` on one line, as in `{tool: patch, path: "src/**"}`. What could be read in another way is written as JSON.
pub fn in_brackets(value: &Value) -> String {
    const NOT_TEXT: [&str; 11] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf"];
    let is_word = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
            && !NOT_TEXT.contains(&text.to_ascii_lowercase().as_str())
    };
    match value {
        Value::String(text) if is_word(text) => text.clone(),
        Value::Object(members) => {
            let member = |(key, value): (&String, &Value)| {
                format!("{}: {}", in_brackets(&key.as_str().into()), in_brackets(value))
            };
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        value => value.to_string(),
    }
}
