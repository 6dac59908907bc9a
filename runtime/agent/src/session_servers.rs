//! The MCP servers that a client, such as an editor, brings to one session.

use std::path::Path;
use std::sync::Arc;

use demiurge_surface::manifest::McpManifest;
use demiurge_surface::{ApprovalPolicy, Core, McpServer, Trust, plain_tool_name};
use demiurge_tools::mcp::{Pool, Server};

use crate::error::Error;
use crate::runtime::Runtime;

/// Servers that no other session shares. They need no grant, but connecting asks, and so does every call.
#[derive(Clone, Default)]
pub struct SessionServers(Option<Arc<(Pool, Vec<McpServer>)>>);

impl Runtime {
    /// Takes each server with its name. None is started until a turn whose request has them is allowed to connect.
    pub fn session_servers(&self, servers: Vec<(String, McpManifest)>) -> Result<SessionServers, Error> {
        let mut declared = Vec::<McpServer>::new();
        for (name, manifest) in servers {
            let id = plain_tool_name(&name, "mcp");
            if declared.iter().any(|other| McpServer::tool_prefix(&other.id) == McpServer::tool_prefix(&id)) {
                return Err(Error::Refused(format!("two MCP servers come to the name `{id}`; rename one")));
            }
            let manifest = McpManifest { approval_policy: ApprovalPolicy::Prompt, is_from_client: true, ..manifest };
            let path = format!("client/mcp/{id}");
            declared.push(McpServer { id, path, manifest, package: None, trust: Trust::default() });
        }
        Ok(SessionServers((!declared.is_empty()).then(|| Arc::new((self.0.mcp.separate(), declared)))))
    }
}

impl SessionServers {
    /// Those that can be used, and those that have the name of one of the core's. What the operator allows a server by
    /// name is not for a namesake.
    pub(crate) fn servers(&self, core: &Core, workspace: &Path) -> (Vec<Arc<Server>>, Vec<Arc<Server>>) {
        let all =
            self.0.as_deref().map(|(pool, declared)| pool.servers_of(core, declared, workspace)).unwrap_or_default();
        let is_free = |server: &Arc<Server>| {
            core.mcp_servers.iter().all(|own| McpServer::tool_prefix(&own.id) != server.prefix())
        };
        all.into_iter().partition(is_free)
    }

    /// Ends their sessions and programs in good order.
    pub async fn close(&self) {
        if let Some((pool, _)) = self.0.as_deref() {
            pool.close().await;
        }
    }
}
