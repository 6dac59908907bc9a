//! One session with a server: its handshake, its requests, and the words for each way in which they fail.

use std::convert::identity;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use demiurge_surface::McpServer;
use demiurge_surface::manifest::Transport;
use futures::FutureExt;
use rmcp::model::{
    CancelledNotificationParam, ClientConfig, ClientRequest, Implementation, ProtocolVersion, RequestId,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, PeerRequestOptions, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Host;
use super::transport::{self, Program};
use super::variables::Variables;
use crate::native::{Auditor, Traffic};
use crate::text;

const CLOSING_TIME: Duration = Duration::from_secs(2);
const FAULT_CHARS: usize = 2000;
const MOST_PAGES: usize = 64;
const MOST_ROUNDS: usize = 10;
/// How long an HTTP server has to show that it speaks the current revision.
const PROBE_TIME: Duration = Duration::from_secs(10);

/// The server to connect to, and what that takes.
pub(super) struct Target<'a> {
    pub host: &'a Arc<Host>,
    pub core: &'a str,
    pub declared: &'a McpServer,
    pub workspace: &'a Path,
    pub cache: &'a Path,
    pub bans: &'a [demiurge_grants::Ban],
    pub auditor: Auditor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum List {
    Tools,
    Resources,
    Templates,
    Prompts,
}

#[derive(Default)]
struct Page {
    entries: Vec<Value>,
    next: Option<String>,
    holds_for: Duration,
}

/// How long a server's lists hold. An older server says when they change, and a current one how long they last.
#[derive(Default)]
enum Validity {
    #[default]
    None,
    UntilTold,
    For(Instant, Duration),
}

pub(super) struct Connection {
    id: String,
    service: RunningService<RoleClient, Client>,
    program: Option<Mutex<Program>>,
    /// Of a `stdio` server.
    pub traffic: Option<Arc<Traffic>>,
    pub variables: Arc<Variables>,
    broken: AtomicBool,
}

/// Why a request has no result, in words that follow the server's name and hold none of its secrets.
pub(super) struct Fault {
    pub text: String,
    pub hung: bool,
}

impl From<String> for Fault {
    fn from(text: String) -> Self {
        Self { text, hung: false }
    }
}

enum Cause {
    /// The server is well, and said no.
    Refused(String),
    Hung(&'static str, Duration),
    Closed,
    Other(String),
}

/// Offers the server nothing: no sampling, roots or elicitation.
#[derive(Default)]
struct Client {
    listed: parking_lot::Mutex<Validity>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new("demiurge", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(Default::default(), identity).with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        *self.listed.lock() = Validity::None;
    }

    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        *self.listed.lock() = Validity::None;
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        *self.listed.lock() = Validity::None;
    }
}

/// A request that is cancelled if this is dropped while it still has its id.
struct Pending {
    peer: Peer<RoleClient>,
    id: Option<RequestId>,
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let peer = self.peer.clone();
            runtime.spawn(async move { peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await });
        }
    }
}

impl Connection {
    /// Speaks the current revision, which has no handshake, or an older one that begins with `initialize`.
    pub(super) async fn open(target: &Target<'_>) -> Result<Self, Fault> {
        let manifest = &target.declared.manifest;
        let patience = manifest.connect_timeout_seconds.duration();
        let current = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        let older = ClientLifecycleMode::Initialize;
        match manifest.transport {
            // An older program may ignore an unknown request, or die of it, while a newer one refuses `initialize`.
            Transport::Stdio => match Self::greet(target, older, patience).await? {
                Err(refusal) => Self::greet(target, current, patience).await.and_then(identity).map_err(|_| refusal),
                Ok(open) => Ok(open),
            },
            // Older servers turn an unknown request away in too many ways to tell apart.
            Transport::StreamableHttp => match Self::greet(target, current, patience.min(PROBE_TIME)).await {
                Ok(Ok(open)) => Ok(open),
                _ => Self::greet(target, older, patience).await?,
            },
        }
    }

    /// The inner error is that of a server which answered, and said no.
    async fn greet(
        target: &Target<'_>,
        mode: ClientLifecycleMode,
        patience: Duration,
    ) -> Result<Result<Self, Fault>, Fault> {
        let Target { host, core, declared, .. } = target;
        let mut traffic = None;
        let (greeted, program, variables) = match declared.manifest.transport {
            Transport::Stdio => {
                let (program, pipes, variables) = Program::start(target)?;
                traffic = Some(program.traffic.clone());
                let greeting = serve_client_with_lifecycle(Client::default(), pipes, mode).boxed();
                (timeout(patience, greeting).await, Some(Mutex::new(program)), variables)
            }
            Transport::StreamableHttp => {
                let (transport, variables) = transport::http(host, core, declared).boxed().await?;
                let greeting = serve_client_with_lifecycle(Client::default(), transport, mode).boxed();
                (timeout(patience, greeting).await, None, variables)
            }
        };
        let cause = match greeted {
            Ok(Ok(service)) => {
                let (id, broken) = (declared.id.clone(), AtomicBool::new(false));
                return Ok(Ok(Self { id, service, program, traffic, variables, broken }));
            }
            Ok(Err(ClientInitializeError::ConnectionClosed(_))) => Cause::Closed,
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => Cause::of_transport(&error, &declared.id),
            Ok(Err(ClientInitializeError::JsonRpcError(error))) => {
                Cause::Refused(format!("it refused MCP's handshake with the error `{}`", error.message))
            }
            Ok(Err(error)) => Cause::Other(format!("it did not complete MCP's handshake: {error}")),
            Err(_) => Cause::Hung("connect_timeout_seconds", patience),
        };
        let is_refusal = matches!(cause, Cause::Refused(_));
        let fault = cause.explained(program.as_ref(), &variables).await;
        if is_refusal { Ok(Err(fault)) } else { Err(fault) }
    }

    pub(super) fn is_sound(&self) -> bool {
        !self.broken.load(Ordering::Relaxed) && !self.service.is_transport_closed()
    }

    /// Whether its tools were listed, and that list still holds.
    pub(super) fn has_listed(&self) -> bool {
        match *self.service.service().listed.lock() {
            Validity::None => false,
            Validity::UntilTold => true,
            Validity::For(since, time) => since.elapsed() < time,
        }
    }

    /// The entries on every page of its tools, as they were sent.
    pub(super) async fn list_tools(&self, patience: Duration) -> Result<Vec<Value>, Fault> {
        let validity = &self.service.service().listed;
        *validity.lock() = Validity::UntilTold;
        let listed = self.request("connect_timeout_seconds", patience, self.pages(List::Tools)).await;
        let (entries, time) = listed.inspect_err(|_| self.broken.store(true, Ordering::Relaxed))?;
        if self.service.peer_info().is_some_and(|server| !server.protocol_version.has_initialize()) {
            *validity.lock() = Validity::For(Instant::now(), time);
        }
        Ok(entries)
    }

    /// The same for its resources, templates or prompts.
    pub(super) async fn list(&self, list: List, patience: Duration) -> Result<Vec<Value>, Fault> {
        Ok(self.request("timeout_seconds", patience, self.pages(list)).await?.0)
    }

    pub(super) async fn has_any(&self, list: List, patience: Duration) -> Result<bool, Fault> {
        let page = self.request("connect_timeout_seconds", patience, self.page(list, None)).await?;
        Ok(!page.entries.is_empty() || page.next.is_some())
    }

    /// The entries of all pages, and for how long the server says that they hold.
    async fn pages(&self, list: List) -> Result<(Vec<Value>, Duration), ServiceError> {
        let (mut entries, mut cursor, mut time) = (Vec::new(), None, Duration::MAX);
        for _ in 0..MOST_PAGES {
            let page = self.page(list, cursor).await?;
            entries.extend(page.entries);
            (cursor, time) = (page.next, time.min(page.holds_for));
            if cursor.is_none() {
                return Ok((entries, time));
            }
        }
        Err(ServiceError::ListPaginationExceeded { max_pages: MOST_PAGES })
    }

    async fn page(&self, list: List, cursor: Option<String>) -> Result<Page, ServiceError> {
        let server = self.service.peer_info();
        let announced = server.as_ref().map(|server| &server.capabilities);
        let (method, field, is_announced) = match list {
            List::Tools => ("tools/list", "tools", announced.is_some_and(|has| has.tools.is_some())),
            List::Resources => ("resources/list", "resources", announced.is_some_and(|has| has.resources.is_some())),
            List::Templates => {
                ("resources/templates/list", "resourceTemplates", announced.is_some_and(|has| has.resources.is_some()))
            }
            List::Prompts => ("prompts/list", "prompts", announced.is_some_and(|has| has.prompts.is_some())),
        };
        // Some servers have tools that they do not announce, and many announce resources and know no templates.
        if !is_announced && list != List::Tools {
            return Ok(Page::default());
        }
        let params = cursor.map_or_else(|| json!({}), |cursor| json!({"cursor": cursor}));
        let mut page = match self.send(method, params).await {
            Err(ServiceError::McpError(_)) if !is_announced || list == List::Templates => return Ok(Page::default()),
            page => page?,
        };
        let entries = match page.get_mut(field).map(Value::take) {
            Some(Value::Array(entries)) => entries,
            // Go writes an empty list as `null`.
            Some(Value::Null) => Vec::new(),
            _ if list == List::Templates => Vec::new(),
            _ => return Err(ServiceError::UnexpectedResponse),
        };
        let next = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(String::from);
        Ok(Page { entries, next, holds_for: Duration::from_millis(page["ttlMs"].as_u64().unwrap_or(0)) })
    }

    /// The result as it was sent. Dropping the future tells the server to stop.
    pub(super) async fn ask(&self, method: &str, mut params: Value, patience: Duration) -> Result<Value, Fault> {
        let rounds = async {
            for _ in 0..MOST_ROUNDS {
                let mut result = self.send(method, params.clone()).await?;
                if result["resultType"] != "input_required" {
                    return Ok(Some(result));
                }
                // With nothing to answer, the server only wants to be asked again with its state.
                if result["inputRequests"].as_object().is_some_and(|questions| !questions.is_empty()) {
                    break;
                }
                params["requestState"] = result["requestState"].take();
            }
            Ok(None)
        };
        let result = self.request("timeout_seconds", patience, rounds).await?;
        result.ok_or_else(|| String::from("it wants further input, which Demiurge does not give to servers").into())
    }

    /// Gives the answer as plain JSON. The SDK's typed calls refuse a whole answer for one tool or block that they cannot read.
    async fn send(&self, method: &str, params: Value) -> Result<Value, ServiceError> {
        let request: ClientRequest = serde_json::from_value(json!({"method": method, "params": params}))
            .map_err(|_| ServiceError::UnexpectedResponse)?;
        let sent = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        let mut pending = Pending { peer: sent.peer.clone(), id: Some(sent.id.clone()) };
        let answer = sent.await_response().await;
        pending.id = None;
        serde_json::to_value(answer?).ok().filter(Value::is_object).ok_or(ServiceError::UnexpectedResponse)
    }

    async fn request<T>(
        &self,
        setting: &'static str,
        patience: Duration,
        request: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<T, Fault> {
        let cause = match timeout(patience, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(ServiceError::McpError(error))) => {
                Cause::Refused(format!("it answered with the error `{}`", error.message))
            }
            Ok(Err(ServiceError::TransportClosed)) => Cause::Closed,
            Ok(Err(ServiceError::TransportSend(error))) => Cause::of_transport(&error, &self.id),
            Ok(Err(ServiceError::ResponseTooLarge { max_line_length })) => {
                Cause::Refused(format!("its answer is over the limit of {} MiB for a message", max_line_length >> 20))
            }
            Ok(Err(error)) => Cause::Other(format!("its answer is not valid MCP ({error})")),
            Err(_) => Cause::Hung(setting, patience),
        };
        if !matches!(cause, Cause::Refused(_)) {
            self.broken.store(true, Ordering::Relaxed);
        }
        Err(cause.explained(self.program.as_ref(), &self.variables).await)
    }

    pub(super) async fn close(mut self) {
        // The protocol ends a program by closing its input, and an HTTP session with a request.
        let _ = self.service.close_with_timeout(CLOSING_TIME).await;
        if let Some(program) = self.program {
            let process = &mut program.into_inner().process;
            if timeout(CLOSING_TIME / 4, process.child.wait()).await.is_err() {
                process.stop().await;
            }
        }
    }
}

impl Cause {
    fn of_transport(error: &DynamicTransportError, id: &str) -> Self {
        let error: &(dyn Error + 'static) = &*error.error;
        match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
            Some(StreamableHttpError::Client(error)) => {
                Self::Other(format!("it cannot be reached: {}", demiurge_egress::cause(error)))
            }
            Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
                Self::Other(format!(
                    "it refused the credentials; sign in with `demiurge mcp login {id}`, or check the declaration's `headers`"
                ))
            }
            Some(error) => Self::Other(format!("the exchange with it failed: {error}")),
            None => Self::Closed,
        }
    }

    async fn explained(self, program: Option<&Mutex<Program>>, variables: &Variables) -> Fault {
        let text = match &self {
            Self::Refused(text) | Self::Other(text) => text::excerpt(&variables.hide(text), FAULT_CHARS).into_owned(),
            Self::Hung(setting, patience) => {
                format!("it gave no answer within its `{setting}` of {} s", patience.as_secs_f64())
            }
            Self::Closed => "it closed the connection".into(),
        };
        let text = match program.filter(|_| !matches!(self, Self::Refused(_))) {
            Some(program) => program.lock().await.explain(&text, matches!(self, Self::Closed)).await,
            None => text,
        };
        Fault { text, hung: matches!(self, Self::Hung(..)) }
    }
}
