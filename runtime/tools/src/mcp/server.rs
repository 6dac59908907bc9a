//! One declared server over its life: approved once, connected when needed, and connected again after a fault.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use demiurge_surface::manifest::Transport;
use demiurge_surface::{McpServer, Policy};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::Url;

use super::callers::Callers;
use super::connection::{Connection, Fault, Target};
use super::features::Feature;
use super::listing::{Listed, Listing};
use super::pins::Pins;
use super::{Bounds, Host, McpTool};
use crate::native::{Auditor, Confinement};
use crate::{Needs, Preview, ToolError, text};

/// A server that hangs as it starts would otherwise hold up every turn for its whole timeout.
const REST_AFTER_HANG: Duration = Duration::from_secs(60);

pub struct Server {
    host: Arc<Host>,
    core: String,
    declared: McpServer,
    pub(super) bounds: Bounds,
    pub(super) pins: Pins,
    workspace: PathBuf,
    /// Where its program keeps downloads between starts.
    cache: PathBuf,
    approved: AtomicBool,
    /// The sessions in which a person said no, and so is not asked again.
    declined: parking_lot::Mutex<HashSet<String>>,
    state: Mutex<State>,
    /// Held through a call, unless the server takes several at once.
    calling: Mutex<()>,
    callers: Arc<Callers>,
}

/// What a server has listed.
pub struct Offer {
    pub tools: Vec<McpTool>,
    /// A sentence for each entry of its list that cannot be used, or that has changed.
    pub faults: Vec<String>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    listing: Option<Listing>,
    hung: Option<(Instant, String)>,
}

impl Server {
    pub(super) fn new(host: Arc<Host>, core: &str, declared: McpServer, workspace: &Path, bounds: Bounds) -> Arc<Self> {
        let cache = crate::native::cache::of_server(&host.home, core, &declared);
        let (approved, declined, state, calling) = Default::default();
        let (workspace, callers) = (workspace.to_owned(), Callers::new(core, host.store.clone()));
        let pins = Pins { store: host.store.clone(), core: core.into(), declaration: declared.path.clone() };
        Arc::new(Self {
            host,
            core: core.into(),
            declared,
            bounds,
            pins,
            workspace,
            cache,
            approved,
            declined,
            state,
            calling,
            callers,
        })
    }

    pub fn declared(&self) -> &McpServer {
        &self.declared
    }

    /// What the names of its tools start with.
    pub fn prefix(&self) -> String {
        McpServer::tool_prefix(&self.declared.id)
    }

    /// What connecting would do, for the approval. `None` once this very declaration has been let through.
    pub fn needs(&self) -> Option<Needs> {
        if self.approved.load(Ordering::Relaxed) {
            return None;
        }
        let (id, manifest) = (&self.declared.id, &self.declared.manifest);
        let mut needs = match manifest.transport {
            Transport::Stdio => {
                let words = manifest.command.iter().chain(&manifest.args).map(String::as_str);
                let line = shlex::try_join(words).unwrap_or_default();
                let mut needs = Needs::new(format!("Start the MCP server {id}")).showing(Preview::Command(line));
                needs.warnings.push("It is an MCP server, and keeps running between turns.".into());
                needs.warnings.extend(Confinement::gap(&self.host.config));
                needs
            }
            Transport::StreamableHttp => Needs::new(format!("Connect to the MCP server {id} at {}", self.origin())),
        };
        let with_variables = |name: &str, value: &str| {
            let variables: Vec<_> =
                manifest.template(value).names().iter().map(|name| format!("${{{name}}}")).collect();
            (!variables.is_empty()).then(|| format!("{name} with {}", variables.join(" and ")))
        };
        let url = manifest.url.as_deref().filter(|_| manifest.transport == Transport::StreamableHttp);
        let settings =
            manifest.settings().iter().map(|(name, value)| with_variables(name, value).unwrap_or(name.clone()));
        let given: Vec<_> = url.and_then(|url| with_variables("an address", url)).into_iter().chain(settings).collect();
        needs.warnings.extend((!given.is_empty()).then(|| format!("It is given {}.", given.join(", "))));
        Some(needs.on(id).once())
    }

    /// Its `url` without the path and the query, which may be credentials. A variable in the rest stays as it is written.
    fn origin(&self) -> String {
        let url = self.declared.manifest.url.as_deref().unwrap_or_default();
        match Url::parse(url).map(|url| url.origin().ascii_serialization()) {
            Ok(origin) if !origin.contains("${") => origin,
            _ => self
                .declared
                .manifest
                .template(url)
                .names()
                .first()
                .map(|name| format!("the address in ${{{name}}}"))
                .unwrap_or_default(),
        }
    }

    pub fn decline_in(&self, session: &str) {
        self.declined.lock().insert(session.to_owned());
    }

    pub fn is_declined_in(&self, session: &str) -> bool {
        self.declined.lock().contains(session)
    }

    /// Its tools, for a caller that has had [`needs`](Self::needs) approved. A server that has died since it listed
    /// them is started again only when one is called.
    pub async fn tools(self: &Arc<Self>) -> Result<Offer, ToolError> {
        self.approved.store(true, Ordering::Relaxed);
        let mut state = self.state.lock().await;
        let has_changed = state.connection.as_ref().is_some_and(|open| open.is_sound() && !open.has_listed());
        if let Some(listing) = state.listing.as_ref().filter(|_| !has_changed) {
            return Ok(self.offer(listing));
        }
        if let Some((_, text)) = state.hung.as_ref().filter(|(since, _)| since.elapsed() < REST_AFTER_HANG) {
            return Err(self.failed(text));
        }
        let listed = self.list(&mut state).await;
        state.hung = listed.as_ref().err().filter(|fault| fault.hung).map(|fault| (Instant::now(), fault.text.clone()));
        Ok(self.offer(state.listing.insert(listed.map_err(|fault| self.failed(&fault.text))?)))
    }

    /// The tools that it last listed, without connecting.
    pub fn known_tools(self: &Arc<Self>) -> Option<Offer> {
        let state = self.state.try_lock().ok().filter(|_| self.approved.load(Ordering::Relaxed))?;
        Some(self.offer(state.listing.as_ref()?))
    }

    fn offer(self: &Arc<Self>, listing: &Listing) -> Offer {
        let McpServer { id, path, .. } = &self.declared;
        Offer {
            tools: listing
                .tools
                .iter()
                .map(|listed| McpTool { server: self.clone(), listed: listed.clone() })
                .collect(),
            faults: listing.faults.iter().map(|fault| format!("The MCP server `{id}` ({path}): {fault}.")).collect(),
        }
    }

    async fn list(&self, state: &mut State) -> Result<Listing, Fault> {
        let patience = self.declared.manifest.connect_timeout_seconds.duration();
        let connection = self.connected(state).await?;
        let entries = connection.list_tools(patience).await.inspect_err(|_| state.connection = None)?;
        let features = Feature::of(&connection, patience).await;
        let mut faults = Vec::new();
        let features = features.unwrap_or_else(|fault| {
            faults.push(format!("its resources and prompts are left out, since {}", fault.text));
            Vec::new()
        });
        let mut listing = Listing::new(&self.declared, &entries, features, &connection.variables)?;
        for name in self.pins.review(&listing.tools).await.map_err(|error| error.to_string())? {
            faults.push(format!(
                "its tool `{}` has changed since it was approved, so its next call asks",
                text::excerpt(name, 100)
            ));
        }
        listing.faults.extend(faults);
        Ok(listing)
    }

    pub(super) async fn call(&self, tool: &Listed, arguments: Value, caller: Auditor) -> Result<Value, ToolError> {
        let manifest = &self.declared.manifest;
        let _alone = if manifest.supports_parallel_tool_calls { None } else { Some(self.calling.lock().await) };
        let _calling = self.callers.enter(caller);
        let connection =
            self.connected(&mut *self.state.lock().await).await.map_err(|fault| self.failed(&fault.text))?;
        connection.traffic.iter().for_each(|traffic| traffic.start_over());
        let patience = manifest.timeout_seconds.duration();
        let outcome = match tool.feature {
            Some(feature) => feature.call(&connection, arguments, patience).await,
            None => {
                connection.ask("tools/call", json!({"name": tool.own_name, "arguments": arguments}), patience).await
            }
        };
        connection.traffic.iter().for_each(|traffic| traffic.audit_sent());
        // A call is never repeated unasked, as it may have had its effect.
        self.state.lock().await.connection.take_if(|open| !open.is_sound());
        let mut result = outcome.map_err(|fault| self.failed(&fault.text))?;
        connection.variables.hide_within(&mut result);
        Ok(result)
    }

    async fn connected(&self, state: &mut State) -> Result<Arc<Connection>, Fault> {
        // The gate has asked the same for a turn, but `mcp list` and its like connect without one.
        let needed = self.declared.connect_capability();
        if let Some(ban) = Policy::current().ban_on(&needed) {
            return Err(ban.denial(needed).to_string().into());
        }
        state.connection.take_if(|open| !open.is_sound() || open.variables.have_changed());
        if let Some(open) = &state.connection {
            return Ok(open.clone());
        }
        let Self { host, core, declared, workspace, cache, bounds, .. } = self;
        let opened = Connection::open(&Target {
            host,
            core,
            declared,
            workspace,
            cache,
            bans: &bounds.bans,
            auditor: self.callers.auditor(),
        })
        .await?;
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
