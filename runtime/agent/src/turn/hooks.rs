//! The slots that run around a tool call. They can stop it, demand a question or change it, and can never approve it.

use std::sync::Arc;

use demiurge_ctx::{Effects, Status, ToolCall};
use demiurge_grants::{Capability, Lane, Name, Phase};
use demiurge_surface::{Component, Core};
use demiurge_tools::text::excerpt;
use demiurge_tools::{ToolError, ToolResult};
use serde_json::Value;

use super::Turn;
use super::guest_host::GuestHost;
use super::origin::Caller;

const LONGEST_REASON: usize = 2000;

/// A slot that names a tool, with the core that it belongs to.
pub(super) struct Hook {
    core: Arc<Core>,
    slot: Arc<Component>,
    may_rewrite: bool,
}

/// What the hooks of one phase made of a call.
#[derive(Default)]
pub(super) struct Review {
    /// Why a person must be asked, from each hook that wants one to be.
    questions: Vec<String>,
}

impl Review {
    pub fn question(&self) -> Option<String> {
        (!self.questions.is_empty()).then(|| self.questions.join("\n"))
    }
}

/// The hooks' view of one call.
pub(super) struct CallHooks<'a> {
    pub turn: &'a Arc<Turn>,
    pub caller: &'a Caller,
    pub name: &'a str,
}

impl CallHooks<'_> {
    /// A child's calls pass its callers' hooks too, or delegating would be a way round a guard. A hook does not run for
    /// calls that come of its own.
    fn hooks(&self, phase: Phase) -> Vec<Hook> {
        let mut hooks = Vec::new();
        for core in self.turn.cores() {
            for slot in &core.pipeline(phase).serial {
                let holds = |name| slot.grants().allows(&Capability::named(name, self.name));
                let is_running = self.caller.components().any(|running| Arc::ptr_eq(running, slot));
                if holds(Name::ToolObserve) && !is_running {
                    hooks.push(Hook { core: core.clone(), slot: slot.clone(), may_rewrite: holds(Name::ToolRewrite) });
                }
            }
        }
        hooks
    }

    /// Whether a hook may replace the result, as a redactor does.
    pub fn may_replace_result(&self) -> bool {
        self.hooks(Phase::AfterTool).iter().any(|hook| hook.may_rewrite)
    }

    /// Runs the `before_tool` hooks until each has seen the arguments as they are left. A hook rewrites them once at
    /// most, and `check` holds what it wrote to the tool's schema.
    pub async fn before(
        &self,
        arguments: &mut Value,
        check: impl Fn(Value) -> Result<Value, ToolError>,
    ) -> Result<Review, ToolError> {
        let (hooks, mut review) = (self.hooks(Phase::BeforeTool), Review::default());
        let (mut has_seen, mut has_rewritten) = (vec![false; hooks.len()], vec![false; hooks.len()]);
        let mut next = 0;
        while let Some(at) = (next..hooks.len()).chain(0..next).find(|at| !has_seen[*at]) {
            let hook = &hooks[at];
            let effects = self.run(hook, Phase::BeforeTool, arguments, None, false, &mut review).await?;
            let rewritten = effects.arguments.map(Value::Object).filter(|new| new != arguments && !has_rewritten[at]);
            if let Some(rewritten) = rewritten {
                let path = &hook.slot.path;
                *arguments = check(rewritten).map_err(|error| {
                    ToolError::Blocked(format!("This call did not run, since {path} rewrote it wrongly. {error}"))
                })?;
                self.turn.note(format!("{path} rewrote the arguments of {} to {arguments}", self.name));
                has_rewritten[at] = true;
                has_seen.fill(false);
            }
            (has_seen[at], next) = (true, at + 1);
        }
        Ok(review)
    }

    /// Runs the `after_tool` hooks, in order. An error stands in for the result.
    pub async fn after(&self, arguments: &Value, result: &mut ToolResult) -> Result<Review, ToolError> {
        let (hooks, mut review) = (self.hooks(Phase::AfterTool), Review::default());
        for (at, hook) in hooks.iter().enumerate() {
            let may_be_redacted = hooks[at..].iter().any(|hook| hook.may_rewrite);
            let effects =
                self.run(hook, Phase::AfterTool, arguments, Some(result), may_be_redacted, &mut review).await?;
            if let Some(text) = effects.replacement {
                // The other fields and the pictures are the same result in other forms.
                *result =
                    ToolResult { is_error: result.is_error, terminate: result.terminate, ..ToolResult::text(text) };
            }
        }
        Ok(review)
    }

    async fn run(
        &self,
        hook: &Hook,
        phase: Phase,
        arguments: &Value,
        result: Option<&ToolResult>,
        may_be_redacted: bool,
        review: &mut Review,
    ) -> Result<Effects, ToolError> {
        let (name, path) = (self.name, &hook.slot.path);
        let call = ToolCall {
            name: name.into(),
            arguments: arguments.clone(),
            caller: self.caller.component().into(),
            result: result.cloned(),
        };
        let host = GuestHost::new(self.turn.clone(), hook.slot.clone(), Lane::Serial);
        let host = Arc::new(host.of(hook.core.clone()).within(self.caller).around(call));
        // A hook has a time limit of its own.
        let _paused = self.caller.pause_clock();
        let ran =
            Box::pin(self.turn.run_slot(&host, phase, may_be_redacted)).await.map_err(|_| ToolError::Cancelled)?;
        let stop = |why: String| {
            ToolError::Blocked(match phase {
                Phase::BeforeTool => format!("This call of `{name}` did not run, since {path} {why}"),
                _ => format!("This call of `{name}` ran, but its result is withheld, since {path} {why}"),
            })
        };
        match ran.status {
            Status::Ok => {}
            Status::Skipped => return Err(stop(format!("could not check it: {}", ran.error))),
            // A traceback can quote the result, so it is for the operator alone.
            _ => return Err(stop("failed to check it. Tell the user, who can find the cause in the trace.".into())),
        }
        if let Some(reason) = &ran.effects.denied {
            return Err(stop(format!("denied it: {}", excerpt(reason, LONGEST_REASON))));
        }
        let question = ran.effects.asked.as_ref().map(|why| format!("{path} asks: {}", excerpt(why, LONGEST_REASON)));
        let question = question.filter(|question| !review.questions.contains(question));
        review.questions.extend(question);
        Ok(ran.effects)
    }
}
