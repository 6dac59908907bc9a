//! Bare connections under the policy, made directly or through the operator's proxy, for traffic that is passed on.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use demiurge_grants::HostPattern;
use http::{HeaderValue, Request, Response, header};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::clients::{CONNECT_TIMEOUT, Route};
use crate::exchange::{HEAD_BYTES, web_address};
use crate::policy::address_of;
use crate::{Access, Egress, Error};

/// How long one address of a name is tried before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 8;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// How a host that the policy allows is reached.
pub(crate) enum Way {
    /// At these addresses, which have been checked.
    Direct(Vec<SocketAddr>),
    Proxied {
        proxy: Url,
        authorization: Option<HeaderValue>,
    },
}

/// An open connection.
pub(crate) struct Link {
    stream: Box<dyn Stream>,
    peer: Peer,
}

enum Peer {
    Server,
    Proxy { authorization: Option<HeaderValue> },
}

impl Egress {
    /// Applies the policy to a URL's host. A name that is not allowed is not even looked up.
    pub(crate) async fn way_to(&self, url: &Url, target: &HostPattern, access: Access<'_>) -> Result<Way, Error> {
        let Route::Direct(reach) = self.route(url, target, access).await? else { return Ok(self.proxy_for(url)?) };
        let addresses = match address_of(target.host()) {
            Some(address) => vec![address],
            None => reach.lookup(&target.host().to_string()).await.map_err(|error| failed(target, error))??,
        };
        let port = target.port().unwrap_or_default();
        Ok(Way::Direct(addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect()))
    }

    pub(crate) async fn dial(&self, way: Way, target: &HostPattern) -> Result<Link, Error> {
        let (proxy, authorization) = match way {
            Way::Direct(addresses) => return Ok(Link::direct(in_time(target, first_to_answer(addresses)).await?)),
            Way::Proxied { proxy, authorization } => (proxy, authorization),
        };
        let (proxy, place) = web_address(Ok(proxy))?;
        let connecting = async { first_to_answer(tokio::net::lookup_host(place.to_string()).await?.collect()).await };
        let mut link = Link::direct(in_time(&place, connecting).await?);
        if proxy.scheme() == "https" {
            link = self.secure(link, &place).await?;
        }
        Ok(Link { peer: Peer::Proxy { authorization }, ..link })
    }

    /// Speaks TLS with `target` over `link`.
    pub(crate) async fn secure(&self, link: Link, target: &HostPattern) -> Result<Link, Error> {
        let name = match address_of(target.host()) {
            Some(address) => ServerName::from(address),
            None => ServerName::try_from(target.host().to_string()).map_err(|error| failed(target, error))?,
        };
        let (connector, stream) = (TlsConnector::from(self.tls()?), link.tunnel(target).await?);
        Ok(Link { stream: Box::new(in_time(target, connector.connect(name, stream)).await?), peer: Peer::Server })
    }
}

impl Link {
    pub(crate) fn direct(stream: TcpStream) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream: Box::new(stream), peer: Peer::Server }
    }

    pub(crate) fn ends_at_proxy(&self) -> bool {
        matches!(self.peer, Peer::Proxy { .. })
    }

    /// A stream whose other end is `target` itself.
    pub(crate) async fn tunnel(self, target: &HostPattern) -> Result<Box<dyn Stream>, Error> {
        if !self.ends_at_proxy() {
            return Ok(self.stream);
        }
        let request = Request::connect(target.to_string()).header(header::HOST, target.to_string()).body(String::new());
        let (answered, connection) = self.send(request.map_err(|error| failed(target, error))?, target).await?;
        // Dropping the set ends the connection if the proxy refuses or never answers.
        let mut driver = JoinSet::new();
        driver.spawn(connection);
        let opening = async move {
            let response = answered.await.map_err(io::Error::other)?;
            if !response.status().is_success() {
                return Err(io::Error::other(format!("the network's proxy answered {}", response.status())));
            }
            hyper::upgrade::on(response).await.map_err(io::Error::other)
        };
        Ok(Box::new(TokioIo::new(in_time(target, opening).await?)))
    }

    /// Sends one request. The response and its body arrive only while the second future runs.
    pub(crate) async fn send<B>(
        self,
        mut request: Request<B>,
        target: &HostPattern,
    ) -> Result<
        (impl Future<Output = hyper::Result<Response<Incoming>>> + use<B>, impl Future<Output = ()> + use<B>),
        Error,
    >
    where
        B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        if let Peer::Proxy { authorization: Some(authorization) } = self.peer {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, authorization);
        }
        let mut http = hyper::client::conn::http1::Builder::new();
        http.preserve_header_case(true).title_case_headers(true).max_buf_size(HEAD_BYTES);
        let (mut sender, connection) =
            http.handshake(TokioIo::new(self.stream)).await.map_err(|error| failed(target, error))?;
        let driving = async move {
            // A failure also reaches whoever waits for the response or reads its body.
            let _ = connection.with_upgrades().await;
        };
        Ok((async move { sender.send_request(request).await }, driving))
    }
}

/// One address that never answers, as on a network with broken IPv6, does not hold up the others.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = JoinSet::new();
    for (address, earlier) in addresses.into_iter().take(MOST_ADDRESSES).zip(0_u32..) {
        attempts.spawn(async move {
            tokio::time::sleep(HEAD_START * earlier).await;
            TcpStream::connect(address).await
        });
    }
    let mut outcome = Err(io::Error::other("its name has no address"));
    while outcome.is_err()
        && let Some(attempt) = attempts.join_next().await
    {
        outcome = attempt?;
    }
    outcome
}

async fn in_time<T>(target: &HostPattern, step: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    let late = |_| Error::TimedOut { host: target.to_string(), after: CONNECT_TIMEOUT };
    tokio::time::timeout(CONNECT_TIMEOUT, step).await.map_err(late)?.map_err(|error| failed(target, error))
}

pub(crate) fn failed(target: &HostPattern, cause: impl Display) -> Error {
    Error::Failed { host: target.to_string(), cause: cause.to_string() }
}
