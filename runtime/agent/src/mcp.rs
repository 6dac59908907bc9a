//! The tools of MCP servers in a catalog, and the rules for connecting to one.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_surface::{Core, McpServer};
use demiurge_tools::mcp::{McpTool, Offer, Server};
use demiurge_tools::text::excerpt;
use demiurge_tools::{Prepared, Schema, Tool, ToolError, ToolSpec};
use serde_json::Value;

use crate::catalog::{Callable, Catalog, Site, Source};
use crate::error::Error;
use crate::runtime::Runtime;

/// The act of connecting, as an entry that the operator's approval settings can apply to. No model is offered it.
pub(crate) struct Connecting(ToolSpec);

impl Connecting {
    /// `own` with the entry for connecting to this server, which is named like the capability.
    pub(crate) fn rules(core: &Core, own: &Catalog, declared: &McpServer) -> Catalog {
        let (capability, manifest) = (declared.connect_capability(), &declared.manifest);
        let spec = ToolSpec::new(capability.to_string(), "", Schema::new(Value::Null)).needing(capability);
        let mut rules = own.clone();
        let connecting = Self(ToolSpec { risk: manifest.risk, approval: manifest.approval_policy, ..spec });
        rules.add(core, Arc::new(connecting), Source::Mcp);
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
            self.catalog.add(self.core, Arc::new(tool.clone()), Source::Mcp);
            added.extend(self.catalog.get(&name).map(|_| tool));
            self.holders.insert(name, this);
        }
        (added, faults)
    }
}

impl Runtime {
    /// A core's tools with those of its connected servers, and the ids of the servers that are not connected.
    pub(crate) fn known_tools(&self, core: &Arc<Core>) -> Result<(Catalog, Vec<String>), Error> {
        let (mut served, mut unconnected) = (ServedCatalog::new(core, &self.0.cores.derived(core).catalog), Vec::new());
        for server in self.0.mcp.servers(core, &self.workspace(core)?.path) {
            match server.known_tools() {
                Some(offer) => drop(served.add(server.declared(), offer)),
                None => unconnected.push(server.declared().id.clone()),
            }
        }
        Ok((served.catalog, unconnected))
    }
}

/// Whoever approves one of its tools ahead means the server to run.
pub(crate) fn approves_a_tool(approved: &[String], server: &Server) -> bool {
    approved.iter().any(|tool| tool.starts_with(&server.prefix()))
}

pub(crate) fn needs_approval(declared: &McpServer) -> String {
    let (action, file) = (declared.connect_capability(), &declared.path);
    format!("it needs approval. Pass `--approve {action}`, or set `approval_policy: auto` in {file}")
}
