//! Opening, listing and closing sessions. An editor reaches those of its own person alone.

use std::path::Path;
use std::sync::Arc;

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{ListSessionsRequest, ListSessionsResponse, McpServer, SessionId, SessionInfo};
use agent_client_protocol::{Error, ErrorCode, Result};
use demiurge_agent::Sender;
use demiurge_store::{Order, SessionFilter, check_session_id};
use demiurge_surface::manifest::{McpManifest, Transport};
use demiurge_tools::text::excerpt;
use serde_json::json;

use super::editor::Editor;
use super::session::Session;
use super::{Server, failed, invalid};

const MOST_OPEN: usize = 1000;
const MOST_SERVERS: usize = 64;
const PAGE: usize = 100;

impl Server {
    pub(super) fn session(&self, id: &SessionId) -> Result<Arc<Session>> {
        self.sessions.lock().get(&*id.0).cloned().ok_or_else(|| no_such("open session", id))
    }

    /// It takes the place of any session that is open under the same id, and cancels that one's turns.
    pub(super) fn open(&self, editor: Editor, cwd: &Path, servers: Vec<McpServer>) -> Result<Arc<Session>> {
        if !cwd.is_absolute() || !cwd.is_dir() {
            let named = excerpt(&cwd.to_string_lossy(), 200).into_owned();
            return Err(invalid(format!("`cwd` must be the absolute path of a folder, and `{named}` is not")));
        }
        if servers.len() > MOST_SERVERS {
            return Err(invalid(format!("a session is limited to {MOST_SERVERS} MCP servers")));
        }
        let workspace = self.runtime.workspace_from(&*self.core()?, Some(cwd)).map_err(failed)?;
        let servers = servers.into_iter().map(declaration).collect::<Result<_>>()?;
        let servers = self.runtime.session_servers(servers).map_err(invalid)?;
        let (id, mut open) = (editor.session.to_string(), self.sessions.lock());
        if open.len() >= MOST_OPEN && !open.contains_key(&id) {
            return Err(failed(format!("{MOST_OPEN} sessions are open, which is the limit; close one")));
        }
        let session = Arc::new(Session::new(editor, cwd, workspace, servers, &self.stopping));
        if let Some(replaced) = open.insert(id, session.clone()) {
            self.work.spawn(async move { replaced.close().await });
        }
        Ok(session)
    }

    /// Opens a session that an editor or the terminal began. Another's is refused like one that does not exist.
    pub(super) fn resume(&self, editor: Editor, cwd: &Path, servers: Vec<McpServer>) -> Result<Arc<Session>> {
        let id = &editor.session;
        check_session_id(&id.0).map_err(|_| no_such("session", id))?;
        let stored = self.runtime.store().read(|view| view.session(&id.0)).map_err(failed)?;
        let owners = [self.sender.key(), Sender::local().key()];
        match stored.filter(|stored| owners.contains(&stored.owner) && stored.parent.is_none()) {
            Some(stored) if stored.core != self.core()?.id => {
                return Err(invalid(format!("that session belongs to the core `{}`", stored.core)));
            }
            // A session is stored with its first turn.
            None if self.session(id).is_err() => return Err(no_such("session", id)),
            _ => {}
        }
        self.open(editor, cwd, servers)
    }

    pub(super) fn close_session(&self, id: &SessionId, responder: Responder) -> Result<()> {
        let Some(session) = self.sessions.lock().remove(&*id.0) else {
            return responder.respond_with_error(no_such("open session", id));
        };
        self.work.spawn(async move {
            session.close().await;
            _ = responder.respond(json!({}));
        });
        Ok(())
    }

    /// The sessions that began in an editor, latest first. A cursor is the number of them that came before.
    pub(super) fn list(&self, request: &ListSessionsRequest) -> Result<ListSessionsResponse> {
        let skipped = request.cursor.as_deref().map_or(Ok(0), str::parse::<usize>);
        let skipped = skipped.map_err(|_| invalid("`cursor` must be one that an earlier list gave"))?;
        let (owner, core) = (self.sender.key(), self.core()?);
        let filter = SessionFilter { owner: Some(&owner), core: Some(&core.id), top_level: true };
        let (mut page, mut seen) = (Vec::new(), 0);
        let visit = |session: demiurge_store::Session| {
            let is_wanted = |cwd: &String| request.cwd.as_deref().is_none_or(|wanted| wanted == Path::new(cwd));
            if let Some(cwd) = session.conversation.filter(is_wanted) {
                seen += 1;
                let info = SessionInfo::new(session.id, cwd).title(session.title);
                page.extend((seen > skipped).then(|| info.updated_at(session.updated.to_string())));
            }
            Ok(page.len() <= PAGE)
        };
        self.runtime.store().read(|view| view.scan_sessions(filter, Order::Descending, visit)).map_err(failed)?;
        let next = (page.len() > PAGE).then(|| (skipped + PAGE).to_string());
        page.truncate(PAGE);
        Ok(ListSessionsResponse::new(page).next_cursor(next))
    }
}

fn no_such(what: &str, id: &SessionId) -> Error {
    Error::new(ErrorCode::RESOURCE_NOT_FOUND, format!("there is no {what} `{}`", excerpt(&id.0, 100)))
}

/// A server's name, and what a file in a core's `mcp` folder would say of it.
fn declaration(server: McpServer) -> Result<(String, McpManifest)> {
    let mut manifest = McpManifest::default();
    let name = match server {
        McpServer::Stdio(server) => {
            (manifest.command, manifest.args) = (Some(server.command.to_string_lossy().into_owned()), server.args);
            manifest.env = server.env.into_iter().map(|variable| (variable.name, variable.value)).collect();
            server.name
        }
        McpServer::Http(server) => {
            (manifest.transport, manifest.url) = (Transport::StreamableHttp, Some(server.url));
            manifest.headers = server.headers.into_iter().map(|header| (header.name, header.value)).collect();
            server.name
        }
        _ => return Err(invalid("an MCP server must use stdio or streamable HTTP; SSE is not supported")),
    };
    Ok((name, manifest))
}
