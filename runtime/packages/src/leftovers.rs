//! Takes out of `agent.yaml` the settings that name a package's parts, when those parts go. Whatever took one of the
//! names later would otherwise inherit them, and a rule for a tool that does not exist fails the core's check.

use std::path::Path;

use demiurge_surface::consent::{ComponentRecord, Kind};
use demiurge_surface::{Core, Fault, Home, McpServer, Toolset, edit, files, rules};
use serde_json::Value;

use crate::Preview;
use crate::operation::Step;
use crate::text::inert;

/// The steps that clear the settings for `gone`, which are components that leave the core `core`.
pub(crate) fn clear(home: &Home, core: &str, gone: &[ComponentRecord], preview: &mut Preview) -> Vec<Step> {
    let parts: Vec<Part<'_>> = gone.iter().filter_map(|component| Part::of(component, core)).collect();
    // A setting for all cores is still in use if another core has a tool of that name.
    let mut unique: Vec<Part<'_>> = parts.iter().filter(|part| part.has_tools()).copied().collect();
    if !unique.is_empty() {
        let others = home.core_ids().into_iter().filter(|id| id != core).filter_map(|id| home.load_core(&id).ok());
        others.for_each(|other| unique.retain(|part| !part.has_namesake_in(&other)));
    }
    let mut steps = Vec::new();
    for (inside, parts) in [(format!("{core}/agent.yaml"), parts), ("agent.yaml".to_owned(), unique)] {
        let path = home.agents_dir().join(&inside);
        if parts.is_empty() || !path.exists() {
            continue;
        }
        match without(&path, &parts) {
            Ok((_, removed)) if removed.is_empty() => {}
            Ok((text, removed)) => {
                let note = |setting: &String| inert(&format!("{setting} out of agents/{inside}"));
                preview.removed_settings.extend(removed.iter().map(note));
                steps.push(Step::File(inside, text.into_bytes()));
            }
            // A package must be removable from a core that is broken.
            Err(fault) => preview.warnings.push(inert(&format!("Any rules for its tools are left in place: {fault}"))),
        }
    }
    steps
}

#[derive(Clone, Copy)]
struct Part<'a> {
    kind: Kind,
    /// From the core's folder.
    path: &'a str,
    id: &'a str,
}

impl<'a> Part<'a> {
    fn of(component: &'a ComponentRecord, core: &str) -> Option<Self> {
        let path = component.path.strip_prefix(core)?.strip_prefix('/')?;
        let id = if component.kind.is_file() { Path::new(path).file_stem() } else { Path::new(path).file_name() };
        Some(Self { kind: component.kind, path, id: id?.to_str()? })
    }

    fn has_tools(&self) -> bool {
        matches!(self.kind, Kind::Tool | Kind::Mcp)
    }

    fn has_namesake_in(&self, core: &Core) -> bool {
        core.tools.iter().any(|tool| self.is_named(&tool.id))
            || self.kind == Kind::Mcp && core.mcp_servers.iter().any(|server| server.id == self.id)
    }

    /// Whether `tool`, which may end in `*` or `:guarded`, stands for none but its tools.
    fn is_named(&self, tool: &str) -> bool {
        let tool = tool.trim().trim_end_matches(":guarded");
        match self.kind {
            Kind::Tool => tool == self.id && Toolset::of(tool).is_none(),
            Kind::Mcp => {
                tool.starts_with(&McpServer::tool_prefix(self.id)) || tool.strip_prefix("mcp.connect:") == Some(self.id)
            }
            _ => false,
        }
    }

    /// Whether `capability` is the right to call or start it.
    fn is_target_of(&self, capability: &str) -> bool {
        match capability.split_once(':') {
            Some(("tool.call", tool)) => self.is_named(tool),
            Some(("mcp.call" | "mcp.connect", server)) => self.kind == Kind::Mcp && server == self.id,
            _ => false,
        }
    }
}

/// The text of an `agent.yaml` without its settings for `parts`, and those settings in words.
fn without(path: &Path, parts: &[Part<'_>]) -> Result<(String, Vec<String>), Fault> {
    let (mut text, mut removed) = (files::read_exact(path)?, Vec::new());
    let names = |tool: &str| parts.iter().any(|part| part.is_named(tool));
    for (index, rule) in rules::edit::rules_in(path, &text)?.iter().enumerate().rev() {
        let is_about_them = rule.tool.as_ref().is_some_and(|tools| names(&tools.to_string()))
            || rule.capability.iter().any(|used| parts.iter().any(|part| part.is_target_of(&used.to_string())));
        if is_about_them {
            text = rules::edit::remove(path, &text, index)?;
            removed.insert(0, format!("the rule {rule}"));
        }
    }
    let is_schedule = |id: &str| parts.iter().any(|part| part.kind == Kind::Schedule && part.id == id);
    let is_folder =
        |written: &str| parts.iter().any(|part| Path::new(written.trim_start_matches("./")) == Path::new(part.path));
    let text = edit::change(path, &text, |file| {
        removed.extend(take(file, ["tools", "metadata"], names));
        removed.extend(take(file, ["approval", "tools"], names));
        removed.extend(take(file, ["approval", "schedules"], is_schedule));
        removed.extend(take(file, ["capabilities", "slots"], is_folder));
        for (id, list) in file.pointer_mut("/approval/schedules").and_then(Value::as_object_mut).into_iter().flatten() {
            let Some(list) = list.as_array_mut() else { continue };
            let tools = list.extract_if(.., |tool| tool.as_str().is_some_and(names));
            removed.extend(tools.map(|tool| format!("{tool} in `approval.schedules.{id}`")));
        }
        Ok(())
    })?;
    Ok((text, removed))
}

/// Removes the entries that `is_stale` picks from the mapping under two keys, and names them.
fn take(file: &mut Value, [section, key]: [&str; 2], is_stale: impl Fn(&str) -> bool) -> Vec<String> {
    let Some(entries) = file.pointer_mut(&format!("/{section}/{key}")).and_then(Value::as_object_mut) else {
        return Vec::new();
    };
    let stale = entries.keys().filter(|name| is_stale(name));
    let named = stale.map(|name| format!("`{section}.{key}.{name}`")).collect();
    entries.retain(|name, _| !is_stale(name));
    named
}
