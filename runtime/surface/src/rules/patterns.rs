//! The conditions of a rule, each parsed when its file is read.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use demiurge_grants::{HostPattern, Sender, is_sensitive_path};
use globset::{Glob, GlobBuilder, GlobMatcher};
use serde::{Serialize, Serializer};

use super::{Command, Fit, Invocation, Touched};

macro_rules! serialized_as_text {
    ($($pattern:ty),*) => {$(
        impl Serialize for $pattern {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

serialized_as_text!(Senders, Tools, Commands, Paths, Hosts);

#[derive(Debug, Clone, PartialEq)]
pub enum Senders {
    Operators,
    /// All who are not operators.
    Others,
    /// `CHANNEL:ID`, or an id on any channel.
    One(String),
}

impl FromStr for Senders {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.to_lowercase();
        let is_near = |group: &str, slips: usize| word.len() < 16 && strsim::damerau_levenshtein(&word, group) <= slips;
        match word.as_str() {
            "operators" => Ok(Self::Operators),
            "others" => Ok(Self::Others),
            "all" | "any" | "anyone" | "everyone" | "*" => Err("leave `sender` out to match every sender".into()),
            _ if is_near("operators", 2) || is_near("others", 1) || word.contains(['*', ',']) => {
                Err(format!("`{text}` is not a sender; write `operators`, `others`, or one `CHANNEL:ID`"))
            }
            _ => Ok(Self::One(text.to_owned())),
        }
    }
}

impl fmt::Display for Senders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Operators => "operators",
            Self::Others => "others",
            Self::One(id) => id,
        })
    }
}

impl Senders {
    pub(super) fn fit(&self, sender: &Sender) -> Fit {
        let Self::One(written) = self else { return Fit::when(sender.operator == (*self == Self::Operators)) };
        let on_channel = written.split_once(':').filter(|(channel, _)| channel.eq_ignore_ascii_case(&sender.channel));
        let fit = |id: &str| match id.eq_ignore_ascii_case(&sender.id) {
            // Letter case tells no two mail addresses apart.
            true if id == sender.id || id.contains('@') => Fit::Full,
            true => Fit::Partial,
            false => Fit::No,
        };
        fit(written).max(on_channel.map_or(Fit::No, |(_, id)| fit(id)))
    }

    /// Whether `sender` is one of them, or could be taken for one.
    pub fn may_be(&self, sender: &Sender) -> bool {
        self.fit(sender) != Fit::No
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        self == other
    }

    /// Whether one sender could be among both. An id does not show whether it is an operator's.
    pub(super) fn may_include(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::One(own), Self::One(theirs)) => own.to_lowercase().ends_with(&theirs.to_lowercase()),
            (_, Self::One(_)) => true,
            _ => self == other,
        }
    }
}

/// A tool's name, or with a final `*` the start of one.
#[derive(Debug, Clone, PartialEq)]
pub struct Tools(String);

impl FromStr for Tools {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.strip_suffix('*').unwrap_or(text).contains(['*', '?', ',']) {
            return Err(format!("`{text}` is not a tool's name; a rule takes one name, which may end in `*`"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Tools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Tools {
    pub fn named(name: &str) -> Self {
        Self(name.to_owned())
    }

    /// The one tool that it names, unless it ends in `*`.
    pub fn name(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|name| !name.ends_with('*'))
    }

    pub fn matches(&self, tool: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == tool, |start| tool.starts_with(start))
    }

    /// Whether it could match a tool whose name starts with `prefix`.
    pub fn may_start_with(&self, prefix: &str) -> bool {
        self.0.starts_with(prefix) || self.name().is_none() && self.matches(prefix)
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }
}

/// The first words of a command.
#[derive(Debug, Clone, PartialEq)]
pub struct Commands(Vec<String>);

/// Words after which the next word says what is really run.
const RUNNERS: [&str; 10] = ["run", "exec", "x", "dlx", "sudo", "env", "xargs", "time", "nohup", "nice"];

impl FromStr for Commands {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unquoted = || text.split(['\'', '"']).next().unwrap_or_default();
        if let Some(sign) = unquoted().chars().find(|sign| "*;|&<>$`(\n".contains(*sign)) {
            return Err(format!(
                "{sign:?} cannot match, since `command` is the first words of one command, such as `git status`"
            ));
        }
        // Text that was pasted from a page has no-break spaces between its words.
        let spaced = unquoted().replace(char::is_whitespace, " ") + &text[unquoted().len()..];
        match shlex::split(&spaced).filter(|words| !words.is_empty()) {
            None => Err("this is not a command; see that each quote is closed".into()),
            Some(words) if words[0].contains('=') => {
                Err("a command that starts with an assignment never matches".into())
            }
            Some(words) => Ok(Self(words)),
        }
    }
}

impl fmt::Display for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shlex::try_join(self.0.iter().map(String::as_str)).map_err(|_| fmt::Error)?)
    }
}

impl Commands {
    /// A program with its subcommand, as in `git status`, or else all of the words.
    pub(super) fn starting(words: &[String]) -> Option<Self> {
        let is_subcommand = |word: &String| {
            word.starts_with(|c: char| c.is_ascii_lowercase())
                && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        };
        let is_runner = |word: &String| RUNNERS.contains(&word.as_str());
        let length = match words {
            [program, second, ..] if is_subcommand(second) && !is_runner(program) && !is_runner(second) => 2,
            _ => words.len(),
        };
        // What is saved has to read back as the same words.
        let start = Self(words[..length].to_vec());
        let written = shlex::try_join(start.0.iter().map(String::as_str)).ok()?;
        written.parse().ok().filter(|read| *read == start)
    }

    pub(super) fn fit(&self, command: &Command) -> Fit {
        if command.words.as_ref().is_some_and(|words| words.starts_with(&self.0)) {
            Fit::Full
        } else if command.starts.iter().any(|started| self.is_in(started)) {
            Fit::Partial
        } else if command.is_opaque {
            Fit::Unknown
        } else {
            Fit::No
        }
    }

    /// Finds the words however they are spelt: `/bin/rm` for `rm`, and `git -C src push` for `git push`.
    fn is_in(&self, Invocation { words, anywhere }: &Invocation) -> bool {
        let Some((program, wanted)) = self.0.split_first() else { return false };
        let file_name = |word: &str| word.rsplit('/').next().map(str::to_ascii_lowercase);
        let (options, operands): (Vec<_>, Vec<_>) = wanted.iter().partition(|word| word.starts_with('-'));
        let follows = |arguments: &[String]| {
            // An option may take the next word as its value, so after one, any word could be the first operand.
            let leads =
                |first: &&String| arguments.first().is_some_and(|word| word == *first || word.starts_with(['-', '+']));
            let mut rest = arguments.iter();
            operands.first().is_none_or(leads)
                && operands.iter().all(|operand| rest.any(|word| word == *operand))
                && options.iter().all(|option| has_option(arguments, option))
        };
        let places = if *anywhere { words.len() } else { words.len().min(1) };
        (0..places).any(|at| file_name(&words[at]) == file_name(program) && follows(&words[at + 1..]))
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }
}

/// `-rf` is also there as `-fr` and as `-r -f`, and `--force` as `--force=yes`.
fn has_option(arguments: &[String], option: &str) -> bool {
    if option.starts_with("--") {
        return arguments.iter().any(|word| word == option || word.split('=').next() == Some(option));
    }
    let short = || arguments.iter().filter(|word| word.starts_with('-') && !word.starts_with("--"));
    option.chars().all(|letter| short().any(|word| word.contains(letter)))
}

/// A file or a folder, or a glob below one.
#[derive(Debug, Clone)]
pub struct Paths {
    written: String,
    /// The names before the first wildcard.
    base: PathBuf,
    rest: Option<Arc<Wildcards>>,
    /// Whether it takes in all that is under a folder that it matches.
    is_deep: bool,
}

/// A glob as written and for any letter case. Compiling one takes far longer than a call, so it waits for a path that
/// needs it, and is then kept.
#[derive(Debug)]
struct Wildcards {
    globs: [Glob; 2],
    matchers: OnceLock<[GlobMatcher; 2]>,
}

impl PartialEq for Paths {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl fmt::Display for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl FromStr for Paths {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names: Vec<&str> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if names.contains(&"..") {
            return Err("a path is judged where it ends, so `..` never matches; give an absolute path".into());
        }
        if text.contains('\\') || text.starts_with(['!', '$']) {
            return Err(format!("`{text}` never matches; a path has forward slashes, and no `!` or variable"));
        }
        let is_deep = names.pop_if(|name| *name == "**").is_some();
        let literal = names.iter().take_while(|name| !name.contains(['*', '?', '[', '{'])).count();
        let (base, rest) = (names[..literal].join("/"), names[literal..].join("/"));
        let base = match text.chars().next() {
            Some('/') => crate::real_path(&Path::new("/").join(base)),
            Some('~') if names.first() == Some(&"~") => crate::real_path(Path::new(&base)),
            _ => base.into(),
        };
        let glob = |any_case| {
            let built = GlobBuilder::new(&rest).literal_separator(true).case_insensitive(any_case).build();
            built.map_err(|error| format!("`{text}` is not a glob: {}", error.kind()))
        };
        if rest.len() > LONGEST_GLOB {
            return Err(format!("a glob holds at most {LONGEST_GLOB} bytes"));
        }
        let globs = if rest.is_empty() { None } else { Some([glob(false)?, glob(true)?]) };
        let rest = globs.map(|globs| Arc::new(Wildcards { globs, matchers: OnceLock::new() }));
        Ok(Self { written: text.to_owned(), base, is_deep: is_deep || rest.is_none(), rest })
    }
}

/// The matcher panics on a glob that nests too deeply or grows too large, and one of this length cannot.
const LONGEST_GLOB: usize = 200;

impl Paths {
    /// The folder of a file. It is the file alone if `exactly`, or if its folder is the whole workspace.
    pub(super) fn around(path: &Touched, exactly: bool) -> Option<Self> {
        let shown = path.inside.as_ref().unwrap_or(&path.whole);
        let folder = shown.parent().filter(|folder| !exactly && path.inside.is_some() && *folder != Path::new(""));
        let written = match folder.filter(|_| !path.whole.is_dir()) {
            Some(folder) => format!("{}/**", globset::escape(folder.to_str()?)),
            None if shown == Path::new("") => "**".to_owned(),
            None => globset::escape(shown.to_str()?),
        };
        // A file may be named `~`, or have spaces around its name, and the rule must not then mean another.
        written.trim().parse().ok().filter(|paths: &Self| paths.fit(path, exactly) == Fit::Full)
    }

    /// With `must_name`, a sensitive name or a place outside the workspace is matched in full only where it is spelt out.
    pub(super) fn fit(&self, path: &Touched, must_name: bool) -> Fit {
        let subject = if self.base.is_absolute() { Some(&path.whole) } else { path.inside.as_ref() };
        let Some(subject) = subject else { return Fit::No };
        let mut names = subject.iter();
        let mut fit = Fit::Full;
        for wanted in &self.base {
            match names.next() {
                Some(name) if name == wanted => {}
                // Some file systems ignore letter case.
                Some(name) if name.eq_ignore_ascii_case(wanted) => fit = Fit::Partial,
                _ => return Fit::No,
            }
        }
        let below = names.as_path();
        if must_name && path.is_sensitive && (is_sensitive_path(below) || !is_sensitive_path(&self.base)) {
            fit = Fit::Partial;
        }
        let Some(rest) = &self.rest else { return fit };
        let [exact, any_case] = rest.matchers.get_or_init(|| rest.globs.each_ref().map(Glob::compile_matcher));
        let folders = || below.ancestors().filter(|folder| *folder != Path::new(""));
        if folders().take(if self.is_deep { usize::MAX } else { 1 }).any(|folder| exact.is_match(folder)) {
            return fit;
        }
        // Whoever denies `*.csv` means those in folders too, as `.gitignore` would.
        let is_name = self.base == Path::new("") && below.iter().any(|name| any_case.is_match(name));
        if is_name || folders().any(|folder| any_case.is_match(folder)) { Fit::Partial } else { Fit::No }
    }

    /// How it matches what is in `folder`: in full if all of that, and in part if any of it may.
    pub(super) fn fit_within(&self, folder: &Touched) -> Fit {
        let subject = if self.base.is_absolute() { Some(&folder.whole) } else { folder.inside.as_ref() };
        match subject {
            _ if self.is_deep && self.fit(folder, false) == Fit::Full => Fit::Full,
            Some(subject) if self.base.starts_with(subject) || subject.starts_with(&self.base) => Fit::Partial,
            _ => self.fit(folder, false).min(Fit::Partial),
        }
    }

    /// Whether it names a place that asks even for a tool that does not.
    pub(super) fn is_unusual(&self) -> bool {
        self.base.is_absolute() || is_sensitive_path(&self.base)
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        let is_alike = self.base.is_absolute() == other.base.is_absolute();
        self == other || (self.rest.is_none() && is_alike && other.base.starts_with(&self.base))
    }

    pub(super) fn may_include(&self, other: &Self) -> bool {
        self.base.is_absolute() != other.base.is_absolute() || other.base.starts_with(&self.base)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Hosts(pub HostPattern);

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        HostPattern::parse(text).map(Self)
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
