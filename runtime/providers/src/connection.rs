//! The HTTP side of a provider: one request, its refusal if it gets one, and trying again.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::timeout;
use url::Url;

use crate::{
    Error, Failure, Progress, Refusal, Watch,
    events::{self, Event, Events},
    refusal,
};

const REFUSAL_BYTES: usize = 64 * 1024;

pub(crate) struct Connection {
    pub provider: String,
    pub client: reqwest::Client,
    /// What the API's routes are added to. It ends in no slash, unless it is a bare origin.
    pub base_url: Url,
    /// The route that asks the model.
    pub route: &'static str,
    pub headers: HeaderMap,
    pub key: Option<SecretString>,
    pub timeout: Duration,
    pub max_retries: u32,
}

impl Connection {
    /// The address of one of the API's routes, such as `/models`.
    pub fn url(&self, route: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}{route}", self.base_url.path().trim_end_matches('/')));
        url
    }

    /// The address of a route that the server has beside its `/v1`.
    pub fn native_url(&self, route: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}{route}", self.base_url.path().trim_end_matches('/').trim_end_matches("/v1")));
        url
    }

    pub async fn ask_model(&self, body: Bytes) -> Result<Events, Failure> {
        self.send(self.url(self.route), Some(body)).await
    }

    /// The JSON that a GET gives within `patience`, or a POST if there is a `body`.
    pub async fn json(&self, url: Url, body: Option<Value>, patience: Duration) -> Result<Value, Failure> {
        let exchange = async { self.send(url, body.map(|body| body.to_string().into())).await?.try_next().await };
        match timeout(patience, exchange).await.map_err(|_| Failure::TimedOut(patience))?? {
            Some(Event::Whole(value)) => Ok(value),
            _ => Err(Failure::Malformed("a stream".into())),
        }
    }

    /// Makes attempts until one succeeds, or fails in a way that waiting does not mend, or `max_retries` is reached.
    pub async fn retrying<T, F>(&self, watch: &Watch<'_>, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let failure = match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(failure) => self.cleaned(failure),
            };
            let wait = match failure {
                Failure::Refused(Refusal { retry_after: Some(wait), .. }) => wait,
                _ => backoff(attempts).min(self.timeout),
            };
            if !failure.is_transient() || attempts > self.max_retries || wait > self.timeout {
                return Err(self.error(failure, attempts));
            }
            let (provider, reason) = (&self.provider, failure.to_string());
            tracing::info!(provider, "retrying in {:.1} s: {reason}", wait.as_secs_f64());
            watch(Progress::Retrying { wait, reason: &reason });
            tokio::time::sleep(wait).await;
        }
    }

    /// The failure, in words that are fit to show.
    pub fn cleaned(&self, failure: Failure) -> Failure {
        failure.cleaned(self.key.as_ref().map(ExposeSecret::expose_secret))
    }

    pub fn error(&self, failure: Failure, attempts: u32) -> Error {
        Error::Call { provider: self.provider.clone(), failure: self.cleaned(failure), attempts }
    }

    async fn send(&self, url: Url, body: Option<Bytes>) -> Result<Events, Failure> {
        let request = match body {
            Some(body) => self.client.post(url).header(CONTENT_TYPE, "application/json").body(body),
            None => self.client.get(url),
        };
        let sent = timeout(self.timeout, request.headers(self.headers.clone()).send()).await;
        let mut response =
            sent.map_err(|_| Failure::TimedOut(self.timeout))?.map_err(|error| Failure::Unreachable {
                origin: self.base_url.origin().ascii_serialization(),
                cause: demiurge_egress::cause(&error),
            })?;
        let status = response.status();
        if status.is_success() {
            return events::read(response.bytes_stream().boxed(), self.timeout).await;
        }
        let mut body = Vec::new();
        while body.len() < REFUSAL_BYTES
            && let Ok(Ok(Some(chunk))) = timeout(self.timeout, response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        let reason = match serde_json::from_slice(&body) {
            Ok(value) => refusal::reason(&value),
            Err(_) if body.trim_ascii().is_empty() => status.canonical_reason().unwrap_or("no reason given").into(),
            Err(_) => String::from_utf8_lossy(&body).into_owned(),
        };
        let mut refusal = Refusal::new(status.as_u16(), reason);
        refusal.retry_after = retry_after(response.headers());
        Err(Failure::Refused(refusal))
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds = |text: &str, scale: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * scale).ok();
    text("retry-after-ms").and_then(|millis| seconds(millis, 0.001)).or_else(|| {
        let value = text(RETRY_AFTER.as_str())?;
        let date =
            || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
        seconds(value, 1.0).or_else(date)
    })
}

/// Doubles from a quarter of a second, with jitter so that conversations which failed together do not return together.
fn backoff(attempts: u32) -> Duration {
    Duration::from_millis(125 << attempts.min(8)).mul_f64(rand::random_range(1.0..1.25))
}
