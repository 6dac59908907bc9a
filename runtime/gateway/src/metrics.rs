//! The metrics route. It needs no token, so it is served only where the operator asks, and never on a channel's port.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use demiurge_telemetry::{Load, Metrics};

use crate::health::ChannelState;
use crate::hub::Hub;

const PATH: &str = "/metrics";

/// Counts the turns that begin from now on.
pub fn start(hub: &Hub) -> Arc<Metrics> {
    let metrics = Metrics::new(&hub.core);
    hub.store().observe(metrics.clone());
    metrics
}

/// The answer to a scrape, if this is one.
pub fn answer(request: &Request, metrics: &Metrics, hub: &Hub) -> Option<Response> {
    (request.uri().path() == PATH && matches!(*request.method(), Method::GET | Method::HEAD)).then(|| {
        let (report, instances) = (hub.health.report(), hub.runtime.runner().instances());
        let load = Load {
            inbox: report.inbox,
            outbox: report.outbox,
            instances: instances.live,
            most_instances: instances.most,
            most_turns: hub.capacity.most_turns,
            channels_down: report.channels.values().filter(|state| **state != ChannelState::Up).count(),
        };
        ([("content-type", Metrics::CONTENT_TYPE)], metrics.render(&load)).into_response()
    })
}
