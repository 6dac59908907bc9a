//! What the gate can call: a built-in or MCP tool, one of a core's own, or one that acts on the runtime itself.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_ctx::{Outcome, Status};
use demiurge_grants::{Grants, Sender};
use demiurge_surface::manifest::OutputPolicy;
use demiurge_surface::{Component, Core};
use demiurge_tools::{Needs, Prepared, Preview, Schema, Tool, ToolContext, ToolError, ToolSpec};
use serde_json::Value;

/// A [`Tool`] that may need more of its turn than a [`ToolContext`] gives.
#[async_trait]
pub(crate) trait Callable: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Its code and grants, if it runs in the sandbox.
    fn component(&self) -> Option<&Arc<Component>> {
        None
    }

    async fn prepare<'a>(&'a self, site: &'a dyn Site, args: Value) -> Result<Prepared<'a>, ToolError>;
}

/// What a tool can reach of the turn that calls it. `approvals explain` has one that reaches no turn.
#[async_trait]
pub(crate) trait Site: Send + Sync {
    fn context(&self) -> &ToolContext<'_>;

    fn core(&self) -> &Arc<Core>;

    fn sender(&self) -> &Sender;

    /// Stops a calling slot's time limit until the value is dropped.
    fn pause_clock(&self) -> Box<dyn Send>;

    /// The grants of the slot or tool that makes the call, unless the model does.
    fn caller_grants(&self) -> Option<&Grants>;

    /// Runs a tool in the sandbox.
    async fn run_guest(&self, tool: &Arc<Component>, args: &Value) -> Result<Outcome, ToolError>;
}

#[async_trait]
impl<T: Tool + ?Sized> Callable for Arc<T> {
    fn spec(&self) -> &ToolSpec {
        Tool::spec(&**self)
    }

    async fn prepare<'a>(&'a self, site: &'a dyn Site, args: Value) -> Result<Prepared<'a>, ToolError> {
        Tool::prepare(&**self, site.context(), args).await
    }
}

/// One of a core's own tools.
pub(crate) struct Authored {
    component: Arc<Component>,
    spec: ToolSpec,
}

impl Authored {
    pub fn new(component: &Arc<Component>) -> Option<Self> {
        let manifest = component.as_tool()?;
        let spec = ToolSpec {
            capability: manifest.capability.clone(),
            risk: manifest.risk,
            approval: manifest.approval_policy,
            labels: manifest.labels(),
            current_turn_only: manifest.model_output_policy.value() == Some(OutputPolicy::CurrentTurn),
            ..ToolSpec::new(&component.id, &manifest.description, Schema::new(manifest.input_schema.clone().into()))
        };
        Some(Self { component: component.clone(), spec })
    }
}

#[async_trait]
impl Callable for Authored {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn component(&self) -> Option<&Arc<Component>> {
        Some(&self.component)
    }

    async fn prepare<'a>(&'a self, site: &'a dyn Site, args: Value) -> Result<Prepared<'a>, ToolError> {
        let mut needs = Needs::new(format!("{} {args}", self.spec.name)).showing(Preview::Text(format!("{args:#}")));
        needs.target = Some(self.component.path.clone());
        Ok(Prepared::new(needs, async move {
            let Outcome { status, error, returned, .. } = site.run_guest(&self.component, &args).await?;
            if status != Status::Ok {
                return Err(ToolError::Failed(format!(
                    "The tool `{}` failed:\n{}",
                    self.spec.name,
                    error.unwrap_or_default()
                )));
            }
            Ok(returned.unwrap_or_default())
        }))
    }
}
