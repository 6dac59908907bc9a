//! A recording loopback server, and callers with grants.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    body::Bytes,
    extract::ConnectInfo,
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use demiurge_egress::{Access, Egress, Error, LentSecret, Request};
use demiurge_grants::Grants;

#[derive(Clone)]
pub struct Seen {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub peer: SocketAddr,
}

pub struct Server {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    pub async fn new<R: IntoResponse>(answer: impl Fn(&Seen) -> R + Clone + Send + Sync + 'static) -> Self {
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let record = seen.clone();
        let app = axum::Router::new().fallback(async move |ConnectInfo(peer), method, uri, headers, body| {
            let request = Seen { method, uri, headers, body, peer };
            record.lock().unwrap().push(request.clone());
            answer(&request).into_response()
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
        Self { address, seen }
    }

    pub async fn pong() -> Self {
        Self::new(|_| "pong").await
    }

    pub fn get(&self, path: &str) -> Request {
        Request::new("GET", format!("http://{}{path}", self.address))
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

pub fn redirect(status: u16, to: &str) -> Response {
    Response::builder().status(status).header("location", to).body(Default::default()).unwrap()
}

pub fn hosts(hosts: &[&dyn ToString]) -> Grants {
    hosts.iter().map(|host| format!("network.fetch:{}", host.to_string()).parse().unwrap()).collect()
}

pub async fn fetch(
    request: Request,
    granted: &[&Server],
    secrets: &[LentSecret],
) -> Result<demiurge_egress::Response, Error> {
    let grants = hosts(&granted.iter().map(|server| &server.address as &dyn ToString).collect::<Vec<_>>());
    Egress::default().fetch(request, Access::Granted(&grants), secrets).await
}

pub fn with_header(mut request: Request, name: &str, value: impl Into<String>) -> Request {
    request.headers.push((name.into(), value.into()));
    request
}
