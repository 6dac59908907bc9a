//! Filling in a declaration's variables, and keeping their values out of all that the server says.

use demiurge_egress::Secrets;
use demiurge_grants::Capability;
use demiurge_surface::Policy;
use demiurge_surface::manifest::{Piece, Template};
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

/// A shorter value is a setting, and hiding it would garble ordinary text.
const SHORTEST_SECRET: usize = 8;
/// A schema can refer to itself, so a walk through one is bounded.
const DEEPEST_SCHEMA: usize = 32;
const MOST_SCHEMA_STEPS: usize = 10_000;

/// The values that one connection was given. A token that is refreshed joins them later.
#[derive(Default)]
pub(super) struct Variables {
    /// Each spelling of each value, longest first, with the reference that stood for it.
    values: RwLock<Known>,
    /// The same for the parts of values that are addresses. A fault may quote one alone.
    address_parts: RwLock<Known>,
    /// Through which the declaration's variables were looked up.
    secrets: std::sync::OnceLock<Secrets>,
    /// The names of those that had a value.
    given: RwLock<Vec<String>>,
}

type Known = Vec<(SecretString, String)>;

impl Variables {
    /// `own` are the variables that the declaration itself sets, which come before the host's.
    pub(super) fn expand(
        &self,
        template: &Template<'_>,
        own: &[(&str, String)],
        secrets: &Secrets,
    ) -> Result<String, String> {
        let mut expanded = String::new();
        for piece in &template.0 {
            let (name, default) = match piece {
                Piece::Text(text) => {
                    expanded += text;
                    continue;
                }
                Piece::Variable { name, default } => (name, default),
            };
            let value = match own.iter().find(|(set, _)| set == name) {
                Some((_, value)) => Some(value.clone()).filter(|value| !value.is_empty() || default.is_none()),
                None => {
                    self.secrets.get_or_init(|| secrets.watching()).get(name).map_err(|error| error.to_string())?.map(
                        |value| {
                            self.remember(name, value.expose_secret());
                            self.given.write().push(name.to_string());
                            value.expose_secret().to_owned()
                        },
                    )
                }
            };
            expanded += &match (value, default) {
                (Some(value), _) => value,
                (None, Some(default)) => self.expand(default, own, secrets)?,
                (None, None) => return Err(format!("it needs ${{{name}}}: run `demiurge secret set {name}`")),
            };
        }
        Ok(expanded)
    }

    /// Fails if the policy denies what `use_of` says that the server does with one of the secrets that it was given.
    pub(super) fn check_policy(&self, use_of: impl Fn(&str) -> Option<Capability>) -> Result<(), String> {
        let policy = Policy::current();
        let denial = self
            .given
            .read()
            .iter()
            .filter_map(|name| use_of(name))
            .find_map(|needed| Some(policy.ban_on(&needed)?.denial(needed)));
        denial.map_or(Ok(()), |denial| Err(denial.to_string()))
    }

    /// Whether a secret that the declaration names has been replaced or removed since.
    pub(super) fn have_changed(&self) -> bool {
        self.secrets.get().is_some_and(Secrets::have_changed)
    }

    pub(super) fn remember(&self, name: &str, value: &str) {
        if value.len() < SHORTEST_SECRET || std::path::Path::new(value).is_dir() {
            return;
        }
        let add = |known: &RwLock<Known>, spelling: &str| {
            let mut known = known.write();
            if spelling.len() >= SHORTEST_SECRET && known.iter().all(|(other, _)| other.expose_secret() != spelling) {
                known.push((spelling.into(), format!("${{{name}}}")));
                known.sort_by_key(|(spelling, _)| std::cmp::Reverse(spelling.expose_secret().len()));
            }
        };
        // A result is often JSON inside a string, and a `url` is sent with some of its characters escaped.
        let in_json = Value::from(value).to_string();
        let in_url =
            |start: &str| Some(Url::parse(&format!("{start}{value}")).ok()?.as_str().strip_prefix(start)?.to_owned());
        add(&self.values, value);
        add(&self.values, &in_json[1..in_json.len() - 1]);
        ["http://h/", "http://h/?"].into_iter().filter_map(in_url).for_each(|escaped| add(&self.values, &escaped));
        if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
            let parts = [url.host_str(), url.password(), Some(url.path()), url.query()];
            parts.into_iter().flatten().for_each(|part| add(&self.address_parts, part));
        }
    }

    /// For an error or a line of the log.
    pub(super) fn hide(&self, text: &str) -> String {
        replaced(&replaced(text, &self.values), &self.address_parts)
    }

    /// For a result.
    pub(super) fn hide_within(&self, value: &mut Value) {
        match value {
            _ if self.values.read().is_empty() => {}
            Value::String(text) => *text = replaced(text, &self.values),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_within(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.hide_within(field));
                *fields = std::mem::take(fields)
                    .into_iter()
                    .map(|(key, field)| (replaced(&key, &self.values), field))
                    .collect();
            }
            _ => {}
        }
    }

    /// For a tool's schema. The names of its arguments stay, since providers allow few characters in them.
    pub(super) fn hide_in_schema(&self, schema: &mut Value) {
        match schema {
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_schema(item)),
            Value::Object(fields) => {
                for (keyword, field) in fields {
                    match (keyword.as_str(), field) {
                        ("required" | "$ref", _) => {}
                        ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                            named.values_mut().for_each(|schema| self.hide_in_schema(schema));
                        }
                        ("default" | "examples" | "enum" | "const", data) => self.hide_within(data),
                        (_, field) => self.hide_in_schema(field),
                    }
                }
            }
            text => self.hide_within(text),
        }
    }

    /// Puts back each choice that [`Self::hide_in_schema`] changed, but only where the server's own `schema` offers it.
    /// Anywhere else, a model could have the server publish a secret by writing its `${NAME}`.
    pub(super) fn restore_choices(&self, schema: &Value, arguments: &mut Value) {
        let mut steps = MOST_SCHEMA_STEPS;
        self.restore(schema, schema, arguments, 0, &mut steps);
    }

    fn restore(&self, root: &Value, schema: &Value, value: &mut Value, depth: usize, steps: &mut usize) {
        if !schema.is_object() || depth > DEEPEST_SCHEMA || *steps == 0 {
            return;
        }
        *steps -= 1;
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let is_shown_as = |choice: &&Value| {
            let mut shown = Value::clone(choice);
            self.hide_within(&mut shown);
            shown == *value
        };
        if let Some(choice) = list("enum").chain(schema.get("const")).find(is_shown_as) {
            return *value = choice.clone();
        }
        let referred = schema["$ref"].as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?));
        let mut descend = |schema: &Value, value: &mut Value| self.restore(root, schema, value, depth + 1, steps);
        ["anyOf", "oneOf", "allOf"].into_iter().flat_map(list).chain(referred).for_each(|other| descend(other, value));
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| descend(&schema["items"], item)),
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, field)| descend(&schema["properties"][name], field))
            }
            _ => {}
        }
    }
}

fn replaced(text: &str, known: &RwLock<Known>) -> String {
    known.read().iter().fold(text.to_owned(), |text, (value, reference)| text.replace(value.expose_secret(), reference))
}
