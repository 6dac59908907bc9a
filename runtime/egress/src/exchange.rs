//! One request under the policy: its redirects, its time and the size of its body.

use std::time::Duration;

use bytes::Bytes;
use demiurge_grants::HostPattern;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use url::Url;

use crate::{
    Access, BODY_LIMIT, Denied, Egress, Error, LentSecret, cause,
    error::sources,
    placeholder::{Loan, Scrubber},
    policy::as_written,
};

pub const MOST_REDIRECTS: usize = 10;
/// More than servers take. It also bounds how far swapping placeholders for long secrets can grow a request.
pub(crate) const HEAD_BYTES: usize = 64 << 10;

/// The client writes these itself. A caller's `Host` could take a secret to another site at the same address, and its
/// `Accept-Encoding` could bring an echo of one back in a form that cannot be scrubbed.
const CLIENT_HEADERS: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    /// For the whole exchange, redirects and body included.
    pub timeout: Duration,
    /// For each wait on the server, which is what `timeout` means to Python's clients.
    pub idle_timeout: Option<Duration>,
    pub follow_redirects: bool,
    /// The most bytes in the body of the request, and in that of the response.
    pub body_limit: usize,
}

impl Request {
    /// No headers or body, two minutes, and redirects followed.
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            method: method.into(),
            url: url.into(),
            headers: Vec::new(),
            body: Bytes::new(),
            timeout: Duration::from_secs(120),
            idle_timeout: None,
            follow_redirects: true,
            body_limit: BODY_LIMIT,
        }
    }

    pub fn size(&self) -> RequestSize {
        RequestSize::of(&self.url, &self.headers, &self.body)
    }
}

/// The bytes that the caller put in a request, without those that any client adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestSize {
    /// Its address, headers and body.
    pub whole: u64,
    pub body: u64,
}

impl RequestSize {
    fn of(url: &str, headers: &[(String, String)], body: &[u8]) -> Self {
        let head: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        Self { whole: (url.len() + head + body.len()) as u64, body: body.len() as u64 }
    }
}

/// A response of any status, decompressed, with the caller's secrets replaced by their placeholders.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub reason: String,
    /// With names in lower case. `content-length` is that of `body`.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Where the last redirect led.
    pub url: String,
    /// What was sent there, if there was a redirect.
    pub sent_again: Option<RequestSize>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The body, decoded by the charset of its content type, or else as UTF-8.
    pub async fn into_text(self) -> String {
        let content_type = self.header("content-type").and_then(|value| HeaderValue::try_from(value).ok());
        let mut response = http::Response::new(self.body);
        response.headers_mut().extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
        reqwest::Response::from(response).text().await.expect("a body in memory can be read")
    }
}

impl Egress {
    /// Sends a request, with the placeholders of `secrets` swapped where they may be, and reads the whole response.
    pub async fn fetch(&self, request: Request, access: Access<'_>, secrets: &[LentSecret]) -> Result<Response, Error> {
        self.fetch_within(request, access, secrets, &mut |_| true).await
    }

    /// As [`Egress::fetch`], but asks `has_room` before the body grows to a number of bytes. If it has not, the
    /// response is too large.
    pub async fn fetch_within(
        &self,
        request: Request,
        access: Access<'_>,
        secrets: &[LentSecret],
        has_room: &mut (dyn FnMut(usize) -> bool + Send),
    ) -> Result<Response, Error> {
        let mut hop = Hop::first(&request)?;
        let mut loan = Loan::new(secrets);
        let exchange = async {
            let response = self.follow(&mut hop, &request, access, &mut loan).await?;
            hop.read(response, &request, &loan.scrubber()?, has_room).await
        };
        tokio::time::timeout(request.timeout, exchange).await.unwrap_or_else(|_| Err(hop.timed_out(request.timeout)))
    }

    /// Sends a request and returns at the response's head, for a caller that reads the body and bounds it itself.
    pub async fn open(&self, request: Request, access: Access<'_>) -> Result<reqwest::Response, Error> {
        let (mut hop, mut loan) = (Hop::first(&request)?, Loan::new(&[]));
        let opened = tokio::time::timeout(request.timeout, self.follow(&mut hop, &request, access, &mut loan)).await;
        opened.unwrap_or_else(|_| Err(hop.timed_out(request.timeout)))
    }

    async fn follow(
        &self,
        hop: &mut Hop,
        request: &Request,
        access: Access<'_>,
        loan: &mut Loan<'_>,
    ) -> Result<reqwest::Response, Error> {
        for _ in 0..=MOST_REDIRECTS {
            let client = self.admit(&hop.url, &hop.target, access).await?;
            let (url, headers) = loan.swap(&hop.url, &hop.target, &hop.headers, &hop.body)?;
            let mut sending = client.request(hop.method.clone(), url).headers(header_map(headers)?);
            if !hop.body.is_empty() || matches!(hop.method, Method::POST | Method::PUT | Method::PATCH) {
                sending = sending.header(header::CONTENT_LENGTH, hop.body.len()).body(hop.body.clone());
            }
            let response = hop.wait(request, sending.send()).await?;
            let redirects = request.follow_redirects && matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(header::LOCATION).filter(|_| redirects) else {
                return Ok(response);
            };
            // A secret that the server put in the address becomes a placeholder again, and so goes to no other host.
            hop.redirect(response.status(), &loan.scrubber()?.text(location.as_bytes())?)?;
        }
        Err(Error::TooManyRedirects { host: hop.target.host().to_string(), limit: MOST_REDIRECTS })
    }
}

/// The request as the caller knows it, with placeholders, at one step of its redirects.
struct Hop {
    method: Method,
    url: Url,
    target: HostPattern,
    headers: Vec<(String, String)>,
    body: Bytes,
    is_redirected: bool,
}

impl Hop {
    fn first(request: &Request) -> Result<Self, Error> {
        let method = Method::from_bytes(request.method.to_ascii_uppercase().as_bytes()).ok();
        let method = method.filter(|method| !matches!(*method, Method::CONNECT | Method::TRACE));
        let method = method
            .ok_or_else(|| Error::Invalid(format!("`{:.32}` is not a method that can be sent", request.method)))?;
        if request.body.len() > request.body_limit {
            return Err(Error::TooLarge { what: "request", limit: request.body_limit });
        }
        let header_bytes: usize = request.headers.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
        if request.url.len() + header_bytes > HEAD_BYTES {
            return Err(Error::Invalid(format!("the URL and headers are over the limit of {} KiB", HEAD_BYTES >> 10)));
        }
        let (url, target) = web_address(Url::parse(request.url.trim()))?;
        let headers = request.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
        let headers = headers.filter(|(name, _)| !CLIENT_HEADERS.contains(&name.as_str())).collect();
        Ok(Self { method, url, target, headers, body: request.body.clone(), is_redirected: false })
    }

    /// Changes the request as a browser would.
    fn redirect(&mut self, status: StatusCode, location: &str) -> Result<(), Error> {
        let (url, target) = web_address(self.url.join(location))?;
        if url.origin() != self.url.origin() {
            self.headers.retain(|(name, _)| !matches!(name.as_str(), "authorization" | "cookie"));
        }
        if matches!((status.as_u16(), &self.method), (301 | 302, &Method::POST) | (303, _))
            && self.method != Method::HEAD
        {
            (self.method, self.body) = (Method::GET, Bytes::new());
            self.headers.retain(|(name, _)| !name.starts_with("content-"));
        }
        (self.url, self.target, self.is_redirected) = (url, target, true);
        Ok(())
    }

    async fn read(
        &self,
        mut response: reqwest::Response,
        request: &Request,
        scrubber: &Scrubber,
        has_room: &mut (dyn FnMut(usize) -> bool + Send),
    ) -> Result<Response, Error> {
        let limit = request.body_limit;
        let too_large = Error::TooLarge { what: "response", limit };
        let mut fits = |bytes: usize| bytes <= limit && has_room(bytes);
        // Claimed at once, so that of many large responses some arrive whole, and not all of them in part.
        let announced = usize::try_from(response.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
        if !fits(announced) {
            return Err(too_large);
        }
        let mut body = Vec::with_capacity(announced);
        while let Some(chunk) = self.wait(request, response.chunk()).await? {
            if !fits(body.len() + chunk.len()) {
                return Err(too_large);
            }
            body.extend_from_slice(&chunk);
        }
        let encoded = response.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
        if encoded && !body.is_empty() && scrubber.is_needed() {
            return Err(self.failed(
                "its response is in an encoding that was not asked for, so secrets cannot be scrubbed from it".into(),
            ));
        }
        let body = scrubber.bytes(body, limit)?;
        let mut headers = Vec::with_capacity(response.headers().len() + 1);
        let has_body = self.method != Method::HEAD;
        for (name, value) in response.headers() {
            if name != header::TRANSFER_ENCODING && !(has_body && name == header::CONTENT_LENGTH) {
                headers.push((scrubber.text(name.as_ref())?, scrubber.text(value.as_bytes())?));
            }
        }
        headers.extend(has_body.then(|| ("content-length".into(), body.len().to_string())));
        let (status, reason) = (response.status().as_u16(), response.status().canonical_reason().unwrap_or_default());
        let sent_again = self.is_redirected.then(|| RequestSize::of(self.url.as_str(), &self.headers, &self.body));
        Ok(Response { status, reason: reason.into(), headers, body, url: self.url.to_string(), sent_again })
    }

    async fn wait<T>(&self, request: &Request, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Error> {
        let outcome = match request.idle_timeout {
            Some(patience) => tokio::time::timeout(patience, step).await.map_err(|_| self.timed_out(patience))?,
            None => step.await,
        };
        outcome.map_err(|error| match sources(&error).find_map(|source| source.downcast_ref::<Denied>()) {
            Some(denied) => denied.clone().into(),
            None => self.failed(cause(&error)),
        })
    }

    fn failed(&self, cause: String) -> Error {
        Error::Failed { host: as_written(&self.url, &self.target).to_string(), cause }
    }

    fn timed_out(&self, after: Duration) -> Error {
        Error::TimedOut { host: as_written(&self.url, &self.target).to_string(), after }
    }
}

pub(crate) fn web_address(url: Result<Url, url::ParseError>) -> Result<(Url, HostPattern), Error> {
    let url = url
        .map_err(|error| Error::Invalid(format!("the URL cannot be read ({error}); write it as https://host/path")))?;
    let target = HostPattern::of(&url).filter(|_| matches!(url.scheme(), "http" | "https"));
    let target = target.ok_or_else(|| {
        Error::Invalid(format!("only http and https URLs can be fetched, not `{:.32}`", url.scheme()))
    })?;
    Ok((url, target))
}

fn header_map(headers: Vec<(String, String)>) -> Result<HeaderMap, Error> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let invalid =
            |fault: &str| Error::Invalid(format!("the header `{:.64}` {fault}", name.escape_debug().to_string()));
        let key = HeaderName::try_from(&name).map_err(|_| invalid("has a name that cannot be sent"))?;
        let value =
            HeaderValue::try_from(value.trim()).map_err(|_| invalid("holds a line break or a control character"))?;
        map.try_append(key, value).map_err(|_| invalid("is one more than a request can hold"))?;
    }
    Ok(map)
}
