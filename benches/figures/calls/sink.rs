//! A turn that keeps nothing, so that a call is timed alone.

use async_trait::async_trait;
use demiurge_ctx::clients::agents::{AgentsHost, ChildHandle, ChildRequest, ChildResult};
use demiurge_ctx::clients::delivery::{Delivery, DeliveryHost, DeliveryOptions};
use demiurge_ctx::clients::history::{HistoryHost, HistoryMessage, MessageRole};
use demiurge_ctx::clients::http::HttpHost;
use demiurge_ctx::clients::output::OutputHost;
use demiurge_ctx::clients::prompt::{PromptHost, Section};
use demiurge_ctx::clients::state::{StateChange, StateHost};
use demiurge_ctx::clients::tools::ToolsHost;
use demiurge_ctx::{AuditEvent, Auditor, Clock, HostError, ToolResult};
use demiurge_grants::StateScope;
use serde_json::{Map, Value};

pub struct Sink;

fn unused<T>() -> Result<T, HostError> {
    Err(HostError::Failed("the benchmark's slots do not use this".into()))
}

impl PromptHost for Sink {
    fn add_bootstrap(&self, _: String) {}
    fn add_context(&self, _: Section, _: String, _: bool) {}
    fn rewrite_input(&self, _: String) {}
    fn activate_skill(&self, _: String) {}
}

#[async_trait]
impl DeliveryHost for Sink {
    async fn deliver(&self, _: Delivery, _: DeliveryOptions) -> Result<(), HostError> {
        unused()
    }
}

#[async_trait]
impl HistoryHost for Sink {
    async fn history(&self, _: usize, _: &[MessageRole]) -> Result<Vec<HistoryMessage>, HostError> {
        unused()
    }
}

#[async_trait]
impl StateHost for Sink {
    async fn state_get(&self, _: StateScope, _: &str) -> Result<Option<Value>, HostError> {
        unused()
    }

    async fn state_snapshot(&self, _: StateScope) -> Result<Map<String, Value>, HostError> {
        unused()
    }

    async fn state_write(&self, _: StateScope, _: &str, _: StateChange) -> Result<Value, HostError> {
        unused()
    }
}

#[async_trait]
impl ToolsHost for Sink {
    async fn call_tool(&self, _: String, _: Map<String, Value>, _: Clock) -> ToolResult {
        ToolResult { is_error: true, ..ToolResult::default() }
    }
}

#[async_trait]
impl AgentsHost for Sink {
    async fn run_agent(&self, _: ChildRequest) -> Result<ChildResult, HostError> {
        unused()
    }

    async fn spawn_agent(&self, _: ChildRequest) -> Result<ChildHandle, HostError> {
        unused()
    }
}

impl OutputHost for Sink {
    fn set_result(&self, _: Value) {}

    fn result(&self) -> Option<Value> {
        None
    }
}

impl HttpHost for Sink {}

impl Auditor for Sink {
    fn audit(&self, _: AuditEvent) {}
}
