//! Whether the operator has named a recipient or a link: in what they typed, or by a pattern in `approval.known`.
//! Wherever text can be read in two ways, the answer is the one that leads to a question.

use std::net::Ipv4Addr;

use serde::Deserialize;
use url::Url;

use crate::HostPattern;

/// Endings of file names that are no top-level domain, so that `notes.txt` is not taken for a link. Endings that are
/// also a domain, such as `md`, `py` and `zip`, cannot be here.
const FILE_ENDINGS: &[&str] = &[
    "bmp", "cfg", "conf", "cpp", "css", "csv", "doc", "docx", "eml", "exe", "gif", "gz", "htm", "html", "ics", "ini",
    "ipynb", "jpeg", "jpg", "js", "json", "jsx", "lock", "log", "odp", "ods", "odt", "pdf", "png", "ppt", "pptx",
    "rtf", "sql", "svg", "tar", "toml", "ts", "tsv", "tsx", "txt", "wav", "webp", "xls", "xlsx", "xml", "yaml", "yml",
];
const SCHEMES: &[&str] = &["://", ":\\", "http:/", "https:/", "mailto:", "data:text/", "javascript:"];
const OPENERS: &[char] = &['"', '\'', '`', '(', '[', '{', '<', '*', '_', '“', '‘', '«', '„', '「', '（'];
const CLOSERS: &[char] = &[
    '"', '\'', '`', ')', ']', '}', '>', '*', '_', '”', '’', '»', '“', '」', '）', '.', ',', ';', ':', '!', '?', '。',
    '，',
];
const SEPARATORS: &[char] = &[',', ';', '，', '、', '；', '：', '。'];

/// Everything in `text` that a reader's program could turn into a link, with or without a scheme.
pub fn links(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "<>\"".contains(c)).flat_map(|word| word.split("]("));
    words.map(bare).filter(|word| is_link(word))
}

/// A word without the punctuation around it, or a label such as `see:` before its scheme.
fn bare(word: &str) -> &str {
    let start = word.find("http").filter(|at| !word[..*at].contains(['.', '/', '\\', '@'])).unwrap_or(0);
    let word = if word[start..].contains("://") { &word[start..] } else { word };
    word.trim_start_matches(OPENERS).trim_end_matches(CLOSERS)
}

fn is_link(word: &str) -> bool {
    let lower = word.to_lowercase();
    if SCHEMES.iter().any(|scheme| lower.contains(scheme)) || (lower.len() > 2 && lower.starts_with("//")) {
        return true;
    }
    let names = |part: &str| part.split(|c: char| !c.is_alphanumeric() && !".-".contains(c)).any(is_host);
    lower.split(SEPARATORS).any(|part| !is_mailbox(part) && names(part))
}

fn is_host(name: &str) -> bool {
    let name = name.trim_matches(['.', '-']);
    let Some((_, last)) = name.rsplit_once('.') else { return false };
    let is_domain = last.starts_with("xn--") || (last.chars().count() > 1 && last.chars().all(char::is_alphabetic));
    (is_domain && !FILE_ENDINGS.contains(&last)) || name.parse::<Ipv4Addr>().is_ok()
}

/// One mail address, with nothing in it that could route it through or to another.
fn is_mailbox(text: &str) -> bool {
    let is_made_of =
        |part: &str, others: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || others.contains(c));
    text.split_once('@').is_some_and(|(name, domain)| is_made_of(name, "._+-'") && is_made_of(domain, ".-"))
}

/// A link as a web address, unless programs could disagree about its host.
fn address(link: &str) -> Option<Url> {
    if link.contains(|c: char| c == '\\' || c.is_whitespace() || c.is_control()) || !is_link(link) {
        return None;
    }
    let url = Url::parse(&if link.contains("://") { link.into() } else { format!("https://{link}") }).ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none();
    is_plain.then_some(url)
}

/// What two spellings of one address share: all but the scheme and a final slash.
fn place(url: &Url) -> &str {
    url[url::Position::BeforeHost..].trim_end_matches('/')
}

/// Whether all of `value` stands in `text` on its own, and not as a part of a longer word, address or link.
pub fn is_named_in(value: &str, text: &str) -> bool {
    if let Some(wanted) = address(value) {
        return links(text).filter_map(address).any(|named| place(&named) == place(&wanted));
    }
    let (value, text) = (value.to_ascii_lowercase(), text.to_ascii_lowercase());
    let is_break = |c: char| c.is_whitespace() || SEPARATORS.contains(&c);
    text.match_indices(&value).any(|(at, _)| {
        // A channel is written `#general` or `general`, and a user `@kim` or `kim`.
        let before = text[..at].strip_suffix(['#', '@']).unwrap_or(&text[..at]).trim_end_matches(OPENERS);
        let after = &text[at + value.len()..];
        let after = ["'s", "’s"].iter().find_map(|ending| after.strip_prefix(ending)).unwrap_or(after);
        let after = after.trim_start_matches(|c| CLOSERS.contains(&c) && !is_break(c));
        before.chars().next_back().is_none_or(|c| is_break(c) || c == ':') && after.chars().next().is_none_or(is_break)
    })
}

/// An entry of `approval.known`. Its shape says which kind of value it matches.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Known {
    /// `kim@corp.example`, `*@corp.example` or `*@*.corp.example`.
    Mailbox { name: String, domain: String },
    /// Every link to `docs.corp.example`, or with a path, to the pages that it matches.
    Link { host: String, path: Option<String> },
    /// Any other recipient, such as `#general` or `+1555*`.
    Name(String),
}

impl TryFrom<String> for Known {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pattern = text.trim();
        let example = pattern.replace('*', "x");
        let refuse = |why: &str| format!("`{pattern}` can match nothing: {why}");
        if pattern.is_empty() || pattern.contains(SEPARATORS) {
            return Err(refuse("give one address, host or name in each entry"));
        }
        if let Some((name, domain)) = pattern.split_once('@').filter(|_| is_mailbox(&example)) {
            HostPattern::parse(domain).map_err(|why| refuse(&why))?;
            return Ok(Self::Mailbox { name: name.to_ascii_lowercase(), domain: domain.into() });
        }
        if pattern.strip_prefix('@').is_some_and(|rest| is_host(&rest.to_lowercase())) {
            return Err(refuse(&format!("for everyone at a domain, write `\"*{pattern}\"`")));
        }
        let has_port = example.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if !is_link(&example) && !has_port {
            return Ok(Self::Name(pattern.to_ascii_lowercase()));
        }
        let rest = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        HostPattern::parse(host).map_err(|why| refuse(&why))?;
        Ok(Self::Link { host: host.into(), path: (!path.is_empty()).then(|| format!("/{path}")) })
    }
}

impl Known {
    pub fn matches(&self, value: &str) -> bool {
        let covers = |pattern: &str, url: &Url| HostPattern::parse(pattern).is_ok_and(|host| host.matches(url));
        match self {
            Self::Mailbox { name, domain } => {
                let parts = value.split_once('@').filter(|_| is_mailbox(value));
                parts.is_some_and(|(theirs, host)| {
                    wildcard(name, &theirs.to_ascii_lowercase())
                        && Url::parse(&format!("https://{host}")).is_ok_and(|url| covers(domain, &url))
                })
            }
            Self::Link { host, path } => address(value).is_some_and(|url| {
                covers(host, &url) && path.as_ref().is_none_or(|path| wildcard(path, &url[url::Position::BeforePath..]))
            }),
            Self::Name(pattern) => {
                let is_one =
                    !value.contains(SEPARATORS) && (!pattern.contains('*') || !value.contains(char::is_whitespace));
                is_one && !is_mailbox(value) && !is_link(value) && wildcard(pattern, &value.to_ascii_lowercase())
            }
        }
    }
}

/// Whether `pattern`, in which `*` stands for any text, matches all of `text`.
fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}
