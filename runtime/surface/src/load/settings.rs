//! What `agent.yaml` says beyond its types: the layout of the surface, and settings that name nothing.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use indexmap::IndexMap;
use serde_json::Value;

use super::Loading;
use crate::manifest::{GrantList, ModelSettings, RuntimeSettings, approved_ahead, model_options};
use crate::yaml::{Document, MOST_FAULTS};
use crate::{Fault, Roots, Toolset, names};

impl Loading<'_> {
    pub(super) fn check_settings(&mut self, document: &Document) {
        let (manifest, id) = (&mut self.core.manifest, &self.core.id);
        if manifest.agent.id.trim().is_empty() {
            let fault = document.fault(&["agent", "id"], "`agent.id` is required");
            self.faults.push(fault.hint(format!("add `id: {id}` under `agent:`")));
        } else if manifest.agent.id != *id {
            let message =
                format!("the id `{}` is ignored, since a core goes by the name of its folder", manifest.agent.id);
            self.core.warnings.push(document.fault(&["agent", "id"], message).hint(format!("write `id: {id}`")));
        }
        let most = RuntimeSettings::MOST_MODEL_STEPS;
        if !(1..=most).contains(&manifest.runtime.max_model_steps) {
            let message = format!("`max_model_steps` must be from 1 to {most}");
            self.faults.push(document.fault(&["runtime", "max_model_steps"], message));
        }
        for (tool, set) in &manifest.tools.metadata {
            let display = ("display_policy", set.display_policy.as_ref().and_then(|set| set.warning()));
            let output = ("model_output_policy", set.model_output_policy.as_ref().and_then(|set| set.warning()));
            let fault = |(key, warning): (&str, Option<String>)| {
                Some(document.fault(&["tools", "metadata", tool, key], warning?))
            };
            self.core.warnings.extend([display, output].into_iter().filter_map(fault));
        }
        self.core.warnings.extend(option_warnings(document, &manifest.model));
        if let Some(package) = self.core.packaged.as_ref().filter(|_| manifest.channels.any_enabled()) {
            let message = format!("this core belongs to the package `{}`, so it may have no channels", package.id);
            self.faults.push(document.fault(&["channels"], message));
        }
        let channels = manifest.channels.faults().into_iter();
        self.core.problems.extend(channels.map(|(channel, cause)| document.fault(&["channels", &channel], cause)));

        let mut chosen = HashSet::new();
        manifest.tools.toolsets.retain(|set| chosen.insert(*set));
        let mut by_folder = IndexMap::<String, GrantList>::new();
        for (path, list) in manifest.capabilities.slots.drain(..) {
            by_folder.entry(names::inner_path(&path).unwrap_or(path)).or_default().0.extend(list.0.iter().cloned());
        }
        manifest.capabilities.slots = by_folder;
    }

    /// Works out where everything lies, and starts to watch it. Returns whether there is a surface to read.
    pub(super) fn find_roots(&mut self, document: Option<&Document>) -> bool {
        let manifest = &self.core.manifest;
        let mut setting = |keys: [&str; 2], written: Option<&String>| {
            let parsed = names::inner_path(written?);
            parsed.map_err(|cause| self.faults.extend(document.map(|document| document.fault(&keys, cause)))).ok()
        };
        let Some(surface) = setting(["runtime", "surface_root"], Some(&manifest.runtime.surface_root)) else {
            return false;
        };
        let inside = |name: &str| names::join(&surface, name);
        let mut souls: Vec<String> = setting(["slots", "soul"], manifest.slots.soul.as_ref()).into_iter().collect();
        souls.push(inside("SOUL.md"));
        souls.dedup();
        let roots = Roots {
            lib: inside("lib"),
            tools: setting(["slots", "tools"], manifest.slots.tools.as_ref()),
            skills: setting(["slots", "skills"], manifest.slots.skills.as_ref()).unwrap_or_else(|| inside("skills")),
            schedules: setting(["slots", "schedules"], manifest.slots.schedules.as_ref())
                .unwrap_or_else(|| inside("schedules")),
            mcp: setting(["slots", "mcp"], manifest.slots.mcp.as_ref()).unwrap_or_else(|| inside("mcp")),
            souls,
            surface,
        };
        self.core.roots = roots.clone();
        if !self.core.root.join(&roots.surface).is_dir() {
            let message = format!("the folder `{}` that `surface_root` names does not exist", roots.surface);
            self.faults.extend(document.map(|document| document.fault(&["runtime", "surface_root"], message)));
            return false;
        }
        let movable = [&roots.skills, &roots.schedules, &roots.mcp].into_iter().chain(&roots.tools).chain(&roots.souls);
        let elsewhere = movable.filter(|path| !Path::new(path).starts_with(&roots.surface));
        let root = self.core.root.clone();
        let is_data = |path: &Path| {
            path.parent() == Some(&root)
                && path.file_name().is_some_and(|name| names::is_data_folder(&name.to_string_lossy()))
        };
        for path in elsewhere.chain([&roots.surface]) {
            self.core.watch.tree(&root.join(path), is_data);
        }
        let lib = self.admit(&roots.lib);
        self.keep(lib);
        true
    }

    pub(super) fn read_soul(&mut self) {
        let mut parts = Vec::new();
        for path in self.core.roots.souls.clone() {
            if self.core.root.join(&path).exists() {
                let text = self.read_text(&path);
                parts.extend(self.keep(text).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()));
            }
        }
        self.core.soul = parts.join("\n\n");
    }

    /// The settings that are accepted because cores of the Python Demiurge have them, or that name a missing path.
    pub(super) fn warn_of_ignored_settings(&mut self, document: &Document) {
        let (manifest, roots, root) = (&self.core.manifest, &self.core.roots, &self.core.root);
        let warnings = &mut self.core.warnings;
        let mut ignored = |keys: &[&str], why: &str| {
            if warnings.len() < MOST_FAULTS {
                warnings.push(document.fault(keys, format!("`{}` is ignored, since {why}", keys.join("."))));
            }
        };
        let (slots, usual) = (&manifest.slots, |name: &str| names::join(&roots.surface, name));
        let fixed =
            [("bootstrap", &slots.bootstrap), ("input", &slots.input), ("output", &slots.output), ("lib", &slots.lib)];
        for (name, written) in fixed {
            if written.as_deref().is_some_and(|path| names::inner_path(path.trim()).ok() != Some(usual(name))) {
                ignored(&["slots", name], &format!("this folder is always {}", usual(name)));
            }
        }
        if slots.channels.is_some() {
            ignored(&["slots", "channels"], "channels are set under `channels`");
        }
        let movable = [
            ("soul", "SOUL.md", roots.souls.first()),
            ("tools", "tools", roots.tools.as_ref()),
            ("skills", "skills", Some(&roots.skills)),
            ("schedules", "schedules", Some(&roots.schedules)),
            ("mcp", "mcp", Some(&roots.mcp)),
        ];
        for (name, usual_name, path) in movable {
            if let Some(path) = path.filter(|path| **path != usual(usual_name) && !root.join(path).exists()) {
                ignored(&["slots", name], &format!("{path} does not exist"));
            }
        }
        if manifest.dependencies.mode.trim() != "host_shared" {
            ignored(&["dependencies", "mode"], "`host_shared` is the only dependency mode");
        }
        let installs_nothing = "a core installs nothing itself; use `demiurge deps add`";
        if manifest.dependencies.allow_additional_dependencies {
            ignored(&["dependencies", "allow_additional_dependencies"], installs_nothing);
        }
        let written = document.value::<Value>().unwrap_or_default();
        for (name, _) in entries(&written["dependencies"]) {
            if !["mode", "allow_additional_dependencies"].contains(&name) {
                ignored(&["dependencies", name], installs_nothing);
            }
        }
        let by_slot = entries(&written["capabilities"]["slots"]).map(|(path, list)| (vec!["slots", path], list));
        for (at, list) in by_slot.chain([(vec!["defaults"], &written["capabilities"]["defaults"])]) {
            for (capability, note) in entries(list) {
                // These scopes only repeat what the capability's name says.
                let repeats = |value: &Value| ["workspace", "core", "session"].iter().any(|scope| value == scope);
                for (field, _) in entries(note).filter(|(field, value)| !(*field == "scope" && repeats(value))) {
                    let keys = [&["capabilities"], &at[..], &[capability, field]].concat();
                    ignored(&keys, "only a capability's name is read, as in `fs.write:workspace/reports`");
                }
            }
        }
    }

    /// A setting for something that is not there does nothing, which is seldom what its author meant.
    pub(super) fn warn_of_unused_settings(&mut self, document: &Document) {
        // What failed to load would be reported as missing.
        if !self.faults.is_empty() {
            return;
        }
        let core = &self.core;
        let builtin = Toolset::ALL.iter().flat_map(|set| set.tools()).copied();
        let tools: BTreeSet<&str> = builtin.chain(core.tools.iter().map(|tool| tool.id.as_str())).collect();
        let folders: BTreeSet<&str> = core.components().map(|component| component.path.as_str()).collect();
        let schedules: BTreeSet<&str> = core.schedules.iter().map(|schedule| schedule.id.as_str()).collect();
        let mut warnings = Vec::new();
        let mut expect = |at: &[&str], name: &str, kind: &str, known: &BTreeSet<&str>| {
            // An MCP server's tools, named `server__tool`, are known only once it runs.
            let may_exist = known.contains(name) || (kind == "tool" && name.contains("__"));
            if !may_exist && warnings.len() < MOST_FAULTS {
                let message = format!("there is no {kind} `{name}`, so this entry of `{}` has no effect", at.join("."));
                warnings.push(document.fault(&[at, &[name]].concat(), message).suggest(name, known.iter().copied()));
            }
        };
        let manifest = &core.manifest;
        manifest.tools.metadata.keys().for_each(|name| expect(&["tools", "metadata"], name, "tool", &tools));
        manifest.approval.tools.keys().for_each(|name| expect(&["approval", "tools"], name, "tool", &tools));
        manifest
            .capabilities
            .slots
            .keys()
            .for_each(|path| expect(&["capabilities", "slots"], path, "slot or tool", &folders));
        for (id, approved) in &manifest.approval.schedules {
            if core.problems.is_empty() {
                expect(&["approval", "schedules"], id, "schedule", &schedules);
            }
            approved
                .iter()
                .for_each(|name| expect(&["approval", "schedules", id], approved_ahead(name).0, "tool", &tools));
        }
        self.core.warnings.extend(warnings);

        let usual = names::join(&self.core.roots.surface, "tools");
        let has_entries = |folder: &Path| folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        if self.core.roots.tools.is_none() && has_entries(&self.core.root.join(&usual)) {
            let warning = document.fault(&["slots"], format!("the tools in {usual} are not loaded"));
            self.core.warnings.push(warning.hint(format!("add `tools: {usual}` under `slots:`")));
        }
    }
}

/// `model` is what `document`, a core's `agent.yaml` or the fallback, has under that name.
pub(super) fn option_warnings(document: &Document, model: &ModelSettings) -> Vec<Fault> {
    let at_its_line = |(keys, message): (Vec<String>, String)| {
        let keys: Vec<&str> = ["model", "model_options"].into_iter().chain(keys.iter().map(String::as_str)).collect();
        document.fault(&keys, message)
    };
    let of_fallbacks = model.fallbacks().iter().enumerate().flat_map(|(index, fallback)| {
        let warnings = model_options::warnings(&fallback.model_options).into_iter();
        warnings.map(move |(_, message)| document.fault_of_item(&["model", "fallbacks"], index, message))
    });
    let own = model_options::warnings(&model.model_options).into_iter().map(at_its_line);
    own.chain(of_fallbacks).take(MOST_FAULTS).collect()
}

fn entries(mapping: &Value) -> impl Iterator<Item = (&str, &Value)> {
    mapping.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}
