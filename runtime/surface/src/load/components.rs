//! Finds the slots and authored tools, and settles what each may do.

use std::collections::HashMap;
use std::sync::Arc;

use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name, Phase};

use super::Loading;
use crate::consent::{Authority, Kind, Origin, Request};
use crate::manifest::{ApprovalPolicy, SlotManifest, ToolManifest};
use crate::yaml::{Document, MOST_FAULTS};
use crate::{Component, Entrypoint, Fault, Role, Toolset, Trust, names};

impl Loading<'_> {
    pub(super) fn read_components(&mut self) {
        let roots = &self.core.roots;
        let phases = Phase::ALL.iter().map(|&phase| (Kind::Slot(phase), roots.phase(phase)));
        let folders: Vec<_> = phases.chain(roots.tools.clone().map(|tools| (Kind::Tool, tools))).collect();
        let mut taken = HashMap::new();
        for (kind, folder) in folders {
            for id in self.list(&folder) {
                let path = names::join(&folder, &id);
                if !self.has_manifest(&path, kind) {
                    continue;
                }
                if let Some(first) = taken.insert(id.clone(), path.clone()) {
                    let fault = Fault::new(self.core.root.join(&path), format!("the id `{id}` is taken by {first}"));
                    self.faults.push(fault.hint("rename one of the two folders"));
                }
                let component = self.read_component(kind, id, path).map(Arc::new);
                if kind.is_slot() { &mut self.core.slots } else { &mut self.core.tools }.extend(component);
            }
        }
        self.refuse_builtin_names();
    }

    pub(super) fn has_manifest(&mut self, path: &str, kind: Kind) -> bool {
        let (folder, name) = (self.core.root.join(path), kind.manifest().unwrap_or_default());
        if folder.join(name).exists() {
            return true;
        }
        let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let spellings = |stem| ["yaml", "yml", "yaml.txt"].map(|end| format!("{stem}.{end}"));
        let near_misses = ["slot", "tool", "command"].map(spellings).concat();
        if let Some(found) =
            names.into_iter().find(|found| near_misses.iter().any(|miss| found.eq_ignore_ascii_case(miss)))
        {
            let warning = Fault::new(folder.join(found), format!("this folder is not loaded, since it has no {name}"));
            self.core.warnings.push(warning.hint(format!("rename this file to {name}")));
        }
        false
    }

    pub(super) fn read_component(&mut self, kind: Kind, id: String, path: String) -> Option<Component> {
        let folder = self.admit(&path);
        let folder = self.keep(folder)?;
        let manifest = names::join(&path, kind.manifest()?);
        let document = self.admit(&manifest).and_then(|file| Document::read(&file));
        let document = self.keep(document)?;
        let mut role = match kind {
            Kind::Slot(phase) => Role::Slot(phase, document.salvage(&mut self.faults)?),
            Kind::Command => Role::Command(document.salvage(&mut self.faults)?),
            _ => Role::Tool(document.salvage(&mut self.faults)?),
        };
        if let Role::Tool(tool) = &role {
            let policies = [
                ("display_policy", tool.display_policy.warning()),
                ("model_output_policy", tool.model_output_policy.warning()),
            ];
            self.core
                .warnings
                .extend(policies.into_iter().filter_map(|(key, warning)| Some(document.fault(&[key], warning?))));
            self.check_recipients(&document, tool);
        }
        let entrypoint =
            Entrypoint::parse(role.entrypoint(), &path).map_err(|cause| document.fault(&["entrypoint"], cause));
        let entrypoint = self.keep(entrypoint)?;
        let real_file = self.follow(&entrypoint.file);
        let real_file = self.keep(real_file)?;

        let configured = self.core.manifest.capabilities.slots.get(&path);
        let configured: Vec<Capability> = configured.into_iter().flat_map(|list| list.0.iter().cloned()).collect();
        let tool = if let Role::Tool(tool) = &role { Some(tool) } else { None };
        let asks = |policy| tool.is_some_and(|tool| tool.approval_policy == policy);
        let labels = tool.map(ToolManifest::labels).filter(|labels| *labels != Labels::default());
        let request = Request {
            path: &path,
            lib_root: &self.core.roots.lib,
            declared: role.declared(),
            configured: &configured,
            asks_auto_approval: asks(ApprovalPolicy::Auto),
            asks_guarded: asks(ApprovalPolicy::Guarded),
            labels: labels.as_ref(),
        };
        let authority = self.consent.resolve(request);
        if let Err(cause) = self.consent.admit_entrypoint(request, &authority, &real_file) {
            self.faults.push(document.fault(&["entrypoint"], cause));
        }
        if let Role::Tool(tool) = &mut role {
            keep_consented_claims(tool, &authority);
        }
        let at_capabilities =
            |message: &String| document.fault(&["capabilities"], message).kind(crate::FaultKind::NeedsConsent);
        self.core.problems.extend(authority.problems.iter().map(|problem| at_capabilities(&problem.message)));
        let names_a_tool =
            role.declared().iter().chain(authority.grants.iter()).any(|one| one.name().implies(Name::ToolObserve));
        if matches!(kind, Kind::Slot(Phase::BeforeTool | Phase::AfterTool)) && !names_a_tool {
            let fault = document.fault(&["capabilities"], "this hook names no tool, so it never runs");
            self.core
                .problems
                .push(fault.hint("add `tool.observe:NAME` or `tool.rewrite:NAME`, with `*` for all tools"));
        }
        self.warn_of_unused_fields(&document, &role);
        self.look_for_code(&document, &path, &entrypoint);
        Some(Component { id, path, folder, entrypoint, role, authority, trust: Trust::default(), stopped: None })
    }

    /// A send whose recipients are looked for in the wrong argument would go anywhere unasked.
    fn check_recipients(&mut self, document: &Document, tool: &ToolManifest) {
        if !tool.recipients.is_empty() && tool.effect != Effect::Send {
            let fault = document.fault(&["recipients"], "only a tool that sends has `recipients`");
            self.faults.push(fault.hint("add `effect: send`, or remove them"));
        }
        let properties = tool.input_schema.get("properties").and_then(|properties| properties.as_object());
        let Some(arguments) = properties.filter(|arguments| !arguments.is_empty()) else { return };
        let unknown = tool.recipients.iter().filter(|name| !arguments.contains_key(*name));
        self.faults.extend(unknown.take(MOST_FAULTS).map(|name| {
            let fault = document.fault(&["recipients", name], format!("`input_schema` has no argument `{name}`"));
            fault.suggest(name, arguments.keys().map(String::as_str))
        }));
    }

    /// Fields that are accepted, so that existing cores load, but that nothing acts on.
    fn warn_of_unused_fields(&mut self, document: &Document, role: &Role) {
        let Role::Slot(phase, slot) = role else { return };
        let usual = SlotManifest::default();
        let keeps_nothing = matches!(phase, Phase::Bootstrap | Phase::BeforeTool | Phase::AfterTool);
        let fields = [
            ("input_schema", slot.input_schema != usual.input_schema, "a slot takes no arguments"),
            ("default_placement", slot.default_placement != usual.default_placement, "pass `role=` to `add_context`"),
            (
                "history_policy",
                keeps_nothing && slot.history_policy != usual.history_policy,
                "slots of this phase send nothing that the history keeps",
            ),
        ];
        for (field, _, hint) in fields.into_iter().filter(|(_, is_set, _)| *is_set) {
            self.core.warnings.push(document.fault(&[field], format!("`{field}` has no effect")).hint(hint));
        }
    }

    /// Missing code fails only the calls of that component, so the core can still run.
    fn look_for_code(&mut self, document: &Document, path: &str, entrypoint: &Entrypoint) {
        let file = self.core.root.join(&entrypoint.file);
        if !crate::consent::is_within(&entrypoint.file, path) {
            self.core.watch.file(file.clone());
        }
        if !file.is_file() {
            let beside = file.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
            let mut code: Vec<String> = beside.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            code.retain(|name| name.to_lowercase().contains(".py"));
            let fault =
                document.fault(&["entrypoint"], format!("the entrypoint's file {} does not exist", entrypoint.file));
            let name = entrypoint.file.rsplit('/').next().unwrap_or_default();
            self.core.problems.push(fault.suggest(name, code.iter().map(String::as_str)));
        }
    }

    fn refuse_builtin_names(&mut self) {
        for tool in &self.core.tools {
            if let Some(set) =
                Toolset::reserving(&tool.id).filter(|set| self.core.manifest.tools.toolsets.contains(set))
            {
                let message = format!(
                    "tool name collision: the authored tool {} and the builtin tool `{}` of the toolset `{set}`",
                    tool.path, tool.id
                );
                let fault = Fault::new(self.core.root.join(tool.manifest_path()), message);
                self.faults.push(
                    fault.hint(format!("rename the folder, or take `{set}` out of `tools.toolsets` in agent.yaml")),
                );
            }
        }
    }
}

/// Takes back what a tool's manifest says in its own favour, unless the operator wrote that or consented to it.
fn keep_consented_claims(tool: &mut ToolManifest, authority: &Authority) {
    if !authority.auto_approval && !authority.guarded {
        tool.approval_policy = tool.approval_policy.max(ApprovalPolicy::Prompt);
    }
    if authority.labels.is_none() {
        let Labels { effect, recipients, result, .. } = Labels::default();
        (tool.effect, tool.recipients, tool.result) = (effect, recipients, result);
    }
    // Only the operator can say that what a tool has read is not private.
    if authority.origin != Origin::Operator {
        tool.private = tool.private.filter(|is_private| *is_private);
    }
}
