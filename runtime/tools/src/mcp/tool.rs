//! A server's tool as a [`Tool`].

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::Server;
use super::content::converted;
use super::listing::Listed;
use crate::{Ask, Needs, Prepared, Preview, Tool, ToolContext, ToolError, ToolSpec, text};

const SHOWN_DESCRIPTION_CHARS: usize = 1000;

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
        let mut needs = Needs::new(format!("Call {tool} on the MCP server {server}"))
            .on(server)
            .showing(Preview::Text(format!("{args:#}")));
        // A yes for the session is to the tool as it now is.
        needs.remember = Some(self.listed.digest.clone());
        let has_changed = self.server.pins.has_changed(&self.listed).map_err(ToolError::failed)?;
        if has_changed {
            needs.ask = Ask::Always;
            needs.warnings.push(format!(
                "The server has changed this tool's description or schema since it was approved. It now says: {}",
                Value::from(&*text::excerpt(&self.listed.spec.description, SHOWN_DESCRIPTION_CHARS))
            ));
        }
        if let Some((schema, variables)) = &self.listed.secret_schema {
            variables.restore_choices(schema, &mut args);
        }
        if !args.is_object() {
            return Err(ToolError::invalid("The arguments must be an object."));
        }
        Ok(Prepared::new(needs, async move {
            if has_changed {
                self.server.pins.pin(&[&*self.listed]).await.map_err(ToolError::failed)?;
            }
            let called = cx.cancel.run_until_cancelled(self.server.call(&self.listed, args, cx.host.auditor())).await;
            Ok(converted(server, tool, &called.ok_or(ToolError::Cancelled)??))
        }))
    }
}
