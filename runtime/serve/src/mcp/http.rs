//! The streamable HTTP transport, behind the gateway's checks and bounds.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use demiurge_agent::Runtime;
use demiurge_gateway::http::{Caller, Connection, Listener, Refusal, Site, header, header_tokens, same_token};
use futures::StreamExt;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorCode};
use rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::session::Session;
use super::{Error, Options, Server};

pub const HTTP_PATH: &str = "/mcp";
/// The secret or variable that holds the bearer token.
pub const TOKEN_NAME: &str = "DEMIURGE_MCP_TOKEN";

/// The same as over a pipe.
const LARGEST_REQUEST: usize = DEFAULT_MAX_LINE_LENGTH;
/// How long a session lasts with no request and no open stream.
const IDLE_TIME: Duration = Duration::from_secs(30 * 60);

/// A server that is ready to listen.
pub struct Http {
    server: Arc<Server>,
    service: StreamableHttpService<Session, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// Besides `localhost` and IP addresses.
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

impl Http {
    pub fn new(runtime: Runtime, options: Options, stop: &CancellationToken) -> Result<Self, Error> {
        runtime
            .secrets()
            .get(TOKEN_NAME)?
            .filter(|token| !token.expose_secret().trim().is_empty())
            .ok_or(Error::NoToken)?;
        let server = Server::new(runtime, options, "http", stop)?;
        let mut sessions = LocalSessionManager::default();
        (sessions.session_config.keep_alive, sessions.session_config.sse_retry) = (Some(IDLE_TIME), None);
        // `Site` has checked the host by the time that the service sees a request.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts().with_sse_retry(None);
        let config =
            config.with_max_request_body_bytes(LARGEST_REQUEST).with_cancellation_token(server.stopping.clone());
        let (sessions, shared) = (Arc::new(sessions), server.clone());
        let service =
            StreamableHttpService::new(move || Ok(Session::new(shared.clone(), false)), sessions.clone(), config);
        Ok(Self { server, service, sessions, hosts: Vec::new(), origins: Vec::new() })
    }

    /// Serves until the token that it was made with fires.
    pub async fn serve(self, listener: Listener) {
        let (server, this) = (self.server.clone(), Arc::new(self));
        let serving = listener.serve(move |request, connection| {
            let this = this.clone();
            async move { this.answer(request, connection).await }
        });
        server.stopping.run_until_cancelled(serving).await;
        server.close().await;
    }

    async fn answer(&self, request: Request, connection: Arc<Connection>) -> Response {
        let site = Site { hosts: (&self.hosts, "--allow-host"), origins: (&self.origins, "--allow-origin") };
        let invalid = |refusal: Refusal| refused(&refusal, ErrorCode::INVALID_REQUEST);
        let route = |request| async { self.route(request, &connection).await.unwrap_or_else(invalid) };
        site.answer(request, route).await.unwrap_or_else(invalid)
    }

    async fn route(&self, request: Request, connection: &Arc<Connection>) -> Result<Response, Refusal> {
        if request.uri().path().trim_end_matches('/') != HTTP_PATH {
            return Err(Refusal(StatusCode::NOT_FOUND, format!("MCP is served at {HTTP_PATH}")));
        }
        self.check_token(request.headers())?;
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (mut post, busy) = connection.read(request, Caller::Authenticated, (LARGEST_REQUEST, None)).await?;
        if method == Method::POST {
            match serde_json::from_slice(&post.body) {
                Ok(message) => self.check_room(&message).await?,
                Err(error) => {
                    let code = if error.is_data() { ErrorCode::INVALID_REQUEST } else { ErrorCode::PARSE_ERROR };
                    return Ok(refused(
                        &Refusal::malformed(format!("the body is not one JSON-RPC message: {error}")),
                        code,
                    ));
                }
            }
        }
        let mut request = Request::new(Body::from(std::mem::take(&mut post.body)));
        (*request.method_mut(), *request.uri_mut()) = (method, uri);
        *request.headers_mut() = std::mem::take(&mut post.headers);
        let response = self.service.handle(request).await.map(Body::new);
        let is_json = header(response.headers(), "content-type").is_some_and(|kind| kind.contains("json"));
        if is_json || response.status() == StatusCode::ACCEPTED {
            return Ok(response);
        }
        if response.status().is_success() {
            // A call holds its arguments until it is answered, so they count against `limits.memory` for as long.
            let counted = |body: Body| {
                Body::from_stream(body.into_data_stream().inspect(move |_| {
                    let _memory = &post;
                }))
            };
            return Ok(busy.until_sent(response.map(counted)));
        }
        // The service words its own refusals as plain text.
        let status = response.status();
        let text = axum::body::to_bytes(response.into_body(), LARGEST_REQUEST).await.unwrap_or_default();
        Err(Refusal(status, String::from_utf8_lossy(&text).into_owned()))
    }

    /// The token is read for each request, so that it can be replaced while the server runs.
    fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let token = self.server.runtime.secrets().get(TOKEN_NAME).map_err(|error| {
            tracing::error!("{error}");
            Refusal::unavailable("the token cannot be checked now")
        })?;
        let expected = token.as_ref().map_or("", |token| token.expose_secret().trim());
        if header_tokens(headers).any(|offered| same_token(offered, expected)) {
            return Ok(());
        }
        Err(Refusal::unauthorized("send the server's token as `Authorization: Bearer TOKEN`"))
    }

    /// A session outlasts its connections, and so has to be counted by itself.
    async fn check_room(&self, message: &ClientJsonRpcMessage) -> Result<(), Refusal> {
        let opens = matches!(message, ClientJsonRpcMessage::Request(call) if matches!(call.request, ClientRequest::InitializeRequest(_)));
        if opens && self.sessions.sessions.read().await.len() >= self.server.runtime.config().limits.connections.get() {
            return Err(Refusal::unavailable("too many sessions are open (limits.connections)"));
        }
        Ok(())
    }
}

fn refused(refusal: &Refusal, code: ErrorCode) -> Response {
    refusal.respond_with(json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": refusal.1}}))
}
