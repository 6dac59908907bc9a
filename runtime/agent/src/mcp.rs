//! The tools of MCP servers in a catalog, and the rules for connecting to one.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_surface::rules::{Rule, Rulebook};
use demiurge_surface::{Core, McpServer};
use demiurge_tools::mcp::{McpTool, Offer, Pool, Server};
use demiurge_tools::text::excerpt;
use demiurge_tools::{Needs, Prepared, Schema, Tool, ToolError, ToolSpec};
use serde_json::Value;

use crate::callable::{Callable, Site};
use crate::catalog::{Catalog, Source};
use crate::error::suggestion;
use crate::runtime::Runtime;
use crate::session_servers::SessionServers;

/// The act of connecting, as an entry that the operator's approval settings can apply to. No model is offered it.
pub(crate) struct Connecting(ToolSpec);

impl Connecting {
    /// `own` with the entry for connecting to this server, which is named like the capability.
    pub(crate) fn rules(core: &Core, own: &Catalog, declared: &McpServer) -> Catalog {
        let (capability, manifest) = (declared.connect_capability(), &declared.manifest);
        let spec = ToolSpec::new(capability.to_string(), "", Schema::new(Value::Null)).needing(capability);
        let mut rules = own.clone();
        let connecting = Self(ToolSpec { risk: manifest.risk, approval: manifest.approval_policy, ..spec });
        rules.add(core, Arc::new(connecting), Source::Mcp, None);
        if manifest.is_from_client {
            rules.waive_grant(&declared.connect_capability().to_string());
        }
        rules
    }
}

#[async_trait]
impl Callable for Connecting {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, _: &'a dyn Site, _: Value) -> Result<Prepared<'a>, ToolError> {
        Err(ToolError::invalid("Connecting to a server is not a tool."))
    }
}

/// Stands in for a tool of a server that is not connected, so that a call of it can be explained.
pub(crate) struct UnlistedTool(ToolSpec);

impl UnlistedTool {
    /// Adds the tool `name`, if it would be one of a server's and is not there yet.
    pub(crate) fn add_to(catalog: &mut Catalog, core: &Core, name: &str) {
        let serves =
            |server: &&McpServer| server.manifest.enabled && name.starts_with(&McpServer::tool_prefix(&server.id));
        if let Some(declared) = core.mcp_servers.iter().find(serves) {
            let spec = demiurge_tools::mcp::spec(declared, name.into(), &Value::Null);
            catalog.add(core, Arc::new(Self(spec)), Source::Mcp, Some(declared));
        }
    }
}

#[async_trait]
impl Callable for UnlistedTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, _: &'a dyn Site, _: Value) -> Result<Prepared<'a>, ToolError> {
        let needs = Needs::new(format!("Call {}, if its server has such a tool", self.0.name));
        Ok(Prepared::new(needs, async { Err(ToolError::Cancelled) }))
    }
}

/// A core's own tools, to which those of its servers are being added.
pub(crate) struct ServedCatalog<'a> {
    core: &'a Core,
    pub catalog: Catalog,
    /// In words, the server's tool that has each name.
    holders: HashMap<String, String>,
}

impl<'a> ServedCatalog<'a> {
    pub fn new(core: &'a Core, own: &Catalog) -> Self {
        Self { core, catalog: own.clone(), holders: HashMap::new() }
    }

    /// Adds each tool whose name is free. Gives those that are now offered, and a sentence for each that cannot be.
    pub fn add(&mut self, declared: &McpServer, offer: Offer) -> (Vec<Arc<McpTool>>, Vec<String>) {
        let (mut added, mut faults) = (Vec::new(), offer.faults);
        let shared: HashSet<String> =
            offer.tools.iter().filter_map(|tool| Tool::spec(tool).shared_name.clone()).collect();
        for tool in offer.tools.into_iter().map(Arc::new) {
            let name = Tool::spec(&*tool).name.clone();
            let this = format!("`{}` of the MCP server {}", excerpt(tool.own_name(), 100), declared.path);
            if self.catalog.get(&name).is_some() {
                let authored = || Some(self.core.tool(&name)?.path.clone());
                let other = self.holders.get(&name).cloned().or_else(authored).unwrap_or("a built-in tool".into());
                faults.push(format!(
                    "Two tools are named `{name}`: {this}, and {other}. The first is left out. Rename one, or list it \
                     under `tools.exclude`."
                ));
                continue;
            }
            self.catalog.add(self.core, Arc::new(tool.clone()), Source::Mcp, Some(declared));
            if declared.manifest.is_from_client {
                self.catalog.waive_grant(&name);
            }
            added.extend(self.catalog.get(&name).map(|_| tool));
            self.holders.insert(name, this);
        }
        let (book, prefix) = (Rulebook::new(self.core, &[]), McpServer::tool_prefix(&declared.id));
        let is_missing = |name: &str| name.starts_with(&prefix) && !self.holders.contains_key(name);
        for name in book.rules().filter_map(Rule::tool_name).filter(|name| is_missing(name) && !shared.contains(*name))
        {
            let hint = suggestion(name, self.holders.keys().map(String::as_str));
            faults.push(format!("`approval.rules` names `{name}`, but {} offers no such tool{hint}", declared.path));
        }
        (added, faults)
    }
}

impl Runtime {
    pub fn mcp(&self) -> &Pool {
        &self.0.mcp
    }

    /// A core's tools with those of its connected servers, and the ids of the servers that are not connected.
    pub(crate) fn known_tools(
        &self,
        core: &Arc<Core>,
        workspace: &Path,
        session: &SessionServers,
    ) -> (Catalog, Vec<String>) {
        let (mut served, mut unconnected) = (ServedCatalog::new(core, &self.0.cores.derived(core).catalog), Vec::new());
        for server in self.0.mcp.servers(core, workspace).into_iter().chain(session.servers(core, workspace).0) {
            match server.known_tools() {
                Some(offer) => drop(served.add(server.declared(), offer)),
                None => unconnected.push(server.declared().id.clone()),
            }
        }
        (served.catalog, unconnected)
    }
}

/// Whoever approves one of its tools ahead means the server to run.
pub(crate) fn approves_a_tool(approved: &[String], server: &Server) -> bool {
    approved.iter().any(|tool| tool.starts_with(&server.prefix()))
}

pub(crate) fn needs_approval(declared: &McpServer) -> String {
    let (action, file) = (declared.connect_capability(), &declared.path);
    if declared.manifest.is_from_client {
        return "it needs approval, and nobody gave it".into();
    }
    format!("it needs approval. Pass `--approve {action}`, or set `approval_policy: auto` in {file}")
}
