//! Placeholders for secrets: swapped for the value on the way to its host, and back again in what that host answers.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::{Engine, prelude::BASE64_STANDARD};
use demiurge_grants::{Capability, HostPattern};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use url::{Position, Url};

use crate::{BODY_LIMIT, Denied, Error, policy};

// Made of characters that no URL, header, JSON or YAML escapes. A name holds no dot.
const OPENING: &str = "demiurge-secret.";
const CLOSING: &str = ".placeholder";
const LONGEST_NAME: usize = 256;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What a guest holds in place of the secret `name`. It is stored in packages' files, so it never changes.
pub fn placeholder(name: &str) -> String {
    format!("{OPENING}{name}{CLOSING}")
}

/// A secret that a caller may use without seeing it.
#[derive(Clone, Debug)]
pub struct LentSecret {
    /// The name in its placeholder and in its `secret.use` grants.
    pub name: String,
    pub value: SecretString,
    pub hosts: Vec<HostPattern>,
}

/// A caller's secrets during one request and its redirects.
pub(crate) struct Loan<'a> {
    secrets: &'a [LentSecret],
    /// Each form in which a host that was asked could know a secret, and what the caller sees instead.
    known: BTreeMap<String, String>,
}

impl<'a> Loan<'a> {
    pub(crate) fn new(secrets: &'a [LentSecret]) -> Self {
        Self { secrets, known: BTreeMap::new() }
    }

    /// The URL and headers to send, or a denial if a placeholder is anywhere that it may not go.
    pub(crate) fn swap(
        &mut self,
        url: &Url,
        target: &HostPattern,
        headers: &[(String, String)],
        body: &[u8],
    ) -> Result<(Url, Vec<(String, String)>), Denied> {
        let misplaced = |name: &str, part| Err(Denied::SecretMisplaced { name: name.into(), part });
        if let Some((_, name, _)) = split(&url[..Position::AfterPath]) {
            return misplaced(name, "address");
        }
        for secret in self.secrets {
            let held = placeholder(&secret.name);
            if memchr::memmem::find(body, held.as_bytes()).is_some() {
                return misplaced(&secret.name, "body");
            }
            // The host may give back what an earlier request sent it.
            if secret.hosts.iter().any(|host| host.covers(target)) {
                self.known.extend(spellings(secret.value.expose_secret()).map(|form| (form, held.clone())));
            }
        }
        let value_of = |name: &str| {
            let host = || policy::as_written(url, target);
            let mut secrets = self.secrets.iter();
            match secrets.find(|secret| secret.name == name && secret.hosts.iter().any(|host| host.covers(target))) {
                None => Err(Denied::Missing(Capability::secret_use(name, host()))),
                Some(secret) if url.scheme() == "https" || policy::is_loopback(target) => {
                    Ok(secret.value.expose_secret())
                }
                Some(_) => Err(Denied::SecretInTheClear { name: name.into(), host: host().to_string() }),
            }
        };
        let mut sent_url = url.clone();
        if let Some(query) = url.query() {
            let encoded = |name: &str| Ok(utf8_percent_encode(value_of(name)?, RESERVED).to_string());
            sent_url.set_query(Some(&substitute(query, encoded)?));
        }
        let verbatim = |name: &str| value_of(name).map(str::to_owned);
        let mut sent_headers = Vec::with_capacity(headers.len());
        for (name, value) in headers {
            let sent = match basic_credentials(value).filter(|(_, credentials)| split(credentials).is_some()) {
                Some((held, credentials)) => {
                    let token = BASE64_STANDARD.encode(substitute(&credentials, verbatim)?);
                    self.known.extend(spellings(&token).map(|form| (form, held.to_owned())));
                    format!("Basic {token}")
                }
                None => substitute(value, verbatim)?,
            };
            sent_headers.push((name.clone(), sent));
        }
        Ok((sent_url, sent_headers))
    }

    pub(crate) fn scrubber(&self) -> Result<Scrubber, Error> {
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).ascii_case_insensitive(true);
        let finder = (!self.known.is_empty()).then(|| builder.build(self.known.keys())).transpose();
        let finder = finder.map_err(|_| Error::Invalid("the secrets are too long to scrub from a response".into()))?;
        Ok(Scrubber { finder, replacements: self.known.values().cloned().collect() })
    }
}

pub(crate) struct Scrubber {
    finder: Option<AhoCorasick>,
    replacements: Vec<String>,
}

impl Scrubber {
    pub(crate) fn is_needed(&self) -> bool {
        self.finder.is_some()
    }

    pub(crate) fn bytes(&self, bytes: Vec<u8>, limit: usize) -> Result<Vec<u8>, Error> {
        let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(&bytes)) else { return Ok(bytes) };
        let mut scrubbed = Vec::with_capacity(bytes.len());
        let mut fits = true;
        finder.replace_all_with_bytes(&bytes, &mut scrubbed, |found, _, scrubbed| {
            scrubbed.extend_from_slice(self.replacements[found.pattern().as_usize()].as_bytes());
            fits = scrubbed.len() <= limit;
            fits
        });
        if fits { Ok(scrubbed) } else { Err(Error::TooLarge { what: "response", limit }) }
    }

    pub(crate) fn text(&self, bytes: &[u8]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes(bytes.to_vec(), BODY_LIMIT)?).into_owned())
    }
}

/// The ways in which a server quotes a value back: as it is, in a URL or a form, in JSON, and in HTML.
pub fn spellings(value: &str) -> impl Iterator<Item = String> {
    let in_url = utf8_percent_encode(value, RESERVED).to_string();
    let in_json = serde_json::Value::from(value).to_string();
    let in_json = &in_json[1..in_json.len() - 1];
    let forms = [
        value.to_owned(),
        in_url.replace("%2F", "/"),
        in_url.replace('%', "%25"),
        in_url,
        url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
        in_json.replace('/', "\\/"),
        in_json.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e"),
        in_json.to_owned(),
        value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
    ];
    forms.into_iter().filter(|form| !form.is_empty())
}

/// The token of a Basic authorization, and the `user:password` inside it.
fn basic_credentials(value: &str) -> Option<(&str, String)> {
    let (_, token) = value.trim().split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    Some((token.trim(), String::from_utf8(BASE64_STANDARD.decode(token.trim()).ok()?).ok()?))
}

/// The text before the first placeholder, the name in it, and the text after it.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices(OPENING).find_map(|(start, _)| {
        let rest = &text[start + OPENING.len()..];
        let length =
            rest.bytes().take(LONGEST_NAME).take_while(|&c| c.is_ascii_alphanumeric() || c == b'_' || c == b'-');
        let (name, rest) = rest.split_at(length.count());
        Some((&text[..start], name, rest.strip_prefix(CLOSING).filter(|_| !name.is_empty())?))
    })
}

fn substitute(mut text: &str, value_of: impl Fn(&str) -> Result<String, Denied>) -> Result<String, Denied> {
    let mut swapped = String::new();
    while let Some((before, name, after)) = split(text) {
        swapped.extend([before, &value_of(name)?]);
        text = after;
    }
    Ok(swapped + text)
}
