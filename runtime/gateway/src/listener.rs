//! The HTTP side of channels that are called: one path that takes posts, and the health route.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::capacity::{Capacity, READ_BUFFER, Reservation};
use crate::channel::ChannelError;
use crate::health::Health;
use crate::hub::Hub;
use crate::inbox::{AcceptError, Inbox};

/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits for the memory to read its body.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER_SECONDS: &str = "5";
const HEALTH_PATH: &str = "/health";

pub struct Post {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub client: SocketAddr,
    _memory: Option<Reservation>,
}

/// What a request's headers prove about who sent it.
#[derive(PartialEq)]
pub enum Caller {
    Authenticated,
    /// The proof, if there is one, is in the body.
    Unknown,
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
    fn screen(&self, _headers: &HeaderMap) -> Result<Caller, Refusal> {
        Ok(Caller::Unknown)
    }

    async fn answer(&self, post: Post, inbox: &Inbox) -> Result<Response, Refusal>;
}

/// One open connection, as its requests see it.
struct Connection {
    client: SocketAddr,
    /// While this is false, the connection may be closed to make room for another.
    is_busy: watch::Sender<bool>,
}

/// A request that is being worked on. It keeps its connection open, and holds up the gateway's exit.
struct Busy<'a> {
    connection: &'a Connection,
    _place: OwnedSemaphorePermit,
    _in_flight: TaskTrackerToken,
}

impl Connection {
    fn begin(&self, hub: &Hub) -> Result<Busy<'_>, Refusal> {
        let place = hub.capacity.requests.clone().try_acquire_owned();
        let place = place.map_err(|_| Refusal::unavailable("too many requests are open (limits.connections)"))?;
        self.is_busy.send_replace(true);
        Ok(Busy { connection: self, _place: place, _in_flight: hub.requests.token() })
    }

    /// Resolves when the connection has been idle for a while and another needs its place.
    async fn evicted(&self, capacity: &Capacity) {
        let mut is_busy = self.is_busy.subscribe();
        loop {
            let is_idle = !*is_busy.borrow_and_update();
            let asked_to_close = async {
                tokio::time::sleep(capacity.idle_grace()).await;
                capacity.crowded.notified().await;
                while capacity.connections.available_permits() > 0 {
                    capacity.crowded.notified().await;
                }
            };
            tokio::select! {
                biased;
                _ = is_busy.changed() => {}
                () = asked_to_close, if is_idle => return,
            }
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.connection.is_busy.send_replace(false);
    }
}

pub async fn serve(endpoint: Arc<impl Endpoint>, inbox: Inbox) -> Result<(), ChannelError> {
    let (host, port, path) = endpoint.address();
    let path: Arc<str> = format!("/{}", path.trim().trim_start_matches('/')).into();
    let listener = TcpListener::bind((host, port))
        .await
        .map_err(|error| ChannelError::Failed(format!("cannot listen on {host}:{port}: {error}")))?;
    inbox.connected(&format!("listening on http://{host}:{port}{path}"));
    accept(listener, inbox.hub().clone(), move |request, connection| {
        let (endpoint, inbox, path) = (endpoint.clone(), inbox.clone(), path.clone());
        async move {
            if request.method() != Method::POST || request.uri().path() != &*path {
                return other(&request, Some(&path), &inbox.hub().health);
            }
            let (head, body) = request.into_parts();
            let mut body = body.into_data_stream();
            let outcome = Box::pin(post(&*endpoint, &inbox, &connection, head.headers, &mut body)).await;
            if outcome.as_ref().is_err_and(Refusal::is_temporary) {
                // A client that is still writing would see the connection break, and not the refusal.
                _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.next().await {} }).await;
            }
            outcome.unwrap_or_else(IntoResponse::into_response)
        }
    })
    .await;
    Ok(())
}

/// The health route alone, for a gateway whose channels do not listen.
pub async fn serve_health(listener: TcpListener, hub: Arc<Hub>) {
    accept(listener, hub.clone(), move |request, _| std::future::ready(other(&request, None, &hub.health))).await;
}

/// Serves until it is dropped; open connections then finish the request that they are in, and close.
async fn accept<A, F>(listener: TcpListener, hub: Arc<Hub>, answer: A)
where
    A: Fn(Request, Arc<Connection>) -> F + Clone + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let closing = tokio_util::sync::CancellationToken::new();
    let _close_on_drop = closing.clone().drop_guard();
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            // Most likely the process is out of descriptors, which passes as others are closed.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let place = make_room(&hub.capacity).await;
        _ = stream.set_nodelay(true);
        let connection = Arc::new(Connection { client, is_busy: watch::Sender::new(false) });
        let (answer, closing, hub, shared) = (answer.clone(), closing.clone(), hub.clone(), connection.clone());
        let service = hyper::service::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
            let response = answer(request.map(Body::new), shared.clone());
            async move { Ok::<_, Infallible>(response.await) }
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(READ_BUFFER);
        let serving = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let (_place, mut serving) = (place, std::pin::pin!(serving));
            // In this order, so that a request which has just arrived is read before its connection counts as idle.
            tokio::select! {
                biased;
                _ = serving.as_mut() => {}
                () = connection.evicted(&hub.capacity) => {}
                () = closing.cancelled() => {
                    serving.as_mut().graceful_shutdown();
                    _ = serving.await;
                }
            }
        });
    }
}

/// Waits for a place for one more connection, and has idle ones closed until there is one.
async fn make_room(capacity: &Capacity) -> OwnedSemaphorePermit {
    loop {
        if capacity.connections.available_permits() == 0 {
            capacity.crowded.notify_one();
        }
        if let Ok(Ok(place)) = timeout(capacity.idle_grace(), capacity.connections.clone().acquire_owned()).await {
            return place;
        }
    }
}

/// Screens a post, reads its body, and has the endpoint answer it.
async fn post(
    endpoint: &impl Endpoint,
    inbox: &Inbox,
    connection: &Connection,
    headers: HeaderMap,
    body: &mut BodyDataStream,
) -> Result<Response, Refusal> {
    let hub = inbox.hub();
    if hub.stopping.is_cancelled() {
        return Err(Refusal::unavailable("the gateway is stopping"));
    }
    let is_authenticated = endpoint.screen(&headers)? == Caller::Authenticated;
    let (limit, setting) = endpoint.largest_request();
    let too_large = || {
        let named = setting.map(|name| format!(" ({name})")).unwrap_or_default();
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a request is limited to {limit} bytes{named}"))
    };
    let length = header(&headers, "content-length").and_then(|length| length.parse::<usize>().ok());
    if length > Some(limit) {
        return Err(too_large());
    }
    // Until a stranger's request is whole, its connection counts as idle.
    let busy = is_authenticated.then(|| connection.begin(hub)).transpose()?;
    let memory = timeout(MEMORY_TIMEOUT, hub.capacity.reserve_body(length.unwrap_or(limit), is_authenticated)).await;
    let memory = memory.map_err(|_| Refusal::unavailable("there is no memory for this request now (limits.memory)"))?;
    let mut bytes = Vec::with_capacity(length.unwrap_or(0).min(1 << 20));
    let read = async {
        while let Some(chunk) = body.next().await {
            let chunk = chunk.map_err(|_| Refusal::malformed("the body was cut short"))?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(())
    };
    let too_slow = |_| Refusal(StatusCode::REQUEST_TIMEOUT, format!("the body took over {} s", READ_TIMEOUT.as_secs()));
    timeout(READ_TIMEOUT, read).await.map_err(too_slow)??;
    let _busy = busy.map_or_else(|| connection.begin(hub), Ok)?;
    endpoint.answer(Post { headers, body: bytes, client: connection.client, _memory: memory }, inbox).await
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

    fn unavailable(why: &str) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{why}; send it again later"))
    }

    fn is_temporary(&self) -> bool {
        [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&self.0)
    }

    pub fn unauthorized(why: &str) -> Self {
        Self(StatusCode::UNAUTHORIZED, why.into())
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

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry_after = self.is_temporary().then_some([("retry-after", RETRY_AFTER_SECONDS)]);
        (self.0, retry_after, axum::Json(json!({"ok": false, "error": self.1}))).into_response()
    }
}
