//! `send_text` and the other `send_` methods: what a call may send, and what the history keeps of it.

use std::sync::atomic::Ordering;

use async_trait::async_trait;
use demiurge_grants::{Client, HistoryPolicy};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::delivery::{self as wit, Request};
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_surface::policy::cite_limit;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::artifact::{self, Artifact, ArtifactKind};
use crate::error::HostError;
use crate::guest::{Guest, parse};
use crate::script::{Script, double};
use crate::view::{Row, View, row};

pub(super) fn rows<H: DeliveryHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, delivery, Notices)]
}

#[async_trait]
pub trait DeliveryHost: Send + Sync + 'static {
    async fn deliver(&self, delivery: Delivery, options: DeliveryOptions) -> Result<(), HostError>;
}

/// Something to show the user. Its text comes from a guest or a model, so it may hold control characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub kind: DeliveryKind,
    /// The text, or the caption of the artifacts.
    pub text: String,
    pub artifacts: Vec<Artifact>,
    /// The slot's `delivery_metadata`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
    /// Set by the turn, for a message that is in the history and has a `failure_history_text`.
    #[serde(skip)]
    pub if_undelivered: Option<Box<Correction>>,
}

impl Delivery {
    /// One that has nothing but text.
    pub fn text(kind: DeliveryKind, text: String) -> Self {
        Self { kind, text, artifacts: Vec::new(), metadata: Map::new(), if_undelivered: None }
    }
}

/// The text that a message of the history gets in place of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub session_id: String,
    pub message_id: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryKind {
    Message,
    Progress,
    Notice,
}

/// Whether a delivery is shown, and what the history keeps of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryOptions {
    pub policy: HistoryPolicy,
    /// Whether the user is shown it. A delivery that is not visible is never transient.
    pub visible: bool,
    /// What the history holds for it, unless it is transient.
    pub history_text: String,
    /// What it holds instead if a channel gives up on the delivery.
    pub failure_history_text: Option<String>,
}

impl<H: DeliveryHost + ?Sized> wit::Host for View<'_, H> {
    async fn send(&mut self, request: Request) -> Answer<String> {
        let (guest, clock) = (self.guest.clone(), self.clock());
        let (delivery, options) = clock.within(checked(&guest, request)).await??;
        clock.within(self.host()?.deliver(delivery, options)).await??;
        Ok(format!("delivery_{}", uuid::Uuid::now_v7().simple()))
    }
}

async fn checked(guest: &Guest, request: Request) -> Answer<(Delivery, DeliveryOptions)> {
    let kind = match request.kind {
        wit::DeliveryKind::Message => DeliveryKind::Message,
        wit::DeliveryKind::Progress => DeliveryKind::Progress,
        wit::DeliveryKind::Notice => DeliveryKind::Notice,
    };
    if !guest.role.has(Client::Delivery) && (kind == DeliveryKind::Message || !request.artifacts.is_empty()) {
        return Err(guest.deny(
            None,
            "message",
            "a slot of this phase can send notices, but no message or file".into(),
        ));
    }
    let policy = policy(guest, kind, request.policy)?;
    if policy == HistoryPolicy::Transient && !request.visible {
        return Err(
            RefusalKind::Invalid.because("a delivery that is neither visible nor kept in the history does nothing")
        );
    }
    let (count, limit) = (request.artifacts.len().max(1), guest.services.limits.call_deliveries);
    if guest.deliveries.fetch_add(count, Ordering::Relaxed) + count > limit {
        return Err(RefusalKind::Failed
            .because(format!("one call may make at most {limit} deliveries ({})", cite_limit("call_deliveries"))));
    }
    guest.delivered.spend(text_bytes(&request))?;

    let metadata = request.metadata.map(|json| parse(&json, "delivery_metadata")).transpose()?.unwrap_or_default();
    let mut artifacts = Vec::new();
    for described in request.artifacts {
        artifacts.push(artifact::take(guest, described).await?);
    }
    let history_text = request.history_text.unwrap_or_else(|| request.text.clone());
    let options = DeliveryOptions {
        policy,
        visible: request.visible,
        history_text,
        failure_history_text: request.failure_history_text,
    };
    Ok((Delivery { kind, text: request.text, artifacts, metadata, if_undelivered: None }, options))
}

fn policy(guest: &Guest, kind: DeliveryKind, asked: Option<wit::HistoryPolicy>) -> Answer<HistoryPolicy> {
    let is_parallel = guest.role.is_parallel();
    match asked {
        _ if kind != DeliveryKind::Message => Ok(HistoryPolicy::Transient),
        Some(wit::HistoryPolicy::Transient) => Ok(HistoryPolicy::Transient),
        Some(_) if is_parallel => Err(RefusalKind::Failed
            .because("a parallel slot cannot write the history; list it under `serial` in pipelines.yaml")),
        Some(wit::HistoryPolicy::Persist) => Ok(HistoryPolicy::Persist),
        Some(wit::HistoryPolicy::ModelHidden) => Ok(HistoryPolicy::ModelHidden),
        None if is_parallel => Ok(HistoryPolicy::Transient),
        None => Ok(guest.role.row().history_policy.unwrap_or(guest.component.history_policy())),
    }
}

fn text_bytes(request: &Request) -> usize {
    let of_artifacts =
        request.artifacts.iter().flat_map(|one| [&one.filename, &one.media_type, &one.summary, &one.metadata]);
    let optional =
        of_artifacts.chain([&request.history_text, &request.failure_history_text, &request.metadata]).flatten();
    optional.chain(request.artifacts.iter().map(|one| &one.source)).chain([&request.text]).map(String::len).sum()
}

double! {
    given {}
    noted {
        /// The text of each delivery that the user would see.
        sent: Vec<String>,
        deliveries: Vec<Sent>,
    }
}

#[derive(Debug, Serialize)]
pub struct Sent {
    pub kind: DeliveryKind,
    pub text: String,
    pub artifacts: Vec<SentFile>,
    pub history_policy: HistoryPolicy,
    pub history_text: String,
    pub visible: bool,
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct SentFile {
    pub kind: ArtifactKind,
    pub filename: String,
    pub media_type: String,
    pub url: Option<String>,
}

#[async_trait]
impl DeliveryHost for Script {
    async fn deliver(&self, delivery: Delivery, options: DeliveryOptions) -> Result<(), HostError> {
        let Delivery { kind, text, artifacts, metadata, .. } = delivery;
        let artifacts = artifacts.into_iter().map(|file| SentFile {
            kind: file.kind,
            filename: file.filename,
            media_type: file.media_type,
            url: file.url,
        });
        let DeliveryOptions { policy: history_policy, visible, history_text, .. } = options;
        let noted = &mut self.noted.lock().delivery;
        noted.sent.extend(visible.then(|| text.clone()));
        let artifacts = artifacts.collect();
        noted.deliveries.push(Sent { kind, text, artifacts, history_policy, history_text, visible, metadata });
        Ok(())
    }
}
