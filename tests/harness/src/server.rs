//! A loopback HTTP server that records what it is sent.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Runtime;

/// The servers have threads of their own, so that a test may block.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }
}

pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Content,
}

enum Content {
    Whole(Vec<u8>),
    Chunks(Box<dyn Iterator<Item = Vec<u8>> + Send>),
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: Content::Whole(body.into()) }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self::new(200, body)
    }

    pub fn json(value: Value) -> Self {
        Self::ok(value.to_string()).header("content-type", "application/json")
    }

    /// Sends each chunk as it is made. The iterator may block, and may be endless.
    pub fn stream(chunks: impl Iterator<Item = Vec<u8>> + Send + 'static) -> Self {
        Self { status: 200, headers: Vec::new(), body: Content::Chunks(Box::new(chunks)) }
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    fn into_response(self) -> Response {
        let body = match self.body {
            Content::Whole(bytes) => Body::from(bytes),
            Content::Chunks(mut chunks) => {
                let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
                std::thread::spawn(move || {
                    chunks.try_for_each(|chunk| sender.blocking_send(Ok::<_, Infallible>(chunk)))
                });
                Body::from_stream(futures::stream::poll_fn(move |context| receiver.poll_recv(context)))
            }
        };
        let head = Response::builder().status(self.status);
        self.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value)).body(body).unwrap()
    }
}

/// Stops listening when it is dropped.
pub struct Server {
    pub port: u16,
    /// `127.0.0.1:PORT`
    pub address: String,
    /// `http://127.0.0.1:PORT`
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    task: tokio::task::JoinHandle<()>,
}

impl Server {
    /// Answers `pong` to everything.
    pub fn pong() -> Self {
        Self::new(|_| Reply::ok("pong"))
    }

    /// `answer` runs on a thread of its own for each request, so it may block.
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::recording(|_| true, answer)
    }

    /// Records only the requests that `is_wanted` picks.
    pub fn recording(
        is_wanted: fn(&Request) -> bool,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (answer, requests) = (Arc::new(answer), Arc::new(Mutex::new(Vec::new())));
        let record = requests.clone();
        let router = axum::Router::new().fallback(move |request: axum::extract::Request| async move {
            let (head, body) = request.into_parts();
            // A client that is killed or cancelled while it sends has made no request.
            let Ok(body) = axum::body::to_bytes(body, usize::MAX).await.map(Vec::from) else {
                return Reply::new(400, "the body was cut short").into_response();
            };
            let request =
                Request { method: head.method.to_string(), path: head.uri.to_string(), headers: head.headers, body };
            record.lock().extend(is_wanted(&request).then(|| request.clone()));
            let reply = tokio::task::spawn_blocking(move || answer(&request)).await;
            reply.unwrap_or_else(|panic| Reply::new(500, panic.to_string())).into_response()
        });
        let task = RUNTIME.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await.unwrap();
        });
        Self { port, address: format!("127.0.0.1:{port}"), url: format!("http://127.0.0.1:{port}"), requests, task }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    /// One request by its place; `-1` is the latest.
    #[track_caller]
    pub fn request(&self, index: isize) -> Request {
        let requests = self.requests.lock();
        let place = if index < 0 { requests.len().checked_add_signed(index) } else { Some(index.unsigned_abs()) };
        let request = place.and_then(|place| requests.get(place));
        request.unwrap_or_else(|| panic!("no request {index} among {}", requests.len())).clone()
    }

    /// Forgets the requests so far, and returns them.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
