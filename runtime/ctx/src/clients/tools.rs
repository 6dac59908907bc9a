//! `ctx.tools`, and the pictures of a tool's own result.
//!
//! Approval and the tool's own rules are the gate's, behind [`ToolsHost::call_tool`].

use std::collections::BTreeMap;

use async_trait::async_trait;
use demiurge_grants::Name;
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_sandbox::wit::{pictures, tools};
use demiurge_sandbox::{Answer, Clock};
use demiurge_surface::ToolResult;
use demiurge_surface::policy::cite_limit;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::guest::parse;
use crate::script::{Script, Scripted, double};
use crate::view::{Row, View, row};

pub(super) const LARGEST_ARGUMENTS: usize = 8 << 20;
const MOST_PICTURES: usize = 16;

pub(super) fn rows<H: ToolsHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, tools, Tools).granted_by(Name::ToolCall).nests(), row!(H, pictures, Pictures)]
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

impl<H: ToolsHost + ?Sized> pictures::Host for View<'_, H> {
    async fn add(&mut self, picture: Vec<u8>) -> Answer<()> {
        let (mut pictures, limit) = (self.guest.pictures.lock(), self.guest.services.limits.artifact);
        if pictures.len() >= MOST_PICTURES
            || picture.len() + pictures.iter().map(Vec::len).sum::<usize>() > limit.bytes()
        {
            let most = format!(
                "a result can have at most {MOST_PICTURES} pictures, of {limit} in all ({})",
                cite_limit("artifact")
            );
            return Err(RefusalKind::Failed.because(most));
        }
        pictures.push(picture);
        Ok(())
    }
}

double! {
    given {
        /// What each tool answers: text, or `content`, `is_error` and `data`.
        tools: BTreeMap<String, Scripted>,
    }
    noted {
        tool_calls: Vec<SentCall>,
    }
}

#[derive(Debug, Serialize)]
pub struct SentCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

#[async_trait]
impl ToolsHost for Script {
    async fn call_tool(&self, name: String, arguments: Map<String, Value>, _clock: Clock) -> ToolResult {
        self.noted.lock().tools.tool_calls.push(SentCall { name: name.clone(), arguments });
        match self.given.tools.tools.get(&name) {
            Some(answer) => answer.clone().into(),
            None => ToolResult::error(self.unscripted(format!("the tool `{name}`"), "tools")),
        }
    }
}
