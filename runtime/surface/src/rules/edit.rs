//! Adding a rule to an `agent.yaml` and taking one out, with the file's comments kept.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::Rule;
use crate::manifest::Approval;
use crate::{ApprovalPolicy, Fault};

/// Of a core's file or the fallback, the one part that is edited here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    approval: Approval,
}

/// The rules in the text of an `agent.yaml`.
pub fn rules_in(path: &Path, text: &str) -> Result<Vec<Rule>, Fault> {
    Ok(demiurge_files::edit::parse::<File>(path, text)?.approval.rules.to_vec())
}

/// Where `rule` has to go in order to take effect: ahead of the first rule that would hide it, and if it asks or denies,
/// ahead of any looser one that is more than an exception to it.
pub fn place_for(rules: &[Rule], rule: &Rule) -> usize {
    let is_in_the_way = |earlier: &Rule| {
        let tightens = rule.policy >= ApprovalPolicy::Prompt && earlier.policy < rule.policy;
        earlier.hides(rule) || (tightens && earlier.overlaps(rule) && !rule.hides(earlier))
    };
    rules.iter().position(is_in_the_way).unwrap_or(rules.len())
}

/// The text with `rule` at `index` of its rules.
pub fn insert(path: &Path, text: &str, index: usize, rule: &Rule) -> Result<String, Fault> {
    let rule = serde_json::to_value(rule).map_err(|error| Fault::new(path, error.to_string()))?;
    let mut is_last = false;
    let edited = change(path, text, |rules| {
        is_last = index >= rules.len();
        rules.insert(index.min(rules.len()), rule);
    })?;
    let moved = crate::edit::above_comments(text, &edited);
    Ok(if !is_last && rules_in(path, &moved).ok() == rules_in(path, &edited).ok() { moved } else { edited })
}

/// The text without the rule at `index`.
pub fn remove(path: &Path, text: &str, index: usize) -> Result<String, Fault> {
    change(path, text, |rules| drop((index < rules.len()).then(|| rules.remove(index))))
}

fn change(path: &Path, text: &str, edit: impl FnOnce(&mut Vec<Value>)) -> Result<String, Fault> {
    let written: Value = demiurge_files::edit::parse(path, text)?;
    let mut rules = written["approval"]["rules"].as_array().cloned().unwrap_or_default();
    edit(&mut rules);
    demiurge_files::edit::set(path, text, &["approval", "rules"], &rules)
}
