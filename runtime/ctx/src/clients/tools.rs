//! `ctx.tools`. Approval and the tool's own rules are the gate's, behind [`ToolsHost::call_tool`].

use async_trait::async_trait;
use demiurge_grants::Name;
use demiurge_sandbox::wit::tools;
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_sandbox::{Answer, Clock};
use demiurge_surface::ToolResult;
use serde_json::{Map, Value};

use crate::guest::parse;
use crate::view::{Row, View, row};

const LARGEST_ARGUMENTS: usize = 8 << 20;

pub(super) fn rows<H: ToolsHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, tools, Tools).granted_by(Name::ToolCall).nests()]
}

#[async_trait]
pub trait ToolsHost: Send + Sync + 'static {
    /// Takes the call through the gate. Hold [`Clock::pause`] while a person or a child agent is awaited.
    /// The future is dropped if the guest cancels it or ends first.
    async fn call_tool(&self, name: String, arguments: Map<String, Value>, clock: Clock) -> ToolResult;
}

impl<H: ToolsHost + ?Sized> tools::Host for View<'_, H> {
    async fn start(&mut self, name: String, arguments: String) -> Answer<u32> {
        self.guest.need(Name::ToolCall, &name)?;
        if name.len() + arguments.len() > LARGEST_ARGUMENTS {
            return Err(RefusalKind::Failed
                .because(format!("a tool's arguments can be at most {} MiB", LARGEST_ARGUMENTS >> 20)));
        }
        let (host, clock) = (self.host()?, self.clock());
        self.start_operation(name.len() + arguments.len(), String::len, async move {
            let arguments = parse(&arguments, "the arguments")?;
            let output = host.call_tool(name, arguments, clock).await;
            serde_json::to_string(&output).map_err(|error| RefusalKind::Failed.because(error))
        })
    }

    async fn finish(&mut self, operation: u32) -> Answer<String> {
        self.instance.finish(operation).await
    }
}
