//! The one way to a tool, for the model and for slots. A [`Call`] passes the stages that [`Call::admit`] lists,
//! and its result those of [`Call::release`].

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use demiurge_ctx::MOST_NESTED;
use demiurge_grants::flow::Effect;
use demiurge_grants::{Denial, Remedy};
use demiurge_store::{Activity, AuditEntry, Verdict};
use demiurge_tools::text::excerpt;
use demiurge_tools::{Needs, Prepared, ToolContext, ToolError, ToolResult};
use serde_json::Value;
use tracing::Instrument;

use super::Turn;
use super::guarded::Attempt;
use super::hooks::CallHooks;
use super::origin::Caller;
use super::repeats::CallKey;
use super::tool_host::{CallSite, ToolHost};
use crate::approvals::Decision;
use crate::catalog::{Catalog, Entry};
use crate::error::suggestion;
use crate::front_end::ToolActivity;
use crate::judge::PendingCall;
use crate::report::CallReport;
use crate::request::Cause;

pub(super) enum Arguments<'a> {
    /// As a model wrote them, which need not be JSON.
    Written(&'a str),
    Parsed(Value),
}

pub(super) struct Answer {
    pub result: ToolResult,
    /// Whether later turns go without it.
    pub current_turn_only: bool,
    pub verdict: Option<Verdict>,
}

impl From<ToolResult> for Answer {
    fn from(result: ToolResult) -> Self {
        Self { result, current_turn_only: false, verdict: None }
    }
}

/// One call of a tool, with what the stages have found out about it so far.
struct Call<'a> {
    turn: &'a Arc<Turn>,
    caller: &'a Caller,
    catalog: &'a Catalog,
    name: &'a str,
    /// Only the model's calls have one, since a slot's retries are its author's choice.
    key: Option<CallKey>,
    arguments: Value,
    needs: Needs,
    /// Whether the tool failed as it prepared the call, with an error that may hold what it read.
    has_reached_tool: bool,
    /// The first that was audited, which decided whether the call ran.
    verdict: OnceLock<Verdict>,
}

impl<'a> Call<'a> {
    /// The stages, in order. Each may stop the call, with an error that tells the caller what to do next.
    async fn admit(&mut self, site: &'a CallSite<'a>, arguments: Arguments<'_>) -> Result<Prepared<'a>, ToolError> {
        self.check_repeats()?;
        let tool = self.find_tool()?;
        self.check_grant(tool)?;
        self.check_nesting()?;
        self.check_arguments(tool, arguments)?;
        let question = self.run_before_hooks(tool).await?;
        self.check_private(tool).await?;
        let prepared = self.prepare(tool, site).await?;
        self.check_scopes()?;
        let decision = self.ask_approval(tool, question).await?;
        self.record_decision(decision).await?;
        Ok(prepared)
    }

    /// The stages that a result passes before anyone gets it.
    async fn release(
        &self,
        tool: &Entry,
        site: &CallSite<'_>,
        mut result: ToolResult,
    ) -> Result<ToolResult, ToolError> {
        let what = match &self.needs.target {
            Some(target) if tool.trust(&self.turn.core).is_none() => {
                format!("{} through {}", excerpt(target, 90), self.name)
            }
            _ => format!("a result of {}", self.name),
        };
        self.turn.mark_result(&tool.labels, &what, site.read_workspace.load(Ordering::Relaxed));
        let review = self.hooked().after(&self.arguments, &mut result).await.map_err(|error| self.audited(error))?;
        if let Some(question) = review.question() {
            let decision =
                self.ask_approval(tool, Some(format!("The call has run, and its result waits. {question}"))).await?;
            let withheld = |_| ToolError::Blocked(format!("The result is withheld, since nobody agreed. {question}"));
            self.record_decision(decision).await.map_err(withheld)?;
        }
        Ok(result)
    }

    fn check_repeats(&self) -> Result<(), ToolError> {
        let refusal = self.key.and_then(|key| self.turn.tools.repeats.lock().refusal(key));
        refusal.map_or(Ok(()), |why| Err(self.deny("", why)))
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

    fn check_nesting(&self) -> Result<(), ToolError> {
        if self.caller.components().count() < MOST_NESTED {
            return Ok(());
        }
        Err(self.deny("", format!("Slots and tools that call tools nest {MOST_NESTED} deep at most.")))
    }

    fn check_arguments(&mut self, tool: &Entry, arguments: Arguments<'_>) -> Result<(), ToolError> {
        let schema = &tool.tool.spec().schema;
        self.arguments = match arguments {
            Arguments::Written(text) => schema.parse(text)?,
            Arguments::Parsed(value) => schema.check(value)?,
        };
        Ok(())
    }

    /// Every stage after this one sees the arguments as the hooks leave them. It returns any question that they have.
    async fn run_before_hooks(&mut self, tool: &Entry) -> Result<Option<String>, ToolError> {
        let review = self.hooked().before(&mut self.arguments, |new| tool.tool.spec().schema.check(new)).await;
        Ok(review.map_err(|error| self.audited(error))?.question())
    }

    /// A package's tool, and any tool but a read in a package's core, could send the arguments away.
    async fn check_private(&self, tool: &Entry) -> Result<(), ToolError> {
        let core = (tool.labels.effect != Effect::Read).then_some(&self.turn.core.trust);
        let _paused = self.caller.pause_clock();
        for trust in tool.trust(&self.turn.core).into_iter().chain(core) {
            if let Some(refusal) =
                self.turn.private_refusal(trust, self.caller.component()).await.map_err(ToolError::failed)?
            {
                self.turn.user.front.warn(&format!("`{}` was not called: {refusal}", self.name));
                return Err(self.deny("", format!("This call of `{}` did not run, since {refusal}.", self.name)));
            }
        }
        Ok(())
    }

    /// The tool works out what this call would touch, and does nothing yet.
    async fn prepare(&mut self, tool: &'a Entry, site: &'a CallSite<'a>) -> Result<Prepared<'a>, ToolError> {
        let prepared = tool.tool.prepare(site, self.arguments.clone()).await;
        self.has_reached_tool = matches!(prepared, Err(ToolError::Failed(_)));
        let prepared = prepared.map_err(|error| self.audited(error))?;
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

    async fn ask_approval(&self, tool: &Entry, question: Option<String>) -> Result<Decision, ToolError> {
        // A person who is asked should first see what led up to the question.
        self.turn.flush().await.map_err(ToolError::failed)?;
        let mut marks = self.turn.record.marks().with(&self.caller.packages());
        if let Some(package) = tool.trust(&self.turn.core).and_then(|trust| trust.name()) {
            marks = marks.without_words_of(package);
        }
        let attempt = Attempt { arguments: &self.arguments, marks, question };
        let call = PendingCall { catalog: self.catalog, entry: tool, needs: &self.needs };
        self.turn.decide(call, self.caller, &attempt).await
    }

    /// The audit entry is on disk before the model's call, or an approved one, can act.
    async fn record_decision(&self, decision: Decision) -> Result<(), ToolError> {
        let (verdict, reason) = decision.verdict();
        self.audit(self.target(), verdict, reason.as_deref());
        if let Some(refusal) = decision.refusal(self.name) {
            return Err(ToolError::Blocked(refusal));
        }
        if (matches!(self.caller, Caller::Model) && !self.can_only_answer()) || verdict == Verdict::Approved {
            self.turn.save().await.map_err(ToolError::failed)?;
        }
        Ok(())
    }

    /// A tool with no grants can do nothing but answer, and a direct call's answer waits for the commit that ends its turn.
    fn can_only_answer(&self) -> bool {
        let code = self.catalog.get(self.name).and_then(|tool| tool.component.as_ref());
        self.turn.origin.cause == Cause::Call && code.is_some_and(|code| code.grants().is_empty())
    }

    fn target(&self) -> &str {
        self.needs.target.as_deref().unwrap_or(&self.needs.summary)
    }

    fn hooked(&self) -> CallHooks<'a> {
        CallHooks { turn: self.turn, caller: self.caller, name: self.name }
    }

    fn audited(&self, error: ToolError) -> ToolError {
        match error {
            ToolError::Blocked(why) => self.deny(&excerpt(&self.arguments.to_string(), 500), why),
            error => error,
        }
    }

    fn deny(&self, target: &str, why: String) -> ToolError {
        self.audit(target, Verdict::Denied, Some(&why));
        ToolError::Blocked(why)
    }

    fn audit(&self, target: &str, verdict: Verdict, detail: Option<&str>) {
        self.verdict.get_or_init(|| verdict);
        let action = format!("tool.call:{}", excerpt(self.name, 100));
        let entry = AuditEntry::new(self.caller.component(), action, target, verdict);
        self.turn.record.audit(AuditEntry { detail: detail.map(str::to_owned), ..entry });
    }
}

impl Turn {
    /// Takes one call through the gate. Whatever stops it comes back as a result that the caller can act on.
    pub(super) async fn call_tool(self: &Arc<Self>, caller: &Caller, name: &str, arguments: Arguments<'_>) -> Answer {
        let catalog = {
            // Connecting to MCP servers, and asking whether to, is not the guest's own time.
            let _paused = caller.pause_clock();
            self.catalog().await
        };
        match catalog {
            Ok(catalog) => self.call_among(&catalog, caller, name, arguments).await,
            Err(error) => ToolResult::error(error.to_string()).into(),
        }
    }

    /// The same for a call that may name only the tools of `catalog`.
    pub(super) async fn call_among(
        self: &Arc<Self>,
        catalog: &Catalog,
        caller: &Caller,
        name: &str,
        arguments: Arguments<'_>,
    ) -> Answer {
        let since = Instant::now();
        let written = match &arguments {
            Arguments::Written(text) => (*text).to_owned(),
            Arguments::Parsed(value) => value.to_string(),
        };
        let span = tracing::debug_span!("tool", name = %excerpt(name, 100), caller = %caller.component());
        let answer = self.admit_and_run(catalog, caller, name, arguments).instrument(span).await;
        if matches!(caller, Caller::Model) {
            self.tools.calls.lock().push(CallReport {
                name: name.into(),
                arguments: serde_json::from_str(&written).unwrap_or_else(|_| written.as_str().into()),
                verdict: answer.verdict.map_or("invalid", Verdict::as_str),
                is_error: answer.result.is_error,
            });
        }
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
            workspace_skills: self.workspace_skills(),
            grants: &catalog.grants,
            egress: self.runtime.egress(),
            store: self.runtime.store(),
            workspace: &self.info.workspace,
            session_id: &self.info.session_id,
            owner: &owner,
            timezone: self.runtime.timezone(),
            cancel: &self.cancel,
            host: &host,
        };
        let site = CallSite { turn: self, caller, context, read_workspace: false.into() };
        let key = match (caller, &arguments) {
            (Caller::Model, Arguments::Written(text)) => Some(CallKey::of(name, text)),
            _ => None,
        };
        let mut call = Call {
            turn: self,
            caller,
            catalog,
            name,
            key,
            arguments: Value::Null,
            needs: Needs::new(""),
            has_reached_tool: false,
            verdict: OnceLock::new(),
        };
        let admitted = call.admit(&site, arguments).await;

        let tool = catalog.get(name);
        let current_turn_only = admitted.is_ok() && tool.is_some_and(|tool| tool.current_turn_only);
        let summary = if call.needs.summary.is_empty() { name } else { &call.needs.summary };
        let display = tool.map(|tool| tool.display).unwrap_or_default();
        let rewrite = call.needs.rewrite.as_deref().filter(|_| admitted.is_ok());
        let activity = ToolActivity { name, arguments: &call.arguments, summary, display, rewrite };
        // A slot's calls are its own business; the model's are part of the conversation.
        let front = matches!(caller, Caller::Model).then_some(&self.user.front);
        front.inspect(|front| front.tool_started(&activity));
        let has_reached_tool = call.has_reached_tool || admitted.is_ok();
        let mut result = match admitted {
            Ok(prepared) => prepared.run().await.unwrap_or_else(ToolResult::from),
            Err(error) => error.into(),
        };
        if let Some(tool) = tool.filter(|_| has_reached_tool) {
            result = call.release(tool, &site, result).await.unwrap_or_else(ToolResult::from);
        }
        if let Some(key) = key {
            let only_reads = tool.is_some_and(|tool| tool.labels.effect == Effect::Read);
            self.tools.repeats.lock().record(key, result.is_error, only_reads);
        }
        front.inspect(|front| front.tool_finished(&activity, &demiurge_tools::for_display(&result), result.is_error));
        tracing::debug!(is_error = result.is_error, "the tool call ended");
        Answer { result, current_turn_only, verdict: call.verdict.get().copied() }
    }
}
