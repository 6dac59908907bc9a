//! `web_extract`: the text of a web page or a PDF, or a picture, fetched under the egress policy.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use demiurge_egress::{Access, Denied, Error, MOST_REDIRECTS, Request, RequestSize, Response};
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Denial, HostPattern, Name, Remedy, web_url};
use demiurge_store::{AuditEntry, Verdict};
use demiurge_surface::Risk;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::media::{self, Media};
use crate::{
    Needs, Prepared, Preview, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, html, text,
};

const NAME: &str = "web_extract";
const PAGE_BYTES: usize = 8 << 20;
const MOST_CHARS: usize = 40_000;
const MOST_SECONDS: u64 = 60;

pub(super) struct WebExtract(ToolSpec);

#[derive(Deserialize)]
struct Args {
    url: String,
    timeout_seconds: Option<u64>,
    max_chars: Option<usize>,
    #[serde(default)]
    offset: usize,
}

pub(super) fn tool() -> WebExtract {
    let parameters = json!({
        "url": {"type": "string"},
        "timeout_seconds": {"type": "integer", "minimum": 1, "default": 20},
        "max_chars": {"type": "integer", "minimum": 1, "default": 12_000},
        "offset": {"type": "integer", "minimum": 0, "description": "Characters to skip, to read on in a long page."},
    });
    let description = "Fetch an http or https URL and return its text. HTML comes as plain text with its links. It also reads PDFs and pictures.";
    let labels =
        Labels { effect: Effect::Send, recipients: vec!["url".into()], private: Some(false), ..Labels::default() };
    let spec = ToolSpec::new(NAME, description, Schema::object(parameters, &["url"])).labelled(labels);
    WebExtract(spec.needing(Capability::bare(Name::NetworkFetch)).prompting(Risk::Medium))
}

#[async_trait]
impl Tool for WebExtract {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let url = web_url(args.url.trim())
            .ok_or_else(|| ToolError::invalid("`url` must be a whole address that starts with http:// or https://."))?;
        Ok(Prepared::new(needs(&url), async move {
            cx.cancel.run_until_cancelled(extract(cx, url, args)).await.unwrap_or(Err(ToolError::Cancelled))
        }))
    }
}

fn needs(url: &Url) -> Needs {
    let origin = url.origin().ascii_serialization();
    // The person sees all of the address, since its path or query is how a conversation would leave.
    let mut needs = Needs::new(format!("Fetch a page of {origin}")).on(origin).showing(Preview::Text(url.to_string()));
    needs.footprint.host = HostPattern::of(url);
    needs
}

/// Redirects are followed here, so that each host is judged by the operator's rules before it is sent anything.
async fn fetch(cx: &ToolContext<'_>, mut url: Url, mut timeout: Duration) -> Result<Response, ToolError> {
    let whole_time = timeout;
    for _ in 0..=MOST_REDIRECTS {
        let headers = vec![("accept".into(), "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5".into())];
        let request = Request::new("GET", url.clone());
        let request = Request { headers, timeout, body_limit: PAGE_BYTES, follow_redirects: false, ..request };
        let (started, size) = (Instant::now(), request.size());
        let fetched = cx.egress.fetch(request, Access::Granted(cx.grants), &[]).await;
        audit(cx, &url, size, &fetched);
        let response = fetched.map_err(|error| match error {
            Error::Denied(Denied::Missing(needed)) => {
                ToolError::Blocked(Denial { needed, remedy: Remedy::Defaults }.to_string())
            }
            Error::Denied(denied) => ToolError::Blocked(denied.to_string()),
            Error::TimedOut { host, .. } => ToolError::failed(Error::TimedOut { host, after: whole_time }),
            error => ToolError::failed(error),
        })?;
        let Some(location) = response.header("location").filter(|_| matches!(response.status, 301..=303 | 307 | 308))
        else {
            return Ok(response);
        };
        let next = url
            .join(location)
            .map_err(|error| ToolError::failed(format!("The server's redirect is no address: {error}.")))?;
        timeout = timeout.saturating_sub(started.elapsed());
        cx.host.approve_redirect(NAME, &needs(&url), &needs(&next), json!({"url": next})).await?;
        url = next;
    }
    let host = url.host_str().unwrap_or_default().to_owned();
    Err(ToolError::failed(Error::TooManyRedirects { host, limit: MOST_REDIRECTS }))
}

/// The gate has audited the call. This is for the request that it made, of which each redirect is another.
fn audit(cx: &ToolContext<'_>, url: &Url, size: RequestSize, fetched: &Result<Response, Error>) {
    let entry =
        |verdict| AuditEntry::new(NAME, Name::NetworkFetch.as_str(), url.origin().ascii_serialization(), verdict);
    cx.host.auditor()(match fetched {
        Err(Error::Denied(denied)) => entry(Verdict::Denied).with_detail(denied.to_string()),
        _ => AuditEntry { bytes_sent: Some(size.whole), ..entry(Verdict::Allowed) },
    });
}

async fn extract(cx: &ToolContext<'_>, url: Url, args: Args) -> Result<ToolResult, ToolError> {
    let timeout = Duration::from_secs(args.timeout_seconds.unwrap_or(20).min(MOST_SECONDS));
    let response = fetch(cx, url, timeout).await?;
    let (status, url) = (response.status, response.url.clone());
    let content_type = response.header("content-type").map(str::to_ascii_lowercase);
    let data = |truncated| json!({"url": url, "status": status, "content_type": content_type, "truncated": truncated});
    let heading = if status >= 400 { format!("The server answered {status}.\n\n") } else { String::new() };
    let page = match media::Kind::of(&response.body).filter(|kind| status < 400 && *kind != media::Kind::Utf16) {
        Some(kind) => match media::read(kind, &text::excerpt(&url, 200), response.body).await? {
            Media::Picture(result) => return Ok(result.with_data(data(false))),
            Media::Text(text) => text,
        },
        None => page_text(response, content_type.as_deref(), timeout).await?,
    };

    let rest = &page[text::head(&page, args.offset).len()..];
    let limit = args.max_chars.unwrap_or(12_000).min(MOST_CHARS);
    let shown = text::head(rest, limit);
    let truncated = shown.len() < rest.len();
    let note =
        if truncated { format!("\n[The page goes on: use offset {}.]", args.offset + limit) } else { String::new() };
    let result = ToolResult::text(format!("{heading}{shown}{note}")).with_data(data(truncated));
    Ok(ToolResult { is_error: status >= 400, ..result })
}

async fn page_text(response: Response, content_type: Option<&str>, timeout: Duration) -> Result<String, ToolError> {
    let kind = content_type.and_then(|kind| kind.split(';').next()).unwrap_or("text/plain").trim();
    if !["text/", "json", "xml", "javascript", "yaml"].iter().any(|sign| kind.contains(sign)) {
        let status = response.status;
        return Err(ToolError::failed(format!(
            "The server answered {status} with {kind:.80}, which is not text, a PDF or a picture."
        )));
    }
    let page = response.into_text().await;
    if !kind.contains("html") {
        return Ok(page);
    }
    let reading = tokio::task::spawn_blocking(move || html::with_footnotes(&page, Instant::now() + timeout));
    let read = reading.await.map_err(|_| ToolError::failed("The page's HTML could not be read."))?;
    read.map_err(|error| ToolError::failed(format!("The page's HTML {error}.")))
}
