//! `search_files`: finds files by name, and lines by their text.

mod query;
mod walk;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::query::Query;
use self::walk::{Found, Search};
use crate::files::{Reach, blocking};
use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

const MAX_RESULTS: usize = 200;

pub(super) struct SearchFiles(ToolSpec);

#[derive(Deserialize)]
#[serde(default)]
struct Args {
    query: String,
    regex: bool,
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
            regex: false,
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
        "query": {"type": "string", "maxLength": 2000, "description": "Literal text on one line, unless regex is true."},
        "regex": {"type": "boolean", "default": false},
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
        let mut args: Args = arguments(args)?;
        args.max_results = args.max_results.min(MAX_RESULTS);
        if args.query.is_empty() && args.target != Target::Name {
            return Err(ToolError::invalid("Give a query, or use target=\"name\" to list files."));
        }
        let reach = Reach::with_attachments(cx)?;
        let root = reach.resolve(&args.path)?;
        let mut needs = root.needs("Search", Name::FsRead);
        if !args.query.is_empty() {
            needs.summary = Needs::new(format!("{} for {}", needs.summary, args.query)).summary;
        }
        if args.include_sensitive {
            needs = needs.always_ask("This includes files that often hold credentials.").once();
        }
        let (query, screen, cancel) = (Query::new(&args)?, cx.host.screen(&self.0.name), cx.cancel.clone());
        let search = Search { args, query, reach, root, screen, cancel };
        Ok(Prepared::new(needs, blocking(move || Ok(report(search.run()?, &search.args)))))
    }
}

fn report(Found { mut matches, unread, held_back }: Found, args: &Args) -> ToolResult {
    let limit = args.max_results;
    let truncated = matches.len() > limit;
    matches.truncate(limit);
    let line = |found: &Match| match found {
        Match::Name { path } => path.clone(),
        Match::Content { path, line, text } => format!("{path}:{line}: {text}"),
    };
    let mut lines: Vec<String> = matches.iter().map(line).collect();
    if lines.is_empty() {
        lines.push("No matches.".to_owned());
        lines.extend(query::advice(args).map(|advice| format!("[{advice}]")));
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
    ToolResult::text(lines.join("\n")).with_data(json!({"matches": matches, "truncated": truncated}))
}
