//! MCP servers as tools. A [`Pool`] keeps each core's servers between turns; the agent decides which may be connected.

mod callers;
mod connection;
mod content;
mod features;
pub mod import;
mod listing;
mod names;
mod oauth;
mod pins;
mod server;
mod tool;
mod transport;
mod variables;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::listing::spec;
use demiurge_egress::{Egress, Secrets};
use demiurge_grants::Ban;
use demiurge_store::Store;
use demiurge_surface::Policy;
use demiurge_surface::rules::Rulebook;
use demiurge_surface::{Config, Core, Home, McpServer};
pub use features::Feature;
pub use oauth::{Login, LoginError, LoginOptions};
use parking_lot::Mutex;
pub use server::{Offer, Server};
pub use tool::McpTool;

/// The MCP servers of one process. The sessions of a core and a workspace share one connection to each.
pub struct Pool {
    host: Arc<Host>,
    servers: Mutex<HashMap<Place, Vec<Arc<Server>>>>,
}

/// A core's id, and a workspace.
type Place = (String, PathBuf);

/// What starting or reaching a server takes.
struct Host {
    home: Home,
    config: Config,
    egress: Egress,
    secrets: Secrets,
    store: Store,
}

/// What a server was started under. A program cannot be confined further once it runs, so it is replaced if these change.
#[derive(Clone)]
struct Bounds {
    policy: Arc<Policy>,
    /// Its core's sessions share it, so only the hosts that are denied to every sender count.
    bans: Vec<Ban>,
}

impl Bounds {
    fn of(core: &Core) -> Self {
        Self { policy: Policy::current(), bans: Rulebook::new(core, &[]).network_bans(None, None) }
    }
}

impl PartialEq for Bounds {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.policy, &other.policy) && self.bans == other.bans
    }
}

impl Pool {
    pub fn new(home: Home, config: Config, egress: Egress, secrets: Secrets, store: Store) -> Self {
        Self { host: Arc::new(Host { home, config, egress, secrets, store }), servers: Mutex::default() }
    }

    /// An empty pool that shares no server with this one.
    pub fn separate(&self) -> Self {
        Self { host: self.host.clone(), servers: Mutex::default() }
    }

    /// The core's enabled servers, connected or not. One whose declaration was edited or removed is let go, and ends
    /// with the last turn that uses it.
    pub fn servers(&self, core: &Core, workspace: &Path) -> Vec<Arc<Server>> {
        self.servers_of(core, &core.mcp_servers, workspace)
    }

    /// The same for declarations that are not the core's own.
    pub fn servers_of(&self, core: &Core, declared: &[McpServer], workspace: &Path) -> Vec<Arc<Server>> {
        let mut all = self.servers.lock();
        let key = (core.id.clone(), workspace.to_owned());
        let earlier = all.remove(&key).unwrap_or_default();
        let enabled = declared.iter().filter(|declared| declared.manifest.enabled);
        let bounds = LazyCell::new(|| Bounds::of(core));
        let mut current: Vec<_> = enabled
            .map(|declared| {
                match earlier.iter().find(|server| server.declared() == declared && server.bounds == *bounds) {
                    Some(server) => server.clone(),
                    None => Server::new(self.host.clone(), &core.id, declared.clone(), workspace, bounds.clone()),
                }
            })
            .collect();
        // The first server to offer a name keeps it, and a package must not take one from the operator.
        current.sort_by_key(|server| server.declared().package.is_some());
        if !current.is_empty() {
            all.insert(key, current.clone());
        }
        current
    }

    /// Ends every session and program in good order.
    pub async fn close(&self) {
        let servers = std::mem::take(&mut *self.servers.lock());
        futures::future::join_all(servers.values().flatten().map(|server| server.close())).await;
    }
}
