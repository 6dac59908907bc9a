//! One open session: its prompts, each a command or a turn, one at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::Result;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, PromptRequest, PromptResponse, SessionUpdate,
    StopReason, UnstructuredCommandInput,
};
use demiurge_agent::{Cause, Command, CoreCommand, CutShort, SessionServers, TurnRequest};
use demiurge_surface::Workspace;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::editor::Editor;
use super::relay::Relay;
use super::{Server, failed, prompt, respond};

pub(super) struct Session {
    pub editor: Editor,
    /// The folder that the editor named, by which it lists sessions.
    cwd: String,
    workspace: PathBuf,
    /// What the person should know about that workspace.
    pub warning: Option<String>,
    servers: SessionServers,
    /// At first the editor's id, until `/new` or `/resume` chooses another.
    stored_id: Mutex<String>,
    /// Those that the editor was last told of.
    commands: Mutex<Vec<AvailableCommand>>,
    /// Held by the prompt that is being answered.
    busy: tokio::sync::Mutex<()>,
    closing: CancellationToken,
    /// Shared by the prompts that have come since the last cancellation.
    cancel: Mutex<CancellationToken>,
}

impl Session {
    pub fn new(
        editor: Editor,
        cwd: &Path,
        workspace: Workspace,
        servers: SessionServers,
        stopping: &CancellationToken,
    ) -> Self {
        let closing = stopping.child_token();
        Self {
            stored_id: Mutex::new(editor.session.to_string()),
            editor,
            cwd: cwd.to_string_lossy().into_owned(),
            workspace: workspace.path,
            warning: workspace.warning,
            servers,
            commands: Mutex::default(),
            busy: tokio::sync::Mutex::default(),
            cancel: Mutex::new(closing.child_token()),
            closing,
        }
    }

    pub fn stored_id(&self) -> String {
        self.stored_id.lock().clone()
    }

    /// Cancels the prompt that is being answered, and those behind it.
    pub fn cancel(&self) {
        std::mem::replace(&mut *self.cancel.lock(), self.closing.child_token()).cancel();
    }

    pub async fn close(&self) {
        self.closing.cancel();
        let _idle = self.busy.lock().await;
        self.servers.close().await;
    }
}

impl Server {
    pub(super) fn prompt(self: &Arc<Self>, request: PromptRequest, responder: Responder) -> Result<()> {
        let (session, turn) = match self.accept(request) {
            Ok(accepted) => accepted,
            Err(error) => return responder.respond_with_error(error),
        };
        let (server, cancel, withdrawal) = (self.clone(), turn.cancel.clone(), responder.cancellation());
        self.work.spawn(async move {
            let mut answering = std::pin::pin!(server.run(&session, turn));
            let outcome = tokio::select! {
                outcome = &mut answering => outcome,
                () = withdrawal.cancelled() => {
                    cancel.cancel();
                    answering.await
                }
            };
            // A command or a tool may have changed the core.
            server.offer_commands(&session);
            _ = respond(responder, outcome.map(PromptResponse::new));
        });
        Ok(())
    }

    fn accept(&self, request: PromptRequest) -> Result<(Arc<Session>, TurnRequest)> {
        let session = self.session(&request.session_id)?;
        let limit = self.runtime.config().limits.waiting_messages.get();
        if self.work.len() >= limit {
            return Err(failed(format!("{limit} prompts are waiting, which is the limit (limits.waiting_messages)")));
        }
        let mut turn = self.request(&session)?;
        prompt::read(&self.runtime, request.prompt, &mut turn)?;
        Ok((session, turn))
    }

    pub(super) fn report_task(self: &Arc<Self>, session: Arc<Session>) {
        let server = self.clone();
        self.work.spawn(async move {
            if let Err(error) = server.tell_of_tasks(&session).await {
                session.editor.warn(&error.message);
            }
        });
    }

    async fn tell_of_tasks(&self, session: &Session) -> Result<()> {
        let _busy = session.busy.lock().await;
        let (stored_id, mut request) = (session.stored_id(), self.request(session)?);
        let reporting = session.closing.run_until_cancelled(self.runtime.task_report(&stored_id));
        let Some((report, idle)) = reporting.await.flatten() else { return Ok(()) };
        drop(idle);
        session.editor.remark("A background task has finished.");
        (request.text, request.cause) = (report.text, Cause::TaskReport);
        self.run_now(session, request).await.map(drop)
    }

    /// One that has no text yet.
    fn request(&self, session: &Session) -> Result<TurnRequest> {
        let mut request = TurnRequest::new(self.core()?, "");
        request.sender = self.sender.clone();
        request.is_append_only = true;
        request.approved_tools = self.options.approved.clone();
        request.workspace = Some(session.workspace.clone());
        request.mcp_servers = session.servers.clone();
        request.metadata.insert("conversation_key".into(), session.cwd.as_str().into());
        request.cancel = session.cancel.lock().child_token();
        Ok(request)
    }

    async fn run(&self, session: &Session, request: TurnRequest) -> Result<StopReason> {
        let _busy = session.busy.lock().await;
        self.run_now(session, request).await
    }

    async fn run_now(&self, session: &Session, mut request: TurnRequest) -> Result<StopReason> {
        let cancel = request.cancel.clone();
        let Some(_place) = cancel.run_until_cancelled(self.places.acquire()).await else {
            return Ok(StopReason::Cancelled);
        };
        request.session = Some(session.stored_id());
        let relay = Arc::new(Relay::new(session.editor.clone(), self.runtime.clone(), session.stored_id()));
        if let Some(reply) = self.runtime.command_or_turn(request, relay.clone()).await {
            relay.message(&reply.text);
            if let Some(next) = reply.switch_to {
                *session.stored_id.lock() = next;
            }
        }
        match relay.finish() {
            _ if cancel.is_cancelled() => Ok(StopReason::Cancelled),
            Ok(None) => Ok(StopReason::EndTurn),
            Ok(Some(CutShort::Tokens)) => Ok(StopReason::MaxTokens),
            Ok(Some(CutShort::Steps)) => Ok(StopReason::MaxTurnRequests),
            Err(cause) => Err(failed(cause)),
        }
    }

    /// Tells the editor of the commands, unless it has them already.
    pub(super) fn offer_commands(&self, session: &Session) {
        let Ok(core) = self.core() else { return };
        let builtin = Command::of(&core).map(|command| offer(command.name, command.usage, command.summary));
        let of_workspace = self.runtime.workspace_commands(&core, Some(&session.workspace));
        let own = CoreCommand::all(&core)
            .into_iter()
            .chain(of_workspace)
            .map(|own| offer(&own.name, &own.usage, &own.summary));
        let (commands, mut known) = (builtin.chain(own).collect::<Vec<_>>(), session.commands.lock());
        if *known != commands {
            known.clone_from(&commands);
            session.editor.update(SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(commands)));
        }
    }
}

fn offer(name: &str, usage: &str, summary: &str) -> AvailableCommand {
    let hint = usage.split_once(' ').map(|(_, arguments)| UnstructuredCommandInput::new(arguments));
    AvailableCommand::new(name, summary).input(hint.map(AvailableCommandInput::Unstructured))
}
