//! The gates that run a core's code: `build`, and a trial turn with the fake provider.
//!
//! Nobody has approved this code yet. It runs in a home of its own, and without any grant that reaches beyond that home.

use std::sync::Arc;

use demiurge_grants::{Capability, Name};
use demiurge_providers::{FAKE, Overrides};
use demiurge_revisions::{Gate, TrialHome, located};
use demiurge_surface::Core;
use demiurge_tools::text::tail;

use crate::error::Error;
use crate::front_end::Unattended;
use crate::request::TurnRequest;
use crate::runtime::{Options, Runtime};

const MESSAGE: &str = "Hello. This is a trial turn.";
const MOST_TRACEBACK_CHARS: usize = 2000;

impl Runtime {
    /// Takes the live tree's cores of these ids through the gates that any tree has to pass.
    pub async fn check_live(&self, ids: Vec<String>) -> Result<Vec<Gate>, Error> {
        let (report, agents) = (demiurge_surface::Loader::new(self.home()).check(&ids), self.home().agents_dir());
        let mut all = vec![Gate::of("check", report.faults.iter().map(|fault| located(fault, &agents)).collect())];
        if report.faults.is_empty() {
            all.extend(gates(&self.revise(|revisions| revisions.trial_of_live(ids)).await?).await?);
        }
        Ok(all)
    }
}

/// The `build` gate, and the `trial` gate if that passes.
pub(super) async fn gates(trial: &TrialHome) -> Result<Vec<Gate>, Error> {
    let workspace = trial.home.workspace_dir();
    demiurge_surface::create_private_dir(&workspace)
        .map_err(|error| demiurge_surface::Fault::io(&workspace, "create", &error))?;
    let models = Overrides { provider: Some(FAKE.into()), ..Overrides::default() };
    let options = Options { models, workspace: Some(workspace), ..Options::default() };
    let runtime = Runtime::open(trial.home.clone(), options, super::tool)?;
    let outcome = run(&runtime, &trial.core_ids).await;
    runtime.shutdown().await;
    outcome
}

async fn run(runtime: &Runtime, ids: &[String]) -> Result<Vec<Gate>, Error> {
    let (mut cores, mut faults) = (Vec::new(), Vec::new());
    for id in ids {
        let core = runtime.home().load_core(id)?;
        let held_back = core.slots.iter().filter(|slot| !slot.grants().iter().all(stays_inside));
        let held_back: Vec<String> = held_back.map(|slot| slot.id.clone()).collect();
        let core = Arc::new(core.narrowed(stays_inside));
        let build = runtime.runner().build(&core).await.map_err(|error| Error::Refused(error.to_string()))?;
        faults.extend(build.faults.iter().map(|fault| located(fault, &runtime.home().agents_dir())));
        cores.push((core, held_back));
    }
    if !faults.is_empty() {
        return Ok(vec![Gate::of("build", faults)]);
    }
    let mut trial = Gate::of("trial", Vec::new());
    for (core, held_back) in cores {
        try_turn(runtime, core, &held_back, &mut trial).await;
    }
    Ok(vec![Gate::of("build", faults), trial])
}

/// `held_back` are the slots that run without some of their grants, and so may fail through no fault of their own.
async fn try_turn(runtime: &Runtime, core: Arc<Core>, held_back: &[String], gate: &mut Gate) {
    let id = core.id.clone();
    let report = runtime.turn(TurnRequest::new(core, MESSAGE), Arc::new(Unattended)).await;
    let mut explained = false;
    for (slot, error) in report.slots.iter().filter_map(|slot| Some((slot, slot.error.as_ref()?))) {
        explained = true;
        if held_back.contains(&slot.id) {
            let last_line = tail(error.trim_end().lines().last().unwrap_or_default(), 200);
            gate.details.push(format!(
                "{id}: {} was not tried to its end, as a trial has no network, secrets, tools or children ({last_line})",
                slot.id
            ));
        } else {
            gate.passed = false;
            gate.details.push(format!(
                "{id}: the {} slot {} failed:\n{}",
                slot.phase,
                slot.id,
                tail(error, MOST_TRACEBACK_CHARS)
            ));
        }
    }
    if let Some(error) = report.error.filter(|_| !explained) {
        gate.passed = false;
        gate.details.push(format!("{id}: {error}"));
    }
}

/// Whether all that a grant reaches is thrown away with the trial home.
fn stays_inside(grant: &Capability) -> bool {
    use Name::*;
    matches!(
        grant.name(),
        StateSessionRead
            | StateSessionWrite
            | StateCoreRead
            | StateCoreWrite
            | FsRead
            | FsWrite
            | SkillActivate
            | InputRewrite
            | HistoryTools
            | LibUse
    )
}
