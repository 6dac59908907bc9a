//! Child agents: turns that a slot or the model starts, in sessions of their own and under their caller's limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use demiurge_ctx::{ChildRequest, ChildResult, Delivery, DeliveryKind, Selection};
use demiurge_grants::Phase;
use demiurge_grants::flow::Marks;
use demiurge_providers::Model;
use demiurge_store::{Activity, Task};
use demiurge_surface::policy::cite_limit;
use demiurge_surface::{Component, Core, Pipeline};
use demiurge_tools::{NewTask, TaskKind, TaskOutcome, TaskStatus};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::origin::{Caller, Lineage};
use super::quarantine::Quarantine;
use super::{Ended, Turn};
use crate::catalog::Catalog;
use crate::error::{Error, suggestion};
use crate::front_end::FrontEnd;
use crate::report::TurnReport;
use crate::request::{Cause, TurnRequest, new_session_id};
use crate::runtime::Runtime;
use crate::tasks::Launch;

/// What a turn keeps for starting child agents.
pub(super) struct Children {
    started: AtomicUsize,
    /// The model that the turn's request named, which its children use too.
    model: Option<Model>,
}

impl Children {
    pub fn new(model: Option<Model>) -> Self {
        Self { started: AtomicUsize::new(0), model }
    }
}

/// A child's turn that has been checked and counted.
struct Child {
    runtime: Runtime,
    session: String,
    request: TurnRequest,
    front: Arc<dyn FrontEnd>,
    lineage: Lineage,
    quarantine: Option<Quarantine>,
}

impl Child {
    fn run(mut self, cancel: CancellationToken) -> BoxFuture<'static, Ended> {
        (self.request.session, self.request.cancel) = (Some(self.session), cancel);
        let running = super::run(self.runtime, self.request, self.front, Some(self.lineage));
        match self.quarantine {
            Some(quarantine) => running.map(move |ended| released(&quarantine, ended)).boxed(),
            None => running.boxed(),
        }
    }
}

/// All that the caller of a quarantined child gets: the checked answer, or a failure in the host's own words.
fn released(quarantine: &Quarantine, ended: Ended) -> Ended {
    let Ended { report, mut marks, .. } = ended;
    let answer = quarantine.release(&report, &mut marks);
    let TurnReport { session_id, turn_id, cancelled, needs_user, .. } = report;
    let message = |answer: &Value| Delivery::text(DeliveryKind::Message, answer.to_string());
    let report = TurnReport {
        ok: answer.is_ok(),
        deliveries: answer.iter().map(message).collect(),
        result: answer.clone().ok(),
        error: answer.err(),
        session_id,
        turn_id,
        cancelled,
        needs_user,
        ..TurnReport::default()
    };
    Ended { report, marks, ..Ended::default() }
}

impl Turn {
    pub(super) async fn run_child(
        self: &Arc<Self>,
        caller: &Caller,
        request: ChildRequest,
    ) -> Result<ChildResult, Error> {
        let (since, core_id) = (Instant::now(), request.core.clone());
        let child = self.child(caller, request).await?;
        // As a task of its own, a child whose caller gives up can still record that it was cancelled.
        let cancel = self.cancel.child_token();
        let _stop = cancel.clone().drop_guard();
        let ended = self.runtime.0.tasks.spawn(child.run(cancel)).await;
        let ended = ended.map_err(|stopped| Error::Child { core: core_id.clone(), cause: stopped.to_string() })?;

        self.record.mark(&ended.marks);
        let report = &ended.report;
        let event = Activity::Child {
            core: core_id.clone(),
            caller: caller.component().into(),
            session: report.session_id.clone(),
            turn: Some(report.turn_id.clone()).filter(|id| !id.is_empty()),
            error: report.error.clone(),
        };
        self.record.event(since, event);
        if let Some(cause) = report.error.clone() {
            return Err(Error::Child { core: core_id, cause });
        }
        let mut metadata = self.parentage(caller);
        metadata.insert("needs_user".into(), report.needs_user.into());
        let content = content(&ended);
        let Ended { report, deliveries, tools, .. } = ended;
        let (session_id, turn_id, result) = (report.session_id, report.turn_id, report.result);
        Ok(ChildResult { content, core_id, session_id, turn_id, result, deliveries, tools, metadata })
    }

    pub(super) async fn spawn_child(
        self: &Arc<Self>,
        caller: &Caller,
        request: ChildRequest,
        notify: bool,
    ) -> Result<Task, Error> {
        let (core, title) = (request.core.clone(), format!("{}: {}", request.core, request.text));
        let child = self.child(caller, request).await?;
        let session = child.session.clone();
        let marks = Arc::new(Mutex::new(Marks::default()));
        let reported = marks.clone();
        let report = move |ended: Ended| {
            reported.lock().add(&ended.marks);
            outcome(&ended)
        };
        let work = Box::new(move |cancel| child.run(cancel).map(report).boxed());
        let task = NewTask { kind: TaskKind::Agent, title, notify, work };
        let task = self.start_task(caller, task, Some(session.clone()), marks).await?;
        let event = Activity::Child { core, caller: caller.component().into(), session, turn: None, error: None };
        self.record.event(Instant::now(), event);
        Ok(task)
    }

    pub(super) async fn start_task(
        &self,
        caller: &Caller,
        task: NewTask,
        child_session: Option<String>,
        marks: Arc<Mutex<Marks>>,
    ) -> Result<Task, Error> {
        // A slot runs in every turn, so waking the session from a turn that a report began would never end.
        let would_loop = matches!(caller, Caller::Guest { .. }) && self.origin.cause == Cause::TaskReport;
        let launch = Launch { task, child_session, marks, may_wake: !would_loop && !self.origin.is_child() };
        self.runtime.0.tasks.start(&self.info.session_id, self.record.id(), launch).await
    }

    async fn child(self: &Arc<Self>, caller: &Caller, wanted: ChildRequest) -> Result<Child, Error> {
        let limits = &self.runtime.config().limits;
        if self.info.depth >= limits.child_depth {
            return Err(Error::ChildLimit(format!(
                "nest {} deep at most ({})",
                limits.child_depth,
                cite_limit("child_depth")
            )));
        }
        let core = if wanted.core == self.core.id {
            self.core.clone()
        } else {
            self.runtime.0.cores.last_that_builds(self.runtime.runner(), self.runtime.core(Some(&wanted.core))?).await
        };
        check_tools(&core, &self.runtime.0.cores.derived(&core).catalog, &wanted.tools)?;
        let _paused = caller.pause_clock();
        if let Some(refusal) = self.private_refusal(&core.trust, &core.id).await? {
            return Err(Error::Refused(format!("the core `{}` was not started: {refusal}", core.id)));
        }
        let quarantine = wanted.quarantine.map(Quarantine::new).transpose()?;
        let model = match &self.children.model {
            Some(named) => named.clone(),
            None if core.id == self.core.id => Model::clone(&self.model()),
            None => self.runtime.0.providers.child_model(&core, &self.model())?,
        };
        let lineage = Lineage {
            depth: self.info.depth + 1,
            started_by: self.origin.describe(caller, &self.core.id),
            root_session: self.root_session().into(),
            root_turn: self.origin.root_turn(&self.info.turn_id).into(),
            parent_session: self.info.session_id.clone(),
            parent_turn: self.info.turn_id.clone(),
            model,
            input: chosen(&core, Phase::Input, &wanted.input_slots)?,
            output: chosen(&core, Phase::Output, &wanted.output_slots)?,
            use_bootstrap: wanted.use_bootstrap,
            context: wanted.context.into_iter().chain(quarantine.as_ref().map(Quarantine::instruction)).collect(),
            tools: wanted.tools,
            ceiling: if core.packaged.is_some() { Some(self.catalog().await?) } else { None },
            is_quarantined: quarantine.is_some() || self.origin.lineage.as_ref().is_some_and(|own| own.is_quarantined),
            vouchers: self.vouchers.clone(),
            callers: self.cores().cloned().collect(),
        };
        let most = limits.children_per_turn;
        if self.children.started.fetch_add(1, Ordering::Relaxed) >= most {
            return Err(Error::ChildLimit(format!(
                "number {most} a turn at most ({})",
                cite_limit("children_per_turn")
            )));
        }
        let mut request = TurnRequest::new(core, wanted.text);
        request.marks = self.record.marks().with(&caller.words());
        request.sender = self.origin.sender.clone();
        request.metadata = self.parentage(caller);
        request.metadata.insert("delegation_depth".into(), lineage.depth.into());
        request.approved_tools.clone_from(&self.tools.approved);
        request.workspace = Some(self.info.workspace.clone());
        (request.cause, request.model) = (Cause::Parent, self.children.model.clone());
        let front = self.user.front_for_child();
        Ok(Child { runtime: self.runtime.clone(), session: new_session_id(), request, front, lineage, quarantine })
    }

    fn parentage(&self, caller: &Caller) -> Map<String, Value> {
        let Self { info, .. } = self;
        let facts = [
            ("parent_session_id", &*info.session_id),
            ("parent_turn_id", &info.turn_id),
            ("parent_slot", caller.component()),
        ];
        facts.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect()
    }
}

/// The child's pipeline, with only the selected slots left in their lanes and order.
fn chosen(core: &Core, phase: Phase, selection: &Selection) -> Result<Pipeline, Error> {
    let mut pipeline = core.pipeline(phase).clone();
    let Selection::Only(ids) = selection else { return Ok(pipeline) };
    let active = || pipeline.serial.iter().chain(&pipeline.parallel).map(|slot| slot.id.as_str());
    if let Some(id) = ids.iter().find(|id| !active().any(|active| active == *id)) {
        let hint = suggestion(id, active());
        return Err(Error::Refused(format!("the {phase} pipeline of the core `{}` has no slot `{id}`{hint}", core.id)));
    }
    let selected = |slot: &Arc<Component>| ids.contains(&slot.id);
    pipeline.serial.retain(selected);
    pipeline.parallel.retain(selected);
    Ok(pipeline)
}

fn check_tools(core: &Core, catalog: &Catalog, selection: &Selection) -> Result<(), Error> {
    let Selection::Only(names) = selection else { return Ok(()) };
    // An MCP server's tools are not known until the child connects to it.
    let may_be_served = |name: &str| name.contains("__") && !core.mcp_servers.is_empty();
    match names.iter().find(|name| catalog.get(name).is_none() && !may_be_served(name)) {
        Some(name) => {
            let hint = suggestion(name, catalog.entries().map(|entry| entry.name()));
            Err(Error::Refused(format!("the core `{}` has no tool `{name}`{hint}", core.id)))
        }
        None => Ok(()),
    }
}

/// What the child's output slots sent.
fn content(ended: &Ended) -> String {
    let messages = ended.report.deliveries.iter().filter(|delivery| delivery.kind == DeliveryKind::Message);
    messages.map(|delivery| delivery.text.trim()).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn outcome(ended: &Ended) -> TaskOutcome {
    let report = &ended.report;
    let (status, summary) = match &report.error {
        Some(_) if report.cancelled => (TaskStatus::Cancelled, String::new()),
        Some(error) => (TaskStatus::Failed, error.clone()),
        None if report.needs_user => (
            TaskStatus::Succeeded,
            format!("{}\n\n(It needed an answer or an approval that nobody gave.)", content(ended)),
        ),
        None => (TaskStatus::Succeeded, content(ended)),
    };
    TaskOutcome { status, summary }
}
