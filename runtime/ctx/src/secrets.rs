//! What a component gets of the host's secrets: placeholders for those that it may use, and the values of those bound to it.

use std::collections::HashSet;

use demiurge_egress::{LentSecret, Secrets, placeholder, spellings};
use demiurge_grants::{Capability, Name, Pattern, Target};
use demiurge_sandbox::{Mount, Source};
use demiurge_surface::{Component, Core, yaml};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::code::{Prepared, in_guest};
use crate::error::Error;

/// Any run of this many bytes of a value is redacted, so that it is found when cut short, escaped or split into lines.
const PIECE: usize = 12;
/// A shorter value, such as `1` or `eu`, is no secret, and would be found in every message.
const SHORTEST: usize = 4;

/// The values that a call was handed under `secret.bind`, by their names.
#[derive(Default)]
pub(crate) struct Bound(Vec<(String, SecretString)>);

#[derive(Default)]
pub(crate) struct Given {
    pub environment: Vec<(String, String)>,
    pub lent: Vec<LentSecret>,
    pub bound: Bound,
    /// A package's `config.yaml` files, with the values of its bound options in place of their placeholders.
    pub configs: Vec<Mount>,
    /// The names of the options that would be bound, and that the store lacks.
    pub unset: Vec<String>,
}

pub(crate) fn give(secrets: &Secrets, core: &Core, component: &Component, prepared: &Prepared) -> Result<Given, Error> {
    let mut given = Given::default();
    let options = &component.authority.secrets;
    let mut values = Vec::new();
    let is_allowed = |grant: &Capability| component.grants().ban_on_part_of(grant).is_none();
    for option in options {
        let Some(value) = secrets.get(&option.key)? else {
            given.unset.extend(option.bound.then(|| option.key.clone()));
            continue;
        };
        if option.bound && is_allowed(&Capability::named(Name::SecretBind, &option.option)) {
            given.bind(&option.option, &value);
            values.push((option.placeholder.as_str(), value.clone()));
        }
        let mut hosts = option.hosts.clone();
        hosts.retain(|host| is_allowed(&Capability::secret_use(&option.option, host.clone())));
        given.lent.push(LentSecret { name: option.option.clone(), value, hosts });
    }
    // A grant that names one of the package's options is about that option, never a variable of the host.
    let value_of = |name: &str| if options.iter().any(|one| one.option == name) { Ok(None) } else { secrets.get(name) };
    for grant in component.grants().iter().filter(|grant| is_allowed(grant)) {
        match (grant.name(), grant.target()) {
            (_, Target::Secret { name, host }) => {
                let Some(value) = value_of(name)? else { continue };
                given.environment.push((name.clone(), placeholder(name)));
                given.lent.push(LentSecret { name: name.clone(), value, hosts: vec![host.clone()] });
            }
            (Name::SecretBind, Target::Named(Pattern::Exact(name))) => {
                value_of(name)?.inspect(|value| given.bind(name, value));
            }
            _ => {}
        }
    }
    for place in prepared.places.iter().filter(|_| !values.is_empty()) {
        let path = format!("{place}/config.yaml");
        let Ok(text) = demiurge_surface::files::read_text(&core.root.join(&path)) else { continue };
        if values.iter().any(|(held, _)| text.contains(held)) {
            let mut config: Value = yaml::parse(core.root.join(&path), &text)?;
            fill(&mut config, &values);
            given.configs.push(Mount::new(in_guest(&path), Source::Bytes(config.to_string().into_bytes().into())));
        }
    }
    Ok(given)
}

pub(crate) fn not_set(name: &str) -> String {
    format!("the secret {name} is not set; run `demiurge secret set {name}`")
}

/// The name in the store of the secret that `needed` is about, if it is its value that the component lacks.
pub(crate) fn unset<'a>(component: &'a Component, lent: &[LentSecret], needed: &'a Capability) -> Option<&'a str> {
    let Target::Secret { name, .. } = needed.target() else { return None };
    if lent.iter().any(|secret| secret.name == *name) {
        return None;
    }
    let option = component.authority.secrets.iter().find(|option| option.option == *name);
    option.map(|option| option.key.as_str()).or(component.grants().allows(needed).then_some(name.as_str()))
}

impl Given {
    fn bind(&mut self, name: &str, value: &SecretString) {
        self.environment.push((name.to_owned(), value.expose_secret().to_owned()));
        self.bound.0.push((name.to_owned(), value.clone()));
    }
}

impl Bound {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn grants(&self) -> impl Iterator<Item = Capability> {
        self.0.iter().map(|(name, _)| Capability::named(Name::SecretBind, name))
    }

    /// The text with `[secret NAME]` in place of each value. This guards against accidents: code that holds a value
    /// can always encode it.
    pub fn redact(&self, text: String) -> String {
        self.0.iter().fold(text, |text, (name, value)| redact(text, name, value.expose_secret().trim()))
    }
}

fn redact(text: String, name: &str, value: &str) -> String {
    if value.len() < SHORTEST || text.is_empty() {
        return text;
    }
    let as_python_bytes = value.as_bytes().escape_ascii().to_string().replace("\\\"", "\"");
    let as_python_text = value.replace('\\', "\\\\");
    let forms: HashSet<String> = spellings(value).chain([as_python_bytes, as_python_text]).collect();
    let mut is_secret = vec![false; text.len()];
    for form in &forms {
        let length = form.len().min(PIECE);
        let pieces: HashSet<&[u8]> = form.as_bytes().windows(length).collect();
        for (start, _) in text.as_bytes().windows(length).enumerate().filter(|(_, piece)| pieces.contains(piece)) {
            is_secret[start..start + length].fill(true);
        }
    }
    let (mut redacted, mut was_secret) = (String::new(), false);
    for (at, character) in text.char_indices() {
        match (is_secret[at], was_secret) {
            (false, _) => redacted.push(character),
            (true, false) => redacted.extend(["[secret ", name, "]"]),
            (true, true) => {}
        }
        was_secret = is_secret[at];
    }
    redacted
}

fn fill(config: &mut Value, values: &[(&str, SecretString)]) {
    match config {
        Value::String(text) => {
            values.iter().for_each(|(held, value)| *text = text.replace(held, value.expose_secret()))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, values)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, values)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_redacted_when_it_is_quoted_escaped_or_cut_short() {
        let long = "-----KEY-----\nAAAABBBBCCCCDDDD\nEEEEFFFFGGGGHHHH\n";
        for (value, text, expected) in [
            ("hunter2", "bad: 'hunter2' é", "bad: '[secret K]' é"),
            ("a\\b c", r"'a\\b c' ?k=a%5Cb%20c", "'[secret K]' ?k=[secret K]"),
            ("pä'ss", r"b'p\xc3\xa4\'ss'", "b'[secret K]'"),
            (long, r"'-----KEY-----\nAAAABBBBCC...", "'[secret K]..."),
            (long, "line 3: EEEEFFFFGGGGHHHH.", "line 3: [secret K]."),
            ("1", "line 1", "line 1"),
        ] {
            assert_eq!(redact(text.into(), "K", value), expected);
        }
    }
}
