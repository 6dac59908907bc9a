//! The variables in an MCP declaration: `${X}`, `${env:X}` and `${X:-default}`.
//!
//! Consent, previews and the connection all read them here, so that what is shown is what is handed over.

use std::sync::LazyLock;

use regex::Regex;

/// A default may hold one level of braces, which is enough for a JSON object or for another variable.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?:env:)?([A-Za-z0-9_][A-Za-z0-9_./-]*)(?::-((?:[^{}]|\{[^{}]*\})*))?\}")
        .expect("the pattern is valid")
});

/// Text in which variables may stand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template<'a>(pub Vec<Piece<'a>>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable { name: &'a str, default: Option<Template<'a>> },
}

impl<'a> Template<'a> {
    pub fn parse(text: &'a str) -> Self {
        // Most text has no variable, and need not wait for the pattern to compile.
        if !text.contains("${") {
            return Self::literal(text);
        }
        let (mut pieces, mut done) = (Vec::new(), 0);
        for found in VARIABLE.captures_iter(text) {
            let (whole, Some(name)) = (found.get_match(), found.get(1)) else { continue };
            let default = found.get(2).map(|default| Self::parse(default.as_str()));
            pieces.extend([Piece::Text(&text[done..whole.start()]), Piece::Variable { name: name.as_str(), default }]);
            done = whole.end();
        }
        pieces.push(Piece::Text(&text[done..]));
        Self(pieces)
    }

    /// As [`parse`](Self::parse), but `$${` stands for a `${` that starts no variable.
    pub(super) fn parse_escaped(text: &'a str) -> Self {
        let pieces = text.split("$${").flat_map(|part| std::iter::once(Piece::Text("${")).chain(Self::parse(part).0));
        Self(pieces.skip(1).collect())
    }

    pub(super) fn literal(text: &'a str) -> Self {
        Self(vec![Piece::Text(text)])
    }

    /// The name of each variable, with those in defaults.
    pub fn names(&self) -> Vec<&'a str> {
        let mut names = Vec::new();
        for piece in &self.0 {
            if let Piece::Variable { name, default } = piece {
                names.push(*name);
                names.extend(default.iter().flat_map(Self::names));
            }
        }
        names
    }

    /// The names of the variables that have no default.
    pub fn required(&self) -> Vec<&'a str> {
        let required = |piece: &Piece<'a>| match piece {
            Piece::Variable { name, default: None } => Some(*name),
            _ => None,
        };
        self.0.iter().filter_map(required).collect()
    }
}
