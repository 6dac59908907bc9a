//! The environment that the host reads: the process's variables, over those in the home's `.env`.
//!
//! A value in `.env` is literal. `$NAME` is not expanded, since a key or a password may hold a `$`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::{Fault, Faults, files};

/// A snapshot of the variables. The process's own environment is never changed, so no child inherits `.env`.
#[derive(Clone, Default)]
pub struct Env {
    process: BTreeMap<String, String>,
    file: BTreeMap<String, String>,
    /// Where `file` came from.
    path: Option<PathBuf>,
    /// The values of the file that may not be what their author meant.
    pub warnings: Vec<Fault>,
}

impl Env {
    /// The process's variables over those of the file at `path`, which need not exist.
    pub fn load(path: &Path) -> Result<Self, Faults> {
        let (of_file, faults) = if path.exists() { parse(path, &files::read_text(path)?) } else { Default::default() };
        if !faults.is_empty() {
            return Err(Faults(faults));
        }
        let readable =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Self { process: readable.collect(), path: Some(path.into()), ..of_file })
    }

    /// A variable's value. One that is empty counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        [&self.process, &self.file]
            .into_iter()
            .filter_map(|set| set.get(name))
            .map(String::as_str)
            .find(|v| !v.is_empty())
    }

    /// As [`Self::get`], but from the file as it now is. A line that an edit has broken costs only its own variable.
    pub fn latest(&self, name: &str) -> Option<String> {
        let in_file = || {
            let path = self.path.as_ref()?;
            parse(path, &files::read_text(path).ok()?).0.get(name).map(str::to_owned)
        };
        self.process.get(name).filter(|value| !value.is_empty()).cloned().or_else(in_file)
    }

    /// The file of one of the credentials that systemd has handed to this service. `name` must be a plain file name.
    pub fn credential(&self, name: &str) -> Option<PathBuf> {
        let folder = self.process.get("CREDENTIALS_DIRECTORY").filter(|folder| !folder.is_empty())?;
        Some(Path::new(folder).join(name)).filter(|file| file.is_file())
    }

    /// Sets one variable in the file at `path`, creating it if need be and keeping its other lines. The caller
    /// holds the [`HomeLock`](crate::HomeLock).
    pub fn store(path: &Path, name: &str, value: &str) -> Result<(), Fault> {
        if !is_name(name) {
            return Err(Fault::new(path, format!("`{name}` cannot name a variable")).hint(NAME_RULE));
        }
        let text = if path.exists() { files::read_text(path)? } else { String::new() };
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r");
        let entry = format!("{name}=\"{escaped}\"");
        let sets_it = |line: &&str| assignment(line).is_some_and(|(other, _)| other == name);
        let place = text.lines().position(|line| sets_it(&line));
        let mut lines: Vec<&str> = text.lines().filter(|line| !sets_it(line)).collect();
        lines.insert(place.unwrap_or(lines.len()), &entry);
        files::replace(path, lines.join("\n") + "\n")
    }
}

/// Exactly these variables, whatever the process has.
impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self {
            process: pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ..Self::default()
        }
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").finish_non_exhaustive()
    }
}

const NAME_RULE: &str = "a name has letters, digits and `_`, and does not start with a digit";

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim();
    let name = name.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).map_or(name, str::trim);
    is_name(name).then_some((name, value))
}

/// The lines that can be read, and a fault for each of the others.
fn parse(path: &Path, text: &str) -> (Env, Vec<Fault>) {
    let (mut env, mut faults) = (Env::default(), Vec::new());
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        // The line is not quoted in a fault, since it may hold a secret.
        match assignment(line).map(|(name, written)| (name, value(written))) {
            Some((name, Some(value))) => {
                if value.is_ambiguous() {
                    let message = format!(
                        r"in `{name}`, a backslash inside double quotes is read as an escape, as in `\n` or `\\`"
                    );
                    env.warnings.push(
                        Fault::new(path, message).line(number).hint("to keep every backslash, use single quotes"),
                    );
                }
                env.file.insert(name.to_owned(), value.text);
            }
            Some((name, None)) => faults.push(
                Fault::new(path, format!("the quotes of `{name}` do not close at the end of its line"))
                    .line(number)
                    .hint(r#"inside double quotes, write a quote as `\"` and a new line as `\n`"#),
            ),
            None => faults.push(Fault::new(path, "expected `NAME=value`").line(number).hint(NAME_RULE)),
        }
    }
    (env, faults)
}

#[derive(Default)]
struct Value {
    text: String,
    /// Whether a backslash in double quotes was read as an escape, other than of a quote.
    has_escape: bool,
    /// Whether one was kept, since it starts no escape.
    has_backslash: bool,
}

impl Value {
    /// As in `"C:\new\dir"` and `"CORP\tom"`. Text that is meant to span lines, such as a PEM key, has spaces too.
    fn is_ambiguous(&self) -> bool {
        let is_one_word = !self.text.trim_end().contains(' ');
        self.has_escape && (self.has_backslash || is_one_word && self.text.trim_end().contains(['\n', '\r', '\t']))
    }
}

fn value(written: &str) -> Option<Value> {
    let mut characters = written.trim_start().chars();
    let Some(quote @ ('"' | '\'')) = characters.next() else {
        let end = [" #", "\t#"].into_iter().filter_map(|comment| written.find(comment)).min();
        return Some(Value { text: written[..end.unwrap_or(written.len())].trim().to_owned(), ..Value::default() });
    };
    let mut value = Value::default();
    loop {
        match characters.next()? {
            '\\' if quote == '"' => {
                let next = characters.next()?;
                let escaped = match next {
                    'n' => Some('\n'),
                    'r' => Some('\r'),
                    't' => Some('\t'),
                    // As a shell reads them, since the file is often sourced too.
                    '"' | '\\' | '$' | '`' => Some(next),
                    _ => None,
                };
                value.has_escape |= escaped.is_some() && next != '"';
                value.has_backslash |= escaped.is_none();
                value.text.extend(escaped.is_none().then_some('\\').into_iter().chain([escaped.unwrap_or(next)]));
            }
            '\\' if characters.as_str().strip_prefix(quote).is_some_and(|rest| rest.contains(quote)) => {
                value.text.extend(characters.next());
            }
            closing if closing == quote => {
                let rest = characters.as_str().trim_start();
                return (rest.is_empty() || rest.starts_with('#')).then_some(value);
            }
            other => value.text.push(other),
        }
    }
}
