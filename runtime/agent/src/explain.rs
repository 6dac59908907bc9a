//! What the gate would do with a call, for an operator who asks outside any turn. The call is prepared, and never run.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use demiurge_grants::flow::Marks;
use demiurge_grants::{Denial, Grants, Remedy, Sender};
use demiurge_store::ReturnAddress;
use demiurge_surface::rules::Citation;
use demiurge_surface::{ApprovalPolicy, Component, Core, Schedule};
use demiurge_tools::native::Auditor;
use demiurge_tools::{
    Asker, CatalogEntry, Delegation, Needs, NewTask, Screen, TaskInfo, ToolContext, ToolError, TurnHost,
};
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::approvals::Outcome;
use crate::callable::Site;
use crate::catalog::Catalog;
use crate::error::{Error, suggestion};
use crate::guarded::{Attempt, Vouched, concern};
use crate::judge::{Assessment, Judge, Next, PendingCall};
use crate::mcp::UnlistedTool;
use crate::runtime::Runtime;

/// A call that the model might make.
pub struct HypotheticalCall {
    pub tool: String,
    /// As JSON.
    pub arguments: String,
    pub sender: Sender,
    /// A session whose marks and vouched recipients count.
    pub session: Option<String>,
    /// Marks to assume, beside the session's.
    pub marks: Marks,
    /// As [`TurnRequest::approved_tools`](crate::TurnRequest::approved_tools).
    pub approved_tools: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Prediction {
    Runs,
    Asks,
    Denied,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub verdict: Prediction,
    /// One line on what the call does.
    pub summary: String,
    pub policy: ApprovalPolicy,
    /// The rule that gives that policy, if one does.
    pub rule: Option<Citation>,
    /// Whether the model is told of the tool in this sender's turns.
    pub offered: bool,
    pub marks: Vec<String>,
    pub reasons: Vec<String>,
    /// For a call that asks, what would let it run unasked.
    pub remedy: Option<String>,
}

impl Runtime {
    /// Takes a call through the gate as far as its approval. No hook runs, and no MCP server is started.
    pub async fn explain(&self, core: &Arc<Core>, call: HypotheticalCall) -> Result<Explanation, Error> {
        let HypotheticalCall { tool, arguments, sender, session, mut marks, approved_tools } = call;
        let mut vouchers = Vec::new();
        if let Some(id) = &session {
            marks.add(&self.store().read(|view| view.marks(&view.existing_session(id)?))?);
            vouchers = self.store().read(|view| view.vouchers(id))?;
        }
        let judge = self.judge_for(core, sender)?;
        let mut catalog = self.known_tools(core, &self.workspace(core)?.path, &Default::default()).0;
        UnlistedTool::add_to(&mut catalog, core, &tool);
        let catalog = judge.offer(Arc::new(catalog));
        let entry = catalog.get(&tool).ok_or_else(|| {
            let hint = suggestion(&tool, catalog.entries().map(|entry| entry.name()));
            Error::Refused(format!("the core `{}` has no tool `{tool}`{hint}", core.id))
        })?;
        let denied = |why: String| Explanation {
            verdict: Prediction::Denied,
            summary: tool.clone(),
            policy: ApprovalPolicy::Deny,
            rule: None,
            offered: entry.is_offered,
            marks: marks.names(),
            reasons: vec![why],
            remedy: None,
        };
        if let Some(denial) = &entry.denial {
            return Ok(denied(denial.clone()));
        }
        let unusable = |error: ToolError| Error::Refused(format!("this call would fail before any approval: {error}"));
        let arguments = entry.tool.spec().schema.parse(&arguments).map_err(unusable)?;
        let needs = match self.prepare_only(&judge, &catalog, &tool, arguments.clone()).await {
            Ok(needs) => needs,
            Err(ToolError::Blocked(why)) => return Ok(denied(why)),
            Err(error) => return Err(unusable(error)),
        };
        if let Some(needed) = needs.capabilities.iter().find(|needed| !catalog.grants.allows(needed)) {
            return Ok(denied(Denial { needed: needed.clone(), remedy: Remedy::Defaults }.to_string()));
        }

        let own_words = entry.trust(core).and_then(|trust| trust.name());
        let counted = own_words.map_or(marks.clone(), |package| marks.clone().without_words_of(package));
        let attempt = Attempt { arguments: &arguments, marks: counted, question: None };
        let concern =
            || concern(&entry.labels, &needs, &attempt, || Ok(Vouched::new(core, vouchers))).map_err(ToolError::failed);
        let call = PendingCall { catalog: &catalog, entry, needs: &needs };
        let Assessment { ruling, next } = judge.assess(call, &approved_tools, None, concern).map_err(unusable)?;
        let (verdict, reasons, remedy) = match next {
            Next::Decided(decision) => {
                let verdict =
                    if decision.outcome == Outcome::Forbidden { Prediction::Denied } else { Prediction::Runs };
                let ahead =
                    (decision.outcome == Outcome::ApprovedAhead).then(|| "It is approved ahead of the turn.".into());
                (verdict, Vec::from_iter(ahead), None)
            }
            Next::Ask(question) => {
                let remedy = judge.remedy(call, &question);
                (Prediction::Asks, [needs.warnings.clone(), question.reasons].concat(), remedy)
            }
        };
        let (summary, policy, rule) = (needs.summary.clone(), ruling.policy, ruling.by);
        Ok(Explanation { verdict, summary, policy, rule, reasons, remedy, ..denied(String::new()) })
    }

    async fn prepare_only(
        &self,
        judge: &Judge,
        catalog: &Catalog,
        tool: &str,
        arguments: Value,
    ) -> Result<Needs, ToolError> {
        let (owner, cancel, host) = (judge.sender.key(), CancellationToken::new(), NoTurn { judge, catalog });
        let offered = self.project_for(judge).map_err(ToolError::failed)?;
        let context = ToolContext {
            home: self.home(),
            config: self.config(),
            core: &judge.core,
            workspace_skills: &offered.project.skills,
            grants: &catalog.grants,
            egress: self.egress(),
            store: self.store(),
            workspace: &judge.workspace,
            session_id: "",
            owner: &owner,
            timezone: self.timezone(),
            cancel: &cancel,
            host: &host,
        };
        let site = DryRun { judge, context };
        let prepared = catalog.get(tool).ok_or(ToolError::Cancelled)?.tool.prepare(&site, arguments).await?;
        Ok(prepared.needs.clone())
    }
}

struct DryRun<'a> {
    judge: &'a Judge,
    context: ToolContext<'a>,
}

#[async_trait]
impl Site for DryRun<'_> {
    fn context(&self) -> &ToolContext<'_> {
        &self.context
    }

    fn core(&self) -> &Arc<Core> {
        &self.judge.core
    }

    fn sender(&self) -> &Sender {
        &self.judge.sender
    }

    fn pause_clock(&self) -> Box<dyn Send> {
        Box::new(())
    }

    fn caller_grants(&self) -> Option<&Grants> {
        None
    }

    async fn run_guest(&self, _: &Arc<Component>, _: &Value) -> Result<demiurge_ctx::Outcome, ToolError> {
        Err(ToolError::Cancelled)
    }
}

/// A tool that prepares a call changes nothing, so all that would act is refused.
struct NoTurn<'a> {
    judge: &'a Judge,
    catalog: &'a Catalog,
}

#[async_trait]
impl TurnHost for NoTurn<'_> {
    fn catalog(&self) -> Vec<CatalogEntry> {
        Vec::new()
    }

    fn network_bans(&self, tool: &str) -> Vec<demiurge_grants::Ban> {
        self.judge.network_bans(tool)
    }

    fn screen(&self, tool: &str) -> Option<Screen> {
        self.judge.clone().screen(self.catalog, self.catalog.get(tool)?)
    }

    async fn approve_redirect(&self, _: &str, _: &Needs, _: &Needs, _: Value) -> Result<(), ToolError> {
        Err(ToolError::Cancelled)
    }

    async fn clarify(&self, _: &str, _: &[String]) -> Option<String> {
        None
    }

    async fn send_file(&self, _: &str, _: std::fs::File) -> Result<(), ToolError> {
        Err(ToolError::Cancelled)
    }

    async fn delegate(&self, _: Delegation) -> Result<TaskInfo, ToolError> {
        Err(ToolError::Cancelled)
    }

    async fn start_task(&self, _: NewTask) -> Result<TaskInfo, ToolError> {
        Err(ToolError::Cancelled)
    }

    async fn tasks(&self) -> Result<Vec<TaskInfo>, ToolError> {
        Ok(Vec::new())
    }

    async fn task(&self, _: &str) -> Result<Option<TaskInfo>, ToolError> {
        Ok(None)
    }

    async fn cancel_task(&self, _: &str) -> Result<Option<TaskInfo>, ToolError> {
        Ok(None)
    }

    async fn wait_task(&self, _: &str, _: Duration) -> Result<Option<TaskInfo>, ToolError> {
        Ok(None)
    }

    async fn record_writer(&self, _: &str) -> Result<(), ToolError> {
        Err(ToolError::Cancelled)
    }

    fn read_schedule(&self, _: &Schedule) -> Result<(), ToolError> {
        Ok(())
    }

    fn asker(&self) -> Asker {
        // Any address will do, since nothing is stored.
        let address = Some(ReturnAddress::Channel(Value::Null));
        Asker { sender: self.judge.sender.clone(), address, ..Asker::default() }
    }

    fn mark(&self, _: &Marks) {}

    fn warn(&self, _: &str) {}

    fn secret(&self, _: &str) -> Option<String> {
        None
    }

    fn auditor(&self) -> Auditor {
        Arc::new(drop)
    }
}
