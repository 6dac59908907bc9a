//! Child agents: turns that a slot or the model starts, in sessions of their own and under their caller's limits.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use demiurge_ctx::{ChildRequest, ChildResult, DeliveryKind, Selection};
use demiurge_grants::Phase;
use demiurge_store::{Activity, Task};
use demiurge_surface::{Component, Core, Pipeline};
use demiurge_tools::{NewTask, TaskKind, TaskOutcome, TaskStatus};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::error::suggestion;
use crate::gate::{Asker, Catalog};
use crate::tasks::Launch;
use crate::turn::{self, Ended, Turn};
use crate::{Approval, ApprovalRequest, Error, FrontEnd, Runtime, TurnRequest, new_session_id};

/// What a child's turn inherits from its caller.
pub(crate) struct Lineage {
    pub depth: usize,
    /// The caller in words, with its own callers.
    pub origin: String,
    pub root_session: String,
    pub parent_session: String,
    pub parent_turn: String,
    pub input: Pipeline,
    pub output: Pipeline,
    pub use_bootstrap: bool,
    pub context: Vec<String>,
    tools: Selection,
    /// For a package's core, the caller's tools, which it cannot exceed.
    ceiling: Option<Arc<Catalog>>,
}

impl Lineage {
    /// Whether the child could be offered any tool whose name starts with `prefix`.
    pub fn may_use_any(&self, prefix: &str) -> bool {
        let selected =
            !matches!(&self.tools, Selection::Only(names) if !names.iter().any(|name| name.starts_with(prefix)));
        selected
            && self
                .ceiling
                .as_ref()
                .is_none_or(|ceiling| ceiling.entries().any(|entry| entry.name().starts_with(prefix)))
    }

    pub fn narrow(&self, whole: &Catalog) -> Catalog {
        let mut catalog = whole.clone();
        if let Selection::Only(names) = &self.tools {
            catalog.retain(|name| names.iter().any(|wanted| wanted == name));
        }
        if let Some(ceiling) = &self.ceiling {
            catalog.confine_to(ceiling);
        }
        catalog
    }
}

/// A child's turn that has been checked and counted.
struct Child {
    runtime: Runtime,
    session: String,
    request: TurnRequest,
    front: Arc<CallersFront>,
    lineage: Lineage,
}

impl Child {
    fn run(mut self, cancel: CancellationToken) -> BoxFuture<'static, Ended> {
        (self.request.session, self.request.cancel) = (Some(self.session), cancel);
        turn::run(self.runtime, self.request, self.front, Some(self.lineage)).boxed()
    }
}

impl Turn {
    pub async fn run_child(self: &Arc<Self>, asker: &Asker, request: ChildRequest) -> Result<ChildResult, Error> {
        let (since, core_id) = (Instant::now(), request.core.clone());
        let child = self.child(asker, request).await?;
        // As a task of its own, a child whose caller gives up can still record that it was cancelled.
        let cancel = self.cancel.child_token();
        let _stop = cancel.clone().drop_guard();
        let ended = self.runtime.0.tasks.spawn(child.run(cancel)).await;
        let ended = ended.map_err(|stopped| Error::Child { core: core_id.clone(), cause: stopped.to_string() })?;

        let report = &ended.report;
        let event = Activity::Child {
            core: core_id.clone(),
            caller: asker.component().into(),
            session: report.session_id.clone(),
            turn: Some(report.turn_id.clone()).filter(|id| !id.is_empty()),
            error: report.error.clone(),
        };
        self.record.event(since, event);
        if let Some(cause) = report.error.clone() {
            return Err(Error::Child { core: core_id, cause });
        }
        let mut metadata = self.parentage(asker);
        metadata.insert("needs_user".into(), report.needs_user.into());
        let content = content(&ended);
        let Ended { report, deliveries, tools } = ended;
        let (session_id, turn_id, result) = (report.session_id, report.turn_id, report.result);
        Ok(ChildResult { content, core_id, session_id, turn_id, result, deliveries, tools, metadata })
    }

    pub async fn spawn_child(
        self: &Arc<Self>,
        asker: &Asker,
        request: ChildRequest,
        notify: bool,
    ) -> Result<Task, Error> {
        let (core, title) = (request.core.clone(), format!("{}: {}", request.core, request.text));
        let child = self.child(asker, request).await?;
        let session = child.session.clone();
        let work = Box::new(move |cancel| child.run(cancel).map(|ended| outcome(&ended)).boxed());
        let task = NewTask { kind: TaskKind::Agent, title, notify, work };
        let task = self.start_task(asker, Launch { task, child_session: Some(session.clone()) }).await?;
        let event = Activity::Child { core, caller: asker.component().into(), session, turn: None, error: None };
        self.record.event(Instant::now(), event);
        Ok(task)
    }

    async fn child(self: &Arc<Self>, asker: &Asker, wanted: ChildRequest) -> Result<Child, Error> {
        let limits = &self.runtime.config().limits;
        if self.scene.depth >= limits.child_depth {
            return Err(Error::ChildLimit(format!("nest {} deep at most (limits.child_depth)", limits.child_depth)));
        }
        let core = if wanted.core == self.core.id {
            self.core.clone()
        } else {
            self.runtime.0.cores.sound(self.runtime.runner(), self.runtime.core(Some(&wanted.core))?).await
        };
        check_tools(&core, &self.runtime.0.cores.derived(&core).catalog, &wanted.tools)?;
        let lineage = Lineage {
            depth: self.scene.depth + 1,
            origin: self.describe(asker),
            root_session: self.root_session().into(),
            parent_session: self.scene.session_id.clone(),
            parent_turn: self.scene.turn_id.clone(),
            input: chosen(&core, Phase::Input, &wanted.input_slots)?,
            output: chosen(&core, Phase::Output, &wanted.output_slots)?,
            use_bootstrap: wanted.use_bootstrap,
            context: wanted.context,
            tools: wanted.tools,
            ceiling: if core.packaged.is_some() { Some(self.catalog().await?) } else { None },
        };
        {
            let mut progress = self.progress.lock();
            if progress.children >= limits.children_per_turn {
                let most = limits.children_per_turn;
                return Err(Error::ChildLimit(format!("number {most} a turn at most (limits.children_per_turn)")));
            }
            progress.children += 1;
        }
        let mut request = TurnRequest::new(core, wanted.text);
        request.sender = self.sender.clone();
        request.metadata = self.parentage(asker);
        request.metadata.insert("delegation_depth".into(), lineage.depth.into());
        request.approved_tools.clone_from(&self.approved_tools);
        request.workspace = Some(self.scene.workspace.clone());
        request.model = self.model_is_fixed.then(|| self.model.clone());
        let front =
            Arc::new(CallersFront { front: self.front.clone(), asking: self.asking.clone(), over: self.over.clone() });
        Ok(Child { runtime: self.runtime.clone(), session: new_session_id(), request, front, lineage })
    }

    fn parentage(&self, asker: &Asker) -> Map<String, Value> {
        let Self { scene, .. } = self;
        let facts = [
            ("parent_session_id", &*scene.session_id),
            ("parent_turn_id", &scene.turn_id),
            ("parent_slot", asker.component()),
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

/// A child says nothing to the user, but can ask for approval for as long as its caller's turn lasts.
struct CallersFront {
    front: Arc<dyn FrontEnd>,
    asking: Arc<tokio::sync::Mutex<()>>,
    over: CancellationToken,
}

#[async_trait]
impl FrontEnd for CallersFront {
    fn warn(&self, warning: &str) {
        if self.over.is_cancelled() { tracing::warn!("{warning}") } else { self.front.warn(warning) }
    }

    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        let asking = async {
            let _asking = self.asking.lock().await;
            self.front.approve(request).await
        };
        self.over.run_until_cancelled(asking).await.unwrap_or(Approval::Unavailable)
    }
}
