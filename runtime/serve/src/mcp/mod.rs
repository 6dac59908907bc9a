//! `demiurge mcp serve`: a core's tools, and its skills as prompts, for any MCP client.

mod approval;
mod call;
mod http;
mod offer;
mod result;
mod session;

use std::sync::Arc;

use demiurge_agent::{Runtime, Sender};
use demiurge_surface::Core;
use rmcp::service::ServerInitializeError;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::call::Waiting;
pub use self::http::{HTTP_PATH, Http, TOKEN_NAME};
pub use self::offer::TURN_TOOL;
use self::session::Session;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Agent(#[from] demiurge_agent::Error),
    #[error("the core `{core}` has no tool `{name}` to offer; {hint}")]
    NoSuchTool { core: String, name: String, hint: String },
    #[error("serving over HTTP needs a token: set {TOKEN_NAME}, or run `demiurge secret set {TOKEN_NAME}`")]
    NoToken,
    #[error(transparent)]
    Secrets(#[from] demiurge_egress::SecretError),
    #[error("the client did not complete MCP's handshake: {0}")]
    Handshake(Box<ServerInitializeError>),
}

/// What is served.
pub struct Options {
    /// The home's default one, if absent.
    pub core: Option<String>,
    /// The built-in tools to offer beside the core's own, and [`TURN_TOOL`].
    pub named: Vec<String>,
    /// Tools that the operator approved ahead.
    pub approved: Vec<String>,
}

/// What all clients of one server share.
struct Server {
    runtime: Runtime,
    options: Options,
    sender: Sender,
    /// One for each call that may run at once.
    places: Semaphore,
    waiting: Waiting,
    calls: TaskTracker,
    stopping: CancellationToken,
}

/// Serves one client on standard input and output, until it closes them or `stop` fires.
pub async fn stdio(runtime: Runtime, options: Options, stop: CancellationToken) -> Result<(), Error> {
    let server = Server::new(runtime, options, "stdio", &stop)?;
    let session = Session::new(server.clone(), true);
    let outcome = match rmcp::service::serve_server_with_ct(session, rmcp::transport::stdio_pipes(), stop).await {
        Ok(service) => {
            _ = service.waiting().await;
            Ok(())
        }
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        Err(error) => Err(Error::Handshake(error.into())),
    };
    server.close().await;
    outcome
}

/// Fails as serving would for a core or a tool that is not there.
pub async fn check(runtime: Runtime, options: Options) -> Result<(), Error> {
    Server::new(runtime, options, "stdio", &CancellationToken::new())?.close().await;
    Ok(())
}

impl Server {
    fn new(runtime: Runtime, options: Options, transport: &str, stop: &CancellationToken) -> Result<Arc<Self>, Error> {
        let server = Self {
            sender: Sender::mcp_client(transport),
            places: Semaphore::new(runtime.config().limits.live_turns.get().min(Semaphore::MAX_PERMITS)),
            waiting: Waiting::default(),
            calls: TaskTracker::new(),
            stopping: stop.child_token(),
            runtime,
            options,
        };
        let core = server.core()?;
        server.check_named(&core)?;
        server.runtime.hold(core);
        Ok(Arc::new(server))
    }

    /// As it now is on disk.
    fn core(&self) -> Result<Arc<Core>, demiurge_agent::Error> {
        self.runtime.core(self.options.core.as_deref())
    }

    /// Cancels the calls that are left, and waits until they have been recorded.
    async fn close(&self) {
        self.stopping.cancel();
        self.calls.close();
        self.calls.wait().await;
        self.runtime.shutdown().await;
    }
}
