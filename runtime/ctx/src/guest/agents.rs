//! `ctx.agents`.

use demiurge_grants::Name;
use demiurge_sandbox::wit::agents_spawn::Handle;
use demiurge_sandbox::wit::types::{self as wit, RefusalKind};
use demiurge_sandbox::{Answer, Clock, Started};
use serde_json::{Value, json};

use super::Guest;
use crate::{ChildHandle, ChildRequest, ChildResult, Selection};

pub(super) fn run(guest: &Guest, request: wit::ChildRequest, clock: Clock) -> Started<String> {
    let request = checked(guest, Name::AgentsRun, request)?;
    guest.start(move |guest| async move {
        let _excuse = clock.excuse();
        Ok(fields(guest.host()?.run_agent(request).await?).to_string())
    })
}

pub(super) async fn spawn(guest: &Guest, request: wit::ChildRequest) -> Answer<Handle> {
    let request = checked(guest, Name::AgentsSpawn, request)?;
    let ChildHandle { task_id, core_id, session_id } = guest.host()?.spawn_agent(request).await?;
    Ok(Handle { task_id, core_id, session_id })
}

fn checked(guest: &Guest, name: Name, request: wit::ChildRequest) -> Answer<ChildRequest> {
    guest.need(name, &request.core)?;
    let names = [&request.input_slots, &request.output_slots, &request.tools].into_iter().flatten().flatten();
    let bytes: usize =
        request.context.iter().chain(names).chain([&request.core, &request.text]).map(|text| text.len().max(1)).sum();
    let limit = guest.runner.limits.call_context;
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

/// Those of the SDK's `AgentRunResult`.
fn fields(child: ChildResult) -> Value {
    let deliveries = child.deliveries.iter().map(|(sent, keeping)| {
        json!({"kind": sent.kind, "text": sent.text, "history_policy": keeping.policy, "visible": keeping.visible})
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
