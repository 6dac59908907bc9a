//! A server's tool as a [`Tool`].

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::Server;
use super::content::converted;
use super::listing::Listed;
use crate::{Needs, Prepared, Preview, Tool, ToolContext, ToolError, ToolSpec};

pub struct McpTool {
    pub(super) server: Arc<Server>,
    pub(super) listed: Arc<Listed>,
}

impl McpTool {
    /// What the server calls it.
    pub fn own_name(&self) -> &str {
        &self.listed.own_name
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.listed.spec
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, mut args: Value) -> Result<Prepared<'a>, ToolError> {
        let (server, tool) = (&self.server.declared().id, &self.listed.own_name);
        let needs = Needs::new(format!("Call {tool} on the MCP server {server}"))
            .on(server)
            .showing(Preview::Text(format!("{args:#}")));
        if let Some((schema, variables)) = &self.listed.secret_schema {
            variables.restore_choices(schema, &mut args);
        }
        let Value::Object(arguments) = args else { return Err(ToolError::invalid("The arguments must be an object.")) };
        Ok(Prepared::new(needs, async move {
            let called = cx.cancel.run_until_cancelled(self.server.call(tool, arguments, cx.host.auditor())).await;
            Ok(converted(server, tool, &called.ok_or(ToolError::Cancelled)??))
        }))
    }
}
