//! What a request's headers show about its caller: a token, and whether it may be a web page.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Refusal;

/// The names by which a listener is reached, and the web pages that may call it.
pub struct Site<'a> {
    /// Besides `localhost` and IP addresses, with the setting that adds one.
    pub hosts: (&'a [String], &'a str),
    /// Such as `https://chat.example.com`, with the setting that adds one.
    pub origins: (&'a [String], &'a str),
}

impl Site<'_> {
    /// Has `route` answer a request that is admitted, and lets a page whose origin is allowed read that answer.
    pub async fn answer<F>(&self, request: Request, route: impl FnOnce(Request) -> F) -> Result<Response, Refusal>
    where
        F: Future<Output = Response>,
    {
        self.admit(request.headers())?;
        let Some(origin) = request.headers().get("origin").cloned() else { return Ok(route(request).await) };
        let is_preflight = request.method() == Method::OPTIONS;
        let mut response = if is_preflight { preflight(request.headers()) } else { route(request).await };
        let headers = response.headers_mut();
        headers.insert("access-control-allow-origin", origin);
        headers.insert("access-control-expose-headers", HeaderValue::from_static("*"));
        headers.insert("vary", HeaderValue::from_static("origin"));
        Ok(response)
    }

    /// A page on another site sends `Origin`. One that has pointed its own name at this machine may send none, but
    /// that name is then its `Host`, which an IP address can never be.
    fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let forbidden = |name: &str, setting: &str| {
            let value = header(headers, name).unwrap_or_default();
            Refusal(StatusCode::FORBIDDEN, format!("the {name} {value:?} is not allowed; add it to {setting}"))
        };
        if !header(headers, "host").is_some_and(|host| self.is_known_as(host)) {
            return Err(forbidden("Host", self.hosts.1));
        }
        if headers.contains_key("origin") && self.allowed_origin(headers).is_none() {
            return Err(forbidden("Origin", self.origins.1));
        }
        Ok(())
    }

    /// The request's `Origin`, if that page may call.
    fn allowed_origin<'h>(&self, headers: &'h HeaderMap) -> Option<&'h str> {
        let is_listed = |origin: &&str| {
            self.origins.0.iter().any(|allowed| allowed.trim().trim_end_matches('/').eq_ignore_ascii_case(origin))
        };
        header(headers, "origin").filter(is_listed)
    }

    fn is_known_as(&self, host: &str) -> bool {
        let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
        let name = authority.host().trim_end_matches('.');
        let mut known = self.hosts.0.iter().map(|known| known.trim()).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || known.any(|known| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(host))
    }
}

/// Tells a browser that a page, whose origin is allowed, may send its token.
fn preflight(headers: &HeaderMap) -> Response {
    let asked = header(headers, "access-control-request-headers").unwrap_or("authorization");
    let allowed = [
        ("access-control-allow-methods", "GET, POST, DELETE"),
        ("access-control-allow-headers", asked),
        ("access-control-allow-private-network", "true"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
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
