//! An Agent Core, loaded and checked.

use std::path::PathBuf;
use std::sync::Arc;

use demiurge_grants::{Capability, Grants, Lane, Name, Phase};

use crate::consent::PackageRef;
use crate::manifest::{AgentManifest, Fallback, McpManifest, ModelSettings, ToolDisplay};
use crate::watch::Watch;
use crate::yaml::Document;
use crate::{Component, Fault, Policy, Schedule, Skill, Trust, names};

/// Everything in a core's folder that the host acts on. It never changes: load it again when it is no longer current.
#[derive(Debug)]
pub struct Core {
    /// The name of its folder.
    pub id: String,
    /// Its folder, with links resolved.
    pub root: PathBuf,
    pub manifest: AgentManifest,
    /// The `agent.yaml` beside the cores.
    pub fallback: Fallback,
    /// Its model settings over the fallback's.
    pub model: ModelSettings,
    /// The package that it belongs to, if it is a packaged child core.
    pub packaged: Option<PackageRef>,
    /// The standing of that package. Each of the core's parts has its own.
    pub trust: Trust,
    pub roots: Roots,
    /// The text of `SOUL.md`.
    pub soul: String,
    /// The slots of all phases, in a pipeline or not, by phase and then id.
    pub slots: Vec<Arc<Component>>,
    /// The authored tools, by id.
    pub tools: Vec<Arc<Component>>,
    /// The commands that have no fault, by id.
    pub commands: Vec<Arc<Component>>,
    pub skills: Vec<Skill>,
    /// The schedules that have no fault.
    pub schedules: Vec<Schedule>,
    /// The MCP servers, enabled or not, but for faulty ones and a package's that lack consent.
    pub mcp_servers: Vec<McpServer>,
    /// Faults that fail a check but let the rest of the core run: a bad schedule or skill, a grant without consent.
    pub problems: Vec<Fault>,
    /// What is probably a mistake, but fails nothing.
    pub warnings: Vec<Fault>,
    pub(crate) pipelines: [Pipeline; Phase::ALL.len()],
    pub(crate) watch: Watch,
    /// The one that it was loaded under.
    pub(crate) policy: Arc<Policy>,
}

/// Where the parts of the authored surface lie, from the core's folder, with forward slashes. They need not exist.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roots {
    /// `runtime.surface_root`. It is empty if that is the core's own folder.
    pub surface: String,
    pub lib: String,
    /// Without `slots.tools`, a core has no authored tools.
    pub tools: Option<String>,
    pub skills: String,
    pub schedules: String,
    pub mcp: String,
    /// The files that make up the prompt, in order.
    pub souls: Vec<String>,
}

impl Roots {
    /// The folder of a phase's slots.
    pub fn phase(&self, phase: Phase) -> String {
        names::join(&self.surface, phase.as_str())
    }

    pub fn commands(&self) -> String {
        names::join(&self.surface, "commands")
    }

    pub fn pipelines(&self) -> String {
        names::join(&self.surface, "pipelines.yaml")
    }
}

/// The slots that one phase runs.
#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    pub serial: Vec<Arc<Component>>,
    pub parallel: Vec<Arc<Component>>,
}

/// A declared MCP server.
#[derive(Debug, Clone, PartialEq)]
pub struct McpServer {
    /// The name of its file, without the extension.
    pub id: String,
    /// Its file, from the core's folder.
    pub path: String,
    pub manifest: McpManifest,
    /// The package that declared it, unless the operator did.
    pub package: Option<PackageRef>,
    pub trust: Trust,
}

impl McpServer {
    /// How the names of the tools of the server `id` start.
    pub fn tool_prefix(id: &str) -> String {
        const MOST_CHARS: usize = 30;
        names::plain_tool_name(id, "mcp").chars().take(MOST_CHARS).chain("__".chars()).collect()
    }

    /// What starting or reaching it needs.
    pub fn connect_capability(&self) -> Capability {
        Capability::named(Name::McpConnect, &self.id)
    }

    /// What calling one of its tools needs.
    pub fn call_capability(&self) -> Capability {
        self.manifest.capability.clone().unwrap_or_else(|| Capability::named(Name::McpCall, &self.id))
    }
}

impl Core {
    /// Whether nothing that it was loaded from has been edited, added or removed since: its authored surface with all
    /// its code, the fallback file, the record of consent and the policy. It starts no process, and normally reads no file.
    pub fn is_current(&self) -> bool {
        self.watch.is_current() && Policy::load().is_ok_and(|policy| Arc::ptr_eq(&policy, &self.policy))
    }

    pub fn pipeline(&self, phase: Phase) -> &Pipeline {
        &self.pipelines[phase as usize]
    }

    /// The lane that a slot runs in, if it is in its phase's pipeline.
    pub fn lane(&self, slot: &Component) -> Option<Lane> {
        let pipeline = self.pipeline(slot.phase()?);
        let lanes = [(Lane::Serial, &pipeline.serial), (Lane::Parallel, &pipeline.parallel)];
        lanes.into_iter().find(|(_, slots)| slots.iter().any(|one| one.id == slot.id)).map(|(lane, _)| lane)
    }

    /// Every slot, then every authored tool, and then every command. Only a command can have the id of another.
    pub fn components(&self) -> impl Iterator<Item = &Arc<Component>> {
        self.slots.iter().chain(&self.tools).chain(&self.commands)
    }

    /// Changes every component, wherever the core holds it.
    pub(crate) fn change_components(&mut self, change: impl Fn(&mut Component)) {
        for component in self.slots.iter_mut().chain(&mut self.tools).chain(&mut self.commands) {
            change(Arc::make_mut(component));
        }
        for listed in self.pipelines.iter_mut().flat_map(|one| one.serial.iter_mut().chain(&mut one.parallel)) {
            if let Some(slot) = self.slots.iter().find(|slot| slot.path == listed.path) {
                *listed = slot.clone();
            }
        }
    }

    /// The standing of each package that has a part in this core, once each.
    pub fn packages(&self) -> Vec<&Trust> {
        let code = self.components().map(|component| &component.trust);
        let skills = self.skills.iter().map(|skill| &skill.trust);
        let schedules = self.schedules.iter().map(|schedule| &schedule.trust);
        let servers = self.mcp_servers.iter().map(|server| &server.trust);
        let parts = code.chain(skills).chain(schedules).chain(servers).chain([&self.trust]);
        let mut packages: Vec<&Trust> = parts.filter(|trust| trust.name().is_some()).collect();
        packages.sort_by_key(|trust| trust.name());
        packages.dedup();
        packages
    }

    pub fn slots_of(&self, phase: Phase) -> impl Iterator<Item = &Arc<Component>> {
        self.slots.iter().filter(move |slot| slot.phase() == Some(phase))
    }

    pub fn slot(&self, phase: Phase, id: &str) -> Option<&Arc<Component>> {
        self.slots_of(phase).find(|slot| slot.id == id)
    }

    pub fn tool(&self, id: &str) -> Option<&Arc<Component>> {
        self.tools.iter().find(|tool| tool.id == id)
    }

    /// A skill by its id or its name.
    pub fn skill(&self, name: &str) -> Option<&Skill> {
        self.skills.iter().find(|skill| skill.is_named(name))
    }

    pub fn schedule(&self, id: &str) -> Option<&Schedule> {
        self.schedules.iter().find(|schedule| schedule.id == id)
    }

    /// The built-in tools of its toolsets that none of its own replaces, in order, before `tools.metadata` disables any.
    pub fn builtin_tools(&self) -> impl Iterator<Item = &'static str> {
        let chosen = self.manifest.tools.toolsets.iter().flat_map(|set| set.tools()).copied();
        chosen.filter(|name| self.tool(name).is_none())
    }

    /// `capabilities.defaults`: what the model's tools and MCP servers may do.
    pub fn defaults(&self) -> &Grants {
        &self.manifest.capabilities.defaults.0
    }

    /// Whether the core grants what a tool's singular `capability` asks for. The tool's own manifest does not count.
    pub fn admits(&self, tool: &Component, needed: &Capability) -> bool {
        let configured = self.manifest.capabilities.slots.get(&tool.path);
        self.defaults().allows(needed) || configured.is_some_and(|list| list.0.allows(needed))
    }

    pub fn tool_display(&self) -> ToolDisplay {
        self.manifest.ui.tool_display.or(self.fallback.ui.tool_display).unwrap_or_default()
    }

    /// The fault of listing `id`, which is not a loaded slot of `phase`. There is none if the slot has a fault of its own.
    pub(crate) fn unknown_slot(&self, document: &Document, at: &[&str], phase: Phase, id: &str) -> Option<Fault> {
        let fault = document.fault(at, format!("there is no {phase} slot `{id}`"));
        let folder = names::join(&self.roots.phase(phase), id);
        if names::is_folder_name(id) && self.root.join(&folder).is_dir() {
            let has_manifest = self.root.join(&folder).join("slot.yaml").exists();
            return (!has_manifest).then(|| fault.hint(format!("the folder {folder} needs a slot.yaml")));
        }
        Some(match self.components().find(|other| other.id == id) {
            Some(other) => fault.hint(format!("that id belongs to {}", other.path)),
            None => fault.suggest(id, self.slots_of(phase).map(|slot| slot.id.as_str())),
        })
    }
}
