//! What is wrong with a file that a person wrote: where, why, and what to do about it.

use std::fmt::{self, Write};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// One thing that is wrong with one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Fault {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Counted from 1. A fault of the whole file has none.
    pub line: Option<usize>,
    pub message: String,
    pub hint: Option<String>,
    #[serde(skip)]
    pub kind: FaultKind,
}

/// What code may need to know of a fault, so that it never has to read the message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FaultKind {
    Other,
    /// The YAML entry under these keys is unknown, or has a value that cannot be read.
    Entry(Box<[String]>),
    /// A package asks for something that the operator has not consented to.
    NeedsConsent,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Fault {
    pub fn new(path: impl Into<PathBuf>, message: impl Into<String>) -> Self {
        Self { path: path.into(), line: None, message: message.into(), hint: None, kind: FaultKind::Other }
    }

    /// Whether it was found in reading the YAML entry under `keys`, or one inside that.
    pub fn is_in(&self, keys: &[&str]) -> bool {
        matches!(&self.kind, FaultKind::Entry(entry) if entry.get(..keys.len()).is_some_and(|start| start == keys))
    }

    #[must_use]
    pub fn kind(self, kind: FaultKind) -> Self {
        Self { kind, ..self }
    }

    /// A failure of the system to do something to a file, such as `Fault::io(path, "read", &error)`.
    pub fn io(path: impl Into<PathBuf>, verb: &str, error: &io::Error) -> Self {
        Self::new(path, format!("cannot {verb} it: {error}"))
    }

    #[must_use]
    pub fn line(mut self, line: usize) -> Self {
        self.line = Some(line);
        self
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Hints at the valid name nearest to `name`, or else lists the valid ones.
    #[must_use]
    pub fn suggest<'a>(self, name: &str, valid: impl IntoIterator<Item = &'a str>) -> Self {
        Self { hint: suggestion(name, valid), ..self }
    }
}

pub(crate) fn suggestion<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const MOST_LISTED: usize = 24;
    let valid: Vec<&str> = valid.into_iter().collect();
    if let Some(nearest) = demiurge_grants::nearest(name, valid.iter().copied()) {
        return Some(format!("did you mean `{nearest}`?"));
    }
    (1..=MOST_LISTED).contains(&valid.len()).then(|| format!("use one of `{}`", valid.join("`, `")))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let hint = self.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        // A fault quotes a package's text, which must not forge a line or steer the terminal.
        for character in format!("{}{line}: {}{hint}", self.path.display(), self.message).chars() {
            if character.is_control() {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}

/// Every fault that was found, shown one to a line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    /// By file and line, and each once.
    pub fn in_order(faults: impl IntoIterator<Item = Fault>) -> Self {
        let mut faults: Vec<Fault> = faults.into_iter().collect();
        faults.sort_by(|a, b| (&a.path, a.line, &a.message).cmp(&(&b.path, b.line, &b.message)));
        faults.dedup();
        Self(faults)
    }
}

impl From<Fault> for Faults {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

impl IntoIterator for Faults {
    type Item = Fault;
    type IntoIter = std::vec::IntoIter<Fault>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(Fault::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Faults {}
