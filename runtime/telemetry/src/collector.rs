//! The way to the collector. Spans wait in a bounded queue, and a thread of the SDK's sends them in batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use demiurge_egress::{Egress, cause};
use http::HeaderMap;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Compression, ExporterBuildError, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{self, BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanProcessor};
use tokio::runtime::Handle;
use url::Url;

use crate::Settings;

/// How long an exit waits for the collector.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// The SDK's queue drops spans in silence once it is full, so its places are counted here.
pub(crate) struct Queue {
    spans: BatchSpanProcessor,
    free: Arc<AtomicUsize>,
    dropped: AtomicUsize,
}

impl Queue {
    /// Call it inside the async runtime, which makes the requests.
    pub fn start(settings: &Settings, egress: Egress) -> Result<Self, ExporterBuildError> {
        let collector = Collector {
            egress,
            runtime: Handle::current(),
            endpoint: settings.endpoint.clone(),
            headers: settings.headers.clone(),
            timeout: settings.timeout,
            is_failing: AtomicBool::new(false),
        };
        let mut exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(collector)
            .with_endpoint(settings.endpoint.as_str())
            .with_protocol(settings.protocol)
            .with_timeout(settings.timeout);
        if settings.is_compressed {
            exporter = exporter.with_compression(Compression::Gzip);
        }
        let batches = BatchConfigBuilder::default()
            .with_scheduled_delay(settings.delay)
            .with_max_queue_size(settings.queue_size)
            .with_max_export_batch_size(settings.batch_size.min(settings.queue_size));
        let free = Arc::new(AtomicUsize::new(settings.queue_size));
        let mut spans =
            BatchSpanProcessor::new(Batches { exporter: exporter.build()?, free: free.clone() }, batches.build());
        spans.set_resource(&settings.resource);
        Ok(Self { spans, free, dropped: AtomicUsize::new(0) })
    }

    /// It never waits. Losses are logged at each power of ten, so a long outage does not fill the log.
    pub fn push(&self, span: SpanData) {
        if self.free.fetch_update(Ordering::AcqRel, Ordering::Acquire, |free| free.checked_sub(1)).is_ok() {
            return self.spans.on_end(span);
        }
        let dropped = self.dropped.fetch_add(1, Ordering::Relaxed) + 1;
        if dropped == 10_usize.pow(dropped.ilog10()) {
            tracing::warn!("the collector does not keep up, so spans are dropped: {dropped} so far");
        }
    }

    pub fn finish(&self) {
        if self.spans.shutdown_with_timeout(FLUSH_TIME).is_err() {
            tracing::warn!("the last spans are lost, as the collector did not take them within {FLUSH_TIME:?}");
        }
    }
}

/// Frees the places of the spans that leave the queue.
#[derive(Debug)]
struct Batches {
    exporter: SpanExporter,
    free: Arc<AtomicUsize>,
}

impl trace::SpanExporter for Batches {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.free.fetch_add(batch.len(), Ordering::AcqRel);
        self.exporter.export(batch).await
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Sends as every other client of the process does, with the operator's proxy and certificate authorities.
#[derive(Debug)]
struct Collector {
    egress: Egress,
    runtime: Handle,
    endpoint: Url,
    headers: HeaderMap,
    timeout: Duration,
    is_failing: AtomicBool,
}

impl Collector {
    async fn post(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let request = self.egress.client()?.post(self.endpoint.clone()).timeout(self.timeout);
        let request = request.headers(head.headers).headers(self.headers.clone()).body(body);
        let answer = self.runtime.spawn(async { request.send().await }).await?.map_err(|error| cause(&error))?;
        // The status and `Retry-After` decide whether to try again. The body is not read, so its size cannot matter.
        let mut response = Response::new(Bytes::new());
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
        Ok(response)
    }

    /// Logs only the start and the end of an outage.
    fn note(&self, failure: Option<String>) {
        let collector = self.endpoint.origin().ascii_serialization();
        match (self.is_failing.swap(failure.is_some(), Ordering::Relaxed), failure) {
            (false, Some(failure)) => {
                tracing::warn!("spans are lost until the collector at {collector} takes them: {failure}")
            }
            (true, None) => tracing::info!("the collector at {collector} takes spans again"),
            _ => {}
        }
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let outcome = self.post(request).await;
        self.note(match &outcome {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        });
        outcome
    }
}
