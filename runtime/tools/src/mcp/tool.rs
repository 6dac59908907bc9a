//! A server's tool as a [`Tool`]: its name here, its call, and its result as text.

use std::sync::Arc;

use async_trait::async_trait;
use demiurge_surface::McpServer;
use serde_json::{Value, json};

use super::Server;
use crate::{Needs, Prepared, Preview, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, text};

/// The longest name that providers take.
const NAME_CHARS: usize = 64;
const PREFIX_CHARS: usize = 30;
const DESCRIPTION_CHARS: usize = 8000;

/// One entry of a server's list. It outlives turns, so its schema is compiled once.
pub(super) struct Listed {
    spec: ToolSpec,
    /// What the server calls it.
    own_name: String,
}

pub(super) struct McpTool {
    pub server: Arc<Server>,
    pub listed: Arc<Listed>,
}

impl Listed {
    pub(super) fn new(declared: &McpServer, tool: rmcp::model::Tool) -> Self {
        let name = format!("{}{}", prefix(&declared.id), plain(&tool.name, "tool"));
        let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
        let schema = Schema::new(Value::Object((*tool.input_schema).clone()));
        let spec =
            ToolSpec::new(text::head(&name, NAME_CHARS), text::excerpt(description.trim(), DESCRIPTION_CHARS), schema);
        let (risk, approval) = (declared.manifest.risk, declared.manifest.approval_policy);
        Self {
            spec: ToolSpec { risk, approval, ..spec.needing(declared.call_capability()) },
            own_name: tool.name.into_owned(),
        }
    }
}

pub(super) fn prefix(id: &str) -> String {
    format!("{}__", text::head(&plain(id, "mcp"), PREFIX_CHARS))
}

/// A name in the characters that providers take, starting with a letter.
fn plain(name: &str, kind: &str) -> String {
    let name = name.trim().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("{kind}-{name}") }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.listed.spec
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let (server, tool) = (&self.server.declared().id, &self.listed.own_name);
        let needs = Needs::new(format!("Call {tool} on the MCP server {server}"))
            .on(server)
            .showing(Preview::Text(format!("{args:#}")));
        let Value::Object(arguments) = args else { return Err(ToolError::invalid("The arguments must be an object.")) };
        Ok(Prepared::new(needs, async move {
            let called = cx.cancel.run_until_cancelled(self.server.call(tool, arguments)).await;
            Ok(converted(server, tool, called.ok_or(ToolError::Cancelled)??))
        }))
    }
}

fn converted(server: &str, tool: &str, result: Value) -> ToolResult {
    let blocks: Vec<_> = result["content"].as_array().into_iter().flatten().map(block_text).collect();
    let mut data = json!({"mcpServer": server, "mcpTool": tool});
    let mut content = blocks.join("\n");
    if let Some(structured) = result.get("structuredContent") {
        data["structuredContent"] = structured.clone();
        // The protocol asks a server to repeat this as text, and not all do.
        if content.trim().is_empty() {
            content = structured.to_string();
        }
    }
    ToolResult { is_error: result["isError"] == true, ..ToolResult::text(content).with_data(data) }
}

fn block_text(block: &Value) -> String {
    let part = block.get("resource").unwrap_or(block);
    if let Some(text) = part["text"].as_str() {
        return text.to_owned();
    }
    let words = [&block["type"], &part["mimeType"], &part["name"], &part["uri"]].into_iter().filter_map(Value::as_str);
    format!("[{}]", words.collect::<Vec<_>>().join(" "))
}
