//! Takes over a home that the Python Demiurge made: its packages, its state and its plain-text secrets.
//!
//! It deletes nothing, and running it again brings only what is new.

mod secrets;
mod state;

use demiurge_revisions::Revisions;
use demiurge_store::Store;
use demiurge_surface::Home;
use demiurge_surface::consent::PackageRef;
use serde::Serialize;

use crate::error::Result;
use crate::operation::current_ledger;

/// What a migration did, or with a preview would do.
#[derive(Debug, Default, Serialize)]
pub struct Migration {
    pub state: Vec<MovedState>,
    pub secrets: Vec<MovedSecret>,
    /// The packages that hold no grants until the operator approves them.
    pub packages: Vec<PackageRef>,
    pub left: Vec<Left>,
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

const NOT_TAKEN: [(&str, &str); 7] = [
    ("runtime/runtime.sqlite3", "past sessions, their messages, tasks and schedule runs; conversations start afresh"),
    ("runtime/session-events", "the event logs of past sessions"),
    ("runtime/artifacts", "files sent in past sessions are no longer referred to"),
    ("state/proposals.jsonl", "the log of past state writes"),
    (".evolve", "unfinished evolve runs; start them again"),
    ("demiurge-agent", "the Python program's own checkout"),
    (".env", "it is read as before, and is outside agents/ and Git"),
];

/// Migrates `home`. State goes to `store`, which a preview of a home that has none yet can leave out.
pub fn migrate(home: &Home, store: Option<&Store>, preview: bool) -> Result<Migration> {
    let lock = (!preview).then(|| home.lock()).transpose()?;
    let mut migration = Migration::default();
    let effects = secrets::plan(home, current_ledger(home)?, &mut migration)?;
    let unapproved = effects.ledger.packages.iter().filter(|record| !record.approved);
    migration.packages = unapproved.map(|record| record.package.clone()).collect();
    if let Some(lock) = lock {
        effects.commit(home, lock)?;
        Revisions::of(home).autosave(Some("Move plain-text secrets into the host's keeping"));
    }
    state::bring(home, store, preview, &mut migration)?;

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
