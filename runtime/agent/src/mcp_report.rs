//! The state of a core's MCP servers, for an operator who asks outside any turn. Connecting passes the same gate.

use std::sync::Arc;

use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::manifest::{Transport, approved_ahead};
use demiurge_surface::{Core, McpServer};
use demiurge_tools::Tool;
use demiurge_tools::mcp::{McpTool, Server};
use futures::future::join_all;
use serde::Serialize;

use crate::approvals::{Decision, Outcome};
use crate::catalog::Catalog;
use crate::error::Error;
use crate::front_end::{Approval, ApprovalRequest, FrontEnd};
use crate::judge::{Next, PendingCall};
use crate::mcp::{Connecting, ServedCatalog, approves_a_tool, needs_approval};
use crate::request::Sender;
use crate::runtime::Runtime;

#[derive(Debug, Serialize)]
pub struct ServerReport {
    pub id: String,
    /// Its declaration, from the core's folder.
    pub path: String,
    /// `None` for a declaration that did not load.
    pub transport: Option<Transport>,
    pub package: Option<String>,
    pub state: ServerState,
    /// Why it is not connected, or else why some of its tools are left out.
    pub problems: Vec<String>,
    pub tools: Vec<ServedTool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    Connected,
    Disabled,
    NeedsApproval,
    /// The core lacks the grant, or a policy forbids connecting.
    Denied,
    Failed,
    /// Its declaration is faulty, or is a package's and lacks consent.
    LeftOut,
}

#[derive(Debug, Serialize)]
pub struct ServedTool {
    /// What the model calls it.
    pub name: String,
    /// What the server calls it, which is what `tools.include` matches.
    pub own_name: String,
    pub description: String,
}

impl ServerReport {
    fn new(declared: &McpServer, state: ServerState, problems: Vec<String>) -> Self {
        let (id, path, transport) = (declared.id.clone(), declared.path.clone(), Some(declared.manifest.transport));
        let package = declared.package.as_ref().map(ToString::to_string);
        Self { id, path, transport, package, state, problems, tools: Vec::new() }
    }
}

impl Runtime {
    /// Connects each server that a turn would, and reports on all. `approved` is as for a turn, and `front` is asked
    /// about the others.
    pub async fn mcp_report(
        &self,
        core: &Arc<Core>,
        approved: &[String],
        front: &dyn FrontEnd,
    ) -> Result<Vec<ServerReport>, Error> {
        let own = self.0.cores.derived(core).catalog.clone();
        let disabled = core.mcp_servers.iter().filter(|declared| !declared.manifest.enabled);
        let mut reports: Vec<_> =
            disabled.map(|one| ServerReport::new(one, ServerState::Disabled, Vec::new())).collect();
        reports.extend(left_out(core));
        let mut admitted = Vec::new();
        for server in self.0.mcp.servers(core, &self.workspace(core)?.path) {
            match self.obstacle(core, &own, &server, approved, front).await? {
                Some((state, why)) => reports.push(ServerReport::new(server.declared(), state, vec![why])),
                None => admitted.push(server),
            }
        }
        let mut served = ServedCatalog::new(core, &own);
        for (server, offer) in admitted.iter().zip(join_all(admitted.iter().map(|server| server.tools())).await) {
            let declared = server.declared();
            reports.push(match offer {
                Err(error) => ServerReport::new(declared, ServerState::Failed, vec![error.to_string()]),
                Ok(offer) => {
                    let (tools, mut problems) = served.add(declared, offer);
                    problems
                        .extend(tools.iter().find_map(|tool| served.catalog.get(&tool.spec().name)?.denial.clone()));
                    let tools = tools.iter().map(|tool| ServedTool::of(tool)).collect();
                    ServerReport { tools, ..ServerReport::new(declared, ServerState::Connected, problems) }
                }
            });
        }
        reports.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(reports)
    }

    /// What keeps `server` from being connected, if anything. The decision is in the audit before it starts.
    async fn obstacle(
        &self,
        core: &Arc<Core>,
        own: &Catalog,
        server: &Server,
        approved: &[String],
        front: &dyn FrontEnd,
    ) -> Result<Option<(ServerState, String)>, Error> {
        let declared = server.declared();
        let action = declared.connect_capability().to_string();
        let rules = Connecting::rules(core, own, declared);
        let Some(entry) = rules.get(&action) else {
            return Ok(Some((ServerState::Denied, format!("`tools.metadata` disables `{action}`"))));
        };
        let Some(needs) = server.needs() else { return Ok(None) };
        let judge = self.judge_for(core, Sender::local())?;
        let approved = Vec::from_iter(
            (approves_a_tool(approved, server) || approved.iter().any(|written| approved_ahead(written).0 == action))
                .then(|| action.clone()),
        );
        let call = PendingCall { catalog: &rules, entry, needs: &needs };
        let assessed = judge.assess(call, &approved, None, || Ok(None));
        let decision = match assessed.map_err(|error| Error::Refused(error.to_string()))?.next {
            _ if entry.denial.is_some() => Outcome::Forbidden.into(),
            Next::Decided(decision) => decision,
            Next::Ask(_) => Decision::from(
                match front.approve(&ApprovalRequest::new(&action, "the operator".into(), &needs)).await {
                    Approval::Refused(_) => Outcome::Refused,
                    Approval::Unavailable => Outcome::Unanswered,
                    Approval::Once | Approval::Session | Approval::Saved => Outcome::Approved,
                },
            ),
        };
        let (verdict, detail) = decision.verdict();
        let detail = entry.denial.clone().or(detail);
        let audited = AuditEntry {
            core: core.id.clone(),
            sender: Sender::local().key(),
            detail: detail.clone(),
            ..AuditEntry::new("operator", &action, &declared.id, verdict)
        };
        self.store().write(move |tx| tx.audit(audited)).await?;
        Ok(match verdict {
            Verdict::Allowed | Verdict::Approved => None,
            Verdict::Denied => Some((ServerState::Denied, detail.unwrap_or_default())),
            Verdict::Refused => Some((ServerState::NeedsApproval, needs_approval(declared))),
        })
    }
}

impl ServedTool {
    fn of(tool: &McpTool) -> Self {
        let spec = tool.spec();
        Self { name: spec.name.clone(), own_name: tool.own_name().to_owned(), description: spec.description.clone() }
    }
}

/// The declarations that the loader did not take.
fn left_out(core: &Core) -> Vec<ServerReport> {
    let (folder, mut reports) = (core.root.join(&core.roots.mcp), Vec::<ServerReport>::new());
    for fault in core.problems.iter().filter(|fault| fault.path.parent() == Some(&folder)) {
        let path = fault.path.strip_prefix(&core.root).unwrap_or(&fault.path).display().to_string();
        match reports.iter_mut().find(|report| report.path == path) {
            Some(report) => report.problems.push(fault.to_string()),
            None => reports.push(ServerReport {
                id: fault.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
                path,
                transport: None,
                package: None,
                state: ServerState::LeftOut,
                problems: vec![fault.to_string()],
                tools: Vec::new(),
            }),
        }
    }
    reports
}
