//! What a search looks for, compiled: its query, and the glob that chooses the files.

use std::path::Path;

use globset::{Glob, GlobMatcher};
use grep_regex::{ErrorKind, RegexMatcher, RegexMatcherBuilder};
use regex::{Regex, RegexBuilder};

use super::{Args, Target};
use crate::ToolError;

/// A pattern that takes more than this when compiled would also be slow on every line.
const MAX_COMPILED_BYTES: usize = 10 << 20;
const MAX_CACHE_BYTES: usize = 10 << 20;

/// These are rare in text that someone looks for, and common in regular expressions.
const SIGNS_OF_REGEX: [&str; 8] = ["\\", "|", ".*", ".+", ".?", "(?", ")+", ")*"];

pub(super) struct Query {
    pub lines: RegexMatcher,
    /// It is `None` if only contents are searched.
    pub names: Option<Regex>,
    /// It is `None` if every file is wanted.
    glob: Option<GlobMatcher>,
}

impl Query {
    pub(super) fn new(args: &Args) -> Result<Self, ToolError> {
        let glob = (!matches!(args.pattern.as_str(), "" | "*")).then(|| Glob::new(&args.pattern)).transpose();
        let glob = glob.map_err(|error| ToolError::Invalid(format!("pattern: {error}.")))?;
        let lines = RegexMatcherBuilder::new()
            .fixed_strings(!args.regex)
            .case_insensitive(!args.case_sensitive)
            .multi_line(true)
            .crlf(args.regex)
            .line_terminator(Some(b'\n'))
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_CACHE_BYTES)
            .build(&args.query)
            .map_err(|error| match error.kind() {
                ErrorKind::NotAllowed(_) => ToolError::invalid("The query must match within one line of text."),
                _ => unusable(&error),
            });
        // The error of `lines` would quote the query inside a group that the caller did not write.
        let names = (args.target != Target::Content || lines.is_err()).then(|| {
            let source = if args.regex { args.query.clone() } else { regex::escape(&args.query) };
            RegexBuilder::new(&source).case_insensitive(!args.case_sensitive).size_limit(MAX_COMPILED_BYTES).build()
        });
        let names = names.transpose().map_err(|error| unusable(&error))?;
        Ok(Self { lines: lines?, names, glob: glob.map(|glob| glob.compile_matcher()) })
    }

    /// `name` gives the file's path as it is shown, and `inner` its path from the folder that is searched.
    pub(super) fn selects<'a>(&self, name: impl Fn() -> &'a Path, inner: impl Fn() -> &'a Path) -> bool {
        self.glob.as_ref().is_none_or(|glob| {
            let name = name();
            name.file_name().is_some_and(|own| glob.is_match(own)) || glob.is_match(name) || glob.is_match(inner())
        })
    }
}

fn unusable(cause: &dyn std::error::Error) -> ToolError {
    ToolError::Invalid(format!(
        "The query is not a regular expression that can be used. Correct it, or leave regex out to search for the \
         text itself.\n{cause}"
    ))
}

/// What to try next, if a query that found nothing was probably meant as a pattern.
pub(super) fn advice(Args { query, regex, target, .. }: &Args) -> Option<&'static str> {
    let has_pair = |open: char, close: char| query.split_once(open).is_some_and(|(_, rest)| rest.contains(close));
    let has_count = query.split('{').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let looks_like_regex = SIGNS_OF_REGEX.iter().any(|sign| query.contains(sign))
        || query.starts_with('^')
        || query.ends_with('$')
        || has_pair('[', ']')
        || has_count;
    if *regex {
        None
    } else if looks_like_regex {
        Some("The query was taken as literal text. If it is a regular expression, search again with regex=true.")
    } else if query.contains(['*', '?']) && *target != Target::Content {
        Some("The query was taken as literal text. Give a glob as pattern, or a regular expression with regex=true.")
    } else {
        query.contains(['*', '?', '+']).then_some(
            "The query was taken as literal text. For wildcards, write a regular expression with regex=true.",
        )
    }
}
