//! MCP servers in a turn's catalog. Connecting to one passes the same gate as a call: capability, approval, audit.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::{ApprovalPolicy, Core, McpServer};
use demiurge_tools::mcp::{McpTool, Offer, Server};
use demiurge_tools::text::excerpt;
use demiurge_tools::{Needs, Prepared, Schema, Tool, ToolError, ToolSpec};
use futures::future::join_all;
use serde_json::Value;

use super::approvals::Decision;
use super::catalog::Source;
use super::{Asker, Callable, Catalog, Site};
use crate::turn::Turn;
use crate::{Error, Runtime};

/// The act of connecting, as an entry that the operator's approval settings can apply to. No model is offered it.
pub(super) struct Connecting(ToolSpec);

impl Connecting {
    /// `own` with the entry for connecting to this server, which is named like the capability.
    pub(super) fn rules(core: &Core, own: &Catalog, declared: &McpServer) -> Catalog {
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

    async fn prepare<'a>(&'a self, _: &'a Site<'a>, _: Value) -> Result<Prepared<'a>, ToolError> {
        Err(ToolError::invalid("Connecting to a server is not a tool."))
    }
}

/// A core's own tools, to which those of its servers are being added.
pub(super) struct ServedCatalog<'a> {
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

impl Turn {
    /// `own` with the tools of each server that may be connected. A server that fails costs the turn only its tools.
    pub(super) async fn with_mcp(&self, own: Arc<Catalog>) -> Result<Arc<Catalog>, Error> {
        let mut servers = Vec::new();
        for server in self.runtime.0.mcp.servers(&self.core, &self.scene.workspace) {
            let is_wanted = self.lineage.as_ref().is_none_or(|lineage| lineage.may_use_any(&server.prefix()));
            if is_wanted && self.may_connect(&own, &server).await? {
                servers.push(server);
            }
        }
        if servers.is_empty() {
            return Ok(own);
        }
        let lists = self.unless_cancelled(join_all(servers.iter().map(|server| server.tools()))).await?;
        let mut served = ServedCatalog::new(&self.core, &own);
        for (server, offer) in servers.iter().zip(lists) {
            match offer {
                Ok(offer) => {
                    for fault in served.add(server.declared(), offer).1 {
                        self.note(fault.clone());
                        self.runtime.warn_once(&*self.front, fault);
                    }
                }
                Err(error) => self.warn(format!("{error} This turn goes without its tools.")),
            }
        }
        Ok(Arc::new(served.catalog))
    }

    async fn may_connect(&self, own: &Catalog, server: &Server) -> Result<bool, Error> {
        let declared = server.declared();
        let action = declared.connect_capability().to_string();
        let rules = Connecting::rules(&self.core, own, declared);
        let Some(entry) = rules.get(&action) else { return Ok(false) };
        let audit = |verdict, detail: Option<&str>| {
            let entry = AuditEntry::new(&declared.path, &action, &declared.id, verdict);
            self.record.audit(AuditEntry { detail: detail.map(str::to_owned), ..entry });
        };
        let skip = |why: &str| {
            self.runtime.warn_once(&*self.front, format!("The MCP server `{}` is not connected: {why}", declared.id));
            Ok(false)
        };
        if let Some(denial) = &entry.denial {
            audit(Verdict::Denied, Some(denial));
            server.close().await;
            return skip(denial);
        }
        let decision = match (rules.policy(entry, &Needs::new("")), server.needs()) {
            (ApprovalPolicy::Deny, _) => Decision::Forbidden,
            (_, None) => return Ok(true),
            _ if server.is_declined_in(self.root_session()) => return Ok(false),
            _ if approves_a_tool(&self.approved_tools, server) => Decision::ApprovedAhead,
            (_, Some(needs)) => {
                self.decide(&rules, entry, &Asker::Model, &needs).await.map_err(|_| Error::Cancelled)?
            }
        };
        let (verdict, detail) = decision.verdict();
        audit(verdict, detail);
        match decision {
            Decision::Forbidden => server.close().await,
            Decision::Refused => server.decline_in(self.root_session()),
            Decision::Unanswered => return skip(&needs_approval(declared)),
            _ => return self.save().await.map(|()| true),
        }
        Ok(false)
    }
}

/// Whoever approves one of its tools ahead means the server to run.
pub(super) fn approves_a_tool(approved: &[String], server: &Server) -> bool {
    approved.iter().any(|tool| tool.starts_with(&server.prefix()))
}

pub(super) fn needs_approval(declared: &McpServer) -> String {
    let (action, file) = (declared.connect_capability(), &declared.path);
    format!("it needs approval. Pass `--approve {action}`, or set `approval_policy: auto` in {file}")
}
