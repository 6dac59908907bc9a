//! Takes over a home that the Python Demiurge made: its packages, conversations, state and its plain-text secrets.
//!
//! It deletes nothing, and running it again brings only what is new.

mod conversations;
mod secrets;
mod state;

use demiurge_grants::Capability;
use demiurge_revisions::Revisions;
use demiurge_store::Store;
use demiurge_surface::Home;
use demiurge_surface::consent::PackageRef;
use serde::Serialize;

pub use self::conversations::Bind;
use crate::error::Result;
use crate::operation::{Effects, current_ledger};
use crate::undeclared;

/// What a migration did, or with a preview would do.
#[derive(Debug, Default, Serialize)]
pub struct Migration {
    pub state: Vec<MovedState>,
    pub secrets: Vec<MovedSecret>,
    pub conversations: Vec<MovedConversation>,
    /// The packages that do not work until the operator approves them.
    pub packages: Vec<WaitingPackage>,
    pub left: Vec<Left>,
}

#[derive(Debug, Serialize)]
pub struct MovedConversation {
    /// The session's id, which it keeps.
    pub id: String,
    pub core: String,
    pub owner: String,
    pub messages: usize,
}

#[derive(Debug, Serialize)]
pub struct WaitingPackage {
    #[serde(flatten)]
    pub package: PackageRef,
    /// What it needs beyond what it declares.
    pub grants: Vec<Capability>,
}

#[derive(Debug, Serialize)]
pub struct MovedState {
    /// `core` or `session`.
    pub scope: &'static str,
    pub id: String,
    pub keys: usize,
}

#[derive(Debug, Serialize)]
pub struct MovedSecret {
    /// From the home.
    pub file: String,
    pub field: String,
    /// Its name in the host's secret store.
    pub name: String,
}

#[derive(Debug, Serialize)]
pub struct Left {
    /// From the home.
    pub path: String,
    pub reason: String,
}

const NOT_TAKEN: [(&str, &str); 6] = [
    ("runtime/session-events", "the event logs of past sessions"),
    ("runtime/artifacts", "files sent in past sessions are no longer referred to"),
    ("state/proposals.jsonl", "the log of past state writes"),
    (".evolve", "unfinished evolve runs; start them again"),
    ("demiurge-agent", "the Python program's own checkout"),
    (".env", "it is read as before, and is outside agents/ and Git"),
];

/// Migrates `home`. State and conversations go to `store`, which a preview of a home that has none yet can leave out.
pub fn migrate(home: &Home, store: Option<&Store>, preview: bool, bind: Bind) -> Result<Migration> {
    let lock = (!preview).then(|| home.lock()).transpose()?;
    let mut migration = Migration::default();
    let effects = secrets::plan(home, current_ledger(home)?, &mut migration)?;
    for record in &effects.ledger.packages {
        let grants = undeclared::lacking(home, record);
        if !record.approved || !grants.is_empty() {
            migration.packages.push(WaitingPackage { package: record.package.clone(), grants });
        }
    }
    if let Some(lock) = lock {
        Effects::commit(&[effects], home, lock.change()?)?;
        // Saving a revision takes the lock itself.
        drop(lock);
        Revisions::of(home).autosave(Some("Move plain-text secrets into the host's keeping"));
    }
    state::bring(home, store, preview, &mut migration)?;
    conversations::bring(home, store, preview, bind, &mut migration)?;

    let present = NOT_TAKEN.into_iter().filter(|(path, _)| home.root().join(path).exists());
    migration.left.extend(present.map(|(path, reason)| Left { path: path.into(), reason: reason.into() }));
    if migration.secrets.iter().any(|secret| secret.file.starts_with("agents/"))
        && home.root().join(".core.git").exists()
    {
        let reason =
            "older revisions may still hold the secrets that were in agents/; replace those keys with new ones";
        migration.left.push(Left { path: ".core.git".into(), reason: reason.into() });
    }
    Ok(migration)
}
