//! Every scalar of a YAML file with the keys that lead to it, for code that compares or masks files of any shape.

use std::ops::Range;
use std::path::Path;

use super::node::{Node, Value};

/// One value that is not null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scalar {
    /// The keys above it. The items of a list share their keys.
    pub keys: Vec<String>,
    pub text: String,
    /// Where it is spelt in the file.
    pub bytes: Range<usize>,
}

/// The scalars of `text` in order, or `None` if it is not YAML within the usual limits.
pub fn scalars(text: &str) -> Option<Vec<Scalar>> {
    let body = text.trim_start_matches('\u{feff}');
    let root = Node::parse(Path::new(""), body).ok().filter(|_| text.len() <= crate::files::MANIFEST_LIMIT)?;
    let mut found = Vec::new();
    collect(&root, body, &mut Vec::new(), &mut found);
    let mark = text.len() - body.len();
    Some(found.into_iter().map(|one| Scalar { bytes: one.bytes.start + mark..one.bytes.end + mark, ..one }).collect())
}

fn collect(node: &Node, source: &str, keys: &mut Vec<String>, found: &mut Vec<Scalar>) {
    match &node.value {
        Value::Null => {}
        Value::List(items) => items.iter().for_each(|item| collect(item, source, keys, found)),
        Value::Map(entries) => {
            for (key, value) in entries {
                keys.push(spelling(key, source));
                collect(value, source, keys, found);
                keys.pop();
            }
        }
        _ => found.push(Scalar { keys: keys.clone(), text: spelling(node, source), bytes: node.bytes.clone() }),
    }
}

fn spelling(node: &Node, source: &str) -> String {
    match &node.value {
        Value::Text(text) => text.clone(),
        _ => source.get(node.bytes.clone()).unwrap_or_default().to_owned(),
    }
}
