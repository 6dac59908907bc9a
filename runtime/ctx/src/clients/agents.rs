//! `ctx.agents`.

use async_trait::async_trait;
use demiurge_grants::{Name, Selection};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::types::{self as wit, RefusalKind};
use demiurge_sandbox::wit::{agents_run, agents_spawn};
use demiurge_surface::ToolResult;
use serde_json::{Map, Value, json};

use super::delivery::{Delivery, DeliveryOptions};
use crate::error::HostError;
use crate::guest::Guest;
use crate::view::{Row, View, row};

pub(super) fn rows<H: AgentsHost + ?Sized>() -> Vec<Row> {
    vec![
        row!(H, agents_run, Agents).granted_by(Name::AgentsRun).nests(),
        row!(H, agents_spawn, Agents).granted_by(Name::AgentsSpawn),
    ]
}

#[async_trait]
pub trait AgentsHost: Send + Sync + 'static {
    /// The future is dropped if the guest cancels it or ends first.
    async fn run_agent(&self, request: ChildRequest) -> Result<ChildResult, HostError>;

    async fn spawn_agent(&self, request: ChildRequest) -> Result<ChildHandle, HostError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChildRequest {
    pub core: String,
    pub text: String,
    pub context: Vec<String>,
    pub input_slots: Selection,
    pub output_slots: Selection,
    pub tools: Selection,
    pub use_bootstrap: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChildResult {
    pub content: String,
    pub core_id: String,
    pub session_id: String,
    pub turn_id: String,
    pub result: Option<Value>,
    pub deliveries: Vec<(Delivery, DeliveryOptions)>,
    /// Each tool that the child's model called, by name.
    pub tools: Vec<(String, ToolResult)>,
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChildHandle {
    pub task_id: String,
    pub core_id: String,
    pub session_id: String,
}

impl<H: AgentsHost + ?Sized> agents_run::Host for View<'_, H> {
    async fn start(&mut self, request: wit::ChildRequest) -> Answer<u32> {
        let bytes = request.text.len() + request.context.iter().map(String::len).sum::<usize>();
        let request = checked(&self.guest, Name::AgentsRun, request)?;
        let (host, clock) = (self.host()?, self.clock());
        self.start_operation(bytes, String::len, async move {
            let _paused = clock.pause();
            Ok(fields(host.run_agent(request).await?).to_string())
        })
    }

    async fn finish(&mut self, operation: u32) -> Answer<String> {
        self.instance.finish(operation).await
    }
}

impl<H: AgentsHost + ?Sized> agents_spawn::Host for View<'_, H> {
    async fn spawn(&mut self, request: wit::ChildRequest) -> Answer<agents_spawn::Handle> {
        let request = checked(&self.guest, Name::AgentsSpawn, request)?;
        let ChildHandle { task_id, core_id, session_id } =
            self.clock().within(self.host()?.spawn_agent(request)).await??;
        Ok(agents_spawn::Handle { task_id, core_id, session_id })
    }
}

fn checked(guest: &Guest, name: Name, request: wit::ChildRequest) -> Answer<ChildRequest> {
    guest.need(name, &request.core)?;
    let names = [&request.input_slots, &request.output_slots, &request.tools].into_iter().flatten().flatten();
    let bytes: usize =
        request.context.iter().chain(names).chain([&request.core, &request.text]).map(|text| text.len().max(1)).sum();
    let limit = guest.services.limits.call_context;
    if bytes > limit.bytes() {
        return Err(
            RefusalKind::Failed.because(format!("a child agent can be given at most {limit} (limits.call_context)"))
        );
    }
    let selection = |names: Option<Vec<String>>| names.map_or(Selection::All, Selection::Only);
    Ok(ChildRequest {
        core: request.core,
        text: request.text,
        context: request.context,
        input_slots: selection(request.input_slots),
        output_slots: selection(request.output_slots),
        tools: selection(request.tools),
        use_bootstrap: request.use_bootstrap,
    })
}

/// The fields of the SDK's `AgentRunResult`.
fn fields(child: ChildResult) -> Value {
    let deliveries = child.deliveries.iter().map(|(sent, options)| {
        json!({"kind": sent.kind, "text": sent.text, "history_policy": options.policy, "visible": options.visible})
    });
    let tools = child
        .tools
        .iter()
        .map(|(name, output)| json!({"name": name, "content": output.content, "is_error": output.is_error}));
    json!({
        "content": child.content,
        "core_id": child.core_id,
        "session_id": child.session_id,
        "turn_id": child.turn_id,
        "result": child.result,
        "deliveries": deliveries.collect::<Value>(),
        "tools": tools.collect::<Value>(),
        "metadata": child.metadata,
    })
}
