//! `rollback_core`: the model's way back to an earlier revision, unless that would restore authority.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::Risk;
use demiurge_tools::{Needs, Prepared, Schema, ToolError, ToolSpec, arguments};
use serde::Deserialize;
use serde_json::{Value, json};

use super::evolve_core::{off_the_clock, switch};
use crate::callable::{Callable, Site};
use crate::runtime::WeakRuntime;

pub(super) struct RollbackCore(ToolSpec, WeakRuntime);

#[derive(Deserialize)]
struct Args {
    #[serde(default)]
    target: String,
    reason: Option<String>,
}

pub(super) fn tool(runtime: WeakRuntime) -> RollbackCore {
    let parameters = json!({
        "target": {"type": "string", "maxLength": 100, "default": "previous", "description": "previous, or the id of a revision."},
        "reason": {"type": "string", "maxLength": 2000},
    });
    let description =
        "Undo the last change to your own files, or go back to an earlier revision of them, from the next turn on.";
    let spec = ToolSpec::new("rollback_core", description, Schema::object(parameters, &[]))
        .labelled(Labels::trusted(Effect::Change));
    RollbackCore(spec.needing(Capability::named(Name::ToolCall, "rollback_core")).prompting(Risk::High), runtime)
}

#[async_trait]
impl Callable for RollbackCore {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, site: &'a dyn Site, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { target, reason } = arguments(args)?;
        let runtime = self.1.upgrade().map_err(ToolError::failed)?;
        let proposal = off_the_clock(site, runtime.review_rollback(&target)).await?;
        let revision = proposal.subject().to_owned();
        let needs = Needs::new(format!("Roll the agents tree back to {revision}")).on(&revision);
        switch(runtime, site, proposal, needs, reason, &format!("/rollback {revision}"))
    }
}
