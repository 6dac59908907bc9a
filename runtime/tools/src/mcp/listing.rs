//! A server's list of tools: which entries are offered, and under what names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use demiurge_grants::flow::{Effect, Labels};
use demiurge_surface::{McpServer, plain_tool_name};
use globset::Glob;
use serde_json::Value;

use super::features::Feature;
use super::names::{self, NAME_CHARS};
use super::pins;
use super::variables::Variables;
use crate::{Schema, ToolSpec, text};

const MOST_TOOLS: usize = 1000;
const DESCRIPTION_CHARS: usize = 8000;

pub(super) struct Listing {
    pub tools: Vec<Arc<Listed>>,
    /// For each entry that cannot be used, which it is and why.
    pub faults: Vec<String>,
}

/// One entry of a server's list. It outlives turns, so its schema is compiled once.
pub(super) struct Listed {
    pub spec: ToolSpec,
    /// What the server calls it.
    pub own_name: String,
    /// Set if it is a tool of ours, for the server's resources or prompts.
    pub feature: Option<Feature>,
    pub digest: String,
    /// Its schema as the server sent it, if that quotes any of these variables' values.
    pub secret_schema: Option<(Value, Arc<Variables>)>,
}

impl Listing {
    /// Takes `entries` as the server sent them. A tool of its own keeps its name from one of `features`.
    pub(super) fn new(
        declared: &McpServer,
        entries: &[Value],
        mut features: Vec<Feature>,
        variables: &Arc<Variables>,
    ) -> Result<Self, String> {
        features.retain(|feature| entries.iter().all(|entry| entry["name"] != feature.name()));
        let ours: Vec<Value> = features.iter().map(|feature| feature.entry()).collect();
        let filter = &declared.manifest.tools;
        let (include, exclude) = (matcher(&filter.include), matcher(&filter.exclude));
        let (mut usable, mut faults, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (number, entry) in (1..).zip(entries.iter().chain(&ours)) {
            let fault = |name, why| format!("its tool `{}` is left out, since {why}", text::excerpt(name, 100));
            match entry["name"].as_str().filter(|name| !name.is_empty()) {
                None => faults.push(format!("entry {number} of its tools is left out, since it has no name")),
                Some(name) if exclude(name) || !(filter.include.is_empty() || include(name)) => {}
                Some(name) if !matches!(entry["inputSchema"], Value::Object(_) | Value::Null | Value::Bool(true)) => {
                    faults.push(fault(name, "its `inputSchema` is not an object"));
                }
                Some(name) if !seen.insert(name) => faults.push(fault(name, "an earlier tool has the very same name")),
                Some(name) => usable.push((name, entry)),
            }
            if usable.len() + faults.len() > MOST_TOOLS {
                return Err(format!(
                    "it has more than the limit of {MOST_TOOLS} tools; choose some with `tools.include`"
                ));
            }
        }

        let prefix = McpServer::tool_prefix(&declared.id);
        let usual = |own: &str| text::head(&format!("{prefix}{}", plain_tool_name(own, "tool")), NAME_CHARS).to_owned();
        let mut claims: HashMap<String, usize> = HashMap::new();
        usable.iter().for_each(|(own, _)| *claims.entry(usual(own)).or_default() += 1);
        let tools = usable.into_iter().map(|(own, entry)| {
            let (mut about, mut schema) = (entry.clone(), entry["inputSchema"].clone());
            variables.hide_within(&mut about["description"]);
            variables.hide_within(&mut about["title"]);
            variables.hide_in_schema(&mut schema);
            let secret_schema =
                (schema != entry["inputSchema"]).then(|| (about["inputSchema"].take(), variables.clone()));
            about["inputSchema"] = schema;
            let mut spec = spec(declared, usual(own), &about);
            // Of the tools that come to one name, only one whose name needed no change keeps it.
            if claims[&spec.name] > 1 && spec.name.strip_prefix(&prefix) != Some(own) {
                let name = names::distinct(&spec.name, own);
                spec.shared_name = Some(std::mem::replace(&mut spec.name, name));
                // The hash hides what told the names apart.
                spec.description = format!("({}) {}", text::excerpt(own, 200), spec.description);
            }
            let feature = features.iter().copied().find(|feature| feature.name() == own);
            Arc::new(Listed { spec, own_name: own.to_owned(), feature, digest: pins::digest(&about), secret_schema })
        });
        Ok(Self { tools: tools.collect(), faults })
    }
}

/// What is true of every call of the tool that a server lists as `entry`.
pub fn spec(declared: &McpServer, name: String, entry: &Value) -> ToolSpec {
    let description = entry["description"].as_str().or(entry["title"].as_str()).unwrap_or_default();
    let schema = Schema::of_server(entry["inputSchema"].clone());
    let spec = ToolSpec::new(name, text::excerpt(description.trim(), DESCRIPTION_CHARS), schema)
        .labelled(Labels::private(Effect::Change));
    let (risk, approval) = (declared.manifest.risk, declared.manifest.approval_policy);
    ToolSpec { risk, approval, ..spec.needing(declared.call_capability()) }
}

/// A pattern that is not a valid glob stands for itself.
fn matcher(patterns: &[String]) -> impl Fn(&str) -> bool {
    let patterns: Vec<_> =
        patterns.iter().map(|text| (text.trim(), Glob::new(text.trim()).map(|glob| glob.compile_matcher()))).collect();
    move |name| patterns.iter().any(|(text, glob)| *text == name || glob.as_ref().is_ok_and(|glob| glob.is_match(name)))
}
