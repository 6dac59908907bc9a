//! Takes the secrets that are written out in an imported declaration, and leaves a `${NAME}` in the place of each.

use std::collections::BTreeMap;

use demiurge_egress::{SecretError, Secrets};
use demiurge_revisions::looks_secret;
use secrecy::ExposeSecret;
use serde_json::Value;

/// How the keys of well-known services start, for those that are given under a name that does not say so.
const KEY_PREFIXES: [&str; 7] = ["sk-", "sk_live_", "ghp_", "github_pat_", "glpat-", "xoxb-", "xoxp-"];
const SHORTEST_KEY: usize = 20;
/// Of a part of a URL's path that is taken for a secret.
const SHORTEST_SEGMENT: usize = 16;

/// The prefix keeps it from standing in for a provider's key, such as `OPENAI_API_KEY`.
pub fn variable_name(server: &str, what: &str) -> String {
    let name = format!("MCP_{server}_{}", what.trim_matches('-'));
    name.chars().take(200).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}

struct Extraction<'a> {
    server: &'a str,
    store: &'a Secrets,
    found: BTreeMap<String, String>,
}

/// Gives each secret of `declared` by its new name. Nothing is stored yet.
pub fn extract(server: &str, declared: &mut Value, store: &Secrets) -> Result<BTreeMap<String, String>, SecretError> {
    let mut extraction = Extraction { server, store, found: BTreeMap::new() };
    for (field, value) in declared.as_object_mut().into_iter().flatten() {
        match (field.as_str(), value) {
            ("url", Value::String(url)) => *url = extraction.value("url", false, url)?,
            ("env" | "headers", Value::Object(settings)) => {
                for (name, value) in settings {
                    let text = value.as_str().unwrap_or_default();
                    *value = extraction.value(name, names_secret(name, text), text)?.into();
                }
            }
            ("args", Value::Array(args)) => {
                let mut before = String::new();
                for argument in args {
                    let text = argument.as_str().unwrap_or_default().to_owned();
                    *argument = extraction.argument(&before, &text)?.into();
                    before = text;
                }
            }
            _ => {}
        }
    }
    Ok(extraction.found)
}

/// Whether `name`, as a variable, a header, an option or a parameter, says that its value is a secret.
fn names_secret(name: &str, value: &str) -> bool {
    !value.is_empty() && value.parse::<bool>().is_err() && looks_secret(Some(&name.to_uppercase()), None, "value")
}

fn is_known_key(text: &str) -> bool {
    text.len() >= SHORTEST_KEY && KEY_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

/// Whether a part of a URL's path reads like a key and not like words. Hosted servers often put the key there, under no
/// name. To take an id for a key costs nothing, since the server gets the same address.
fn looks_random(segment: &str) -> bool {
    let has = |text: &str, kind: fn(&u8) -> bool| text.as_bytes().iter().any(kind);
    let is_mixed =
        |run: &str| run.len() >= SHORTEST_SEGMENT && has(run, u8::is_ascii_digit) && has(run, u8::is_ascii_alphabetic);
    let is_break = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    segment.len() >= SHORTEST_SEGMENT
        && (segment.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
            || segment.split(|c: char| !c.is_ascii_alphanumeric()).any(is_mixed)
            || segment.as_bytes().windows(2).filter(is_break).count() >= 5)
}

impl Extraction<'_> {
    fn argument(&mut self, before: &str, text: &str) -> Result<String, SecretError> {
        // As in `--token=X`, Docker's `-e TOKEN=X`, and `--header "X-Api-Key: X"`.
        let name_end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).unwrap_or(text.len());
        let (name, rest) = text.split_at(name_end);
        let option = before.starts_with('-') && !before.contains('=') && !text.starts_with('-');
        match rest.strip_prefix(['=', ':']).map(str::trim_start).filter(|value| !value.starts_with("//")) {
            _ if option && names_secret(before, text) => self.value(before, true, text),
            Some(value) => {
                Ok(text[..text.len() - value.len()].to_owned() + &self.value(name, names_secret(name, value), value)?)
            }
            None => self.value(if option { before } else { "argument" }, false, text),
        }
    }

    /// `text`, with as little of it replaced as hides the secret, so that the declaration still says what it reaches.
    fn value(&mut self, name: &str, is_named_secret: bool, text: &str) -> Result<String, SecretError> {
        if let Some((address, query)) = text.split_once('?').filter(|_| text.contains("://") && !is_named_secret) {
            let parameters = query.split('&').map(|parameter| match parameter.split_once('=') {
                Some((key, value)) => Ok(format!("{key}={}", self.value(key, names_secret(key, value), value)?)),
                None => Ok(parameter.to_owned()),
            });
            let query = parameters.collect::<Result<Vec<_>, SecretError>>()?.join("&");
            return Ok(format!("{}?{query}", self.value(name, false, address)?));
        }
        if text.contains("${") || !(is_named_secret || is_known_key(text) || looks_secret(None, None, text)) {
            return self.path(name, text);
        }
        let secret = text.strip_prefix("Bearer ").filter(|token| !token.is_empty()).unwrap_or(text);
        Ok(format!("{}${{{}}}", &text[..text.len() - secret.len()], self.keep(name, secret)?))
    }

    /// `text` with each key in its path replaced, if it is a web address.
    fn path(&mut self, name: &str, text: &str) -> Result<String, SecretError> {
        let is_web = |scheme: &str| ["http", "https", "ws", "wss"].iter().any(|web| web.eq_ignore_ascii_case(scheme));
        if !text.split_once("://").is_some_and(|(scheme, _)| is_web(scheme)) {
            return Ok(text.to_owned());
        }
        let mut parts: Vec<String> = text.split('/').map(String::from).collect();
        // The scheme, the gap between its slashes, and the host come first.
        for at in 3..parts.len() {
            let (before, segment) = (&parts[at - 1], &parts[at]);
            let is_named = at > 3 && segment.len() >= SHORTEST_SEGMENT / 2 && names_secret(before, segment);
            let is_plain = !segment.contains(|c: char| c.is_whitespace() || "${}#".contains(c));
            if is_plain && (is_named || is_known_key(segment) || looks_random(segment)) {
                parts[at] = format!("${{{}}}", self.keep(&format!("{name}_key"), segment)?);
            }
        }
        Ok(parts.join("/"))
    }

    /// A name for `secret` that no other value has.
    fn keep(&mut self, what: &str, secret: &str) -> Result<String, SecretError> {
        let first = variable_name(self.server, what);
        // A README's `<YOUR_TOKEN>` is no value. Left unset, it is asked for.
        if secret.starts_with('<') && secret.ends_with('>') || secret.starts_with("YOUR_") {
            return Ok(first);
        }
        let (mut name, mut number) = (first.clone(), 1);
        while self.found.get(&name).is_some_and(|other| other != secret)
            || self.store.get(&name)?.is_some_and(|other| other.expose_secret() != secret)
        {
            number += 1;
            name = format!("{first}_{number}");
        }
        self.found.insert(name.clone(), secret.to_owned());
        Ok(name)
    }
}
