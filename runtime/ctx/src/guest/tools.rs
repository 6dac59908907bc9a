//! `ctx.tools`. Approval and the tool's own rules are the gate's, behind [`Host::call_tool`](crate::Host::call_tool).

use demiurge_grants::Name;
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_sandbox::{Clock, Started};

use super::{Guest, parse};

const LARGEST_ARGUMENTS: usize = 8 << 20;

pub(super) fn call(guest: &Guest, name: String, arguments: &str, clock: Clock) -> Started<String> {
    guest.need(Name::ToolCall, &name)?;
    if name.len() + arguments.len() > LARGEST_ARGUMENTS {
        return Err(
            RefusalKind::Failed.because(format!("a tool's arguments can be at most {} MiB", LARGEST_ARGUMENTS >> 20))
        );
    }
    let arguments = arguments.to_owned();
    guest.start(move |guest| async move {
        let output = guest.host()?.call_tool(name, parse(&arguments, "the arguments")?, clock).await;
        serde_json::to_string(&output).map_err(|error| RefusalKind::Failed.because(error))
    })
}
