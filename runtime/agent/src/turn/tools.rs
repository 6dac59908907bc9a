//! The tools that one turn offers. Connecting to an MCP server passes the same checks as a call of one of its tools.

use std::sync::Arc;

use demiurge_grants::flow::Marks;
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::{ApprovalPolicy, McpServer};
use demiurge_tools::mcp::Server;
use demiurge_tools::{Needs, ToolResult};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Turn;
use super::guarded::Attempt;
use super::origin::Caller;
use super::repeats::Repeats;
use crate::approvals::Outcome;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::judge::PendingCall;
use crate::mcp::{Connecting, ServedCatalog, approves_a_tool, needs_approval};
use crate::report::CallReport;
use crate::session_servers::SessionServers;

pub(super) struct Tools {
    /// Those that the operator approved ahead of the turn.
    pub approved: Vec<String>,
    /// The results of the model's calls, kept only in a child's turn, for its caller.
    pub results: Mutex<Vec<(String, ToolResult)>>,
    servers: SessionServers,
    /// The model's calls, for the turn's report.
    pub calls: Mutex<Vec<CallReport>>,
    pub repeats: Mutex<Repeats>,
    offered: OnceCell<Arc<Catalog>>,
}

impl Tools {
    pub fn new(approved: Vec<String>, servers: SessionServers) -> Self {
        Self {
            approved,
            results: Mutex::default(),
            calls: Mutex::default(),
            repeats: Mutex::default(),
            servers,
            offered: OnceCell::new(),
        }
    }
}

impl Turn {
    /// The tools of this turn. They are fixed the first time that anything asks.
    pub(super) async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        let build = async || {
            let whole = self.with_mcp(self.runtime.0.cores.derived(&self.core).catalog.clone()).await?;
            Ok(self.judge().offer(match &self.origin.lineage {
                Some(lineage) => Arc::new(lineage.narrow(&whole)),
                None => whole,
            }))
        };
        self.tools.offered.get_or_try_init(build).await.cloned()
    }

    /// `own` with the tools of each server that may be connected. A server that fails costs the turn only its tools.
    async fn with_mcp(&self, own: Arc<Catalog>) -> Result<Arc<Catalog>, Error> {
        let mut servers = Vec::new();
        for server in self.mcp_servers() {
            let is_wanted = self.origin.lineage.as_ref().is_none_or(|lineage| lineage.may_use_any(&server.prefix()));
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
                        self.warn_once(fault);
                    }
                }
                Err(error) => self.warn(format!("{error} This turn goes without its tools.")),
            }
        }
        Ok(Arc::new(served.catalog))
    }

    /// The core's servers, and then the session's own.
    fn mcp_servers(&self) -> Vec<Arc<Server>> {
        let (own, namesakes) = self.tools.servers.servers(&self.core, &self.info.workspace);
        for McpServer { id, .. } in namesakes.iter().map(|server| server.declared()) {
            self.warn_once(format!("The client's MCP server `{id}` is left out, since the core has one of that name."));
        }
        [self.runtime.0.mcp.servers(&self.core, &self.info.workspace), own].concat()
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
            self.warn_once(format!("The MCP server `{}` is not connected: {why}", declared.id));
            Ok(false)
        };
        if let Some(denial) = &entry.denial {
            audit(Verdict::Denied, Some(denial));
            server.close().await;
            return skip(denial);
        }
        let ruling = self.judge().ruling(PendingCall { catalog: &rules, entry, needs: &Needs::new("") });
        let decision = match (ruling.policy, server.needs()) {
            (ApprovalPolicy::Deny, _) => Outcome::Forbidden.because(ruling.grounds()),
            (_, None) => return Ok(true),
            _ if server.is_declined_in(self.root_session()) => return Ok(false),
            _ if ruling.floor < ApprovalPolicy::Prompt && approves_a_tool(&self.tools.approved, server) => {
                Outcome::ApprovedAhead.into()
            }
            (_, Some(needs)) => {
                // What is started is the declaration, which nothing that the session has read can change.
                let attempt = Attempt { arguments: &Value::Null, marks: Marks::default(), question: None };
                let call = PendingCall { catalog: &rules, entry, needs: &needs };
                self.decide(call, &Caller::Model, &attempt).await.map_err(|_| Error::Cancelled)?
            }
        };
        let (verdict, detail) = decision.verdict();
        audit(verdict, detail.as_deref());
        match decision.outcome {
            // A server that one sender is denied goes on serving the others.
            Outcome::Forbidden if ruling.by.as_ref().is_some_and(|by| by.rule.sender.is_some()) => {}
            Outcome::Forbidden => {
                server.close().await;
                // The operator knows their own rules, but may never have read the policy.
                if let Some(setting) = ruling.by.and_then(|by| by.floor) {
                    return skip(&format!("it is denied by {setting}"));
                }
            }
            Outcome::Refused => server.decline_in(self.root_session()),
            Outcome::Unanswered => return skip(&needs_approval(declared)),
            _ => return self.save().await.map(|()| true),
        }
        Ok(false)
    }
}
