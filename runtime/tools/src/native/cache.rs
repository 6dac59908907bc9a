//! The folders in which MCP servers and commands keep their downloads, and the removal of those that none uses any more.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use demiurge_surface::consent::hash_bytes;
use demiurge_surface::{Home, McpServer};
use serde_json::json;

/// All of a user's homes share the cache, so only disuse shows that a server or a workspace is gone.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Ends the name of a folder that is being deleted. No other has a dot in its name.
const DISCARDED: &str = "discarded";
const SERVERS: &str = "mcp";
const WORKSPACES: &str = "terminal";

/// A cache holds code that is later run, so no two servers share one, even if one takes over the other's id.
pub(crate) fn of_server(home: &Home, core: &str, declared: &McpServer) -> PathBuf {
    let owner = json!([home.root().to_string_lossy(), core, declared.id, declared.package]).to_string();
    let name = format!("{}{}", McpServer::tool_prefix(&declared.id), &hash_bytes(owner.as_bytes())[..32]);
    home.cache_dir().join(SERVERS).join(name)
}

/// The one that the commands in a workspace share. They could pass each other as much through the workspace itself.
pub(super) fn of_workspace(home: &Home, workspace: &Path) -> PathBuf {
    let owner = json!([home.root().to_string_lossy(), workspace.to_string_lossy()]).to_string();
    home.cache_dir().join(WORKSPACES).join(&hash_bytes(owner.as_bytes())[..32])
}

/// Keeps a cache from being pruned while its program runs. The folder's time says when that last was.
#[derive(Debug)]
pub(crate) struct InUse(File);

impl InUse {
    pub(crate) fn new(folder: &Path) -> io::Result<Self> {
        demiurge_surface::create_private_dir(folder)?;
        let folder = File::open(folder)?;
        // Without either, the worst that happens is a second download.
        _ = folder.set_modified(SystemTime::now());
        _ = folder.try_lock_shared();
        Ok(Self(folder))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        _ = self.0.set_modified(SystemTime::now());
    }
}

/// Deletes the caches that no program has used for 30 days, and says how many. It blocks.
pub fn prune_caches(home: &Home) -> usize {
    let entries = [SERVERS, WORKSPACES]
        .into_iter()
        .flat_map(|kind| fs::read_dir(home.cache_dir().join(kind)))
        .flatten()
        .flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut deleted = 0;
    for folder in folders.map(|entry| entry.path()).collect::<Vec<_>>() {
        match delete_if_unused(&folder) {
            Ok(was_unused) => deleted += usize::from(was_unused),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot delete the unused cache {}: {error}", folder.display()),
        }
    }
    deleted
}

fn delete_if_unused(folder: &Path) -> io::Result<bool> {
    let (held, discarded) = (File::open(folder)?, folder.with_extension(DISCARDED));
    let is_old = held.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR);
    if !(is_old || folder == discarded) || held.try_lock().is_err() {
        return Ok(false);
    }
    // The process may end halfway, and a program must never start from half of its files.
    fs::rename(folder, &discarded)?;
    fs::remove_dir_all(discarded).map(|()| true)
}
