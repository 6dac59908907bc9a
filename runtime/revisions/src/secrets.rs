//! Keeps the secrets that people write into settings out of Git, and puts them back where they were.
//!
//! A secret is known by its file and its keys, never by its placeholder. Moving a placeholder therefore moves no secret.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use demiurge_surface::Skill;
use demiurge_surface::yaml::{Scalar, scalars};

/// Stands for a secret. It needs no quotes in any style of YAML.
pub(crate) const PLACEHOLDER: &str = "withheld-secret";

/// The spelling of each secret, by its file and then its place in the file.
pub(crate) type Withheld = BTreeMap<String, BTreeMap<String, String>>;

/// The endings of keys and options that hold a secret, in lower case and without separators.
const ENDINGS: &[&str] = &[
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "callbackurl",
    "webhookurl",
    "smtpusername",
    "imapusername",
];

pub struct Masked {
    pub text: String,
    pub values: BTreeMap<String, String>,
    /// False if the file could not be parsed, and was only masked line by line.
    pub certain: bool,
}

/// Takes the secrets out of a file of settings. It is `None` if there are none.
pub fn mask(path: &str, bytes: &[u8]) -> Option<Masked> {
    if !is_settings(path) {
        return None;
    }
    let original = String::from_utf8_lossy(bytes);
    let parsed = str::from_utf8(bytes).ok().and_then(|text| {
        let found = secrets(text)?;
        let values = found
            .iter()
            .filter(|secret| !secret.masked)
            .map(|secret| (secret.place.clone(), text[secret.bytes.clone()].to_owned()));
        let masked = splice(
            text,
            found.iter().filter(|secret| !secret.masked).map(|secret| (secret.bytes.clone(), PLACEHOLDER)),
        );
        secrets(&masked)?.iter().all(|secret| secret.masked).then(|| (masked, values.collect()))
    });
    let masked = match parsed {
        Some((text, values)) => Masked { text: mask_lines(&text, true), values, certain: true },
        None if ENDINGS.iter().any(|ending| squeeze(&original).contains(ending)) || original.contains("KEY") => {
            Masked { text: mask_lines(&original, false), values: BTreeMap::new(), certain: false }
        }
        None => return None,
    };
    (!masked.certain || masked.text != original).then_some(masked)
}

/// Replaces each placeholder with what `value` has for its place, or with `null`.
pub fn fill<'a, 'v>(path: &str, bytes: &'a [u8], mut value: impl FnMut(&str) -> Option<&'v str>) -> Cow<'a, [u8]> {
    let text = str::from_utf8(bytes).ok().filter(|text| is_settings(path) && text.contains(PLACEHOLDER));
    let Some((text, found)) = text.and_then(|text| Some((text, secrets(text)?))) else { return bytes.into() };
    let mut values = BTreeMap::new();
    for secret in found.iter().filter(|secret| secret.masked) {
        // Through an alias, one spelling serves several places. All of them must be known.
        let own = value(&secret.place);
        values
            .entry((secret.bytes.start, secret.bytes.end))
            .and_modify(|shared: &mut Option<_>| *shared = shared.and(own))
            .or_insert(own);
    }
    splice(text, values.into_iter().map(|((start, end), value)| (start..end, value.unwrap_or("null"))))
        .into_bytes()
        .into()
}

/// Manifests of slots and tools, pipelines, test cases and a skill's files hold no settings of a service.
fn is_settings(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    // Copies such as `agent.yaml.bak` hold the same secrets.
    let is_yaml = name.contains(".yaml") || name.contains(".yml");
    let of_a_skill = path.split('/').skip(2).any(|folder| Skill::LINKED_FOLDERS.contains(&folder));
    is_yaml
        && !of_a_skill
        && !matches!(name.as_str(), "slot.yaml" | "tool.yaml" | "command.yaml" | "pipelines.yaml" | "cases.yaml")
}

struct Secret {
    place: String,
    bytes: Range<usize>,
    masked: bool,
}

fn secrets(text: &str) -> Option<Vec<Secret>> {
    let all = scalars(text)?;
    let mut seen: BTreeMap<&[String], usize> = BTreeMap::new();
    let before = |index: usize| all[..index].last().filter(|before| before.keys == all[index].keys);
    // An alias is spelt where its anchor is, so a secret may have several places.
    let starts: BTreeSet<usize> = (0..all.len())
        .filter(|&index| is_secret(&all[index], before(index)))
        .map(|index| all[index].bytes.start)
        .collect();
    let mut found = Vec::new();
    for scalar in &all {
        let masked = scalar.text.trim() == PLACEHOLDER;
        if masked || starts.contains(&scalar.bytes.start) {
            let number = seen.entry(&scalar.keys).and_modify(|count| *count += 1).or_default();
            let spelt = text.get(scalar.bytes.clone())?;
            let bytes = scalar.bytes.start + (spelt.len() - spelt.trim_start().len())
                ..scalar.bytes.start + spelt.trim_end().len();
            text.get(bytes.clone())?;
            found.push(Secret { place: format!("{:?} {number}", scalar.keys), bytes, masked });
        }
    }
    Some(found)
}

/// `before` is the item before it in the same list, such as `--token`.
fn is_secret(scalar: &Scalar, before: Option<&Scalar>) -> bool {
    let value = scalar.text.trim();
    let is_target = scalar.keys.iter().any(|key| key == "delivery_targets") && is_literal(value);
    is_target || looks_secret(scalar.keys.last().map(String::as_str), before.map(|option| option.text.as_str()), value)
}

/// Whether a setting's `value` is a secret that is written out, going by its `key`, by the item `before` it in a list
/// of arguments, and by its own form.
pub fn looks_secret(key: Option<&str>, before: Option<&str>, value: &str) -> bool {
    let is_option = |text: &str| text.starts_with('-') && names_secret(text);
    is_literal(value)
        && (key.is_some_and(names_secret)
            || before.is_some_and(|option| is_option(option) && !value.starts_with('-'))
            || value.split_once('=').is_some_and(|(option, _)| is_option(option))
            || value.contains("Bearer ") && !value.contains('\n')
            || is_private_url(value))
}

fn is_literal(value: &str) -> bool {
    // The default in `${NAME:-default}` is written out like any other value.
    let has_default = value.split(":-").skip(1).any(|default| !default.starts_with(['}', '$']));
    let is_reference =
        value.contains("${") && !has_default || value.starts_with("demiurge-secret.") || value == "<redacted>";
    !is_reference && !matches!(value, "" | "true" | "false")
}

fn names_secret(name: &str) -> bool {
    let last_word = name.rsplit(['_', '-']).next().unwrap_or(name);
    let squeezed = squeeze(name);
    // Variables such as OPENAI_KEY and GITHUB_PAT; a lower-case `key` is more often the name of something.
    matches!(last_word, "KEY" | "PAT" | "PASS" | "AUTH") || ENDINGS.iter().any(|ending| squeezed.ends_with(ending))
}

fn squeeze(text: &str) -> String {
    text.replace(['_', '-'], "").to_lowercase()
}

/// A URL with a password, or with a secret in its query.
fn is_private_url(value: &str) -> bool {
    let Some((_, rest)) = value.split_once("://").filter(|_| !value.contains(char::is_whitespace)) else {
        return false;
    };
    let has_password =
        rest.split('/').next().and_then(|host| host.split_once('@')).is_some_and(|(user, _)| user.contains(':'));
    let mut parameters = rest.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    has_password || parameters.any(|(name, _)| name == "key" || names_secret(name))
}

fn splice<'a>(text: &str, replacements: impl Iterator<Item = (Range<usize>, &'a str)>) -> String {
    let mut replacements: Vec<_> = replacements.collect();
    replacements.sort_by_key(|(bytes, _)| bytes.start);
    let (mut result, mut done) = (String::new(), 0);
    for (bytes, value) in replacements {
        if bytes.start >= done {
            result.extend([&text[done..bytes.start], value]);
            done = bytes.end;
        }
    }
    result + &text[done..]
}

/// Masks lines that read `key: secret`: those that are commented out, or all of them.
fn mask_lines(text: &str, comments_only: bool) -> String {
    let mask = |line: &str| {
        let (key, value) = line.split_once(':')?;
        let name = key.trim_matches([' ', '\t', '#', '-', '"', '\'']);
        let word = value.trim();
        let is_comment = key.trim_start().starts_with('#');
        let is_value = !word.contains("${")
            && !matches!(word, "" | "null")
            && !(is_comment && (word.contains(' ') || word.len() < 8));
        ((is_comment || !comments_only) && is_value && names_secret(name))
            .then(|| format!("{key}:{}", value.replacen(word, PLACEHOLDER, 1)))
    };
    text.split_inclusive('\n').map(|line| mask(line).unwrap_or_else(|| line.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "a/agent.yaml";

    fn restored(masked: &Masked, text: &str) -> String {
        let bytes = fill(FILE, text.as_bytes(), |place| masked.values.get(place).map(String::as_str));
        String::from_utf8(bytes.into_owned()).unwrap()
    }

    #[test]
    fn a_secret_in_any_spelling_is_taken_out_and_put_back_exactly() {
        for text in [
            "channels:\n  telegram:\n    bot_token: 123:HUSH # mine\n",
            "\u{feff}# 注释\r\nslack:\r\n  signing_secret: \"HUSH\\\"x\"\r\n",
            "webhook: {token: 'HUSH', port: 1, delivery_targets: {a: 'https://h/HUSH'}}",
            "token: >-\n  HUSH\nport: 1\n",
            "first: &shared HUSH\ntoken: *shared\nsecret: *shared\n",
            "env:\n  OPENAI_KEY: HUSH\nheaders:\n  Authorization: Bearer HUSH\n  X-Api-Key: HUSH\n",
            "env:\n  API_KEY: ${KEY:-HUSH}\n",
            "args: [--token, HUSH, --api-key=HUSH, 'postgres://me:HUSH@db/x']\nurl: https://h/mcp?apiKey=HUSH\n",
        ] {
            let masked = mask(FILE, text.as_bytes()).unwrap();
            assert!(masked.certain && !masked.text.contains("HUSH"), "{}", masked.text);
            assert_eq!(restored(&masked, &masked.text), text);
            assert!(mask(FILE, masked.text.as_bytes()).is_none());
        }
    }

    #[test]
    fn names_of_secrets_and_other_settings_stay() {
        let text = "token_env: TOKEN\ntoken: null\nmax_tokens: 5\nenv: {API_KEY: '${KEY}'}\n# token: the bot's own\nurl: https://h/a?q=1\n";
        assert!(mask(FILE, text.as_bytes()).is_none());
    }

    #[test]
    fn a_token_that_is_commented_out_is_masked() {
        assert_eq!(
            mask(FILE, b"a: 1\n  # bot_token: 123:HUSHHUSH\n").unwrap().text,
            "a: 1\n  # bot_token: withheld-secret\n"
        );
    }

    #[test]
    fn a_broken_file_with_a_secret_is_masked_for_show_and_marked() {
        let masked = mask(FILE, b"a: [\nbot_token: HUSH\n").unwrap();
        assert!(!masked.certain && !masked.text.contains("HUSH"));
    }

    #[test]
    fn a_template_in_a_skill_is_left_as_it_is() {
        assert!(mask("a/agent/skills/deploy/templates/chart.yaml", b"password: {{ .Values.password }}: x").is_none());
    }

    #[test]
    fn a_placeholder_that_is_moved_takes_no_secret_along() {
        let masked = mask(FILE, b"token: HUSH\n").unwrap();
        assert_eq!(restored(&masked, "summary: withheld-secret\n"), "summary: null\n");
        assert_eq!(restored(&masked, "token: &a withheld-secret\nsummary: *a\n"), "token: &a null\nsummary: *a\n");
    }
}
