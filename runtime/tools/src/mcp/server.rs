//! One declared server over its life: approved once, connected when needed, and connected again after a fault.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use demiurge_surface::McpServer;
use demiurge_surface::manifest::Transport;
use globset::Glob;
use rmcp::model::JsonObject;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::connection::{Connection, Fault};
use super::tool::{self, Listed, McpTool};
use super::{Host, variables};
use crate::native::Confinement;
use crate::{Needs, Preview, Tool, ToolError};

/// A server that hangs as it starts would otherwise hold up every turn for its whole timeout.
const REST_AFTER_HANG: Duration = Duration::from_secs(60);
const MOST_TOOLS: usize = 1000;

pub struct Server {
    host: Arc<Host>,
    declared: McpServer,
    workspace: PathBuf,
    approved: AtomicBool,
    /// The sessions in which a person said no, and so is not asked again.
    declined: parking_lot::Mutex<HashSet<String>>,
    state: Mutex<State>,
    /// Held through a call, unless the server takes several at once.
    calling: Mutex<()>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    tools: Option<Vec<Arc<Listed>>>,
    hung: Option<(Instant, String)>,
}

impl Server {
    pub(super) fn new(host: Arc<Host>, declared: McpServer, workspace: &Path) -> Arc<Self> {
        let (approved, declined, state, calling) = Default::default();
        Arc::new(Self { host, declared, workspace: workspace.to_owned(), approved, declined, state, calling })
    }

    pub fn declared(&self) -> &McpServer {
        &self.declared
    }

    /// What the names of its tools start with.
    pub fn prefix(&self) -> String {
        tool::prefix(&self.declared.id)
    }

    /// What connecting would do, for the approval. `None` once this very declaration has been let through.
    pub fn needs(&self) -> Option<Needs> {
        if self.approved.load(Ordering::Relaxed) {
            return None;
        }
        let (id, manifest) = (&self.declared.id, &self.declared.manifest);
        let (mut needs, given) = match manifest.transport {
            Transport::Stdio => {
                let words = manifest.command.iter().chain(&manifest.args).map(String::as_str);
                let line = shlex::try_join(words).unwrap_or_default();
                let mut needs = Needs::new(format!("Start the MCP server {id}")).showing(Preview::Command(line));
                needs.warnings.push("It is an MCP server, and keeps running between turns.".into());
                needs.warnings.extend(Confinement::gap(&self.host.config).map(String::from));
                (needs, &manifest.env)
            }
            Transport::StreamableHttp => {
                // A path or a query may be a credential.
                let origin = Url::parse(manifest.url.as_deref().unwrap_or_default())
                    .map(|url| url.origin().ascii_serialization());
                (
                    Needs::new(format!("Connect to the MCP server {id} at {}", origin.unwrap_or_default())),
                    &manifest.headers,
                )
            }
        };
        let shown = given.iter().map(|(name, value)| match variables::references(value).collect::<Vec<_>>() {
            references if references.is_empty() => name.clone(),
            references => format!("{name} with {}", references.join(" and ")),
        });
        needs
            .warnings
            .extend((!given.is_empty()).then(|| format!("It is given {}.", shown.collect::<Vec<_>>().join(", "))));
        Some(needs.on(id).once())
    }

    pub fn decline_in(&self, session: &str) {
        self.declined.lock().insert(session.to_owned());
    }

    pub fn is_declined_in(&self, session: &str) -> bool {
        self.declined.lock().contains(session)
    }

    /// Its tools, for a caller that has had [`needs`](Self::needs) approved. A server that has died since it listed
    /// them is started again only when one is called.
    pub async fn tools(self: &Arc<Self>) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        self.approved.store(true, Ordering::Relaxed);
        let mut state = self.state.lock().await;
        let has_changed = state.connection.as_ref().is_some_and(|open| open.is_sound() && !open.has_listed());
        if state.tools.is_none() || has_changed {
            if let Some((_, text)) = state.hung.as_ref().filter(|(since, _)| since.elapsed() < REST_AFTER_HANG) {
                return Err(self.failed(text));
            }
            let listed = self.list(&mut state).await;
            state.hung =
                listed.as_ref().err().filter(|fault| fault.hung).map(|fault| (Instant::now(), fault.text.clone()));
            state.tools = Some(listed.map_err(|fault| self.failed(&fault.text))?);
        }
        Ok(self.bound(state.tools.as_deref().unwrap_or_default()))
    }

    /// The tools that it last listed, without connecting.
    pub fn known_tools(self: &Arc<Self>) -> Option<Vec<Arc<dyn Tool>>> {
        let state = self.state.try_lock().ok().filter(|_| self.approved.load(Ordering::Relaxed))?;
        Some(self.bound(state.tools.as_ref()?))
    }

    fn bound(self: &Arc<Self>, tools: &[Arc<Listed>]) -> Vec<Arc<dyn Tool>> {
        tools.iter().map(|listed| Arc::new(McpTool { server: self.clone(), listed: listed.clone() }) as _).collect()
    }

    async fn list(&self, state: &mut State) -> Result<Vec<Arc<Listed>>, Fault> {
        let manifest = &self.declared.manifest;
        let connection = self.connected(state).await?;
        let mut tools = connection
            .list(manifest.connect_timeout_seconds.duration())
            .await
            .inspect_err(|_| state.connection = None)?;
        let (include, exclude) = (matcher(&manifest.tools.include), matcher(&manifest.tools.exclude));
        tools.retain(|tool| (manifest.tools.include.is_empty() || include(&tool.name)) && !exclude(&tool.name));
        if tools.len() > MOST_TOOLS {
            return Err(
                format!("it has more than the limit of {MOST_TOOLS} tools; choose some with `tools.include`").into()
            );
        }
        Ok(tools.into_iter().map(|tool| Arc::new(Listed::new(&self.declared, tool))).collect())
    }

    pub(super) async fn call(&self, tool: &str, arguments: JsonObject) -> Result<Value, ToolError> {
        let manifest = &self.declared.manifest;
        let _alone = if manifest.supports_parallel_tool_calls { None } else { Some(self.calling.lock().await) };
        let connection =
            self.connected(&mut *self.state.lock().await).await.map_err(|fault| self.failed(&fault.text))?;
        let outcome = connection.call(tool, arguments, manifest.timeout_seconds.duration()).await;
        // A call is never repeated unasked, as it may have had its effect.
        self.state.lock().await.connection.take_if(|open| !open.is_sound());
        outcome.map_err(|fault| self.failed(&fault.text))
    }

    async fn connected(&self, state: &mut State) -> Result<Arc<Connection>, Fault> {
        state.connection.take_if(|open| !open.is_sound());
        if let Some(open) = &state.connection {
            return Ok(open.clone());
        }
        let opened = Connection::open(&self.host, &self.declared, &self.workspace).await?;
        Ok(state.connection.insert(Arc::new(opened)).clone())
    }

    /// Ends its connection, unless a call is using it. Connecting again needs a new approval.
    pub async fn close(&self) {
        self.approved.store(false, Ordering::Relaxed);
        let connection = self.state.try_lock().ok().and_then(|mut state| state.connection.take());
        if let Some(connection) = connection.and_then(Arc::into_inner) {
            connection.close().await;
        }
    }

    fn failed(&self, fault: &str) -> ToolError {
        ToolError::failed(format!("The MCP server `{}` ({}) failed: {fault}.", self.declared.id, self.declared.path))
    }
}

/// A pattern that is not a valid glob stands for itself.
fn matcher(patterns: &[String]) -> impl Fn(&str) -> bool {
    let patterns: Vec<_> =
        patterns.iter().map(|text| (text.trim(), Glob::new(text.trim()).map(|glob| glob.compile_matcher()))).collect();
    move |name| patterns.iter().any(|(text, glob)| *text == name || glob.as_ref().is_ok_and(|glob| glob.is_match(name)))
}
