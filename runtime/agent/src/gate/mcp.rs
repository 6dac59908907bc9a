//! MCP servers in a turn's catalog. Connecting to one passes the same gate as a call: capability, approval, audit.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::{ApprovalPolicy, Core};
use demiurge_tools::mcp::Server;
use demiurge_tools::{Needs, Prepared, Schema, Tool, ToolError, ToolSpec};
use futures::future::join_all;
use serde_json::Value;

use super::approvals::Decision;
use super::catalog::Source;
use super::{Asker, Callable, Catalog, Site};
use crate::turn::Turn;
use crate::{Error, Runtime};

/// The act of connecting, as an entry that the operator's approval settings can apply to. No model is offered it.
struct Connecting(ToolSpec);

#[async_trait]
impl Callable for Connecting {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, _: &'a Site<'a>, _: Value) -> Result<Prepared<'a>, ToolError> {
        Err(ToolError::invalid("Connecting to a server is not a tool."))
    }
}

impl Runtime {
    /// A core's tools with those of its connected servers, and the ids of the servers that are not connected.
    pub(crate) fn known_tools(&self, core: &Arc<Core>) -> Result<(Catalog, Vec<String>), Error> {
        let (mut catalog, mut unconnected) = (Catalog::clone(&self.0.cores.derived(core).catalog), Vec::new());
        for server in self.0.mcp.servers(core, &self.workspace(core)?.path) {
            match server.known_tools() {
                Some(tools) => tools.into_iter().for_each(|tool| catalog.add(core, Arc::new(tool), Source::Mcp)),
                None => unconnected.push(server.declared().id.clone()),
            }
        }
        Ok((catalog, unconnected))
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
        let mut catalog = Catalog::clone(&own);
        let mut added: Vec<(String, &Server)> = Vec::new();
        for (server, tools) in servers.iter().zip(lists) {
            let tools = tools.inspect_err(|error| self.warn(format!("{error} This turn goes without its tools.")));
            for tool in tools.into_iter().flatten() {
                let name = Tool::spec(&*tool).name.clone();
                if catalog.get(&name).is_some() {
                    let earlier = added.iter().find(|(other, _)| *other == name).map(|(_, earlier)| *earlier);
                    return Err(collision(&self.core, &name, server, earlier));
                }
                catalog.add(&self.core, Arc::new(tool), Source::Mcp);
                added.push((name, server));
            }
        }
        Ok(Arc::new(catalog))
    }

    async fn may_connect(&self, own: &Catalog, server: &Server) -> Result<bool, Error> {
        let declared = server.declared();
        let (action, manifest) = (declared.connect_capability().to_string(), &declared.manifest);
        let spec = ToolSpec::new(&action, "", Schema::new(Value::Null)).needing(declared.connect_capability());
        let mut rules = own.clone();
        let connecting = Connecting(ToolSpec { risk: manifest.risk, approval: manifest.approval_policy, ..spec });
        rules.add(&self.core, Arc::new(connecting), Source::Mcp);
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
            // Whoever approves one of its tools ahead means the server to run.
            _ if self.approved_tools.iter().any(|tool| tool.starts_with(&server.prefix())) => Decision::ApprovedAhead,
            (_, Some(needs)) => {
                self.decide(&rules, entry, &Asker::Model, &needs).await.map_err(|_| Error::Cancelled)?
            }
        };
        let (verdict, detail) = decision.verdict();
        audit(verdict, detail);
        match decision {
            Decision::Forbidden => server.close().await,
            Decision::Refused => server.decline_in(self.root_session()),
            Decision::Unanswered => {
                let file = &declared.path;
                return skip(&format!(
                    "it needs approval. Pass `--approve {action}`, or set `approval_policy: auto` in {file}"
                ));
            }
            _ => return self.save().await.map(|()| true),
        }
        Ok(false)
    }
}

fn collision(core: &Core, name: &str, server: &Server, earlier: Option<&Server>) -> Error {
    let other = match (earlier, core.tool(name)) {
        (Some(earlier), _) => format!("another of the MCP server {}", earlier.declared().path),
        (None, Some(authored)) => authored.path.clone(),
        (None, None) => "a built-in tool".into(),
    };
    Error::Refused(format!(
        "two tools are named `{name}`: one of the MCP server {}, and {other}. Rename one, or leave the server's out with \
         `tools.exclude`",
        server.declared().path
    ))
}
