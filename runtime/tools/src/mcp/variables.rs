//! `${NAME}` in a declaration's `env` and `headers`, and keeping those values out of all that the server says.

use std::sync::LazyLock;

use demiurge_egress::Secrets;
use regex::Regex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_][A-Za-z0-9_./-]*)\}").expect("the pattern is valid"));

/// A shorter value is a setting, and hiding it would garble ordinary text.
const SHORTEST_SECRET: usize = 8;

/// The values that one connection was given, each with the reference that stood for it.
#[derive(Default)]
pub(super) struct Variables(Vec<(String, SecretString)>);

impl Variables {
    pub(super) fn expand(&mut self, text: &str, secrets: &Secrets) -> Result<String, String> {
        let (mut expanded, mut done) = (String::new(), 0);
        for found in REFERENCE.captures_iter(text) {
            let (whole, name) = (found.get_match(), &found[1]);
            let value = secrets.get(name).map_err(|error| error.to_string())?;
            let value = value.ok_or_else(|| format!("it needs ${{{name}}}: run `demiurge secret set {name}`"))?;
            expanded.extend([&text[done..whole.start()], value.expose_secret()]);
            done = whole.end();
            let is_folder = std::path::Path::new(value.expose_secret()).is_dir();
            if value.expose_secret().len() >= SHORTEST_SECRET && !is_folder {
                self.0.push((whole.as_str().to_owned(), value));
            }
        }
        Ok(expanded + &text[done..])
    }

    pub(super) fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (reference, value)| {
            // A result is often JSON inside a string.
            let in_json = Value::from(value.expose_secret()).to_string();
            text.replace(value.expose_secret(), reference).replace(&in_json[1..in_json.len() - 1], reference)
        })
    }

    pub(super) fn hide_within(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_within(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_within(field)),
            _ => {}
        }
    }
}

/// The names of the variables that `text` refers to.
pub(super) fn references(text: &str) -> impl Iterator<Item = &str> {
    REFERENCE.find_iter(text).map(|reference| reference.as_str())
}
