//! `demiurge acp`: an editor holds a core's conversations, over the Agent Client Protocol.

mod cards;
mod editor;
mod lines;
mod prompt;
mod relay;
mod replay;
mod session;
mod sessions;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, ClientRequest, Implementation, InitializeRequest, InitializeResponse,
    McpCapabilities, PromptCapabilities, SessionCapabilities, SessionCloseCapabilities, SessionListCapabilities,
    SessionResumeCapabilities,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Client, Error, ErrorCode, Result, on_receive_notification, on_receive_request};
use demiurge_agent::{Runtime, Sender};
use demiurge_surface::Core;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::editor::Editor;
use self::session::Session;

/// What is served.
pub struct Options {
    /// The home's default one, if absent.
    pub core: Option<String>,
    /// Tools that the operator approved ahead.
    pub approved: Vec<String>,
}

/// What one editor's sessions share.
struct Server {
    runtime: Runtime,
    options: Options,
    sender: Sender,
    /// Those that are open, by the editor's id for them.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
    shows_notices: AtomicBool,
    /// One for each turn that may run at once.
    places: Semaphore,
    work: TaskTracker,
    stopping: CancellationToken,
}

/// Serves one editor on standard input and output, until it closes them or `stop` fires.
pub async fn stdio(runtime: Runtime, options: Options, stop: CancellationToken) -> Result<()> {
    let server = Arc::new(Server {
        // The person at the editor started this process, and so owns the home.
        sender: Sender::editor(),
        sessions: Mutex::default(),
        shows_notices: false.into(),
        places: Semaphore::new(runtime.config().limits.live_turns.get().min(Semaphore::MAX_PERMITS)),
        work: TaskTracker::new(),
        stopping: stop.child_token(),
        runtime,
        options,
    });
    // A core that does not load is reported when a session is asked for, since the editor shows that error.
    if let Ok(core) = server.core() {
        server.runtime.hold(core);
    }
    let (answering, cancelling) = (server.clone(), server.clone());
    let serving = Agent
        .v1()
        .on_receive_request(
            async move |request: ClientRequest, responder: Responder, connection: ConnectionTo<Client>| {
                answering.answer(request, responder, connection)
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _: ConnectionTo<Client>| {
                if let Ok(session) = cancelling.session(&cancel.session_id) {
                    session.cancel();
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(lines::standard_streams());
    let outcome = tokio::select! {
        outcome = serving => outcome,
        () = server.report_tasks() => Ok(()),
        () = stop.cancelled() => Ok(()),
    };
    server.close().await;
    outcome
}

impl Server {
    /// No further message is read until this returns, so whatever has to wait goes on in a task of its own.
    fn answer(
        self: &Arc<Self>,
        request: ClientRequest,
        responder: Responder,
        connection: ConnectionTo<Client>,
    ) -> Result<()> {
        let shows_notices = self.shows_notices.load(Ordering::Relaxed);
        let editor = |session| Editor { connection, session, shows_notices };
        let (opened, is_new) = match request {
            ClientRequest::InitializeRequest(request) => return respond(responder, Ok(self.initialize(&request))),
            ClientRequest::ListSessionsRequest(request) => return respond(responder, self.list(&request)),
            ClientRequest::PromptRequest(request) => return self.prompt(request, responder),
            ClientRequest::CloseSessionRequest(request) => return self.close_session(&request.session_id, responder),
            ClientRequest::NewSessionRequest(request) => {
                let editor = editor(demiurge_agent::new_session_id().into());
                (self.open(editor, &request.cwd, request.mcp_servers), true)
            }
            ClientRequest::ResumeSessionRequest(request) => {
                (self.resume(editor(request.session_id), &request.cwd, request.mcp_servers), false)
            }
            ClientRequest::LoadSessionRequest(request) => {
                let resumed = self.resume(editor(request.session_id), &request.cwd, request.mcp_servers);
                (resumed.and_then(|session| replay::send(&self.runtime, &session.editor).map(|()| session)), false)
            }
            other => return responder.respond_with_error(Error::method_not_found().data(json!(other.method()))),
        };
        let session = match opened {
            Ok(session) => session,
            Err(error) => return responder.respond_with_error(error),
        };
        responder.respond(if is_new { json!({"sessionId": session.editor.session}) } else { json!({}) })?;
        // Only now, since an editor drops the updates of a session that it has not heard of.
        self.offer_commands(&session);
        session.warning.iter().for_each(|warning| session.editor.warn(warning));
        Ok(())
    }

    /// An editor that wants another version is told ours, and decides whether to go on.
    fn initialize(&self, request: &InitializeRequest) -> InitializeResponse {
        let shows_notices = request.client_capabilities.session.as_ref().is_some_and(|can| can.notices.is_some());
        self.shows_notices.store(shows_notices, Ordering::Relaxed);
        let sessions = SessionCapabilities::new()
            .list(SessionListCapabilities::new())
            .resume(SessionResumeCapabilities::new())
            .close(SessionCloseCapabilities::new());
        let capabilities = AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(PromptCapabilities::new().image(true).audio(true).embedded_context(true))
            .mcp_capabilities(McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        let about = Implementation::new("demiurge", env!("CARGO_PKG_VERSION")).title("Demiurge");
        InitializeResponse::new(ProtocolVersion::V1).agent_capabilities(capabilities).agent_info(about)
    }

    /// As it now is on disk.
    fn core(&self) -> Result<Arc<Core>> {
        self.runtime.core(self.options.core.as_deref()).map_err(failed)
    }

    /// Starts a turn in each open session whose background task has ended, as the chat does.
    async fn report_tasks(self: &Arc<Self>) {
        let mut finished = self.runtime.finished_tasks();
        loop {
            let named = match finished.recv().await {
                Ok(session) => Some(session),
                Err(RecvError::Lagged(_)) => None,
                Err(RecvError::Closed) => return std::future::pending().await,
            };
            let is_meant = |session: &&Arc<Session>| named.as_ref().is_none_or(|named| *named == session.stored_id());
            self.sessions.lock().values().filter(is_meant).for_each(|session| self.report_task(session.clone()));
        }
    }

    /// Cancels the turns that are left, and waits until they have been recorded.
    async fn close(&self) {
        self.stopping.cancel();
        let sessions = std::mem::take(&mut *self.sessions.lock());
        futures::future::join_all(sessions.values().map(|session| session.close())).await;
        self.work.close();
        self.work.wait().await;
        self.runtime.shutdown().await;
    }
}

fn respond(responder: Responder, outcome: Result<impl Serialize>) -> Result<()> {
    responder.respond_with_result(outcome.map(|response| json!(response)))
}

/// The cause is in the message, since editors show that and often not the data.
fn failed(cause: impl ToString) -> Error {
    Error::new(ErrorCode::INTERNAL_ERROR, cause.to_string())
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, cause.to_string())
}
