//! From a request to an open turn: everything that is checked and fixed before a slot runs.

use std::sync::Arc;

use demiurge_ctx::TurnInfo;
use demiurge_grants::Phase;
use demiurge_store::{Session, Voucher};
use demiurge_surface::{Core, Pipeline, Workspace, Zone};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::children::Children;
use super::deliveries::Deliveries;
use super::guarded::Vouchers;
use super::marks::Provenance;
use super::origin::{Lineage, Origin};
use super::pipelines::{Slots, may_rewrite, rewrites_reply, sends_reply_first};
use super::prompt::{Prompt, paragraphs};
use super::tools::Tools;
use super::user::User;
use super::{Turn, attachments, client_history};
use crate::error::{Error, suggestion};
use crate::front_end::FrontEnd;
use crate::report::TurnReport;
use crate::request::{Sender, TurnRequest, new_session_id};
use crate::runtime::Runtime;

impl Turn {
    /// Waits for the session and begins a turn in it. A request that is refused leaves only a report.
    pub(super) async fn open(
        runtime: Runtime,
        mut request: TurnRequest,
        front: Arc<dyn FrontEnd>,
        lineage: Option<Lineage>,
    ) -> Result<Arc<Self>, Box<TurnReport>> {
        let session_id = request.session.take().unwrap_or_else(new_session_id);
        let (store, mailbox) = (runtime.store().clone(), request.mailbox.clone());
        let error = match Self::begin(runtime, &session_id, request, front, lineage).await {
            Ok(turn) => return Ok(Arc::new(turn)),
            Err(error) => error,
        };
        let cancelled = matches!(error, Error::Cancelled);
        let report = TurnReport { session_id, error: Some(error.to_string()), cancelled, ..TurnReport::default() };
        if let Some(mailbox) = mailbox {
            let report = report.clone();
            if let Err(error) = store.write(move |tx| mailbox.finish(tx, &report)).await {
                tracing::error!("{error}");
            }
        }
        Err(Box::new(report))
    }

    async fn begin(
        runtime: Runtime,
        session_id: &str,
        request: TurnRequest,
        front: Arc<dyn FrontEnd>,
        lineage: Option<Lineage>,
    ) -> Result<Self, Error> {
        runtime.follow_policy().await?;
        let Provenance { marks, typed } = Provenance::of(&request);
        let command = request.is_command.then(|| request.text.clone());
        let TurnRequest { core, text, speaker, context, sender, cause, cancel, .. } = request;
        // A child's slots were chosen from its core, which its caller has made sure of.
        let core =
            if lineage.is_some() { core } else { runtime.0.cores.last_that_builds(runtime.runner(), core).await };
        runtime.admit_message(&text)?;
        let (input, output) = match &lineage {
            Some(lineage) => (lineage.input.clone(), lineage.output.clone()),
            None => {
                (listed(&core, Phase::Input, request.input_slots)?, listed(&core, Phase::Output, request.output_slots)?)
            }
        };
        let children = Children::new(request.model.clone());
        let model = request.model.or_else(|| Some(lineage.as_ref()?.model.clone()));
        let model = model.map_or_else(|| runtime.session_model(&core, session_id), Ok)?;
        let workspace = match &request.workspace {
            Some(path) => runtime.home().workspace_at(path, "the caller")?,
            None => own_workspace(&runtime, &core, &*front)?,
        };
        for problem in &core.problems {
            runtime.warn_once(&*front, problem.to_string());
        }

        let aside = request.is_aside.then(new_session_id);
        let stored_id = aside.as_deref().unwrap_or(session_id);
        // A turn that is cancelled already still takes a free session, so that its message is kept.
        let locked = tokio::select! {
            biased;
            locked = runtime.store().lock_session(stored_id) => locked?,
            () = cancel.cancelled() => return Err(Error::Cancelled),
        };
        let mut session = match locked.session() {
            Some(session) if session.core != core.id => {
                return Err(Error::Refused(format!(
                    "session `{session_id}` belongs to the core `{0}`; resume it with `--core {0}`",
                    session.core
                )));
            }
            Some(session) => session.clone(),
            None => Session {
                channel: Some(sender.channel.clone()),
                conversation: request.metadata.get("conversation_key").and_then(Value::as_str).map(str::to_owned),
                parent: match &lineage {
                    Some(lineage) => Some(lineage.parent_session.clone()),
                    None => aside.is_some().then(|| session_id.to_owned()),
                },
                ..Session::new(stored_id, &core.id, sender.key())
            },
        };
        let attachments = attachments::receive(&runtime, session_id, request.attachments).await?;
        let history = client_history::receive(&runtime, session_id, request.history.unwrap_or_default()).await?;
        let mut record = demiurge_store::Turn::new(sender.key());
        record.revision = runtime.0.cores.revision().await;
        record.parent = lineage.as_ref().map(|lineage| lineage.parent_turn.clone());

        let info = TurnInfo {
            session_id: session_id.to_owned(),
            turn_id: record.id.clone(),
            core_revision: record.revision.clone().unwrap_or_else(|| "unversioned".into()),
            metadata: metadata(request.metadata, &sender, runtime.timezone()),
            sender: sender.clone(),
            attachments: attachments.iter().map(|file| attachments::for_slots(file, runtime.home(), &sender)).collect(),
            mount_workspace: workspace.mountable().is_some(),
            workspace: workspace.path,
            session_dir: runtime.home().session_dir(session_id),
            artifact_dir: runtime.home().artifact_dir(session_id),
            depth: lineage.as_ref().map_or(0, |lineage| lineage.depth),
            callers: lineage.as_ref().map(|lineage| lineage.callers.clone()).unwrap_or_default(),
        };
        // A command may answer without the model, which would then never hear the news.
        let news = if command.is_none() { std::mem::take(&mut session.news) } else { Vec::new() };
        let record = locked.begin(session, record);
        record.mark(&marks);
        attachments.iter().for_each(|file| record.artifact(file.clone()));
        let mut system = lineage.as_ref().map(|lineage| lineage.context.clone()).unwrap_or_default();
        let vouchers: Vouchers = lineage.as_ref().map(|lineage| lineage.vouchers.clone()).unwrap_or_default();
        if let Some(typed) = &typed {
            vouchers.add(Voucher::Typed(typed.clone()));
        }
        let context = [news.join("\n"), speaker, context].join("\n");
        let quoted =
            if request.is_retry { String::new() } else { attachments::short_texts(&attachments, runtime.home()) };
        let mut context = paragraphs([context.as_str(), &quoted]);
        let may_be_rewritten = may_rewrite(&input.serial);
        if may_be_rewritten {
            context = paragraphs([context.as_str(), &history.quoted()]);
        } else {
            system.push(history.keep(&record));
        }
        let prompt = Prompt::new(text, context, system, may_be_rewritten);
        let is_rendered = request.is_append_only || request.mailbox.is_some();
        let may_alter_drafts = request.is_append_only && !sends_reply_first(&core, &output);
        Ok(Self {
            runtime,
            core,
            model: Arc::new(model).into(),
            info: Arc::new(info),
            record,
            cancel,
            origin: Origin { sender, cause, typed, is_chat: request.is_chat, command, is_rendered, lineage },
            user: User::new(front),
            slots: Slots::new(input, output, attachments, prompt, may_alter_drafts),
            tools: Tools::new(request.approved_tools, request.mcp_servers),
            children,
            deliveries: Deliveries::new(request.mailbox),
            vouchers,
            admissions: Default::default(),
            project: Default::default(),
        })
    }
}

fn own_workspace(runtime: &Runtime, core: &Core, front: &dyn FrontEnd) -> Result<Workspace, Error> {
    let workspace = runtime.workspace(core)?;
    if let Some(warning) = &workspace.warning {
        runtime.warn_once(front, warning.clone());
    }
    Ok(workspace)
}

/// The phase's pipeline, or the listed slots in their order, whether or not the pipeline has them. No list leaves out
/// a slot that rewrites the reply.
fn listed(core: &Core, phase: Phase, ids: Option<Vec<String>>) -> Result<Pipeline, Error> {
    let Some(ids) = ids else { return Ok(core.pipeline(phase).clone()) };
    let find = |id: &String| {
        core.slot(phase, id).cloned().ok_or_else(|| {
            let hint = suggestion(id, core.slots_of(phase).map(|slot| slot.id.as_str()));
            Error::Refused(format!("the core `{}` has no {phase} slot `{id}`{hint}", core.id))
        })
    };
    let mut serial: Vec<_> = ids.iter().map(find).collect::<Result<_, _>>()?;
    let rewriters = core.pipeline(phase).serial.iter().filter(|slot| rewrites_reply(slot) && !ids.contains(&slot.id));
    serial.extend(rewriters.cloned());
    Ok(Pipeline { serial, parallel: Vec::new() })
}

fn metadata(mut metadata: Map<String, Value>, sender: &Sender, zone: &Zone) -> Map<String, Value> {
    let now = Timestamp::now().to_zoned_datetime(zone.zone.clone());
    let host: [(&str, Value); 6] = [
        ("channel", sender.channel.as_str().into()),
        ("runtime_timezone", zone.name().into()),
        ("runtime_timezone_source", zone.source.into()),
        ("runtime_timezone_explicit", zone.is_explicit().into()),
        ("runtime_timezone_offset", now.strftime("%z").to_string().into()),
        ("runtime_local_now", now.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string().into()),
    ];
    metadata.extend(host.map(|(key, value)| (key.to_owned(), value)));
    metadata
}
