//! The one way to a tool, for the model and for slots: capability, then approval, then audit.

mod approvals;
mod authored;
mod catalog;
mod mcp;
mod mcp_report;
mod tool_host;

use std::sync::Arc;
use std::time::Instant;

use demiurge_ctx::Clock;
use demiurge_grants::{Denial, Lane, Remedy};
use demiurge_store::{Activity, AuditEntry, Verdict};
use demiurge_surface::Component;
use demiurge_tools::text::excerpt;
use demiurge_tools::{Prepared, ToolContext, ToolError, ToolResult};
use serde_json::Value;

pub(crate) use self::approvals::Remembered;
use self::catalog::Entry;
pub(crate) use self::catalog::{Callable, Catalog};
pub use self::mcp_report::{ServedTool, ServerReport, ServerState};
use self::tool_host::ToolHost;
use crate::error::suggestion;
use crate::turn::Turn;
use crate::{Error, ToolActivity};

/// Who makes a call.
#[derive(Clone)]
pub(crate) enum Asker {
    Model,
    Guest {
        component: Arc<Component>,
        lane: Lane,
        /// The guest's time limit, which stands still while a person is awaited.
        clock: Option<Clock>,
    },
}

impl Asker {
    /// As the audit and the trace name it.
    pub fn component(&self) -> &str {
        match self {
            Self::Model => "model",
            Self::Guest { component, .. } => &component.path,
        }
    }

    /// Stops the guest's clock until the value is dropped.
    pub fn excuse(&self) -> Option<impl Send + use<>> {
        match self {
            Self::Guest { clock: Some(clock), .. } => Some(clock.excuse()),
            _ => None,
        }
    }
}

pub(crate) enum Arguments<'a> {
    /// As a model wrote them, which need not be JSON.
    Written(&'a str),
    Parsed(Value),
}

/// Where a call is made.
pub(crate) struct Site<'a> {
    pub turn: &'a Arc<Turn>,
    pub asker: &'a Asker,
    pub context: ToolContext<'a>,
}

pub(crate) struct Answer {
    pub result: ToolResult,
    /// Whether later turns go without it.
    pub current_turn_only: bool,
}

impl From<ToolResult> for Answer {
    fn from(result: ToolResult) -> Self {
        Self { result, current_turn_only: false }
    }
}

impl Turn {
    /// Takes one call through the gate. Whatever stops it comes back as a result that the asker can act on.
    pub async fn call_tool(self: &Arc<Self>, asker: &Asker, name: &str, arguments: Arguments<'_>) -> Answer {
        let since = Instant::now();
        let written = match &arguments {
            Arguments::Written(text) => (*text).to_owned(),
            Arguments::Parsed(value) => value.to_string(),
        };
        let catalog = {
            // Connecting to MCP servers, and asking whether to, is not the guest's own time.
            let _excused = asker.excuse();
            self.catalog().await
        };
        let answer = match catalog {
            Ok(catalog) => self.call_in(&catalog, asker, name, arguments).await,
            Err(error) => ToolResult::error(error.to_string()).into(),
        };
        let event = Activity::Tool {
            name: name.into(),
            caller: asker.component().into(),
            arguments: written,
            result: demiurge_tools::for_model(&answer.result).into_owned(),
            is_error: answer.result.is_error,
        };
        self.record.event(since, event);
        answer
    }

    async fn call_in(
        self: &Arc<Self>,
        catalog: &Arc<Catalog>,
        asker: &Asker,
        name: &str,
        arguments: Arguments<'_>,
    ) -> Answer {
        let host = ToolHost { turn: self, asker, catalog };
        let owner = self.sender.key();
        let context = ToolContext {
            home: self.runtime.home(),
            config: self.runtime.config(),
            core: &self.core,
            grants: &catalog.grants,
            egress: self.runtime.egress(),
            store: self.runtime.store(),
            workspace: &self.scene.workspace,
            session_id: &self.scene.session_id,
            owner: &owner,
            timezone: self.runtime.timezone().zone.iana_name(),
            cancel: &self.cancel,
            host: &host,
        };
        let site = Site { turn: self, asker, context };
        let (mut shown, mut summary) = (Value::Null, String::new());
        let admitted = async {
            let entry = catalog.get(name).ok_or_else(|| self.no_such_tool(catalog, asker, name))?;
            if let Some(denial) = &entry.denial {
                return Err(self.deny(asker, name, "", denial.clone()));
            }
            let schema = &entry.tool.spec().schema;
            let arguments = match arguments {
                Arguments::Written(text) => schema.parse(text)?,
                Arguments::Parsed(value) => schema.check(value)?,
            };
            shown.clone_from(&arguments);
            let prepared = entry.tool.prepare(&site, arguments).await.map_err(|error| match error {
                ToolError::Blocked(why) => self.deny(asker, name, &excerpt(&shown.to_string(), 500), why),
                error => error,
            })?;
            summary.clone_from(&prepared.needs.summary);
            self.admit(catalog, entry, asker, prepared).await.map(|prepared| (entry, prepared))
        }
        .await;

        let activity =
            ToolActivity { name, arguments: &shown, summary: if summary.is_empty() { name } else { &summary } };
        // A slot's calls are its own business; the model's are part of the conversation.
        let front = matches!(asker, Asker::Model).then_some(&self.front);
        front.inspect(|front| front.tool_started(&activity));
        let answer = match admitted {
            Ok((entry, prepared)) => {
                let result = prepared.run().await.unwrap_or_else(ToolResult::from);
                Answer { result, current_turn_only: entry.current_turn_only }
            }
            Err(error) => ToolResult::from(error).into(),
        };
        front.inspect(|front| {
            front.tool_finished(&activity, &demiurge_tools::for_display(&answer.result), answer.result.is_error)
        });
        answer
    }

    /// Checks what this call needs, and has its audit entry on disk before it can act.
    async fn admit<'a>(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        asker: &Asker,
        call: Prepared<'a>,
    ) -> Result<Prepared<'a>, ToolError> {
        let (name, needs) = (entry.name(), call.needs.clone());
        let target = needs.target.as_deref().unwrap_or(&needs.summary);
        if let Some(needed) = needs.capabilities.iter().find(|needed| !catalog.grants.allows(needed)) {
            let denial = Denial { needed: needed.clone(), remedy: Remedy::Defaults };
            return Err(self.deny(asker, name, target, denial.to_string()));
        }
        // A person who is asked should first see what led up to the question.
        self.flush().await.map_err(ToolError::failed)?;
        let decision = self.decide(catalog, entry, asker, &needs).await?;
        let (verdict, reason) = decision.verdict();
        self.audit_call(asker, name, target, verdict, reason.map(str::to_owned));
        if let Some(refusal) = decision.refusal(name) {
            return Err(ToolError::Blocked(refusal));
        }
        if matches!(asker, Asker::Model) || verdict == Verdict::Approved {
            self.save().await.map_err(ToolError::failed)?;
        }
        Ok(call)
    }

    fn no_such_tool(&self, catalog: &Catalog, asker: &Asker, name: &str) -> ToolError {
        let name = excerpt(name, 100);
        self.audit_call(asker, &name, "", Verdict::Denied, Some("no such tool is offered".into()));
        let names: Vec<&str> = catalog.entries().map(Entry::name).collect();
        let hint = match suggestion(&name, names.iter().copied()) {
            _ if names.is_empty() => ". No tools are available in this turn.".into(),
            hint if hint.is_empty() => format!(". The tools are: {}.", names.join(", ")),
            hint => hint,
        };
        ToolError::Invalid(format!("There is no tool named `{name}`{hint}"))
    }

    fn deny(&self, asker: &Asker, tool: &str, target: &str, why: String) -> ToolError {
        self.audit_call(asker, tool, target, Verdict::Denied, Some(why.clone()));
        ToolError::Blocked(why)
    }

    fn audit_call(&self, asker: &Asker, tool: &str, target: &str, verdict: Verdict, detail: Option<String>) {
        let entry = AuditEntry::new(asker.component(), format!("tool.call:{tool}"), target, verdict);
        self.record.audit(AuditEntry { detail, ..entry });
    }

    /// The tools of this turn. They are fixed the first time that anything asks.
    pub async fn catalog(self: &Arc<Self>) -> Result<Arc<Catalog>, Error> {
        let build = async || {
            let whole = self.with_mcp(self.derived.catalog.clone()).await?;
            Ok(match &self.lineage {
                Some(lineage) => Arc::new(lineage.narrow(&whole)),
                None => whole,
            })
        };
        self.catalog.get_or_try_init(build).await.cloned()
    }
}
