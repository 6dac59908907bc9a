//! Finds out whether a package could send text off the machine: by itself, through a tool, or through a child agent.

use std::cell::OnceCell;
use std::collections::HashSet;

use demiurge_grants::{Capability, Name, Pattern, Target};

use super::Loader;
use crate::consent::{Kind, Origin, PackageRecord, PackageRef};
use crate::watch::Watch;
use crate::{Component, Core, McpServer};

/// The core that is being loaded, and the others, which are read only when a grant leads to them.
pub(super) struct Cores<'a> {
    loader: Loader<'a>,
    own: &'a Core,
    others: OnceCell<Others>,
}

struct Others {
    listing: Watch,
    by_id: Vec<(String, OnceCell<Option<Core>>)>,
}

impl<'a> Cores<'a> {
    pub fn new(loader: Loader<'a>, own: &'a Core) -> Self {
        Self { loader, own, others: OnceCell::new() }
    }

    /// The first way out of `package`, as a clause. Its parts can hand text to each other, so any one of them counts.
    pub fn way_out(&self, package: &PackageRef, record: Option<&PackageRecord>) -> Option<String> {
        let mut search = Search { cores: self, seen: HashSet::new() };
        let components = || record.into_iter().flat_map(|record| &record.components);
        let children = components().filter(|one| one.kind == Kind::Core).map(|one| one.path.as_str());
        let ids = [self.own.id.as_str(), package.core.as_str()].into_iter().chain(children);
        ids.filter_map(|id| self.get(id)).find_map(|core| {
            if core.packaged.as_ref() == Some(package) {
                return search.core(core);
            }
            // Its code also runs wherever one of its libraries is imported, with the importer's grants.
            let lib = format!("{}/{}/", core.id, core.roots.lib);
            let libraries: Vec<&str> = components().filter_map(|one| one.path.strip_prefix(&lib)).collect();
            let is_recorded = |path: &str| components().any(|one| one.path == format!("{}/{path}", core.id));
            let is_part = |component: &Component| {
                matches!(component.origin(), Origin::Package(owner) if owner == package)
                    || is_recorded(&component.path)
                    || libraries.iter().any(|library| component.authority.libraries.allows(library))
            };
            let by_code = core.components().filter(|one| is_part(one)).find_map(|one| search.component(core, one));
            let mut servers = enabled_servers(core);
            let server = servers.find(|one| one.package.as_ref() == Some(package) || is_recorded(&one.path));
            by_code.or_else(|| Some(format!("it has the MCP server {}", server?.id)))
        })
    }

    /// What was read of the other cores. An edit to any of it may change the answers.
    pub fn into_watches(self) -> Vec<Watch> {
        let Some(Others { listing, by_id }) = self.others.into_inner() else { return Vec::new() };
        let read = by_id.into_iter().filter_map(|(_, core)| core.into_inner().flatten());
        read.map(|core| core.watch).chain([listing]).collect()
    }

    fn get(&self, id: &str) -> Option<&Core> {
        if id == self.own.id {
            return Some(self.own);
        }
        let (_, core) = self.others().by_id.iter().find(|(known, _)| known == id)?;
        // A core with faults counts too, since a running process may still hold its last good version.
        let read = || self.loader.read_files(id).or_else(|_| self.live().read_files(id)).ok().map(|(core, _)| core);
        core.get_or_init(read).as_ref()
    }

    fn others(&self) -> &Others {
        self.others.get_or_init(|| {
            let mut listing = Watch::new(self.own.root.clone());
            listing.file(self.loader.agents.clone());
            let mut ids = [self.loader.core_ids(), self.live().core_ids()].concat();
            ids.sort();
            ids.dedup();
            Others { listing, by_id: ids.into_iter().map(|id| (id, OnceCell::new())).collect() }
        })
    }

    /// A staged install holds only the cores that it changes, and the rest are the home's.
    fn live(&self) -> Loader<'a> {
        self.loader.clone().in_tree(self.loader.home.agents_dir())
    }
}

/// One walk over grants, tools and cores, which visits each once.
struct Search<'a> {
    cores: &'a Cores<'a>,
    seen: HashSet<String>,
}

impl Search<'_> {
    fn component(&mut self, core: &Core, component: &Component) -> Option<String> {
        if !self.seen.insert(format!("{}/{}", core.id, component.path)) {
            return None;
        }
        let way = component.grants().iter().find_map(|grant| match (grant.name(), grant.target()) {
            (Name::NetworkFetch, _) => Some(grant.describe()),
            (Name::ToolCall, Target::Named(pattern)) => self.tool(core, pattern).map(|tool| format!("call {tool}")),
            _ => self.child(grant).map(|child| format!("run the core {child}")),
        })?;
        Some(format!("{} can {way}", component.path))
    }

    /// A way out of any turn of `core`.
    fn core(&mut self, core: &Core) -> Option<String> {
        if !self.seen.insert(core.id.clone()) {
            return None;
        }
        let by_model = self.tool(core, &Pattern::Prefix(String::new()));
        let by_model = by_model.map(|tool| format!("the model of {} can call {tool}", core.id));
        by_model.or_else(|| core.components().find_map(|component| self.component(core, component)))
    }

    /// A core with a way out that `grant` lets its holder run.
    fn child(&mut self, grant: &Capability) -> Option<String> {
        if !matches!(grant.name(), Name::AgentsRun | Name::AgentsSpawn) {
            return None;
        }
        let cores = self.cores;
        let ids = cores.others().by_id.iter().map(|(id, _)| id);
        let covered = ids.filter(|id| grant.covers(&Capability::named(grant.name(), *id)));
        covered.filter_map(|id| cores.get(id)).find(|core| self.core(core).is_some()).map(|core| core.id.clone())
    }

    /// A tool of `core` that `pattern` names and that has a way out.
    fn tool(&mut self, core: &Core, pattern: &Pattern) -> Option<String> {
        let is_named = |name: &str| {
            let is_enabled = core.manifest.tools.metadata.get(name).and_then(|tool| tool.enabled) != Some(false);
            is_enabled
                && match pattern {
                    Pattern::Exact(exact) => name == exact,
                    Pattern::Prefix(start) => name.starts_with(start),
                }
        };
        if let Some(tool) = core.builtin_tools().find(|name| is_named(name) && self.builtin_leads_out(core, name)) {
            return Some(tool.to_owned());
        }
        if let Some(tool) = core.tools.iter().find(|tool| is_named(&tool.id) && self.component(core, tool).is_some()) {
            return Some(tool.id.clone());
        }
        // An MCP server's tools are known only once it runs, so any name that starts as theirs do counts.
        let may_be_named = |prefix: String| match pattern {
            Pattern::Exact(name) => name.starts_with(&prefix),
            Pattern::Prefix(start) => start.starts_with(&prefix) || prefix.starts_with(start),
        };
        let server = enabled_servers(core).find(|server| may_be_named(McpServer::tool_prefix(&server.id)))?;
        Some(format!("the tools of the MCP server {}", server.id))
    }

    fn builtin_leads_out(&mut self, core: &Core, tool: &str) -> bool {
        let (grants, cores) = (core.defaults(), self.cores);
        match tool {
            "web_extract" => grants.holds(Name::NetworkFetch),
            "terminal" => grants.holds(Name::TerminalExec),
            "delegate_task" => grants.iter().any(|grant| self.child(grant).is_some()),
            // These start further turns, with a text of the caller's choosing.
            "schedule_manage" => grants.holds(Name::ScheduleManage) && self.core(core).is_some(),
            "evolve_core" => cores.get("evolver").is_some_and(|evolver| self.core(evolver).is_some()),
            _ => false,
        }
    }
}

fn enabled_servers(core: &Core) -> impl Iterator<Item = &McpServer> {
    core.mcp_servers.iter().filter(|server| server.manifest.enabled)
}
