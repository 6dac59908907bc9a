//! Calls to a service's HTTP API: bounded answers, and what each status means for a retry.

use std::time::{Duration, SystemTime};

use demiurge_agent::Artifact;
use demiurge_egress::BODY_LIMIT;
use reqwest::header::HeaderMap;
use reqwest::multipart::Part;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::channel::{ChannelError, artifact_bytes};

const TIMEOUT: Duration = Duration::from_secs(120);
/// For a call that fetches an optional detail of a message. It is short because the turn waits for it.
pub const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Sends a request and reads its JSON answer.
pub async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, ChannelError> {
    serde_json::from_slice(&bytes(request).await?)
        .map_err(|error| ChannelError::Failed(format!("the service's answer is not what it documents: {error}")))
}

pub async fn bytes(request: RequestBuilder) -> Result<Vec<u8>, ChannelError> {
    content(send(request).await?).await
}

/// Sends a request, with a time limit unless it has its own.
pub async fn send(request: RequestBuilder) -> Result<Response, ChannelError> {
    let (client, request) = request.build_split();
    let mut request = request?;
    request.timeout_mut().get_or_insert(TIMEOUT);
    Ok(client.execute(request).await?)
}

pub async fn content(response: Response) -> Result<Vec<u8>, ChannelError> {
    let (status, headers) = (response.status(), response.headers().clone());
    let body = read(response).await?;
    if status.is_success() { Ok(body) } else { Err(refusal(status, &headers, &body)) }
}

async fn read(mut response: Response) -> Result<Vec<u8>, ChannelError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > BODY_LIMIT {
            return Err(ChannelError::Refused(format!("it is past the limit of {} MiB", BODY_LIMIT >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// What an answer that is not a success means. A 401 is retried, since the operator can mend the token.
pub fn refusal(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ChannelError {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let reason = ["description", "error", "message"].into_iter().find_map(|field| body[field].as_str());
    let reason: String = reason.unwrap_or_default().chars().filter(|c| !c.is_control()).take(200).collect();
    let said = format!("the service answered {status} {reason}").trim_end().to_owned();
    match status.as_u16() {
        429 | 503 => pause(headers, &body).map_or(ChannelError::Failed(said), ChannelError::Throttled),
        401 | 408 | 409 | 425 | 500.. => ChannelError::Failed(said),
        _ => ChannelError::Refused(said),
    }
}

/// The wait that a service asks for: in the standard header, Mattermost's header, or Telegram's or Matrix's body.
fn pause(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let header = ["retry-after", "x-ratelimit-reset"].into_iter().find_map(|name| headers.get(name)?.to_str().ok());
    let from_header = header.and_then(|value| match value.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    });
    let pause = from_header
        .or_else(|| body["parameters"]["retry_after"].as_u64().map(Duration::from_secs))
        .or_else(|| body["retry_after_ms"].as_u64().map(Duration::from_millis))?;
    Some(pause.clamp(Duration::from_millis(100), LONGEST_PAUSE))
}

/// An artifact as a field of a multipart form.
pub async fn file_part(artifact: &Artifact) -> Result<Part, ChannelError> {
    let part = Part::bytes(artifact_bytes(artifact).await?).file_name(artifact.filename.clone());
    part.mime_str(media_type(artifact)).map_err(|_| ChannelError::Refused("its media type is malformed".into()))
}

/// The media type that a slot gave, if it is fit for a header.
pub fn media_type(artifact: &Artifact) -> &str {
    let is_token =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    let essence = artifact.media_type.split(';').next().unwrap_or_default().trim();
    match essence.split_once('/') {
        Some((kind, subtype)) if is_token(kind) && is_token(subtype) => essence,
        _ => "application/octet-stream",
    }
}

/// `base` with more segments, each escaped so that an id cannot change the path.
pub fn join<'a>(base: &url::Url, segments: impl IntoIterator<Item = &'a str>) -> url::Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
