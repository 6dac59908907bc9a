//! An MCP server's declaration.

use std::collections::BTreeSet;
use std::path::Path;

use demiurge_grants::Capability;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApprovalPolicy, Risk, Template};
use crate::units::trimmed;
use crate::yaml::Document;
use crate::{Faults, Seconds};

/// One file in the `mcp` folder. In `args`, `env`, `url` and `headers`, `${NAME}` stands for a secret or a variable.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpManifest {
    pub enabled: bool,
    pub transport: Transport,
    /// The program of a `stdio` server.
    #[serde(deserialize_with = "trimmed")]
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    /// A folder in the workspace.
    #[serde(deserialize_with = "trimmed")]
    pub cwd: Option<String>,
    /// The address of a `streamable_http` server.
    #[serde(deserialize_with = "trimmed")]
    pub url: Option<String>,
    pub headers: IndexMap<String, String>,
    pub tools: ToolFilter,
    pub risk: Risk,
    pub approval_policy: ApprovalPolicy,
    /// What a call needs. Without it, `mcp.call:<id>`.
    pub capability: Option<Capability>,
    pub connect_timeout_seconds: Seconds,
    pub timeout_seconds: Seconds,
    pub supports_parallel_tool_calls: bool,
    /// Whether a client gave it for one session. It then has no variables, so that it cannot ask for the host's secrets.
    #[serde(skip)]
    pub is_from_client: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Stdio,
    StreamableHttp,
}

/// Patterns of the server's own tool names, with `*` and `?`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolFilter {
    /// If it has any, only these tools are offered.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl Default for McpManifest {
    fn default() -> Self {
        Self {
            enabled: true,
            transport: Transport::Stdio,
            command: None,
            args: Vec::new(),
            env: IndexMap::new(),
            cwd: None,
            url: None,
            headers: IndexMap::new(),
            tools: ToolFilter::default(),
            risk: Risk::Medium,
            approval_policy: ApprovalPolicy::Prompt,
            capability: None,
            connect_timeout_seconds: Seconds::of(30),
            timeout_seconds: Seconds::of(60),
            supports_parallel_tool_calls: false,
            is_from_client: false,
        }
    }
}

impl McpManifest {
    /// Parses `text`, and checks that it has what its transport needs.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Faults> {
        let (document, mut faults) = (Document::parse(path, text)?, Vec::new());
        let Some(manifest) = document.salvage::<Self>(&mut faults) else { return Err(Faults(faults)) };
        // With a misspelt transport, what it needs is not known.
        let transport_known = faults.iter().all(|f| !f.is_in(&["transport"]));
        let is_http =
            |url: &str| ["http://", "https://", "${"].iter().any(|start| url.to_ascii_lowercase().starts_with(start));
        match manifest.transport {
            Transport::Stdio if manifest.command.is_none() && transport_known => faults.push(
                document
                    .fault(&["transport"], "a `stdio` server needs a `command`")
                    .hint("add one, or set `transport: streamable_http` for a `url`"),
            ),
            Transport::StreamableHttp if !manifest.url.as_deref().is_some_and(is_http) => faults.push(
                document
                    .fault(&["url"], "a `streamable_http` server needs a `url` that starts with http:// or https://"),
            ),
            _ => {}
        }
        if faults.is_empty() { Ok(manifest) } else { Err(Faults(faults)) }
    }

    /// Its `url`, or a value of its `env` or `headers`, with the variables in it.
    pub fn template<'a>(&self, text: &'a str) -> Template<'a> {
        if self.is_from_client { Template::literal(text) } else { Template::parse(text) }
    }

    /// `args`, with their variables. The script of `sh -c` has none: a value pasted into it would run as code, and the
    /// shell fills in what `env` sets by itself.
    pub fn arguments(&self) -> Vec<Template<'_>> {
        let script = self.shell_script();
        let read = |(index, argument): (usize, _)| {
            if self.is_from_client || script == Some(index) {
                Template::literal(argument)
            } else {
                Template::parse_escaped(argument)
            }
        };
        self.args.iter().map(String::as_str).enumerate().map(read).collect()
    }

    /// Which of `args` is the script, if the program is a shell that is given one.
    pub fn shell_script(&self) -> Option<usize> {
        let program = self.command.as_deref()?.rsplit('/').next()?;
        let takes_script = |flag: &String| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c');
        let flag = self.args.iter().position(takes_script)?;
        ["sh", "bash", "dash", "zsh", "ksh"].contains(&program).then_some(flag + 1)
    }

    /// What it is given by name: the `env` of a program, or the `headers` of an HTTP server.
    pub fn settings(&self) -> &IndexMap<String, String> {
        match self.transport {
            Transport::Stdio => &self.env,
            Transport::StreamableHttp => &self.headers,
        }
    }

    /// The host's secrets and variables that the server is handed.
    pub fn variables(&self) -> BTreeSet<&str> {
        self.select(Template::names)
    }

    /// Those of its [`variables`](Self::variables) that have no default.
    pub fn required_variables(&self) -> BTreeSet<&str> {
        self.select(Template::required)
    }

    fn select<'a>(&'a self, names: fn(&Template<'a>) -> Vec<&'a str>) -> BTreeSet<&'a str> {
        let others: Vec<&str> = match self.transport {
            // In `args`, a name that `env` sets stands for that value.
            Transport::Stdio => {
                self.arguments().iter().flat_map(names).filter(|name| !self.env.contains_key(*name)).collect()
            }
            Transport::StreamableHttp => names(&Template::parse(self.url.as_deref().unwrap_or_default())),
        };
        self.settings().values().flat_map(|value| names(&Template::parse(value))).chain(others).collect()
    }
}
