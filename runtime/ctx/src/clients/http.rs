//! A guest's HTTP, under the one egress policy.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use demiurge_egress::{Access, Denied, Error, Request, RequestSize, Response, placeholder};
use demiurge_grants::{Capability, HostPattern, Name};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::http as wit;
use demiurge_sandbox::wit::types::{Refusal, RefusalKind};
use demiurge_surface::policy::cite_limit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::error::HostError;
use crate::guest::Guest;
use crate::script::{Script, double};
use crate::secrets;
use crate::view::{Row, View, row};

/// The call's own time limit ends a request long before this.
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn rows<H: HttpHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, http, Http).granted_by(Name::NetworkFetch)]
}

pub trait HttpHost: Send + Sync + 'static {
    /// An answer to give in place of the network's, to a request that the grants allow.
    fn answer_http(&self, _request: &HttpRequest) -> Option<Result<HttpResponse, HostError>> {
        None
    }
}

/// A guest's request, with any placeholders still in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl<H: HttpHost + ?Sized> wit::Host for View<'_, H> {
    async fn start(&mut self, sent: wit::Request) -> Answer<u32> {
        let wit::Request { method, url, headers, body, timeout_milliseconds, follow_redirects } = sent;
        let guest = self.guest.clone();
        let sent = HttpRequest { method, url, headers, body };
        let scripted = self.host()?.answer_http(&sent);
        let request = Request {
            headers: sent.headers,
            body: sent.body.into(),
            timeout: LONGEST,
            idle_timeout: timeout_milliseconds.map(|milliseconds| Duration::from_millis(milliseconds.into())),
            follow_redirects,
            body_limit: guest.services.limits.http_body.bytes(),
            ..Request::new(sent.method, sent.url)
        };
        let size = request.size();
        admit(&guest, &request, Some(size))?;
        let mut arriving = self.instance.operations.reservation();
        self.start_operation(size.whole as usize, |response: &wit::Response| response.body.len(), async move {
            let first = request.url.clone();
            let Response { status, reason, headers, body, url, sent_again } = match scripted.transpose()? {
                Some(HttpResponse { status, headers, body }) => {
                    Response { status, reason: String::new(), headers, body, url: first, sent_again: None }
                }
                None => {
                    let access = Access::Granted(guest.component.grants());
                    let mut exceeded = None;
                    let mut has_room =
                        |bytes: usize| arriving.grow_to(bytes).map_err(|limit| exceeded = Some(limit)).is_ok();
                    let response =
                        guest.services.egress.fetch_within(request, access, &guest.lent, &mut has_room).await;
                    if let Some(limit) = exceeded {
                        return Err(limit.into());
                    }
                    response.map_err(|error| refusal(&guest, &first, error))?
                }
            };
            if sent_again.is_some() {
                note_host(&guest, &url, sent_again);
            }
            Ok(wit::Response { status, reason, url, headers, body })
        })
    }

    async fn finish(&mut self, operation: u32) -> Answer<wit::Response> {
        self.instance.finish(operation).await
    }
}

/// Whether the grants allow a request to this address, as far as its text shows.
pub(super) fn may_reach(guest: &Guest, address: &str) -> bool {
    guest.services.egress.check(&Request::new("GET", address), Access::Granted(guest.component.grants()), &[]).is_ok()
}

/// Whoever gets an artifact by its address fetches it, so sending one is as good as a request.
pub(super) fn address_for_receiver(guest: &Guest, address: &str) -> Answer<String> {
    admit(guest, &Request::new("GET", address), None)?;
    Url::parse(address.trim()).map(String::from).map_err(|error| RefusalKind::Invalid.because(error))
}

/// A query or a password can hold a secret, so neither goes to the audit.
pub(super) fn without_query(address: &str) -> String {
    Url::parse(address.trim())
        .map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path()))
        .unwrap_or_default()
}

/// Notes the request before it is sent, since the guest may never wait for its end.
fn admit(guest: &Guest, request: &Request, sent: Option<RequestSize>) -> Answer<()> {
    let checked = guest.services.egress.check(request, Access::Granted(guest.component.grants()), &guest.lent);
    checked.map_err(|error| refusal(guest, &request.url, error))?;
    let Some(host) = note_host(guest, &request.url, sent) else { return Ok(()) };
    for secret in &guest.lent {
        let held = placeholder(&secret.name);
        // Basic credentials are encoded, so any of the secrets that are lent to this host may be in them.
        let carries = |(name, value): &(String, String)| {
            value.contains(&held) || (name.eq_ignore_ascii_case("authorization") && value.starts_with("Basic "))
        };
        let is_lent = secret.hosts.iter().any(|lent| lent.covers(&host));
        if is_lent && (request.url.contains(&held) || request.headers.iter().any(carries)) {
            guest.used(Capability::secret_use(&secret.name, host.clone()), &secret.name);
        }
    }
    Ok(())
}

/// Gives the host as a grant would name it.
fn note_host(guest: &Guest, address: &str, sent: Option<RequestSize>) -> Option<HostPattern> {
    let url = Url::parse(address.trim()).ok()?;
    let exact = HostPattern::of(&url)?;
    let grants = guest.component.grants();
    let named_by_port = grants.allows(&Capability::fetch(exact.clone()))
        && !grants.allows(&Capability::fetch(exact.clone().any_port()));
    let host = if url.port().is_some() || named_by_port { exact } else { exact.any_port() };
    guest.used_to_send(Capability::fetch(host.clone()), &without_query(address), sent);
    Some(host)
}

fn refusal(guest: &Guest, address: &str, error: Error) -> Refusal {
    match error {
        Error::Denied(Denied::Banned(denial)) => {
            guest.deny(Some(denial.needed.clone()), &without_query(address), denial.to_string())
        }
        Error::Denied(Denied::Missing(needed)) => {
            match secrets::unset(&guest.component, &guest.lent, &needed).map(secrets::not_set) {
                Some(message) => guest.deny(Some(needed), &without_query(address), message),
                None => guest.lacks(needed, &without_query(address)),
            }
        }
        Error::Denied(denied) => {
            let is_secret = matches!(denied, Denied::SecretInTheClear { .. } | Denied::SecretMisplaced { .. });
            let name = if is_secret { Name::SecretUse } else { Name::NetworkFetch };
            guest.deny(Some(Capability::bare(name)), &without_query(address), denied.to_string())
        }
        Error::Invalid(_) => RefusalKind::Invalid.because(error),
        Error::TooLarge { .. } => RefusalKind::Io.because(format!("{error} ({})", cite_limit("http_body"))),
        Error::TimedOut { .. } => RefusalKind::TimedOut.because(error),
        _ => RefusalKind::Io.because(error),
    }
}

double! {
    given {
        /// Answers to HTTP requests. Several for one address are given in turn, and the last one again.
        http: Vec<Exchange>,
    }
    noted {
        requests: Vec<SentRequest>,
        /// Which of the answers have been given.
        #[serde(skip)]
        answered: HashSet<usize>,
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// How the request's URL starts.
    pub url: String,
    /// Any, unless it is given.
    #[serde(default)]
    pub method: Option<String>,
    /// 200 unless it is given.
    #[serde(default)]
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub body: String,
    /// A body to send as JSON.
    #[serde(default)]
    pub json: Option<Value>,
}

#[derive(Debug, Serialize)]
pub struct SentRequest {
    pub method: String,
    pub url: String,
    /// By names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The body's value, if it is JSON.
    pub json: Option<Value>,
}

impl Script {
    fn exchange(&self, request: &HttpRequest) -> Option<&Exchange> {
        let fitting = self.given.http.http.iter().enumerate().filter(|(_, exchange)| {
            normal(&request.url).starts_with(&normal(&exchange.url))
                && exchange.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&request.method))
        });
        let answered = &mut self.noted.lock().http.answered;
        let (index, exchange) =
            fitting.clone().find(|(index, _)| !answered.contains(index)).or(fitting.clone().next_back())?;
        answered.insert(index);
        Some(exchange)
    }
}

/// One spelling for each address, since some clients write out the default port.
fn normal(address: &str) -> String {
    Url::parse(address).map_or_else(|_| address.to_owned(), String::from)
}

impl HttpHost for Script {
    fn answer_http(&self, request: &HttpRequest) -> Option<Result<HttpResponse, HostError>> {
        self.noted.lock().http.requests.push(SentRequest {
            method: request.method.clone(),
            url: normal(&request.url),
            headers: request.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect(),
            body: String::from_utf8_lossy(&request.body).into_owned(),
            json: serde_json::from_slice(&request.body).ok(),
        });
        let Some(exchange) = self.exchange(request) else {
            let what = format!("{} {}", request.method, normal(&request.url));
            return (!self.is_online).then(|| Err(HostError::Failed(self.unscripted(what, "http"))));
        };
        let mut headers: Vec<_> = exchange.headers.clone().into_iter().collect();
        if exchange.json.is_some() && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            headers.push(("content-type".into(), "application/json".into()));
        }
        let body = exchange.json.as_ref().map_or_else(|| exchange.body.clone(), Value::to_string).into_bytes();
        Some(Ok(HttpResponse { status: exchange.status.unwrap_or(200), headers, body }))
    }
}
