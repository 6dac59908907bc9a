//! The process's HTTP clients, each made when it is first needed, and the proxy that they go through.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use demiurge_grants::HostPattern;
use demiurge_surface::{Env, config::Network};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, redirect};
use rustls::ClientConfig;
use url::{Host, Url};

use crate::{
    Access, Denied, Error, SetupError, cause,
    dial::Way,
    exchange::{MOST_REDIRECTS, web_address},
    policy::{self, Reach},
    tls,
};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_CONNECTIONS_PER_HOST: usize = 64;

/// The way out to the network. Making one costs nothing, and clones share their connections.
#[derive(Clone, Default)]
pub struct Egress(Arc<Shared>);

type Lazy<T> = OnceLock<Result<T, SetupError>>;

#[derive(Default)]
struct Shared {
    private_hosts: Vec<HostPattern>,
    ca_file: Option<PathBuf>,
    proxies: Option<Proxies>,
    tls: Lazy<Arc<ClientConfig>>,
    plain: Lazy<Client>,
    public: Lazy<Client>,
    private: Lazy<Client>,
}

pub(crate) enum Route {
    Direct(Reach),
    Proxied,
}

struct Proxies {
    http: Option<String>,
    https: Option<String>,
    bypassed: String,
    matcher: Matcher,
}

impl Egress {
    pub fn new(network: &Network, env: &Env) -> Self {
        let private_hosts = network.private_hosts.iter().filter_map(|host| HostPattern::parse(host.trim()).ok());
        Self(Arc::new(Shared {
            private_hosts: private_hosts.collect(),
            ca_file: network.ca_file.clone(),
            proxies: Proxies::new(network, env),
            ..Shared::default()
        }))
    }

    /// The shared client for services that the operator configured, such as a provider or a channel's API. It is not
    /// under the policy, and follows no redirect, since its requests carry credentials.
    pub fn client(&self) -> Result<Client, SetupError> {
        self.0.plain.get_or_init(|| build(self.proxied(self.builder(true)?)?)).clone()
    }

    /// A client like [`Self::client`] that speaks only HTTP/1.1, as an upgrade to a WebSocket needs.
    pub fn http1_client(&self) -> Result<Client, SetupError> {
        build(self.proxied(self.builder(false)?)?.http1_only())
    }

    /// The TLS settings of all clients, for other protocols than HTTP.
    pub fn tls(&self) -> Result<Arc<ClientConfig>, SetupError> {
        self.0.tls.get_or_init(|| tls::config(self.0.ca_file.as_deref()).map(Arc::new)).clone()
    }

    /// A client of its own for one URL's origin, under the policy, for a library that makes the requests itself.
    /// It follows only the redirects that keep the origin, the method and the body. Send it to no other origin.
    pub async fn client_for(&self, url: &Url, access: Access<'_>) -> Result<Client, Error> {
        let (url, target) = web_address(Ok(url.clone()))?;
        let builder = match self.route(&url, &target, access).await? {
            Route::Proxied => self.proxied(self.builder(true)?)?,
            Route::Direct(reach) => self.builder(true)?.dns_resolver(reach),
        };
        let within_origin = redirect::Policy::custom(move |attempt| {
            let keeps_all = matches!(attempt.status().as_u16(), 307 | 308) && attempt.url().origin() == url.origin();
            if keeps_all && attempt.previous().len() <= MOST_REDIRECTS { attempt.follow() } else { attempt.stop() }
        });
        Ok(build(builder.redirect(within_origin))?)
    }

    /// What the policy says of a request from its text alone, with no lookup and no connection.
    pub fn check(
        &self,
        request: &crate::Request,
        access: Access<'_>,
        secrets: &[crate::LentSecret],
    ) -> Result<(), Error> {
        let (url, target) = web_address(Url::parse(request.url.trim()))?;
        policy::admit(&url, &target, access, &self.0.private_hosts)?;
        crate::placeholder::Loan::new(secrets).swap(&url, &target, &request.headers, &request.body)?;
        Ok(())
    }

    /// Applies the policy to a URL, and gives the shared client that keeps to it.
    pub(crate) async fn admit(&self, url: &Url, target: &HostPattern, access: Access<'_>) -> Result<Client, Error> {
        let Route::Direct(reach) = self.route(url, target, access).await? else { return Ok(self.client()?) };
        let pool = if reach == Reach::Public { &self.0.public } else { &self.0.private };
        Ok(pool.get_or_init(|| build(self.builder(true)?.dns_resolver(reach))).clone()?)
    }

    pub(crate) async fn route(&self, url: &Url, target: &HostPattern, access: Access<'_>) -> Result<Route, Denied> {
        let reach = policy::admit(url, target, access, &self.0.private_hosts)?;
        if policy::is_loopback(target) || !self.0.proxies.as_ref().is_some_and(|proxies| proxies.take(url)) {
            return Ok(Route::Direct(reach));
        }
        // The proxy does its own lookup. A name that does not resolve here is left to it, as networks that need a
        // proxy often have no public DNS.
        if let Some(Host::Domain(name)) = url.host()
            && let Ok(checked) = reach.lookup(name).await
        {
            checked?;
        }
        Ok(Route::Proxied)
    }

    /// The operator's proxy, for a URL that is routed through it.
    pub(crate) fn proxy_for(&self, url: &Url) -> Result<Way, SetupError> {
        let proxies = self.0.proxies.as_ref().ok_or_else(unusable_proxy)?;
        let address = if url.scheme() == "https" { &proxies.https } else { &proxies.http };
        let matcher = Matcher::builder().all(address.clone().unwrap_or_default()).build();
        let found = matcher.intercept(&http::Uri::from_static("http://any")).ok_or_else(unusable_proxy)?;
        let proxy = web_address(Url::parse(&found.uri().to_string())).map_err(|_| unusable_proxy())?.0;
        Ok(Way::Proxied { proxy, authorization: found.basic_auth().cloned() })
    }

    fn builder(&self, http2: bool) -> Result<ClientBuilder, SetupError> {
        let mut tls = ClientConfig::clone(&*self.tls()?);
        tls.alpn_protocols = http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
        Ok(Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("demiurge/", env!("CARGO_PKG_VERSION")))
            .http1_title_case_headers()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS_PER_HOST))
    }

    fn proxied(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, SetupError> {
        let Some(Proxies { http, https, bypassed, .. }) = &self.0.proxies else { return Ok(builder) };
        let speaks_http = |address: &&String| {
            address.split_once("://").is_none_or(|(scheme, _)| matches!(&*scheme.to_lowercase(), "http" | "https"))
        };
        for (address, secure) in [(http, false), (https, true)] {
            let Some(address) = address else { continue };
            let address = Some(address).filter(speaks_http).ok_or_else(unusable_proxy)?;
            let proxy = if secure { Proxy::https(address) } else { Proxy::http(address) };
            builder = builder.proxy(proxy.map_err(|_| unusable_proxy())?.no_proxy(NoProxy::from_string(bypassed)));
        }
        Ok(builder)
    }
}

/// The address is not quoted, as it may hold a password.
fn unusable_proxy() -> SetupError {
    SetupError("the proxy (`network.proxy`, or HTTPS_PROXY and its kin) is not an http or https address".into())
}

fn build(builder: ClientBuilder) -> Result<Client, SetupError> {
    builder.build().map_err(|error| SetupError(format!("cannot make an HTTP client: {}", cause(&error))))
}

impl Proxies {
    fn new(network: &Network, env: &Env) -> Option<Self> {
        let variable = |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase())).map(str::trim);
        // ALL_PROXY often names a SOCKS proxy for other programs.
        let for_all = || variable("all_proxy").filter(|address| !address.starts_with("socks"));
        let address = |name| network.proxy.as_deref().or_else(|| variable(name)).or_else(for_all).map(str::to_owned);
        let (http, https) = (address("http_proxy"), address("https_proxy"));
        let bypassed = network.no_proxy.iter().map(String::as_str).chain(variable("no_proxy"));
        let bypassed: Vec<_> = bypassed.flat_map(|list| list.split(',')).map(str::trim).collect();
        if (http.is_none() && https.is_none()) || bypassed.contains(&"*") {
            return None;
        }
        let bypassed = [&bypassed[..], &["localhost", "127.0.0.0/8", "::1"]].concat().join(",");
        // Only asked whether a URL goes to a proxy. It is given a sound address, as it would ignore a faulty one and
        // so let the request go around the proxy.
        let stand_in = |address: &Option<String>| if address.is_some() { "http://proxy" } else { "" };
        let matcher = Matcher::builder().http(stand_in(&http)).https(stand_in(&https)).no(&bypassed).build();
        Some(Self { http, https, bypassed, matcher })
    }

    fn take(&self, url: &Url) -> bool {
        url.origin().ascii_serialization().parse().is_ok_and(|origin| self.matcher.intercept(&origin).is_some())
    }
}

impl fmt::Debug for Egress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Egress").finish_non_exhaustive()
    }
}
