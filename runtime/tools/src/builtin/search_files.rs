//! `search_files`: finds files by name, and lines by their text.

use std::path::Path;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::ApprovalPolicy;
use globset::{Glob, GlobMatcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::files::{Place, Reach, blocking};
use crate::{Prepared, Schema, Screen, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, text};

const MAX_RESULTS: usize = 200;
const MAX_LINE_CHARS: usize = 300;
/// A file is searched up to its first line that is longer than this.
const MAX_LINE_BYTES: usize = 16 << 20;

pub(super) struct SearchFiles(ToolSpec);

#[derive(Deserialize)]
#[serde(default)]
struct Args {
    query: String,
    path: String,
    target: Target,
    pattern: String,
    case_sensitive: bool,
    max_results: usize,
    include_sensitive: bool,
}

impl Default for Args {
    fn default() -> Self {
        Self {
            query: String::new(),
            path: ".".into(),
            target: Target::Content,
            pattern: "*".into(),
            case_sensitive: true,
            max_results: 50,
            include_sensitive: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    Content,
    Name,
    Both,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Match {
    Name { path: String },
    Content { path: String, line: u64, text: String },
}

pub(super) fn tool() -> SearchFiles {
    let parameters = json!({
        "query": {"type": "string", "maxLength": 2000, "description": "Literal text on one line, not a regular expression."},
        "path": {"type": "string", "default": ".", "description": "The folder or file to search."},
        "target": {"type": "string", "enum": ["content", "name", "both"], "default": "content"},
        "pattern": {"type": "string", "maxLength": 200, "default": "*", "description": "A glob that files must match, such as *.py."},
        "case_sensitive": {"type": "boolean", "default": true},
        "max_results": {"type": "integer", "minimum": 1, "default": 50},
        "include_sensitive": {"type": "boolean", "default": false, "description": "Also files such as .env; the user is asked."},
    });
    let description = "Find lines that contain some text, or files whose path does. With target=\"name\" and no \
        query it lists files. What .gitignore names is skipped, unless you give it as the path.";
    SearchFiles(
        ToolSpec::new("search_files", description, Schema::object(parameters, &[]))
            .labelled(Labels::private(Effect::Read))
            .needing(Capability::bare(Name::FsRead)),
    )
}

#[async_trait]
impl Tool for SearchFiles {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        if args.query.is_empty() && args.target != Target::Name {
            return Err(ToolError::invalid("Give a query, or use target=\"name\" to list files."));
        }
        let reach = Reach::of(cx)?;
        let root = reach.resolve(&args.path)?;
        let mut needs = root.needs("Search", Name::FsRead);
        if args.include_sensitive {
            needs = needs.always_ask("This includes files that often hold credentials.").once();
        }
        let search = Search { screen: cx.host.screen(&self.0.name), ..Search::new(args, reach, root)? };
        let cancel = cx.cancel.clone();
        Ok(Prepared::new(needs, blocking(move || search.run(&cancel))))
    }
}

struct Search {
    args: Args,
    reach: Reach,
    root: Place,
    glob: GlobMatcher,
    matcher: RegexMatcher,
    matches: Vec<Match>,
    screen: Option<Screen>,
}

impl Search {
    fn new(mut args: Args, reach: Reach, root: Place) -> Result<Self, ToolError> {
        args.max_results = args.max_results.min(MAX_RESULTS);
        let pattern = if args.pattern.is_empty() { "*" } else { &args.pattern };
        let glob = Glob::new(pattern).map_err(|error| ToolError::Invalid(format!("pattern: {error}.")))?;
        let matcher = RegexMatcherBuilder::new()
            .fixed_strings(true)
            .case_insensitive(!args.case_sensitive)
            .line_terminator(Some(b'\n'))
            .build(&args.query)
            .map_err(|_| ToolError::invalid("The query must be one line of text."))?;
        Ok(Self { args, reach, root, glob: glob.compile_matcher(), matcher, matches: Vec::new(), screen: None })
    }

    fn run(mut self, cancel: &CancellationToken) -> Result<ToolResult, ToolError> {
        self.root.path.symlink_metadata().map_err(|error| self.root.fault(error))?;
        let (reach, sensitive_too) = (self.reach.clone(), self.args.include_sensitive || self.root.sensitive);
        let is_open =
            move |path: &Path| reach.place(path.to_owned()).is_some_and(|place| sensitive_too || !place.sensitive);
        let walk = ignore::WalkBuilder::new(&self.root.path)
            .hidden(false)
            .parents(false)
            .git_global(false)
            .require_git(false)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| is_open(entry.path()))
            .build();
        let mut searcher =
            SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES)).build();
        // The gate has judged the folder. A file in it that is under a stricter rule has not been let through.
        let screen = self.screen.take();
        let policy = |place: &Place| screen.as_ref().map(|screen| screen(place.footprint(Name::FsRead)));
        let passed = policy(&self.root).max(Some(ApprovalPolicy::Guarded));
        let (mut unread, mut held_back) = (0, 0);
        for entry in walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
            if cancel.is_cancelled() {
                return Err(ToolError::Cancelled);
            }
            if let Some(file) = self.reach.place(entry.into_path()).filter(|file| self.selects(file)) {
                if policy(&file) > passed {
                    held_back += 1;
                } else {
                    unread += usize::from(self.visit(&file, &mut searcher).is_err());
                }
            }
            if self.matches.len() > self.args.max_results {
                break;
            }
        }
        Ok(self.report(unread, held_back))
    }

    fn selects(&self, file: &Place) -> bool {
        self.glob.is_match(&file.name)
            || file.path.file_name().is_some_and(|name| self.glob.is_match(name))
            || file.path.strip_prefix(&self.root.path).is_ok_and(|inner| self.glob.is_match(inner))
    }

    /// Collects one match more than was asked for, which shows that there are more.
    fn visit(&mut self, file: &Place, searcher: &mut Searcher) -> std::io::Result<()> {
        let Args { query, target, case_sensitive, max_results, .. } = &self.args;
        let named = || {
            if *case_sensitive {
                file.name.contains(query)
            } else {
                file.name.to_lowercase().contains(&query.to_lowercase())
            }
        };
        if *target != Target::Content && named() {
            self.matches.push(Match::Name { path: file.name.clone() });
        }
        if *target == Target::Name {
            return Ok(());
        }
        let collect = sinks::Lossy(|line, found| {
            let text = text::excerpt(found.trim_end(), MAX_LINE_CHARS).into_owned();
            self.matches.push(Match::Content { path: file.name.clone(), line, text });
            Ok(self.matches.len() <= *max_results)
        });
        searcher.search_reader(&self.matcher, file.open()?, collect)
    }

    fn report(mut self, unread: usize, held_back: usize) -> ToolResult {
        let limit = self.args.max_results;
        let truncated = self.matches.len() > limit;
        self.matches.truncate(limit);
        let line = |found: &Match| match found {
            Match::Name { path } => path.clone(),
            Match::Content { path, line, text } => format!("{path}:{line}: {text}"),
        };
        let mut lines: Vec<String> = self.matches.iter().map(line).collect();
        if lines.is_empty() {
            lines.push("No matches.".to_owned());
        }
        if truncated {
            lines.push(format!(
                "[There are more than {limit} matches. Narrow the search, or raise max_results up to {MAX_RESULTS}.]"
            ));
        }
        if held_back > 0 {
            lines.push(format!("[Files not searched, since the operator's rules restrict them: {held_back}.]"));
        }
        if unread > 0 {
            lines.push(format!("[{unread} files could not be read to their end.]"));
        }
        ToolResult::text(lines.join("\n")).with_data(json!({"matches": self.matches, "truncated": truncated}))
    }
}
