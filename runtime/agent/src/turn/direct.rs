//! A turn that is one tool call and nothing else, for another program's model. No slot runs but the call's hooks.

use std::sync::Arc;

use demiurge_grants::flow::Labels;
use demiurge_surface::Core;
use demiurge_tools::{ToolResult, ToolSpec};
use serde_json::Value;
use tracing::Instrument;

use super::Turn;
use super::gate::Arguments;
use super::origin::Caller;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::front_end::FrontEnd;
use crate::report::TurnReport;
use crate::request::{Cause, Sender, TurnRequest};
use crate::runtime::Runtime;

/// A call that comes from outside any conversation of ours.
pub struct DirectCall {
    pub tool: String,
    pub arguments: Value,
    /// The built-in tools that it may name, beside the core's authored and packaged ones.
    pub builtins: Vec<String>,
    /// Whether the request's session is busy. The call is then recorded in a child of that session, and need not wait.
    pub is_aside: bool,
}

/// How a [`DirectCall`] went.
pub struct Called {
    /// `None` if there is no such tool, or if the report has an error.
    pub result: Option<ToolResult>,
    pub report: TurnReport,
}

/// A tool that can be called directly.
pub struct DirectTool {
    pub spec: ToolSpec,
    /// With the operator's settings applied.
    pub labels: Labels,
}

impl Runtime {
    /// The core's authored and packaged tools, and those of its built-in ones that are in `builtins`, less any that the
    /// rules deny this sender.
    pub fn direct_tools(
        &self,
        core: &Arc<Core>,
        sender: Sender,
        builtins: &[String],
    ) -> Result<Vec<DirectTool>, Error> {
        let catalog = self.judge_for(core, sender)?.offer(self.direct_catalog(core, builtins));
        let tools = catalog.entries();
        Ok(tools.map(|entry| DirectTool { spec: entry.tool.spec().clone(), labels: entry.labels.clone() }).collect())
    }

    fn direct_catalog(&self, core: &Arc<Core>, builtins: &[String]) -> Arc<Catalog> {
        let mut catalog = Catalog::clone(&self.0.cores.derived(core).catalog);
        catalog.retain(|name| core.tool(name).is_some() || builtins.iter().any(|named| named == name));
        Arc::new(catalog)
    }

    /// Takes one call through the gate, as a model's, in a turn of its own. The request has no text, and its marks
    /// stand for whatever the caller has read.
    pub async fn call_tool(&self, mut request: TurnRequest, call: DirectCall, front: Arc<dyn FrontEnd>) -> Called {
        (request.cause, request.is_aside) = (Cause::Call, call.is_aside);
        // Few tools ask a model, and the others must work where no provider is set up.
        request.model = request.model.or_else(|| self.0.providers.stand_in(&request.core.model));
        match Turn::open(self.clone(), request, front, None).await {
            Ok(turn) => {
                let span = tracing::debug_span!("turn", id = %turn.info.turn_id, core = %turn.core.id);
                turn.run_call(call).instrument(span).await
            }
            Err(report) => Called { result: None, report: *report },
        }
    }
}

impl Turn {
    async fn run_call(self: &Arc<Self>, call: DirectCall) -> Called {
        let _watching = self.user.watch();
        let catalog = self.judge().offer(self.runtime.direct_catalog(&self.core, &call.builtins));
        let answer = self.call_among(&catalog, &Caller::Model, &call.tool, Arguments::Parsed(call.arguments)).await;
        let outcome = self.finish(if self.cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }).await;
        let has_result = outcome.is_ok() && catalog.get(&call.tool).is_some();
        Called { result: has_result.then_some(answer.result), report: self.report(&outcome) }
    }
}
