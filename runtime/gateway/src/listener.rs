//! The HTTP side of channels that are called: their port, one path that takes posts, and the health route.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::channel::ChannelError;
use crate::health::Health;
use crate::http::{Caller, Connection, Listener, Post, Refusal, header};
use crate::hub::Hub;
use crate::inbox::{AcceptError, Inbox};
use crate::metrics;

const HEALTH_PATH: &str = "/health";

/// A channel that receives by HTTP.
#[async_trait]
pub trait Endpoint: Send + Sync + 'static {
    fn address(&self) -> (&str, u16, &str);

    /// In bytes, with the setting that changes it, if there is one.
    fn largest_request(&self) -> (usize, Option<&str>) {
        (1 << 20, None)
    }

    /// Refuses what can be refused before the body is read.
    fn screen(&self, _headers: &HeaderMap) -> Result<Caller, Refusal> {
        Ok(Caller::Unknown)
    }

    async fn answer(&self, post: Post, inbox: &Inbox) -> Result<Response, Refusal>;
}

/// Opens a channel's port, within the bounds that the gateway's ports share.
pub async fn open((host, port, path): (&str, u16, &str), inbox: &Inbox) -> Result<Listener, ChannelError> {
    let socket = TcpListener::bind((host, port))
        .await
        .map_err(|error| ChannelError::Failed(format!("cannot listen on {host}:{port}: {error}")))?;
    inbox.connected(&format!("listening on http://{host}:{port}{path}"));
    Ok(listener(socket, inbox.hub()))
}

fn listener(socket: TcpListener, hub: &Hub) -> Listener {
    Listener { socket, capacity: hub.capacity.clone(), requests: hub.requests.clone() }
}

pub async fn serve(endpoint: Arc<impl Endpoint>, inbox: Inbox) -> Result<(), ChannelError> {
    let (host, port, path) = endpoint.address();
    let path: Arc<str> = format!("/{}", path.trim().trim_start_matches('/')).into();
    let listener = open((host, port, &path), &inbox).await?;
    let answer = move |request: Request, connection: Arc<Connection>| {
        let (endpoint, inbox, path) = (endpoint.clone(), inbox.clone(), path.clone());
        async move {
            if request.method() != Method::POST || request.uri().path() != &*path {
                return other(&request, Some(&path), &inbox.hub().health);
            }
            Box::pin(post(&*endpoint, &inbox, &connection, request)).await.unwrap_or_else(IntoResponse::into_response)
        }
    };
    listener.serve(answer).await;
    Ok(())
}

/// The routes for monitoring, on a port of their own.
pub fn serve_health(socket: TcpListener, hub: Arc<Hub>) -> impl Future<Output = ()> + Send {
    // Not within the future, which may first be polled after a turn has begun.
    let (counted, listener) = (metrics::start(&hub), listener(socket, &hub));
    listener.serve(move |request, _| {
        let scraped = metrics::answer(&request, &counted, &hub);
        std::future::ready(scraped.unwrap_or_else(|| other(&request, None, &hub.health)))
    })
}

/// Screens a post, reads its body, and has the endpoint answer it.
async fn post(
    endpoint: &impl Endpoint,
    inbox: &Inbox,
    connection: &Arc<Connection>,
    request: Request,
) -> Result<Response, Refusal> {
    let caller = endpoint.screen(request.headers())?;
    let (post, _busy) = connection.read(request, caller, endpoint.largest_request()).await?;
    endpoint.answer(post, inbox).await
}

/// A JSON response that calls `sent` when the connection takes its last byte, and never if the client leaves first.
pub fn json_then(answer: &Value, sent: impl FnOnce() + Send + 'static) -> Response {
    let mut most = Bytes::from(answer.to_string());
    let headers = [("content-type", "application/json".to_owned()), ("content-length", most.len().to_string())];
    let last = most.split_off(most.len() - 1);
    let last = stream::once(async move {
        sent();
        last
    });
    (headers, Body::from_stream(stream::iter([most]).chain(last).map(Ok::<_, Infallible>))).into_response()
}

/// The answer to a request for the health route, if this is one.
pub fn health(request: &Request, health: &Health) -> Option<Response> {
    (request.uri().path() == HEALTH_PATH && matches!(*request.method(), Method::GET | Method::HEAD)).then(|| {
        let report = health.report();
        let status = if report.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, axum::Json(report)).into_response()
    })
}

fn other(request: &Request, path: Option<&str>, state: &Health) -> Response {
    if let Some(report) = health(request, state) {
        report
    } else if path == Some(request.uri().path()) {
        ([("allow", "POST")], Refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST".into())).into_response()
    } else {
        Refusal(StatusCode::NOT_FOUND, "nothing is served at this path".into()).into_response()
    }
}

impl Post {
    /// The body, as a JSON object or a form. JSON is known by its brace, since `curl -d` calls everything a form.
    pub(crate) fn fields<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii();
        let content_type = header(&self.headers, "content-type").unwrap_or_default().to_ascii_lowercase();
        let fields = if body.starts_with(b"{") {
            serde_json::from_slice(body)
        } else if content_type.starts_with("application/x-www-form-urlencoded") {
            serde_json::from_value(url::form_urlencoded::parse(body).collect::<Value>())
        } else if content_type.contains("json") {
            return Err(Refusal::malformed("the body must be a JSON object"));
        } else {
            serde_json::from_value(json!({"text": String::from_utf8_lossy(body)}))
        };
        fields.map_err(|error| Refusal::malformed(format!("the body is malformed: {error}")))
    }
}

/// The message was not stored, so its sender must not think that it was.
impl From<AcceptError> for Refusal {
    fn from(error: AcceptError) -> Self {
        match error {
            AcceptError::Store(error) if error.is_storage() => Self::unavailable("the message could not be stored"),
            AcceptError::Store(error) => Self::malformed(error.to_string()),
            full => Self(StatusCode::TOO_MANY_REQUESTS, format!("{full}; send it again later")),
        }
    }
}
