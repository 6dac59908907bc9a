//! The two marks of a session, and the labels of a tool that decide what the marks do to its calls.

use serde::{Deserialize, Serialize};

use crate::turn::words;

/// How many sources of one mark are remembered for each package, and for everything else. The oldest goes first.
const MOST_SOURCES: usize = 16;
const MOST_NAMED: usize = 5;
const LONGEST_SOURCE: usize = 120;

words! {
    /// What a tool's call does, as far as the policy `guarded` is concerned. The later is the stricter.
    Effect {
        /// It changes nothing and tells nobody anything.
        Read "read",
        /// It passes its arguments to those whom its `recipients` name.
        Send "send",
        /// Anything else.
        Change "change",
    }
}

words! {
    /// Whether a stranger could have written a tool's result.
    ResultLabel {
        Trusted "trusted",
        Untrusted "untrusted",
    }
}

/// What is known of a tool. The default assumes the worst of its effect and its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub effect: Effect,
    /// For a send, the arguments that say where it goes.
    pub recipients: Vec<String>,
    pub result: ResultLabel,
    /// Whether its result is private. Without a label, it is if the call read the workspace.
    pub private: Option<bool>,
}

impl Default for Labels {
    fn default() -> Self {
        Self { effect: Effect::Change, recipients: Vec::new(), result: ResultLabel::Untrusted, private: None }
    }
}

impl Labels {
    /// The result holds only the host's words and the caller's own.
    pub fn trusted(effect: Effect) -> Self {
        Self { effect, result: ResultLabel::Trusted, private: Some(false), ..Self::default() }
    }

    /// The result holds text from the operator's machine or accounts, which anyone may have written.
    pub fn private(effect: Effect) -> Self {
        Self { effect, private: Some(true), ..Self::default() }
    }

    /// Keeps only the claims that `other` makes too.
    pub fn tighten(&mut self, other: &Labels) {
        self.effect = self.effect.max(other.effect);
        self.result = self.result.max(other.result);
        self.private = match (self.private, other.private) {
            (Some(true), _) | (_, Some(true)) => Some(true),
            (own, theirs) => own.and(theirs),
        };
        let more: Vec<_> = other.recipients.iter().filter(|name| !self.recipients.contains(name)).cloned().collect();
        self.recipients.extend(more);
    }
}

/// Where marked text came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// It completes "This session has read …".
    pub what: String,
    /// The package whose own words these are, if they are no one else's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
}

impl Source {
    /// A path or an address here may be a stranger's choice, so it is kept to one short line.
    pub fn new(what: &str) -> Self {
        let mut rest = what.chars().map(|character| if character.is_control() { ' ' } else { character });
        let mut what: String = rest.by_ref().take(LONGEST_SOURCE).collect();
        what.extend(rest.next().map(|_| '…'));
        Self { what, package: None }
    }
}

/// What a session has read that limits what may happen in it unasked. A mark is never taken off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// Text that someone other than the operator may have written, and that the model may therefore obey.
    pub untrusted: Vec<Source>,
    /// Text that is not for a package that could send it away.
    pub private: Vec<Source>,
}

impl Marks {
    pub fn new(what: &str, untrusted: bool, private: bool) -> Self {
        let sources = |is_marked: bool| Vec::from_iter(is_marked.then(|| Source::new(what)));
        Self { untrusted: sources(untrusted), private: sources(private) }
    }

    pub fn untrusted(what: &str) -> Self {
        Self::new(what, true, false)
    }

    pub fn both(what: &str) -> Self {
        Self::new(what, true, true)
    }

    /// The words of a package from an untrusted repository.
    pub fn of_package(package: &str) -> Self {
        let source =
            Source { package: Some(package.into()), ..Source::new(&format!("the words of the package {package}")) };
        Self { untrusted: vec![source], private: Vec::new() }
    }

    /// What stands for the marks of something that was stored without any.
    pub fn unknown() -> Self {
        Self::both("text from before marks were kept")
    }

    pub fn is_untrusted(&self) -> bool {
        !self.untrusted.is_empty()
    }

    pub fn is_private(&self) -> bool {
        !self.private.is_empty()
    }

    pub fn is_clean(&self) -> bool {
        !self.is_untrusted() && !self.is_private()
    }

    /// The names of the marks that are set.
    pub fn names(&self) -> Vec<String> {
        let marks = [("untrusted", self.is_untrusted()), ("private", self.is_private())];
        marks.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.into()).collect()
    }

    /// Adds the sources of `other`, and returns those that are new.
    pub fn add(&mut self, other: &Marks) -> Marks {
        Marks { untrusted: add(&mut self.untrusted, &other.untrusted), private: add(&mut self.private, &other.private) }
    }

    pub fn with(mut self, other: &Marks) -> Marks {
        self.add(other);
        self
    }

    /// The marks that count against a call of one of this package's tools.
    pub fn without_words_of(mut self, package: &str) -> Marks {
        self.untrusted.retain(|source| source.package.as_deref() != Some(package));
        self
    }
}

impl std::fmt::Display for Marks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let marks = [("untrusted", &self.untrusted), ("private", &self.private)];
        let set = marks.iter().filter(|(_, sources)| !sources.is_empty());
        let parts: Vec<_> = set.map(|(name, sources)| format!("{name} ({})", in_words(sources))).collect();
        if parts.is_empty() { f.write_str("none") } else { f.write_str(&parts.join("; ")) }
    }
}

fn add(sources: &mut Vec<Source>, more: &[Source]) -> Vec<Source> {
    let new: Vec<_> = more.iter().filter(|source| !sources.contains(source)).cloned().collect();
    for source in &new {
        let is_kin = |other: &Source| other.package == source.package;
        if sources.iter().filter(|other| is_kin(other)).count() >= MOST_SOURCES
            && let Some(oldest) = sources.iter().position(is_kin)
        {
            sources.remove(oldest);
        }
        sources.push(source.clone());
    }
    new
}

/// The latest sources, as a list for a person to read.
pub fn in_words(sources: &[Source]) -> String {
    let (older, latest) = sources.split_at(sources.len().saturating_sub(MOST_NAMED));
    let names = latest.iter().map(|source| source.what.as_str()).chain(older.first().map(|_| "and more"));
    names.collect::<Vec<_>>().join(", ")
}
