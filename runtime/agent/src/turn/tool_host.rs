//! The turn, as a tool reaches it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use demiurge_ctx::{ChildRequest, Outcome};
use demiurge_grants::flow::Marks;
use demiurge_grants::{Capability, Denial, Grants, Lane, Name, Remedy};
use demiurge_store::{AuditEntry, ReturnAddress, Role, Task, Verdict, Voucher};
use demiurge_surface::rules::Footprint;
use demiurge_surface::{ApprovalPolicy, Component, Core, Schedule};
use demiurge_tools::journal::Journal;
use demiurge_tools::native::Auditor;
use demiurge_tools::text::bounded;
use demiurge_tools::{
    Asker, CatalogEntry, Delegation, FileEdit, Needs, NewTask, Screen, TaskInfo, ToolContext, ToolError, TurnHost,
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::Turn;
use super::guest_host::GuestHost;
use super::hooks::CallHooks;
use super::origin::Caller;
use crate::callable::Site;
use crate::catalog::{Catalog, Entry};
use crate::judge::PendingCall;
use crate::request::Sender;
use crate::tasks::info;

const FORKED_MESSAGES: usize = 24;
const FORKED_MESSAGE_CHARS: usize = 4000;

pub(super) struct ToolHost<'a> {
    pub turn: &'a Arc<Turn>,
    pub caller: &'a Caller,
    pub catalog: &'a Catalog,
}

impl ToolHost<'_> {
    fn session(&self) -> &str {
        &self.turn.info.session_id
    }

    /// The marks of whatever this call writes.
    fn marks(&self) -> Marks {
        self.turn.record.marks().with(&self.caller.words())
    }

    fn reported(&self, task: Task) -> TaskInfo {
        self.turn.record.mark(&task.marks);
        info(task)
    }

    /// The end of the conversation, for a child that is to know it.
    fn transcript(&self) -> Result<String, ToolError> {
        let spoken = |message: &demiurge_store::Message| {
            message.role != Role::Tool && message.model_visible && !message.text.is_empty()
        };
        let messages = self.turn.record.recent(FORKED_MESSAGES, spoken).map_err(ToolError::failed)?;
        let lines = messages
            .iter()
            .map(|message| format!("\n\n{}: {}", message.role.as_str(), bounded(&message.text, FORKED_MESSAGE_CHARS)));
        Ok(format!("Your task comes from this conversation, which is background only.{}", lines.collect::<String>()))
    }
}

#[async_trait]
impl TurnHost for ToolHost<'_> {
    fn catalog(&self) -> Vec<CatalogEntry> {
        let judge = self.turn.judge();
        self.catalog.entries().map(|entry| judge.listed(self.catalog, entry)).collect()
    }

    fn network_bans(&self, tool: &str) -> Vec<demiurge_grants::Ban> {
        self.turn.judge().network_bans(tool)
    }

    fn screen(&self, tool: &str) -> Option<Screen> {
        self.turn.judge().screen(self.catalog, self.catalog.get(tool)?)
    }

    async fn approve_redirect(&self, tool: &str, from: &Needs, to: &Needs, arguments: Value) -> Result<(), ToolError> {
        let entry = self.catalog.get(tool).ok_or(ToolError::Cancelled)?;
        let from = PendingCall { catalog: self.catalog, entry, needs: from };
        self.turn.decide_redirect(from, self.caller, to, arguments).await
    }

    async fn clarify(&self, question: &str, choices: &[String]) -> Option<String> {
        // The question then ends the turn as its reply, and so passes the slot that rewrites it.
        if self.turn.slots.rewrite_reply() {
            return None;
        }
        let _paused = self.caller.pause_clock();
        let asking = async {
            let _asking = self.turn.user.attention().await;
            self.turn.user.front.clarify(question, choices).await
        };
        let answer = self.turn.unless_cancelled(asking).await.ok().flatten()?;
        // A choice is the model's own text, whoever picks it.
        if self.turn.origin.sender.operator && !choices.contains(&answer) {
            self.turn.keep_voucher(Voucher::Typed(answer.clone()));
        }
        Some(answer)
    }

    async fn send_file(&self, name: &str, file: std::fs::File) -> Result<(), ToolError> {
        self.turn.send_file(self.caller.component(), name, file).await
    }

    fn may_read(&self, footprint: Footprint) -> bool {
        let needs = Needs { footprint, ..Needs::new("") };
        let is_unasked = |entry: &Entry| {
            let call = PendingCall { catalog: self.catalog, entry, needs: &needs };
            self.turn.judge().ruling(call).policy < ApprovalPolicy::Prompt
        };
        let reader = self.catalog.get("read_file").filter(|entry| entry.denial.is_none());
        matches!(self.caller, Caller::Model) && reader.is_some_and(is_unasked)
    }

    async fn will_edit(&self, edit: &FileEdit) -> Result<(), ToolError> {
        self.turn.record_project_writer(&edit.path, &edit.after, self.marks()).await.map_err(ToolError::failed)
    }

    async fn edited(&self, edit: Arc<FileEdit>) {
        // What a child edits is taken back with the turn that started it.
        let Turn { runtime, info, origin, .. } = &**self.turn;
        let turn = origin.root_turn(&info.turn_id).to_owned();
        let (journal, workspace) = (Journal::of(runtime.home(), self.turn.root_session()), info.workspace.clone());
        let path = edit.path.display().to_string();
        let kept = tokio::task::spawn_blocking(move || journal.add(&turn, &workspace, &edit)).await;
        if let Err(error) = kept.unwrap_or_else(|stopped| Err(stopped.into())) {
            self.turn.warn(format!("no copy of {path} was kept, so /undo cannot take this edit back: {error}"));
        }
    }

    fn show_output(&self, tool: &str, lines: &str) {
        let hooked = CallHooks { turn: self.turn, caller: self.caller, name: tool };
        if matches!(self.caller, Caller::Model) && self.turn.runtime.config().ui.stream && !hooked.may_replace_result()
        {
            self.turn.user.front.tool_output(lines);
        }
    }

    async fn delegate(&self, child: Delegation) -> Result<TaskInfo, ToolError> {
        let core = child.core_id.unwrap_or_else(|| self.turn.core.id.clone());
        let needed = Capability::named(Name::AgentsSpawn, &core);
        let allowed = self.catalog.grants.allows(&needed);
        let verdict = if allowed { Verdict::Allowed } else { Verdict::Denied };
        self.turn.record.audit(AuditEntry::new(self.caller.component(), needed.to_string(), &core, verdict));
        if !allowed {
            return Err(ToolError::Blocked(Denial { needed, remedy: Remedy::Defaults }.to_string()));
        }
        if let Some(most) = child.max_depth.filter(|most| *most > 0 && self.turn.info.depth >= *most as usize) {
            return Err(ToolError::Failed(format!(
                "A child would be past the max_depth of {most}. Do the work yourself."
            )));
        }
        let request = ChildRequest {
            core,
            text: child.goal,
            context: if child.fork { vec![self.transcript()?] } else { Vec::new() },
            input_slots: child.input_slots,
            output_slots: child.output_slots,
            tools: child.tools,
            use_bootstrap: child.use_bootstrap,
            quarantine: child.quarantine,
        };
        self.turn.spawn_child(self.caller, request, child.notify).await.map(info).map_err(ToolError::failed)
    }

    async fn start_task(&self, task: NewTask) -> Result<TaskInfo, ToolError> {
        let marks = Arc::new(Mutex::new(Marks::both(&format!("the output of the task {:?}", task.title))));
        self.turn.start_task(self.caller, task, None, marks).await.map(info).map_err(ToolError::failed)
    }

    async fn tasks(&self) -> Result<Vec<TaskInfo>, ToolError> {
        let tasks = self.turn.runtime.store().read(|view| view.tasks(self.session())).map_err(ToolError::failed)?;
        Ok(tasks.into_iter().map(|task| self.reported(task)).collect())
    }

    async fn task(&self, id: &str) -> Result<Option<TaskInfo>, ToolError> {
        let task = self.turn.runtime.store().read(|view| view.task(self.session(), id)).map_err(ToolError::failed)?;
        Ok(task.map(|task| self.reported(task)))
    }

    async fn cancel_task(&self, id: &str) -> Result<Option<TaskInfo>, ToolError> {
        Ok(self
            .turn
            .runtime
            .0
            .tasks
            .cancel(self.session(), id)
            .await
            .map_err(ToolError::failed)?
            .map(|task| self.reported(task)))
    }

    async fn wait_task(&self, id: &str, timeout: Duration) -> Result<Option<TaskInfo>, ToolError> {
        let _paused = self.caller.pause_clock();
        let waited = self.turn.unless_cancelled(self.turn.runtime.0.tasks.wait(self.session(), id, timeout)).await;
        Ok(waited.map_err(|_| ToolError::Cancelled)?.map_err(ToolError::failed)?.map(|task| self.reported(task)))
    }

    async fn record_writer(&self, text: &str) -> Result<(), ToolError> {
        let (core, digest, marks) = (self.turn.core.id.clone(), crate::writers::digest(text), self.marks());
        self.turn
            .runtime
            .store()
            .write(move |tx| tx.add_writer(&core, &digest, &marks))
            .await
            .map_err(ToolError::failed)
    }

    fn read_schedule(&self, schedule: &Schedule) -> Result<(), ToolError> {
        self.turn.mark_schedule(schedule).map_err(ToolError::failed)
    }

    fn asker(&self) -> Asker {
        let Turn { origin, info, deliveries, .. } = &**self.turn;
        let on_channel = deliveries.mailbox.as_ref().and_then(|mailbox| mailbox.return_address());
        let at_terminal = (origin.sender.is_local() && !origin.is_child())
            .then(|| ReturnAddress::Terminal { session: info.session_id.clone(), workspace: info.workspace.clone() });
        Asker {
            sender: origin.sender.clone(),
            marks: self.marks(),
            is_in_conversation: origin.is_chat || on_channel.is_some(),
            address: on_channel.map(ReturnAddress::Channel).or(at_terminal),
        }
    }

    fn mark(&self, marks: &Marks) {
        self.turn.record.mark(marks);
    }

    fn warn(&self, warning: &str) {
        self.turn.warn(warning.into());
    }

    fn secret(&self, name: &str) -> Option<String> {
        let found = self.turn.runtime.secrets().get(name).inspect_err(|error| self.turn.warn(error.to_string()));
        Some(found.ok()??.expose_secret().to_owned())
    }

    fn auditor(&self) -> Auditor {
        // A background command outlives its turn, and must not keep all of it in memory.
        let (turn, store) = (Arc::downgrade(self.turn), self.turn.runtime.store().clone());
        let record = self.turn.record.turn().clone();
        Arc::new(move |mut entry: AuditEntry| {
            if let Some(turn) = turn.upgrade() {
                return turn.record.audit(entry);
            }
            entry.place_in(&record);
            store.defer(move |tx| tx.audit(entry));
        })
    }
}

pub(super) struct CallSite<'a> {
    pub turn: &'a Arc<Turn>,
    pub caller: &'a Caller,
    pub context: ToolContext<'a>,
    /// Whether an authored tool read the workspace during the call.
    pub read_workspace: AtomicBool,
}

#[async_trait]
impl Site for CallSite<'_> {
    fn context(&self) -> &ToolContext<'_> {
        &self.context
    }

    fn core(&self) -> &Arc<Core> {
        &self.turn.core
    }

    fn sender(&self) -> &Sender {
        &self.turn.origin.sender
    }

    fn pause_clock(&self) -> Box<dyn Send> {
        Box::new(self.caller.pause_clock())
    }

    fn caller_grants(&self) -> Option<&Grants> {
        self.caller.components().next().map(|component| component.grants())
    }

    async fn run_guest(&self, tool: &Arc<Component>, args: &Value) -> Result<Outcome, ToolError> {
        let lane = match self.caller {
            Caller::Guest { lane, .. } => *lane,
            Caller::Model => Lane::Serial,
        };
        let host = Arc::new(GuestHost::new(self.turn.clone(), tool.clone(), lane).within(self.caller));
        let outcome = self.turn.call_guest(&host, demiurge_ctx::Role::Tool, Some(args)).await;
        self.read_workspace.store(host.has_read_workspace(), Ordering::Relaxed);
        outcome.map_err(|_| ToolError::Cancelled)
    }
}
