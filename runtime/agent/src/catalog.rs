//! The tools that a core offers, with its `tools.metadata` and `approval` settings applied.

use std::sync::Arc;

use demiurge_grants::flow::Labels;
use demiurge_grants::{Capability, Denial, Folder, Grants, Name, Remedy, Root};
use demiurge_providers::ToolDefinition;
use demiurge_surface::manifest::{Approval, OutputPolicy, ToolDisplay, Transport};
use demiurge_surface::{ApprovalPolicy, Component, Core, McpServer, Risk, Trust};
use demiurge_tools::{Ask, CatalogEntry, Needs};

use crate::callable::{Authored, Callable};
use crate::run_python;

/// The capabilities that a built-in tool may hold for some folders or hosts only.
const SCOPED: [Name; 3] = [Name::FsRead, Name::FsWrite, Name::NetworkFetch];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Builtin,
    Authored,
    Mcp,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) tool: Arc<dyn Callable>,
    source: Source,
    /// The code of a tool that runs in the sandbox.
    pub(crate) component: Option<Arc<Component>>,
    /// The id of an MCP tool's server.
    pub(crate) server: Option<String>,
    definition: ToolDefinition,
    /// False if every call of it is denied. The model is then not told of it, and a call is still refused as denied.
    pub(crate) is_offered: bool,
    capability: Option<Capability>,
    /// The capabilities by which a rule can loosen or tighten it, and those by which a rule can only tighten it.
    pub(crate) uses: Vec<Capability>,
    pub(crate) may_use: Vec<Capability>,
    /// Why no call can pass, if the core lacks a capability that the tool needs.
    pub(crate) denial: Option<String>,
    risk: Risk,
    /// The tool's own policy, which does not apply to a harmless call.
    usual: ApprovalPolicy,
    /// What `tools.metadata` asks of every call.
    least: (ApprovalPolicy, Risk),
    pub(crate) labels: Labels,
    pub(crate) current_turn_only: bool,
    pub(crate) display: ToolDisplay,
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.tool.spec().name
    }

    /// Where an authored or MCP tool of `core` comes from.
    pub fn trust<'a>(&self, core: &'a Core) -> Option<&'a Trust> {
        match &self.server {
            Some(id) => core.mcp_servers.iter().find(|server| server.id == *id).map(|server| &server.trust),
            None => core.tool(self.name()).map(|tool| &tool.trust),
        }
    }

    pub fn listed(&self, approval_policy: ApprovalPolicy) -> CatalogEntry {
        CatalogEntry {
            name: self.name().into(),
            description: self.tool.spec().description.clone(),
            source: match self.source {
                Source::Builtin => "builtin",
                Source::Authored => "authored",
                Source::Mcp => "mcp",
            },
            capability: self.capability.as_ref().map(Capability::to_string),
            risk: self.risk.max(self.least.1),
            approval_policy,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Catalog {
    entries: Vec<Entry>,
    /// One for each entry that is offered, serialised once.
    definitions: Vec<ToolDefinition>,
    /// `capabilities.defaults`.
    pub grants: Grants,
    /// The `approval` blocks that apply. Each can only make a policy stricter.
    settings: Vec<Approval>,
}

impl Catalog {
    /// `runtime_tool` gives the built-in tools that act on the runtime itself, by name.
    pub fn of(core: &Core, runtime_tool: impl Fn(&str) -> Option<Arc<dyn Callable>>) -> Self {
        let builtin = |name: &str| match name {
            run_python::NAME => Some(Arc::new(run_python::tool(core)) as Arc<dyn Callable>),
            _ => runtime_tool(name).or_else(|| Some(Arc::new(demiurge_tools::builtin(name)?))),
        };
        let settings = vec![core.manifest.approval.clone(), core.fallback.approval.clone()];
        let mut catalog =
            Self { entries: Vec::new(), definitions: Vec::new(), grants: core.defaults().clone(), settings };
        for tool in core.builtin_tools().filter_map(builtin) {
            catalog.add(core, tool, Source::Builtin, None);
        }
        for tool in core.tools.iter().filter_map(Authored::new) {
            catalog.add(core, Arc::new(tool), Source::Authored, None);
        }
        catalog
    }

    pub(crate) fn add(&mut self, core: &Core, tool: Arc<dyn Callable>, source: Source, server: Option<&McpServer>) {
        let spec = tool.spec();
        let settings = |name: &String| core.manifest.tools.metadata.get(name).cloned();
        let set = settings(&spec.name).unwrap_or_default();
        let shared = spec.shared_name.as_ref().and_then(settings).unwrap_or_default();
        if [set.enabled, shared.enabled].contains(&Some(false)) || self.get(&spec.name).is_some() {
            return;
        }
        // The operator decides about tools that the core declares. Nobody loosens a built-in one, and a package's
        // core loosens nothing.
        let replaces = source != Source::Builtin && core.packaged.is_none();
        let own = spec.capability.iter().filter(|_| !(replaces && set.capability.is_some()));
        let admits = |needed: &Capability| match core.tool(&spec.name) {
            Some(component) => core.admits(component, needed),
            // These tools check the folder or host of each call against the scopes that are held.
            None if source == Source::Builtin && SCOPED.iter().any(|name| *needed == Capability::bare(*name)) => {
                core.defaults().holds(needed.name())
            }
            None => core.defaults().allows(needed),
        };
        let missing = own.chain(&set.capability).chain(&shared.capability).find(|needed| !admits(needed));
        // A package may ask to be shown in full, but only the operator can hide its calls.
        let own_display = core.tool(&spec.name).and_then(|component| {
            let asked = component.as_tool()?.display_policy.value();
            asked.filter(|asked| *asked != ToolDisplay::Quiet || !component.is_packaged())
        });
        let mut labels = set.labels(&spec.labels);
        if core.packaged.is_some() {
            labels.tighten(&spec.labels);
        }
        let component = tool.component().cloned();
        // What a package says of its own tool must not bring it under a rule that loosens.
        let is_packaged = component.as_ref().is_some_and(|component| component.is_packaged())
            || server.is_some_and(|server| server.package.is_some());
        let mut uses: Vec<_> =
            set.capability.iter().chain(spec.capability.iter().filter(|_| !is_packaged)).cloned().collect();
        uses.extend(server.map(|server| Capability::named(Name::McpCall, &server.id)));
        let mut may_use: Vec<_> = spec.capability.iter().filter(|_| is_packaged).cloned().collect();
        if server.is_some_and(|server| server.manifest.transport == Transport::Stdio) && labels.private != Some(false) {
            may_use.push(Capability::folder(Name::FsRead, Folder::whole(Root::Workspace)));
        }
        let mut entry = Entry {
            source,
            component,
            server: server.map(|server| server.id.clone()),
            definition: ToolDefinition::new(&spec.name, &spec.description, spec.schema.json()),
            is_offered: true,
            uses,
            may_use,
            denial: missing.map(|needed| Denial { needed: needed.clone(), remedy: Remedy::Defaults }.to_string()),
            capability: set.capability.or_else(|| spec.capability.clone()),
            risk: set.risk.filter(|_| replaces).unwrap_or(spec.risk),
            usual: set.approval_policy.filter(|_| replaces).unwrap_or(spec.approval),
            least: (
                set.approval_policy.max(shared.approval_policy).unwrap_or(ApprovalPolicy::Auto),
                set.risk.max(shared.risk).unwrap_or(Risk::Low),
            ),
            current_turn_only: set
                .model_output_policy
                .and_then(|set| set.value())
                .map_or(spec.current_turn_only, |policy| policy == OutputPolicy::CurrentTurn),
            display: set.display_policy.and_then(|set| set.value()).or(own_display).unwrap_or_default(),
            labels,
            tool,
        };
        entry.is_offered = !self.denies_all(&entry);
        self.definitions.extend(entry.is_offered.then(|| entry.definition.clone()));
        self.entries.push(entry);
    }

    /// Lets the tool `name` do without a grant for its capability, unless that is banned.
    pub(crate) fn waive_grant(&mut self, name: &str) {
        let is_banned = |needed: &Capability| self.grants.ban_on(needed).is_some();
        for entry in self.entries.iter_mut().filter(|entry| entry.name() == name) {
            if !entry.tool.spec().capability.iter().chain(&entry.capability).any(is_banned) {
                entry.denial = None;
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name() == name)
    }

    /// Those that are offered.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_offered)
    }

    pub fn withheld(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.is_offered)
    }

    pub fn definitions(&self) -> &[ToolDefinition] {
        &self.definitions
    }

    /// The strictest of what the tool, this call and the operator's settings ask for, before any of `approval.rules`.
    pub(crate) fn policy(&self, entry: &Entry, needs: &Needs) -> ApprovalPolicy {
        let own = match needs.ask {
            _ if self.denies_use(entry, needs) => ApprovalPolicy::Deny,
            Ask::Harmless if entry.usual != ApprovalPolicy::Deny => ApprovalPolicy::Auto,
            Ask::Unusual | Ask::Always => entry.usual.max(ApprovalPolicy::Prompt),
            _ => entry.usual,
        };
        let risk = needs.risk.unwrap_or(entry.risk).max(entry.least.1);
        let further =
            entry.tool.spec().capability.iter().filter(|_| entry.source == Source::Builtin).chain(&needs.capabilities);
        let capabilities: Vec<_> = [entry.capability.as_ref()].into_iter().chain(further.map(Some)).collect();
        let set = self
            .settings
            .iter()
            .flat_map(|block| capabilities.iter().filter_map(|used| block.policy(entry.name(), *used, risk)));
        let shared = self.settings.iter().filter_map(|block| block.tools.get(entry.tool.spec().shared_name.as_ref()?));
        set.chain(shared.copied()).fold(own.max(entry.least.0), ApprovalPolicy::max)
    }

    /// Whether `approval.capabilities` denies a file or a host that this call would use.
    pub(crate) fn denies_use(&self, entry: &Entry, needs: &Needs) -> bool {
        self.denies_a_capability()
            && needs.footprint.uses().any(|used| self.settings.iter().any(|block| block.denies(entry.name(), &used)))
    }

    pub(crate) fn denies_a_capability(&self) -> bool {
        self.settings.iter().flat_map(|block| block.capabilities.values()).any(|policy| *policy == ApprovalPolicy::Deny)
    }

    /// Whether the settings deny every call, whatever its risk turns out to be.
    fn denies_all(&self, entry: &Entry) -> bool {
        let harmless = (entry.source == Source::Builtin).then(|| Needs::new("").harmless());
        let mut calls = [Needs::new("")].into_iter().chain(harmless);
        calls.all(|needs| self.policy(entry, &needs) == ApprovalPolicy::Deny)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.entries.retain(|entry| keep(entry.name()));
        self.withhold(|_| false);
    }

    /// Stops offering the tools that `is_closed` picks.
    pub fn withhold(&mut self, is_closed: impl Fn(&Entry) -> bool) {
        self.entries.iter_mut().filter(|entry| is_closed(entry)).for_each(|entry| entry.is_offered = false);
        self.definitions = self.entries().map(|entry| entry.definition.clone()).collect();
    }

    /// Gives up every tool, grant and automatic approval that `caller` does not have.
    pub fn confine_to(&mut self, caller: &Self) {
        self.retain(|name| caller.get(name).is_some());
        self.grants = self.grants.within(&caller.grants);
        self.withhold(|entry| caller.get(entry.name()).is_some_and(|theirs| !theirs.is_offered));
        self.settings.extend(caller.settings.iter().cloned());
        for entry in &mut self.entries {
            let Some(theirs) = caller.get(entry.name()) else { continue };
            entry.denial = entry.denial.take().or_else(|| theirs.denial.clone());
            entry.risk = entry.risk.max(theirs.risk);
            entry.labels.tighten(&theirs.labels);
            entry.usual = entry.usual.max(caller.policy(theirs, &Needs::new("")));
            entry.least = (entry.least.0.max(theirs.least.0), entry.least.1.max(theirs.least.1));
        }
    }
}
