//! `ctx.agents`.

use std::collections::BTreeMap;

use async_trait::async_trait;
use demiurge_grants::{Name, Selection};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::types::{self as wit, RefusalKind};
use demiurge_sandbox::wit::{agents_run, agents_spawn};
use demiurge_surface::ToolResult;
use demiurge_surface::policy::cite_limit;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::delivery::{Delivery, DeliveryOptions};
use crate::error::HostError;
use crate::guest::{Guest, parse};
use crate::script::{Script, Scripted, double};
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
    /// For a quarantined read, the JSON Schema that the child's answer must fit.
    pub quarantine: Option<Value>,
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
        run(self, request, None)
    }

    async fn start_quarantined(&mut self, request: wit::ChildRequest, schema: String) -> Answer<u32> {
        run(self, request, Some(schema))
    }

    async fn finish(&mut self, operation: u32) -> Answer<String> {
        self.instance.finish(operation).await
    }
}

impl<H: AgentsHost + ?Sized> agents_spawn::Host for View<'_, H> {
    async fn spawn(&mut self, request: wit::ChildRequest) -> Answer<agents_spawn::Handle> {
        let request = checked(&self.guest, Name::AgentsSpawn, request, None)?;
        let ChildHandle { task_id, core_id, session_id } =
            self.clock().within(self.host()?.spawn_agent(request)).await??;
        Ok(agents_spawn::Handle { task_id, core_id, session_id })
    }
}

fn run<H: AgentsHost + ?Sized>(
    view: &mut View<'_, H>,
    request: wit::ChildRequest,
    schema: Option<String>,
) -> Answer<u32> {
    let bytes = request.context.iter().chain(&schema).chain([&request.text]).map(String::len).sum();
    let request = checked(&view.guest, Name::AgentsRun, request, schema)?;
    let (host, clock) = (view.host()?, view.clock());
    view.start_operation(bytes, String::len, async move {
        let _paused = clock.pause();
        Ok(fields(host.run_agent(request).await?).to_string())
    })
}

fn checked(guest: &Guest, name: Name, request: wit::ChildRequest, schema: Option<String>) -> Answer<ChildRequest> {
    guest.need(name, &request.core)?;
    let names = [&request.input_slots, &request.output_slots, &request.tools].into_iter().flatten().flatten();
    let bytes: usize = request
        .context
        .iter()
        .chain(names)
        .chain(&schema)
        .chain([&request.core, &request.text])
        .map(|text| text.len().max(1))
        .sum();
    let limit = guest.services.limits.call_context;
    if bytes > limit.bytes() {
        return Err(RefusalKind::Failed
            .because(format!("a child agent can be given at most {limit} ({})", cite_limit("call_context"))));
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
        quarantine: schema.map(|schema| parse::<Map<_, _>>(&schema, "quarantine").map(Value::Object)).transpose()?,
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

double! {
    given {
        /// What each child core answers: text, or `content` and `result`.
        agents: BTreeMap<String, Scripted>,
    }
    noted {
        agent_calls: Vec<AgentCall>,
    }
}

#[derive(Debug, Serialize)]
pub struct AgentCall {
    pub core: String,
    pub text: String,
    pub context: Vec<String>,
    pub spawned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Value>,
}

impl Script {
    fn note_child(&self, request: &ChildRequest, spawned: bool) {
        let ChildRequest { core, text, context, quarantine, .. } = request.clone();
        self.noted.lock().agents.agent_calls.push(AgentCall { core, text, context, spawned, quarantine });
    }
}

#[async_trait]
impl AgentsHost for Script {
    async fn run_agent(&self, request: ChildRequest) -> Result<ChildResult, HostError> {
        self.note_child(&request, false);
        let (content, result) = match self.given.agents.agents.get(&request.core).cloned() {
            Some(Scripted::Text(content)) => (content, None),
            Some(Scripted::Full { content, is_error: true, .. }) => return Err(HostError::Failed(content)),
            Some(Scripted::Full { content, result, .. }) => (content, result),
            None => return Err(HostError::Failed(self.unscripted(format!("the core `{}`", request.core), "agents"))),
        };
        let (session_id, turn_id) = ("child_session".into(), "child_turn".into());
        Ok(ChildResult { content, result, core_id: request.core, session_id, turn_id, ..ChildResult::default() })
    }

    async fn spawn_agent(&self, request: ChildRequest) -> Result<ChildHandle, HostError> {
        self.note_child(&request, true);
        Ok(ChildHandle { task_id: "child_task".into(), core_id: request.core, session_id: "child_session".into() })
    }
}
