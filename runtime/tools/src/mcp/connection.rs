//! One session with a server: its handshake, its requests, and the words for each way in which they fail.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use demiurge_surface::McpServer;
use demiurge_surface::manifest::Transport;
use futures::FutureExt;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig, ClientRequest, Implementation,
    JsonObject, ListToolsRequest, PaginatedRequestParams, ProtocolVersion, RequestId,
};
use rmcp::service::{ClientInitializeError, NotificationContext, PeerRequestOptions, RunningService, serve_client};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::Value;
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

pub(super) struct Connection {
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
    has_listed: AtomicBool,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new("demiurge", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(Default::default(), identity).with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.has_listed.store(false, Ordering::Relaxed);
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
    pub(super) async fn open(
        host: &Host,
        declared: &McpServer,
        workspace: &Path,
        cache: &Path,
        auditor: Auditor,
    ) -> Result<Self, Fault> {
        let (manifest, patience) = (&declared.manifest, declared.manifest.connect_timeout_seconds.duration());
        let mut traffic = None;
        let (greeted, program, variables) = match manifest.transport {
            Transport::Stdio => {
                let (program, pipes, variables) = Program::start(host, declared, workspace, cache, auditor)?;
                traffic = Some(program.traffic.clone());
                (
                    timeout(patience, serve_client(Client::default(), pipes).boxed()).await,
                    Some(Mutex::new(program)),
                    variables,
                )
            }
            Transport::StreamableHttp => {
                let (transport, variables) = transport::http(host, manifest).await?;
                (timeout(patience, serve_client(Client::default(), transport)).await, None, variables)
            }
        };
        let cause = match greeted {
            Ok(Ok(service)) => {
                return Ok(Self { service, program, traffic, variables, broken: AtomicBool::new(false) });
            }
            Ok(Err(ClientInitializeError::ConnectionClosed(_))) => Cause::Closed,
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => Cause::of_transport(&error),
            Ok(Err(error)) => Cause::Other(format!("it did not complete MCP's handshake: {error}")),
            Err(_) => Cause::Hung("connect_timeout_seconds", patience),
        };
        Err(cause.explained(program.as_ref(), &variables).await)
    }

    pub(super) fn is_sound(&self) -> bool {
        !self.broken.load(Ordering::Relaxed) && !self.service.is_transport_closed()
    }

    /// Whether its tools were listed, and it has not said since that they changed.
    pub(super) fn has_listed(&self) -> bool {
        self.service.service().has_listed.load(Ordering::Relaxed)
    }

    /// The entries on every page of its tools, as they were sent.
    pub(super) async fn list(&self, patience: Duration) -> Result<Vec<Value>, Fault> {
        self.service.service().has_listed.store(true, Ordering::Relaxed);
        let listed = self.request("connect_timeout_seconds", patience, self.pages()).await;
        listed.inspect_err(|_| self.broken.store(true, Ordering::Relaxed))
    }

    async fn pages(&self) -> Result<Vec<Value>, ServiceError> {
        let (mut entries, mut cursor) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let mut page = self.send(ClientRequest::ListToolsRequest(request)).await?;
            match page.get_mut("tools") {
                Some(Value::Array(tools)) => entries.append(tools),
                // Go writes an empty list as `null`.
                Some(Value::Null) => {}
                _ => return Err(ServiceError::UnexpectedResponse),
            }
            cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(String::from);
            if cursor.is_none() {
                return Ok(entries);
            }
        }
        Err(ServiceError::ListPaginationExceeded { max_pages: MOST_PAGES })
    }

    /// The result as it was sent. Dropping the future tells the server to stop.
    pub(super) async fn call(&self, tool: &str, arguments: JsonObject, patience: Duration) -> Result<Value, Fault> {
        let call = CallToolRequest::new(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments));
        let mut result =
            self.request("timeout_seconds", patience, self.send(ClientRequest::CallToolRequest(call))).await?;
        self.variables.hide_within(&mut result);
        Ok(result)
    }

    /// Gives the answer as plain JSON. The SDK's typed calls refuse a whole answer for one tool or block that they cannot read.
    async fn send(&self, request: ClientRequest) -> Result<Value, ServiceError> {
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
            Ok(Err(ServiceError::TransportSend(error))) => Cause::of_transport(&error),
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
    fn of_transport(error: &DynamicTransportError) -> Self {
        let error: &(dyn Error + 'static) = &*error.error;
        match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
            Some(StreamableHttpError::Client(error)) => {
                Self::Other(format!("it cannot be reached: {}", demiurge_egress::cause(error)))
            }
            Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
                Self::Other("it refused the credentials; check the declaration's `headers`".into())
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
