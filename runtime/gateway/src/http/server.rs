//! Accepting connections and reading bodies, within `limits.connections` and `limits.memory`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use demiurge_surface::config::Limits;
use futures::StreamExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Refusal, header};
use crate::capacity::{Capacity, READ_BUFFER, Reservation};

/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits for the memory to read its body.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A port, with the bounds on what is taken from it.
pub struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) capacity: Arc<Capacity>,
    /// Counts the requests that are being worked on.
    pub(crate) requests: TaskTracker,
}

/// One open connection, as its requests see it.
pub struct Connection {
    client: SocketAddr,
    /// While this is false, the connection may be closed to make room for another.
    is_busy: watch::Sender<bool>,
    capacity: Arc<Capacity>,
    requests: TaskTracker,
}

/// A request that is being worked on. It keeps its connection open, and holds up the gateway's exit.
pub struct Busy {
    connection: Arc<Connection>,
    _place: OwnedSemaphorePermit,
    _in_flight: TaskTrackerToken,
}

/// A whole request. Its body counts against `limits.memory` until this is dropped.
pub struct Post {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub client: SocketAddr,
    _memory: Option<Reservation>,
}

/// What a request's headers prove about who sent it.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Authenticated,
    /// The proof, if there is one, is in the body.
    Unknown,
}

impl Listener {
    /// A listener with bounds of its own, for a process that may have `descriptors` files open.
    pub fn new(socket: TcpListener, limits: &Limits, descriptors: usize) -> Self {
        Self { socket, capacity: Arc::new(Capacity::new(limits, descriptors)), requests: TaskTracker::new() }
    }

    /// Serves until it is dropped; open connections then finish the request that they are in, and close. When a client
    /// hangs up, the future or the body of its answer is dropped.
    pub async fn serve<A, F>(self, answer: A)
    where
        A: Fn(Request, Arc<Connection>) -> F + Clone + Send + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let closing = CancellationToken::new();
        let _close_on_drop = closing.clone().drop_guard();
        loop {
            let Ok((stream, client)) = self.socket.accept().await else {
                // Most likely the process is out of descriptors, which passes as others are closed.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let place = make_room(&self.capacity).await;
            _ = stream.set_nodelay(true);
            let (capacity, requests) = (self.capacity.clone(), self.requests.clone());
            let connection = Arc::new(Connection { client, is_busy: watch::Sender::new(false), capacity, requests });
            let (answer, closing, shared) = (answer.clone(), closing.clone(), connection.clone());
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
                    () = connection.evicted() => {}
                    () = closing.cancelled() => {
                        serving.as_mut().graceful_shutdown();
                        _ = serving.await;
                    }
                }
            });
        }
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

impl Connection {
    /// Reads the body of a request whose headers have been checked. `largest` is the limit in bytes, with the setting
    /// that changes it, if there is one. Keep the [`Busy`] until the request is answered.
    pub async fn read(
        self: &Arc<Self>,
        request: Request,
        caller: Caller,
        largest: (usize, Option<&str>),
    ) -> Result<(Post, Busy), Refusal> {
        let (head, body) = request.into_parts();
        let mut body = body.into_data_stream();
        let outcome = self.read_body(head.headers, &mut body, caller, largest).await;
        if outcome.as_ref().is_err_and(Refusal::is_temporary) {
            // A client that is still writing would see the connection break, and not the refusal.
            _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.next().await {} }).await;
        }
        outcome
    }

    async fn read_body(
        self: &Arc<Self>,
        headers: HeaderMap,
        body: &mut BodyDataStream,
        caller: Caller,
        (limit, setting): (usize, Option<&str>),
    ) -> Result<(Post, Busy), Refusal> {
        if self.requests.is_closed() {
            return Err(Refusal::unavailable("the gateway is stopping"));
        }
        let is_authenticated = caller == Caller::Authenticated;
        let too_large = || {
            let named = setting.map(|name| format!(" ({name})")).unwrap_or_default();
            Refusal::too_large(format!("a request is limited to {limit} bytes{named}"))
        };
        let length = header(&headers, "content-length").and_then(|length| length.parse::<usize>().ok());
        if length > Some(limit) {
            return Err(too_large());
        }
        // Until a stranger's request is whole, its connection counts as idle.
        let busy = is_authenticated.then(|| self.begin()).transpose()?;
        let memory =
            timeout(MEMORY_TIMEOUT, self.capacity.reserve_body(length.unwrap_or(limit), is_authenticated)).await;
        let memory =
            memory.map_err(|_| Refusal::unavailable("there is no memory for this request now (limits.memory)"))?;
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
        let too_slow =
            |_| Refusal(StatusCode::REQUEST_TIMEOUT, format!("the body took over {} s", READ_TIMEOUT.as_secs()));
        timeout(READ_TIMEOUT, read).await.map_err(too_slow)??;
        let busy = busy.map_or_else(|| self.begin(), Ok)?;
        Ok((Post { headers, body: bytes, client: self.client, _memory: memory }, busy))
    }

    /// Takes a place for a request that has no body to read.
    pub fn begin(self: &Arc<Self>) -> Result<Busy, Refusal> {
        let place = self.capacity.requests.clone().try_acquire_owned();
        let place = place.map_err(|_| Refusal::unavailable("too many requests are open (limits.connections)"))?;
        self.is_busy.send_replace(true);
        Ok(Busy { connection: self.clone(), _place: place, _in_flight: self.requests.token() })
    }

    /// Resolves when the connection has been idle for a while and another needs its place.
    async fn evicted(&self) {
        let (capacity, mut is_busy) = (&self.capacity, self.is_busy.subscribe());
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

impl Busy {
    /// Keeps the request's place until a streamed response has ended.
    pub fn until_sent(self, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        response.map(|body| {
            Body::from_stream(body.into_data_stream().inspect(move |_| {
                let _busy = &self;
            }))
        })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.connection.is_busy.send_replace(false);
    }
}
