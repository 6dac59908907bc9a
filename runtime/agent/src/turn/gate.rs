//! The one way to a tool, for the model and for slots. A [`Call`] passes the stages that [`Call::admit`] lists.

use std::sync::Arc;
use std::time::Instant;

use demiurge_grants::{Denial, Remedy};
use demiurge_store::{Activity, AuditEntry, Verdict};
use demiurge_tools::text::excerpt;
use demiurge_tools::{Needs, Prepared, ToolContext, ToolError, ToolResult};
use serde_json::Value;
use tracing::Instrument;

use super::Turn;
use super::guarded::Attempt;
use super::origin::Caller;
use super::tool_host::{CallSite, ToolHost};
use crate::approvals::Decision;
use crate::catalog::{Catalog, Entry};
use crate::error::suggestion;
use crate::front_end::ToolActivity;

pub(super) enum Arguments<'a> {
    /// As a model wrote them, which need not be JSON.
    Written(&'a str),
    Parsed(Value),
}

pub(super) struct Answer {
    pub result: ToolResult,
    /// Whether later turns go without it.
    pub current_turn_only: bool,
}

impl From<ToolResult> for Answer {
    fn from(result: ToolResult) -> Self {
        Self { result, current_turn_only: false }
    }
}

/// One call of a tool, with what the stages have found out about it so far.
struct Call<'a> {
    turn: &'a Turn,
    caller: &'a Caller,
    catalog: &'a Catalog,
    name: &'a str,
    arguments: Value,
    needs: Needs,
}

impl<'a> Call<'a> {
    /// The stages, in order. Each may stop the call, with an error that tells the caller what to do next.
    async fn admit(&mut self, site: &'a CallSite<'a>, arguments: Arguments<'_>) -> Result<Prepared<'a>, ToolError> {
        let tool = self.find_tool()?;
        self.check_grant(tool)?;
        self.check_arguments(tool, arguments)?;
        let prepared = self.prepare(tool, site).await?;
        self.check_scopes()?;
        let decision = self.ask_approval(tool).await?;
        self.record_decision(decision).await?;
        Ok(prepared)
    }

    fn find_tool(&self) -> Result<&'a Entry, ToolError> {
        self.catalog.get(self.name).ok_or_else(|| {
            self.audit("", Verdict::Denied, Some("no such tool is offered"));
            let (name, names) = (excerpt(self.name, 100), Vec::from_iter(self.catalog.entries().map(Entry::name)));
            let hint = match suggestion(&name, names.iter().copied()) {
                _ if names.is_empty() => ". No tools are available in this turn.".into(),
                hint if hint.is_empty() => format!(". The tools are: {}.", names.join(", ")),
                hint => hint,
            };
            ToolError::Invalid(format!("There is no tool named `{name}`{hint}"))
        })
    }

    /// The core holds the capability that the tool needs for any call.
    fn check_grant(&self, tool: &Entry) -> Result<(), ToolError> {
        tool.denial.clone().map_or(Ok(()), |denial| Err(self.deny("", denial)))
    }

    fn check_arguments(&mut self, tool: &Entry, arguments: Arguments<'_>) -> Result<(), ToolError> {
        let schema = &tool.tool.spec().schema;
        self.arguments = match arguments {
            Arguments::Written(text) => schema.parse(text)?,
            Arguments::Parsed(value) => schema.check(value)?,
        };
        Ok(())
    }

    /// The tool works out what this call would touch, and does nothing yet.
    async fn prepare(&mut self, tool: &'a Entry, site: &'a CallSite<'a>) -> Result<Prepared<'a>, ToolError> {
        let prepared = tool.tool.prepare(site, self.arguments.clone()).await.map_err(|error| match error {
            ToolError::Blocked(why) => self.deny(&excerpt(&self.arguments.to_string(), 500), why),
            error => error,
        })?;
        self.needs = prepared.needs.clone();
        Ok(prepared)
    }

    /// The core's grants cover this call's folder or host.
    fn check_scopes(&self) -> Result<(), ToolError> {
        let Some(needed) = self.needs.capabilities.iter().find(|needed| !self.catalog.grants.allows(needed)) else {
            return Ok(());
        };
        Err(self.deny(self.target(), Denial { needed: needed.clone(), remedy: Remedy::Defaults }.to_string()))
    }

    async fn ask_approval(&self, tool: &Entry) -> Result<Decision, ToolError> {
        // A person who is asked should first see what led up to the question.
        self.turn.flush().await.map_err(ToolError::failed)?;
        let attempt = Attempt { arguments: &self.arguments, marks: self.turn.record.marks(), question: None };
        self.turn.decide(self.catalog, tool, self.caller, &self.needs, &attempt).await
    }

    /// The audit entry is on disk before the model's call, or an approved one, can act.
    async fn record_decision(&self, decision: Decision) -> Result<(), ToolError> {
        let (verdict, reason) = decision.verdict();
        self.audit(self.target(), verdict, reason);
        if let Some(refusal) = decision.refusal(self.name) {
            return Err(ToolError::Blocked(refusal));
        }
        if matches!(self.caller, Caller::Model) || verdict == Verdict::Approved {
            self.turn.save().await.map_err(ToolError::failed)?;
        }
        Ok(())
    }

    fn target(&self) -> &str {
        self.needs.target.as_deref().unwrap_or(&self.needs.summary)
    }

    fn deny(&self, target: &str, why: String) -> ToolError {
        self.audit(target, Verdict::Denied, Some(&why));
        ToolError::Blocked(why)
    }

    fn audit(&self, target: &str, verdict: Verdict, detail: Option<&str>) {
        let action = format!("tool.call:{}", excerpt(self.name, 100));
        let entry = AuditEntry::new(self.caller.component(), action, target, verdict);
        self.turn.record.audit(AuditEntry { detail: detail.map(str::to_owned), ..entry });
    }
}

impl Turn {
    /// Takes one call through the gate. Whatever stops it comes back as a result that the caller can act on.
    pub(super) async fn call_tool(self: &Arc<Self>, caller: &Caller, name: &str, arguments: Arguments<'_>) -> Answer {
        let since = Instant::now();
        let written = match &arguments {
            Arguments::Written(text) => (*text).to_owned(),
            Arguments::Parsed(value) => value.to_string(),
        };
        let catalog = {
            // Connecting to MCP servers, and asking whether to, is not the guest's own time.
            let _paused = caller.pause_clock();
            self.catalog().await
        };
        let span = tracing::debug_span!("tool", name = %excerpt(name, 100), caller = %caller.component());
        let answer = match catalog {
            Ok(catalog) => self.admit_and_run(&catalog, caller, name, arguments).instrument(span).await,
            Err(error) => ToolResult::error(error.to_string()).into(),
        };
        let event = Activity::Tool {
            name: name.into(),
            caller: caller.component().into(),
            arguments: written,
            result: demiurge_tools::for_model(&answer.result).into_owned(),
            is_error: answer.result.is_error,
        };
        self.record.event(since, event);
        answer
    }

    async fn admit_and_run(
        self: &Arc<Self>,
        catalog: &Catalog,
        caller: &Caller,
        name: &str,
        arguments: Arguments<'_>,
    ) -> Answer {
        let (host, owner) = (ToolHost { turn: self, caller, catalog }, self.origin.sender.key());
        let context = ToolContext {
            home: self.runtime.home(),
            config: self.runtime.config(),
            core: &self.core,
            grants: &catalog.grants,
            egress: self.runtime.egress(),
            store: self.runtime.store(),
            workspace: &self.info.workspace,
            session_id: &self.info.session_id,
            owner: &owner,
            timezone: self.runtime.timezone().zone.iana_name(),
            cancel: &self.cancel,
            host: &host,
        };
        let site = CallSite { turn: self, caller, context };
        let mut call = Call { turn: self, caller, catalog, name, arguments: Value::Null, needs: Needs::new("") };
        let admitted = call.admit(&site, arguments).await;

        let tool = catalog.get(name);
        let current_turn_only = admitted.is_ok() && tool.is_some_and(|tool| tool.current_turn_only);
        let summary = if call.needs.summary.is_empty() { name } else { &call.needs.summary };
        let display = tool.map(|tool| tool.display).unwrap_or_default();
        let activity = ToolActivity { name, arguments: &call.arguments, summary, display };
        // A slot's calls are its own business; the model's are part of the conversation.
        let front = matches!(caller, Caller::Model).then_some(&self.user.front);
        front.inspect(|front| front.tool_started(&activity));
        let result = match admitted {
            Ok(prepared) => prepared.run().await.unwrap_or_else(ToolResult::from),
            Err(error) => error.into(),
        };
        front.inspect(|front| front.tool_finished(&activity, &demiurge_tools::for_display(&result), result.is_error));
        tracing::debug!(is_error = result.is_error, "the tool call ended");
        Answer { result, current_turn_only }
    }
}
