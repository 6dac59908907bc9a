//! The HTTP proxy that is a native program's only way out of its network namespace.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use demiurge_grants::{Grants, HostPattern};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
use http_body_util::{BodyExt, Either};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::io::{InspectReader, InspectWriter};
use url::{Position, Url};

use crate::dial::{Link, failed};
use crate::exchange::{HEAD_BYTES, web_address};
use crate::{Access, Denied, Egress, Error, policy};

/// Package managers open some dozens at once. Further connections wait for one to end.
const MOST_CONNECTIONS: usize = 256;
/// For the head of a request, and for the next request on a connection that is kept open.
const HEAD_TIME: Duration = Duration::from_secs(30);
/// For a connection on which nothing has moved in either direction.
const IDLE_TIME: Duration = Duration::from_secs(15 * 60);

/// The headers that speak of one connection, and so are not passed on.
const HOP_HEADERS: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

/// The program that a proxy serves.
pub trait ProxyUser: Send + Sync + 'static {
    /// A connection to the server that the program itself runs at this loopback address, if there is one.
    fn own_server(&self, address: SocketAddr) -> impl Future<Output = Option<TcpStream>> + Send;

    /// Hears of each host that was asked for, with the reason if it was denied.
    fn asked_for(&self, target: &HostPattern, denial: Option<&str>);

    /// Hears of bytes as they go from the program to a host. In a tunnel they are counted as they are encrypted.
    fn sent(&self, target: &HostPattern, bytes: usize);
}

struct Proxy<U> {
    egress: Egress,
    grants: Grants,
    user: U,
}

/// One connection from the program.
struct Client<U> {
    proxy: Arc<Proxy<U>>,
    /// Its tunnel and its connections to servers, which end when it is dropped.
    tasks: Mutex<JoinSet<()>>,
}

type Answer = Response<Either<Incoming, String>>;

/// Is told of the bytes that leave by one link.
type Counter = Box<dyn Fn(usize) + Send + Sync>;

impl Egress {
    /// Lets those who connect to `listener` reach what the `network.fetch` grants open. Dropping the future
    /// ends every connection.
    pub async fn serve_proxy(self, listener: TcpListener, grants: Grants, user: impl ProxyUser) {
        let proxy = Arc::new(Proxy { egress: self, grants, user });
        let mut clients = JoinSet::new();
        loop {
            while clients.try_join_next().is_some() {}
            if clients.len() >= MOST_CONNECTIONS {
                clients.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, _)) => {
                    clients.spawn(Client { proxy: proxy.clone(), tasks: Mutex::default() }.serve(stream));
                }
                // The process may be out of descriptors for a moment.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl<U: ProxyUser> Proxy<U> {
    /// The program's loopback is not the host's. Its own servers come first, as they would without a proxy.
    async fn own_server(&self, target: &HostPattern) -> Option<Link> {
        let port = target.port().unwrap_or_default();
        for address in own_addresses(target) {
            if let Some(stream) = self.user.own_server(SocketAddr::new(address, port)).await {
                return Some(Link::direct(stream));
            }
        }
        None
    }

    async fn link(&self, url: &Url, target: &HostPattern) -> Result<Link, Error> {
        let way = self.egress.way_to(url, target, Access::Granted(&self.grants)).await;
        let denial = if let Err(Error::Denied(denied)) = &way { Some(explain(denied)) } else { None };
        self.user.asked_for(target, denial.as_deref());
        self.egress.dial(way?, target).await
    }
}

impl<U: ProxyUser> Client<U> {
    async fn serve(self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let moved = Arc::new(Notify::new());
        let note = |moved: Arc<Notify>| move |_: &[u8]| moved.notify_one();
        let stream = InspectWriter::new(InspectReader::new(stream, note(moved.clone())), note(moved.clone()));
        let client = Arc::new(self);
        let service = service_fn(|request| {
            let client = client.clone();
            async move { Ok::<_, Infallible>(client.answer(request).await.unwrap_or_else(refusal)) }
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_header_size(HEAD_BYTES)
            .max_buf_size(HEAD_BYTES);
        http.preserve_header_case(true).auto_date_header(false);
        let serving = async {
            let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
            let mut tasks = std::mem::take(&mut *client.tasks.lock().unwrap_or_else(PoisonError::into_inner));
            while tasks.join_next().await.is_some() {}
        };
        let idle = async { while tokio::time::timeout(IDLE_TIME, moved.notified()).await.is_ok() {} };
        tokio::select! {
            () = serving => {}
            () = idle => {}
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Answer, Error> {
        let (uri, is_tunnel) = (request.uri(), request.method() == Method::CONNECT);
        let origin = match (uri.scheme_str().or(is_tunnel.then_some("https")), uri.authority()) {
            (Some(scheme), Some(authority)) => format!("{scheme}://{authority}"),
            _ => return Err(Error::Invalid("a request to a proxy names a whole URL".into())),
        };
        let (url, target) = web_address(Url::parse(&origin))?;
        let (link, count): (Link, Counter) = match self.proxy.own_server(&target).await {
            Some(link) => (link, Box::new(|_| ())),
            None => {
                let (link, proxy, host) = (self.proxy.link(&url, &target).await?, self.proxy.clone(), target.clone());
                (link, Box::new(move |bytes| proxy.user.sent(&host, bytes)))
            }
        };
        if is_tunnel {
            self.tunnel(request, link, count, &target).await
        } else {
            self.forward(request, link, count, &url, &target).await
        }
    }

    async fn tunnel(
        &self,
        request: Request<Incoming>,
        link: Link,
        count: Counter,
        target: &HostPattern,
    ) -> Result<Answer, Error> {
        let mut server = link.tunnel(target).await?;
        self.spawn(async move {
            if let Ok(program) = hyper::upgrade::on(request).await {
                let mut program = InspectReader::new(TokioIo::new(program), |bytes: &[u8]| count(bytes.len()));
                let _ = tokio::io::copy_bidirectional(&mut program, &mut server).await;
            }
        });
        Ok(Response::new(Either::Right(String::new())))
    }

    /// Each request has a connection of its own to its server, since the next one may name another host.
    async fn forward(
        &self,
        mut request: Request<Incoming>,
        mut link: Link,
        count: Counter,
        url: &Url,
        target: &HostPattern,
    ) -> Result<Answer, Error> {
        // Some libraries leave TLS to the proxy instead of asking for a tunnel.
        if url.scheme() == "https" {
            link = self.proxy.egress.secure(link, target).await?;
        }
        // The server is told of the very host that was checked, whatever `Host` the program wrote.
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = if link.ends_at_proxy() { format!("http://{host}{path}") } else { path.to_owned() };
        *request.uri_mut() = Uri::try_from(uri).map_err(|error| Error::Invalid(error.to_string()))?;
        let headers = request.headers_mut();
        remove_hop_headers(headers);
        headers.insert(header::HOST, HeaderValue::try_from(host).map_err(|error| Error::Invalid(error.to_string()))?);

        let head: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        count(request.uri().to_string().len() + head);
        let request = request
            .map(|body| body.inspect_frame(move |frame: &Frame<Bytes>| count(frame.data_ref().map_or(0, Bytes::len))));
        let (answered, connection) = link.send(request, target).await?;
        self.spawn(connection);
        let mut response = answered.await.map_err(|error| failed(target, error))?;
        remove_hop_headers(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }
}

/// Where in its own namespace the program could mean by `target`. Servers often print `0.0.0.0` as their address.
fn own_addresses(target: &HostPattern) -> Vec<IpAddr> {
    match policy::address_of(target.host()) {
        Some(address) if address.is_loopback() || address.is_unspecified() => vec![address],
        None if policy::is_loopback(target) => policy::LOCALHOST.into(),
        _ => Vec::new(),
    }
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed.flat_map(|list| list.split(',')).map(|name| name.trim().to_lowercase()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_HEADERS) {
        headers.remove(name);
    }
}

fn explain(denied: &Denied) -> String {
    match denied {
        Denied::Missing(_) => "it is not listed under `confinement.network` in config.yaml".into(),
        other => other.to_string(),
    }
}

fn refusal(error: Error) -> Answer {
    let (status, why) = match &error {
        Error::Denied(denied) => (StatusCode::FORBIDDEN, format!("this host is denied: {}", explain(denied))),
        Error::Invalid(_) => (StatusCode::BAD_REQUEST, error.to_string()),
        Error::TimedOut { .. } => (StatusCode::GATEWAY_TIMEOUT, error.to_string()),
        _ => (StatusCode::BAD_GATEWAY, error.to_string()),
    };
    let mut response = Response::new(Either::Right(format!("Demiurge's proxy: {why}.\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}
