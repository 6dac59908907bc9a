//! The HTTP side of channels that are called: one path that takes posts, and the health route.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use crate::channel::ChannelError;
use crate::health::Health;
use crate::hub::Hub;
use crate::inbox::Inbox;

/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const HEALTH_PATH: &str = "/health";

pub struct Post {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub client: SocketAddr,
}

/// A request that is turned away, with what its sender is told.
pub struct Refusal(pub StatusCode, pub String);

/// A channel that receives by HTTP.
#[async_trait]
pub trait Endpoint: Send + Sync + 'static {
    fn address(&self) -> (&str, u16, &str);

    /// In bytes, with the setting that changes it, if there is one.
    fn largest_request(&self) -> (usize, Option<&str>) {
        (1 << 20, None)
    }

    /// Refuses what can be refused before the body is read.
    fn screen(&self, _headers: &HeaderMap) -> Result<(), Refusal> {
        Ok(())
    }

    async fn answer(&self, post: Post, inbox: &Inbox) -> Result<Response, Refusal>;
}

pub async fn serve(endpoint: Arc<impl Endpoint>, inbox: Inbox) -> Result<(), ChannelError> {
    let (host, port, path) = endpoint.address();
    let path: Arc<str> = format!("/{}", path.trim().trim_start_matches('/')).into();
    let listener = TcpListener::bind((host, port))
        .await
        .map_err(|error| ChannelError::Failed(format!("cannot listen on {host}:{port}: {error}")))?;
    inbox.connected(&format!("listening on http://{host}:{port}{path}"));
    accept(listener, move |request, client| {
        let (endpoint, inbox, path) = (endpoint.clone(), inbox.clone(), path.clone());
        async move {
            if request.method() != Method::POST || request.uri().path() != &*path {
                return other(&request, Some(&path), inbox.health());
            }
            let _in_flight = inbox.in_flight();
            let answered = async { endpoint.answer(read(&*endpoint, &inbox, request, client).await?, &inbox).await };
            answered.await.unwrap_or_else(IntoResponse::into_response)
        }
    })
    .await;
    Ok(())
}

/// The health route alone, for a gateway whose channels do not listen.
pub async fn serve_health(listener: TcpListener, hub: Arc<Hub>) {
    accept(listener, move |request, _| std::future::ready(other(&request, None, &hub.health))).await;
}

/// Serves until it is dropped; open connections then finish the request that they are in, and close.
async fn accept<A, F>(listener: TcpListener, answer: A)
where
    A: Fn(Request, SocketAddr) -> F + Clone + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let closing = tokio_util::sync::CancellationToken::new();
    let _close_on_drop = closing.clone().drop_guard();
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            // Out of descriptors, most likely, which passes as connections end.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let (answer, closing) = (answer.clone(), closing.clone());
        let service = hyper::service::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
            let response = answer(request.map(axum::body::Body::new), client);
            async move { Ok::<_, std::convert::Infallible>(response.await) }
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(64 << 10);
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection);
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        });
    }
}

async fn read(endpoint: &impl Endpoint, inbox: &Inbox, request: Request, client: SocketAddr) -> Result<Post, Refusal> {
    if inbox.is_stopping() {
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the gateway is stopping; send this again later".into()));
    }
    let (head, body) = request.into_parts();
    endpoint.screen(&head.headers)?;
    let (limit, setting) = endpoint.largest_request();
    let too_large = || {
        let named = setting.map(|name| format!(" ({name})")).unwrap_or_default();
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a request is limited to {limit} bytes{named}"))
    };
    if header(&head.headers, "content-length").and_then(|length| length.parse::<u64>().ok()) > Some(limit as u64) {
        return Err(too_large());
    }
    match tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, limit)).await {
        Ok(Ok(body)) => Ok(Post { headers: head.headers, body, client }),
        Ok(Err(_)) => Err(too_large()),
        Err(_) => Err(Refusal(StatusCode::REQUEST_TIMEOUT, format!("the body took over {} s", READ_TIMEOUT.as_secs()))),
    }
}

fn other(request: &Request, path: Option<&str>, health: &Health) -> Response {
    if request.uri().path() == HEALTH_PATH && matches!(*request.method(), Method::GET | Method::HEAD) {
        let report = health.report();
        let status = if report.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, axum::Json(report)).into_response()
    } else if path == Some(request.uri().path()) {
        ([("allow", "POST")], Refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST".into())).into_response()
    } else {
        Refusal(StatusCode::NOT_FOUND, "nothing is served at this path".into()).into_response()
    }
}

impl Post {
    /// The body, as a JSON object or a form. JSON is known by its brace, since `curl -d` calls everything a form.
    pub fn fields<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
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

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// The tokens that a request's headers offer.
pub fn header_tokens(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let authorization = header(headers, "authorization").and_then(|value| value.split_once(' '));
    let bearer = authorization.filter(|(scheme, _)| ["bearer", "token"].iter().any(|s| scheme.eq_ignore_ascii_case(s)));
    bearer.map(|(_, token)| token.trim()).into_iter().chain(header(headers, "x-demiurge-token"))
}

pub fn same_token(offered: &str, expected: &str) -> bool {
    !expected.is_empty() && bool::from(offered.as_bytes().ct_eq(expected.as_bytes()))
}

impl Refusal {
    pub fn malformed(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    pub fn unauthorized(why: &str) -> Self {
        Self(StatusCode::UNAUTHORIZED, why.into())
    }
}

/// The message was not stored, so its sender must not think that it was.
impl From<demiurge_store::Error> for Refusal {
    fn from(error: demiurge_store::Error) -> Self {
        if error.is_storage() {
            Self(StatusCode::SERVICE_UNAVAILABLE, "the message could not be stored; send it again later".into())
        } else {
            Self::malformed(error.to_string())
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Json(json!({"ok": false, "error": self.1}))).into_response()
    }
}
